"""The equations y = A y + B x + e as matrices, and the parts that make up their prior.

Every equation has a slot for each trait and for as many instruments as any trait has. The slots
that it does not use (its own trait, and padding) follow their prior and never meet the data, so
that all equations have one shape.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mendelax.kernel.data import Data
from mendelax.kernel.model import Parameters
from mendelax.plugins.network.rgm.coefficients import AbstractCoefficients, State
from mendelax.plugins.network.rgm.covariances import AbstractErrors

_SQUARINGS = 10


class Parts(NamedTuple):
    """The priors of a network. A parameter is called after its part, as in `edge_scale`.

    Attributes:
        selects: The instruments' prior decides which of them are in the model.
        stable: The prior is restricted to a spectral radius below one.
    """

    edge: AbstractCoefficients
    instrument: AbstractCoefficients
    error: AbstractErrors
    selects: bool
    stable: bool

    @property
    def by_name(self) -> dict[str, AbstractCoefficients | AbstractErrors]:
        return {"edge": self.edge, "instrument": self.instrument, "error": self.error}

    def coefficients(self, p: Parameters, data: Data) -> Array:
        """A beside each trait's own part of B: (trait, slot)."""
        effects = self.edge.effect(part(p, "edge")), self.instrument.effect(part(p, "instrument"))
        return jnp.where(data["used"], jnp.hstack(effects), 0)


def part(p: Parameters, name: str) -> State:
    """One part's parameters, under its own names for them."""
    prefix = f"{name}_"
    return {key.removeprefix(prefix): value for key, value in p.items() if key.startswith(prefix)}


def named(name: str, state: dict) -> dict:
    """The reverse of `part`."""
    return {f"{name}_{key}": value for key, value in state.items()}


def residual_weights(coefficients: Array, data: Data) -> Array:
    """[I - A, -B], which takes the traits and instruments to the errors."""
    traits, variables = len(coefficients), len(data["gram"])
    rows = jnp.arange(traits)[:, None]
    return jnp.eye(traits, variables).at[rows, data["slots"]].add(-coefficients)


def spectral_radius(edges: Array) -> Array:
    """By Gelfand's formula at the power 1,024, as a GPU has no general eigenvalue routine."""

    def square(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        power, log_radius = state
        size = jnp.maximum(jnp.abs(power).max(), 1e-100)
        return (power / size) @ (power / size), log_radius + jnp.log(size) * 0.5**step

    return jnp.exp(lax.fori_loop(0, _SQUARINGS + 1, square, (edges, jnp.zeros(())))[1])
