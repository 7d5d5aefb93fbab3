"""The predictors' effects, given the rest: integrated out, and then drawn.

With each prior written as a mixture of normals, a predictor's two direct effects are conjugate.
Arrays hold the draws along their last axis.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.kernel.data import Row
from mendelax.plugins.direction.spiv.reduced import Residuals, normal_log_density, present
from mendelax.plugins.direction.spiv.regressions import Normal
from mendelax.plugins.direction.spiv.specification import INTERCEPT_SD, NEGLIGIBLE_SD
from mendelax.samplers.weights import kish_ess, possible

# A least-squares fit to the log of the unit Laplace density out to 14. Weights correct its error.
_LAPLACE_SDS = np.array([0.45035, 1.21831, 2.18794, 3.36771])
_LAPLACE_SHARES = np.array([0.26354, 0.50907, 0.21172, 0.01567])
_PARTS = 1 + len(_LAPLACE_SDS)


class Mixtures(NamedTuple):
    """Priors as (coefficient, trait, part), from the narrowest part to the widest."""

    shares: Array
    variances: Array


class Setting(NamedTuple):
    """What maps the regressions' coefficients to direct effects, for each draw."""

    residuals: Residuals
    offset: Array
    scale: Array


class _Measurement(NamedTuple):
    """What the data say of one predictor's direct effects on the biomarker and on the liability.

    Attributes:
        tilt, rest: The slope of the second's error on the first's, and its variance about that.
    """

    first: Array
    second: Array
    variance: Array
    tilt: Array
    rest: Array


class Drawn(NamedTuple):
    """Weighted effects.

    Attributes:
        parents: The draw of the other parameters that each belongs to.
        effects, errors: (coefficient, trait, draw). The errors are those of the two regressions'
            coefficients, as independent standard normals.
    """

    parents: Array
    effects: Array
    errors: Array
    log_weights: Array


def mixtures(known: Row) -> Mixtures:
    negligible = negligible_shares(known)[:, None]
    shares = jnp.hstack([negligible, (1 - negligible) * _LAPLACE_SHARES])
    shares = jnp.vstack([shares, jnp.full(_PARTS, 1 / _PARTS)])
    sds = jnp.append(NEGLIGIBLE_SD, _LAPLACE_SDS / known["gam1"]) * present(known).T[:, :, None]
    sds = jnp.concatenate([sds, jnp.full((1, 2, _PARTS), INTERCEPT_SD)])
    return Mixtures(jnp.broadcast_to(shares[:, None], sds.shape), sds**2)


def negligible_shares(known: Row) -> Array:
    return known["sparsity"] * (1 - known["is_covariate"])


def mixture_log_density(priors: Mixtures, effects: Array) -> Array:
    """Summed over the effects that the model has."""
    shares, variances = (each[..., None] for each in priors)
    parts = normal_log_density(effects[:, :, None], variances) + jnp.log(shares)
    return jnp.where(variances[:, :, 0] > 0, jax.nn.logsumexp(parts, axis=2), 0).sum(axis=(0, 1))


def log_marginals(priors: Mixtures, setting: Setting, first: Normal, second: Normal) -> Array:
    """(coefficient, draw): each predictor's effects integrated out, as if it were uncorrelated."""

    def one(own: tuple[Mixtures, Array, Array, Array, Array, Array]) -> Array:
        prior, is_intercept, a, b, row_a, row_b = own
        variances = first.noise * (row_a @ row_a), second.noise * (row_b @ row_b)
        heights, log_unit = _heights(prior, _measure(setting, is_intercept, (a, b), variances))
        return jnp.log(sum(heights)) + log_unit

    last = jnp.arange(len(first.mode)) == len(first.mode) - 1
    each = priors, last, first.mode, second.mode, first.factor, second.factor
    return lax.map(one, each) + jnp.log(setting.scale)


def draw_effects(
    priors: Mixtures, setting: Setting, first: Normal, second: Normal, marginals: Array, key: Array
) -> Drawn:
    """Draw predictor after predictor, each given the earlier ones, which allows for correlation."""
    size, count = first.mode.shape
    factors = jnp.stack([first.factor, second.factor], axis=1)
    modes = jnp.stack([first.mode, second.mode], axis=1)
    spreads = jnp.sqrt(jnp.stack([first.noise, second.noise]))

    def step(j: Array, drawn: Drawn) -> Drawn:
        luck = jax.random.uniform(jax.random.fold_in(key, j), (4, count), jnp.float32, 1e-7)
        uneven = kish_ess(jax.nn.softmax(drawn.log_weights)) < 0.7 * count
        drawn = lax.cond(uneven, _resample, lambda drawn, _: drawn, drawn, luck[3, 0])
        own, mode, spread, marginal = jax.tree.map(
            lambda x: x[..., drawn.parents], (setting, modes[j], spreads, marginals[j])
        )
        means = mode + spread * jnp.einsum("ti,itn->tn", factors[j], drawn.errors)
        sds = spread * factors[j, :, j, None]
        measured = _measure(own, j == size - 1, means, sds**2)
        effects, log_mass = _draw_pair(jax.tree.map(lambda x: x[j], priors), measured, luck[:3])
        errors = (_coefficients(own, j == size - 1, effects) - means) / sds
        return Drawn(
            drawn.parents,
            drawn.effects.at[j].set(effects),
            drawn.errors.at[j].set(errors),
            drawn.log_weights + possible(log_mass + jnp.log(own.scale) - marginal),
        )

    empty = jnp.zeros((size, 2, count))
    return lax.fori_loop(0, size, step, Drawn(jnp.arange(count), empty, empty, jnp.zeros(count)))


