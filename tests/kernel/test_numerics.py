import jax
import numpy as np
import pytest

from mendelax.kernel.numerics import weighted_quantile

LEVELS = np.array([0.01, 0.3, 0.5, 0.975])


@pytest.mark.parametrize("seed", range(5))
def test_weighted_quantiles_are_numpys_for_one_level_and_for_many(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy(50).round(1)
    weights = rng.exponential(size=50) * (rng.random(50) < 0.8)
    expected = np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")
    quantile, amounts = jax.jit(weighted_quantile), LEVELS * weights.sum()
    with jax.enable_x64(True):
        np.testing.assert_array_equal(quantile(values, weights, amounts), expected)
        np.testing.assert_array_equal([quantile(values, weights, x) for x in amounts], expected)
