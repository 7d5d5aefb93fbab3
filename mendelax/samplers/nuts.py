"""The No-U-Turn sampler."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from mendelax.kernel.density import Density
from mendelax.kernel.sampler import Draws
from mendelax.kernel.settings import require
from mendelax.samplers.chains import SEGMENT
from mendelax.samplers.hamiltonian import Hamiltonian, Moved, Standardised, Step


class NUTS(Hamiltonian):
    """BlackJAX's NUTS, in coordinates that warm-up standardises.

    Lanes of a batch wait for each other's trajectories, so the first try caps their length, and
    only the lanes that then fail are run again with long ones.

    Attributes:
        chains: How many run side by side.
        warmup: Steps to discard from each chain.
        draws: Steps to keep from each.
        acceptance: The acceptance rate that the step size is tuned to.
        depth: A trajectory has at most 2^depth steps. By default 5, or 3 for a model of up to four
            parameters, which seven steps cross once it is standardised.
    """

    name: ClassVar[str] = "nuts"
    second_try: ClassVar = {"warmup": 1000, "draws": 2500, "acceptance": 0.97, "depth": 10}
    least_rows: ClassVar[int] = 256

    chains: int = 4
    warmup: int = 300
    draws: int = 1000
    acceptance: float = 0.8
    depth: int | None = None

    def __check_init__(self) -> None:
        require(self.depth is None or 1 <= self.depth <= 15, "nuts.depth must be from 1 to 15.")

    def sample(self, density: Density, key: Array) -> Draws:
        return self.run(density, key)

    def noise(self, key: Array, dimension: int) -> PyTree:
        return jax.random.split(key, SEGMENT)

    def transition(self, state: PyTree, density: Standardised, step: Step) -> Moved:
        import blackjax

        kernel, identity = blackjax.nuts.build_kernel(), jnp.ones(len(state.position))
        depth = self.depth or (3 if len(identity) <= 4 else 5)
        state, info = kernel(step.noise, state, density.log_prob, step.size, identity, depth)
        return Moved(state, info.acceptance_rate, info.is_divergent)
