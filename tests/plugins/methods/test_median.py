from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from mendelax.errors import InputError
from mendelax.plugins.methods.median import Median
from tests.plugins.methods.comparators import blocks, fit, simulated


def sorted_median(ratios, weights):
    order = np.argsort(ratios)
    shares = weights[order] / weights.sum()
    return np.interp(0.5, np.cumsum(shares) - shares / 2, ratios[order])


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_sorting(seed):
    data = simulated(3 + 3 * seed, (0.1 * seed - 0.5,), outliers=seed, seed=seed)
    data = replace(data, sy=data.sy * np.random.default_rng(seed).lognormal(0, 1.5, len(data)))
    bx, sx = data.bx[:, 0], data.sx[:, 0]
    weights = 1 / (data.sy**2 / bx**2 + data.by**2 * sx**2 / bx**4)
    assert fit(Median(), data).estimate == pytest.approx(
        sorted_median(data.by / bx, weights), 1e-12
    )


def test_tied_ratios_of_equal_weight_agree_with_sorting():
    ratios = np.array([-1, 0.25, 0.25, 0.25, 0.5, 2])
    data = replace(simulated(6), bx=np.ones(6), sx=np.full(6, 1e-12), by=ratios, sy=np.ones(6))
    assert fit(Median(), data).estimate == 0.25


@pytest.mark.parametrize("seed", range(8))
def test_the_regression_solves_its_linear_programme(seed):
    data = simulated(4 + 9 * seed, (0.3, -0.2), outliers=2 * seed, seed=seed)
    if seed % 2:
        # Rounding puts several variants on one plane.
        data = replace(data, bx=data.bx.round(2), by=data.by.round(2))
    weights, unit = data.sy**-2, np.eye(len(data))
    best = linprog(
        np.concatenate([[0, 0], weights, weights]),
        A_eq=np.hstack([data.bx, unit, -unit]),
        b_eq=data.by,
        bounds=[(None, None)] * 2 + [(0, None)] * 2 * len(data),
    )
    found = fit(Median(), data)
    assert found.status == "ok"
    assert weights @ np.abs(data.by - data.bx @ found.estimate) == pytest.approx(best.fun, 1e-7)


def test_too_few_resamples_are_refused():
    with pytest.raises(InputError, match="resamples"):
        Median(resamples=1)


@pytest.mark.parametrize(
    ("key", "weights"),
    [
        ("weighted_median_tsmr", "second-order"),
        ("weighted_median", "first-order"),
        ("mv_median", "second-order"),
    ],
)
def test_reference(reference, key, weights):
    for name, data, block in blocks(reference, key):
        found = fit(Median(weights), data)
        np.testing.assert_allclose(found.estimate, block["estimate"], 1e-6, err_msg=name)
        monte_carlo_error = np.sqrt(0.5 / 1000 + 0.5 / block["resamples"])
        np.testing.assert_allclose(found.se, block["se"], 4 * monte_carlo_error, err_msg=name)
