"""From the evidence of every fit to one answer, or the reason why there is none."""

import copy
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logsumexp, softmax

from mendelax.findings import OK, Finding, doubt, with_doubt
from mendelax.kernel.results import Results
from mendelax.plugins.direction.specification import (
    CAUSAL,
    CONFOUNDED,
    GRAPHS,
    HYPOTHESES,
    REVERSE,
    Sweep,
)
from mendelax.plugins.direction.study import BiomarkerStudy
from mendelax.text_lists import listed

UNDETERMINED = "undetermined"
# The evidence for a link grows with the data. That for its absence hardly does.
LEAST_BAYES_FACTOR = {CAUSAL: 5, REVERSE: 5, CONFOUNDED: 3}
IN_WORDS = {
    CAUSAL: "an effect of the biomarker on the disease",
    REVERSE: "an effect of the disease on the biomarker",
    CONFOUNDED: "confounding alone",
}
OVERSAMPLED = "oversampling of cases could explain this link"
_ASK = "give the disease's --prevalence in the population (in a cohort, its share of cases)"
STRUCTURE = doubt(
    "population-structure",
    "unlinked predictors are correlated, as in a mix of ancestries, which can pass for a link: "
    "name ancestry or genome-wide principal components with --covariates",
)
BOTH_WAYS = doubt("effects-both-ways", "effects seem to run both ways, which no model here allows")
_SAMPLING = "oversampled-cases"
_LEAST_Z = 2
# Over confounding alone, for a link to count against a verdict of the other way.
_LEAST_OPPOSING_FACTOR = 2
# Opposite links whose product is above this are about each other's inverse.
_INVERSE = 0.7

ByFit = Float[np.ndarray, "prior model"]


class Verdict(NamedTuple):
    """One of "causal", "reverse", "confounded" or "undetermined", and why in a sentence or two."""

    name: str
    reason: str


