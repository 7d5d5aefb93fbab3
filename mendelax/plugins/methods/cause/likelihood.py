"""CAUSE's likelihood, and its test of a causal effect against a shared factor alone."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import softmax
from jax.scipy.special import ndtr
from jaxtyping import Float

from mendelax.kernel.data import Data, Row
from mendelax.kernel.model import Parameters
from mendelax.kernel.numerics import weighted_median
from mendelax.samplers.weights import describe

# Keeps the logarithm finite where every component underflows.
TINY = 1e-300


def bivariate(x: Array, y: Array, xx: Array, xy: Array, yy: Array) -> Array:
    """The zero-mean normal density with these variances and covariance."""
    scale = lax.rsqrt(xx * yy - xy**2)
    form = (yy * x**2 - 2 * xy * x * y + xx * y**2) * scale**2
    return jnp.exp(-form / 2) * scale / (2 * jnp.pi)


def at_slope(slope: Array, row: Row) -> Array:
    """The density of a row whose effect on the exposure reaches the outcome with this slope."""
    x, y, sx, sy = (row[name] for name in ("bx", "by", "sx", "sy"))

    def add(total: Array, component: tuple[Array, Array, Array]) -> tuple[Array, None]:
        sd_x, sd_y, weight = component
        # Given x, the outcome is normal. Only its mean and variance depend on the slope.
        xx = sd_x**2 + sx**2
        mean = (slope * sd_x**2 + row["rho"] * sx * sy) * (x / xx)
        unexplained = sd_x**2 * (slope * sx - row["rho"] * sy) ** 2 / xx
        scale = lax.rsqrt(unexplained + sd_y**2 + sy**2 * (1 - row["rho"] ** 2))
        height = weight * jnp.exp(-(x**2) / (2 * xx)) * lax.rsqrt(xx) / (2 * jnp.pi)
        return total + height * scale * jnp.exp(-(((y - mean) * scale) ** 2) / 2), None

    return lax.scan(add, jnp.full_like(slope, TINY), (row["sd_x"], row["sd_y"], row["weight"]))[0]


def likelihood(theta: Array, eta: Array, q: Array, row: Row) -> Array:
    """The density of a row, if a share `q` of variants has the slope `theta + eta`."""
    return (1 - q) * at_slope(theta, row) + q * at_slope(theta + eta, row)


_SLOPES, _SHARES = 1024, 96
_PRIOR_SDS_COVERED = 5


def compare(
    draws: Parameters, weights: Float[Array, " draw"], data: Data, q_beta: float
) -> dict[str, Array]:
    """Leave-one-out scores of the causal model, from its draws, and of the sharing model.

    The sharing model has two parameters, so it is integrated on a grid. A negative z favours the
    causal model.

    Args:
        draws: Of the causal model's `theta`, `eta` and `q`.
        weights: Those of the draws.
        data: The second stage's variants.
        q_beta: The prior of q is Beta(1, q_beta).

    Returns:
        The statistics whose names start with `cause_`.
    """
    eta, q, log_prior = _sharing_grid(data, q_beta)

    def shared(row: Row) -> Array:
        heights = at_slope(jnp.append(eta, 0), row)
        return (1 - q[:, None]) * heights[-1] + q[:, None] * heights[:-1]

    posterior = softmax(
        _fold(data, log_prior, lambda sum_, _, row: sum_ + jnp.log(shared(row))), axis=None
    )

    def add_scores(scores: Array, index: Array, row: Row) -> Array:
        null = at_slope(jnp.zeros(()), row)
        sharing = 1 / (posterior / shared(row)).sum()
        causal = 1 / (weights @ (1 / likelihood(draws["theta"], draws["eta"], draws["q"], row)))
        return scores.at[index].set(
            jnp.log(jnp.array([sharing / causal, null / sharing, null / causal]))
        )

    differences = _fold(data, jnp.zeros((data.size, 3)), add_scores)
    totals = differences.sum(axis=0)
    z = totals / jnp.sqrt(data.count * differences.var(axis=0, where=data.mask[:, None], ddof=1))
    medians = describe(jnp.column_stack([draws["eta"], draws["q"]]), weights)["median"]
    return {
        "cause_z": z[0],
        "cause_p_value": ndtr(z[0]),
        "cause_delta_elpd": totals[0],
        "cause_null_sharing_z": z[1],
        "cause_null_causal_z": z[2],
        "cause_eta": medians[0],
        "cause_q": medians[1],
        "cause_sharing_eta": weighted_median(eta, posterior.sum(axis=0)),
        "cause_sharing_q": weighted_median(q, posterior.sum(axis=1)),
    }


def _sharing_grid(data: Data, q_beta: float) -> tuple[Array, Array, Array]:
    """η can have a narrow peak and its prior's tails, so its steps grow with its size."""
    finest = lax.rsqrt(data.sum((data["bx"] / data["sy"]) ** 2)) * 10
    steps = np.linspace(-1, 1, _SLOPES) * jnp.arcsinh(
        _PRIOR_SDS_COVERED * data["prior_sd"] / finest
    )
    eta = finest * jnp.sinh(steps)
    angles = (np.arange(_SHARES) + 0.5) / _SHARES * np.pi / 2
    q = np.sin(angles) ** 2
    of_q = (q_beta - 1) * np.log1p(-q) + np.log(np.sin(2 * angles))
    of_eta = jnp.log(jnp.cosh(steps)) - (eta / data["prior_sd"]) ** 2 / 2
    return eta, jnp.asarray(q), of_q[:, None] + of_eta


def _fold(data: Data, start: Array, add: Callable[[Array, Array, Row], Array]) -> Array:
    """Over the real rows only."""

    def step(index: Array, state: Array) -> Array:
        row = {name: values[index] for name, values in data.columns.items()}
        return add(state, index, row | data.constants)

    return lax.fori_loop(0, data.count, step, start)
