"""Convergence checks for chains, after Vehtari and others (2021).

They take NumPy arrays or JAX's, and compute with the same library.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Shaped
from scipy import fft
from scipy.special import ndtri

from mendelax.kernel.density import Density

_COLUMNS_AT_ONCE = 16
_BATCHES = 10

_ByColumn = Float[np.ndarray, "column chain draw"]


class Mixing(NamedTuple):
    """The effective sample size and split R-hat of each element. A constant counts as mixed."""

    ess: np.ndarray
    rhat: np.ndarray

    def mcse(self, draws: np.ndarray) -> np.ndarray:
        """The Monte Carlo error of the means of the draws that were checked."""
        return np.sqrt(draws.var(axis=(0, 1)) / self.ess)


def mixing_of(draws: Float[np.ndarray, "chain draw ..."], ranked: bool = False) -> Mixing:
    """The effective sample size and split R-hat of Markov chains.

    Args:
        draws: Of any number of quantities.
        ranked: Judge their ranks, for the bulk ESS and the larger of the bulk and folded R-hats.
            Otherwise the ESS is that of the mean.

    Returns:
        Both, shaped like one draw.
    """
    xp = draws.__array_namespace__()
    chains, half = len(draws), draws.shape[1] // 2
    if draws.shape[1] % 2:
        draws = xp.delete(draws, half, axis=1)
    flat = draws.reshape(2 * chains, half, -1)
    columns = flat.shape[2]
    if not columns:
        return Mixing(*xp.empty((2, *draws.shape[2:])))
    # A few columns stay in a core's cache, and a traced loop would be compiled once for each.
    step = _COLUMNS_AT_ONCE if xp is np else columns
    parts = (xp.moveaxis(flat[:, :, k : k + step], 2, 0) for k in range(0, columns, step))
    found = xp.hstack([_ess_and_rhat(each.copy().astype(float), ranked) for each in parts])
    return Mixing(*found.reshape(2, *draws.shape[2:]))


def _ess_and_rhat(values: _ByColumn, ranked: bool) -> Float[np.ndarray, "2 column"]:
    xp = values.__array_namespace__()
    bulk = _normal_scores(values) if ranked else values
    rhat = _rhat(bulk)
    if ranked:
        # Split chains hold an even number of draws. Sorting is quicker than NumPy's own median.
        ordered, half = xp.sort(values.reshape(len(values), -1)), values[0].size // 2
        folded = xp.abs(values - ordered[:, half - 1 : half + 1].mean(axis=1)[:, None, None])
        rhat = xp.maximum(rhat, _rhat(_normal_scores(folded)))
    return xp.stack([_ess(bulk), rhat])


def halves_gap(draws: Float[np.ndarray, "chain draw ..."]) -> tuple[np.ndarray, np.ndarray]:
    """How far the means of the chains' two halves lie apart, and its error from batch means."""
    size = draws.shape[1] // (2 * _BATCHES)
    batches = draws[:, : 2 * _BATCHES * size].reshape(-1, 2, _BATCHES, size, *draws.shape[2:])
    means = batches.mean(axis=(0, 3))
    first, second = means.mean(axis=1)
    return np.abs(first - second), np.sqrt(means.var(axis=1, ddof=1).sum(axis=0) / _BATCHES)


def _normal_scores(values: _ByColumn) -> np.ndarray:
    """Ties share their mean rank. `scipy.stats.rankdata` does the same in five times as long."""
    xp, flat = values.__array_namespace__(), values.reshape(len(values), -1)
    count, order = flat.shape[1], flat.argsort(axis=1)
    places, ordered = xp.arange(count), xp.take_along_axis(flat, order, axis=1)
    edges = xp.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    first = _running_max(xp.where(edges[:, :-1], places, 0))
    last = -_running_max(-xp.where(edges[:, 1:], places, count)[:, ::-1])[:, ::-1]
    table = xp.asarray(ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25)))
    if xp is np:
        scores = np.empty_like(flat)
        np.put_along_axis(scores, order, table[first + last], axis=1)
    else:
        scores = xp.take_along_axis(table[first + last], order.argsort(axis=1), axis=1)
    return xp.where(xp.isnan(flat), np.nan, scores).reshape(values.shape)


def _running_max(values: Any) -> Any:
    """Along the second axis. JAX's `accumulate` would take a step for each value."""
    if isinstance(values, np.ndarray):
        return np.maximum.accumulate(values, axis=1)
    return lax.cummax(values, axis=1)


def _variances(values: _ByColumn) -> tuple[np.ndarray, np.ndarray]:
    """The variance within the chains, and over all of them."""
    within = values.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / values.shape[2]) + values.mean(axis=2).var(axis=1, ddof=1)


def _is_constant(values: _ByColumn) -> np.ndarray:
    return values.max(axis=(1, 2)) - values.min(axis=(1, 2)) == 0


