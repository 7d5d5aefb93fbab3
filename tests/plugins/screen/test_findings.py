"""What a screen notices reaches exactly the pairs that it concerns, wherever results are shown."""

import html

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mendelax as mx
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


def with_linear_scale(study):
    """As a linear model of cases and controls gives, with no share of cases to convert it by."""
    return study.with_columns(pl.col("beta", "se") * 0.1)


def test_a_doubt_reaches_exactly_its_own_pairs_across_shards(tmp_path, command):
    in_folder(X | {"y1": X["x0"]}, tmp_path / "x")
    in_folder(Y | {"y1": with_linear_scale(Y["y1"])}, tmp_path / "y")
    (manifest := tmp_path / "y.csv").write_text(
        "file,type\ny/y0.tsv,\ny/y1.tsv,binary\ny/y2.tsv,\n"
    )
    out = tmp_path / "out"
    arguments = "screen", "--exposures", tmp_path / "x", "--outcomes", manifest, "--out", out
    for shard in ("2/2", "1/2"):
        assert command(*arguments, "--method", "ivw,egger", "--shard", shard)[0] == 0
    code, table, said = command(*arguments, "--method", "ivw,egger")
    [doubt] = mx.load(out).findings.filter(code="linear-scale").to_dicts()
    assert code == 0 and doubt["severity"] == "doubt"
    flagged = table["status"].str.contains(doubt["message"].removesuffix("."), literal=True)
    assert flagged.equals(table["outcome"] == "y1")
    assert (
        doubt["message"] in said
        and doubt["message"] in command(*arguments, "--method", "ivw,egger")[2]
    )
    sentence = doubt["message"].rpartition("y1.tsv")[2]
    assert sentence in html.unescape((out / "report.html").read_text())
    x, y = {"x1": tmp_path / "x/x1.tsv"}, {"y1": tmp_path / "y/y1.tsv"}
    assert_as_mr(mx.load(out).table, x, y, outcome_type="binary")


def test_weak_instruments_are_flagged_as_mr_flags_them():
    weak = X["x0"].with_columns(pl.col("se") * 8).drop("p")
    x, options = {"x0": X["x0"], "weak": weak}, {"p_threshold": 0.5}
    result = mx.screen(x, Y, **QUICK, **options)
    assert_as_mr(result.table, x, Y, **options)
    flagged = result.table["status"].str.contains("weak instruments")
    assert flagged.equals(result.table["exposure"] == "weak")
    found = result.findings.filter(code="weak-instruments")
    assert found["concerns"].to_list() == ["ivw, 3 of 6 pairs", "egger, 3 of 6 pairs"]


@pytest.mark.parametrize("count", [5, 40])
def test_findings_do_not_grow_with_the_files(tmp_path, count):
    missing = [tmp_path / f"gone{k}.tsv" for k in range(count)]
    result = mx.screen(X, [Y["y0"], *missing], methods="ivw")
    stops = result.findings.filter(severity="stop")
    assert len(result.problems) == count and len(stops) == min(count, 6)
    assert set(stops["code"]) == set(result.problems["code"]) == {"no-such-file"}
