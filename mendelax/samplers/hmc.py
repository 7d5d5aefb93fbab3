"""Hamiltonian Monte Carlo with the same work in every transition."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, PyTree

from mendelax.kernel.density import Density
from mendelax.kernel.sampler import Draws
from mendelax.kernel.settings import require
from mendelax.samplers.chains import SEGMENT
from mendelax.samplers.hamiltonian import Hamiltonian, Moved, Standardised, Step

# Trajectories of one length would bring some directions back to where they began. So the step
# shrinks by a varying factor, down to this one. Multiples of the golden ratio spread it evenly.
_LEAST_FACTOR = 0.35
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# A trajectory of fixed length may end before its error has grown to the 1,000 that NUTS allows.
# At that bound, chains that never enter the neck of a funnel can pass every check.
_MOST_ENERGY_ERROR = 200
# Short trajectories wander in a heavy tail, which shows in squares long before it does in ranks.
_LEAST_SQUARES_ESS = 200
# Chains that have yet to find the far end of a heavy tail look better mixed than they are.
_LEAST_HEAVY_SQUARES_ESS = 1000
# The SD over the mean absolute deviation: 1.25 for a normal, and 1.57 for Student's t on 3 df.
_HEAVY_RATIO = 1.7
_BATCHES_PER_CHAIN = 10


class HMC(Hamiltonian):
    """HMC with a fixed number of steps, in coordinates that warm-up standardises.

    No lane of a batch waits for another, as it does under NUTS. A posterior that needs longer
    trajectories fails the checks, and is run again with more steps.

    Attributes:
        chains: How many run side by side.
        warmup: Transitions to discard from each chain.
        draws: Transitions to keep from each.
        acceptance: The acceptance rate that the step size is tuned to.
        steps: Leapfrog steps in a trajectory, for up to 20 parameters. Beyond that they grow with
            the fourth root of the number of parameters, as the step size shrinks.
        length: The longest trajectory. A normal posterior is crossed in a length of pi.
    """

    name: ClassVar[str] = "hmc"
    second_try: ClassVar = {
        "warmup": 600,
        "draws": 2000,
        "acceptance": 0.95,
        "steps": 32,
        "length": 8.0,
    }
    # Narrow batches cost it nothing, and the few fits that need a second try can fill one.
    least_rows: ClassVar[int] = 1024

    chains: int = 4
    warmup: int = 300
    draws: int = 1000
    acceptance: float = 0.85
    steps: int = 10
    length: float = 3.5

    def __check_init__(self) -> None:
        require(1 <= self.steps <= 1024, "hmc.steps must be from 1 to 1024.")
        require(self.length > 0, "hmc.length must be above 0.")

    def noise(self, key: Array, dimension: int) -> PyTree:
        momentum_key, chance_key = jax.random.split(key)
        momenta = jax.random.normal(momentum_key, (SEGMENT, dimension))
        return momenta, jax.random.uniform(chance_key, (SEGMENT,))

    def transition(self, state: PyTree, density: Standardised, step: Step) -> Moved:
        """Unlike BlackJAX's, it needs the density itself only at the end of a trajectory."""
        momentum, chance = step.noise
        steps = round(self.steps * max(len(momentum) / 20, 1) ** 0.25)
        # Lengths mean nothing until warm-up has found the posterior's scale.
        size = jnp.where(step.warming, step.size, jnp.minimum(step.size, self.length / steps))
        size *= 1 - (1 - _LEAST_FACTOR) * (step.number * _GOLDEN_RATIO % 1)

        def leap(_: Array, point: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            position, momentum, gradient = point
            momentum += size / 2 * gradient
            position += size * momentum
            gradient = density.gradient(position)
            return position, momentum + size / 2 * gradient, gradient

        start = state.position, momentum, state.logdensity_grad
        position, last, gradient = lax.fori_loop(0, steps, leap, start)
        log_prob = density.log_prob(position)
        error = state.logdensity - log_prob + (last**2 - momentum**2).sum() / 2
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        acceptance = jnp.exp(-jnp.maximum(error, 0))
        end = state._replace(position=position, logdensity=log_prob, logdensity_grad=gradient)
        state = jax.tree.map(partial(jnp.where, chance < acceptance), end, state)
        return Moved(state, acceptance, error > _MOST_ENERGY_ERROR)

    def sample(self, density: Density, key: Array) -> Draws:
        found = self.run(density, key)
        slow = _has_slow_tails(found.positions.reshape(self.chains, self.draws, -1))
        shared = [name for name, slot in density.space.slots.items() if not slot.per_row]
        failed = slow[density.space.indices(shared)].any() if shared else jnp.asarray(False)
        problem = {"[slow-tails] the tails were explored too slowly": failed}
        return replace(found, problems=found.problems | problem)


def _has_slow_tails(positions: Float[Array, "chain draw dimension"]) -> Bool[Array, " dimension"]:
    """Judge the effective sample size of each coordinate's variance, from the means of batches."""
    chains, draws, dimension = positions.shape
    size = draws // _BATCHES_PER_CHAIN
    deviations = jnp.abs(positions[:, : size * _BATCHES_PER_CHAIN] - positions.mean(axis=(0, 1)))
    squares = deviations**2
    means = squares.reshape(chains * _BATCHES_PER_CHAIN, size, dimension).mean(axis=1)
    ess = len(means) * squares.var(axis=(0, 1)) / means.var(axis=0, ddof=1)
    heavy = jnp.sqrt(means.mean(axis=0)) > _HEAVY_RATIO * deviations.mean(axis=(0, 1))
    return ess < jnp.where(heavy, _LEAST_HEAVY_SQUARES_ESS, _LEAST_SQUARES_ESS)
