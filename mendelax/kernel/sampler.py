"""The interface of samplers, and what they take and return.

A sampler works in one of two ways, or in both:

- `sample` is traced, and makes a fixed number of draws from one density. The engine batches it.
- `run_chains` is ordinary Python. It calls the engine as often as it needs, and so can go on until
  its chains have converged. It suits one model with thousands of parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import equinox as eqx
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

from mendelax.errors import InputError
from mendelax.kernel.data import DataSets
from mendelax.kernel.density import Density
from mendelax.kernel.engine import Engine
from mendelax.kernel.model import Model

ChainDraws = dict[str, Shaped[np.ndarray, "chain draw ..."]]


class Target(Protocol):
    """What tempering needs of a density.

    `Density` is one. A sampler that integrates some parameters out can define another over the
    rest, and hand it to `SMC.sample`.
    """

    @property
    def dimension(self) -> int:
        """The length of a position."""

    def draw_reference(self, key: Array) -> Float[Array, " dimension"]:
        """One draw from the normalised distribution at which tempering starts."""

    def log_probs(
        self, positions: Float[Array, "draw dimension"]
    ) -> tuple[Float[Array, " draw"], Float[Array, " draw"]]:
        """The unnormalised log density, and the log density of that reference distribution."""


class Draws(eqx.Module):
    """Weighted draws from a posterior.

    Attributes:
        positions: Unconstrained. Chains lie one after another.
        weights: They sum to one.
        statistics: Diagnostics by name, and `log_evidence` if the sampler estimates it.
        problems: By message, whether one of the sampler's own checks failed.
        chains: How many Markov chains the draws form; zero if they form none.
        families: Draws with the same number here share an ancestor. None if all are independent.
        mode: The position to report as the estimate, for samplers that maximise.
    """

    positions: Float[Array, "draw dimension"]
    weights: Float[Array, " draw"]
    statistics: dict[str, Array]
    problems: dict[str, Bool[Array, ""]]
    chains: int = eqx.field(static=True, default=0)
    families: Int[Array, " draw"] | None = None
    mode: Float[Array, " dimension"] | None = None


class Convergence(NamedTuple):
    """How well chains have mixed, at the worst of the quantities that were checked."""

    least_ess: float
    worst_rhat: float
    largest_mcse: float


@dataclass(frozen=True)
class Chains:
    """What `Sampler.run_chains` returns.

    Attributes:
        draws: The model's `derived` quantities. Each data set's chains lie side by side.
        moved: By parameter, the share of the last sweeps that changed each element.
        convergence: Of these draws.
        sweeps: Per chain, warm-up included.
    """

    draws: ChainDraws
    moved: dict[str, Float[np.ndarray, "..."]]
    convergence: Convergence
    sweeps: int


class Sampler(eqx.Module):
    """A way to draw from a posterior. Its fields are its options, which `--set` can change.

    Define `sample`, `run_chains` or both. The hook `mendelax_samplers` offers it to every model,
    and `Model.preferred_sampler` to one.

    Attributes:
        name: What `--sampler` calls it, and the prefix of its settings.
        skips_padding: Nearly all its work goes through `Density.log_probs`.
        moves_integers: It can sample discrete parameters.
    """

    name: eqx.AbstractClassVar[str]
    skips_padding: ClassVar[bool] = False
    moves_integers: ClassVar[bool] = False

    def sample(self, density: Density, key: Array) -> Draws:
        """Draw from one data set's posterior. This is traced, so its shapes must be fixed.

        Args:
            density: The log posterior over one unconstrained vector, with its model and data.
            key: The source of all its random numbers.

        Returns:
            The draws, and the sampler's own checks.
        """
        raise InputError(
            f"The sampler {self.name} cannot fit data sets in batches. Choose auto.", "bad-sampler"
        )

    def run_chains(
        self,
        model: Model,
        sets: Sequence[DataSets],
        engine: Engine,
        judge: Callable[[ChainDraws], Convergence],
    ) -> Chains:
        """Run Markov chains until they have converged, or the sampler gives up.

        Args:
            model: It is specialised to the data already.
            sets: Single data sets of one shape. Each gets the same number of chains.
            engine: Runs whatever is traced, and holds the seed.
            judge: Says how well the draws so far have mixed.

        Returns:
            The draws after warm-up, with what `judge` said of them.
        """
        raise InputError(
            f"The sampler {self.name} cannot extend its chains until they converge, which this "
            "analysis needs. Choose auto.",
            "bad-sampler",
        )

    def footprint(self, rows: int) -> int:
        """Roughly how many numbers the widest step of `sample` works on. It sizes the batches."""
        return rows

    def harder(self) -> "tuple[Sampler, ...]":
        """Slower settings of the same sampler, to try in turn on fits that fail their checks."""
        return ()

    def stand_in_for(self, name: str) -> "Sampler | None":
        """What to run when a model prefers this sampler and the user asks for another by name.

        Args:
            name: The value of `--sampler`.

        Returns:
            The model's own version of that sampler, or None to use the registered one.
        """
        return self if name == self.name else None
