"""The unit of work that the engine batches."""

from abc import abstractmethod
from typing import Any, NamedTuple, TypedDict

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from mendelax.kernel.data import Data
from mendelax.kernel.method import Method


class Output(TypedDict):
    """What one lane returns. Only plain dicts and arrays, so that its program can be stored.

    Attributes:
        summary: By parameter, then by statistic (`estimate`, `se`, ...).
        row_summary: The same for parameters with a value per row.
        statistics: Numbers about the whole fit.
        per_row: Arrays whose first axis runs over rows.
        detail: Bulky arrays such as draws and curves.
        problems: By "[code] message", whether it applies. A harder try may mend these.
        cautions: The same, for what no further try can mend.
    """

    summary: dict[str, dict[str, Any]]
    row_summary: dict[str, dict[str, Any]]
    statistics: dict[str, Any]
    per_row: dict[str, Any]
    detail: dict[str, Any]
    problems: dict[str, Any]
    cautions: dict[str, Any]


class Buckets(NamedTuple):
    """The sizes that data sets are padded to: `smallest` times a power of `growth`.

    Attributes:
        tight_padding: Shrink each bucket towards its largest set, and so compile more often.
        shared: The least size for sets that a CPU fits one at a time. None if the engine
            must not raise it.
    """

    smallest: int
    growth: int
    tight_padding: bool = False
    shared: int | None = None


class Task(eqx.Module):
    """A pure function from one data set and a key to an `Output`.

    The engine traces it once for each shape, and runs it on many data sets at a time.

    Attributes:
        method: The model or estimator, which says what columns and precision it needs.
    """

    method: eqx.AbstractVar[Method]

    @abstractmethod
    def __call__(self, data: Data, key: Array) -> Output:
        """Fit one padded data set, with `key` as the source of all random numbers."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What users are told produced a result."""

    @property
    @abstractmethod
    def buckets(self) -> Buckets:
        """The sizes that its data sets are padded to. Each is compiled separately."""

    @abstractmethod
    def footprint(self, rows: int) -> int:
        """Roughly how many numbers the widest step of one lane works on."""

    def fetch(self, made: PyTree) -> PyTree:
        """Bring what its program made of a chunk to the host, as NumPy arrays."""
        return jax.tree.map(np.asarray, made)

    @abstractmethod
    def finish(self, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Complete one parameter's summary on the host, where tiny p-values do not underflow.

        Args:
            summary: By statistic, arrays whose first axis runs over lanes.

        Returns:
            The statistics that users see.
        """
