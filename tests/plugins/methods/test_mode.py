from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import median_abs_deviation

from mendelax.plugins.methods.mode import Mode
from tests.plugins.methods.comparators import blocks, fit, simulated


def density_and_bandwidth(ratios, weights):
    spread = min(ratios.std(ddof=1), 1.4826 * median_abs_deviation(ratios))
    bandwidth = 0.9 * spread * len(ratios) ** -0.2

    def density(places):
        return np.exp(-0.5 * ((places[..., None] - ratios) / bandwidth) ** 2) @ weights

    return density, bandwidth


def ratios_and_errors(data):
    bx, sx = data.bx[:, 0], data.sx[:, 0]
    return data.by / bx, np.sqrt(data.sy**2 / bx**2 + data.by**2 * sx**2 / bx**4)


@pytest.mark.parametrize("seed", range(20))
def test_no_point_is_higher_than_the_estimate(seed):
    rng, count = np.random.default_rng(seed), 3 + 3 * seed
    data = simulated(count, seed=seed)
    # Heavy tails and uneven weights give many peaks, some far from the rest.
    by = data.bx[:, 0] * rng.standard_cauchy(count)
    data = replace(data, by=by, sx=data.sx / 1e4, sy=data.sy * rng.lognormal(0, seed % 3, count))
    ratios, errors = ratios_and_errors(data)
    density, bandwidth = density_and_bandwidth(ratios, errors**-2)
    found = fit(Mode(), data)
    assert found.bandwidth == pytest.approx(bandwidth)
    grid = ratios[:, None] + bandwidth * np.linspace(-1, 1, 401)
    assert density(found.estimate) >= density(grid).max() * (1 - 1e-9)


def test_the_standard_error_is_that_of_exact_modes_despite_an_extreme_ratio():
    data = simulated(20, outliers=4)
    data = replace(data, bx=data.bx * np.where(np.arange(20) == 0, 1e-3, 1)[:, None])
    ratios, errors = ratios_and_errors(data)
    grid, modes = np.linspace(-0.2, 0.8, 501), []
    for drawn in np.random.default_rng(0).normal(ratios, errors, (1000, 20)):
        modes.append(grid[density_and_bandwidth(drawn, errors**-2)[0](grid).argmax()])
    assert fit(Mode(), data).se == pytest.approx(1.4826 * median_abs_deviation(modes), rel=0.15)


def test_identical_ratios_are_flagged():
    data = simulated()
    assert "identical" in fit(Mode(), replace(data, by=0.3 * data.bx[:, 0])).status


@pytest.mark.parametrize(
    ("key", "distribution"),
    [("weighted_mode_tsmr", "t"), pytest.param("weighted_mode", "normal", marks=pytest.mark.slow)],
)
def test_reference(reference, key, distribution):
    for name, data, block in blocks(reference, key):
        found = fit(Mode(distribution=distribution), data)
        assert found.estimate == pytest.approx(block["exact_kernel_mode"], 1e-6), name
        assert found.bandwidth == pytest.approx(block["bandwidth"], 1e-6), name
        # Where the peer's grid is coarse, its SE measures the grid.
        if block["grid_step"] < block["bandwidth"] / 5:
            monte_carlo_error = 1.17 * np.sqrt(1 / 1000 + 1 / block["resamples"])
            assert found.se == pytest.approx(block["se"], 4 * monte_carlo_error), name
