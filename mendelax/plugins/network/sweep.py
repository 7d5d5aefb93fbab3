"""One Gibbs sweep: each equation in turn, and then the parameters of the priors.

An edge and the covariance of its two errors lie on a ridge, the narrower the weaker the
instruments. So an equation's edges, instrument effects and covariances move together.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logit
from jaxtyping import Bool, Float, Int

from mendelax.kernel.data import Data
from mendelax.kernel.model import Parameters
from mendelax.plugins.network.coefficient_priors import UNIFORMS_PER_ENTRY
from mendelax.plugins.network.equation import (
    ByEntry,
    EquationDensity,
    RandomNumbers,
    collapsed_update,
    given_priors,
    thresholded_update,
)
from mendelax.plugins.network.system import (
    NetworkPriors,
    parameters_of,
    residual_weights,
    spectral_radius,
    with_prefix,
)

BySlot = Float[Array, " slot"]
TraitMatrix = Float[Array, "trait trait"]


class _System(NamedTuple):
    """What the equations share. Each update changes it by a term of low rank.

    Attributes:
        response: The inverse of I - A.
        covariance, precision: Of the errors.
        crossed: The errors' sums of products with the traits and instruments.
        squares: Their sums of products with each other.
    """

    edges: TraitMatrix
    response: TraitMatrix
    covariance: TraitMatrix
    precision: TraitMatrix
    crossed: Float[Array, "trait variable"]
    squares: TraitMatrix


class _Equation(NamedTuple):
    """All that one equation's update takes besides the system.

    Attributes:
        values: As the priors hold them. The likelihood sees `coefficients`.
        precisions: The prior precisions, and those proposed in their place.
        log_odds: The prior's part in accepting each of those proposals.
        link_uniforms: To draw, and to propose, which errors are confounded with this one.
        gamma, variance_uniform: To draw its error's variance.
    """

    trait: Int[Array, ""]
    values: BySlot
    coefficients: BySlot
    precisions: Float[Array, "2 slot"]
    log_odds: BySlot
    random: RandomNumbers
    link_uniforms: Float[Array, "2 trait"]
    gamma: Float[Array, ""]
    variance_uniform: Float[Array, ""]


class _Regression(NamedTuple):
    """Given the other errors, an equation is a regression on its slots and on those errors.

    Attributes:
        variance: Of its error, given the others.
        others_precision: Of those others, with zeros in its own row and column.
        gram, linear: The regressors' sums of products with each other, and with the trait.
    """

    density: EquationDensity
    variance: Float[Array, ""]
    others_precision: TraitMatrix
    gram: Float[Array, "entry entry"]
    linear: ByEntry


def sweep(priors: NetworkPriors, key: Array, p: Parameters, data: Data) -> Parameters:
    """Draw all the parameters once.

    Args:
        priors: The model's priors.
        key: The source of the random numbers.
        p: The current values.
        data: With the constants of `with_sufficient_statistics`.

    Returns:
        The new values.
    """
    traits, slots = data["used"].shape
    # An equation's entries are its slots, and then its error's covariances if it has any.
    entries = slots + traits * priors.error.confounded
    uniform_key, normal_key, gamma_key, *refresh_keys = jax.random.split(key, 5)
    # One call for them all, since each call to a generator is slow to compile. The four columns
    # after the entries are for choices about a whole equation.
    shape = 2 * UNIFORMS_PER_ENTRY, traits, entries + 4
    uniforms = jax.random.uniform(uniform_key, shape, minval=1e-300)
    for_update, for_refresh = uniforms[:UNIFORMS_PER_ENTRY], uniforms[UNIFORMS_PER_ENTRY:]

    groups = {
        "edge": (priors.edge, slice(traits)),
        "instrument": (priors.instrument, slice(traits, slots)),
    }
    states, proposals, log_odds, variances = {}, {}, [], []
    for name, (prior, span) in groups.items():
        state = states[name] = parameters_of(p, name)
        # These uniforms are free: a prior that proposes has an update that uses only the first.
        proposals[name], odds = prior.propose(state, for_update[1:, :, span])
        log_odds.append(odds)
        both = prior.variance(state), prior.variance(state | proposals[name])
        variances.append(jnp.stack(both, axis=1))

    coefficients = priors.coefficients(p, data)
    equations = _Equation(
        trait=jnp.arange(traits),
        values=jnp.hstack([state["value"] for state in states.values()]),
        coefficients=coefficients,
        precisions=1 / jnp.concatenate(variances, axis=2),
        log_odds=jnp.hstack(log_odds),
        random=RandomNumbers(
            normals=jax.random.normal(normal_key, (traits, entries)),
            uniforms=for_update[:, :, :entries].swapaxes(0, 1),
            choices=for_update[0, :, entries:-1],
        ),
        link_uniforms=for_refresh[:-1, :, slots:entries].swapaxes(0, 1),
        gamma=jax.random.gamma(
            gamma_key, priors.error.variance_shape(data["n"], traits), (traits,)
        ),
        variance_uniform=for_update[0, :, -1],
    )
    thresholds = _thresholds(states)
    system = _system(coefficients, priors.covariance(p), data)
    system, updated = lax.scan(partial(_update, priors, data, thresholds), system, equations)
    values, taken = updated

    error_state = priors.error.state(system.covariance, for_refresh[-1, :, slots:entries])
    new = with_prefix("error", error_state)
    for (name, (prior, span)), refresh_key in zip(groups.items(), refresh_keys, strict=True):
        state = states[name] | {"value": values[:, span]}
        for parameter, proposed in proposals[name].items():
            state[parameter] = jnp.where(taken[:, span], proposed, state[parameter])
        new |= with_prefix(name, prior.refresh(state, for_refresh[:, :, span], refresh_key))
    return new


def edges_if_present(priors: NetworkPriors, p: Parameters, data: Data) -> Parameters:
    """Under the point mass, what the other equations and indicators say of each edge.

    Averaged over draws, these describe even an edge that the chains seldom let in.

    Args:
        priors: The model's priors.
        p: The current values.
        data: As for `sweep`.

    Returns:
        Its `probability`, and its `mean_if_present` and `variance_if_present`.
    """
    edge, traits = parameters_of(p, "edge"), len(data["used"])
    system = _system(priors.coefficients(p, data), priors.covariance(p), data)
    variances = (
        priors.edge.variance(edge),
        priors.instrument.variance(parameters_of(p, "instrument")),
    )
    links = priors.error.current_link_precisions(parameters_of(p, "error"))
    out_and_in = np.repeat([[0], [1]], traits, axis=1)
    tried = 1 / priors.edge.variance(edge | {"included": jnp.asarray(out_and_in)})

    def row(i: Array, precisions: BySlot) -> tuple[Array, ...]:
        if priors.error.confounded:
            precisions = jnp.concatenate([precisions, links[i]])
        return given_priors(_regression(priors, data, system, i).density, precisions, tried)

    log_mass, mean, variance = lax.map(
        lambda each: row(*each), (jnp.arange(traits), 1 / jnp.hstack(variances))
    )
    return {
        "probability": jax.nn.sigmoid(log_mass[:, 1] - log_mass[:, 0] + logit(edge["rate"])),
        "mean_if_present": mean[:, 1],
        "variance_if_present": variance[:, 1],
    }


def _thresholds(states: dict[str, Parameters]) -> Float[Array, " thresholded"]:
    """A threshold for each of the slots that have one, which come first."""
    each = [
        jnp.full(state["value"].shape[1], state["threshold"])
        for state in states.values()
        if "threshold" in state
    ]
    return jnp.concatenate([jnp.zeros(0), *each])


def _system(
    coefficients: Float[Array, "trait slot"], covariance: TraitMatrix, data: Data
) -> _System:
    traits = len(covariance)
    weights = residual_weights(coefficients, data)
    crossed = weights @ data["gram"]
    response, precision = jnp.linalg.inv(jnp.stack([weights[:, :traits], covariance]))
    edges = coefficients[:, :traits]
    return _System(edges, response, covariance, precision, crossed, crossed @ weights.T)


def _update(
    priors: NetworkPriors, data: Data, thresholds: Array, system: _System, equation: _Equation
) -> tuple[_System, tuple[BySlot, Bool[Array, " slot"]]]:
    """Update one equation.

    Returns:
        The new system, the equation's new values, and which of its priors' proposals were taken.
    """
    i, (traits, slots) = equation.trait, data["used"].shape
    other = jnp.arange(traits) != i
    density, variance, others_precision, gram, linear = _regression(priors, data, system, i)
    covariances = system.covariance[i] * other
    if priors.error.confounded:
        links = priors.error.link_precisions(covariances, equation.link_uniforms)
        equation = equation._replace(
            coefficients=jnp.concatenate([equation.coefficients, covariances]),
            precisions=jnp.hstack([equation.precisions, links]),
            log_odds=jnp.pad(equation.log_odds, (0, traits)),
        )

    values, drawn, taken, accepted = _propose(priors, density, equation, thresholds, traits)
    drawn = jnp.where(jnp.concatenate([data["used"][i], other])[: len(drawn)], drawn, 0)
    if priors.stable:
        accepted &= spectral_radius(system.edges.at[i].set(drawn[:traits])) < 1
    drawn = jnp.where(accepted, drawn, equation.coefficients)
    if priors.error.confounded:
        covariances = drawn[slots:]

    # Draw the conditional variance, and rebuild the covariance and its inverse from it.
    slopes = others_precision @ covariances
    squares = data["gram"][i, i] + drawn @ (gram @ drawn - 2 * linear)
    variance = priors.error.variance(
        variance, squares, slopes, equation.gamma, equation.variance_uniform
    )
    covariances = jnp.where(other, covariances, variance + slopes @ covariances)
    contrast = jnp.where(other, -slopes, 1)
    system = _with_equation(system, i, drawn[:slots], data)._replace(
        covariance=_with_row_and_column(system.covariance, i, covariances),
        precision=others_precision + jnp.outer(contrast, contrast) / variance,
    )
    return system, (jnp.where(accepted, values[:slots], equation.values), accepted & taken[:slots])


def _regression(priors: NetworkPriors, data: Data, system: _System, i: Array) -> _Regression:
    traits, slots = data["used"].shape
    other = jnp.arange(traits) != i
    column = system.precision[i]
    variance = 1 / column[i]
    others_precision = system.precision - variance * jnp.outer(column, column)
    others_precision *= jnp.outer(other, other)
    gram, linear = _products(priors, data, system, i, others_precision)
    slope = jnp.pad(-system.response[:, i] * other, (0, len(linear) - traits))
    density = EquationDensity(
        gram / variance, linear / variance, system.response[i, i], slope, data["n"]
    )
    if priors.error.confounded:
        prior = priors.error.precision(others_precision, variance) + jnp.diag(1.0 * ~other)
        density = density._replace(precision=density.precision + jnp.pad(prior, (slots, 0)))
    return _Regression(density, variance, others_precision, gram, linear)


def _products(
    priors: NetworkPriors, data: Data, system: _System, i: Array, others_precision: TraitMatrix
) -> tuple[Float[Array, "entry entry"], Float[Array, " entry"]]:
    """The regressors' sums of products with each other, and with trait i."""
    gram, linear = data["slot_grams"][i], data["slot_products"][i]
    if not priors.error.confounded:
        return gram, linear
    crossed = others_precision @ system.crossed[:, data["slots"][i]]
    shown = crossed * data["used"][i]
    whole = jnp.block(
        [[gram, shown.T], [shown, others_precision @ system.squares @ others_precision]]
    )
    return whole, jnp.concatenate([linear, crossed[:, i]])


