from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from mendelax.cli import main
from mendelax.genetics.instruments import Pairs, standardised
from tests.plugins.methods.comparators import simulated

COLUMNS = ("bx", "sx", "by", "sy")


def study(**changes):
    """True standardised effects, reported per allele on traits whose SDs are 4 and 10."""
    frequency = np.linspace(0.1, 0.9, 30)
    per_allele = (2 * frequency * (1 - frequency)) ** -0.5
    x, ones = np.linspace(0.02, 0.06, 30), np.ones(30)
    effects = [4 * x, 4 * ones / 200, 10 * 0.25 * x, 10 * ones / 100]
    data = mx.Instruments(*(each * per_allele for each in effects), nx=4e4, ny=1e4, eaf=frequency)
    return replace(data, **changes)


def test_the_command_gives_the_effect_in_standard_deviations(tmp_path, capsys):
    data, path = study(), tmp_path / "table.csv"
    pl.DataFrame({k: getattr(data, k).ravel() for k in (*COLUMNS, "nx", "ny")}).write_csv(path)
    main(["mr", str(path), "--method", "ivw", "--standardise"])
    printed = capsys.readouterr()
    assert pl.read_csv(printed.out.encode(), separator="\t")["estimate"][0] == pytest.approx(0.25)
    assert "the outcome in standard deviations" in printed.err
    assert mx.mr(data, methods="ivw").table["estimate"][0] == pytest.approx(0.25 * 10 / 4)


def test_a_binary_outcome_stays_in_log_odds():
    result = mx.mr(study(binary_outcome=True, ny=None), methods="ivw", standardise=True)
    assert result.table["estimate"][0] == pytest.approx(2.5)


def test_a_variant_that_cannot_be_standardised_costs_only_itself(command):
    path = Path(__file__).parents[2] / "faults/frequency-of-one/t.tsv"
    _, table, errors = command("mr", path, "--method", "ivw", "--standardise")
    scale = np.sqrt(2 * np.array([0.3 * 0.7, 0.2 * 0.8]))
    x, y = np.array([0.08, 0.06]) / 0.005 / 1e5**0.5, np.array([0.04, 0.035]) * scale
    assert table["estimate"][0] == pytest.approx(np.average(y / x, weights=(x / scale) ** 2))
    assert "rs1" in errors
    gaps = study(ny=np.r_[np.nan, 0, np.full(28, 1e4)])
    assert mx.mr(gaps, methods="ivw", standardise=True).table["estimate"][0] == pytest.approx(0.25)


def test_each_trait_of_each_pair_follows_its_own_type():
    data = replace(simulated(effects=(0.3, 0.1)), eaf=np.full(30, 0.5), nx=[1e4, 4e4])
    each = [replace(data, binary_exposures=[True, False]), replace(data, binary_outcome=True)]
    first, second = (standardised(Pairs.of(each))[index] for index in range(2))
    np.testing.assert_allclose(first.sx[:, 0], data.sx[:, 0] * 0.5**0.5)
    np.testing.assert_allclose(first.sx[:, 1], 1 / 200)
    np.testing.assert_allclose(second.sx[:, 0], 1 / 100)
    np.testing.assert_allclose(second.by, data.by * 0.5**0.5)
    for one in (first, second):
        np.testing.assert_allclose(one.bx / one.sx, data.bx / data.sx)
        np.testing.assert_allclose(one.by / one.sy, data.by / data.sy)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nx": None}, "exposure: 30 of 30 .* no sample size.* column nx"),
        ({"ny": np.r_[1e4, np.nan, np.zeros(28)]}, "29 of 30 variants, such as 2,.* ny"),
        ({"binary_outcome": True, "eaf": None}, "outcome: .* no allele frequency"),
        ({"binary_exposures": True, "eaf": np.full(30, 40.0)}, "between 0 and 1"),
    ],
)
def test_what_is_missing_is_named(changes, message):
    with pytest.raises(mx.InputError, match=message):
        mx.mr(study(**changes), methods="ivw", standardise=True)


@pytest.mark.parametrize(
    ("given", "expected", "kind"),
    [("sumstats", "sumstats_std", "continuous"), ("bmi_mdd_harmonised", "bmi_mdd_std", "binary")],
)
def test_it_matches_mrmix(reference, given, expected, kind):
    table = pl.read_csv(reference / f"mr/public/{given}.csv").with_columns(
        outcome_type=pl.lit(kind)
    )
    found = mx.mr(table, methods="ivw", standardise=True).pairs.columns
    wanted = pl.read_csv(reference / f"mr/public/{expected}.csv")
    for own, theirs in zip(COLUMNS, ("betaX", "betaXse", "betaY", "betaYse"), strict=True):
        np.testing.assert_allclose(found[own].ravel(), wanted[theirs], rtol=1e-12)