def _rhat(values: _ByColumn) -> np.ndarray:
    xp, (within, total) = values.__array_namespace__(), _variances(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        return xp.where(_is_constant(values), 1, xp.sqrt(total / within))


def _ess(values: _ByColumn) -> np.ndarray:
    """Geyer's initial monotone sequence. It is never above the number of draws."""
    (within, total), length = _variances(values), values.shape[2]
    xp = values.__array_namespace__()
    fourier = fft if xp is np else xp.fft
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fourier.rfft(values - values.mean(axis=2, keepdims=True), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariances = fourier.irfft(power, padded)[:, : length // 2 * 2] / length
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = 1 - (within[:, None] - covariances) / total[:, None]
    pairs = -_running_max(-correlations[:, ::2] - correlations[:, 1::2])
    time = xp.maximum(2 * xp.maximum(pairs, 0).sum(axis=1) - 1, 1)
    return values[0].size / xp.where(_is_constant(values), 1, time)


# Among hundreds of per-row parameters, some would miss the stricter bounds by chance alone.
_BOUNDS = {
    "least_ess": 400,
    "worst_rhat": 1.01,
    "least_ess_per_row": 100,
    "worst_rhat_per_row": 1.05,
}


def failed_checks(checks: dict[str, Any]) -> dict[str, Any]:
    """Compare diagnostics with their bounds. A NaN fails.

    Args:
        checks: Any of `least_ess`, `worst_rhat`, and the same ending in `_per_row`.

    Returns:
        By "[code] message", whether each failed.
    """
    failed = {}
    for name, value in checks.items():
        bound, scope = _BOUNDS[name], " for some rows" * name.endswith("_per_row")
        if name.startswith("least"):
            failed[f"[low-ess] ESS below {bound}{scope}"] = ~(value >= bound)
        else:
            failed[f"[high-rhat] R-hat above {bound}{scope}"] = ~(value <= bound)
    return failed


def draws_to_check(
    density: Density, name: str, values: Shaped[Array, "draw ..."], chains: int
) -> dict[str, Array]:
    """Arrange one quantity's draws for `check_chains`. This part is traced.

    Args:
        density: The posterior.
        name: A parameter or a derived quantity. Only parameters can fail a fit.
        values: Its draws, chain after chain.
        chains: How many chains there are.

    Returns:
        Its `draws` by chain. For a parameter, `counts` or `counts_per_row` marks the elements that
        must mix.
    """
    found = {"draws": values.reshape(chains, -1, *values.shape[1:])}
    if (slot := density.space.slots.get(name)) is None:
        return found
    # An integer that no chain ever leaves is certain, not stuck.
    counts = (values != values[0]).any(axis=0) | (not slot.discrete)
    if slot.per_row:
        return found | {"counts_per_row": density.data.masked(counts, False)}
    return found | {"counts": counts}


def check_chains(
    quantities: dict[str, dict[str, np.ndarray]],
) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, np.ndarray]]:
    """Check the chains of a chunk of fits.

    Args:
        quantities: By name, what `draws_to_check` returned, with the lanes on a new first axis.

    Returns:
        Each quantity's `ess` and `rhat`, and each lane's worst values, for `failed_checks`.
    """
    mixed = _mixing_by_name({name: each["draws"] for name, each in quantities.items()})
    worst: dict[str, np.ndarray] = {}
    for name, each in quantities.items():
        for scope in ("", "_per_row"):
            if (counts := each.get(f"counts{scope}")) is None:
                continue
            xp = each["draws"].__array_namespace__()
            axes = tuple(range(1, counts.ndim))
            low, high = f"least_ess{scope}", f"worst_rhat{scope}"
            ess = mixed[name]["ess"].min(axes, where=counts, initial=np.inf)
            rhat = mixed[name]["rhat"].max(axes, where=counts, initial=1)
            worst[low] = xp.minimum(ess, worst.get(low, np.inf))
            worst[high] = xp.maximum(rhat, worst.get(high, 1))
    return mixed, worst


def _mixing_by_name(draws: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Traced draws are checked side by side, since each check takes a GPU seconds to compile."""
    if not any(isinstance(each, Array) for each in draws.values()):
        return {name: _mixing(each) for name, each in draws.items()}
    flat = [x.reshape(*x.shape[:3], math.prod(x.shape[3:])).astype(float) for x in draws.values()]
    ends = np.cumsum([each.shape[3] for each in flat])[:-1]
    together: Any = jnp.concatenate(flat, axis=3)
    found = {key: jnp.split(each, ends, axis=1) for key, each in _mixing(together).items()}
    return {
        name: {key: parts[k].reshape(len(x), *x.shape[3:]) for key, parts in found.items()}
        for k, (name, x) in enumerate(draws.items())
    }


def _mixing(draws: Float[np.ndarray, "lane chain draw ..."]) -> dict[str, np.ndarray]:
    """Chains that never moved get an ESS of zero."""
    xp = draws.__array_namespace__()
    with np.errstate(invalid="ignore"):
        ess, rhat = mixing_of(xp.moveaxis(draws, 0, 2), ranked=True)
    stuck = (draws == draws[:, :, :1]).all(axis=(1, 2))
    return {"ess": xp.where(stuck, 0, ess), "rhat": rhat}
