import jax
import numpy as np
import pytest
from scipy import stats

from mendelax.kernel.sampler import Draws
from mendelax.samplers.weights import describe, mixing, p_value, pareto_k, quantiles_of_chains

GRID = (np.arange(4000) + 0.5) / 4000


def summarised(values, weights, df=1e6):
    found = jax.jit(describe)(values[:, None], weights / weights.sum())
    return {name: np.asarray(each, float) for name, each in found.items()} | {"df": df}


def test_quantiles_of_chains_are_those_of_the_weighted_draws():
    rng = np.random.default_rng(0)
    draws, weights = rng.normal(size=(2, 3, 151, 3, 2)), rng.dirichlet(np.ones(453), 2)
    weights[1] = 1 / 453
    found = quantiles_of_chains(draws, weights)
    for lane in range(2):
        expected = np.quantile(
            draws[lane].reshape(453, 3, 2),
            [0.025, 0.5, 0.975],
            axis=0,
            weights=weights[lane],
            method="inverted_cdf",
        )
        np.testing.assert_array_equal(
            [found[name][lane] for name in ("lower", "median", "upper")], expected
        )


def test_weights_move_the_summary_to_the_target():
    values = stats.norm.ppf(GRID, scale=2)
    found = summarised(values, stats.norm.pdf(values, 1) / stats.norm.pdf(values, 0, 2))
    expected = {"mean": 1, "se": 1, "lower": -0.96, "median": 1, "upper": 2.96, "tail": 0.1587}
    assert {name: found[name][0] for name in expected} == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("z", [0.5, -2, 3, -6, 12])
def test_p_values_follow_a_normal_posterior_past_the_draws(z):
    found = p_value(summarised(stats.norm.ppf(GRID, z), np.ones(4000)))[0]
    assert stats.norm.isf(found / 2) == pytest.approx(abs(z), rel=0.01)


def test_p_values_come_from_the_side_nearer_zero():
    values = stats.norm.ppf(GRID)
    wide_below = 8 + np.where(values < 0, 2 * values, 0.1 * values)
    found = p_value(summarised(wide_below, np.ones(4000)))[0]
    assert found == pytest.approx(2 * stats.norm.sf(4), rel=0.15)


@pytest.mark.parametrize("shape", [0.1, 0.9])
def test_pareto_k_finds_the_shape(shape):
    assert jax.jit(pareto_k)(stats.genpareto.ppf(GRID, shape)) == pytest.approx(shape, abs=0.06)


def test_copies_of_a_draw_count_once():
    values = np.repeat(np.random.default_rng(0).normal(size=(200, 1)), 10, axis=0)
    draws = Draws(values, np.full(2000, 1 / 2000), {}, {}, families=np.arange(2000) // 10)
    assert mixing(values, draws)["ess"][0] == pytest.approx(200, rel=1e-3)
