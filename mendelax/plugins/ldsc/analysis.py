"""LD score regression: heritability, genetic correlation and sample overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from mendelax.errors import InputError
from mendelax.findings import Findings, note, routine
from mendelax.io.gwas.options import GwasOptions, flag
from mendelax.io.gwas.reading import Hints
from mendelax.io.gwas.study import CONTINUOUS, Study, open_study
from mendelax.io.selection.studies import Job, check_filters, column_roles, with_distinct_traits
from mendelax.kernel.engine import DEFAULT_SEED, Engine
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.ldsc import inputs as ldsc_input
from mendelax.plugins.ldsc.estimator import LDSC, Heritability
from mendelax.plugins.ldsc.result import LdscResult
from mendelax.plugins.ldsc.scores import LdScores, read_ld_scores
from mendelax.runtime.catalogue import as_list
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.folder import RunFolder, input_files
from mendelax.runtime.run import Run
from mendelax.runtime.tabular import tsv_files

_LARGEST_OVERLAP = 0.95
_IMPRECISE_OVERLAP = 0.1


def ldsc(
    first: Any,
    second: Any = None,
    *,
    ld_scores: str | Path,
    ld_weights: str | Path | None = None,
    prevalence: Any = None,
    case_fraction: Any = None,
    gwas_format: Any = None,
    gwas_columns: Any = None,
    gwas_trait: Any = None,
    gwas_n: Any = None,
    min_maf: float | None = None,
    min_info: float | None = None,
    min_n_fraction: float | None = None,
    settings: Mapping[str, Any] | None = None,
    sampler: str = "auto",
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> LdscResult:
    """Estimate heritability and, for two traits, their genetic correlation and sample overlap.

    Args:
        first, second: Genome-wide results, as paths or frames.
        ld_scores, ld_weights: The prefix or folder of LD scores. The weights default to the scores.
        prevalence: Of a binary trait in the population, for the liability scale. This and the next
            five take one value for all files or one for each, with None to skip one.
        case_fraction: The share of cases in the study, if the file does not say.
        gwas_format, gwas_columns, gwas_trait, gwas_n: As the `exposure_` options of `GwasOptions`.
        min_maf, min_info, min_n_fraction: Filters; by default 0.01, 0.9 and 2/3.
        settings: `two_step` and `fix_intercepts`.
        sampler, seed: Accepted as by every command. Nothing here is random.
        plugins: Paths of plugin files, or objects with hooks, for more formats.
        out: A folder for the table, the report and the record of the run.
        overwrite: Replace another run's results there.
    """
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    sources = [first] if second is None else [first, second]
    kind = Heritability if second is None else run.registry.method("ldsc")
    check_all_used(run.settings, [("ldsc", kind)])
    method = configure("ldsc", kind, run.settings)
    filters = GwasOptions(min_maf=min_maf, min_info=min_info, min_n_fraction=min_n_fraction)
    job = Job(filters, None, run.notes)
    given = {"prevalence": prevalence, "case_fraction": case_fraction, "gwas_n": gwas_n}
    given |= {"gwas_format": gwas_format, "gwas_columns": gwas_columns, "gwas_trait": gwas_trait}
    said = _for_each_file(given, len(sources))
    studies = _open(sources, said, job, run)
    factors = [_liability_factor(study, own, job) for study, own in zip(studies, said, strict=True)]
    scores = read_ld_scores(ld_scores, ld_weights)
    result = _regressed(method, studies, factors, scores, job, run)
    if out is not None:
        sets, paths = result.sets, input_files(gwas=sources, scores=scores.files)
        inputs = {"variants": sets.columns | sets.constants, **paths, **run.plugin_files}
        # Not `run.folder`: nothing is sampled, so the sampler is no part of this run's identity.
        options = {"settings": run.settings} | given | filters.changed()
        RunFolder(out, "ldsc", options, seed, inputs, overwrite).write(lambda: _files(result))
    return result


def _regressed(
    method: Any,
    studies: Sequence[Study],
    liability_factors: Sequence[float | None],
    scores: LdScores,
    job: Job,
    run: Run,
) -> LdscResult:
    each = [ldsc_input.scored_rows(study, scores, job) for study in studies]
    rows = each[0] if len(each) == 1 else ldsc_input.scored_pair(each, studies, job)
    columns = ldsc_input.trait_columns(ldsc_input.in_standard_deviations(rows))
    sets = ldsc_input.with_scores(columns, rows, scores)
    results = run.fitter("ldsc", method, sets).run(sets)
    found = {name: float(values[0]) for name, values in results.statistics.items()}
    if not found:
        raise InputError(
            f"LD score regression cannot run: {results.status[0]}. Loosen the filters."
        )
    traits = tuple(study.trait for study in studies)
    doubt = ldsc_input.scarcity(len(rows), scores, job)
    return LdscResult(
        traits, sets, run.notes, found, liability_factors, method.fix_intercepts, doubt
    )


def _for_each_file(given: Mapping[str, Any], files: int) -> list[dict[str, Any]]:
    said: list[dict[str, Any]] = [{} for _ in range(files)]
    for name, value in given.items():
        values = [None if each == "" else each for each in as_list(value)]
        if len(values) not in (1, files):
            raise InputError(f"{flag(name)} has {len(values)} values for {files} file(s).")
        most = {"prevalence": 1, "case_fraction": 1, "gwas_n": np.inf}.get(name)
        for number, own in enumerate(said):
            own[name] = one = values[number % len(values)]
            if most and one is not None and (isinstance(one, str) or not 0 < one < most):
                raise InputError(f"{flag(name)} is {one!r}; give a number between 0 and {most}.")
    return said


def _open(sources: Sequence[Any], said: list[dict[str, Any]], job: Job, run: Run) -> list[Study]:
    studies = []
    for source, own in zip(sources, said, strict=True):
        columns = column_roles(own["gwas_columns"] or {}, "gwas")
        hints = Hints(
            "gwas",
            format=own["gwas_format"],
            columns=columns,
            trait=own["gwas_trait"],
            n=own["gwas_n"],
        )
        studies.append(study := open_study(source, run.formats, hints))
        job.notes.remark(study.describe())
        job.notes.warn(*(each for each in study.warnings if "log odds" not in each))
    check_filters(studies, job)
    return with_distinct_traits(studies)


def _liability_factor(study: Study, said: dict[str, Any], job: Job) -> float | None:
    """What turns a heritability on the observed scale into one of liability."""
    prevalence = said["prevalence"]
    if prevalence is None:
        if said["case_fraction"]:
            raise InputError(f"{study.name} has a --case-fraction, so give its --prevalence too.")
        if study.scale != CONTINUOUS:
            job.notes.remark(f"{study.trait} is binary: --prevalence adds the liability scale.")
        return None
    cases = (
        said["case_fraction"]
        or study.sample.select((pl.col("cases") / pl.col("n")).median()).item()
    )
    if not cases or not 0 < cases < 1:
        raise InputError(
            f"The liability scale needs the share of cases in {study.name}. Give --case-fraction."
        )
    height = np.exp(-(ndtri(prevalence) ** 2) / 2) / np.sqrt(2 * np.pi)
    return float((prevalence * (1 - prevalence) / height) ** 2 / (cases * (1 - cases)))


def _files(result: LdscResult) -> dict[str, str]:
    from mendelax.plugins.ldsc.page import ldsc_files

    page = ldsc_files(result.table, result.traits, result.chart(), result.notes.warnings)
    return tsv_files(results=result.table) | page


def estimate_overlap(
    rows: pl.DataFrame,
    traits: Sequence[str],
    scores: LdScores,
    settings: Mapping[str, object],
    engine: Engine,
    findings: Findings,
) -> float:
    """The correlation between two studies' errors, which sample overlap causes.

    Args:
        rows: The studies' variants, from `scored_pair`.
        traits: The studies' names, for messages.
        scores: The LD scores that the rows were matched to.
        settings: The run's settings, of which `two_step` is used.
        engine: Runs the regression.
        findings: Is told the estimate and its standard error.

    Returns:
        The correlation, kept between -0.95 and 0.95.
    """
    names = " and ".join(traits)
    for each in ldsc_input.scarcity_findings(len(rows), scores):
        # The overlap is a small correction to MR, so a poor estimate of it is not a doubt there.
        wrong = f"The overlap of {names} may be wrong, as {each.message}."
        findings.add(note(each.code, wrong) if each.severity == "doubt" else each)
    columns = ldsc_input.trait_columns(ldsc_input.in_standard_deviations(rows))
    method = replace(configure("ldsc", LDSC, settings), fix_intercepts=False)
    sets = ldsc_input.with_scores(columns, rows, scores)
    found = Fitter("ldsc", method, engine).run(sets).statistics
    overlap, se = (found.get(name, [np.nan])[0] for name in ("overlap", "overlap_se"))
    if not np.isfinite(overlap):
        raise InputError(
            f"The LD scores give no overlap for {names}. State it with --overlap.", "no-overlap"
        )
    message = (
        f"By LD score regression, the errors of {names} have correlation {overlap:.3f} "
        f"(SE {se:.3f})."
    )
    imprecise = se > _IMPRECISE_OVERLAP
    findings.add(note("imprecise-overlap", message) if imprecise else routine("overlap", message))
    return float(np.clip(overlap, -_LARGEST_OVERLAP, _LARGEST_OVERLAP))
