"""Nothing is lost: not an input, not earlier results, and not finished chunks."""

import errno
import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import filelock
import polars as pl
import pytest

import mendelax as mx
from mendelax.runtime import output

RELEASED = Path(__file__).parent / "released"


class CountOptions(mx.ClusterOptions):
    files: mx.FilePath = mx.argument("texts", variadic=True, role="input")
    before_chunk: object = mx.option("a callback", default=lambda _: None, role="circumstance")


@dataclass(frozen=True, eq=False, repr=False)
class Counts(mx.Result):
    table: pl.DataFrame

    def side_tables(self):
        return {"total": self.table.sum()}


@mx.command(CountOptions)
def count(options, run):
    """Count each file's characters, in a chunk for each."""

    def chunk(number):
        options.before_chunk(number)
        return {"rows": pl.DataFrame({"size": [len(Path(options.files[number]).read_text())]})}

    tasks = (partial(chunk, number) for number in range(len(options.files)))
    return Counts(pl.concat(each["rows"] for each in run.spread().results("count", tasks)))


@pytest.fixture
def texts(tmp_path):
    """Two files of one name."""
    paths = [tmp_path / folder / "text.tsv" for folder in "ab"]
    for size, path in enumerate(paths, start=1):
        path.parent.mkdir()
        path.write_text("x" * size)
    return paths


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_input_is_known_by_its_path_and_has_a_checksum(texts, tmp_path):
    count(*texts, out=tmp_path / "out")
    inputs = json.loads((tmp_path / "out/run.json").read_text())["inputs"]
    assert {each["path"]: each["sha256"] for each in inputs} == {
        str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in texts
    }
    texts[0].write_text("changed")
    with pytest.raises(mx.InputError, match="different inputs"):
        count(*texts, out=tmp_path / "out")


@pytest.mark.parametrize("name", ["results.tsv", "total.tsv", "findings.tsv"])
def test_an_input_is_never_overwritten_even_beside_another_of_its_name(tmp_path, name):
    paths = [tmp_path / folder / name for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text("precious")
    for inputs in (paths, paths[::-1]):
        with pytest.raises(mx.InputError, match="is an input"):
            count(*inputs, out=paths[0].parent, overwrite=True)
    assert paths[0].read_text() == "precious"


@pytest.mark.parametrize("saved", [True, False])
def test_an_input_that_changes_during_the_run_is_noticed(texts, tmp_path, saved):
    def change(number):
        texts[1].write_text("y" * 5)

    with pytest.raises(mx.InputError, match="changed during the run") as caught:
        count(*texts, before_chunk=change, out=tmp_path / "out" if saved else None)
    assert caught.value.code == "input-changed"
    assert count(*texts, out=tmp_path / "out").table["size"].to_list() == [1, 5]


@pytest.mark.parametrize("error", [mx.InputError("bad"), ZeroDivisionError(), KeyboardInterrupt()])
def test_no_error_deletes_finished_chunks(texts, tmp_path, error):
    def fail(number):
        if number == 1:
            raise error

    with pytest.raises(type(error)):
        count(*texts, before_chunk=fail, out=tmp_path / "out")
    done = []
    assert len(count(*texts, before_chunk=done.append, out=tmp_path / "out").table) == 2
    assert done == [1]
    assert not (tmp_path / "out/unfinished").exists()


def test_a_disk_that_fills_at_any_file_leaves_the_old_results(texts, tmp_path, monkeypatch):
    out, write = tmp_path / "out", output.write_whole
    old = count(texts[0])
    old.save(out)
    before, new = contents(out), count(*texts)
    for room in range(len(before) + 1):
        written = []

        def filling(path, content, room=room, written=written):
            if len(written) == room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written.append(write(path, content))

        monkeypatch.setattr(output, "write_whole", filling)
        with pytest.raises(OSError, match="No space"):
            new.save(out, overwrite=True)
        assert contents(out) == before
    monkeypatch.undo()
    new.save(out, overwrite=True)
    assert mx.load(out).table["size"].to_list() == [1, 2]


@pytest.mark.parametrize("error", [NotImplementedError(), OSError(errno.ENOLCK, "No locks")])
def test_a_file_system_without_locks_gives_a_result(texts, tmp_path, monkeypatch, error):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    assert count(*texts, out=tmp_path / "out").table["size"].to_list() == [1, 2]


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="needs names that are any bytes")
def test_names_that_are_not_utf_8_give_a_result_or_a_message(tmp_path):
    text, out = (tmp_path / os.fsdecode(name) for name in (b"caf\xe9.txt", b"r\xe9sultats"))
    text.write_text("abc")
    count(text, out=tmp_path / "out")
    assert mx.load(tmp_path / "out").table["size"].to_list() == [3]
    with pytest.raises(mx.InputError, match="is not UTF-8"):
        count(text, out=out)


