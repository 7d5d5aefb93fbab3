"""Codes for a missing value must not be fitted as values, nor real values taken for codes."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import polars as pl
import pytest

import mendelax as mx
from mendelax.findings import Findings
from mendelax.plugins.fit.data import grouped_sets, separate_sets
from tests.targets import Conjugate, exact, line

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_a_missing_code_is_dropped_and_reported(tmp_path):
    data = line(rows=30)
    coded = pl.concat([pl.DataFrame(data), pl.DataFrame({"x": [3.0, -999], "y": [-999.0, 2]})])
    coded.write_csv(tmp_path / "line.csv")
    posterior = mx.fit(Conjugate(), tmp_path / "line.csv")
    mean, sd = exact(data)[0]["beta"]
    assert (np.abs(posterior.draws["beta"].mean(axis=0) - mean) < 0.05 * sd).all()
    said = posterior.findings.filter(code="stray-missing-code")["message"].to_list()
    assert "-999 in x" in said[0] and "-999 in y" in said[1]


def test_groups_too_short_to_show_a_code_are_judged_together():
    table = pl.DataFrame(line(rows=30) | {"gene": np.arange(30) // 3})
    table[4, "y"] = 9999
    data, _ = grouped_sets(Conjugate(), table, "gene", Findings(quiet=True))
    assert data.sets.sizes.tolist() == [3, 2, *[3] * 8]


@pytest.mark.parametrize(
    ("labels", "sizes"),
    [
        (["liver", "LIVER", "fat", "liver."], [9, 3]),
        (["AA", "Aa", "aa", "Aa"], [3, 6, 3]),
        (["AaBb", "aabb", "A/a", "a/a"], [3, 3, 3, 3]),
        (["chr1 12", "chr11 2", "chr 1  12 ", "chr112"], [6, 3, 3]),
    ],
)
def test_a_label_typed_another_way_is_the_same_group(labels, sizes):
    table = pl.DataFrame(line(rows=12) | {"group": labels * 3})
    data, _ = grouped_sets(Conjugate(), table, "group", Findings(quiet=True))
    assert data.sets.sizes.tolist() == sizes


def test_two_common_cases_of_a_label_are_doubted_but_a_slip_is_not():
    labels = ["Lpl", "LPL", *["LPL"] * 10, *["APOE", "Apoe"] * 6, *["CETP", "CETP "] * 6]
    table = pl.DataFrame(line(rows=36) | {"gene": labels})
    slip, pooled, spaced = (fit.status for fit in mx.fit(Conjugate(), table, by="gene"))
    assert slip == spaced == "ok" and pooled.startswith("APOE, Apoe were pooled")


def test_an_mr_method_takes_a_label_typed_two_ways():
    bx = np.linspace(0.05, 0.2, 30)
    effects = {"betaX": bx, "betaXse": 0.005, "betaY": 0.3 * bx, "betaYse": 0.01}
    table = pl.DataFrame(effects | {"g": ["fat"] * 15 + ["fat."] * 15})
    [fit] = mx.fit("ivw", table, by="g")
    assert fit.table["estimate"][0] == pytest.approx(0.3)


@pytest.mark.parametrize("code", [-999, -9])
def test_another_groups_range_does_not_hide_a_code(code):
    y = np.concatenate([np.linspace(-2000, 2000, 30), np.linspace(20, 35, 29), [code]])
    y[7] = code
    table = pl.DataFrame({"x": np.arange(60.0), "y": y, "trait": np.arange(60) // 30})
    data, _ = grouped_sets(Conjugate(), table, "trait", Findings(quiet=True))
    assert data.sets.columns["y"].tolist() == y[:-1].tolist()


def test_a_heavy_tail_of_whole_numbers_is_kept_in_every_group():
    y = np.round(6 + 2 * np.random.default_rng(0).standard_t(3, 40_000))
    table = pl.DataFrame({"x": np.ones(len(y)), "y": y, "trait": np.arange(len(y)) // 200})
    data, _ = grouped_sets(Conjugate(), table, "trait", Findings(quiet=True))
    assert data.sets.sizes.tolist() == [200] * 200


@pytest.mark.parametrize(("column", "rows"), [("genotype", 190), ("score", 200)])
def test_minus_one_is_a_code_only_in_a_genotype(column, rows):
    def model(y, genotype=None, score=None):
        x = score if genotype is None else genotype
        numpyro.sample("y", dist.Normal(x * numpyro.sample("slope", dist.Normal())), obs=y)

    values = np.where(np.arange(200) < 10, -1, np.arange(200) % 3)
    given = {column: values, "y": line(rows=200)["y"]}
    data = separate_sets(mx.from_numpyro(model), [given], Findings(quiet=True))
    assert data.sets.sizes.tolist() == [rows]