class Comparison:
    """One cohort's fits: every model under every prior.

    Args:
        sweep: The models and the priors.
        results: Those of `sweep.batch`.
        cohort: Which of that batch's cohorts this is.

    Attributes:
        status, log_evidence: By prior and model.
        hypothesis_of: Each model's.
        hypotheses: Those that have a model here.
        margins: By prior and hypothesis, its log Bayes factor over its best rival. A hypothesis
            has the mean evidence of its models.
        doubts: What the data show that the models do not allow for. Any bars a verdict.
    """

    def __init__(self, sweep: Sweep, results: Results, cohort: int = 0) -> None:
        self.sweep, self._results = sweep, results
        self._lanes = (cohort * len(sweep.fits) + np.arange(len(sweep.fits))).reshape(
            len(sweep.priors), -1
        )
        self.status = results.status[self._lanes]
        self.log_evidence = self.statistic("log_evidence")
        own = np.array([GRAPHS[model].hypothesis for model in sweep.models])
        self.hypothesis_of = own
        self.doubts: tuple[Finding, ...] = ()
        self.hypotheses = [name for name in HYPOTHESES if name in own]
        each = [self.log_evidence[:, own == name] for name in self.hypotheses]
        pooled = np.column_stack([logsumexp(x, axis=1, b=1 / x.shape[1]) for x in each])
        rivals = np.where(np.eye(len(each), dtype=bool), -np.inf, pooled[:, None]).max(axis=2)
        self.margins = pooled - rivals

    @property
    def probability(self) -> ByFit:
        """Of each model, if all were equally likely beforehand."""
        return softmax(self.log_evidence, axis=1)

    def statistic(self, name: str) -> ByFit:
        """A number about each whole fit. NaN if the sampler does not give it."""
        found = self._results.statistics.get(name)
        return np.full(self._lanes.shape, np.nan) if found is None else found[self._lanes]

    def summary(self, parameter: str, part: str) -> Float[np.ndarray, "prior model ..."]:
        """One part of a parameter's summary, such as its "estimate"."""
        return self._results.summary[parameter][part][self._lanes]

    def excludes_zero(self, parameter: str) -> Bool[np.ndarray, "prior model ..."]:
        """Whether a parameter's 95% interval does."""
        return self.summary(parameter, "lower") * self.summary(parameter, "upper") > 0

    def best(self, hypothesis: str) -> int:
        """The position of its model with the most evidence under the first prior."""
        own = np.flatnonzero(self.hypothesis_of == hypothesis)
        return own[self.log_evidence[0, own].argmax()]

    def doubting(self, finding: Finding, *hypotheses: str) -> Self:
        """With a doubt in the status of these hypotheses' fits."""
        doubted, own = copy.copy(self), np.isin(self.hypothesis_of, hypotheses)
        doubted.doubts = (*self.doubts, finding)
        flagged = np.frompyfunc(with_doubt, 2, 1)(self.status, finding.message)
        doubted.status = np.where(own, flagged, self.status)
        return doubted

    @property
    def verdict(self) -> Verdict:
        """The hypothesis that wins clearly under every prior, if there is one."""
        if obstacle := self._obstacle():
            return Verdict(UNDETERMINED, obstacle)
        best = self.margins.argmax(axis=1)
        if (best != best[0]).any():
            wins = zip(self.hypotheses, np.bincount(best, minlength=3), strict=False)
            tally = ", ".join(f"{name} under {count}" for name, count in wins if count)
            return Verdict(UNDETERMINED, f"The priors disagree on the best explanation: {tally}.")
        name, margins = self.hypotheses[best[0]], self.margins[:, best[0]]
        # Twice the Monte Carlo error of a difference, taken at the noisiest fit.
        error = 2 * np.sqrt(2) * self.statistic("log_evidence_se").max(axis=1)
        found = f"Every prior favours {IN_WORDS[name]}, {_bayes_factor_text(margins.min())}"
        if (margins - error).min() < np.log(needed := LEAST_BAYES_FACTOR[name]):
            return Verdict(
                UNDETERMINED, f"{found}, but a verdict needs clearly more than {needed}."
            )
        if name == CONFOUNDED and not self._needs_confounder():
            reason = "but the data do not show an association that a link would leave unexplained"
            return Verdict(UNDETERMINED, f"{found}, {reason}.")
        other = {CAUSAL: REVERSE, REVERSE: CAUSAL}.get(name)
        if other in self.hypotheses and self.excludes_zero("w")[:, self.best(other)].all():
            found += ". An effect the other way as well is not ruled out"
        return Verdict(name, f"{found}.")

    def findings(self) -> list[Finding]:
        """A doubt for each model and each message that is in the status of one of its fits."""
        codes = self._results.codes | {each.message: each.code for each in self.doubts}
        found = []
        for model, statuses in zip(self.sweep.models, self.status.T, strict=True):
            for message, code in codes.items():
                priors = [number for number, each in enumerate(statuses, 1) if message in each]
                if priors:
                    found.append(doubt(code, message, f"{model}, under prior {listed(priors, 5)}"))
        return found

    def _obstacle(self) -> str | None:
        if len(self.hypotheses) < 2:
            return "The models share one hypothesis, so nothing was compared."
        if self.doubts:
            first = self.doubts[0]
            lead = "A reverse model finds a link, but" if first.code == _SAMPLING else "Withheld:"
            return f"{lead} {first.message}."
        if flagged := (self.status != OK).sum():
            return f"{flagged} of {self.status.size} fits failed their checks."
        if np.isnan(self.log_evidence).any():
            return "This sampler does not estimate the evidence."
        return None

    def _needs_confounder(self) -> bool:
        """Weak instruments also favour the simplest model. Then a link alone still fits."""
        has = [GRAPHS[model].confounder for model in self.sweep.models]
        return bool(self.excludes_zero("confounding")[:, has].all())


def confirmed(own: Verdict, default: Verdict) -> Verdict:
    """The verdict of other models or priors stands only if the default analysis shares it.

    A sweep of vague priors, or of wrong fixed precisions, can agree on the wrong direction.
    """
    if own.name == default.name:
        return Verdict(own.name, f"{own.reason} The default analysis agrees.")
    other = f"The default analysis does not confirm it ({default.name}). {default.reason}"
    return Verdict(UNDETERMINED, f"{own.reason} {other}")


def _bayes_factor_text(margin: float) -> str:
    size = f"{float(f'{np.exp(margin):.2g}'):,g}" if margin < np.log(9e5) else "900,000"
    return f"by a Bayes factor of at least {size}"


