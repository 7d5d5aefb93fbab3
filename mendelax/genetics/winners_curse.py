"""Conditioning on the instruments having been chosen by their p-values in the same data.

Chosen variants have exposure errors that point away from zero. In overlapping samples the outcome's
errors follow them, so a model that allows for the overlap but not for the choice stays biased.
"""

import functools
import math
from typing import Any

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


def with_threshold(data: Data, stated: float | None) -> Data:
    """Add the `threshold` that instruments passed for some exposure, and each row's own `cut`.

    Unless stated, it is read from the data if the samples overlap, and is otherwise zero. Where it
    is known to be zero while tracing, nothing is added.
    """
    if stated == 0 or (stated is None and "error_correlation" not in data):
        return data
    z = _strengths(data)
    apparent = apparent_threshold(data.masked(z, jnp.inf))
    threshold = jnp.asarray(stated or (_overlap(data) > 0) * apparent, float)
    return data.with_constants(threshold=threshold).with_columns(cut=jnp.minimum(z, threshold))


def given_selection(
    row: dict[str, Array], variances: Array, tail: Array
) -> tuple[list[Array], Array]:
    """Adapt a model whose true exposure effects are zero-mean normal to a variant that passed.

    A few large effects would widen one normal until it saw no curse in the many near the cut. So
    the variances are multiplied by 1, 4, 16 or 64, each `tail` times as common as the last among
    the instruments. Exposures, on the first axis, are taken to pass independently.

    Returns:
        For each exposure, the one variance that shrinks this variant as that mixture does; and
        what to add to the log likelihood under those variances.
    """
    bx, sx, variances = jnp.atleast_1d(row["bx"], row["sx"], variances)
    exposures = range(len(bx))
    squares = [(bx[k] / sx[k]) ** 2 for k in exposures]
    signals = [[scale * variances[k] / sx[k] ** 2 for k in exposures] for scale in _SCALES]
    roots = [[lax.rsqrt(1 + signal) for signal in each] for each in signals]

    def exponent(own: list[Array]) -> Any:
        return -0.5 * sum(square * root**2 for square, root in zip(squares, own, strict=True))

    def height(own: list[Array]) -> Array:
        chances = [lax.erfc(row["cut"] * 0.5**0.5 * root) for root in own]
        passing = functools.reduce(lambda a, b: a + b - a * b, chances)
        return jnp.exp(exponent(own) - exponent(roots[-1])) * math.prod(own) / passing

    def shrinking(k: int) -> Any:
        weights = [each * own[k] ** 2 for each, own in zip(heights, roots, strict=True)]
        return sum(w * scale for w, scale in zip(weights, _SCALES, strict=True)) / sum(weights)

    shares = [tail**step for step in range(len(_SCALES))]
    heights = [share * height(own) for share, own in zip(shares, roots, strict=True)]
    chosen = row["threshold"] > 0
    scales = [jnp.where(chosen, shrinking(k), 1) for k in exposures]
    single = [lax.rsqrt(1 + scales[k] * signals[0][k]) for k in exposures]
    ratio = sum(heights) / (sum(shares) * math.prod(single))
    added = jnp.log(ratio) + exponent(roots[-1]) - exponent(single)
    return [scales[k] * variances[k] for k in exposures], jnp.where(chosen, added, 0)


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
