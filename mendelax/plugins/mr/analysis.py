"""Mendelian randomisation: every chosen method on every pair."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from mendelax.findings import Finding, note, routine
from mendelax.genetics.instruments import Pairs, standardised, units_note
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.selection.doubts import Trouble, saved_doubts, with_doubts
from mendelax.io.selection.exclusions import Exclusions
from mendelax.kernel.method import SHARED_ROWS, Method
from mendelax.kernel.settings import configure
from mendelax.options import listed_values
from mendelax.plugins import simulate
from mendelax.plugins.methods import Like, load_pairs, traits_of, usable, with_correlated_errors
from mendelax.plugins.mr.colocalisation import colocalisation_findings
from mendelax.plugins.mr.fits import (
    MethodFits,
    MethodSet,
    as_far_as_data_allow,
    choose_methods,
    merged_across_methods,
)
from mendelax.plugins.mr.genome import Genome
from mendelax.plugins.mr.genome_wide import GenomeWideMethods
from mendelax.plugins.mr.options import MROptions
from mendelax.plugins.mr.per import parse_per
from mendelax.plugins.mr.rescaling import per_of_exposures
from mendelax.plugins.mr.result import MRResult
from mendelax.plugins.mr.table_filters import filtered
from mendelax.plugins.mr.units import mislabelled, perhaps_binary, perhaps_continuous
from mendelax.plugins.mr.verdict import diagnostic_notes
from mendelax.runtime.run import Run

if TYPE_CHECKING:
    import polars as pl

    from mendelax.io.selection.prepare import Prepared


def analyse(options: MROptions, run: Run) -> MRResult:
    """Read the inputs, fit the methods, and say what was found."""
    chosen, by_name = choose_methods(run.registry, options.methods)
    run.check(chosen | _helpers(options, run))
    chosen = {name: configure(name, method, run.settings) for name, method in chosen.items()}
    wide = {name: method for name, method in chosen.items() if traits_of(method).genome_wide}
    usual = {name: method for name, method in chosen.items() if name not in wide}
    genome = _add_inputs(options, run)
    has_fates = genome or options.exclude or options.steiger_filter
    run.open_folder(["variant_results.tsv", *["variants.tsv"] * bool(has_fates)])
    pairs, prepared, fates, troubles = _instruments(
        options, run, genome, required=options.calibrate or bool(usual), methods=usual.values()
    )
    about_files = run.findings.input_doubts
    per = per_of_exposures(parse_per(options.per), pairs)
    if not options.standardise:
        run.findings.add(*mislabelled(pairs, per))
    if options.calibrate:
        simulate.check_suitable(pairs)
    if not by_name:
        usual = as_far_as_data_allow(usual, pairs, run.findings)
    # For the usual run, compiling for each new size would cost far more than the padding does.
    shared_rows = 0 if by_name or len(pairs) > 2 or pairs.n_exposures > 1 else SHARED_ROWS
    methods = MethodSet(
        usual, replace(run.engine, shared_rows=shared_rows), run.sampler, run.settings
    )
    fitted = methods.fit(pairs, run.findings.input_doubts, for_report=True)
    own, flags = GenomeWideMethods(pairs, genome, options.standardise, run).fit(wide, by_name)
    run.findings.add_flagged(*merged_across_methods([*fitted.findings, *flags]))
    fits = {name: (fitted.fits | own)[name] for name in chosen if name in fitted.fits | own}
    colocs = genome.colocalisations() if genome else {}
    if prepared is not None:
        for outcome, finding in colocalisation_findings(colocs, prepared.pooling).items():
            troubles.append((pairs.outcomes.tolist().index(outcome), finding))
        variants = with_doubts(prepared.variants, pairs, about_files, troubles)
        prepared = replace(prepared, variants=variants)
    for pair, finding in troubles:
        run.findings.add_flagged(finding)
        if finding.severity != "note":
            fits |= {name: fits[name].with_doubt(pair, finding.message) for name in usual}
    first = next(iter(chosen))
    result = MRResult(
        pairs,
        fits,
        fitted.diagnostics,
        options.standardise,
        prepared,
        coloc=next(iter(colocs.values()), None),
        colocs=colocs,
        per=per,
        fates=fates,
        lead_left_out=next((one.message for one in run.findings if _left_out(one, first)), ""),
        fitted_by=methods,
    )
    run.findings.add(_unmodelled_errors(pairs, fits))
    said = {each.code for each in run.findings}
    run.findings.add(*(each for each in diagnostic_notes(result.view()) if each.code not in said))
    if options.calibrate:
        return replace(result, calibration=simulate.calibration_of(pairs, usual, run))
    return result


class Instrumented(NamedTuple):
    """The instruments of a run.

    Attributes:
        pairs: Those to fit.
        prepared: For GWAS files, the record of their choice.
        fates: For a table that was filtered, what became of each variant.
        troubles: The findings that concern one pair and not its reverse.
    """

    pairs: Pairs
    prepared: "Prepared | None"
    fates: "pl.DataFrame | None"
    troubles: list[Trouble]


def read_instruments(options: MROptions, run: Run) -> Instrumented:
    """The instruments that `mr` would fit."""
    return _instruments(options, run, _add_inputs(options, run), required=True)


def _add_inputs(options: MROptions, run: Run) -> Genome | None:
    """Tell the run of the files behind its options."""
    if options.exclude is not None:
        run.inputs.add("exclude", Exclusions.of(options.exclude).files)
    return Genome.of(options, run) if options.table is None else None


def _left_out(finding: Finding, method: str) -> bool:
    return finding.code == "method-left-out" and finding.concerns == method


def _helpers(options: MROptions, run: Run) -> dict[str, type[Method] | type[Like]]:
    """What this run uses besides its methods, and so takes settings for."""
    used = {"ldsc": options.ld_scores, "coloc": options.region}
    helpers = {name: run.registry.method(name) for name, given in used.items() if given}
    return helpers | ({simulate.LIKE: Like} if options.calibrate else {})


def _instruments(
    options: MROptions,
    run: Run,
    genome: Genome | None,
    required: bool,
    methods: Iterable[Method] = (),
) -> Instrumented:
    """The usable instruments, with their errors' correlations and in the units asked for.

    Unless they are `required`, GWAS files that give none are no error.
    """
    prepared = fates = None
    if genome:
        pairs, prepared = genome.instruments(required)
        pairs = usable(pairs, run.findings)
        troubles = list(prepared.troubles.items()) if prepared else []
    else:
        assert options.table is not None
        asked = options.part(GwasOptions)
        reading = replace(asked, exclude=None, steiger_filter=None)
        pairs = load_pairs(options.table, run.findings, options.ld, reading, methods)
        pairs = usable(pairs, run.findings)
        troubles = saved_doubts(options.table, pairs)
        if asked.exclude or asked.steiger_filter:
            pairs, fates, unclear = filtered(pairs, options.table, asked, run.findings)
            troubles += unclear
        pairs = with_correlated_errors(pairs, options.overlap, options.exposure_correlation)
    if options.outcome_type is None:
        run.findings.add(*perhaps_binary(pairs))
    else:
        run.findings.add(*perhaps_continuous(pairs, len(listed_values(options.outcome_type)) == 1))
    if options.standardise:
        pairs = standardised(pairs, run.findings)
        run.findings.add(routine("standardised", units_note(pairs)))
    return Instrumented(pairs, prepared, fates, troubles)


def _unmodelled_errors(pairs: Pairs, fits: Mapping[str, MethodFits]) -> Finding | None:
    unaware = [name for name, each in fits.items() if not each.mr.overlap]
    if not unaware or pairs.error_correlation is None:
        return None
    return note(
        "overlap-not-modelled", f"Correlated errors are not modelled by {', '.join(unaware)}."
    )
