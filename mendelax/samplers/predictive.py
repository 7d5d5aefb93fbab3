"""What a posterior predicts: new data, and each row from the others. It runs on the CPU."""

from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, PyTree, Shaped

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
        elpd: The expected log predictive density of all the rows.
        se: Its standard error.
        p_loo: The effective number of parameters.
        pointwise: Each row's part of `elpd`.
        pareto_k: Above 0.7, that part is unreliable.
        status: "ok", or for how many rows it is.
    """

    elpd: float
    se: float
    p_loo: float
    pointwise: Float[np.ndarray, " row"]
    pareto_k: Float[np.ndarray, " row"]
    status: str


def predict(
    model: Model, data: Data, draws: Mapping[str, ArrayLike], seed: int
) -> dict[str, Shaped[np.ndarray, "draw row ..."]]:
    """Simulate a data set from each draw.

    Args:
        model: It must define `simulate` or `simulate_jointly`.
        data: The data set that it was fitted to, unpadded.
        draws: By parameter, with the draws on the first axis.
        seed: The source of the random numbers.

    Returns:
        The observed columns, by name.
    """
    with on_cpu(model.precision):
        return jax.tree.map(np.asarray, _predict(model, data, draws, jax.random.key(seed)))


def pointwise(
    model: Model, data: Data, draws: Mapping[str, ArrayLike]
) -> Float[np.ndarray, "draw row"]:
    """The log likelihood of each row under each draw.

    Args:
        model: It must define `log_likelihood`.
        data: The data set that it was fitted to, unpadded.
        draws: By parameter, with the draws on the first axis.
    """
    if not defines(model, "log_likelihood"):
        raise InputError(f"{type(model).__name__} has no likelihood for a single row.")
    with on_cpu(model.precision):
        return np.asarray(_pointwise(model, data, draws))


def leave_one_out(
    log_likelihood: Float[np.ndarray, "draw row"], weights: Float[np.ndarray, " draw"]
) -> LOO:
    """PSIS-LOO (Vehtari, Gelman and Gabry, 2017) from weighted draws.

    Args:
        log_likelihood: What `pointwise` returned.
        weights: Those of the draws. They sum to one.
    """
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
def _predict(model: Model, data: Data, draws: PyTree, key: Array) -> dict[str, Array]:
    keys = jax.random.split(key, len(jax.tree.leaves(draws)[0]))
    return jax.vmap(Density(model, data).simulate)(keys, draws)


@eqx.filter_jit
def _pointwise(model: Model, data: Data, draws: PyTree) -> Array:
    return lax.map(Density(model, data).pointwise, draws)


@jax.jit
def leave_out_rows(
    by_row: Float[Array, "row draw"], weights: Float[Array, " draw"]
) -> tuple[Array, Array, Array]:
    """From log likelihoods, each row's score left out and left in, and Pareto k."""
    from blackjax.diagnostics import psis_weights

    def one(row: Array) -> tuple[Array, Array, Array]:
        row = jnp.where(weights > 0, row, 0)
        smoothed, shape = psis_weights(possible(jnp.log(weights) - row))
        return jax.nn.logsumexp(smoothed + row), jax.nn.logsumexp(row, b=weights), shape

    return lax.map(one, by_row)
