"""Sweeps must leave the joint distribution of parameters and data as it is (Geweke, 2004).

The priors are drawn here with NumPy and SciPy, independently of the model's declarations.
"""

import jax
import numpy as np
import pytest
from scipy import stats

from mendelax.kernel import lapack
from mendelax.kernel.data import Data
from mendelax.plugins.network.model import Network
from mendelax.testing import check_model

pytestmark = pytest.mark.slow

REPLICATES, SWEEPS, PEOPLE = 4000, 6, 14
OWN = np.array([[0, 1], [2, -1], [3, 1]])
SETTINGS = {"effect_scale": 0.4, "a_sigma": 3, "b_sigma": 2, "omega1": 0.5, "omega2": 0.02}
SETTINGS |= {"a_rho": 2, "b_rho": 1, "a_psi": 1, "b_psi": 2, "nu1": 0.01, "nu2": 0.02}


def draw_coefficients(rng, prior, shape, unit, present, absent, ratio):
    count = shape[0]
    if prior == "point-mass":
        rate, slab = rng.beta(present, absent, count), 0.2 * unit**2 / rng.gamma(3, size=count)
        included = rng.random(shape) < rate[:, None, None]
        value = rng.normal(size=shape) * np.where(included, slab[:, None, None] ** 0.5, 1e-6)
        return {
            "rate": rate,
            "slab": slab,
            "included": 1 * included,
            "value": value,
        }, value * included
    state = {"scale": unit * np.abs(rng.standard_cauchy(shape))}
    if prior == "spike-and-slab":
        state["included"] = 1 * (rng.random(shape) < rng.beta(present, absent, shape))
        state["scale"] *= np.where(state["included"], 1, ratio**0.5)
    effect = state["value"] = rng.normal(size=shape) * state["scale"]
    if prior == "threshold":
        state["threshold"] = rng.uniform(0, 0.1, count)
        effect = effect * (np.abs(effect) > state["threshold"][:, None, None])
    return state, effect


def draw_errors(rng, errors, count):
    if errors == "inverse-wishart":
        matrix = stats.invwishart(4, np.eye(3)).rvs(count, rng)
        return {"matrix": matrix}, matrix
    if errors == "diagonal":
        variances = 2 / rng.gamma(3, size=(count, 3))
        return {"variances": variances}, variances[:, None] * np.eye(3)
    variances, links = rng.exponential(2, (count, 3)), rng.integers(2, size=(count, 3))
    covariances = rng.normal(size=(count, 3)) * np.where(links, 0.5, 0.02) ** 0.5
    matrix = variances[:, None] * np.eye(3)
    matrix[:, [0, 0, 1], [1, 2, 2]] = matrix[:, [1, 2, 2], [0, 0, 1]] = covariances
    return {"variances": variances, "links": links, "covariances": covariances}, matrix


def draw_jointly(rng, model):
    many, selecting = 8 * REPLICATES, model.prior if model.select_instruments else None
    edge, a = draw_coefficients(rng, model.prior, (many, 3, 3), 0.4, 2, 1, 0.01)
    instrument, b = draw_coefficients(rng, selecting, (many, 3, 2), 1, 1, 2, 0.02)
    if model.candidates:
        # The second slot of each equation is outside the map.
        instrument["included"] = 1 * (rng.random(b.shape) < model.pleiotropy)
        outside = rng.normal(size=(many, 3)) * np.where(instrument["included"][..., 1], 0.2, 1e-6)
        instrument["value"][..., 1] = outside
    error, sigma = draw_errors(rng, model.errors, many)
    a = a * (1 - np.eye(3))
    possible = np.linalg.eigvalsh(sigma)[:, 0] > 0
    if model.stable:
        possible &= np.abs(np.linalg.eigvals(a)).max(axis=1) < 1
    kept = np.flatnonzero(possible)[:REPLICATES]
    parts = {"edge": edge, "instrument": instrument, "error": error}
    p = {f"{name}_{key}": each[kept] for name in parts for key, each in parts[name].items()}
    x, u = rng.normal(size=(REPLICATES, 4, PEOPLE)), rng.normal(size=(REPLICATES, 1, PEOPLE))
    noise = (
        rng.normal(size=(REPLICATES, 3, PEOPLE)) + 2**0.5 * rng.normal(size=(REPLICATES, 3, 1)) * u
    )
    inputs = ((b[kept] * (OWN >= 0))[..., None] * x[:, OWN]).sum(axis=2)
    y = np.linalg.solve(np.eye(3) - a[kept], inputs + np.linalg.cholesky(sigma[kept]) @ noise)
    table = np.concatenate([y, x, u], axis=1)
    return p, table @ table.swapaxes(1, 2) / PEOPLE


