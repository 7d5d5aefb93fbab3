"""Simulation designs: settings, a generator, the truth, and how fits are judged against it."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import equinox as eqx
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, PyTree, Shaped

from mendelax.findings import OK
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.method import Method
from mendelax.kernel.results import Results, element_name
from mendelax.kernel.sampler import Sampler

if TYPE_CHECKING:
    import polars as pl


ERROR = "_mcse"
INTERVAL = ("estimate", "se", "lower", "upper")


@dataclass(frozen=True)
class Scores:
    """One method on some replicates. The first axis of every array runs over them.

    Attributes:
        values: Numbers by name. They are kept for a whole cell, so keep few.
        status: "ok", or why the fit cannot be trusted.
        failed: There is no estimate. Such replicates are counted, and are not summarised.
    """

    values: dict[str, Shaped[np.ndarray, "replicate ..."]]
    status: Shaped[np.ndarray, " replicate"]
    failed: Bool[np.ndarray, " replicate"]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """End to end. A part in which every fit failed may lack values."""
        shapes = {name: np.shape(v)[1:] for part in parts for name, v in part.values.items()}

        def filled(part: Scores, name: str) -> np.ndarray:
            blank = np.broadcast_to(np.nan, (len(part.status), *shapes[name]))
            return part.values.get(name, blank)

        return cls(
            {name: np.concatenate([filled(part, name) for part in parts]) for name in shapes},
            np.concatenate([part.status for part in parts]),
            np.concatenate([part.failed for part in parts]),
        )

    @property
    def flagged(self) -> Bool[np.ndarray, " replicate"]:
        """There is an estimate, with a bad status. Such replicates stay in the summaries."""
        return ~self.failed & (self.status != OK)


def estimates(results: Results, truth: Mapping[str, np.ndarray]) -> Scores:
    """Score fits by their estimates.

    Args:
        results: One fit for each replicate.
        truth: By parameter, its true value in each.

    Returns:
        `NAME_estimate`, `_se`, `_lower`, `_upper` and `_truth` for each element of each parameter.
    """
    values: dict[str, np.ndarray] = {}
    for name in (name for name in truth if name in results.summary):
        parts = {part: results.summary[name][part] for part in INTERVAL} | {"truth": truth[name]}
        for index in np.ndindex(truth[name].shape[1:]):
            label = element_name(name, index)
            values |= {f"{label}_{part}": each[:, *index] for part, each in parts.items()}
    found = [each for name, each in values.items() if name.endswith("_estimate")]
    finite = np.isfinite(found or [np.full(len(results.status), np.nan)])
    return Scores(values, results.status, np.asarray(~finite.all(axis=0)))


def average(name: str, values: Shaped[np.ndarray, " replicate"]) -> dict[str, float]:
    """The mean of one number per replicate, or the share that are true.

    Args:
        name: What to call it.
        values: The numbers.

    Returns:
        `NAME`, and its Monte Carlo error `NAME_mcse`.
    """
    return {name: float(np.mean(values)), name + ERROR: _spread(values) / len(values) ** 0.5}


def accuracy(
    estimate: Float[np.ndarray, " replicate"],
    lower: Float[np.ndarray, " replicate"],
    upper: Float[np.ndarray, " replicate"],
    truth: Float[np.ndarray, " replicate"],
) -> dict[str, float]:
    """Judge one parameter's estimates and intervals against the truth.

    Args:
        estimate: The estimates.
        lower: The intervals' lower ends. A missing interval covers nothing.
        upper: Their upper ends.
        truth: The true values.

    Returns:
        `mean`, `sd`, `rmse`, `coverage`, `rejection` of zero and `bias`, each with its `_mcse`.
    """
    # These errors use the fourth moment: robust estimators are far from normal.
    variance_error = _spread((estimate - estimate.mean()) ** 2) / len(estimate) ** 0.5
    squared = average("", (estimate - truth) ** 2)
    return (
        average("mean", estimate)
        | _root("sd", _spread(estimate) ** 2, variance_error)
        | _root("rmse", squared[""], squared[ERROR])
        | average("coverage", (lower <= truth) & (truth <= upper))
        | average("rejection", (lower > 0) | (upper < 0))
        | average("bias", estimate - truth)
    )


def _root(name: str, square: float, error: float) -> dict[str, float]:
    return {name: square**0.5, name + ERROR: error / (2 * square**0.5) if square else 0.0}


def _spread(values: np.ndarray) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else float("nan")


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
class ReplicateBatch:
    """Replicates of one cell, in NumPy arrays. The first axis of each truth runs over them."""

    sets: DataSets
    truth: dict[str, Shaped[np.ndarray, "replicate ..."]]

    @cached_property
    def on_host(self) -> Self:
        """With any columns that were left on a GPU fetched, for code that reads their values."""
        return replace(self, sets=self.sets.on_host())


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

    def assess(self, name: str, method: Any, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        """Fit one method to some replicates, and keep a few numbers about each.

        Args:
            name: The method's name.
            method: The method, with the user's settings.
            batch: The replicates' data sets and truths.
            fit: Runs a method on data sets.

        Returns:
            By default, the estimates of the parameters that `truth` names.
        """
        wanted = {*method.columns, *method.optional_columns, *method.groups}
        wanted |= set() if method.columns else batch.sets.columns.keys()
        columns = {key: values for key, values in batch.sets.columns.items() if key in wanted}
        results = fit(method, replace(batch.sets, columns=columns or batch.sets.columns))
        return estimates(results, batch.truth)

    def own_samplers(self) -> Sequence[Sampler]:
        """Those that `assess` runs by itself, so that the user's settings for them are accepted."""
        return ()

    def needs_host_data(self, method: Any) -> bool:
        """Whether `assess` may read the columns' values. If not, they can stay on a GPU.

        Args:
            method: The one to be assessed.
        """
        return True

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
