"""The `network` command. Light to import, for `--help`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Union

from mendelax.errors import InputError
from mendelax.options import FilePath, Frame, TableSource, argument, option
from mendelax.runtime.command import command
from mendelax.runtime.options import RunOptions

if TYPE_CHECKING:
    import numpy as np

    from mendelax.plugins.network.graphs import Motif
    from mendelax.plugins.network.result import NetworkResult
    from mendelax.runtime.run import Run

_ROLES = ("traits", "instruments", "covariates")
# In Python these also take lists, which would otherwise make them repeatable.
_ONE_VALUE = {"action": None}

Variables = Union[str, Sequence[str], "np.ndarray", Frame, None]


class NetworkOptions(RunOptions):
    """The options of `network`."""

    cohort: Union[TableSource, "np.ndarray", None] = argument(
        "a table with a row per person", default=None, metavar="COHORT", role="input"
    )
    traits: Variables = option(
        "its columns that form the network; in Python with no cohort, an array or a frame",
        default=None,
        metavar="A,B",
        cli=_ONE_VALUE,
    )
    instruments: Variables = option(
        "its genotypes or genetic scores, likewise", default=None, metavar="C,D", cli=_ONE_VALUE
    )
    covariates: Variables = option(
        "its numeric covariates, likewise", default=None, metavar="E,F", cli=_ONE_VALUE
    )
    moments: FilePath | Mapping[str, object] | None = option(
        "second moments or marginal regressions, in place of a cohort",
        default=None,
        metavar="F.json",
        role="input",
    )
    map: Union[TableSource, "np.ndarray", Sequence[Sequence[int]], None] = option(
        "the columns `trait` and `instrument`, or a matrix of 0 and 1 with a row per trait; "
        "without a map, instruments are selected",
        default=None,
        metavar="F",
        role="input",
        cli=_ONE_VALUE,
    )
    motifs: Union[str, "np.ndarray", Sequence["Motif"], None] = option(
        "report the probability that all these edges are present; may be repeated",
        default=None,
        metavar="'A>B>C'",
        flag="--motif",
    )
    rebuild: Literal["corrected", "published"] = option(
        "how to rebuild the traits' covariances from marginal regressions", default="corrected"
    )

    def __check__(self) -> None:
        individual = any(each is not None for each in (self.cohort, *self.roles.values()))
        if individual == (self.moments is not None):
            raise InputError(
                "Give either a cohort with --traits and --instruments, or --moments.", "bad-option"
            )

    @property
    def roles(self) -> dict[str, Variables]:
        """The traits, the instruments and the covariates, by those names."""
        return {role: getattr(self, role) for role in _ROLES}

    def changed(self) -> dict[str, object]:
        """Roles that hold people's values are left out: they are inputs, not for the record."""
        return {k: v for k, v in super().changed().items() if k not in self.roles_with_values}

    @property
    def roles_with_values(self) -> dict[str, Variables]:
        """The roles that were given as arrays or frames, and not as names."""
        names_columns = self.cohort is not None and not hasattr(self.cohort, "dtype")
        return {} if names_columns else self.roles


@command(NetworkOptions)
def network(options: NetworkOptions, run: "Run") -> "NetworkResult":
    """Infer a causal network between traits, with feedback loops and hidden confounding.

    Its settings are the priors of the model `network`, and the lengths of the chains.

    Returns:
        The direct effect of every trait on every other, with total effects, diagnostics and draws.
    """
    from mendelax.plugins.network import analysis

    for role, values in options.roles_with_values.items():
        run.inputs.add(role, values)
    data, stored = analysis.load(
        options.cohort, options.roles, options.moments, options.map, options.rebuild, run
    )
    return analysis.analyse(data, stored, options.motifs, options.rebuild, run)
