"""Conditioning on the instruments having been chosen by their p-values in the same data.

Chosen variants have exposure errors that point away from zero. In overlapping samples the outcome's
errors follow them, so a model that allows for the overlap but not for the choice stays biased.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mendelax.errors import InputError

# The kernel's, which this layer does not import.
Data = Any

# Beyond this, the chance of passing can underflow float32.
_LARGEST_THRESHOLD = 12
# p < 0.05, p < 5e-8 less some rounding, and p < 1e-9. Instruments that are all stronger than the
# last are strong, not strictly chosen.
_LOOSEST, _USUAL, _STRICTEST = 1.96, 5.4, 6.11
# A list of chosen variants often has a few that fall short, such as proxies.
_MOST_SHORT = 0.1
_ROUNDED = 0.9
_NOTABLE_OVERLAP = 0.1
_SCALES = (1, 4, 16, 64)
# `true_effects` runs once a fit, so it can afford room for a variant far beyond all the others.
_WIDE_SCALES = (*_SCALES, 256, 1024)
# Its prior for the log SD of the true z-scores is normal, a little below their log median size.
_LOG_SD_OFFSET, _LOG_SD_SPREAD = -0.8, 0.6
_SD_GRID = np.linspace(-3.5, 3.5, 64)
_TAIL_GRID = ((np.arange(12)[:, None] + 0.5) / 12) ** 1.5
_SWEEPS = 3
# In z-scores: how far above the threshold variants count towards the density there.
_BANDWIDTH = 0.4
# Instruments can seem to be all error, which would make the bias infinite.
_MOST_ERROR_SHARE = 0.9

# Of the Kumaraswamy prior for the `tail` of `given_selection`: it is Beta(1, 2).
TAIL_SHAPES = 1.0, 2.0
UNCORRECTED = (
    "[uncorrected-selection] "
    "the winner's curse, which overlap passes on to the outcome, is not corrected for correlated "
    "variants: prune them, or set threshold=0 if they were chosen in another sample"
)


def check_threshold(method: str, stated: float | None) -> None:
    if stated is not None and not 0 <= stated <= _LARGEST_THRESHOLD:
        raise InputError(
            f"{method}.threshold must be from 0 to {_LARGEST_THRESHOLD}: it is a z-score, such as "
            "5.45 for p < 5e-8."
        )


def apparent_threshold(z: Float[Array | np.ndarray, "*pair variant"]) -> Float[Array, " *pair"]:
    """The |z| that the instruments seem to have passed in these same data.

    Args:
        z: Each variant's largest |z| over the exposures, and infinity in padded rows. NumPy and
            JAX arrays both work.

    Returns:
        The smallest |z|, up to 6.11, leaving aside a few that fall short of p < 5e-8. It is zero
        if that is not even p < 0.05, as when the instruments were chosen in another sample.
    """
    xp = z.__array_namespace__()
    short = z < _USUAL
    usual = short.sum(-1, keepdims=True) <= _MOST_SHORT * xp.isfinite(z).sum(-1, keepdims=True)
    weakest = xp.where(usual & short, xp.inf, z).min(-1)
    return xp.where(weakest < _LOOSEST, 0, xp.minimum(weakest, _STRICTEST))


def ivw_bias(
    bx: Float[Array | np.ndarray, "*pair variant exposure"],
    sx: Float[Array | np.ndarray, "*pair variant exposure"],
    sy: Float[Array | np.ndarray, "*pair variant"],
    estimate: Float[Array | np.ndarray, "*pair exposure"],
    threshold: Float[Array | np.ndarray, " *pair"] | float,
    error_correlation: Float[Array | np.ndarray, "*pair trait trait"] | None = None,
    intercept: bool = False,
) -> Float[Array, "*pair exposure"]:
    """The bias that the winner's curse, weak instruments and overlap cause in an IVW estimate.

    By Stein's identity, a selected z-score times its own error has mean 1 + t f(t), where t is the
    threshold and f the density of the selected |z|. So no distribution of effects is assumed.
    NumPy and JAX arrays both work.

    Args:
        bx: The effects on the exposures, of independent variants.
        sx: Their standard errors.
        sy: The standard errors of the effects on the outcome, and infinity in padded rows.
        estimate: The biased estimate.
        threshold: The |z| that each variant passed for some exposure in these same data, or zero.
        error_correlation: Among the errors of the exposures and, last, the outcome.
        intercept: The regression has one, as MR-Egger's has.

    Returns:
        What to subtract from `estimate`.
    """
    xp, width = bx.__array_namespace__(), bx.shape[-1]
    errors = xp.eye(width + 1) if error_correlation is None else error_correlation
    threshold = xp.asarray(threshold)[..., None, None]
    z, x, error = xp.abs(bx / sx), bx / sy[..., None], sx / sy[..., None]
    if intercept:
        level = xp.where(bx[..., :1] < 0, -1, 1) / sy[..., None]
        x -= level * (level.mT @ x) / (level.mT @ level)
    # A one-sided kernel with no linear bias. A variant that itself set the threshold is left out.
    above = xp.maximum(z - threshold, 0) / _BANDWIDTH
    counts = (z == z.max(-1, keepdims=True)) & (above > 1e-4) & (threshold > 0)
    density = counts * xp.sign(bx) * (2 - above) * xp.exp(-above) / _BANDWIDTH
    # The expected products of the exposure effects with each trait's error, summed over variants.
    sizes = xp.concat([error, xp.ones_like(error[..., :1])], axis=-1)
    products = (error.mT @ sizes) * errors[..., :-1, :]
    products += x.mT @ (density @ errors[..., :-1, :] * sizes)
    information = x.mT @ x
    diluted = xp.linalg.solve(information, products[..., :-1])
    leaked = xp.linalg.solve(information, products[..., -1:])
    share = xp.abs(xp.linalg.eigvals(diluted)).max(-1) if width > 1 else diluted[..., 0, 0]
    limit = _MOST_ERROR_SHARE / xp.maximum(share, _MOST_ERROR_SHARE)[..., None, None]
    moved = leaked - diluted @ estimate[..., None]
    return xp.linalg.solve(xp.eye(width) - limit * diluted, moved)[..., 0]


def with_threshold(data: Data, stated: float | None, always: bool = False) -> Data:
    """Add the `threshold` that instruments passed for some exposure, and each row's own `cut`.

    Args:
        data: One set of instruments.
        stated: The threshold, if the user gave one.
        always: Read it from the data even if the samples do not overlap. Otherwise it is then
            zero, and where that is known while tracing, nothing is added.

    Returns:
        The data with that constant and that column.
    """
    if not always and (stated == 0 or (stated is None and "error_correlation" not in data)):
        return data
    z = _strengths(data)
    if stated is None:
        threshold = apparent_threshold(data.masked(z, jnp.inf)) * (always or _overlap(data) > 0)
    else:
        threshold = jnp.asarray(stated, float)
    return data.with_constants(threshold=threshold).with_columns(cut=jnp.minimum(z, threshold))


def given_selection(
    row: dict[str, Array], variances: Array, tail: Array
) -> tuple[list[Array], Array]:
    """Adapt a model whose true exposure effects are zero-mean normal to a variant that passed.

    Args:
        row: One variant, with its `cut` and the `threshold`.
        variances: Of the true effects on each exposure.
        tail: How common each scale of `_selected_density` is beside the one below it.

    Returns:
        For each exposure, the one variance that shrinks this variant as the mixture of scales
        does; and what to add to the log likelihood under those variances.
    """
    bx, sx, variances = jnp.atleast_1d(row["bx"], row["sx"], variances)
    exposures = range(len(bx))
    squares = [(bx[k] / sx[k]) ** 2 for k in exposures]
    signals = [variances[k] / sx[k] ** 2 for k in exposures]
    shift = _exponent(squares, _roots(signals, _SCALES[-1]))
    heights = [
        share * _selected_density(squares, signals, signals, row["cut"], scale, shift)
        for scale, share in zip(_SCALES, _shares(tail, _SCALES), strict=True)
    ]

    def shrinking(k: int) -> Any:
        weights = [h / (1 + scale * signals[k]) for h, scale in zip(heights, _SCALES, strict=True)]
        return sum(w * scale for w, scale in zip(weights, _SCALES, strict=True)) / sum(weights)

    chosen = row["threshold"] > 0
    scales = [jnp.where(chosen, shrinking(k), 1) for k in exposures]
    single = [lax.rsqrt(1 + scales[k] * signals[k]) for k in exposures]
    added = jnp.log(sum(heights) / math.prod(single)) + shift - _exponent(squares, single)
    return [scales[k] * variances[k] for k in exposures], jnp.where(chosen, added, 0)


class TrueEffects(NamedTuple):
    """What the estimates say of the true exposure effects, as z-scores along independent axes.

    Attributes:
        axes: Turns coordinates into the exposures' z-scores. Along these axes the errors are
            independent standard normals, and the estimates are uncorrelated.
        observed: The estimates' coordinates.
        mean, variance: Of the true coordinates, given the estimates.
        doubt: How far all the means move together for one SD of doubt about how much to shrink.
    """

    axes: Float[Array, "exposure axis"]
    observed: Float[Array, "variant axis"]
    mean: Float[Array, "variant axis"]
    variance: Float[Array, "variant axis"]
    doubt: Float[Array, "variant axis"]


def _all_at_once(function: Callable[[Any], Any], rows: Any, count: Array) -> Any:
    return function(rows)


def true_effects(
    data: Data, sum_rows: Callable = _all_at_once, map_rows: Callable = _all_at_once
) -> TrueEffects:
    """Undo the winner's curse and the dilution by learning the distribution of true effects.

    It is the mixture of `_selected_density`. Its SD along one axis and its tail are integrated over
    a grid, with the SDs along the other axes held at their latest posterior means.

    Args:
        data: From `with_threshold`, with a last axis over the exposures.
        sum_rows: The kernel's `sum_over_blocks`, if the padding should be skipped.
        map_rows: Likewise its `map_over_blocks`.

    Returns:
        The posterior of each variant's true effects.
    """
    z = jnp.divide(data["bx"], data["sx"])
    width = z.shape[1]
    axes, observed = jnp.ones((1, 1)), z
    if width > 1:
        errors = data["error_correlation"][:-1, :-1] if "error_correlation" in data else None
        root = jnp.eye(width) if errors is None else jnp.linalg.cholesky(errors)
        white = jnp.linalg.solve(root, z.T).T
        turn = jnp.linalg.eigh(data.masked(white).T @ white)[1][:, ::-1]
        axes, observed = root @ turn, white @ turn
    typical = jnp.nanmedian(data.masked(jnp.abs(observed), jnp.nan), axis=0)
    prior_means = jnp.log(jnp.maximum(typical, 1)) + _LOG_SD_OFFSET

    def update(log_sds: Array, axis: Any) -> tuple[Array, tuple[Array, Array, Array]]:
        tried = prior_means[axis] + _LOG_SD_SPREAD * _SD_GRID
        # The grid's arrays are (SD, tail, variant).
        every = jnp.where(jnp.arange(width)[:, None] == axis, tried, log_sds[:, None])
        signals = jnp.exp(2 * every)[:, :, None, None]
        on_exposures = jnp.tensordot(axes**2, signals, 1)
        # Scales lie along a further first axis, since a kernel for each would be slow to compile.
        scales = np.reshape(_WIDE_SCALES, (-1, 1, 1, 1)).astype(signals.dtype)
        shares = np.array(_shares(_TAIL_GRID, _WIDE_SCALES), signals.dtype)[:, None]
        # Within a scale, the true value is the estimate less this share of it, on average.
        losses = 1 / (1 + scales * signals[axis])

        def on_grid(observed: Array, cut: Array) -> tuple[Array, Array, Array]:
            """Each variant's log density, and the mean and variance of its loss."""
            squares, own = list(observed.T**2), list(signals)
            shift = _exponent(squares, _roots(own, _WIDE_SCALES[-1]))
            densities = _selected_density(squares, own, list(on_exposures), cut, scales, shift)
            heights = [share * each for share, each in zip(shares, densities, strict=True)]
            total = functools.reduce(jnp.add, heights)
            loss = sum(h * each for h, each in zip(heights, losses, strict=True)) / total
            spread = sum(h * (each - loss) ** 2 for h, each in zip(heights, losses, strict=True))
            return jnp.log(total) + shift, loss, spread / total

        def totals(rows: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            observed, cut, real = rows
            log_density, loss, _ = on_grid(observed, cut)
            squares = jnp.where(real, observed[:, axis] ** 2, 0)
            return jnp.where(real, log_density, 0).sum(axis=-1), loss @ squares

        fit, overall = sum_rows(totals, (observed, data["cut"], data.mask), data.count)
        weights = jax.nn.softmax(fit - _SD_GRID[:, None] ** 2 / 2, axis=(0, 1))

        def average(values: Array) -> Array:
            return jnp.tensordot(weights, values, 2)

        overall -= average(overall)
        overall *= lax.rsqrt(average(overall**2) + 1e-30)

        def moments(rows: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            _, loss, spread = on_grid(*rows)
            own, mean_loss = rows[0][:, axis], average(loss)
            doubt = own * jnp.tensordot(weights * overall, loss - mean_loss, 2)
            return own * (1 - mean_loss), 1 - mean_loss + own**2 * average(spread), doubt

        updated = log_sds.at[axis].set(weights.sum(axis=1) @ tried)
        return updated, map_rows(moments, (observed, data["cut"]), data.count)

    if width == 1:
        return TrueEffects(axes, observed, *(each[:, None] for each in update(prior_means, 0)[1]))
    found = lax.scan(update, prior_means, jnp.tile(jnp.arange(width), _SWEEPS))[1]
    return TrueEffects(axes, observed, *(each[-width:].T for each in found))


def _selected_density(
    squares: Sequence[Array],
    signals: Sequence[Array],
    on_exposures: Sequence[Array],
    cut: Array,
    scale: int | np.ndarray,
    shift: Array,
) -> Array:
    """The density of a variant's z-scores at one scale, given that one of them passed.

    A few large effects would widen one normal until it saw no curse in the many near the cut. So
    true effects are a mixture of normals, whose variances are multiplied by different scales.
    Exposures are taken to pass independently.

    Args:
        squares: The squared z-scores, along axes on which they are independent.
        signals: The variances of the true z-scores along those axes, at scale 1.
        on_exposures: The same for each exposure's own z-score.
        cut: The |z| that had to be passed.
        scale: Multiplies the variances. An array gives the density at several.
        shift: The `_exponent` at the widest scale, which keeps the result from underflowing.

    Returns:
        The density over `exp(shift)`, up to a constant.
    """
    roots = _roots(signals, scale)
    chances = [lax.erfc(cut * 0.5**0.5 * root) for root in _roots(on_exposures, scale)]
    passing = functools.reduce(lambda a, b: a + b - a * b, chances)
    return jnp.exp(_exponent(squares, roots) - shift) * math.prod(roots) / passing


def _shares(tail: Any, scales: Sequence[int]) -> list[Any]:
    """Each scale is `tail` times as common as the last among the instruments."""
    relative = [tail**step for step in range(len(scales))]
    return [each / sum(relative) for each in relative]


def _roots(signals: Sequence[Array], scale: int | np.ndarray) -> list[Array]:
    """One over the SD of each z-score."""
    return [lax.rsqrt(1 + scale * signal) for signal in signals]


def _exponent(squares: Sequence[Array], roots: Sequence[Array]) -> Array:
    terms = [square * root**2 for square, root in zip(squares, roots, strict=True)]
    return -0.5 * functools.reduce(jnp.add, terms)


def threshold_cautions(method: str, data: Data) -> dict[str, Array]:
    if "threshold" not in data:
        return {}
    short = data.mean(data["cut"] < _ROUNDED * data["threshold"]) > _MOST_SHORT
    return {f"[threshold-not-met] many variants do not pass {method}.threshold": short}


def is_cursed(data: Data, stated: float | None) -> Array:
    """Whether a model that cannot condition on the choice should say so."""
    data = with_threshold(data, stated)
    if "threshold" not in data:
        return jnp.array(False)
    return (data["threshold"] > 0) & (stated is not None or _overlap(data) > _NOTABLE_OVERLAP)


def _strengths(data: Data) -> Array:
    return jnp.abs(data["bx"] / data["sx"]).reshape(data.size, -1).max(axis=1)


def _overlap(data: Data) -> Array:
    return jnp.abs(data["error_correlation"][-1, :-1]).max()
