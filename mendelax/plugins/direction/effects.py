"""The predictors' effects, given the other parameters: integrated out, and then drawn.

With each prior written as a mixture of normals, a predictor's two direct effects are conjugate.
Arrays hold the draws along their last axis.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mendelax.kernel.data import Row
from mendelax.plugins.direction.likelihood import (
    Residuals,
    has_effect,
    negligible_shares,
    normal_log_density,
)
from mendelax.plugins.direction.regressions import ByDraw, NormalLikelihood
from mendelax.plugins.direction.specification import INTERCEPT_SD, NEGLIGIBLE_SD
from mendelax.samplers.weights import kish_ess, possible

# A least-squares fit to the log of the unit Laplace density out to 14. Weights correct its error.
_LAPLACE_SDS = np.array([0.45035, 1.21831, 2.18794, 3.36771])
_LAPLACE_SHARES = np.array([0.26354, 0.50907, 0.21172, 0.01567])
_PARTS = 1 + len(_LAPLACE_SDS)

Effects = Float[Array, "coefficient trait draw"]
Pair = Float[Array, "trait draw"]


class NormalMixtures(NamedTuple):
    """The direct effects' priors, from the narrowest part to the widest.

    The last coefficient is the intercept. An effect that the model lacks has no variance.
    """

    shares: Float[Array, "*coefficient trait part"]
    variances: Float[Array, "*coefficient trait part"]


class EffectMap(NamedTuple):
    """What maps the regressions' coefficients to direct effects, for each draw.

    Attributes:
        offset, scale: The outcome regression's `liability_units`.
    """

    residuals: Residuals
    offset: ByDraw
    scale: ByDraw


class _Measurement(NamedTuple):
    """What the data say of one predictor's direct effects on the biomarker and on the liability.

    Attributes:
        first, second: The estimates of those two effects.
        variance: Of the first's error.
        slope, residual_variance: Of the regression of the second's error on the first's.
    """

    first: ByDraw
    second: ByDraw
    variance: ByDraw
    slope: ByDraw
    residual_variance: ByDraw


class DrawnEffects(NamedTuple):
    """Weighted effects.

    Attributes:
        parents: The draw of the other parameters that each belongs to.
        errors: Those of the two regressions' coefficients, as independent standard normals.
    """

    parents: Int[Array, " draw"]
    effects: Effects
    errors: Effects
    log_weights: ByDraw


def mixtures(constants: Row) -> NormalMixtures:
    """A fit's `effect_priors`, with each Laplace density approximated by four normals."""
    negligible = negligible_shares(constants)[:, None]
    shares = jnp.hstack([negligible, (1 - negligible) * _LAPLACE_SHARES])
    shares = jnp.vstack([shares, jnp.full(_PARTS, 1 / _PARTS)])
    sds = (
        jnp.append(NEGLIGIBLE_SD, _LAPLACE_SDS / constants["gam1"])
        * has_effect(constants).T[:, :, None]
    )
    sds = jnp.concatenate([sds, jnp.full((1, 2, _PARTS), INTERCEPT_SD)])
    return NormalMixtures(jnp.broadcast_to(shares[:, None], sds.shape), sds**2)


def mixture_log_density(priors: NormalMixtures, effects: Effects) -> ByDraw:
    """The log prior density, summed over the effects that the model has."""
    shares, variances = (each[..., None] for each in priors)
    parts = normal_log_density(effects[:, :, None], variances) + jnp.log(shares)
    return jnp.where(variances[:, :, 0] > 0, jax.nn.logsumexp(parts, axis=2), 0).sum(axis=(0, 1))


