"""However a screen, scan or study is cut up or broken off, its table is the same."""

import errno
import glob
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from mendelax.cli import main
from mendelax.plugins.mr.example import write_panel
from mendelax.runtime import store
from mendelax.runtime.inputs import Inputs
from mendelax.runtime.work import Work
from tests.plugins.screen.phenome import as_long, in_folder, traits

PLUGIN = """
import mendelax as mx


class Ratio(mx.Estimator):
    mr = mx.MRMethod("Ratio")
    columns = ("bx", "sx", "by", "sy")

    def estimate(self, data, key):
        total = data.sum(data["bx"] ** 2)
        se = data.sum((data["bx"] * data["sy"]) ** 2) ** 0.5 / total
        return mx.Estimate(data.sum(data["bx"] * data["by"]) / total, se)


@mx.hookimpl
def mendelax_estimators():
    return {"ratio": Ratio}
"""
KINDS = ("screen", "scan", "genotypes", "simulate")


def arguments_for(kind, folder):
    random, plugin = np.random.default_rng(0), folder / "ratio.py"
    plugin.write_text(PLUGIN)
    if kind == "screen":
        x, y = traits(6, 9)
        as_long(dict(list(y.items())[5:])).write_parquet(folder / "long.parquet")
        files = in_folder(dict(list(y.items())[:5]), folder / "y"), folder / "long.parquet"
        arguments = ["screen", "--exposures", in_folder(x, folder / "x"), "--outcomes", *files]
        return [*arguments, "--method", "ivw,ratio,horse", "--plugin", plugin]
    if kind == "simulate":
        arguments = ["simulate", "horse-few", "--method", "ivw,ratio", "--plugin", plugin]
        return [*arguments, "--replicates", 30, "--per-replicate"]
    # With this many traits, a chunk is 4,096 variants.
    count, names = 13_000, [f"t{k}" for k in range(17)]
    ids = pl.DataFrame({"rsid": [f"rs{k}" for k in range(count)]})
    if kind == "scan":
        z = {f"z_{name}": random.normal(size=count) for name in names}
        ids.with_columns(maf=0.3, n=5000, **z).write_parquet(folder / "z.parquet")
        return ["scan", folder / "z.parquet", "--set", "partitions=false"]
    labels = {"effect_allele": pl.lit("A"), "other_allele": pl.lit("G")}
    variants = ids.with_columns(chromosome=1, position=np.arange(count) + 1, **labels)
    write_panel(folder / "g", variants, random.binomial(2, 0.3, (count, 120)).astype(np.int8))
    people = [line.split()[1] for line in (folder / "g.fam").read_text().splitlines()]
    pheno = pl.DataFrame({"IID": people} | {name: random.normal(size=120) for name in names})
    pheno.write_csv(folder / "pheno.csv")
    files = "--genotypes", folder / "g", "--pheno", folder / "pheno.csv"
    return ["scan", *files, "--set", "partitions=false"]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """For each kind of run, its arguments and the files of an unbroken run."""
    made = {}

    def job(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp(kind)
            arguments = [*map(str, arguments_for(kind, folder)), "--out"]
            assert main([*arguments, str(folder / "out")]) == 0
            made[kind] = SimpleNamespace(
                arguments=arguments,
                files=contents(folder / "out"),
                run=lambda out, *more: main([*arguments, str(out), *more]),
            )
        return made[kind]

    return job


def start(job, out, *more, **environment):
    command = [sys.executable, "-m", "mendelax", *job.arguments, str(out), *more]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)


def stored(out):
    # Unlike `Path.glob`, this passes over a folder that a live run has just removed.
    names = glob.glob("unfinished/*/*/*.zip", root_dir=out)  # noqa: PTH207
    return sorted(out / name for name in names)


def wait_until(condition, seconds=300):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


@pytest.mark.parametrize("kind", KINDS)
def test_shards_then_a_merge(jobs, kind, tmp_path, monkeypatch):
    job = jobs(kind)
    for shard in ("2/3", "1/3", "2/3", "3/3"):
        assert job.run(tmp_path, "--shard", shard) == 0
    assert not (tmp_path / "results.tsv").exists()
    written, put = [], store.Store.put
    monkeypatch.setattr(store.Store, "put", lambda *a: (written.append(a[1]), put(*a)))
    assert job.run(tmp_path) == 0
    assert set(written) <= {"follow-up"}
    assert job.run(tmp_path, "--shard", "1/3") == 0
    assert contents(tmp_path) == job.files


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_loses_nothing(jobs, kind, tmp_path, monkeypatch, capsys):
    job, rename = jobs(kind), Path.replace
    room = 0

    def limited(self, target):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", limited)
    codes = []
    while not codes or codes[-1]:
        room = 3 * 2 ** len(codes)
        codes.append(job.run(tmp_path))
    assert len(codes) > 1 and set(codes[:-1]) == {2}
    assert "No space left" in capsys.readouterr().err
    assert contents(tmp_path) == job.files


