"""Weighted draws: their summaries, and the checks that importance weights must pass."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from scipy.special import stdtr, stdtrit

from mendelax.kernel.data import Flags
from mendelax.kernel.devices import tracing_for_gpu
from mendelax.kernel.numerics import weighted_quantile
from mendelax.kernel.sampler import Draws

MOST_PARETO_K = 0.7
UNDEFINED_DENSITY = "[undefined-density] the density is NaN near the posterior"
MOST_UNDEFINED_SHARE = 0.01


def possible(log_weights: Float[Array, " draw"]) -> Float[Array, " draw"]:
    """Give no weight where the density is undefined."""
    return jnp.where(jnp.isfinite(log_weights), log_weights, -jnp.inf)


def kish_ess(weights: Float[Array, " draw"]) -> Float[Array, ""]:
    """How many draws of equal weight these are worth. The weights need not sum to one."""
    return weights.sum() ** 2 / (weights**2).sum()


def resample_evenly(
    weights: Float[Array, " draw"], count: int, offset: Array | float = 0.5
) -> Int[Array, " count"]:
    """The positions of `count` draws of equal weight, by systematic resampling.

    Args:
        weights: They sum to one.
        count: How many to take.
        offset: From 0 to 1. A uniform one makes the resampling unbiased.
    """
    method = "scan_unrolled" if tracing_for_gpu.get() else "scan"
    levels = (jnp.arange(count) + offset) / count
    chosen = jnp.searchsorted(jnp.cumsum(weights), levels, method=method)
    return jnp.minimum(chosen, len(weights) - 1)


def pareto_k(weights: Float[Array, " draw"]) -> Float[Array, ""]:
    """The shape of the weights' upper tail (Vehtari and others, 2024)."""
    from blackjax.diagnostics import pareto_khat

    tail = min(len(weights) // 5, int(3 * math.sqrt(len(weights))))
    # Only the tail is fitted, and selecting it is far cheaper than sorting every weight.
    largest = lax.top_k(weights.astype(jnp.float32), tail + 1)[0].astype(weights.dtype)
    return pareto_khat(largest / largest[0], tail="upper", tail_frac=(tail + 0.5) / (tail + 1))


def weigh(
    log_ratios: Float[Array, " draw"],
) -> tuple[Float[Array, " draw"], dict[str, Array], Flags]:
    """Turn importance ratios into weights, and check them.

    Args:
        log_ratios: The log of the density over the proposal's, at each draw.

    Returns:
        The normalised weights, and the `statistics` and `problems` of `Draws`.
    """
    log_weights = possible(log_ratios)
    weights = jax.nn.softmax(log_weights)
    shape = pareto_k(weights)
    statistics = {
        "pareto_k": shape,
        "log_evidence": jax.nn.logsumexp(log_weights) - math.log(len(weights)),
        "log_evidence_se": jnp.sqrt(jnp.maximum((weights**2).sum() - 1 / len(weights), 0)),
    }
    # When the weights are all nearly equal, the shape describes rounding and not a tail.
    uneven = weights.max() * len(weights) > 1.5
    problems = {
        f"[high-pareto-k] Pareto k above {MOST_PARETO_K}": uneven & ~(shape <= MOST_PARETO_K),
        UNDEFINED_DENSITY: jnp.isnan(log_ratios).mean() > MOST_UNDEFINED_SHARE,
    }
    return weights, statistics, problems


# Tails thinner than this hold too few draws to count, so p-values are extrapolated beyond it.
_RESOLVED_TAIL = 0.01
LEVELS = {
    "far_lower": _RESOLVED_TAIL,
    "lower": 0.025,
    "median": 0.5,
    "upper": 0.975,
    "far_upper": 1 - _RESOLVED_TAIL,
}


def describe(
    values: Float[Array, "draw column"], weights: Float[Array, " draw"]
) -> dict[str, Float[Array, " column"]]:
    """Summarise weighted draws.

    Args:
        values: A column for each quantity.
        weights: They sum to one.

    Returns:
        Each column's `mean`, `se` (its SD), named quantiles, and `tail`, the smaller of its masses
        on either side of zero.
    """
    mean = weights @ values
    levels = jnp.array(list(LEVELS.values()))
    quantiles = jax.vmap(weighted_quantile, in_axes=(1, None, None), out_axes=1)(
        values, weights, levels
    )
    return {
        "mean": mean,
        "se": jnp.sqrt(weights @ (values - mean) ** 2),
        "tail": jnp.minimum(weights @ (values <= 0), weights @ (values >= 0)),
        **dict(zip(LEVELS, quantiles, strict=True)),
    }


def quantiles_of_chains(
    draws: Float[np.ndarray, "lane chain draw ..."], weights: Float[np.ndarray, "lane weight"]
) -> dict[str, Float[np.ndarray, "lane ..."]]:
    """The quantiles that `describe` gives, by NumPy, which sorts ten times as fast as XLA."""
    lanes, count = weights.shape
    levels = np.array(list(LEVELS.values()))
    found = np.empty((len(levels), lanes, *draws.shape[3:]), weights.dtype)
    for lane in range(lanes):
        columns = draws[lane].reshape(count, -1).T.copy()
        # Equal weights need not follow their draws, and finding the order is most of the work.
        own = weights[lane][columns.argsort(axis=1) if np.ptp(weights[lane]) else None]
        reached = own.cumsum(axis=1, dtype=float)
        places = (reached < levels[:, None, None]).sum(axis=2).clip(max=count - 1)
        columns.sort(axis=1)
        found[:, lane] = columns[np.arange(len(columns)), places].reshape(found[:, lane].shape)
    return dict(zip(LEVELS, found, strict=True))


def mixing(values: Float[Array, "draw column"], draws: Draws) -> dict[str, Float[Array, " column"]]:
    """The effective sample size of each column, for draws that are not chains."""
    centred = values - draws.weights @ values
    errors = draws.weights[:, None] * centred
    if draws.families is not None:
        # Draws with a common ancestor are correlated, so their errors are summed before they are
        # squared (Chan and Lai, 2013). This also counts the error in the modes' weights.
        errors = jax.ops.segment_sum(errors, draws.families, len(values))
    return {"ess": jnp.minimum(draws.weights @ centred**2 / (errors**2).sum(axis=0), len(values))}


def p_value(summary: dict[str, np.ndarray]) -> np.ndarray:
    """Twice the smaller tail at zero.

    Past the last resolved quantile, the tail is taken to be a Student t's through the median and
    that quantile on the side nearer zero. A normal tail would be too thin with few rows.

    Args:
        summary: What `describe` returned, with the degrees of freedom `df`.
    """
    median, df = summary["median"], summary["df"]
    edge = np.where(median > 0, summary["far_lower"], summary["far_upper"])
    extrapolated = stdtr(df, stdtrit(df, _RESOLVED_TAIL) * median / (median - edge))
    beyond = np.where(edge * median > 0, np.nan_to_num(extrapolated), 0)
    return np.minimum(2 * np.maximum(summary["tail"], beyond), 1)