def log_marginals(
    priors: NormalMixtures, effect_map: EffectMap, first: NormalLikelihood, second: NormalLikelihood
) -> Float[Array, "coefficient draw"]:
    """Integrate each predictor's two effects out, as if the predictors were uncorrelated.

    Args:
        priors: Of the direct effects.
        effect_map: For each draw of the other parameters.
        first, second: The likelihoods of the biomarker's and of the outcome's coefficients.

    Returns:
        The log of each integral.
    """

    def one(own: tuple[NormalMixtures, Array, Array, Array, Array, Array]) -> Array:
        prior, is_intercept, first_mode, second_mode, first_row, second_row = own
        variances = first.noise * (first_row @ first_row), second.noise * (second_row @ second_row)
        measured = _as_direct_effects(
            effect_map, is_intercept, (first_mode, second_mode), variances
        )
        masses, log_unit = _pair_masses(prior, measured)
        return jnp.log(sum(masses)) + log_unit

    last = jnp.arange(len(first.mode)) == len(first.mode) - 1
    each = priors, last, first.mode, second.mode, first.factor, second.factor
    return lax.map(one, each) + jnp.log(effect_map.scale)


def draw_effects(
    priors: NormalMixtures,
    effect_map: EffectMap,
    first: NormalLikelihood,
    second: NormalLikelihood,
    marginals: Float[Array, "coefficient draw"],
    key: Array,
) -> DrawnEffects:
    """Draw predictor after predictor, each given the earlier ones, which allows for correlation.

    Args:
        priors, effect_map, first, second: As for `log_marginals`.
        marginals: What that returned. The weights correct its error.
        key: The source of the random numbers.

    Returns:
        The draws, which are resampled whenever their weights grow uneven.
    """
    size, count = first.mode.shape
    factors = jnp.stack([first.factor, second.factor], axis=1)
    modes = jnp.stack([first.mode, second.mode], axis=1)
    spreads = jnp.sqrt(jnp.stack([first.noise, second.noise]))

    def step(j: Array, drawn: DrawnEffects) -> DrawnEffects:
        uniforms = jax.random.uniform(jax.random.fold_in(key, j), (4, count), jnp.float32, 1e-7)
        uneven = kish_ess(jax.nn.softmax(drawn.log_weights)) < 0.7 * count
        drawn = lax.cond(uneven, _resample, lambda drawn, _: drawn, drawn, uniforms[3, 0])
        own, mode, spread, marginal = jax.tree.map(
            lambda x: x[..., drawn.parents], (effect_map, modes[j], spreads, marginals[j])
        )
        means = mode + spread * jnp.einsum("ti,itn->tn", factors[j], drawn.errors)
        sds = spread * factors[j, :, j, None]
        measured = _as_direct_effects(own, j == size - 1, means, sds**2)
        effects, log_mass = _draw_pair(jax.tree.map(lambda x: x[j], priors), measured, uniforms[:3])
        errors = (_as_coefficients(own, j == size - 1, effects) - means) / sds
        return DrawnEffects(
            drawn.parents,
            drawn.effects.at[j].set(effects),
            drawn.errors.at[j].set(errors),
            drawn.log_weights + possible(log_mass + jnp.log(own.scale) - marginal),
        )

    empty = jnp.zeros((size, 2, count))
    return lax.fori_loop(
        0, size, step, DrawnEffects(jnp.arange(count), empty, empty, jnp.zeros(count))
    )


def _resample(drawn: DrawnEffects, uniform: Float[Array, ""]) -> DrawnEffects:
    count = len(drawn.parents)
    levels = (jnp.arange(count) + uniform.astype(float)) / count
    chosen = jnp.searchsorted(jnp.cumsum(jax.nn.softmax(drawn.log_weights)), levels)
    mean = jax.nn.logsumexp(drawn.log_weights) - np.log(count)
    kept = jax.tree.map(lambda x: jnp.take(x, chosen, axis=-1, mode="clip"), drawn)
    return kept._replace(log_weights=jnp.full(count, mean))


