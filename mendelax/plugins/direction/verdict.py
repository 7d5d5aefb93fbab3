"""From the evidence of every fit to one answer, or the reason why there is none."""

import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from mendelax.findings import OK
from mendelax.kernel.results import Results
from mendelax.plugins.direction.spiv.specification import (
    CAUSAL,
    CONFOUNDED,
    GRAPHS,
    HYPOTHESES,
    REVERSE,
)
from mendelax.plugins.direction.spiv.sweep import Sweep

UNDETERMINED = "undetermined"
# The evidence for a link grows with the data. That for its absence hardly does.
LEAST_BAYES_FACTOR = {CAUSAL: 5, REVERSE: 5, CONFOUNDED: 3}
WORDS = {
    CAUSAL: "an effect of the biomarker on the disease",
    REVERSE: "an effect of the disease on the biomarker",
    CONFOUNDED: "confounding alone",
}


class Verdict(NamedTuple):
    name: str
    reason: str


class Comparison:
    """One cohort's fits. Arrays run over (prior, model) or (prior, hypothesis).

    Attributes:
        margins: The log Bayes factor of each hypothesis over its best rival. A hypothesis has
            the mean evidence of its models.
    """

    def __init__(self, sweep: Sweep, results: Results, cohort: int = 0) -> None:
        self.sweep, self._results = sweep, results
        self._lanes = (cohort * len(sweep.fits) + np.arange(len(sweep.fits))).reshape(
            len(sweep.priors), -1
        )
        self.status = results.status[self._lanes]
        self.log_evidence = self.statistic("log_evidence")
        own = np.array([GRAPHS[model].hypothesis for model in sweep.models])
        self.is_reverse, self._doubt = own == REVERSE, ""
        self.hypotheses = [name for name in HYPOTHESES if name in own]
        each = [self.log_evidence[:, own == name] for name in self.hypotheses]
        pooled = np.column_stack([logsumexp(x, axis=1, b=1 / x.shape[1]) for x in each])
        rivals = np.where(np.eye(len(each), dtype=bool), -np.inf, pooled[:, None]).max(axis=2)
        self.margins = pooled - rivals

    @property
    def probability(self) -> np.ndarray:
        """Of each model, if all were equally likely beforehand."""
        return softmax(self.log_evidence, axis=1)

    def statistic(self, name: str) -> np.ndarray:
        found = self._results.statistics.get(name)
        return np.full(self._lanes.shape, np.nan) if found is None else found[self._lanes]

    def summary(self, parameter: str, part: str) -> np.ndarray:
        return self._results.summary[parameter][part][self._lanes]

    def excludes_zero(self, parameter: str) -> np.ndarray:
        return self.summary(parameter, "lower") * self.summary(parameter, "upper") > 0

    def doubting_reverse(self, doubt: str) -> Self:
        """With this as the status of the reverse models' sound fits, which bars their verdict."""
        doubted = copy.copy(self)
        doubted._doubt = doubt
        doubted.status = np.where(self.is_reverse & (self.status == OK), doubt, self.status)
        return doubted

    @property
    def verdict(self) -> Verdict:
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
        found = f"Every prior favours {WORDS[name]}, {_factor(margins.min())}"
        if (margins - error).min() < np.log(needed := LEAST_BAYES_FACTOR[name]):
            return Verdict(
                UNDETERMINED, f"{found}, but a verdict needs clearly more than {needed}."
            )
        if name == CONFOUNDED and not self._needs_confounder():
            reason = "but the data do not show an association that a link would leave unexplained"
            return Verdict(UNDETERMINED, f"{found}, {reason}.")
        return Verdict(name, f"{found}.")

    def _obstacle(self) -> str | None:
        if len(self.hypotheses) < 2:
            return "The models share one hypothesis, so nothing was compared."
        if self._doubt:
            return f"A reverse model finds a link, but {self._doubt}."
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


def _factor(margin: float) -> str:
    size = f"{float(f'{np.exp(margin):.2g}'):,g}" if margin < np.log(9e5) else "900,000"
    return f"by a Bayes factor of at least {size}"