@pytest.mark.parametrize(
    ("kind", "kills"),
    [("screen", 2), *(pytest.param(kind, 5, marks=pytest.mark.slow) for kind in KINDS)],
)
def test_killed_at_random_moments(jobs, kind, kills, tmp_path):
    job, random, survivors = jobs(kind), np.random.default_rng(kills), 0
    for _ in range(kills):
        before, process = stored(tmp_path), start(job, tmp_path)
        wait_until(lambda: stored(tmp_path) != before or process.poll() is not None)  # noqa: B023
        time.sleep(random.exponential(0.05))
        process.kill()
        process.wait()
        survivors += bool(stored(tmp_path))
    assert survivors and job.run(tmp_path) == 0
    assert contents(tmp_path) == job.files


def test_a_chunk_cut_short_is_made_again(jobs, tmp_path):
    job = jobs("simulate")
    job.run(tmp_path, "--shard", "1/1")
    first = stored(tmp_path)[0]
    first.write_bytes(first.read_bytes()[:200])
    assert job.run(tmp_path) == 0 and contents(tmp_path) == job.files


def test_changed_inputs_and_options_are_refused(tmp_path):
    x, y = traits(2, 2)
    folders, out = (in_folder(x, tmp_path / "x"), in_folder(y, tmp_path / "y")), tmp_path / "out"
    mx.screen(*folders, out=out, methods="ivw", shard="1/2")
    chunks = stored(out)
    with pytest.raises(mx.InputError, match=r"unfinished run with different options \(clump_kb"):
        mx.screen(*folders, out=out, methods="ivw", clump_kb=5)
    in_folder({"y1": y["y0"]}, folders[1])
    with pytest.raises(mx.InputError, match=r"different inputs \(outcome y1.tsv"):
        mx.screen(*folders, out=out, methods="ivw")
    in_folder(y, folders[1])
    assert stored(out) == chunks
    assert mx.screen(*folders, out=out, methods="egger", overwrite=True).complete
    assert not (out / "unfinished").exists()


@pytest.mark.parametrize("more", [("--shard", "1/2"), ()])
def test_two_runs_of_the_same_work_at_once(jobs, tmp_path, more):
    job = jobs("screen")
    assert [each.wait() for each in [start(job, tmp_path, *more) for _ in range(2)]] == [0, 0]
    assert job.run(tmp_path) == 0 and contents(tmp_path) == job.files


@pytest.mark.parametrize(
    "kind", ["simulate", *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[:3])]
)
def test_several_devices(jobs, kind, tmp_path):
    job = jobs(kind)
    assert start(job, tmp_path, JAX_NUM_CPU_DEVICES="2").wait() == 0
    assert contents(tmp_path) == job.files


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers on loopback, in a folder of their own."""
    distributed = pytest.importorskip("distributed")
    dask, file = shutil.which("dask", path=Path(sys.executable).parent), tmp_path / "scheduler.json"
    local = ["--scheduler-file", file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    roles = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen(
            [dask, *role, *local, "--no-dashboard"], cwd=tmp_path, stderr=subprocess.DEVNULL
        )
        for role in roles
    ]
    try:
        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield SimpleNamespace(client=client, file=str(file), workers=processes[1:])
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_dask_cluster_that_loses_a_worker(jobs, cluster, tmp_path, monkeypatch):
    every, address = [jobs(kind) for kind in KINDS], cluster.client.scheduler.address
    for kind, job in zip(KINDS[1:], every[1:], strict=True):
        assert job.run(tmp_path / kind, "--scheduler", address) == 0
        assert contents(tmp_path / kind) == job.files
    by_client = mx.simulate("horse-few", methods="ivw", replicates=30, scheduler=cluster.client)
    assert by_client.table.equals(mx.simulate("horse-few", methods="ivw", replicates=30).table)
    put, killed = store.Store.put, []

    def put_and_kill(self, stage, *rest):
        if stage == "pairs" and not killed:
            killed.append(cluster.workers[0].kill())
        put(self, stage, *rest)

    monkeypatch.setattr(store.Store, "put", put_and_kill)
    assert every[0].run(tmp_path / "screen", "--scheduler", cluster.file) == 0
    assert killed and contents(tmp_path / "screen") == every[0].files


def test_an_input_that_workers_cannot_see_keeps_its_checksum(tmp_path):
    (path := tmp_path / "input").write_bytes(b"abc")
    (inputs := Inputs()).add("table", path)
    blind = SimpleNamespace(run=lambda _: None, stop=lambda: None)
    Work(cluster=blind, inputs=inputs).take_checksums()
    inputs.take_checksums()
    assert inputs.all[0].sha256 == hashlib.sha256(b"abc").hexdigest()
