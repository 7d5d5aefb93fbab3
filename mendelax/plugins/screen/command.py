"""The `screen` command and its options. Light to import, for `--help`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Union

from mendelax.errors import InputError
from mendelax.io.gwas.options import OneWayOptions
from mendelax.options import FilePath, TableSource, argument, option
from mendelax.runtime.command import command
from mendelax.runtime.options import ClusterOptions

if TYPE_CHECKING:
    from mendelax.kernel.method import Method
    from mendelax.plugins.screen.result import ScreenResult
    from mendelax.runtime.run import Run
    from mendelax.runtime.work import ShardResult

_USUAL_METHODS = "ivw,egger,horse,mixture"
_CIS_KB = 1000.0
_SEVERAL = {"nargs": "+", "action": "extend"}
_NamedMethod = Union[str, "Method", type["Method"]]


class ScreenOptions(OneWayOptions, ClusterOptions):
    """Any exposures and any outcomes. An `exposure_` option applies to all the exposures."""

    # These two are not of the role "input", because the screen records each file behind them.
    exposures: TableSource | Sequence[TableSource] = argument(
        "GWAS files, folders or patterns of them, or manifests; in Python also frames, or a dict "
        "by trait name. A file with a trait column may hold any number of traits",
        metavar="F",
        flag="--exposures",
        role="circumstance",
        cli=_SEVERAL,
    )
    outcomes: TableSource | Sequence[TableSource] = argument(
        "the same for the outcomes",
        metavar="F",
        flag="--outcomes",
        role="circumstance",
        cli=_SEVERAL,
    )
    methods: _NamedMethod | Sequence[_NamedMethod] | None = option(
        f"names from `mendelax plugins`, or all; by default {_USUAL_METHODS}",
        default=None,
        metavar="A,B",
        flag="--method",
    )
    fdr: float = option(
        "colocalisation, and sampled and genome-wide methods, run on the pairs whose q-value, by "
        "the first of the other methods, is at most this",
        default=0.05,
        metavar="Q",
        between=(5e-324, 1),
    )
    all_pairs: bool = option("run every method on every pair", default=False)
    overlap: float | None = option(
        "the correlation of the two traits' errors in every pair; by default, it is estimated for "
        "each pair of whole GWAS files",
        default=None,
        metavar="R",
        between=(-0.9999, 0.9999),
    )
    standardise: bool = option("put continuous traits in standard deviations", default=False)
    genes: TableSource | None = option(
        "a table of genes' positions; each exposure's instruments then lie near its gene",
        default=None,
        metavar="FILE",
        role="input",
    )
    cis_kb: float = option(
        "how near, on either side", default=_CIS_KB, metavar="KB", between=(0, 1_000_000)
    )
    trans: bool = option(
        "with --genes, take instruments from the whole genome, and only say which are cis",
        default=False,
    )
    ld_scores: FilePath | None = option(
        "LD score files or their folder, for the method ldsc",
        default=None,
        metavar="PREFIX",
        role="input",
    )
    ld_weights: FilePath | None = option(
        "the LD scores to weight by; by default, the same",
        default=None,
        metavar="PREFIX",
        role="input",
    )

    def __check__(self) -> None:
        refusals = {
            "--cis-kb needs the genes' positions. Give --genes, or leave it out.": (
                self.genes is None and self.cis_kb != _CIS_KB
            ),
            "--trans needs the genes' positions. Give --genes, or leave it out.": (
                self.genes is None and self.trans
            ),
            "Give either --genes, or one --region for all exposures, not both.": (
                self.genes is not None and self.region
            ),
            "A cluster's workers keep their work in a folder that they share. Give --out DIR.": (
                self.scheduler is not None and self.out is None
            ),
        }
        if message := next((text for text, applies in refusals.items() if applies), None):
            raise InputError(message, "bad-option")


@command(ScreenOptions)
def screen(options: ScreenOptions, run: "Run") -> "ScreenResult | ShardResult":
    """Estimate the effect of every exposure on every outcome.

    A large screen needs `out`. If it is stopped, the same call again resumes it.

    Returns:
        A row for every pair and method, with q-values; or with `shard`, how much of it was done.
    """
    from mendelax.plugins.screen.analysis import ScreenInputs, ScreenMethods, run_screen

    methods = ScreenMethods.of(
        run,
        _USUAL_METHODS if options.methods is None else options.methods,
        fdr=options.fdr,
        all_pairs=options.all_pairs,
        standardise=options.standardise,
        overlap=options.overlap,
        ld_scores=options.ld_scores,
        ld_weights=options.ld_weights,
    )
    inputs = ScreenInputs.of(
        run, options.exposures, options.outcomes, options.genes, options.cis_kb, options.trans
    )
    return run_screen(inputs, methods, run)
