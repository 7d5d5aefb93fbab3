"""A cohort's covariance and effective size, given weights and missing values."""

import numpy as np
import pytest

from mendelax.plugins.network.people import RunningSums


def estimate(values, weights=None, traits=2):
    weights = np.ones(len(values)) if weights is None else weights
    with RunningSums(values.shape[1], traits) as sums:
        for rows in np.array_split(np.arange(len(values)), 3):
            sums.add(values[rows], weights[rows])
        return sums.estimate()


def test_one_incomplete_column_gives_the_estimate_that_has_a_closed_form():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 3)) + [1e6, 0, 5]
    # Missing at random, but not completely: dropping these people would bias every covariance.
    seen = (values[:, 1] < 0) | (rng.random(3000) < 0.5)
    values[~seen, 0] = np.nan
    among_seen, others = np.cov(values[seen].T, ddof=0), np.cov(values[:, 1:].T, ddof=0)
    slopes = np.linalg.solve(among_seen[1:, 1:], among_seen[1:, 0])
    variance = among_seen[0, 0] + slopes @ (others - among_seen[1:, 1:]) @ slopes
    found = estimate(values)
    assert found.covariance[0] == pytest.approx([variance, *(slopes @ others)], rel=1e-4)
    assert found.converged and found.effective_size == seen.sum()


def test_a_weight_counts_as_copies_of_a_person_but_adds_no_information():
    rng = np.random.default_rng(1)
    values, weights = rng.normal(size=(2000, 4)), rng.integers(1, 4, 2000)
    kish = weights.sum() ** 2 / (weights**2).sum()
    assert 0.95 * kish < estimate(values, 1e5 * weights).effective_size <= kish
    assert estimate(values, np.full(2000, 0.01)).effective_size == 2000
    values[rng.random(values.shape) < 0.1] = np.nan
    copies = estimate(np.repeat(values, weights, axis=0))
    assert np.allclose(estimate(values, 1.0 * weights).covariance, copies.covariance, atol=1e-5)


def test_repeated_instruments_may_lack_values():
    rng = np.random.default_rng(2)
    whole = rng.normal(size=(2000, 3))[:, [0, 1, 2, 2]]
    found = estimate(np.where(rng.random(whole.shape) < 0.05, np.nan, whole))
    assert found.converged and np.allclose(found.covariance, np.cov(whole.T), atol=0.03)
    assert found.effective_size > 1700


@pytest.mark.parametrize("flaw", ["missing", "cases", "few extremes"])
def test_the_effective_size_gives_an_honest_standard_error(flaw):
    def z_score(rng):
        x, noise, other = rng.normal(size=(3, 1500))
        y = 0.3 * x + 2 * other + noise
        values = np.column_stack([y, other, x])
        chance = {
            "missing": np.ones(len(y)),
            "cases": np.where(y > 3, 1, 0.2),
            "few extremes": np.where(np.abs(noise) > 1, 0.25, 1),
        }[flaw]
        values[rng.random(values.shape) < 0.2 * (flaw == "missing")] = np.nan
        kept = rng.random(len(y)) < chance
        covariance, size, _ = estimate(values[kept], 1 / chance[kept])
        return (np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])[1] - 0.3) * size**0.5

    assert 0.75 < np.std([z_score(np.random.default_rng(seed)) for seed in range(150)]) < 1.12