def _as_direct_effects(
    effect_map: EffectMap,
    is_intercept: Bool[Array, ""],
    means: Pair | tuple[ByDraw, ByDraw],
    variances: Pair | tuple[ByDraw, ByDraw],
) -> _Measurement:
    """From independent estimates of a predictor's coefficients in the two regressions."""
    residuals, scale = effect_map.residuals, effect_map.scale
    forward, backward = residuals.forward, residuals.backward
    on_liability = is_intercept * effect_map.offset + scale * means[1] + residuals.slope * means[0]
    # How much of the first regression's error reaches each of the two direct effects.
    to_first, to_second = 1 - backward * residuals.slope, residuals.slope - forward
    outcome_variance = scale**2 * variances[1]
    variance = to_first**2 * variances[0] + backward**2 * outcome_variance
    return _Measurement(
        first=means[0] - backward * on_liability,
        second=on_liability - forward * means[0],
        variance=variance,
        slope=(to_first * to_second * variances[0] - backward * outcome_variance) / variance,
        residual_variance=variances[0] * outcome_variance / variance,
    )


def _as_coefficients(effect_map: EffectMap, is_intercept: Bool[Array, ""], effects: Pair) -> Pair:
    """The inverse of the map in `_as_direct_effects`."""
    found, (u, wg) = effect_map.residuals, effects
    biomarker = u + found.backward * wg
    adjusted = wg + found.forward * u - found.slope * biomarker - is_intercept * effect_map.offset
    return jnp.stack([biomarker, adjusted / effect_map.scale])


def _pair_masses(prior: NormalMixtures, measured: _Measurement) -> tuple[list[ByDraw], ByDraw]:
    """The mass of each pair of parts, in units of exp(the second result). Float32 is enough."""
    prior, measured = jax.tree.map(lambda x: x.astype(jnp.float32), (prior, measured))

    def pair(first: Array, second: Array) -> tuple[Array, Array]:
        """For two prior variances: the squared distance from zero, and the density's peak."""
        precision = 1 / (first + measured.variance)
        slope = measured.slope * measured.variance * precision
        given_first = 1 / (second + measured.residual_variance + slope * measured.slope * first)
        miss = measured.second - slope * measured.first
        square = measured.first**2 * precision + miss**2 * given_first
        return square, jnp.sqrt(precision * given_first)

    # The widest pair has the least distance. Measuring from it keeps the masses from underflow.
    least, _ = pair(*prior.variances.max(axis=1))
    masses = []
    for i, j in itertools.product(range(_PARTS), repeat=2):
        square, peak = pair(prior.variances[0, i], prior.variances[1, j])
        share = prior.shares[0, i] * prior.shares[1, j]
        masses.append(share * peak * jnp.exp(jnp.minimum(least - square, 0) / 2))
    return masses, -least.astype(float) / 2 - np.log(2 * np.pi)


def _draw_pair(
    prior: NormalMixtures, measured: _Measurement, uniforms: Float[Array, "3 draw"]
) -> tuple[Pair, ByDraw]:
    """Draw a part of each prior and then both effects. Also give their log marginal likelihood."""
    masses, log_unit = _pair_masses(prior, measured)
    running = jnp.cumsum(jnp.stack(masses), axis=0)
    part = jnp.minimum((running < uniforms[0] * running[-1]).sum(axis=0), len(masses) - 1)
    first, second = prior.variances[0, part // _PARTS], prior.variances[1, part % _PARTS]
    normal = np.sqrt(2) * lax.erf_inv(2 * uniforms[1:] - 1)
    # The second effect's prior is one more measurement of the first.
    second_variance = second + measured.residual_variance
    precision = 1 / measured.variance + measured.slope**2 / second_variance
    variance = first / (1 + first * precision)
    weighted_sum = (
        measured.first / measured.variance
        + measured.slope * (measured.slope * measured.first - measured.second) / second_variance
    )
    u = variance * weighted_sum + jnp.sqrt(variance) * normal[0]
    kept = second / second_variance
    wg = (
        kept * (measured.second + measured.slope * (u - measured.first))
        + jnp.sqrt(kept * measured.residual_variance) * normal[1]
    )
    return jnp.stack([u, wg]), jnp.log(running[-1]) + log_unit
