"""Simulations shaped on the user's instruments."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from mendelax.kernel.engine import Engine
from mendelax.kernel.replicates import generate
from mendelax.plugins.methods.designs.like import KINDS, Like
from mendelax.plugins.methods.designs.template import Template

COUNT = 100


def instruments(seed=0, pleiotropy=2.0, overlap=0.0, count=COUNT):
    """Variants that passed z = 5.45, with an effect of −0.3; and their true exposure effects."""
    rng = np.random.default_rng(seed)
    true = rng.laplace(0, 1.5, 60 * count)
    first, second = rng.multivariate_normal([0, 0], [[1, overlap], [overlap, 1]], len(true)).T
    kept = np.flatnonzero(np.abs(true + first) > 5.45)[:count]
    sx = rng.uniform(0.01, 0.02, count)
    true, sy = true[kept] * sx, sx * rng.uniform(0.5, 1, count)
    by = -0.3 * true + sy * (second[kept] + pleiotropy * rng.normal(size=count))
    errors = [[1, overlap], [overlap, 1]] if overlap else None
    return mx.Instruments(true + sx * first[kept], sx, by, sy, error_correlation=errors), true


def outcomes(cell, count=1000):
    return generate(cell.completed(), range(count), Engine()).sets.columns["by"].reshape(count, -1)


def cochran(data, by):
    return np.linalg.lstsq(data.bx / data.sy[:, None], (by / data.sy).T)[1]


@pytest.mark.parametrize("kind", KINDS[1:])
def test_each_kind_of_pleiotropy_keeps_the_heterogeneity(kind):
    data, _ = instruments()
    template = Template.of(data, np.array([-0.3]))
    cell = Like(template, pleiotropy=kind, heterogeneity=template.excess_heterogeneity(data.by))
    by = outcomes(cell)
    clean, null = outcomes(replace(cell, pleiotropy="none")), outcomes(replace(cell, theta=0.0))
    excess = cochran(data, data.by)[0] - cochran(data, clean).mean()
    assert cochran(data, null).mean() - (COUNT - 1) == pytest.approx(excess, rel=0.03)
    shift = ((by - clean) / data.bx.T).mean()
    assert abs(shift) < 0.01 if kind == "balanced" else shift < -0.05


@pytest.mark.parametrize("overlap", [0.0, 0.6])
def test_the_winners_curse_and_the_overlap_come_back(overlap):
    data, true = instruments(1, pleiotropy=0, overlap=overlap, count=2000)
    template = Template.of(data, np.array([-0.3]))
    bx, weight = data.bx[:, 0], data.bx[:, 0] / data.sy**2
    expected = -0.3 * true + overlap * data.sy * (bx - true) / data.sx[:, 0]
    slope = outcomes(Like(template), 20).mean(axis=0) @ weight / (bx @ weight)
    assert slope == pytest.approx(expected @ weight / (bx @ weight), abs=0.008)
    assert slope > -0.285
    assert template.excess_heterogeneity(data.by) < 0.1


def test_a_few_strong_instruments_are_not_shrunk():
    bx, error = np.array([0.1, 0.12, -0.2, 0.3, 0.5]), np.full(5, 0.01)
    cell = Like(Template.of(mx.Instruments(bx, error, bx, error), np.ones(1)))
    np.testing.assert_allclose(outcomes(cell).mean(axis=0), bx, rtol=0.03)


def test_several_exposures_keep_their_effects():
    rng = np.random.default_rng(2)
    true = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000) * 0.05
    bx, error = true + rng.normal(0, 0.01, true.shape), np.full(true.shape, 0.01)
    data = mx.Instruments(bx, error, true @ [0.4, -0.2], error[:, 0], exposures=["a", "b"])
    cell = Like(Template.of(data, np.array([0.4, -0.2])), theta=0.0, target=2)
    diluted = np.linalg.lstsq(bx, true @ [0.4, 0])[0]
    found = np.linalg.lstsq(bx, outcomes(cell, 20).mean(axis=0))[0]
    np.testing.assert_allclose(found, diluted, atol=0.015)
    [row] = mx.simulate(cell, methods="ivw", replicates=5).table.to_dicts()
    assert (row["exposure"], row["false_positive_rate"]) == ("b", 1)


def test_calibration_reports_error_rates(command, tmp_path):
    data, _ = instruments()
    table = tmp_path / "pair.csv"
    pl.DataFrame({k: getattr(data, k).ravel() for k in ("bx", "sx", "by", "sy")}).write_csv(table)
    code, study, _ = command("simulate", "--like", table, "--method", "ivw")
    assert code == 0
    assert study["pleiotropy"].to_list() == [*KINDS] * 2
    assert study["theta"][-1] == pytest.approx(-0.3, abs=0.08)
    false = study["false_positive_rate"].drop_nulls()
    assert false[:2].max() < 0.1 and false[2:].min() > 0.9 and study["power"][4] == 1

    code, _, notes = command("mr", "--calibrate", table, "--method", "ivw", "--out", tmp_path / "o")
    assert code == 0 and "ivw, on data like these: up to" in notes
    assert pl.read_csv(tmp_path / "o/calibration.tsv", separator="\t", null_values="NA").equals(
        study
    )
    assert "The methods on data like yours" in (tmp_path / "o/report.html").read_text()


def test_without_heterogeneity_no_pleiotropy_is_made_up():
    data, _ = instruments()
    smooth = replace(data, by=-0.3 * data.bx[:, 0])
    result = mx.simulate(like=smooth, methods="ivw", replicates=5)
    assert result.table["pleiotropy"].to_list() == ["none", "none"]
    assert "no heterogeneity" in result.notes.warnings[0]
    forced = mx.simulate(like=smooth, methods="ivw", replicates=5, settings={"heterogeneity": 1})
    assert forced.table.height == 8


def test_instruments_that_cannot_be_imitated_are_refused():
    data, _ = instruments()
    for given, message in [
        ([data, replace(data, outcome="other")], "one pair at a time"),
        (replace(data, ld=np.eye(COUNT)), "independent variants"),
        (instruments(count=2)[0], "from 3 to 5,000"),
    ]:
        with pytest.raises(mx.InputError, match=message):
            mx.simulate(like=given)
        with pytest.raises(mx.InputError, match=message):
            mx.mr(given, calibrate=True)
