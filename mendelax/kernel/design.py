"""Simulation designs: settings, a generator, the truth, and how fits are judged against it."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import equinox as eqx
import numpy as np
from jax import Array

from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.metrics import Scores, accuracy, estimates
from mendelax.kernel.results import Results


class Replicate(eqx.Module):
    """One generated data set. Its shapes may not depend on the key.

    Attributes:
        columns: Arrays whose first axis runs over rows.
        truth: What the fits are judged against, by name.
        constants, pairwise: As in `Data`.
        keep: Marks the rows that exist, if their number varies.
    """

    columns: dict[str, Array]
    truth: dict[str, Any]
    constants: dict[str, Any] = eqx.field(default_factory=dict)
    pairwise: dict[str, Array] = eqx.field(default_factory=dict)
    keep: Array | None = None


@dataclass(frozen=True)
class Batch:
    """Replicates of one cell, in NumPy arrays. The first axis of each truth runs over them."""

    sets: DataSets
    truth: dict[str, np.ndarray]


class FitMethod(Protocol):
    """Fits a method to data sets as any command does, retrying those that fail their checks."""

    @property
    def engine(self) -> Engine:
        """For a design that runs a sampler itself."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """Those of the methods and samplers."""

    def __call__(
        self,
        method: Method,
        sets: DataSets,
        only: tuple[str, ...] | None = None,
        *,
        detail: bool = False,
        per_row: bool = False,
    ) -> Results: ...


class Design(eqx.Module):
    """One cell of a simulation study. Its fields are its settings. Only `generate` is required.

    Attributes:
        grid: The values to run of some settings. The cells are all their combinations.
        replicates: How many a cell gets by default.
        numbered: `Literal` settings that `generate` sees as the position of their value, so that
            their cells share a compilation.
        fitting_only: Settings that leave the data as they are. `generate` must not use them.
        precision, generator: As for a `Method`.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {}
    replicates: ClassVar[int] = 200
    numbered: ClassVar[tuple[str, ...]] = ()
    fitting_only: ClassVar[tuple[str, ...]] = ()
    precision: ClassVar[str] = "float64"
    generator: ClassVar[str] = "threefry2x32"

    @abstractmethod
    def generate(self, key: Array) -> Replicate:
        """Draw one replicate. Settings declared `float` are traced; the others are fixed."""

    def footprint(self) -> int:
        """Roughly how many rows, or other numbers, a replicate has. It sizes the chunks."""
        return 1024

    def completed(self) -> Self:
        """This cell with any settings that follow from others filled in."""
        return self

    def methods(self, registered: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        """The methods that take its data, whose columns and constants are named in `columns`.

        It may add methods of its own, and give others as instances with other defaults.
        """
        return {
            name: method
            for name, method in registered.items()
            if method.columns and set(method.columns) <= set(columns)
        }

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        """Which of them run when the user names none."""
        return list(accepted)

    def assess(self, name: str, method: Any, batch: Batch, fit: FitMethod) -> Scores:
        """Fit one method to some replicates, and keep a few numbers about each.

        By default, those are the estimates of the parameters that `truth` names.
        """
        wanted = {*method.columns, *method.optional_columns} or batch.sets.columns
        columns = {key: values for key, values in batch.sets.columns.items() if key in wanted}
        results = fit(method, replace(batch.sets, columns=columns or batch.sets.columns))
        return estimates(results, batch.truth)

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """Rows of metrics, from one method's scores on all the replicates that did not fail.

        Text and whole numbers label a row. `NAME_mcse` is the Monte Carlo error of `NAME`.
        """
        names = [key.removesuffix("_truth") for key in scores if key.endswith("_truth")]
        return [
            {"parameter": name}
            | accuracy(
                *(scores[f"{name}_{end}"] for end in ("estimate", "lower", "upper", "truth"))
            )
            for name in names
        ]

    def report_blocks(self, table: Any) -> Sequence[Any] | None:
        """Charts and text for the report, from the table of all cells, in place of the usual."""
        return None
