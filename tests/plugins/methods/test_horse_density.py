from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from mendelax.genetics.instruments import Pairs
from mendelax.kernel.data import Data
from mendelax.kernel.density import Density
from mendelax.plugins.methods.data import data_sets
from mendelax.plugins.methods.horse import Horse
from mendelax.plugins.methods.horse.correlated import CorrelatedHorse
from tests.plugins.methods import literal_horse
from tests.targets import instruments

ERRORS = np.array([[1, 0.3, -0.2, 0.4], [0.3, 1, 0.1, 0.2], [-0.2, 0.1, 1, 0], [0.4, 0.2, 0, 1]])


def random_cases(exposures, correlated, largest_z=3, cases=40):
    """Parameters and variants from perfect fits to outliers of a hundred SDs."""
    rng = np.random.default_rng(exposures)
    variance = rng.uniform(0.03, 0.12, (cases, exposures)) ** 2
    p = {
        "theta": rng.normal(0, 0.7, (cases, exposures)),
        "mu": rng.normal(0, 0.03, (cases, exposures)),
        "variance": variance,
        "tau": 10 ** rng.uniform(-3.5, -0.7, cases),
    }
    z = rng.uniform(-1, 1, (cases, exposures)) * largest_z / np.sqrt(exposures)
    bx = p["mu"] + np.sqrt(variance) * z
    row = {
        "bx": bx,
        "sx": rng.uniform(0.005, 0.05, (cases, exposures)),
        "by": (p["theta"] * bx).sum(axis=1)
        + rng.normal(size=cases) * 10 ** rng.uniform(-2.5, 0, cases),
        "sy": rng.uniform(0.005, 0.02, cases),
        "x_size": np.full((cases, exposures), 0.1),
        "y_size": np.full(cases, 0.04),
    }
    if correlated:
        keep = [*range(exposures), 3]
        row["error_correlation"] = np.stack([ERRORS[np.ix_(keep, keep)]] * cases)
    return p, row


def both(model, p, row):
    """Ours in float32, and the brute-force answer: log likelihood, pleiotropy and its SD."""

    def ours(p, row):
        found = model.describe_row(p, row)
        return model.log_likelihood(p, row), found["pleiotropy"], found["pleiotropy_sd"]

    def literal(case):
        own = jax.tree.map(lambda values: values[case], (p, row))
        return literal_horse.variant(*own, model.rho_a, model.rho_b)

    expected = np.array([literal(case) for case in range(len(p["tau"]))]).T
    return np.array(jax.jit(jax.vmap(ours))(p, row)), expected


@pytest.mark.parametrize(("exposures", "correlated"), [(1, False), (1, True), (3, True)])
def test_marginal_density_agrees_with_brute_force(exposures, correlated):
    found, expected = both(Horse(), *random_cases(exposures, correlated))
    np.testing.assert_allclose(found[0], expected[0], atol=0.02)
    assert np.abs(found[0] - expected[0]).mean() < 0.004
    assert (np.abs(found[1] - expected[1]) < 0.05 * expected[2]).all()
    np.testing.assert_allclose(found[2], expected[2], rtol=0.1)


def test_a_very_strong_variant_is_still_integrated_well():
    found, expected = both(Horse(), *random_cases(1, False, largest_z=10))
    np.testing.assert_allclose(found[0], expected[0], atol=0.1)


@pytest.mark.parametrize("model", [Horse(fine=True), Horse(rho_a=2, rho_b=5)])
def test_the_fine_rule_is_closer_and_takes_other_priors(model):
    found, expected = both(model, *random_cases(2, False))
    np.testing.assert_allclose(found[0], expected[0], atol=0.005)


def test_ld_likelihood_is_the_full_multivariate_normal():
    count, rng = 11, np.random.default_rng(0)
    signs = rng.choice([-1, 1], count)
    ld = 0.7 ** np.abs(np.subtract.outer(range(count), range(count))) * np.outer(signs, signs)
    errors = np.array([[1, 0, 0.3], [0, 1, -0.2], [0.3, -0.2, 1]])
    one = replace(instruments(count, effects=(0.2, -0.1)), ld=ld, error_correlation=errors)
    p = {
        "theta": np.array([0.3, -0.2]),
        "mu": np.array([0.01, -0.02]),
        "variance": np.array([0.01, 0.02]),
        "tau": 0.02,
        "local_scale": rng.exponential(size=16),
        "rho_score": rng.normal(size=16),
    }
    prior = stats.beta(10, 10, loc=-1, scale=2)
    low, high = prior.cdf([-(0.5**0.5), 0.5**0.5])
    rhos = prior.ppf(low + (high - low) * stats.norm.cdf(p["rho_score"][:count]))
    expected = literal_horse.correlated(p, one, 0.02 * p["local_scale"][:count], rhos, errors)

    model = CorrelatedHorse()
    chunk = data_sets(model, Pairs.of([one])).padded(np.array([0]), 16, "float64")
    data = Data(**jax.tree.map(lambda values: values[0], chunk))
    with jax.enable_x64(True):
        found = jax.jit(lambda data, p: Density(model, data).log_likelihood(p))(data, p)
    assert float(found) == pytest.approx(expected, abs=1e-3)
