"""From GWAS files to heritability, genetic correlation and sample overlap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from mendelax.errors import InputError
from mendelax.findings import OK, Finding, Findings, doubt, note, routine, with_doubt
from mendelax.genetics.p_values import z_of
from mendelax.io.gwas.checks import CONTINUOUS
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.study import Study
from mendelax.io.selection.studies import Job, check_filters, open_trait_files
from mendelax.kernel.data import DataSets
from mendelax.kernel.engine import Engine
from mendelax.kernel.settings import check_all_used, configure
from mendelax.plugins.ldsc import inputs
from mendelax.plugins.ldsc.estimator import LDSC, LEAST_HERITABILITY_Z, Heritability
from mendelax.plugins.ldsc.options import LdscOptions
from mendelax.plugins.ldsc.result import LdscResult, RegressionLine
from mendelax.runtime.fitting import Fitter
from mendelax.runtime.run import Run

_LARGEST_OVERLAP = 0.95
_IMPRECISE_OVERLAP = 0.1
_MEDIAN_CHI_SQUARED = 0.4549
_GROUPS_DRAWN = 40
_FEWEST_COMPARED = 100
# Sample sizes or shares of cases agree if a heritability would differ by less than this factor.
_AGREEMENT = 1.25
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("quantity", "trait"), pl.String),
        **dict.fromkeys(("estimate", "se", "p_value"), pl.Float64),
        "status": pl.String,
        "n_variants": pl.Int64,
    }
)


class Liability(NamedTuple):
    """How a trait's heritability is put on the liability scale.

    Attributes:
        factor: What to multiply it by, if the trait has a prevalence.
        doubt: Why the product should not be trusted.
        size: The standard column of the sample size that the factor goes with.
    """

    factor: float | None = None
    doubt: Finding | None = None
    size: str = "n"


class Quantity(NamedTuple):
    """A row of the table, with the doubts that concern it alone."""

    name: str
    traits: Sequence[str]
    estimate: float
    se: float = np.nan
    doubts: Sequence[Finding | None] = ()


def analyse(options: LdscOptions, run: Run) -> LdscResult:
    """The body of the command `ldsc`."""
    kind = Heritability if options.second is None else LDSC
    check_all_used(run.settings, [("ldsc", kind)])
    method = configure("ldsc", kind, run.settings)
    job = Job(options.part(GwasOptions), None, run.findings)
    studies = open_trait_files(options.sources, options, run.formats)
    for study in studies:
        # A z-score is the same on every scale.
        run.findings.add(*(each for each in study.findings if each.code != "linear-scale"))
        run.findings.add(*_doubts_of_z_scores(study))
    check_filters(studies, job)
    said = zip(options.per_file("prevalence"), options.per_file("case_fraction"), strict=True)
    liabilities = [
        _liability(study, *own, run.findings) for study, own in zip(studies, said, strict=True)
    ]
    scores = inputs.read_ld_scores(options.ld_scores, options.ld_weights)
    run.inputs.add("ld_scores", scores.files)
    run.open_folder()
    each = [
        inputs.scored_rows(study, scores, job, liability.size)
        for study, liability in zip(studies, liabilities, strict=True)
    ]
    rows = each[0] if len(each) == 1 else inputs.scored_pair(each, studies, job)
    sets = _in_standard_deviations(rows, scores)
    results = run.fitter("ldsc", method, sets).run(sets)
    found = {name: float(values[0]) for name, values in results.statistics.items()}
    if not found:
        message = f"LD score regression cannot run: {results.status[0]}. Loosen the filters."
        raise InputError(message, "too-few-variants")
    run.findings.add(*inputs.scarcity_findings(len(rows), scores))
    traits = tuple(study.trait for study in studies)
    quantities = _quantities(found, sets, traits, liabilities, method.fix_intercepts)
    return LdscResult(
        table=_table(quantities, len(rows), run.findings),
        traits=traits,
        statistics=found,
        liability_factors=tuple(each.factor for each in liabilities),
        lines=tuple(_lines(found, sets, traits)),
    )


def estimate_overlap(
    rows: pl.DataFrame,
    traits: Sequence[str],
    scores: inputs.LdScores,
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
    for each in inputs.scarcity_findings(len(rows), scores):
        # The overlap is a small correction to MR, so a poor estimate of it is not a doubt there.
        wrong = f"The overlap of {names} may be wrong, as {each.message}."
        findings.add(note(each.code, wrong) if each.severity == "doubt" else each)
    method = replace(configure("ldsc", LDSC, settings), fix_intercepts=False)
    sets = _in_standard_deviations(rows, scores)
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


def _in_standard_deviations(rows: pl.DataFrame, scores: inputs.LdScores) -> DataSets:
    columns = inputs.trait_columns(inputs.in_standard_deviations(rows))
    return inputs.with_scores(columns, rows, scores)


def _doubts_of_z_scores(study: Study) -> Iterator[Finding]:
    """Rounding that hardly moves one variant's z-score can move the mean of their squares."""
    common = pl.col("maf").fill_null(0.5) >= 0.01
    rows = study.sample.filter(common, pl.col("stated_log_p") < 7, pl.col("z").abs() < 6)
    implied = (z_of(rows["stated_log_p"].to_numpy()) ** 2).sum()
    if len(rows) < _FEWEST_COMPARED or not implied:
        return
    if not _agree(ratio := (rows["z"] ** 2).sum() / implied, 1):
        message = (
            f"{study.name}: the effects and standard errors give χ² statistics {ratio:.2g} times "
            "those of the p-values, as rounding or genomic control would. Give --gwas-columns se= "
            "to follow the p-values, or p= to ignore them."
        )
        yield doubt("z-scores-differ", message, study.name, [study.trait])


