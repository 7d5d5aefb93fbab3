"""What a screen notices reaches exactly the pairs that it concerns, wherever results are shown."""

import html

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mendelax as mx
from mendelax.io import sources
from tests.plugins.screen.phenome import QUICK, as_long, assert_as_mr, in_folder, traits

X, Y = traits(3, 3)


class Fussy(mx.Estimator):
    """Fixed-effect IVW, which raises for any set of pairs that has one of a `refused` size."""

    mr = mx.MRMethod("Fussy")
    columns = ("bx", "sx", "by", "sy")

    refused: tuple[int, ...] = ()

    def minimum_rows(self, sets):
        if set(sets.sizes) & set(self.refused):
            raise ZeroDivisionError("an unlucky size")
        return 1

    def estimate(self, data, key):
        total = data.sum((data["bx"] / data["sy"]) ** 2)
        return mx.Estimate(data.sum(data["bx"] * data["by"] / data["sy"] ** 2) / total, total**-0.5)


def test_a_method_that_raises_costs_only_those_rows():
    x = as_long({f"x{k}": X["x0"].filter(pl.col("chromosome") <= k % 9 + 3) for k in range(40)})
    clean = mx.screen(x, Y["y0"], methods=["ivw", Fussy()]).table.drop("q_value")
    size = clean["n_variants"].sort()[30]
    result = mx.screen(x, Y["y0"], methods=["ivw", Fussy((size,))])
    lost = (pl.col("n_variants") == size) & (pl.col("method") == "fussy")
    assert_frame_equal(result.table.filter(~lost).drop("q_value"), clean.filter(~lost))
    failed = result.table.filter(lost)
    assert 0 < len(failed) < 40 and failed["estimate"].is_null().all()
    assert failed["status"].str.contains("^not run: fussy raised ZeroDivisionError").all()
    assert result.problems["exposure"].to_list() == failed["exposure"].to_list()
    assert result.findings.filter(severity="stop")["code"].to_list() == ["plugin-failed"]


def contradicting(study):
    """Its standard errors are a third of what its p-values imply."""
    return study.with_columns(pl.col("se") / 3)


def test_a_doubt_reaches_exactly_its_own_pairs_across_shards(tmp_path, command):
    # An exposure that shares the doubtful outcome's name is not in doubt.
    x = in_folder(X | {"y1": X["x0"]}, tmp_path / "x")
    y, out = in_folder(Y | {"y1": contradicting(Y["y1"])}, tmp_path / "y"), tmp_path / "out"
    arguments = "screen", "--exposures", x, "--outcomes", y, "--out", out, "--method", "ivw,egger"
    for shard in ("2/2", "1/2"):
        assert command(*arguments, "--shard", shard)[0] == 0
    code, table, said = command(*arguments)
    [doubt] = mx.load(out).findings.filter(code="effects-contradict-p-values").to_dicts()
    assert code == 0 and doubt["severity"] == "doubt"
    flagged = table["status"].str.contains(doubt["message"].removesuffix("."), literal=True)
    assert flagged.equals(table["outcome"] == "y1")
    assert doubt["message"] in said and doubt["message"] in command(*arguments)[2]
    sentence = doubt["message"].rpartition("y1.tsv")[2]
    assert sentence in html.unescape((out / "report.html").read_text())


@pytest.mark.parametrize("side", [0, 1])
def test_a_doubt_about_one_trait_of_a_long_file_spares_the_others(monkeypatch, side):
    monkeypatch.setattr(sources, "_SAMPLE_ROWS", 200)
    sides = [X, Y]
    [first, *_] = studies = sides[side]
    studies = studies | {first: contradicting(studies[first])}
    sides[side] = pl.concat(rows.with_columns(trait=pl.lit(k)) for k, rows in studies.items())
    table = mx.screen(*sides, methods="ivw").table
    assert table["status"].str.contains("contradict").equals(table[:, side] == first)


def test_weak_instruments_are_flagged_as_mr_flags_them():
    weak = X["x0"].with_columns(pl.col("se") * 8).drop("p")
    x, options = {"x0": X["x0"], "weak": weak}, {"p_threshold": 0.5}
    result = mx.screen(x, Y, **QUICK, **options)
    assert_as_mr(result.table, x, Y, **options)
    flagged = result.table["status"].str.contains("weak instruments")
    assert flagged.equals(result.table["exposure"] == "weak")
    found = result.findings.filter(code="weak-instruments")
    assert found["concerns"].to_list() == ["ivw, 3 of 6 pairs", "egger, 3 of 6 pairs"]


def test_variants_that_cannot_be_standardised_are_dropped_with_a_note():
    n = pl.when(pl.col("chromosome") > 2).then("n")
    y = {"gaps": Y["y0"].with_columns(n=n), "whole": Y["y0"]}
    result = mx.screen(X, y, standardise=True, **QUICK)
    assert_as_mr(result.table, X, y, standardise=True)
    noted = result.table["note"].str.contains("cannot be standardised").fill_null(False)
    assert noted.equals(result.table["outcome"] == "gaps")
    assert "not-standardised" in result.findings["code"]


@pytest.mark.parametrize("count", [5, 40])
def test_findings_do_not_grow_with_the_files(tmp_path, count):
    missing = [tmp_path / f"gone{k}.tsv" for k in range(count)]
    result = mx.screen(X, [Y["y0"], *missing], methods="ivw")
    stops = result.findings.filter(severity="stop")
    assert len(result.problems) == count and len(stops) == min(count, 6)
    assert set(stops["code"]) == set(result.problems["code"]) == {"no-such-file"}
