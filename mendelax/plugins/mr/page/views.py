"""What an MR report is made from, and views of it for one pair and one method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mendelax.findings import OK
from mendelax.genetics.instruments import Instruments, Pairs
from mendelax.genetics.mr import MRMethod
from mendelax.kernel.results import Results
from mendelax.report import words
from mendelax.report.page import Chart


@dataclass(frozen=True)
class Run:
    """One method on every pair.

    Attributes:
        settings: Its options, as it ran.
        figures: Gives the method's own charts for one fit.
    """

    name: str
    mr: MRMethod
    results: Results
    settings: Mapping[str, Any] = field(default_factory=dict)
    figures: Callable[["Fit"], Sequence[Chart]] | None = None

    @property
    def title(self) -> str:
        return self.mr.title or self.name

    def effect(self, statistic: str) -> np.ndarray:
        """A column of the effect's summary, (pair, exposure or 1)."""
        return self._by_pair(self.results.summary.get(self.mr.effect, {}).get(statistic))

    def statistic(self, name: str) -> np.ndarray:
        """A further result, (pair, exposure or 1); NaN if the method gives none."""
        return self._by_pair(self.results.statistics.get(name))

    def _by_pair(self, values: np.ndarray | None) -> np.ndarray:
        count = len(self.results.status)
        return np.full((count, 1), np.nan) if values is None else values.reshape(count, -1)


@dataclass(frozen=True)
class Analysis:
    """Everything that a report says.

    Attributes:
        runs: The methods that the user chose.
        ivw, egger: The source of the diagnostics, whether chosen or not.
        standardised: Continuous traits were put in standard deviations.
        flows: For each pair, steps with a `label`, a `count` and whether those were `dropped`.
        sources: A row per input file.
        preparation: Sentences on how instruments were selected and harmonised.
    """

    pairs: Pairs
    runs: Sequence[Run]
    ivw: Run | None = None
    egger: Run | None = None
    seed: int | None = None
    standardised: bool = False
    flows: Sequence[Sequence[Any]] = ()
    sources: Sequence[Mapping[str, Any]] = ()
    preparation: Sequence[str] = ()
    warnings: Sequence[str] = ()
    remarks: Sequence[str] = ()

    @property
    def uses_instruments(self) -> bool:
        return not all(run.mr.genome_wide for run in self.runs)

    def own_variants(self, pair: int) -> list[str]:
        """A sentence for each method that took its variants from the whole genome."""
        return [
            f"{run.title} used {words.counted(run.results.sets.sizes[pair], 'variant')} of its own "
            "choice from the whole genome, and estimated the sample overlap itself."
            for run in self.runs
            if run.mr.genome_wide and np.isfinite(run.effect("estimate")[pair]).any()
        ]


@dataclass(frozen=True)
class Fit:
    """One method's result for one exposure of one pair."""

    run: Run
    effect: "Effect"

    @property
    def status(self) -> str:
        return self.run.results.status[self.effect.pair]

    @property
    def ok(self) -> bool:
        return self.status == OK

    @property
    def label(self) -> str:
        """The method's title, which never hides a flag."""
        return self.run.title if self.ok else f"{self.run.title} (flagged)"

    @property
    def estimate(self) -> float:
        return self.summary("estimate")

    @property
    def interval(self) -> tuple[float, float, float]:
        """The estimate, and the ends of its 95% interval."""
        return self.estimate, self.summary("lower"), self.summary("upper")

    @property
    def detail(self) -> dict[str, np.ndarray]:
        """An estimator's curves, or a model's `draws/NAME` and `weights`."""
        return self.run.results.detail[self.effect.pair] or {}

    @property
    def draws(self) -> np.ndarray | None:
        """Of the effect; they are weighted by `detail["weights"]`."""
        return self._column(self.detail.get(f"draws/{self.run.mr.effect}"))

    def summary(self, name: str) -> float:
        return float(self._own(self.run.effect(name))[self.effect.pair])

    def statistic(self, name: str) -> float:
        return float(self._own(self.run.statistic(name))[self.effect.pair])

    def per_variant(self, name: str) -> np.ndarray | None:
        """A value per variant, or None if the method gave none."""
        results = self.run.results
        values = results.per_row.get(name)
        return None if values is None else self._column(values[results.sets.rows(self.effect.pair)])

    def _column(self, values: np.ndarray | None) -> np.ndarray | None:
        if values is None or not values.size:
            return None
        own = self._own(values.reshape(len(values), -1))
        return own if np.isfinite(own).any() else None

    def _own(self, values: np.ndarray) -> np.ndarray:
        return values[:, self.effect.exposure if values.shape[1] > 1 else 0]


@dataclass(frozen=True)
class Effect:
    """All that is known of the effect of one exposure on the outcome of one pair."""

    findings: Analysis
    pair: int
    exposure: int = 0

    @cached_property
    def data(self) -> Instruments:
        return self.findings.pairs[self.pair]

    @property
    def fits(self) -> list[Fit]:
        return [Fit(run, self) for run in self.findings.runs]

    @property
    def ivw(self) -> Fit | None:
        return Fit(self.findings.ivw, self) if self.findings.ivw else None

    @property
    def egger(self) -> Fit | None:
        return Fit(self.findings.egger, self) if self.findings.egger else None

    @property
    def exposure_name(self) -> str:
        return self.data.exposures[self.exposure]

    @property
    def name(self) -> str:
        return f"{self.exposure_name} on {self.data.outcome}"

    @property
    def siblings(self) -> list["Effect"]:
        """The effects of all the pair's exposures."""
        return [Effect(self.findings, self.pair, k) for k in range(len(self.data.exposures))]

    @property
    def pair_name(self) -> str:
        return f"{words.joined(self.data.exposures, 4)} on {self.data.outcome}"

    def turn(self, exposure: int = 0) -> np.ndarray:
        """Each variant's sign that counts the allele which raises this exposure."""
        return np.where(self.data.bx[:, exposure] < 0, -1, 1)

    def from_ivw(self, name: str) -> np.ndarray | None:
        return self.ivw.per_variant(name) if self.ivw else None

    @property
    def outliers(self) -> np.ndarray:
        found = self.from_ivw("outlier")
        return np.zeros(len(self.data), bool) if found is None else found > 0

    def first_with(self, name: str) -> tuple[Fit, np.ndarray] | None:
        """The first chosen method that says this of each variant, preferring a sound fit."""
        for fit in sorted(self.fits, key=lambda fit: not fit.ok):
            if (values := fit.per_variant(name)) is not None:
                return fit, values
        return None


def odds_ratios(*log_odds: float) -> list[float]:
    with np.errstate(over="ignore"):
        return np.exp(log_odds).tolist()
