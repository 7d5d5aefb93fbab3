"""Where a chain starts: scattered around the two-stage least squares estimate."""

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.kernel.data import Data
from mendelax.kernel.model import Parameters
from mendelax.plugins.network.rgm.algebra import colour, whiten
from mendelax.plugins.network.rgm.system import (
    Parts,
    named,
    residual_weights,
    spectral_radius,
)

# In standard errors, so that chains that agree have forgotten where they began.
_SCATTER = 2.0
_STABLE_RADIUS = 0.9


def start(parts: Parts, data: Data, key: Array) -> Parameters:
    """One starting point. It is stable unless the instruments say otherwise."""
    traits, slots = data["used"].shape
    keys = jax.random.split(key, 3)
    normals = jax.random.normal(keys[0], (2, traits, slots))
    explained, used = _first_stage(parts, data, normals[0, :, traits:])
    centre, scatter = jax.vmap(_second_stage, in_axes=(None, 0, 0, 0, 0))(
        explained, jnp.arange(traits), data["slots"], used, normals[1]
    )
    drawn = centre + _SCATTER * scatter
    radii = jax.vmap(spectral_radius)(jnp.stack([centre, drawn])[:, :, :traits])
    shrink = (parts.stable | (radii[0] < 1)) & (radii[1] > _STABLE_RADIUS)
    drawn *= jnp.where(shrink & (jnp.arange(slots) < traits), _STABLE_RADIUS / radii[1], 1)
    p = named("edge", parts.edge.start(drawn[:, :traits], jnp.asarray(0.1), keys[1]))
    p |= named("instrument", parts.instrument.start(drawn[:, traits:], data["n"] ** -0.5, keys[2]))
    weights = residual_weights(parts.coefficients(p, data), data)
    covariance = weights @ data["gram"] @ weights.T / data["n"]
    return p | named("error", parts.error.state(covariance, jnp.full_like(covariance, 0.5)))


def _first_stage(parts: Parts, data: Data, normals: Array) -> tuple[Array, Array]:
    """The sums of products of what the instruments explain, and the slots to start with.

    Selected instruments start on the trait that they move most. Of the mirrored solutions, that
    is the one whose effects fade along each path.
    """
    gram, used, traits = data["gram"], data["used"], len(normals)
    if len(gram) == traits:
        return jnp.zeros_like(gram), used
    slopes = colour(*whiten(gram[traits:, traits:] + jnp.eye(len(gram) - traits), gram[traits:]))
    if parts.selects:
        rows, own = jnp.arange(traits)[:, None], jnp.maximum(data["own"], 0)
        sizes = jnp.abs(slopes[own, rows] + normals * data["n"] ** -0.5) * used[:, traits:]
        largest = jnp.zeros(len(slopes)).at[own].max(sizes)
        used = used & jnp.hstack([used[:, :traits], sizes >= largest[own]])
    return gram[:, traits:] @ slopes, used


def _second_stage(
    explained: Array, trait: Array, slots: Array, used: Array, normals: Array
) -> tuple[Array, Array]:
    """One equation's estimate and an error of its size. A ridge holds what is not identified."""
    precision = explained[slots][:, slots] * jnp.outer(used, used) + 4 * jnp.eye(len(slots))
    factor, white = whiten(precision, explained[trait, slots] * used)
    centre, error = colour(factor, jnp.column_stack([white, normals])).T
    return centre, error * used