def _resample(drawn: Drawn, luck: Array) -> Drawn:
    count = len(drawn.parents)
    levels = (jnp.arange(count) + luck.astype(float)) / count
    chosen = jnp.searchsorted(jnp.cumsum(jax.nn.softmax(drawn.log_weights)), levels)
    mean = jax.nn.logsumexp(drawn.log_weights) - np.log(count)
    kept = jax.tree.map(lambda x: jnp.take(x, chosen, axis=-1, mode="clip"), drawn)
    return kept._replace(log_weights=jnp.full(count, mean))


def _measure(
    setting: Setting, is_intercept: Array, means: Array | tuple, variances: Array | tuple
) -> _Measurement:
    found, scale = setting.residuals, setting.scale
    total = is_intercept * setting.offset + scale * means[1] + found.slope * means[0]
    kept, passed = 1 - found.backward * found.slope, found.slope - found.forward
    scaled = scale**2 * variances[1]
    variance = kept**2 * variances[0] + found.backward**2 * scaled
    return _Measurement(
        first=means[0] - found.backward * total,
        second=total - found.forward * means[0],
        variance=variance,
        tilt=(kept * passed * variances[0] - found.backward * scaled) / variance,
        rest=variances[0] * scaled / variance,
    )


def _coefficients(setting: Setting, is_intercept: Array, effects: Array) -> Array:
    """The inverse of `_measure`'s map."""
    found, (u, wg) = setting.residuals, effects
    biomarker = u + found.backward * wg
    adjusted = wg + found.forward * u - found.slope * biomarker - is_intercept * setting.offset
    return jnp.stack([biomarker, adjusted / setting.scale])


def _heights(prior: Mixtures, measured: _Measurement) -> tuple[list[Array], Array]:
    """The mass of each pair of parts, in units of exp(the second result). Float32 is enough."""
    prior, m = jax.tree.map(lambda x: x.astype(jnp.float32), (prior, measured))

    def pair(first: Array, second: Array) -> tuple[Array, Array]:
        inverse = 1 / (first + m.variance)
        pull = m.tilt * m.variance * inverse
        other = 1 / (second + m.rest + pull * m.tilt * first)
        square = m.first**2 * inverse + (m.second - pull * m.first) ** 2 * other
        return square, jnp.sqrt(inverse * other)

    least, _ = pair(*prior.variances.max(axis=1))
    heights = []
    for i, j in itertools.product(range(_PARTS), repeat=2):
        square, height = pair(prior.variances[0, i], prior.variances[1, j])
        share = prior.shares[0, i] * prior.shares[1, j]
        heights.append(share * height * jnp.exp(jnp.minimum(least - square, 0) / 2))
    return heights, -least.astype(float) / 2 - np.log(2 * np.pi)


def _draw_pair(prior: Mixtures, m: _Measurement, luck: Array) -> tuple[Array, Array]:
    heights, log_unit = _heights(prior, m)
    running = jnp.cumsum(jnp.stack(heights), axis=0)
    part = jnp.minimum((running < luck[0] * running[-1]).sum(axis=0), len(heights) - 1)
    first, second = prior.variances[0, part // _PARTS], prior.variances[1, part % _PARTS]
    normal = np.sqrt(2) * lax.erf_inv(2 * luck[1:] - 1)
    # The second effect's prior is one more measurement of the first.
    vague = second + m.rest
    precision = 1 / m.variance + m.tilt**2 / vague
    variance = first / (1 + first * precision)
    pulled = m.first / m.variance + m.tilt * (m.tilt * m.first - m.second) / vague
    u = variance * pulled + jnp.sqrt(variance) * normal[0]
    kept = second / vague
    wg = kept * (m.second + m.tilt * (u - m.first)) + jnp.sqrt(kept * m.rest) * normal[1]
    return jnp.stack([u, wg]), jnp.log(running[-1]) + log_unit
