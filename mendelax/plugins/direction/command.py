"""The `direction` command. Light to import, for `--help`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from mendelax.errors import InputError
from mendelax.options import TableSource, argument, listed_values, option
from mendelax.runtime.command import command
from mendelax.runtime.options import RunOptions
from mendelax.text_lists import split_list

if TYPE_CHECKING:
    from mendelax.plugins.direction.result import Direction
    from mendelax.runtime.run import Run

Names = str | Sequence[str] | None


class DirectionOptions(RunOptions):
    """The options of `direction`."""

    cohort: TableSource = argument("a table with a row per person", metavar="COHORT", role="input")
    biomarker: str = argument("its column with a measurement", metavar="COL", flag="--biomarker")
    disease: str = argument(
        "its column with 0/1, 1/2, two labels, or a measurement", metavar="COL", flag="--disease"
    )
    case: str | float | None = option(
        "what marks a case, where that is unclear", default=None, metavar="VALUE"
    )
    outcome_type: Literal["auto", "binary", "continuous"] = option(
        "auto means continuous if there are ten or more different numbers", default="auto"
    )
    prevalence: float | None = option(
        "of the disease in the population, to correct for case-control sampling",
        default=None,
        metavar="P",
    )
    predictors: Names = option(
        "genotypes and the like; by default, all other columns but ids", default=(), metavar="A,B"
    )
    covariates: Names = option(
        "predictors that act on both traits in every model, and so are never instruments",
        default=(),
        metavar="A,B",
    )
    components: int | None = option(
        "replace the predictors that are not covariates by this many principal components",
        default=None,
        metavar="N",
    )
    models: Names = option(
        "of M1 to M8; by default M7,M8,M6, or those of the preset",
        default=(),
        metavar="M2,M3",
        flag="--model",
    )
    preset: Literal["experiment1", "experiment2", "experiment3"] | None = option(
        "the models and priors of one of the paper's experiments", default=None
    )

    def __check__(self) -> None:
        if self.outcome_type == "continuous" and self.case is not None:
            raise InputError("A continuous outcome has no cases. Leave out --case.", "bad-option")


@command(DirectionOptions)
def direction(options: DirectionOptions, run: "Run") -> "Direction":
    """Ask of a cohort whether a biomarker causes a disease, the reverse, or neither.

    Its settings are `standardise` and the priors. A list of values makes a prior of each.

    Returns:
        The verdict with its reason, and each model's evidence and estimate of the link.
    """
    from mendelax.plugins.direction import analysis
    from mendelax.plugins.direction.inputs import Roles

    roles = Roles(
        options.biomarker,
        options.disease,
        _names(options.predictors),
        _names(options.covariates),
        options.case,
        options.outcome_type,
    )
    plan = analysis.plan_fits(_names(options.models), options.preset, run)
    study = analysis.load(options.cohort, roles, options.components, options.prevalence, run)
    return analysis.analyse(study, roles, plan, run)


def _names(given: Names) -> list[str]:
    """Each value of a repeated option may itself have commas."""
    values = [] if given is None else listed_values(given)
    return [name for each in values for name in split_list(str(each))]
