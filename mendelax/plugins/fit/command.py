"""The `fit` command, and `fit_many` for Python. Light to import, for `--help`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from mendelax.errors import InputError
from mendelax.options import TableSource, argument, option
from mendelax.runtime.command import command
from mendelax.runtime.options import RunOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from mendelax.genetics.instruments import Instruments
    from mendelax.kernel.method import Method
    from mendelax.plugins.fit.posterior import Posteriors
    from mendelax.runtime.run import Run

DataSource = Union[TableSource, "Instruments", "ArrayLike"]


class _ModelOptions(RunOptions):
    model: Union[str, "Method", type["Method"]] = argument(
        "a name from `mendelax plugins`, or in Python also a class or an instance", metavar="MODEL"
    )
    keep_draws: bool = option(
        "keep the draws of every fit, and write them to draws.tsv", default=False
    )


class FitOptions(_ModelOptions):
    """One table, which may hold several groups."""

    data: DataSource = argument(
        "a table with the model's columns; in Python also a dict of arrays or `Instruments`",
        metavar="TABLE",
        role="input",
    )
    by: str | None = option("one fit for each value of this column", default=None, metavar="COL")


class FitManyOptions(_ModelOptions):
    """Separate data sets."""

    data_sets: Iterable[DataSource] = argument(
        "each as `fit` takes it; they may differ in length", role="circumstance"
    )

    def __check__(self) -> None:
        if isinstance(self.data_sets, str | Path | Mapping) or hasattr(self.data_sets, "columns"):
            raise InputError(
                "fit_many takes a list of data sets. To split one table, use fit(by=...)."
            )


@command(FitOptions)
def fit(options: FitOptions, run: "Run") -> Any:
    """Fit any registered model to a table, or to each group of its rows.

    Returns:
        A `Posterior`, or with `by`, the `Posteriors` of the groups.
    """
    from mendelax.plugins.fit.analysis import fit_table

    return fit_table(run, options.model, options.data, options.by, options.keep_draws)


@command(FitManyOptions)
def fit_many(options: FitManyOptions, run: "Run") -> "Posteriors":
    """Fit a model to each of several data sets, in one batch.

    Returns:
        The fits, in the order of the data sets.
    """
    from mendelax.plugins.fit.analysis import fit_separately

    # Its results are saved and loaded as those of `fit`.
    run.command = "fit"
    return fit_separately(run, options.model, list(options.data_sets), options.keep_draws)
