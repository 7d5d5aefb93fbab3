"""The cML fit for one number of invalid variants, by coordinate descent from theta = 0."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.effects import Effects
from mendelax.genetics.regression import combine, cross_products, invert, least_squares
from mendelax.kernel.numerics import iterate

# In standard errors.
_TOLERANCE = 1e-5
_DESCENT_ROUNDS, _DIRECT_ROUNDS = 150, 50
_STRONG_F = 10
_ROW_BITS = 16
_ABOVE_ALL = 0x7FF0 << 48


class Solution(NamedTuple):
    """Where the descent stopped.

    Attributes:
        deviance: Minus twice the log likelihood, up to a constant.
    """

    theta: Array
    se: Array
    deviance: Array
    converged: Array
    invalid: Array


def descend(effects: Effects, n_invalid: Array, strong: Array) -> Solution:
    """In turn choose the invalid variants, the true exposure effects, and theta.

    This crawls once theta times sx exceeds sy, so a slow fit is finished by direct steps on the
    profile likelihood. With weak instruments it is left unconverged instead: there it is crawling
    towards a spurious theta, so large that the error in bx hides the pleiotropy.

    Args:
        strong: The instruments are strong.
    """

    def improve(state: tuple) -> tuple[tuple, Array]:
        theta, true_bx, _, cut, rounds = state
        direct, variances = rounds >= _DESCENT_ROUNDS, effects.variances(theta)
        misfit = effects.by - combine(theta, true_bx)
        scores = jnp.where(direct, deviances(effects, theta), (misfit / effects.sy) ** 2)
        invalid, cut = _largest(scores, effects.mask, n_invalid, cut)
        residuals = effects.residuals(theta) - invalid * misfit
        true_bx = effects.bx + theta[:, None] * effects.sx**2 * residuals / variances
        scale = jnp.where(direct, ~invalid / jnp.sqrt(variances), 1 / effects.sy)
        unexplained = residuals * jnp.where(direct, 1, effects.sy**2 / variances)
        step = least_squares(true_bx * scale, unexplained * scale)
        moved = jnp.abs(step.coefficients / step.se).max()
        return (theta + step.coefficients, true_bx, invalid, cut, rounds + 1), moved

    theta = jnp.zeros(len(effects.bx))
    start: tuple = (theta, effects.bx, effects.mask, jnp.int64(0), jnp.array(0))
    most_rounds = _DESCENT_ROUNDS + strong * _DIRECT_ROUNDS
    (theta, _, invalid, _, _), converged = iterate(improve, start, _TOLERANCE, most_rounds)
    valid = effects.only(~invalid)
    deviance = deviances(valid, theta).sum()
    return Solution(theta, _standard_errors(valid, theta), deviance, converged, invalid)


def are_strong(effects: Effects) -> Array:
    """Whether each exposure's mean squared z-score, given the others', is conventionally strong."""
    z = effects.bx / effects.sx
    return (jnp.diag(invert(cross_products(z, z))) * effects.mask.sum() < 1 / _STRONG_F).all()


def deviances(effects: Effects, theta: Array) -> Array:
    """What each variant adds to the deviance if it is valid."""
    return effects.residuals(theta) ** 2 / effects.variances(theta)


def _standard_errors(valid: Effects, theta: Array) -> Array:
    """From the Hessian of half the deviance; NaN where that is not at a minimum."""
    variances = valid.variances(theta)
    pull = valid.residuals(theta) / variances
    slopes = valid.bx + 2 * theta[:, None] * valid.sx**2 * pull
    hessian = cross_products(slopes / variances, slopes)
    hessian -= jnp.diag((valid.sx**2 * pull**2).sum(axis=1))
    return jnp.sqrt(jnp.diag(invert(hessian)))


def _largest(scores: Array, mask: Array, count: Array, cut: Array) -> tuple[Array, Array]:
    """Mark the `count` largest scores, and return a cut between them and the rest.

    The cut is found by bisection from the last one, which usually still holds.
    """
    # Non-negative floats order as their bits do. The row in the lowest bits breaks ties.
    bits = jax.lax.bitcast_convert_type(jnp.where(scores < jnp.inf, scores, 0), jnp.int64)
    keys = jnp.where(mask, bits >> _ROW_BITS << _ROW_BITS | jnp.arange(len(mask))[::-1], -1)

    def narrow(bracket: tuple) -> tuple[tuple, Array]:
        low, cut, high = bracket
        excess = (keys >= cut).sum() - count
        low, high = jnp.where(excess > 0, cut, low), jnp.where(excess > 0, high, cut)
        return (low, jnp.where(excess == 0, cut, low + (high - low) // 2), high), abs(excess) * 1.0

    start: tuple = (jnp.int64(-1), cut, jnp.int64(_ABOVE_ALL))
    (_, cut, _), _ = iterate(narrow, start, tolerance=0, most_rounds=66)
    return keys >= cut, cut
