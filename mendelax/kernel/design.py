"""Simulation designs: settings, a generator, the truth, and how fits are judged against it."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import equinox as eqx
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, PyTree, Shaped

from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.metrics import Scores, accuracy, estimates
from mendelax.kernel.results import Results

if TYPE_CHECKING:
    import polars as pl


class Replicate(eqx.Module):
    """One generated data set. Its shapes may not depend on the key.

    Attributes:
        columns: Arrays whose first axis runs over rows.
        truth: What the fits are judged against, by name.
        constants: Arrays that belong to the whole set.
        pairwise: Row-by-row matrices.
        keep: Marks the rows that exist, if their number varies.
    """

    columns: dict[str, Shaped[Array, "row ..."]]
    truth: dict[str, PyTree[ArrayLike]]
    constants: dict[str, PyTree[ArrayLike]] = eqx.field(default_factory=dict)
    pairwise: dict[str, Float[Array, "row row"]] = eqx.field(default_factory=dict)
    keep: Bool[Array, " row"] | None = None


@dataclass(frozen=True)
class Batch:
    """Replicates of one cell, in NumPy arrays. The first axis of each truth runs over them."""

    sets: DataSets
    truth: dict[str, Shaped[np.ndarray, "replicate ..."]]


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
    ) -> Results:
        """Fit every data set.

        Args:
            method: A model or an estimator.
            sets: The data.
            only: The parameters to summarise, if not all.
            detail: Keep each fit's draws or curves.
            per_row: Compute the results for each row.
        """


class Design(eqx.Module):
    """One cell of a simulation study. Its fields are its settings. Only `generate` is required.

    Attributes:
        grid: The values to run of some settings. The cells are all their combinations.
        replicates: How many a cell gets by default.
        numbered: `Literal` settings that `generate` sees as the position of their value, so that
            their cells share a compilation.
        fitting_only: Settings that leave the data as they are. `generate` must not use them.
        precision: As for a `Method`.
        generator: As for a `Method`.
    """

    grid: ClassVar[dict[str, tuple[object, ...]]] = {}
    replicates: ClassVar[int] = 200
    numbered: ClassVar[tuple[str, ...]] = ()
    fitting_only: ClassVar[tuple[str, ...]] = ()
    precision: ClassVar[str] = "float64"
    generator: ClassVar[str] = "threefry2x32"

    @abstractmethod
    def generate(self, key: Array) -> Replicate:
        """Draw one replicate. Settings declared `float` are traced; the others are fixed.

        Args:
            key: The source of all its random numbers.

        Returns:
            The data, and the truth behind them.
        """

    def footprint(self) -> int:
        """Roughly how many rows, or other numbers, a replicate has. It sizes the chunks."""
        return 1024

    def completed(self) -> Self:
        """This cell with any settings that follow from others filled in."""
        return self

    def methods(self, registered: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        """Say which methods take its data.

        Args:
            registered: Every model and estimator, by name.
            columns: The names of a replicate's columns and constants.

        Returns:
            Methods by name. It may add some of its own, and give others as instances with other
            defaults.
        """
        return {
            name: method
            for name, method in registered.items()
            if method.columns and set(method.columns) <= set(columns)
        }

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        """Say which methods run when the user names none.

        Args:
            accepted: What `methods` returned.

        Returns:
            Some of their names. By default, all.
        """
        return list(accepted)

    def assess(self, name: str, method: Method, batch: Batch, fit: FitMethod) -> Scores:
        """Fit one method to some replicates, and keep a few numbers about each.

        Args:
            name: The method's name.
            method: The method, with the user's settings.
            batch: The replicates' data sets and truths.
            fit: Runs a method on data sets.

        Returns:
            By default, the estimates of the parameters that `truth` names.
        """
        wanted = {*method.columns, *method.optional_columns} or batch.sets.columns
        columns = {key: values for key, values in batch.sets.columns.items() if key in wanted}
        results = fit(method, replace(batch.sets, columns=columns or batch.sets.columns))
        return estimates(results, batch.truth)

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """Turn one method's scores in one cell into rows of the results.

        Args:
            scores: The values from `assess`, for all the replicates that did not fail.

        Returns:
            Rows of metrics. Text and whole numbers label a row, and `NAME_mcse` is the Monte Carlo
            error of `NAME`.
        """
        names = [key.removesuffix("_truth") for key in scores if key.endswith("_truth")]
        return [
            {"parameter": name}
            | accuracy(
                *(scores[f"{name}_{end}"] for end in ("estimate", "lower", "upper", "truth"))
            )
            for name in names
        ]

    def report_blocks(self, table: "pl.DataFrame") -> Sequence[Any] | None:
        """Replace the usual charts and text of the report.

        Args:
            table: The results of all the cells.

        Returns:
            Blocks of a page, or None for the usual ones.
        """
        return None