def test_a_repeat_changes_nothing_and_says_if_its_results_differ(texts, tmp_path):
    out = tmp_path / "out"
    count(*texts, out=out)
    before = contents(out)
    assert count(*texts, out=out).findings.is_empty()
    assert contents(out) == before
    (out / "results.tsv").write_text("size\n7\n8\n")
    assert count(*texts, out=out).findings["code"].to_list() == ["older-results-kept"]


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("*/[ms]*")), ids=lambda p: str(p)[-12:])
def test_a_folder_of_an_earlier_release_opens(folder):
    result = mx.load(folder)
    assert result.record["versions"]["mendelax"] == folder.parent.name
    files = [*folder.glob("*.tsv"), *folder.glob("*.parquet")]
    assert result.tables.keys() == {path.stem for path in files} | {"findings"}
    for path in files:
        table = result.tables[path.stem]
        if path.suffix == ".tsv":
            written = pl.read_csv(path, separator="\t", null_values="NA")
        else:
            written = pl.read_parquet(path)
        assert (table.columns, len(table)) == (written.columns, len(written))
        for column in written.select(pl.col(pl.Float64)):
            assert table[column.name].equals(column)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_an_earlier_release_gave_the_same_estimates_and_labels(version):
    old = mx.load(RELEASED / version / "mr").table
    new = mx.mr(RELEASED / "instruments.csv", methods="ivw,egger").table
    assert old["exposure", "outcome"].rows() == [("21001", "=CHD")] * 2
    for name in ("estimate", "se", "lower", "upper", "p_value"):
        assert new[name].to_list() == pytest.approx(old[name].to_list(), rel=1e-9)


def test_an_earlier_release_is_replaced_only_on_request(texts, tmp_path):
    out = shutil.copytree(RELEASED / "0.2.0/mr", tmp_path / "out")
    before = contents(out)
    with pytest.raises(mx.InputError, match=r"mendelax 0\.2\.0.*--overwrite"):
        count(*texts, out=out)
    assert contents(out) == before
    count(*texts, out=out, overwrite=True)
    assert not (out / "variant_results.tsv").exists()


@pytest.mark.parametrize("was_writing", [False, True])
def test_an_unfinished_run_of_an_earlier_release_is_redone_and_kept(command, tmp_path, was_writing):
    out = shutil.copytree(RELEASED / "0.2.0/unfinished", tmp_path / "out")
    before = contents(out)
    if was_writing:
        [begun] = output.unfinished_runs(out).values()
        del begun["layout_version"]
        state = {"files": ["results.tsv", "report.html"], "finished": False}
        (out / "run.json").write_text(json.dumps(begun | state))
        (out / "results.tsv").write_text("method\nivw\n")
    assert mx.load(out).table.rows() == [("replicates/method 1", 1)]
    cell = "--set theta=0.1 --set pleiotropy=balanced --set invalid=0.2"
    line = f"simulate horse-few --method ivw --replicates 4 {cell}"
    code, table, said = command(*line.split(), "--out", out)
    assert (code, len(table)) == (0, 1)
    assert "mendelax 0.2.0 began" in said
    assert before.items() <= contents(out).items()
    assert mx.load(out).record["versions"]["mendelax"] == mx.__version__
    [old] = out.glob("unfinished/*")
    assert mx.load(old).rows("replicates/method 1")["value truth"].to_list() == [[0.1]] * 4


def test_unfinished_runs_of_an_earlier_release_open():
    scan, screen = (mx.load(RELEASED / f"0.2.0/unfinished-{each}") for each in ("scan", "screen"))
    for result in (scan, screen):
        [(code, message)] = result.findings["code", "message"].rows()
        assert code == "unfinished-run" and "mendelax 0.2.0" in message
    given = pl.read_csv(RELEASED / "instruments.csv")
    assert scan.tables["variants/rows"]["z_y"].to_list() == pytest.approx(given["by"] / given["sy"])
    slope = given["bx"].dot(given["by"]) / given["bx"].dot(given["bx"])
    assert screen.tables["pairs/results"]["estimate"].to_list() == pytest.approx([slope])
    assert screen.tables["exposures/proxies"].is_empty()


def test_an_unfinished_run_opens_and_can_then_be_finished(texts, tmp_path):
    out, files = tmp_path / "out", texts * 2

    def fail_at_last(number):
        if number == 3:
            raise MemoryError

    with pytest.raises(MemoryError):
        count(*files, out=out, before_chunk=fail_at_last)
    [cut_short] = out.glob("unfinished/*/count/000000.zip")
    cut_short.write_bytes(cut_short.read_bytes()[:50])
    before, result = contents(out), mx.load(out)
    assert result.table.rows() == [("count/rows", 2)]
    assert result.tables["count/rows"]["from_chunk", "size"].rows() == [(1, 2), (2, 1)]
    assert contents(out) == before
    shutil.copytree(RELEASED / "0.2.0/unfinished", out, dirs_exist_ok=True)
    with pytest.raises(mx.InputError, match=r"several unfinished runs.*by 0\.2\.0"):
        mx.load(out)
    count(*files, out=out)
    assert mx.load(out).table["size"].to_list() == [1, 2, 1, 2]


def test_a_folder_that_cannot_be_loaded_says_why(texts, tmp_path):
    with pytest.raises(mx.InputError, match="no finished run"):
        mx.load(tmp_path)
    count(*texts, out=tmp_path / "out")
    (tmp_path / "out/total.tsv").unlink()
    with pytest.raises(mx.InputError, match=r"has lost total\.tsv"):
        mx.load(tmp_path / "out")