def _liability(
    study: Study, prevalence: float | None, given: float | None, findings: Findings
) -> Liability:
    """The share of cases must be the one that goes with the sample size, which may be effective."""
    if prevalence is None:
        if study.scale != CONTINUOUS:
            message = f"{study.trait} is binary: --prevalence adds the liability scale."
            findings.add(routine("observed-scale", message, study.name))
        return Liability()
    stated, effective = _cases_in_file(study)
    share, conflict, size = given or stated, None, "n"
    # In a meta-analysis, the totals of cases and controls overstate the effective size.
    if study.has("effective_n") and study.hints.n is None and "n" not in study.hints.columns:
        effective, size = True, "effective_n"
    if effective:
        share = 0.5
        message = (
            f"{study.name} gives an effective sample size, which was used. Its share of cases is "
            "then 0.5, for the observed scale too."
        )
        tell = routine if given in (None, 0.5) else note
        findings.add(tell("effective-sample-size", message, study.name))
    elif given and stated and not _agree(given * (1 - given), stated * (1 - stated)):
        message = (
            f"--case-fraction is {given:g}, but {stated:.2g} of the sample size in {study.name} "
            "are cases. Leave it out, or name an effective size with --gwas-columns n=COLUMN."
        )
        conflict = doubt("case-fraction-contradicted", message, study.name, [study.trait])
    if not share:
        raise InputError(
            f"The liability scale needs the share of cases in {study.name}. Give --case-fraction.",
            "no-case-fraction",
        )
    height = np.exp(-(ndtri(prevalence) ** 2) / 2) / np.sqrt(2 * np.pi)
    factor = (prevalence * (1 - prevalence) / height) ** 2 / (share * (1 - share))
    return Liability(float(factor), conflict, size)


def _cases_in_file(study: Study) -> tuple[float | None, bool]:
    """The share of cases, if the file shows it, and whether its sample size is effective."""
    listed = study.decoder.lenient(study.raw_sample, "controls")
    controls = pl.lit(listed.median() or study.decoder.facts.controls, pl.Float64)
    cases, n = pl.col("cases"), pl.col("n")
    share, total, effective = study.sample.select(
        share=(cases / n).median(),
        total=(cases.median() + controls) / n.median(),
        effective=4 / (1 / cases.median() + 1 / controls) / n.median(),
    ).row(0)
    if total and not _agree(total, 1):
        # The sample size is not the number of people, whatever its column is called.
        return None, study.effective_n or _agree(effective, 1)
    return share if share and 0 < share < 1 else None, study.effective_n


def _agree(first: float, second: float) -> bool:
    return 1 / _AGREEMENT < first / second < _AGREEMENT


