from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mendelax as mx
from mendelax.plugins.methods.presso import PRESSO
from tests.plugins.methods.comparators import (
    assert_exact,
    blocks,
    fit,
    generalised_least_squares,
    simulated,
    subset,
)

FAULT = Path(__file__).parents[2] / "faults" / "presso-borderline-seed" / "t.tsv"


def unfloored_ivw(data):
    theta, se, q = generalised_least_squares(data.bx, data)
    return theta, se * np.sqrt(q / (len(data) - len(theta)))


@pytest.mark.parametrize("effects", [(0.3,), (0.3, -0.2)])
def test_it_is_ivw_without_the_planted_outliers(effects):
    data = simulated(100, effects, outliers=3)
    found = fit(PRESSO(), data)
    # The outliers tilt the fit, which can make a valid variant look like one too.
    assert found.rows["outlier"][:3].all() and found.rows["outlier"][3:].sum() <= 1
    theta, se = unfloored_ivw(subset(data, found.rows["outlier"] == 0))
    np.testing.assert_allclose(found.estimate, theta)
    np.testing.assert_allclose(found.se, se)
    np.testing.assert_allclose(found.distortion, 100 * (found.raw_estimate - theta) / np.abs(theta))
    assert found.global_p_value < 0.001


def test_the_global_test_matches_a_plain_simulation():
    data, rng = simulated(12, seed=3), np.random.default_rng(0)
    bx, sx, weights = data.bx[:, 0], data.sx[:, 0], data.sy**-2
    others = (1 - np.eye(12)) * weights

    def slopes(bx, by):
        return (bx * by) @ others.T / (bx**2 @ others.T)

    def rss(bx, by):
        return (by - slopes(bx, by) * bx) ** 2 @ weights

    shape = (20_000, 12)
    drawn = rss(rng.normal(bx, sx, shape), rng.normal(slopes(bx, data.by) * bx, data.sy, shape))
    found = fit(PRESSO(), data)
    assert found.rss == pytest.approx(rss(bx, data.by))
    assert found.global_p_value == pytest.approx((drawn > found.rss).mean(), abs=0.04)


def test_a_majority_of_outliers_is_flagged():
    data = simulated(20)
    by = data.by + (np.arange(20) < 14) * 0.15 * np.sign(data.bx[:, 0]) * (-1) ** np.arange(20)
    assert fit(PRESSO(), replace(data, by=by)).status != "ok"


def borderline(shift=0.0):
    """Twelve variants, of which the first is an outlier if the global test rejects."""
    table = np.loadtxt(FAULT, skiprows=1, usecols=(1, 2, 3, 4))
    table[0, 2] += shift
    return mx.Instruments(*table.T)


def by_seed(data, method, seeds=range(1, 9)):
    rows = [mx.fit(method, data, seed=seed) for seed in seeds]
    return [(round(each.summary["theta"]["estimate"].item(), 3), each.status) for each in rows]


def test_a_seed_that_decides_on_the_outliers_is_flagged():
    found = by_seed(borderline(), PRESSO())
    assert {estimate for estimate, _ in found} == {0.477, 0.502}
    assert all("the seed decides" in status for _, status in found)


def test_every_seed_that_is_ok_gives_one_estimate():
    trusted = [
        {estimate for estimate, status in by_seed(borderline(shift), PRESSO()) if status == "ok"}
        for shift in np.linspace(-0.003, 0.003, 13)
    ]
    assert max(map(len, trusted)) == 1
    assert trusted[0] and trusted[-1]


def test_reference(reference):
    for _, data, block in blocks(reference, "presso"):
        found, count = fit(PRESSO(), data), len(data)
        theirs = np.isin(np.arange(count) + 1, block["outliers"])
        # The peer simulates each variant's p-value, so one near the level can fall either way.
        disputed = found.rows["outlier"] != theirs
        draws = block["simulations"]
        chance = stats.binom.cdf(0.05 * draws / count, draws, found.rows["outlier_p_value"] / count)
        assert (np.minimum(chance, 1 - chance)[disputed] > 0.05).all()
        expected = dict(block)
        if disputed.any():
            clean = unfloored_ivw(subset(data, found.rows["outlier"] == 0))
            expected["estimate"], expected["se"] = clean
        assert_exact(found, expected, raw_estimate="raw_estimate", raw_se="raw_se", rss="rss")
        assert found.global_p_value < 0.001
