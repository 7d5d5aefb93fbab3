"""What the Hamiltonian samplers share: tuning a step size, and counting divergences."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from mendelax.kernel.density import Density
from mendelax.kernel.sampler import Draws, Sampler
from mendelax.kernel.settings import require
from mendelax.kernel.space import Position
from mendelax.samplers.chains import SEGMENT, Phase, Segment, check_lengths, run_chains
from mendelax.samplers.modes import AffineMap

# BlackJAX's functions that start, update and finish the tuning of a step size.
_Adaptation = tuple[Callable, Callable, Callable]


class Step(NamedTuple):
    """What one transition is told.

    Attributes:
        size: The tuned step size, in standard coordinates.
        number: Counts the transitions of its segment.
        warming: Whether its draw will be discarded.
        noise: Its share of what `Hamiltonian.noise` drew.
    """

    size: Float[Array, ""]
    number: Int[Array, ""]
    warming: Bool[Array, ""]
    noise: PyTree


class Moved(NamedTuple):
    """The outcome of one transition. `state` is BlackJAX's, for HMC."""

    state: PyTree
    acceptance: Float[Array, ""]
    diverged: Bool[Array, ""]


class Standardised:
    """A density in the standard coordinates of a frame."""

    def __init__(self, density: Density, frame: AffineMap) -> None:
        self._density, self._frame = density, frame
        # XLA multiplies by a transposed matrix four times as slowly, so this is done just once.
        self._transposed = frame.factor.T
        self._times = jnp.matmul if frame.is_dense else jnp.multiply

    def log_prob(self, standard: Position) -> Float[Array, ""]:
        """The log density, up to a constant."""
        return self._density.log_prob(self._place(standard))

    def gradient(self, standard: Position) -> Position:
        """That of `log_prob`."""
        slope = jax.grad(self._density.log_prob)(self._place(standard))
        return self._times(slope, self._frame.factor)

    def _place(self, standard: Position) -> Position:
        return self._frame.centre + self._times(standard, self._transposed)


class Hamiltonian(Sampler):
    """Chains of one kind of transition, in coordinates that warm-up standardises.

    Attributes:
        second_try: The least value of each option for a fit that has failed its checks.
        least_rows: A smaller data set is batched as if it had this many.
    """

    second_try: eqx.AbstractClassVar[dict[str, Any]]
    least_rows: eqx.AbstractClassVar[int]

    chains: eqx.AbstractVar[int]
    warmup: eqx.AbstractVar[int]
    draws: eqx.AbstractVar[int]
    acceptance: eqx.AbstractVar[float]

    def __check_init__(self) -> None:
        check_lengths(self.name, self.chains, self.warmup, self.draws)
        require(0 < self.acceptance < 1, f"{self.name}.acceptance must lie between 0 and 1.")

    @abstractmethod
    def noise(self, key: Array, dimension: int) -> PyTree:
        """The randomness of `SEGMENT` transitions, which is cheaper to draw all at once."""

    @abstractmethod
    def transition(self, state: PyTree, density: Standardised, step: Step) -> Moved:
        """Move one chain once."""

    def footprint(self, rows: int) -> int:
        return self.chains * max(rows, self.least_rows)

    def harder(self) -> tuple[Sampler, ...]:
        raised = {name: max(getattr(self, name) or 0, x) for name, x in self.second_try.items()}
        return (replace(self, **raised),)

    def run(self, density: Density, key: Array) -> Draws:
        """The chains' draws, which have a problem if any of their transitions diverged."""
        from blackjax.adaptation.step_size import dual_averaging_adaptation

        adaptation = dual_averaging_adaptation(self.acceptance)
        advance = partial(self._advance, density, adaptation)
        tuning = _restarted(adaptation, jnp.asarray(density.dimension**-0.25 / 2))
        found = run_chains(advance, density, key, tuning, self.chains, self.warmup, self.draws)
        problem = {"[divergences] divergent transitions": found.statistics["divergences"] > 0}
        return replace(found, problems=problem | found.problems)

    def _advance(
        self,
        density: Density,
        adaptation: _Adaptation,
        key: Array,
        position: Position,
        frame: AffineMap,
        tuning: PyTree,
        phase: Phase,
    ) -> Segment:
        import blackjax

        standardised = Standardised(density, frame)

        def move(carry: tuple, plan: tuple[Array, PyTree]) -> tuple[tuple, tuple]:
            (state, tuning), (index, noise) = carry, plan
            log_size = jnp.where(phase.warming, tuning.log_step_size, tuning.log_step_size_avg)
            step = Step(jnp.exp(log_size), index, phase.warming, noise)
            state, acceptance, diverged = self.transition(state, standardised, step)
            tuned = adaptation[1](tuning, jnp.nan_to_num(acceptance))
            tuning = jax.tree.map(partial(jnp.where, phase.warming), tuned, tuning)
            return (state, tuning), (state.position, diverged)

        restarted = _restarted(adaptation, jnp.exp(tuning.log_step_size_avg))
        tuning = jax.tree.map(partial(jnp.where, phase.restart), restarted, tuning)
        state = blackjax.hmc.init(frame.standardise(position), standardised.log_prob)
        plans = jnp.arange(SEGMENT), self.noise(key, density.dimension)
        (_, tuning), (visited, diverged) = lax.scan(move, (state, tuning), plans)
        return Segment(frame.place(visited), tuning, {"divergences": diverged.sum()})


def _restarted(adaptation: _Adaptation, step_size: Array) -> PyTree:
    return jax.tree.map(jnp.asarray, adaptation[0](step_size))