def checked(found: Comparison, study: BiomarkerStudy) -> Comparison:
    """Check for what can pass for a one-way link.

    Args:
        found: The fits.
        study: The people that were fitted.

    Returns:
        The same fits, with a doubt if they fail a check.
    """
    if study.structured:
        return found.doubting(STRUCTURE, *HYPOTHESES)
    both_ways = _runs_both_ways(found, study)
    claimed = both_ways or _claims_reverse_link(found)
    if study.binary and claimed and _sampling_could_explain(found, study):
        message = f"{OVERSAMPLED}: {_ASK}" if study.prevalence is None else OVERSAMPLED
        return found.doubting(doubt(_SAMPLING, message), REVERSE)
    return found.doubting(BOTH_WAYS, CAUSAL, REVERSE) if both_ways else found


def _runs_both_ways(found: Comparison, study: BiomarkerStudy) -> bool:
    """Whether the data need each link, although no model has both."""
    if found.hypotheses != list(HYPOTHESES):
        return False
    *linked, unlinked = map(found.best, HYPOTHESES)
    gains = found.log_evidence[:, linked] - found.log_evidence[:, [unlinked]]
    if not (gains > np.log(_LEAST_OPPOSING_FACTOR)).all():
        return False
    if found.summary("w", "estimate")[0, linked].prod() < _INVERSE:
        return True
    # One set of instruments fits a link, or its inverse the other way. A second link would show
    # as other predictors that act on both traits.
    on_both = found.excludes_zero("u") & found.excludes_zero("wg") & ~study.is_covariate
    return bool(on_both[0, linked].sum(axis=1).min() > 1)


def _sampling_could_explain(found: Comparison, study: BiomarkerStudy) -> bool:
    """Whether the way people were sampled could explain a reverse link.

    Cases carry more of the disease's variants. If their biomarker also differs, for whatever
    reason, oversampling them makes those variants track it, just as reverse causation does. The
    variants' odds ratios survive such sampling, so a causal link is not at risk in this way.
    """
    best = 0, found.best(REVERSE)
    instruments = ~found.excludes_zero("u")[best] & ~study.is_covariate
    z = reverse_z(study.columns, instruments, study.prevalence)
    return not z * np.sign(found.summary("w", "estimate")[best]) > _LEAST_Z


def reverse_z(
    people: Mapping[str, np.ndarray],
    instruments: Bool[np.ndarray, " predictor"],
    prevalence: float | None,
) -> float:
    """The z-score of the biomarker's slope on the risk score of some predictors, given the others.

    People are weighted to the prevalence. Without one, the slope is taken within cases and within
    controls, which removes as much as the oversampling of a very rare disease could add.
    """
    disease, g = people["disease"], people["g"]
    score = g[:, instruments] @ _risk_weights(g, disease)[instruments]
    if not score.any():
        return 0.0
    columns, roots = [score, g[:, ~instruments], np.ones(len(g))], np.ones(len(g))
    if prevalence is None:
        columns.append(disease)
    else:
        share = disease.mean()
        roots = np.sqrt(np.where(disease, prevalence / share, (1 - prevalence) / (1 - share)))
    design = np.column_stack(columns) * roots[:, None]
    return float(_robust_regression(design, people["biomarker"] * roots)[1][0])


def _claims_reverse_link(found: Comparison) -> bool:
    """By the verdict, or by the interval of a reverse model that leads under some prior."""
    own = found.hypothesis_of == REVERSE
    beaten = (found.probability[:, own].sum(axis=1) < 0.5).all()
    clear = found.excludes_zero("w")[:, own].any()
    return found.verdict.name == REVERSE or bool(clear and not beaten)


def _risk_weights(
    g: Float[np.ndarray, "person predictor"], disease: Float[np.ndarray, " person"]
) -> Float[np.ndarray, " predictor"]:
    """From the disease alone, and shrunk so that idle predictors do not drown the others."""
    slopes, z = _robust_regression(np.column_stack([g, np.ones(len(g))]), disease)
    return (slopes * (1 - 1 / np.maximum(z**2, 1)))[:-1]


def _robust_regression(
    design: Float[np.ndarray, "person term"], values: Float[np.ndarray, " person"]
) -> tuple[Float[np.ndarray, " term"], Float[np.ndarray, " term"]]:
    """Least-squares coefficients, and z-scores that allow unequal variances."""
    inverse = np.linalg.inv(design.T @ design)
    slopes = inverse @ (values @ design)
    scores = design * (values - design @ slopes)[:, None]
    return slopes, slopes / np.sqrt(np.diag(inverse @ (scores.T @ scores) @ inverse))
