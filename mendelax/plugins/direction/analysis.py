"""Causal, reverse or confounded? Model comparison on one cohort."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mendelax.findings import Findings
from mendelax.io.tables import listed
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import DEFAULT_SEED
from mendelax.kernel.sampler import Sampler
from mendelax.kernel.settings import configure, settings_for
from mendelax.plugins.direction.inputs import Roles, read_biomarker_study
from mendelax.plugins.direction.result import Direction
from mendelax.plugins.direction.spiv.maximum import CollapsedMAP
from mendelax.plugins.direction.spiv.model import SPIV
from mendelax.plugins.direction.spiv.sampling import allowing_for_sampling
from mendelax.plugins.direction.spiv.sweep import DEFAULT, Sweep, plan_sweep
from mendelax.plugins.direction.study import MOST_GENOTYPES, MOST_PREDICTORS, BiomarkerStudy
from mendelax.plugins.direction.verdict import UNDETERMINED, Comparison, confirmed
from mendelax.runtime.catalogue import as_list
from mendelax.runtime.folder import input_files
from mendelax.runtime.run import Run

_SUMMARISED = ("w", "w_per_sd", "confounding", "v", "wz", "u", "wg")


@dataclass(frozen=True)
class _Settings:
    """What `--set` takes. The priors are read by `plan_sweep`, as each may be a list."""

    standardise: bool = True
    gam1: object = None
    gam2: object = None
    gamw: object = None
    sparsity: object = None
    precx: object = None
    precxt: object = None
    precy: object = None
    precz: object = None


def direction(
    cohort: Any,
    biomarker: str,
    disease: str,
    *,
    case: object = None,
    outcome_type: str = "auto",
    prevalence: float | None = None,
    predictors: Any = (),
    covariates: Any = (),
    components: int | None = None,
    models: Any = (),
    preset: str | None = None,
    sampler: str | Sampler = "auto",
    settings: Mapping[str, Any] | None = None,
    seed: int = DEFAULT_SEED,
    device: str = "auto",
    plugins: Any = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Direction:
    """Compare causal, reverse and confounded explanations of a biomarker and a disease.

    Args:
        cohort: A path, a Polars or pandas frame, or a dict of arrays, with a row per person.
        case: The value of `disease` that marks a case, where that is unclear.
        outcome_type: "binary", "continuous", or "auto" to go by the number of values.
        prevalence: The share of the population that are cases. Without it, a reverse link must
            hold however much cases were oversampled.
        predictors: Columns of genotypes and the like. By default, all others but ids.
        covariates: Predictors that act on both traits in every model.
        components: Replace the other predictors by this many principal components.
        models: Of M1 to M8. By default M7, M8 and M6, or those of the preset.
        preset: "experiment1", "experiment2" or "experiment3" of the paper.
        settings: `standardise`, and the priors. A list of values makes a prior of each.

    The other arguments are those of `mr`.
    """
    sampler = CollapsedMAP() if sampler == "map" else sampler
    run = Run.of(sampler, settings, seed, device, plugins, out, overwrite)
    sweep, standardise = _plan(run, models, preset)
    roles = Roles(biomarker, disease, _names(predictors), _names(covariates), case, outcome_type)
    study = _load(cohort, roles, components, run.notes)
    options = vars(roles) | {"components": components, "models": sweep.models, "preset": preset}
    if prevalence is not None:
        study = study.with_prevalence(prevalence)
        options["prevalence"] = study.prevalence
    arrays = [study.biomarker, study.disease, study.predictors]
    folder = run.folder("direction", options, input_files(cohort=cohort) | {"data": arrays})
    fitted = study.standardised() if standardise else study
    comparison = _compare(run, fitted, sweep)
    verdict = comparison.verdict
    if verdict.name != UNDETERMINED and (sweep != DEFAULT or not standardise):
        plain = replace(run, sampler="auto", settings={})
        verdict = confirmed(verdict, _compare(plain, study.standardised(), DEFAULT).verdict)
    result = Direction(roles, fitted, comparison, verdict.name, verdict.reason, seed, run.notes)
    run.notes.warn(*result.flags)
    run.notes.remark(f"Verdict: {verdict.name}. {verdict.reason}")
    if folder is not None:
        folder.write(result.files)
    return result


def _plan(run: Run, models: Any, preset: str | None) -> tuple[Sweep, bool]:
    """The fits to make, and whether to standardise the columns first."""
    run.check({"spiv": _Settings})
    own = settings_for("spiv", _Settings, run.settings)
    scaling = configure("spiv", _Settings, {"standardise": own.get("standardise", True)})
    return plan_sweep([name.upper() for name in _names(models)], preset, own), scaling.standardise


def _names(given: Any) -> list[str]:
    """From a list, or from text with commas."""
    each = [] if given is None else as_list(given)
    return [name.strip() for text in each for name in str(text).split(",") if name.strip()]


def _load(cohort: Any, roles: Roles, components: int | None, notes: Findings) -> BiomarkerStudy:
    study, account = read_biomarker_study(cohort, roles)
    notes.remark(*account.remarks)
    notes.warn(*account.warnings)
    if components is not None:
        study.check_size(MOST_GENOTYPES)
        study, share = study.with_components(components)
        notes.remark(f"{components} principal components keep {share:.0%} of the variance.")
    study.check_size(MOST_PREDICTORS)
    if (repeated := study.repeats()).any():
        notes.warn(
            f"Left out, as other predictors repeat them: {listed(study.names[repeated].tolist())}."
        )
        study = study.keeping(~repeated)
    study.check_not_copies()
    cases = f", of whom {int(study.disease.sum()):,} are cases" * study.binary
    notes.remark(
        f"{len(study.disease):,} people{cases}. Predictors: {listed(study.names.tolist())}."
    )
    return study


def _compare(run: Run, study: BiomarkerStudy, sweep: Sweep) -> Comparison:
    people = {"biomarker": study.biomarker, "disease": study.disease, "g": study.predictors}
    cohort = DataSets(
        people,
        sizes=np.array([len(study.disease)]),
        identities=np.zeros(1, np.uint64),
        constants={"is_covariate": study.is_covariate[None].astype(float)},
    )
    sets, model = sweep.batch(cohort), SPIV(binary=study.binary)
    found = Comparison(sweep, run.fitter("spiv", model, sets, _SUMMARISED).run(sets))
    if study.binary:
        return allowing_for_sampling(found, people, study.is_covariate, study.prevalence)
    return found
