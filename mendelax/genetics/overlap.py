"""The correlation of two studies' errors, from z-scores across the genome and without LD scores.

Two z-scores are correlated through their errors, by r, and through true effects, whose slope is b.
By Stein's identity, for any function h of the exposure's z-score x, and the outcome's y,

    E[y h(x)] = r E[h'(x)] + b (E[x h(x)] - E[h'(x)]).

Errors are normal, whereas true effects have heavier tails. So functions that weigh the centre, the
shoulders and the tails of x give equations that tell b from r.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

BLOCKS = 50
FEWEST_VARIANTS = 2000
# Of null variants, 38% have |z| < 0.5. Far fewer means that variants were chosen by p-value.
_LEAST_QUIET_SHARE = 0.15
# How far the slope of the smallest effects may lie from that of the largest, as a difference in
# genetic correlation. So the standard error grows with what polygenic effects could explain.
_SLOPE_SPREAD = 0.3
# The same for the shoulders, which may show other effects than the smallest.
_SHOULDER_SPREAD = 0.15
_LEAST_POLYGENIC = 0.02

ByPair = Float[np.ndarray, "exposure outcome"]
BlockSums = Float[np.ndarray, "function block exposure outcome"]


class _Sums(NamedTuple):
    """Sums over the variants that a pair shares, for the centre, shoulder and tail functions h.

    Attributes:
        outcome: Of y h(x).
        errors: Of h'(x).
        effects: Of x h(x) - h'(x).
    """

    outcome: BlockSums
    errors: BlockSums
    effects: BlockSums


def error_correlations(
    x: Float[np.ndarray, "exposure variant"],
    y: Float[np.ndarray, "outcome variant"],
    blocks: Int[np.ndarray, " variant"],
) -> tuple[ByPair, ByPair]:
    """Estimate the correlation of each exposure's errors with each outcome's.

    Args:
        x: Z-scores of variants that were not chosen by p-value; NaN where a study lacks one.
        y: The outcomes' z-scores, for the same alleles.
        blocks: For each variant, which of `BLOCKS` stretches of the genome it lies in. Standard
            errors come from the differences between these, and so allow for LD.

    Returns:
        The correlations and their standard errors. They are NaN where a pair shares too few
        variants, or a study seems to list only those with small p-values.
    """
    has_x, has_y = (np.isfinite(z).astype(z.dtype) for z in (x, y))
    x, y = np.nan_to_num(x), np.nan_to_num(y)
    shared = has_x @ has_y.T
    quiet_x, quiet_y = has_x * (np.abs(x) < 0.5), has_y * (np.abs(y) < 0.5)
    quiet = np.minimum(quiet_x @ has_y.T, has_x @ quiet_y.T)
    usable = (shared >= FEWEST_VARIANTS) & (quiet >= _LEAST_QUIET_SHARE * shared)
    with np.errstate(all="ignore"):
        ratio = np.sqrt(_polygenic(y, has_y, has_x).T / _polygenic(x, has_x, has_y))
        correlation, se = _solve(_block_sums(x, has_x, y, has_y, blocks), ratio)
    return np.where(usable, correlation, np.nan), np.where(usable, se, np.nan)


def is_evident(correlation: ByPair, se: ByPair) -> Bool[np.ndarray, "exposure outcome"]:
    """Whether an estimate is to be used, rather than zero.

    A small one must be beyond doubt. A large one needs less evidence, as ignoring it costs more.
    """
    size = np.abs(correlation)
    return (size > np.maximum(3.5 * se, 0.03)) | (size > np.maximum(1.5 * se, 0.3))


def _centre(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A function that is blind to strong signals, and its derivative."""
    bell = np.exp(-(z**2) / 5)
    return z * bell, (1 - 0.4 * z**2) * bell


def _functions(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, shoulder and tail functions, and their derivatives, on a new first axis."""
    (centre, slope), square = _centre(z), z**2
    tail = np.tanh(z * square / 64)
    slopes = [slope, square * slope + 2 * z * centre, (1 - tail**2) * 3 * square / 64]
    return np.stack([centre, square * centre, tail]), np.stack(slopes)


def _polygenic(z: np.ndarray, has: np.ndarray, other_has: np.ndarray) -> np.ndarray:
    """The variance that small true effects add to a study's z-scores."""
    centre, slope = _centre(z)
    variance = ((z * centre) @ other_has.T) / ((slope * has) @ other_has.T)
    return np.maximum(variance - 1, _LEAST_POLYGENIC)


def _block_sums(
    x: np.ndarray, has_x: np.ndarray, y: np.ndarray, has_y: np.ndarray, blocks: np.ndarray
) -> _Sums:
    sums = np.zeros((3, 3, BLOCKS, len(x), len(y)))
    for block in range(BLOCKS):
        own = np.flatnonzero(blocks == block)
        z, present = x[:, own], has_y[:, own].T
        values, slopes = _functions(z)
        slopes *= has_x[:, own]
        sums[:, :, block] = values @ y[:, own].T, slopes @ present, (z * values - slopes) @ present
    return _Sums(*sums)


def _solve(sums: _Sums, ratio: ByPair) -> tuple[ByPair, ByPair]:
    """Take the slope from the shoulders as far as they show it, and otherwise from the tails.

    Args:
        sums: Of each block.
        ratio: The slope that a genetic correlation of one would give.
    """
    outcome, errors, effects = (each.sum(axis=1) for each in sums)
    # Less this multiple of the centre's equation, the other two are free of r.
    multiple = errors[1:] / errors[0]
    seen, strength = (each[1:] - multiple * each[0] for each in (outcome, effects))
    # Shoulders that look normal say nothing, and would only pull the slope towards y / x.
    shoulders = sums.effects[1] - multiple[0] * sums.effects[0]
    strength[0] *= strength[0] ** 2 > 9 * BLOCKS * shoulders.var(axis=0, ddof=1)
    correlation = slope = np.zeros_like(ratio)
    # The equations' noise depends on the solution, which a few rounds settle.
    for _ in range(3):
        left = sums.outcome - correlation * sums.errors - slope * sums.effects
        noise = BLOCKS * (left[1:] - multiple[:, None] * left[0]).var(axis=1, ddof=1)
        mean, variance = _update(0.0, ratio**2, seen[1], strength[1], noise[1])
        variance += (_SLOPE_SPREAD * ratio) ** 2
        slope, variance = _update(mean, variance, seen[0], strength[0], noise[0])
        correlation = (outcome[0] - slope * effects[0]) / errors[0]
    variance = np.maximum(variance, (_SHOULDER_SPREAD * ratio) ** 2)
    spread = BLOCKS * left[0].var(axis=0, ddof=1) + variance * effects[0] ** 2
    return correlation, np.sqrt(spread) / errors[0]


def _update(
    mean: ByPair | float, variance: ByPair, seen: ByPair, strength: ByPair, noise: ByPair
) -> tuple[ByPair, ByPair]:
    """A normal belief about the slope, after seeing slope × strength with this noise variance."""
    gain = variance * strength / (variance * strength**2 + noise + 1e-9)
    return mean + gain * (seen - mean * strength), variance * (1 - gain * strength)
