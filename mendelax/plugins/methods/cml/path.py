"""The cML fits for every plausible number of invalid variants, and how they are combined."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from mendelax.genetics.effects import Effects
from mendelax.genetics.regression import combine, cross_products, invert, least_squares
from mendelax.kernel.devices import tracing_for_gpu
from mendelax.kernel.numerics import iterate

# In standard errors.
_TOLERANCE = 1e-5
_DESCENT_ROUNDS, _DIRECT_ROUNDS = 150, 50
_STRONG_F = 10
_ROW_BITS = 16
_ABOVE_ALL = 0x7FF0 << 48


class DescentResult(NamedTuple):
    """Where the descent stopped.

    Attributes:
        deviance: Minus twice the log likelihood, up to a constant.
    """

    theta: Float[Array, " exposure"]
    se: Float[Array, " exposure"]
    deviance: Float[Array, ""]
    converged: Bool[Array, ""]
    invalid: Bool[Array, " variant"]


def descend(effects: Effects, n_invalid: Array, strong: Array) -> DescentResult:
    """In turn choose the invalid variants, the true exposure effects, and theta.

    This crawls once theta times sx exceeds sy, so a slow fit is finished by direct steps on the
    profile likelihood. With weak instruments it is left unconverged instead: there it is crawling
    towards a spurious theta, so large that the error in bx hides the pleiotropy.

    Args:
        effects: One data set, or one perturbed copy of it.
        n_invalid: How many variants are taken to be invalid.
        strong: The instruments are strong.

    Returns:
        The fit, which may not have converged.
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
    return DescentResult(theta, _standard_errors(valid, theta), deviance, converged, invalid)


def are_strong(effects: Effects) -> Array:
    """Whether each exposure's mean squared z-score, given the others', is conventionally strong."""
    z = effects.bx / effects.sx
    return (jnp.diag(invert(cross_products(z, z))) * effects.mask.sum() < 1 / _STRONG_F).all()


def deviances(effects: Effects, theta: Float[Array, " exposure"]) -> Array:
    """What each variant adds to the deviance if it is valid."""
    return effects.residuals(theta) ** 2 / effects.variances(theta)


def _standard_errors(valid: Effects, theta: Float[Array, " exposure"]) -> Array:
    """From the Hessian of half the deviance; NaN where that is not at a minimum."""
    variances = valid.variances(theta)
    pull = valid.residuals(theta) / variances
    slopes = valid.bx + 2 * theta[:, None] * valid.sx**2 * pull
    hessian = cross_products(slopes / variances, slopes)
    hessian -= jnp.diag((valid.sx**2 * pull**2).sum(axis=1))
    return jnp.sqrt(jnp.diag(invert(hessian)))


