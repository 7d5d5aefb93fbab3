"""What a posterior predicts: new data, and each row from the others."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.errors import InputError
from mendelax.findings import OK
from mendelax.kernel.data import Data
from mendelax.kernel.density import Density
from mendelax.kernel.devices import on_cpu
from mendelax.kernel.model import Model, defines
from mendelax.samplers.weights import MOST_PARETO_K, possible


class LOO(NamedTuple):
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

    Attributes:
        elpd, se: The expected log predictive density of all rows, and its standard error.
        p_loo: The effective number of parameters.
        pointwise, pareto_k: Per row.
    """

    elpd: float
    se: float
    p_loo: float
    pointwise: np.ndarray
    pareto_k: np.ndarray
    status: str


def predict(model: Model, data: Data, draws: dict[str, Any], seed: int) -> dict[str, np.ndarray]:
    """One simulated data set per draw: (draw, row, ...) for each observed column."""
    with on_cpu(model.precision):
        return jax.tree.map(np.asarray, _predict(model, data, draws, jax.random.key(seed)))


def pointwise(model: Model, data: Data, draws: dict[str, Any]) -> np.ndarray:
    """The log likelihood as (draw, row)."""
    if not defines(model, "log_likelihood"):
        raise InputError(f"{type(model).__name__} has no likelihood for a single row.")
    with on_cpu(model.precision):
        return np.asarray(_pointwise(model, data, draws))


def leave_one_out(log_likelihood: np.ndarray, weights: np.ndarray) -> LOO:
    """PSIS-LOO (Vehtari, Gelman and Gabry, 2017) from weighted draws."""
    with on_cpu():
        found = leave_out_rows(log_likelihood.T.astype(float), weights.astype(float))
        left_out, left_in, shapes = map(np.asarray, found)
    unreliable = (~(shapes <= MOST_PARETO_K)).sum()
    return LOO(
        elpd=float(left_out.sum()),
        se=float(np.sqrt(len(left_out) * left_out.var())),
        p_loo=float((left_in - left_out).sum()),
        pointwise=left_out,
        pareto_k=shapes,
        status=f"Pareto k above {MOST_PARETO_K} for {unreliable} rows" if unreliable else OK,
    )


@eqx.filter_jit
def _predict(model: Model, data: Data, draws: dict[str, Any], key: Array) -> dict[str, Array]:
    keys = jax.random.split(key, len(next(iter(draws.values()))))
    return jax.vmap(Density(model, data).simulate)(keys, draws)


@eqx.filter_jit
def _pointwise(model: Model, data: Data, draws: dict[str, Any]) -> Array:
    return lax.map(Density(model, data).pointwise, draws)


@jax.jit
def leave_out_rows(by_row: Array, weights: Array) -> tuple[Array, Array, Array]:
    """For (row, draw) log likelihoods: each row's score left out and left in, and Pareto k."""
    from blackjax.diagnostics import psis_weights

    def one(row: Array) -> tuple[Array, Array, Array]:
        row = jnp.where(weights > 0, row, 0)
        smoothed, shape = psis_weights(possible(jnp.log(weights) - row))
        return jax.nn.logsumexp(smoothed + row), jax.nn.logsumexp(row, b=weights), shape

    return lax.map(one, by_row)
