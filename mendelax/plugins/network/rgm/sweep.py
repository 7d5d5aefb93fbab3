"""One Gibbs sweep: each equation in turn, and then the parameters of the priors.

An edge and the covariance of its two errors lie on a ridge, the narrower the weaker the
instruments. So an equation's edges, instrument effects and covariances move together.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.kernel.data import Data
from mendelax.kernel.model import Parameters
from mendelax.plugins.network.rgm.coefficients import UNIFORMS, Threshold
from mendelax.plugins.network.rgm.equation import (
    Conditional,
    Noise,
    collapsed_update,
    thresholded_update,
)
from mendelax.plugins.network.rgm.system import (
    Parts,
    named,
    part,
    residual_weights,
    spectral_radius,
)


class _System(NamedTuple):
    """What the equations share. Each update changes it by a term of low rank.

    Attributes:
        response: The inverse of I - A.
        crossed: The errors' sums of products with the traits and instruments.
        squares: Their sums of products with each other.
    """

    edges: Array
    response: Array
    covariance: Array
    precision: Array
    crossed: Array
    squares: Array


class _Plan(NamedTuple):
    """All that one equation's update takes besides the system.

    Attributes:
        precisions: (2, slot): the prior precisions, and those proposed in their place.
        link_uniforms: (2, trait), to draw and propose the links.
    """

    trait: Array
    values: Array
    coefficients: Array
    precisions: Array
    log_odds: Array
    noise: Noise
    link_uniforms: Array
    gamma: Array
    variance_uniform: Array


def sweep(parts: Parts, key: Array, p: Parameters, data: Data) -> Parameters:
    """New values of all the parameters."""
    traits, slots = data["used"].shape
    width = slots + traits * parts.error.confounded
    keys = jax.random.split(key, 5)
    # One call for them all, since each call to a generator is slow to compile.
    uniforms = jax.random.uniform(keys[0], (2 * UNIFORMS, traits, width + 4), minval=1e-300)
    priors = {
        "edge": (parts.edge, slice(traits)),
        "instrument": (parts.instrument, slice(traits, slots)),
    }
    states = {name: part(p, name) for name in priors}
    own = {name: uniforms[UNIFORMS:, :, span] for name, (_, span) in priors.items()}
    # The collapsed update uses only the first of its uniforms, and the other one no proposals.
    offers = {
        name: prior.propose(states[name], uniforms[1:UNIFORMS, :, span])
        for name, (prior, span) in priors.items()
    }
    variances = [
        jnp.stack([prior.variance(states[name]), prior.variance(states[name] | offers[name][0])], 1)
        for name, (prior, _) in priors.items()
    ]
    by_trait, coefficients = uniforms.swapaxes(0, 1), parts.coefficients(p, data)
    normals = jax.random.normal(keys[1], (traits, width))
    plans = _Plan(
        trait=jnp.arange(traits),
        values=jnp.hstack([state["value"] for state in states.values()]),
        coefficients=coefficients,
        precisions=1 / jnp.concatenate(variances, axis=2),
        log_odds=jnp.hstack([log_odds for _, log_odds in offers.values()]),
        noise=Noise(normals, by_trait[:, :UNIFORMS, :width], by_trait[:, 0, width:-1]),
        link_uniforms=by_trait[:, UNIFORMS:-1, slots:width],
        gamma=jax.random.gamma(keys[2], parts.error.variance_shape(data["n"], traits), (traits,)),
        variance_uniform=by_trait[:, 0, -1],
    )
    system = _system(coefficients, parts.error.matrix(part(p, "error")), data)
    update: Any = partial(_update, parts, data, _thresholds(states))
    system, (values, taken) = lax.scan(update, system, plans)
    new = named("error", parts.error.state(system.covariance, uniforms[-1, :, slots:width]))
    for (name, (prior, span)), key in zip(priors.items(), keys[3:], strict=True):
        state, offer = states[name] | {"value": values[:, span]}, offers[name][0]
        state |= {each: jnp.where(taken[:, span], offer[each], state[each]) for each in offer}
        new |= named(name, prior.refresh(state, own[name], key))
    return new


def _thresholds(states: dict[str, Parameters]) -> Array:
    """A threshold for each of the slots that have one, which come first."""
    each = [
        jnp.full(state["value"].shape[1], state["threshold"])
        for state in states.values()
        if "threshold" in state
    ]
    return jnp.concatenate([jnp.zeros(0), *each])


def _system(coefficients: Array, covariance: Array, data: Data) -> _System:
    traits = len(covariance)
    weights = residual_weights(coefficients, data)
    crossed = weights @ data["gram"]
    response, precision = jnp.linalg.inv(jnp.stack([weights[:, :traits], covariance]))
    edges = coefficients[:, :traits]
    return _System(edges, response, covariance, precision, crossed, crossed @ weights.T)


def _update(
    parts: Parts, data: Data, thresholds: Array, system: _System, plan: _Plan
) -> tuple[_System, tuple[Array, Array]]:
    """Update one equation. Its entries are its slots, and then its error's covariances."""
    i, (traits, slots) = plan.trait, data["used"].shape
    other = jnp.arange(traits) != i
    column = system.precision[i]
    variance = 1 / column[i]
    inverse = (system.precision - variance * jnp.outer(column, column)) * jnp.outer(other, other)
    gram, linear = _regression(parts, data, system, i, inverse)
    slope = jnp.pad(-system.response[:, i] * other, (0, len(linear) - traits))
    row = Conditional(gram / variance, linear / variance, system.response[i, i], slope, data["n"])
    covariances = system.covariance[i] * other
    if parts.error.confounded:
        prior = parts.error.precision(inverse, variance) + jnp.diag(1.0 * ~other)
        row = row._replace(precision=row.precision + jnp.pad(prior, (slots, 0)))
        links = parts.error.link_precisions(covariances, plan.link_uniforms)
        plan = plan._replace(
            coefficients=jnp.concatenate([plan.coefficients, covariances]),
            precisions=jnp.hstack([plan.precisions, links]),
            log_odds=jnp.pad(plan.log_odds, (0, traits)),
        )
    values, drawn, taken, accepted = _propose(parts, row, plan, thresholds, traits)
    drawn = jnp.where(jnp.concatenate([data["used"][i], other])[: len(drawn)], drawn, 0)
    if parts.stable:
        accepted &= spectral_radius(system.edges.at[i].set(drawn[:traits])) < 1
    drawn = jnp.where(accepted, drawn, plan.coefficients)
    if parts.error.confounded:
        covariances = drawn[slots:]
    slopes = inverse @ covariances
    squares = data["gram"][i, i] + drawn @ (gram @ drawn - 2 * linear)
    variance = parts.error.variance(variance, squares, slopes, plan.gamma, plan.variance_uniform)
    covariances = jnp.where(other, covariances, variance + slopes @ covariances)
    contrast = jnp.where(other, -slopes, 1)
    system = _with_equation(system, i, drawn[:slots], data)._replace(
        covariance=_with_cross(system.covariance, i, covariances),
        precision=inverse + jnp.outer(contrast, contrast) / variance,
    )
    return system, (jnp.where(accepted, values[:slots], plan.values), accepted & taken[:slots])