def _propose(
    priors: NetworkPriors,
    density: EquationDensity,
    equation: _Equation,
    thresholds: Array,
    traits: int,
) -> tuple[ByEntry, ByEntry, Bool[Array, " entry"], Bool[Array, ""]]:
    """New values, their coefficients, which priors changed, and whether all this is accepted."""
    slots, width = len(equation.values), len(density.linear)
    if priors.edge.has_threshold:
        latent = equation.values[: len(thresholds)]
        values, drawn = thresholded_update(
            density, equation.precisions[0], latent, thresholds, equation.random
        )
        return values, drawn, jnp.zeros(width, bool), jnp.isfinite(drawn.sum())
    links = np.arange(slots, width if priors.error.has_links else slots)
    first = traits if priors.selects_instruments else slots - priors.candidates
    visited = np.concatenate([np.arange(traits), np.arange(first, slots), links])
    drawn, taken, accepted = collapsed_update(
        density, equation.precisions, equation.log_odds, visited, equation.random
    )
    return drawn, drawn, taken, accepted


def _with_equation(system: _System, i: Array, coefficients: BySlot, data: Data) -> _System:
    """The system with new coefficients in equation i, by the Sherman-Morrison formula."""
    traits, slots = len(system.edges), data["slots"][i]
    weights = (jnp.arange(len(slots)) == i) - coefficients
    crossed = system.crossed.at[i].set(weights @ data["gram"][slots])
    change = (coefficients[:traits] - system.edges[i]) @ system.response
    return system._replace(
        edges=system.edges.at[i].set(coefficients[:traits]),
        response=system.response + jnp.outer(system.response[:, i], change / (1 - change[i])),
        crossed=crossed,
        squares=_with_row_and_column(system.squares, i, crossed[:, slots] @ weights),
    )


def _with_row_and_column(
    matrix: TraitMatrix, i: Array, values: Float[Array, " trait"]
) -> TraitMatrix:
    """A symmetric matrix with a new row and column i."""
    here = jnp.arange(len(matrix)) == i
    return jnp.where(here[:, None], values, jnp.where(here, values[:, None], matrix))