def features(model, p, moments, key):
    """Everything about the parameters, before and after the sweeps."""
    constants = {"n": float(PEOPLE), "own": OWN, "moments": moments[:7, :7]}
    if model.candidates:
        constants |= {"own": OWN[:, :1], "candidates": OWN[:, 1:]}
    constants |= {"covariate_cross": moments[:7, 7:], "covariate_moments": moments[7:, 7:]}
    data = model.prepare(Data({}, np.ones(1, bool), constants))

    def step(p, key):
        return model.blocks()[0].draw(key, p, data), p | model.derived(p, data)

    visited = jax.lax.scan(step, p, jax.random.split(key, SWEEPS + 1))[1]
    return {name: each[::SWEEPS].reshape(2, -1) for name, each in visited.items()}


@pytest.mark.parametrize(
    ("prior", "errors", "selects"),
    [
        ("spike-and-slab", "sparse", False),
        ("spike-and-slab", "inverse-wishart", True),
        ("spike-and-slab", "diagonal", False),
        ("threshold", "sparse", False),
        ("threshold", "inverse-wishart", False),
        ("threshold", "diagonal", True),
        ("point-mass", "sparse", True),
        ("point-mass", "inverse-wishart", True),
        ("point-mass", "diagonal", False),
    ],
)
def test_sweeps_keep_the_joint_distribution(prior, errors, selects):
    model = Network(prior, errors, select_instruments=selects, stable=selects, **SETTINGS)
    assert_joint_distribution_is_kept(model)


def test_sweeps_keep_the_joint_distribution_with_effects_outside_the_map():
    assert_joint_distribution_is_kept(Network(candidates=1, pleiotropy=0.3, **SETTINGS))


def assert_joint_distribution_is_kept(model):
    p, moments = draw_jointly(np.random.default_rng(1), model)
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(1, impl=model.generator), REPLICATES)
        batched, arguments = jax.vmap(lambda *each: features(model, *each)), (p, moments, keys)
        found = jax.jit(lapack.in_small_batches(batched, jax.devices()[0]))(*arguments)
    found = {name: np.asarray(each, float) for name, each in found.items()}
    assert (found["edge_value"][:, 0] != found["edge_value"][:, 1]).mean() > 0.9
    if "A_mean_if_present" in found:
        # A conditional probability has the mean of its indicator.
        gap = (found["A_probability"] - found["A_included"])[:, 1].mean(axis=0)
        assert np.abs(gap).max() < 0.04
    for name, each in found.items():
        # Ranks tame the horseshoe's tails. Their squares show a wrong spread.
        ranks = stats.rankdata(each.reshape(2 * REPLICATES, -1), axis=0) / REPLICATES - 1
        for power in (1, 2):
            change = np.diff(ranks.reshape(each.shape) ** power, axis=1)[:, 0]
            assert (np.abs(change.sum(axis=0)) <= 4.3 * (change**2).sum(axis=0) ** 0.5).all(), name


def test_the_model_passes_the_checks_for_plugins():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2, 1))
    data = {"traits": (x[..., 0] + rng.normal(size=(200, 2))) / 2**0.5, "instruments": x}
    # The test above stands in for calibration, which takes minutes here. A fault raises.
    assert check_model("network", data, replicates=0) is None
