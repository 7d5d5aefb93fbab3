"""Colocalisation: do two traits' signals in a region share a causal variant?"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import OK, Findings
from mendelax.genetics.mr import MR_COLUMNS
from mendelax.io.gwas.options import GwasOptions, flag
from mendelax.io.selection.studies import Job, check_filters, open_studies, parse_region
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.engine import DEFAULT_SEED, Engine
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.coloc.inputs import SIDES, Regions, from_studies
from mendelax.plugins.coloc.result import ColocResult
from mendelax.plugins.coloc.table import from_table
from mendelax.runtime.fitting import Fitter, flagged_note
from mendelax.runtime.folder import RunFolder, input_files
from mendelax.runtime.run import Run
from mendelax.runtime.tabular import tsv_files

_ABOUT_TRAITS = ("trait", "type", "n", "case_fraction")
_TABLE_OPTIONS = {f"{side}_{name}" for side in SIDES.values() for name in _ABOUT_TRAITS}
_FILE_OPTIONS = _TABLE_OPTIONS | {"region", "min_maf", "min_info", "min_n_fraction"}
_FILE_OPTIONS |= {
    f"{side}_{name}" for side in SIDES.values() for name in ("format", "columns", "build")
}


def coloc(
    table: Any = None,
    *,
    exposure: Any = None,
    outcome: Any = None,
    settings: Mapping[str, Any] | None = None,
    sampler: str = "auto",
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
    **gwas_options: Any,
) -> ColocResult:
    """Find how likely it is that two traits share a causal variant in a region.

    Args:
        table: Both traits' results in one table, with a `region` column if there are several.
        exposure, outcome: In place of `table`, GWAS results as paths or frames.
        settings: `p1`, `p2`, `p12`, `exposure_sd` and `outcome_sd`.
        sampler, seed: Accepted as by every command. Nothing here is random.
        plugins: Paths of plugin files, or objects with hooks, for more formats.
        out: A folder for the tables, the report and the record of the run.
        overwrite: Replace another run's results there.
        **gwas_options: `region`, and those of `GwasOptions` that describe or filter a file.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    kind = run.registry.method("coloc")
    check_all_used(run.settings, [("coloc", kind)])
    method = configure("coloc", kind, run.settings)
    job = Job(_checked_options(table, exposure, outcome, gwas_options), None, run.notes)
    regions = _from_files(exposure, outcome, job, run) if table is None else from_table(table, job)
    result = colocalise(regions, method, run.engine, run.notes)
    if out is not None:
        sets, paths = (
            result.results.sets,
            input_files(table=table, exposure=exposure, outcome=outcome),
        )
        inputs = {**paths, **run.plugin_files, "variants": sets.columns | sets.constants}
        # Not `run.folder`: nothing is sampled, so the sampler is no part of this run's identity.
        options = {"settings": run.settings} | job.options.changed()
        RunFolder(out, "coloc", options, seed, inputs, overwrite).write(lambda: _files(result))
    return result


def colocalise(regions: Regions, method: Any, engine: Engine, notes: Findings) -> ColocResult:
    """Run the configured method on every region, with priors scaled to the traits' units."""
    constants, guessed = {}, {}
    for (k, side), trait in zip(SIDES.items(), regions.traits, strict=True):
        stated = getattr(method, f"{side}_sd")
        if stated and trait.log_odds:
            raise InputError(f"{trait.name} is binary, so {side}_sd does not apply. Leave it out.")
        sd = np.full_like(trait.sd, stated) if stated else trait.sd
        constants[f"{k}_effect"] = method.causal_effect(np.nan_to_num(sd, nan=1.0), trait.log_odds)
        constants[f"{k}_count"] = trait.counts.astype(float)
        guessed[side] = np.isnan(sd) & (not trait.log_odds)
    columns = {name: regions.rows[name].to_numpy() for name in MR_COLUMNS}
    sets = DataSets(columns, regions.sizes, identities_of(regions.names), constants)
    fitter = Fitter("coloc", method, engine)
    results = fitter.run(sets)
    for side, where in guessed.items():
        results.status[where & (results.status == OK)] = (
            f"the {side}'s SD was taken as 1: give frequencies and a sample size, "
            f"--set {side}_sd=SD or --{side}-type binary"
        )
    results.status[regions.sizes == 0] = "no shared variants"
    notes.warn(flagged_note("coloc", results))
    return ColocResult(regions, fitter, results, notes)


def _checked_options(
    table: Any, exposure: Any, outcome: Any, given: Mapping[str, Any]
) -> GwasOptions:
    if (table is None) == (exposure is None) or (exposure is None) != (outcome is None):
        raise InputError("Give either one table, or GWAS files as both --exposure and --outcome.")
    if unknown := given.keys() - (_FILE_OPTIONS if table is None else _TABLE_OPTIONS):
        source = "GWAS files" if table is None else "a table"
        raise InputError(f"coloc on {source} takes no {flag(min(unknown))}. Leave it out.")
    return GwasOptions(**given)


def _from_files(exposure: Any, outcome: Any, job: Job, run: Run) -> Regions:
    studies = open_studies([exposure], outcome, job.options, run.formats)
    for study in studies:
        job.notes.remark(study.describe(), *study.notes)
        job.notes.warn(*study.warnings)
    check_filters(studies, job)
    region = parse_region(job.options.region) if job.options.region else None
    return from_studies(studies[0], studies[1], region, job)


def _files(result: ColocResult) -> dict[str, str]:
    from mendelax.report.page import page_files, warning_box

    title = "Colocalisation of " + " and ".join(trait.name for trait in result.regions.traits)
    page = page_files(title, [warning_box(result.notes.warnings), *result.report_blocks()])
    return tsv_files(results=result.table, variants=result.variants) | page
