"""Mendelian randomisation: every chosen method on every pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mendelax.findings import Findings
from mendelax.genetics.instruments import Pairs
from mendelax.genetics.standardise import standardised, units_note
from mendelax.io.gwas.options import GwasOptions
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import configure
from mendelax.plugins.methods import data as mr_data
from mendelax.plugins.methods.designs.like import Like
from mendelax.plugins.mr.inputs import Inputs, Sources
from mendelax.plugins.mr.methods import as_far_as_data_allow, choose_methods, run_methods
from mendelax.plugins.mr.result import MethodRun, MRResult
from mendelax.plugins.mr.wide import Wide
from mendelax.plugins.simulate import LIKE, calibration_of, check_suitable
from mendelax.runtime.fitting import flagged_note
from mendelax.runtime.run import Run
from mendelax.runtime.tabular import tsv_files


def mr(
    table: Any = None,
    *,
    exposure: Any = None,
    outcome: Any = None,
    methods: Any = None,
    ld: Any = None,
    ld_scores: Any = None,
    ld_weights: Any = None,
    overlap: Any = None,
    exposure_correlation: Any = None,
    standardise: bool = False,
    calibrate: bool = False,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
    **gwas_options: Any,
) -> MRResult:
    """Estimate the causal effects of exposures on outcomes.

    Args:
        table: Harmonised instruments: a path, a Polars or pandas frame, a dict of arrays, or one
            or more `Instruments`.
        exposure, outcome: In place of `table`, raw GWAS results as paths or frames. A list of
            exposures makes the analysis multivariable.
        methods: Names, classes or instances, or "all". By default, the usual set.
        ld: The variants' signed correlation matrix, as a path or an array.
        ld_scores, ld_weights: As for `ldsc`. With them, `overlap` and `exposure_correlation` are
            estimated from the GWAS files, unless they are given.
        overlap: The correlation between the errors of the exposure and outcome effects; one value,
            or one per exposure.
        exposure_correlation: The correlation between the exposures' errors: one value, the matrix,
            or its upper triangle row by row.
        standardise: Put continuous traits in standard deviations, for every method. It needs their
            sample sizes, and allele frequencies if a trait is binary.
        calibrate: Also try the methods on simulated data like these, as `simulate(like=...)` does.
        sampler: A name or an instance, for the Bayesian methods. "auto" lets each choose.
        settings: Options of methods and samplers, as `{"horse.tau": 0.01}` or `{"tau": 0.01}`.
        seed: Fixed by default, so that runs repeat.
        device: "cpu", "gpu", or "auto" for a GPU if there is one.
        plugins: Paths of plugin files, or objects with hooks.
        out: A folder for the tables, the report and the record of the run.
        overwrite: Replace another run's results there.
        **gwas_options: `ld_panel`, `clump`, `outcome_type` and the other `GwasOptions`.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    chosen, by_name = choose_methods(run.registry, methods)
    options = GwasOptions.of(gwas_options, "mr")
    sources = Sources(table, exposure, outcome, ld, ld_scores, ld_weights, options)
    run.check(chosen | _helpers(run, sources, calibrate))
    chosen = {name: configure(name, method, run.settings) for name, method in chosen.items()}
    analysis = _Analysis(
        run, chosen, by_name, overlap, exposure_correlation, standardise, calibrate
    )
    inputs = sources.read(run, needs_instruments=calibrate or bool(analysis.on_instruments))
    folder = run.folder("mr", analysis.record | options.recorded(), inputs.record)
    result = analysis.of(inputs)
    if folder is not None:
        folder.write(lambda: _files(result))
    return result


@dataclass(frozen=True)
class _Analysis:
    """What to do with the inputs.

    Attributes:
        methods: Configured, by name.
        by_name: The user picked them one by one, so none is left out.
    """

    run: Run
    methods: dict[str, Any]
    by_name: bool
    overlap: Any
    exposure_correlation: Any
    standardise: bool
    calibrate: bool

    @property
    def on_instruments(self) -> dict[str, Any]:
        return {name: each for name, each in self.methods.items() if not each.mr.genome_wide}

    @property
    def record(self) -> dict[str, Any]:
        names = ("methods", "overlap", "exposure_correlation", "standardise")
        return {name: getattr(self, name) for name in names} | (
            {"calibrate": True} if self.calibrate else {}
        )

    def of(self, inputs: Inputs) -> MRResult:
        pairs, genome, notes = self._ready(inputs), inputs.genome, self.run.notes
        if self.calibrate:
            check_suitable(pairs)
        methods = self.on_instruments
        if not self.by_name:
            methods = as_far_as_data_allow(methods, pairs, notes)
        runs = self._fitted(methods, pairs, inputs)
        coloc = genome.colocalisation() if genome else None
        _remark_on(runs, pairs, notes)
        study = calibration_of(pairs, methods, self.run) if self.calibrate else None
        sources = genome.sources if genome else ()
        return MRResult(pairs, runs, notes, inputs.prepared, study, coloc, sources)

    def _ready(self, inputs: Inputs) -> Pairs:
        """The usable instruments, with their errors' correlations and in the units asked for."""
        genome, correlations = inputs.genome, (self.overlap, self.exposure_correlation)
        if genome and genome.scores and self.on_instruments:
            correlations = genome.correlated_errors(*correlations)
        pairs = mr_data.with_correlated_errors(inputs.pairs, *correlations)
        pairs = mr_data.usable(pairs, self.run.notes)
        if self.standardise:
            pairs = standardised(pairs)
            self.run.notes.remark(units_note(pairs))
        return pairs

    def _fitted(
        self, methods: dict[str, Any], pairs: Pairs, inputs: Inputs
    ) -> dict[str, MethodRun]:
        """These methods and the genome-wide ones, in the user's order."""
        run = self.run
        wide = {name: each for name, each in self.methods.items() if each.mr.genome_wide}
        runs = Wide(pairs, inputs.genome, self.standardise, run).fit_all(wide, self.by_name)
        per_variant = run.out is not None
        runs |= run_methods(methods, pairs, run.engine, run.sampler, run.settings, per_variant)
        return {name: runs[name] for name in self.methods if name in runs}


def _helpers(run: Run, sources: Sources, calibrate: bool) -> dict[str, Any]:
    """What this run uses besides its methods, and so takes settings for."""
    used = {"ldsc": sources.ld_scores, "coloc": sources.options.region}
    helpers = {name: run.registry.method(name) for name, given in used.items() if given}
    return helpers | ({LIKE: Like} if calibrate else {})


def _remark_on(runs: Mapping[str, MethodRun], pairs: Pairs, notes: Findings) -> None:
    for name, each in runs.items():
        notes.remark(each.fitter.describe(each.results) if each.fitter else None)
        notes.warn(flagged_note(name, each.results))
    unaware = [name for name, each in runs.items() if not each.method.mr.overlap]
    if unaware and pairs.error_correlation is not None:
        notes.warn(f"Correlated errors are not modelled by {', '.join(unaware)}.")


def _files(result: MRResult) -> dict[str, str]:
    from mendelax.plugins.mr.report import report_files

    tables = tsv_files(
        results=result.table,
        variant_results=result.variant_results,
        calibration=result.calibration.table if result.calibration else None,
        coloc=result.coloc.table if result.coloc else None,
    )
    return (
        tables | (result.prepared.side_tables() if result.prepared else {}) | report_files(result)
    )