def _largest(scores: Array, mask: Array, count: Array, cut: Array) -> tuple[Array, Array]:
    """Mark the `count` largest scores, and return a cut between them and the rest.

    The cut is found by bisection from the last one, which usually still holds. A GPU sorts
    instead, since the host would wait for each step.
    """
    # Non-negative floats order as their bits do. The row in the lowest bits breaks ties.
    bits = jax.lax.bitcast_convert_type(jnp.where(scores < jnp.inf, scores, 0), jnp.int64)
    keys = jnp.where(mask, bits >> _ROW_BITS << _ROW_BITS | jnp.arange(len(mask))[::-1], -1)
    if tracing_for_gpu.get():
        cut = jnp.append(jnp.sort(keys), _ABOVE_ALL)[len(keys) - count]
        return keys >= cut, cut

    def narrow(bracket: tuple) -> tuple[tuple, Array]:
        low, cut, high = bracket
        excess = (keys >= cut).sum() - count
        low, high = jnp.where(excess > 0, cut, low), jnp.where(excess > 0, high, cut)
        return (low, jnp.where(excess == 0, cut, low + (high - low) // 2), high), abs(excess) * 1.0

    start: tuple = (jnp.int64(-1), cut, jnp.int64(_ABOVE_ALL))
    (_, cut, _), _ = iterate(narrow, start, tolerance=0, most_rounds=66)
    return keys >= cut, cut


# A fit whose BIC is this far above the best has a weight under 1e-6 of the best's.
_NEGLIGIBLE_BIC = 30
_MOST_LOST_WEIGHT = 0.05


class FitPath(NamedTuple):
    """Fits by number of invalid variants, on the first axis. Those not tried have infinite BIC.

    Attributes:
        usable: The fit converged to a minimum.
    """

    theta: Float[Array, "count ... exposure"]
    se: Float[Array, "count ... exposure"]
    bic: Float[Array, "count ..."]
    usable: Bool[Array, "count ..."]

    @property
    def scores(self) -> Array:
        """The BIC of each usable fit, and infinity for the others."""
        return jnp.where(self.usable, self.bic, jnp.inf)


class PathEstimate(NamedTuple):
    """An estimate from the usable fits; NaN if there are none.

    Attributes:
        doubtful: The fits that were not usable would have counted.
    """

    theta: Float[Array, " exposure"]
    se: Float[Array, " exposure"]
    doubtful: Bool[Array, ""]


def trace_paths(
    effects: Effects,
    bx: Float[Array, "copy exposure variant"],
    by: Float[Array, "copy variant"],
    log_n: Float[Array, ""],
) -> tuple[FitPath, Bool[Array, " variant"]]:
    """Fit copies of the data with every plausible number of invalid variants.

    Args:
        effects: The data, which give the standard errors.
        bx: Each copy's effects on the exposures.
        by: Its effects on the outcome.
        log_n: The BIC's penalty for each invalid variant.

    Returns:
        The paths, with the copies on their second axis, and the invalid variants of the first
        copy's best fit.
    """
    copies, width, size = bx.shape
    count, strong = effects.mask.sum(), are_strong(effects)
    last = count - 2 if width == 1 else jnp.minimum((count + 1) // 2, count - width - 1)

    def extend(state: tuple) -> tuple:
        n_invalid, path, invalid, best = state
        fit = jax.vmap(lambda bx, by: descend(effects._replace(bx=bx, by=by), n_invalid, strong))(
            bx, by
        )
        usable = fit.converged & (fit.se > 0).all(axis=1)
        here = FitPath(fit.theta, fit.se, fit.deviance + n_invalid * log_n, usable)
        path = jax.tree.map(lambda whole, part: whole.at[n_invalid].set(part), path, here)
        invalid = jnp.where(here.scores[0] < best[0], fit.invalid[0], invalid)
        return n_invalid + 1, path, invalid, jnp.minimum(best, here.scores)

    def promising(state: tuple) -> Array:
        # The penalty alone is a floor under the BIC, so the long tail of the path can be skipped.
        n_invalid, _, _, best = state
        return (n_invalid <= last) & (n_invalid * log_n < best.max() + _NEGLIGIBLE_BIC)

    blank, worst = jnp.zeros((size, copies, width)), jnp.full((size, copies), jnp.inf)
    empty = FitPath(blank, blank, worst, jnp.zeros((size, copies), bool))
    start = (jnp.array(0), empty, jnp.zeros(size, bool), worst[0])
    return jax.lax.while_loop(promising, extend, start)[1:3]


def choose(path: FitPath, average: bool) -> PathEstimate:
    """Take the fit with the lowest BIC, or average the fits by their BIC weights."""
    best = path.scores.argmin()
    weights = jax.nn.softmax(-path.scores / 2)
    if not average:
        weights = jnp.where(jnp.isnan(weights), jnp.nan, jnp.arange(len(weights)) == best)

    def mean(values: Array) -> Array:
        return (weights[:, None] * jnp.where(path.usable[:, None], values, 0)).sum(axis=0)

    theta = mean(path.theta)
    all_weights = jax.nn.softmax(-jnp.where(jnp.isnan(path.bic), jnp.inf, path.bic) / 2)
    doubtful = ~((all_weights * ~path.usable).sum() < _MOST_LOST_WEIGHT)
    return PathEstimate(theta, mean(jnp.hypot(path.se, path.theta - theta)), doubtful)
