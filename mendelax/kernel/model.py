"""Bayesian models: declared parameters and a likelihood."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jax import Array

from mendelax.kernel.data import Data, Row
from mendelax.kernel.method import Method


@dataclass(frozen=True)
class ExactBlock:
    """Parameters drawn from their exact conditional distribution.

    Attributes:
        draw: `(key, parameters, data)` to the new values, by name.
    """

    names: Sequence[str]
    draw: Callable[[Array, dict[str, Array], Data], dict[str, Array]]


@dataclass(frozen=True)
class KernelBlock:
    """Parameters moved by one step of a BlackJAX algorithm.

    Attributes:
        algorithm: Builds it from the conditional log density of these parameters, which takes
            them unconstrained, as one vector.
    """

    names: Sequence[str]
    algorithm: Callable[[Callable[[Array], Array]], Any]


GibbsBlock = ExactBlock | KernelBlock


Parameters = dict[str, Array]


class Starts(NamedTuple):
    """Places where the posterior may have a mode, stacked along the first axis.

    Attributes:
        spreads: Rough posterior SDs there, on the unconstrained scale (the log of a positive
            parameter). With them, modes are found without derivatives, which compiles faster.
    """

    values: Parameters
    spreads: Parameters | None = None


class Model(Method):
    """A Bayesian model. Define `parameters` and `log_likelihood`; the rest is optional.

    Attributes:
        point_estimate: The posterior "mean" or "median".
        described_draws: How many draws `describe_row` is averaged over.
    """

    point_estimate: ClassVar[str] = "mean"
    described_draws: ClassVar[int] = 256

    @abstractmethod
    def parameters(self, data: Data) -> dict[str, Any]:
        """A prior for each parameter, which also gives its shape and support.

        A prior is a distribution from `priors`, a `Flat`, a function from the earlier
        parameters to either, or a `PerRow` of any of these.
        """

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        """The log likelihood of one row, which also holds the data set's constants."""
        raise NotImplementedError

    def joint_log_likelihood(self, p: Parameters, data: Data) -> Array:
        """The whole log likelihood, in place of `log_likelihood`, if rows are not independent."""
        raise NotImplementedError

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        """Draw the observed columns of one row."""
        raise NotImplementedError

    def simulate_jointly(self, key: Array, p: Parameters, data: Data) -> dict[str, Array]:
        """Draw the observed columns whole, in place of `simulate`."""
        raise NotImplementedError

    def log_evidence(self, data: Data) -> Array:
        """The log marginal likelihood in closed form. It replaces a sampler's estimate."""
        raise NotImplementedError

    def starts(self, data: Data, key: Array) -> Starts | None:
        """Starting values. Without them, samplers start from draws of the prior."""
        return None

    def blocks(self) -> Sequence[GibbsBlock]:
        """Gibbs blocks, run in order. Parameters in no block are slice sampled."""
        return ()

    def derived(self, p: Parameters, data: Data) -> Parameters:
        """Functions of the parameters, which are summarised beside them."""
        return {}

    def describe_row(self, p: Parameters, row: Row) -> Row:
        """Conditional means for one row, which are averaged over the posterior.

        Give `NAME_sd` beside `NAME`, its conditional SD, to get its posterior SD too.
        """
        return {}

    def describe_jointly(self, p: Parameters, data: Data) -> dict[str, Array]:
        """The same for all rows at once, in place of `describe_row`."""
        raise NotImplementedError

    def assess(self, draws: Parameters, weights: Array, data: Data) -> dict[str, Array]:
        """Numbers about the whole fit, such as a DIC, from all its weighted draws."""
        return {}

    def cautions(self, summary: dict[str, dict[str, Array]], data: Data) -> dict[str, Array]:
        """By message, whether a correctly sampled posterior still needs a word in its status."""
        return {}

    def preferred_sampler(self) -> eqx.Module | str | None:
        """What `auto` tries first: a `Sampler`, or its name."""
        return None

    def for_calibration(self) -> "Model":
        """This model with proper priors that do not depend on the observed values."""
        return self


def defines(model: Model, hook: str) -> bool:
    """Whether the model has its own version of an optional method."""
    return getattr(type(model), hook) is not getattr(Model, hook)
