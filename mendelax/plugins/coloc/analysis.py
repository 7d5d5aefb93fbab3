"""Colocalisation: do two traits' signals in a region share a causal variant?"""

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import OK, Findings
from mendelax.genetics.mr import MR_COLUMNS
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.selection.studies import Job, check_filters, open_studies, parse_region
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.engine import Engine
from mendelax.kernel.results import Results
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.coloc.estimator import Coloc
from mendelax.plugins.coloc.inputs import SIDES, Regions, from_studies, from_table
from mendelax.plugins.coloc.options import ColocOptions
from mendelax.plugins.coloc.result import ColocResult
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run
from mendelax.runtime.tables import frame_of

_SHARED = 0.8


def analyse(options: ColocOptions, run: Run) -> ColocResult:
    """Read the command's inputs, and colocalise each of their regions."""
    check_all_used(run.settings, [("coloc", Coloc)])
    method = configure("coloc", Coloc, run.settings)
    run.open_folder(["variants.tsv"])
    job = Job(options.part(GwasOptions), None, run.findings)
    if options.table is None:
        regions = _from_files(options, job, run)
    else:
        regions = from_table(options.table, options, run.findings)
    return colocalise(regions, method, run.engine, run.findings)


def colocalise(regions: Regions, method: Coloc, engine: Engine, findings: Findings) -> ColocResult:
    """Fit every region, with priors scaled to the traits' units.

    Args:
        regions: The variants that both traits have.
        method: The estimator, with its priors.
        engine: Runs the batch.
        findings: Its doubts about the inputs go into the statuses, and those of the fits join it.
    """
    constants, guessed = {}, {}
    for (k, side), trait in zip(SIDES.items(), regions.traits, strict=True):
        stated = getattr(method, f"{side}_sd")
        if stated and trait.log_odds.any():
            name = trait.names[trait.log_odds][0]
            raise InputError(f"{name} is binary, so {side}_sd does not apply. Leave it out.")
        sd = np.full_like(trait.sd, stated) if stated else trait.sd
        effects = (method.causal_effect(np.nan_to_num(sd, nan=1.0), kind) for kind in (True, False))
        constants[f"{k}_effect"] = np.where(trait.log_odds, *effects)
        constants[f"{k}_count"] = trait.counts.astype(float)
        guessed[side] = np.isnan(sd) & ~trait.log_odds
    columns = {name: regions.rows[name].to_numpy() for name in MR_COLUMNS}
    sets = DataSets(columns, regions.sizes, identities_of(regions.names), constants)
    results = Fitter("coloc", method, engine).run(sets, per_row=True)
    for side, where in guessed.items():
        message = (
            f"the {side}'s SD was taken as 1: give frequencies and a sample size, "
            f"--set {side}_sd=SD or --{side}-type binary"
        )
        results.flag(where & (results.status == OK), "sd-unknown", message)
    _flag_doubtful_regions(regions, results)
    results.status[regions.sizes == 0] = OK
    results.flag(regions.sizes == 0, "no-shared-variants", "no shared variants")
    findings.add_flagged(*results.findings("coloc"))
    traits = list(zip(*(trait.names for trait in regions.traits), strict=True))
    results.flag_inputs(findings.input_doubts, traits)
    return ColocResult(_region_rows(regions, results), _variant_rows(regions, results))


def _flag_doubtful_regions(regions: Regions, results: Results) -> None:
    # A smaller sample hides a shared variant, so it casts no doubt on one that was found.
    not_shared = np.logical_not(results.statistics.get("h4", np.nan) > _SHARED)
    for side, trait in zip(SIDES.values(), regions.traits, strict=True):
        message = (
            f"the {side}'s strongest variant is not among the shared ones, as the causal variants "
            "must be: use results that cover it for both traits"
        )
        results.flag(trait.lead_is_lost, "lead-variant-lost", message)
        message = (
            f"the {side}'s sample size varies within the region, which can hide a shared variant: "
            "leave out variants with smaller samples, as --min-n-fraction does for GWAS files"
        )
        results.flag(trait.uneven_n & not_shared, "uneven-sample-size", message)


def _from_files(options: ColocOptions, job: Job, run: Run) -> Regions:
    assert options.exposure is not None
    studies = open_studies([options.exposure], options.outcome, job.options, run.formats)
    for study in studies:
        job.findings.add(*study.findings)
    check_filters(studies, job)
    region = parse_region(options.region) if options.region else None
    return from_studies(studies[0], studies[1], region, job)


def _region_rows(regions: Regions, results: Results) -> pl.DataFrame:
    blank = np.full(len(regions.names), np.nan)

    def numbers(*names: str) -> dict[str, np.ndarray]:
        return {name: results.statistics.get(name, blank) for name in names}

    top = pl.Series(results.sets.starts + numbers("top_row")["top_row"], nan_to_null=True)
    x, y = (trait.names for trait in regions.traits)
    return frame_of(
        {"exposure": x, "outcome": y, "region": np.array(regions.names, dtype=object)}
        | {"n_variants": regions.sizes, **numbers("h0", "h1", "h2", "h3", "h4")}
        | {"top_variant": regions.rows["variant"].gather(top.cast(pl.Int64)).to_numpy()}
        | {"status": results.status, **numbers("top_probability", "p1", "p2", "p12")}
    )


def _variant_rows(regions: Regions, results: Results) -> pl.DataFrame:
    names = pl.Series("region", regions.names)
    region = names.gather(np.repeat(np.arange(len(names)), regions.sizes))
    return pl.DataFrame([region, *regions.rows, *frame_of(results.per_row)])
