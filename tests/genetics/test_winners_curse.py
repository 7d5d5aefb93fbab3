import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from mendelax.genetics.winners_curse import (
    apparent_threshold,
    ivw_bias,
    true_effects,
    with_threshold,
)
from mendelax.kernel.data import Data


def selected(spread, threshold, errors, theta, pairs=200, variants=60):
    """Effects on the exposures, their errors, the outcome's errors, and the IVW estimates."""
    rng, width = np.random.default_rng(0), len(theta)
    true = spread * rng.standard_t(8, (600_000, width))
    noise = rng.multivariate_normal(np.zeros(width + 1), errors, len(true))
    z, y = true + noise[:, :-1], true @ theta + 2 * noise[:, -1]
    kept = np.flatnonzero(np.abs(z).max(axis=1) > threshold)[: pairs * variants]
    z, y = z[kept].reshape(pairs, variants, width), y[kept].reshape(pairs, variants, 1)
    estimates = np.linalg.solve(z.mT @ z, z.mT @ y)[..., 0]
    return z, np.ones_like(z), np.full(z.shape[:2], 2.0), estimates


@pytest.mark.parametrize(
    ("spread", "threshold", "errors", "theta"),
    [
        (2.0, 5.45, np.eye(2), [1.0]),
        (2.0, 5.45, [[1, 0.5], [0.5, 1]], [0.0]),
        (1.5, 0.0, np.eye(2), [1.0]),
        (2.0, 5.45, [[1, 0.3, 0.5], [0.3, 1, 0], [0.5, 0, 1]], [0.0, -1.0]),
    ],
    ids=["curse", "overlap", "weak", "two exposures"],
)
def test_the_predicted_bias_is_the_simulated_one(spread, threshold, errors, theta):
    errors = np.array(errors)
    bx, sx, sy, estimates = selected(spread, threshold, errors, theta)
    seen = apparent_threshold(np.abs(bx).max(axis=2))
    assert seen.mean() == pytest.approx(threshold, abs=0.05)
    bias = estimates.mean(axis=0) - theta
    assert np.abs(bias).min() > 0.08
    assert ivw_bias(bx, sx, sy, estimates, seen, errors).mean(axis=0) == pytest.approx(
        bias, rel=0.15
    )


def test_padded_rows_change_nothing_under_jit():
    bx, sx, sy, estimates = (each[0] for each in selected(2.0, 5.45, np.eye(2), [1.0], pairs=1))
    padded = jax.jit(ivw_bias)(bx, sx, np.where(np.arange(60) < 40, sy, np.inf), estimates, 5.45)
    assert padded == pytest.approx(ivw_bias(bx[:40], sx[:40], sy[:40], estimates, 5.45), rel=1e-4)


def passing(rng, shape, errors, count):
    """True and estimated z-scores of variants that passed 5.45 for some exposure."""
    scales = np.where(rng.random((200_000, 1)) < 0.01, 4, 1)
    true = scales * rng.multivariate_normal(np.zeros(len(shape)), shape, len(scales))
    z = true + rng.multivariate_normal(np.zeros(len(shape)), errors, len(scales))
    kept = np.flatnonzero(np.abs(z).max(axis=1) > 5.45)[:count]
    return true[kept], z[kept]


@pytest.mark.parametrize(
    ("shape", "errors"), [([[3.0]], [[1.0]]), ([[4.0, 1.0], [1.0, 2.0]], [[1, 0.5], [0.5, 1]])]
)
def test_true_effects_are_what_selected_variants_really_have(shape, errors):
    true, z = passing(np.random.default_rng(0), shape, errors, 1500)
    constants = {"error_correlation": block_diag(errors, 1)}
    data = Data({"bx": z, "sx": np.ones_like(z)}, np.ones(len(z), bool), constants)
    found = jax.jit(lambda data: true_effects(with_threshold(data, None, always=True)))(data)
    mean, identity = np.asarray(found.mean @ found.axes.T), np.eye(len(shape))
    assert np.linalg.lstsq(z, true)[0][0, 0] < 0.92
    assert np.linalg.lstsq(mean, true)[0] == pytest.approx(identity, abs=0.04)
    variance = (found.variance @ found.axes.T**2).mean(axis=0)
    assert ((true - mean) ** 2).mean(axis=0) == pytest.approx(np.asarray(variance), rel=0.12)
