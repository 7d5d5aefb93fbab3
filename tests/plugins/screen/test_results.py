import errno
import hashlib
import json
import os
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import false_discovery_control

import mendelax as mx
from mendelax.cli import main
from mendelax.io.gwas.reading import Hints
from mendelax.kernel.programs import compiled_count
from mendelax.plugins.screen import analysis, merge
from mendelax.plugins.screen import result as screen_result
from mendelax.plugins.screen.outcomes import outcome_chunks
from mendelax.plugins.screen.sources import TraitSource
from tests.io.studies import save
from tests.plugins.screen.phenome import QUICK, as_long, assert_same_rows, by_mr, in_folder, traits

X, Y = traits(3, 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 300), st.sampled_from([7, 50, 1000]))
def test_q_values_are_benjamini_and_hochbergs_however_little_is_in_memory(seed, count, most):
    random = np.random.default_rng(seed)
    p = np.round(random.random(count) ** random.choice([1, 8, 300], count), random.choice([2, 99]))
    p[random.random(count) < 0.2] = np.nan
    rows = pl.DataFrame({"pair": range(count), "p_value": p, "chunk": np.arange(count) // 40})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merge, "MOST_IN_MEMORY", most)
        found = merge.q_values(lambda: rows.fill_nan(None).iter_slices(33), count + 5)
    q = np.ones(count + 5)
    for group in found:
        q[group["pair"]] = group["q_value"]
    expected = false_discovery_control(np.append(np.nan_to_num(p, nan=1), [1] * 5))
    np.testing.assert_allclose(q, expected, rtol=1e-12)


def test_the_command_prints_and_saves_one_table(tmp_path, command):
    x, y, out = in_folder(X, tmp_path / "x"), in_folder(Y, tmp_path / "y"), tmp_path / "out"
    (y / "README.txt").write_text("Not a study.")
    arguments = "screen", "--exposures", *sorted(x.iterdir()), "--outcomes", y, "--out", out
    code, table, _ = command(*arguments, "--method", "ivw,egger")
    assert code == 0 and len(table) == 18
    assert_frame_equal(table, pl.read_csv(out / "results.tsv", separator="\t", null_values="NA"))
    assert_frame_equal(pl.read_parquet(out / "results"), table, check_dtypes=False)
    for _, own in table.group_by("method"):
        np.testing.assert_allclose(own["q_value"], false_discovery_control(own["p_value"]))
    assert sorted(path.name for path in (out / "figures").iterdir()) == [
        "heat-map.svg",
        "volcano.svg",
    ]
    assert json.loads((out / "run.json").read_text())["finished"]
    assert not (out / "unfinished").exists()
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    again = command(*arguments, "--method", "ivw,egger")
    assert again[0] == 0 and again[1].equals(table)
    assert before == {path: path.stat().st_mtime_ns for path in out.rglob("*")}


@pytest.mark.parametrize("held_rows", [0, 1000])
def test_a_result_saves_loads_and_pickles(tmp_path, monkeypatch, held_rows):
    monkeypatch.setattr(screen_result, "_ALWAYS_HELD", held_rows)
    x, y = in_folder(X, tmp_path / "x"), [in_folder(Y, tmp_path / "y"), tmp_path / "gone.tsv"]
    held, saved = mx.screen(x, y, **QUICK), mx.screen(x, y, out=tmp_path / "out", **QUICK)
    assert held.folder is None and not held.complete
    compiled, report = compiled_count(), (tmp_path / "out/report.html").read_text()
    held.save(tmp_path / "held")
    mx.load(tmp_path / "out").save(tmp_path / "copy")
    again = [mx.load(tmp_path / name) for name in ("out", "held", "copy")]
    for other in (held, *again, *(pickle.loads(pickle.dumps(each)) for each in (held, saved))):
        assert other.tables.keys() == {
            "results",
            "traits",
            "instruments",
            "variants",
            "problems",
            "findings",
        }
        for name, table in saved.tables.items():
            assert_frame_equal(other.tables[name], table)
    assert again[0].report() == again[1].report() == report and compiled_count() == compiled
    for name in ("results.tsv", "problems.tsv"):
        assert len({(each.folder / name).read_bytes() for each in again}) == 1
    if held_rows:
        shutil.rmtree(tmp_path / "out")
        assert len(saved.top(1)) == 2


@pytest.mark.parametrize("long", [False, True])
def test_only_a_large_screen_needs_a_folder(tmp_path, monkeypatch, command, long):
    x, y = (
        save(as_long(each), tmp_path / f"{name}.tsv") if long else in_folder(each, tmp_path / name)
        for name, each in (("x", X), ("y", Y))
    )
    arguments = "screen", "--exposures", x, "--outcomes", y, "--method", "ivw,egger"
    code, table, _ = command(*arguments)
    assert code == 0 and len(table) == 18
    monkeypatch.setattr(analysis, "MOST_ROWS_WITHOUT_FOLDER", 17)
    code, table, said = command(*arguments)
    assert code == 2 and table is None and "Give --out" in said


def test_every_file_behind_the_inputs_has_its_checksum(tmp_path):
    x = in_folder(X, tmp_path / "x")
    first, second = (in_folder({"study": Y[name]}, tmp_path / name) for name in ("y0", "y1"))
    (manifest := tmp_path / "list.csv").write_text("file\ny1/study.tsv\n")
    result = mx.screen(str(x / "x[01].*"), [first, manifest], out=tmp_path / "out", **QUICK)
    files = [x / "x0.tsv", x / "x1.tsv", first / "study.tsv", second / "study.tsv", manifest]
    inputs = json.loads((tmp_path / "out/run.json").read_text())["inputs"]
    assert sorted((each["path"], each["sha256"]) for each in inputs) == sorted(
        (str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files
    )
    assert result.table["estimate"].n_unique() == 8


def test_other_names_for_the_same_frames_make_another_run(tmp_path):
    mx.screen({"a": X["x0"]}, Y, out=tmp_path, **QUICK)
    with pytest.raises(mx.InputError, match="different inputs"):
        mx.screen({"b": X["x0"]}, Y, out=tmp_path, **QUICK)


def test_a_bad_file_or_an_empty_pair_costs_only_itself(tmp_path, command):
    clean = mx.screen(X, Y, out=tmp_path / "clean", **QUICK).table.drop("q_value")
    x = in_folder(X | {"weak": X["x0"].filter(pl.col("p") > 0.01)}, tmp_path / "x")
    elsewhere = Y["y0"].with_columns(rsid="ss" + pl.col("rsid").str.slice(2), chromosome=22)
    y = in_folder(Y | {"elsewhere": elsewhere}, tmp_path / "y")
    (x / "empty.tsv").write_text("")
    whole = save(Y["y0"], y / "cut.tsv.gz").read_bytes()
    (y / "cut.tsv.gz").write_bytes(whole[:-40])
    (y / "junk.parquet").write_bytes(b"PAR1 no")
    out = tmp_path / "out"
    code, table, said = command(
        *("screen", "--exposures", x, "--outcomes", y, tmp_path / "gone.tsv"),
        *("--out", out, "--method", "ivw,egger"),
    )
    assert code == 3 and "incomplete" in said and len(table) == 5 * 7 * 2
    fitted = table.drop_nulls("estimate")
    assert_frame_equal(fitted.drop("q_value"), clean, check_dtypes=False)
    ivw = table.filter(method="ivw")
    tested = ivw.drop_nulls("q_value")
    np.testing.assert_allclose(tested["q_value"], false_discovery_control(tested["p_value"]))
    statuses = {(a, b): status for a, b, status in ivw["exposure", "outcome", "status"].rows()}
    assert statuses["weak", "y0"] == "not run: the exposure has no instruments"
    assert statuses["empty", "y0"] == "not run: the exposure could not be read"
    assert (
        statuses["x0", "cut"] == statuses["x0", "gone"] == "not run: the outcome could not be read"
    )
    assert statuses["x0", "elsewhere"] == "not run: no instrument is usable in the outcome"
    problems = pl.read_csv(out / "problems.tsv", separator="\t", null_values="NA")
    assert problems["exposure", "outcome"].rows() == [
        *[(name, None) for name in ("empty", "weak")],
        *[(None, name) for name in ("cut", "junk", "gone")],
        *[(name, "elsewhere") for name in X],
    ]


def test_a_pair_that_cannot_be_standardised_costs_only_itself(tmp_path):
    y = {"y0": Y["y0"], "bare": Y["y1"].drop("n")}
    table = mx.screen(X, y, out=tmp_path, methods="ivw", standardise=True).table
    assert (
        table["status"].to_list()
        == ["ok"] * 3 + ["not run: the effects cannot be standardised"] * 3
    )


def test_names_stay_distinct_and_stay_text(tmp_path):
    for folder in ("a", "b"):
        in_folder({"study": Y["y0"]}, tmp_path / "y" / folder)
    names = ["=cmd|x", "<b>$x$</b>"]
    result = mx.screen(
        dict(zip(names, X.values(), strict=False)),
        tmp_path / "y",
        out=tmp_path / "y" / "out",
        **QUICK,
    )
    assert set(result.table["outcome"]) == {"study (a/study.tsv)", "study (b/study.tsv)"}
    assert set(result.table["exposure"]) == set(names)
    assert "\n'=cmd|x\t" in (result.folder / "results.tsv").read_text()
    assert "<b>$x" not in (result.folder / "report.html").read_text()
    assert result.top(1)["exposure"].to_list() == [names[0]] * 2
    assert list(result.plots()) == ["volcano", "heat-map"]


def test_file_names_need_not_be_utf8(tmp_path):
    name, y = os.fsdecode(b"caf\xe9"), tmp_path / "y"
    for folder in ("a", name):
        in_folder({"study": Y["y0"]}, y / "new").joinpath("study.tsv").rename(y / "new" / name)
        (y / "new").rename(y / folder)
    (y / f"{name}.txt").write_text("")
    result = mx.screen(X["x0"], y, out=tmp_path / "out", methods="ivw")
    assert result.table["outcome"].n_unique() == 3 and result.table["estimate"].count() == 2
    assert "caf\\xe9.txt" in result.problems["problem"].item()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fdr": 0}, "--fdr"),
        ({"cis_kb": 5}, "--genes"),
        ({"shard": "3/2"}, "i/N"),
        ({"overlap": 2}, "between -1 and 1"),
        ({"exposure_columns": "beta=absent"}, "No exposure can be read"),
        ({"settings": {"horse.tau": 1}}, "no.* setting|has a setting"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, options, words):
    with pytest.raises(mx.InputError, match=words):
        mx.screen(X, Y, out=tmp_path / "out", **QUICK, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["mr", "screen", "mediate"])
def test_both_directions_is_offered_only_where_it_is_taken(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert ("--both" in capsys.readouterr().out) == (command == "mr")


@pytest.mark.parametrize(
    ("exposures", "outcomes", "sampled", "pairs"),
    [(100, 80, True, 1600), (100, 80, False, 500), (1000, 2000, True, 16_000)],
)
def test_samplers_get_wide_batches_even_from_large_files(exposures, outcomes, sampled, pairs):
    large = [TraitSource(pl.LazyFrame(), Hints("outcome"), name=f"y{k}") for k in range(outcomes)]
    assert exposures * len(outcome_chunks(large, {}, exposures, sampled)[0]) == pairs


def test_a_stop_keeps_the_chunks_and_does_not_block_the_mended_run(tmp_path):
    with pytest.raises(mx.InputError, match="No exposure has an instrument"):
        mx.screen(X, Y, out=tmp_path, p_threshold=1e-300, **QUICK)
    chunks = list(tmp_path.rglob("*.zip"))
    assert chunks and not (tmp_path / "results.tsv").exists()
    assert mx.screen(X, Y, out=tmp_path, **QUICK).complete
    assert all(chunk.exists() for chunk in chunks)


def test_a_manifest_says_what_its_files_do_not(tmp_path):
    in_folder({"a": Y["y0"].drop("n"), "b": Y["y1"].drop("n")}, tmp_path / "y")
    manifest = tmp_path / "list.csv"
    manifest.write_text("Path;Name;Type;N\ny/a.tsv;Na;n/a;50.000\ny/b.tsv;;Binary;\n")
    with pytest.raises(mx.InputError, match="thousands"):
        mx.screen(X, manifest, out=tmp_path / "out", **QUICK)
    manifest.write_text(manifest.read_text().replace("50.000", "50000"))
    table = mx.screen(X, manifest, out=tmp_path / "out", standardise=True, **QUICK).table
    said = {"Na": {"outcome_n": 50_000}, "b": {"outcome_type": "binary"}}
    for (name, options), file in zip(said.items(), "ab", strict=True):
        outcome = tmp_path / "y" / f"{file}.tsv"
        assert_same_rows(table, by_mr(X["x0"], outcome, ("x0", name), standardise=True, **options))


def test_every_listed_study_counts_once(tmp_path):
    y = in_folder({"y0": Y["y0"]}, tmp_path / "y")
    (y / "linked").symlink_to(in_folder({"y1": Y["y1"]}, tmp_path / "elsewhere"))
    (y / "circle").symlink_to(y)
    (y / "studies.csv").write_text("file,trait\ny0.tsv,again\n")
    as_long(X).write_parquet(tmp_path / "x.parquet")
    regions = [f"{chromosome}:1-60000000" for chromosome in (1, 2, 2)]
    manifest = pl.DataFrame({"file": str(tmp_path / "x.parquet"), "trait": "x0", "region": regions})
    table = mx.screen(manifest, y, out=tmp_path / "out", methods="ivw").table
    assert table["outcome"].to_list() == ["y1", "y1", "y0", "y0"]
    assert table["exposure"].n_unique() == 2


def test_an_input_in_the_folder_is_never_replaced(tmp_path):
    in_folder(Y, tmp_path / "y")
    (manifest := tmp_path / "traits.tsv").write_text(text := "file\ttrait\ny/y0.tsv\tone\n")
    with pytest.raises(mx.InputError, match="is an input"):
        mx.screen(X, manifest, out=tmp_path, overwrite=True, **QUICK)
    assert manifest.read_text() == text and not (tmp_path / "unfinished").exists()


def test_odd_columns_cost_a_file_but_a_network_fault_stops_the_run(tmp_path, monkeypatch):
    odd = {
        "bytes": Y["y0"].with_columns(rsid=pl.lit(b"\xff")),
        "durations": Y["y0"].with_columns(pl.col("chromosome").cast(pl.Duration)),
    }
    y = in_folder(odd | {"y1": Y["y1"]}, tmp_path / "y", ".parquet")
    scan = pl.scan_parquet

    def stale(path, **options):
        if "y1" in str(path):
            raise OSError(f"{os.strerror(errno.ESTALE)} (os error 116)")
        return scan(path, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="try again"):
        patch.setattr(pl, "scan_parquet", stale)
        mx.screen(X, y, out=tmp_path / "out", **QUICK)
    assert mx.screen(X, y, out=tmp_path / "out", **QUICK).problems["outcome"].to_list() == ["bytes"]