def _quantities(
    found: Mapping[str, float],
    sets: DataSets,
    traits: Sequence[str],
    liabilities: Sequence[Liability],
    fixed_intercepts: bool,
) -> Iterator[Quantity]:
    def with_error(name: str, factor: float = 1.0) -> tuple[float, float]:
        known = fixed_intercepts and ("intercept" in name or name == "overlap")
        return factor * found[name], np.nan if known else factor * found[f"{name}_se"]

    for side, trait, (factor, conflict, _) in zip("xy", traits, liabilities, strict=False):
        squares, own = _z_scores(sets, side) ** 2, [trait]
        (intercept, error), excess = with_error(f"intercept_{side}"), squares.mean() - 1
        # With many more cases than the population has, the observed scale may pass 1.
        impossible = _doubt_of_h2(trait, *with_error(f"h2_{side}", factor or 1))
        yield Quantity("h2", own, *with_error(f"h2_{side}"), [impossible])
        if factor:
            scaled = with_error(f"h2_{side}", factor)
            yield Quantity("h2_liability", own, *scaled, [conflict, impossible])
        yield Quantity("intercept", own, intercept, error)
        if excess > 0 and not fixed_intercepts:
            yield Quantity("attenuation", own, (intercept - 1) / excess, error / excess)
        yield Quantity("mean_chisq", own, excess + 1)
        yield Quantity("lambda_gc", own, float(np.median(squares)) / _MEDIAN_CHI_SQUARED)
    if len(traits) == 1:
        return
    yield Quantity("genetic_covariance", traits, *with_error("genetic_covariance"))
    if any(each.factor for each in liabilities):
        scale = float(np.sqrt(np.prod([each.factor or 1 for each in liabilities])))
        scaled, doubts = with_error("genetic_covariance", scale), [e.doubt for e in liabilities]
        yield Quantity("genetic_covariance_liability", traits, *scaled, doubts)
    yield Quantity("rg", traits, *with_error("rg"), [_doubt_of_rg(found)])
    for name in ("cross_intercept", "overlap"):
        yield Quantity(name, traits, *with_error(name))


def _doubt_of_h2(trait: str, estimate: float, se: float) -> Finding | None:
    message = (
        f"the heritability of {trait} is above 1: check its sample size and the LD scores, and "
        "give a binary trait's --prevalence"
    )
    return doubt("heritability-above-one", message, trait) if estimate - 2 * se > 1 else None


def _doubt_of_rg(found: Mapping[str, float]) -> Finding | None:
    if not min(found["h2_x"], found["h2_y"]) > 0:
        return doubt("no-heritability", "undefined: a heritability is not above zero", "rg")
    if any(found[name] < LEAST_HERITABILITY_Z * found[f"{name}_se"] for name in ("h2_x", "h2_y")):
        message = f"unstable: a heritability is under {LEAST_HERITABILITY_Z} standard errors"
        return doubt("weak-heritability", message, "rg")
    return None


def _table(quantities: Iterator[Quantity], variants: int, findings: Findings) -> pl.DataFrame:
    rows = []
    for name, traits, estimate, se, doubts in quantities:
        null = 1 if name == "intercept" else 0
        p_value = 2 * ndtr(-abs(estimate - null) / se) if se > 0 else np.nan
        own = [each for each in doubts if each]
        if not own and not np.isfinite(estimate):
            own = [doubt("no-estimate", "no finite estimate", name)]
        findings.add_flagged(*own)
        status = OK
        for each in (*findings.input_doubts, *own):
            status = with_doubt(status, each.message) if each.applies_to(traits) else status
        rows.append((name, " and ".join(traits), estimate, se, p_value, status, variants))
    return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)


def _lines(
    found: Mapping[str, float], sets: DataSets, traits: Sequence[str]
) -> Iterator[RegressionLine]:
    columns = sets.columns
    fitted = [(k, k, t, f"h2_{k}", f"intercept_{k}") for k, t in zip("xy", traits, strict=False)]
    if len(traits) == 2:
        fitted.append(("x", "y", " and ".join(traits), "genetic_covariance", "cross_intercept"))
    groups = np.array_split(columns["ld_score"].argsort(), _GROUPS_DRAWN)
    for first, second, title, total, intercept in fitted:
        values = {
            "ld_score": columns["ld_score"],
            "product": _z_scores(sets, first) * _z_scores(sets, second),
        }
        means = {name: [each[group].mean() for group in groups] for name, each in values.items()}
        n = np.sqrt(columns[f"n{first}"] * columns[f"n{second}"]).mean()
        slope = float(found[total] * n / sets.constants["common"][0])
        yield RegressionLine(title, pl.DataFrame(means), found[intercept], slope)


def _z_scores(sets: DataSets, side: str) -> np.ndarray:
    return sets.columns[f"b{side}"] / sets.columns[f"s{side}"]