def _regression(
    parts: Parts, data: Data, system: _System, i: Array, inverse: Array
) -> tuple[Array, Array]:
    """The regressors' sums of products with each other, and with trait i."""
    gram, linear = data["slot_grams"][i], data["slot_products"][i]
    if not parts.error.confounded:
        return gram, linear
    crossed = inverse @ system.crossed[:, data["slots"][i]]
    shown = crossed * data["used"][i]
    whole = jnp.block([[gram, shown.T], [shown, inverse @ system.squares @ inverse]])
    return whole, jnp.concatenate([linear, crossed[:, i]])


def _propose(
    parts: Parts, row: Conditional, plan: _Plan, thresholds: Array, traits: int
) -> tuple[Array, Array, Array, Array]:
    """Values, the coefficients that they mean, which priors changed, and whether it all stands."""
    slots, width = len(plan.values), len(row.linear)
    if isinstance(parts.edge, Threshold):
        latent = plan.values[: len(thresholds)]
        values, drawn = thresholded_update(row, plan.precisions[0], latent, thresholds, plan.noise)
        return values, drawn, jnp.zeros(width, bool), jnp.isfinite(drawn.sum())
    links = np.arange(slots, width if parts.error.has_links else slots)
    visited = np.concatenate([np.arange(slots if parts.selects else traits), links])
    drawn, taken, accepted = collapsed_update(
        row, plan.precisions, plan.log_odds, visited, plan.noise
    )
    return drawn, drawn, taken, accepted


def _with_equation(system: _System, i: Array, coefficients: Array, data: Data) -> _System:
    traits, slots = len(system.edges), data["slots"][i]
    weights = (jnp.arange(len(slots)) == i) - coefficients
    crossed = system.crossed.at[i].set(weights @ data["gram"][slots])
    change = (coefficients[:traits] - system.edges[i]) @ system.response
    return system._replace(
        edges=system.edges.at[i].set(coefficients[:traits]),
        response=system.response + jnp.outer(system.response[:, i], change / (1 - change[i])),
        crossed=crossed,
        squares=_with_cross(system.squares, i, crossed[:, slots] @ weights),
    )


def _with_cross(matrix: Array, i: Array, values: Array) -> Array:
    """A symmetric matrix with a new row and column i."""
    here = jnp.arange(len(matrix)) == i
    return jnp.where(here[:, None], values, jnp.where(here, values[:, None], matrix))
