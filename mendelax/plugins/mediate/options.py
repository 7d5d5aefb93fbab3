"""The options of `mediate`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Union

from mendelax.errors import InputError
from mendelax.io.gwas.options import SHARE, Columns, OneWayOptions, TraitType
from mendelax.options import Options, TableSource, argument, flag, listed_values, option
from mendelax.runtime.options import RunOptions
from mendelax.text_lists import numbers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from mendelax.genetics.instruments import Instruments
    from mendelax.kernel.method import Method

DEFAULT_METHOD = "mixture"


class MediatorFileOptions(Options):
    """What to assume of the mediators' files, where they do not say."""

    heading = "reading the mediators' files (give an option once for all, or once for each)"

    mediator_format: str | Sequence[str | None] | None = option(
        "as --exposure-format", default=None, metavar="NAME"
    )
    mediator_columns: Columns | Sequence[Columns | None] | None = option(
        "as --exposure-columns", default=None, metavar="ROLE=COLUMN,..."
    )
    mediator_trait: str | Sequence[str | None] | None = option(
        "as --exposure-trait", default=None, metavar="NAME"
    )
    mediator_type: TraitType | Sequence[TraitType | None] | None = option(
        "as --exposure-type", default=None
    )
    mediator_build: str | Sequence[str | None] | None = option(
        "as --exposure-build", default=None, metavar="BUILD"
    )
    mediator_n: float | Sequence[float | None] | None = option(
        "as --exposure-n", default=None, metavar="N", between=(1, math.inf)
    )
    mediator_case_fraction: float | Sequence[float | None] | None = option(
        "as --exposure-case-fraction", default=None, metavar="F", between=SHARE
    )


class MediateOptions(OneWayOptions, MediatorFileOptions, RunOptions):
    """Either a table of harmonised instruments, or GWAS files."""

    table: Union[TableSource, "Instruments", None] = argument(
        "harmonised instruments of the exposure (betaX1) and of the mediators (betaX2, ...); in "
        "Python also a frame or `Instruments`",
        default=None,
        metavar="TABLE",
        role="input",
        cli={"nargs": "?"},
    )
    exposure: TableSource | None = option(
        "the exposure's GWAS results, in place of TABLE", default=None, metavar="FILE", role="input"
    )
    mediator: TableSource | Sequence[TableSource] | None = option(
        "a mediator's GWAS results; repeat it for several",
        default=None,
        metavar="FILE",
        role="input",
    )
    outcome: TableSource | None = option(
        "the outcome's GWAS results", default=None, metavar="FILE", role="input"
    )
    methods: Union[str, "Method", type["Method"]] = option(
        "one multivariable method from `mendelax plugins`, or in Python also a class or an "
        f"instance; by default {DEFAULT_METHOD}, or ivw where that cannot take the data",
        default=None,
        metavar="NAME",
        flag="--method",
    )
    overlap: Union[float, "ArrayLike", None] = option(
        "the correlation of the outcome's errors with the others': one value, or one for the "
        "exposure and each mediator; by default, estimated from whole GWAS files, and otherwise 0",
        default=None,
        metavar="R",
        cli={"type": numbers},
    )
    exposure_correlation: Union[float, "ArrayLike", None] = option(
        "the correlation among the errors of the exposure and the mediators: one value, or the "
        "upper triangle row by row; by default, as for --overlap",
        default=None,
        metavar="R",
        cli={"type": numbers},
    )
    standardise: bool = option("put continuous traits in standard deviations", default=False)
    per: float | str | None = option(
        "give effects per this change in the exposure, such as 10, or '-10 mmHg' for ten lower",
        default=None,
        metavar="UNITS",
    )

    @property
    def mediators(self) -> list[TableSource]:
        return [] if self.mediator is None else listed_values(self.mediator)

    def __check__(self) -> None:
        files = [self.exposure is not None, bool(self.mediators), self.outcome is not None]
        if not (all(files) if self.table is None else not any(files)):
            raise InputError(
                "Give either a table of harmonised instruments, or GWAS files as --exposure, "
                "--mediator and --outcome."
            )
        if self.table is not None and (misplaced := self.part(MediatorFileOptions).changed()):
            raise InputError(f"mediate on a table takes no {flag(min(misplaced))}. Leave it out.")
        if isinstance(self.outcome, list | tuple):
            raise InputError("mediate takes one --outcome. Run it once for each.")
