"""Flag the fits whose data break their method's assumptions by enough to matter.

A published method gives its published numbers whatever the data. These checks put in its status
what it does not allow for. Simulation studies skip them, as they measure such biases.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import chdtrc

from mendelax.findings import OK
from mendelax.genetics.instruments import Pairs
from mendelax.genetics.mr import MRMethod
from mendelax.genetics.winners_curse import apparent_threshold, ivw_bias
from mendelax.kernel.engine import Engine
from mendelax.kernel.estimator import EstimatorTask
from mendelax.kernel.method import Method
from mendelax.kernel.results import Results
from mendelax.plugins.methods.data import data_sets, traits_of
from mendelax.plugins.methods.ivw import IVW

WEAK_F = 10
# In standard errors. A bias of this size takes a 95% interval's coverage to 92%.
_LARGEST_BIAS = 0.5
_EFFECT_LEVEL = 0.001
# Even where all instruments lie near their threshold, error makes up less than this over F of them.
_MOST_ERROR_TIMES_F = 16
_CELLS_AT_ONCE = 2**18

_MOVES = "moves it by over half a standard error"
_MESSAGES = {
    "weak-instruments": f"weak instruments (mean F below {WEAK_F}) bias this method",
    "low-conditional-f": f"weak instruments (conditional F below {WEAK_F}) bias this method",
    "no-instrument-effect": "the instruments show no clear effect on the exposure",
    "r2-above-one": "the variants explain over 100% of a trait (r² above 1): check the sample "
    "sizes, the units of the standard errors, and that the variants are independent",
    "sample-overlap": f"sample overlap {_MOVES}",
    "winners-curse": f"the winner's curse {_MOVES}",
    "dilution": f"error in the exposure effects {_MOVES}",
}

Lanes = Bool[np.ndarray, " pair"]
ByExposure = Float[np.ndarray, "pair exposure"]


@dataclass(frozen=True, eq=False)
class AssumptionChecks:
    """What the instruments of many pairs say of the methods fitted to them.

    Attributes:
        pairs: The instruments.
        statistics: Those of IVW on these pairs, which measure the instruments' strength.
    """

    pairs: Pairs
    statistics: dict[str, np.ndarray]

    @classmethod
    def of(cls, pairs: Pairs, engine: Engine) -> "AssumptionChecks":
        """The checks for a caller that has not fitted IVW."""
        ivw = IVW()
        return cls(pairs, engine.run([EstimatorTask(ivw)], data_sets(ivw, pairs)).statistics)

    def flag(self, method: Method, results: Results) -> Lanes:
        """Add to the statuses of one method's fits.

        Args:
            method: An MR method, as it was configured.
            results: Its fits of `pairs`.

        Returns:
            The pairs whose test of no effect still holds: their status is ok, or says only that
            the estimate is too near zero.
        """
        traits = traits_of(method)
        summary = results.summary.get(traits.effect, {})
        if "estimate" not in summary or traits.genome_wide:
            return results.status == OK
        estimate = summary["estimate"].reshape(len(self.pairs), -1)
        fitted = np.isfinite(estimate).any(axis=1)

        def flag(found: dict[str, Lanes]) -> None:
            for code, lanes in found.items():
                message = _MESSAGES[code]
                if code == "no-instrument-effect" and self.pairs.n_exposures > 1:
                    message = "the instruments cannot tell the exposures apart"
                # A method may have said as much in its own words.
                for said in [text for text, own in results.codes.items() if own == code]:
                    lanes = lanes & [said not in status for status in results.status]
                results.flag(lanes & fitted, code, message)

        weak = self._too_weak(traits)
        flag(weak | {"r2-above-one": self._explain_too_much})
        # Where the instruments are weak, the status says enough and the bias is ill measured.
        candidates = fitted & ~np.any(list(weak.values()), axis=0)
        se = summary.get("se", np.nan * estimate).reshape(estimate.shape)
        overlap, curse, dilution = self._biased(
            method, estimate, se, candidates, "intercept" in results.statistics
        )
        flag({"sample-overlap": overlap})
        sound = results.status == OK
        flag({"winners-curse": curse, "dilution": dilution})
        # With several exposures, one's dilution can give another an effect that it has not.
        return sound if self.pairs.n_exposures == 1 else results.status == OK

    def _statistic(self, name: str) -> ByExposure:
        count = len(self.pairs)
        return self.statistics.get(name, np.full(count, np.nan)).reshape(count, -1)

    def _too_weak(self, traits: MRMethod) -> dict[str, Lanes]:
        width, conditional = self.pairs.n_exposures, self._statistic("conditional_f")
        if traits.weak_instruments:
            sizes = self.pairs.sizes[:, None]
            p = chdtrc(np.maximum(sizes - width + 1, 1), conditional * sizes)
            return {"no-instrument-effect": np.asarray((p > _EFFECT_LEVEL).any(axis=1))}
        if width == 1:
            return {"weak-instruments": self._statistic("mean_f")[:, 0] < WEAK_F}
        return {"low-conditional-f": np.asarray((conditional < WEAK_F).any(axis=1))}

    @cached_property
    def _explain_too_much(self) -> Lanes:
        shares = np.hstack([self._statistic("r2_exposure"), self._statistic("r2_outcome")])
        return np.asarray((shares > 1).any(axis=1))

    @cached_property
    def _overlapping(self) -> Lanes:
        errors = self.pairs.error_correlation
        if errors is None:
            return np.zeros(len(self.pairs), bool)
        return np.count_nonzero(errors[:, -1, :-1], axis=1) > 0

    def _biased(
        self,
        method: Method,
        estimate: ByExposure,
        se: ByExposure,
        candidates: Lanes,
        intercept: bool,
    ) -> tuple[Lanes, Lanes, Lanes]:
        """Where a fit is biased mostly by overlap, by the winner's curse, and by dilution.

        The bias is that of a weighted regression at the method's own estimate, less the parts that
        the method models.
        """
        traits = traits_of(method)
        overlap, curse, dilution = np.zeros((3, len(self.pairs)), bool)
        stated = getattr(method, "threshold", None) is not None
        corrected = traits.winners_curse == "always" or (traits.winners_curse != "never" and stated)
        if corrected or self.pairs.ld is not None:
            return overlap, curse, dilution
        if traits.winners_curse == "with-overlap":
            candidates = candidates & ~self._overlapping
        candidates = candidates & self._may_be_biased(estimate, se, intercept)
        for lanes, bx, sx, sy in self._padded(candidates):
            z = np.where(np.isfinite(sy), np.abs(bx / sx).max(axis=-1), np.inf)
            bias = partial(ivw_bias, bx, sx, sy, estimate[lanes], intercept=intercept)
            threshold = apparent_threshold(z)
            errors = self.pairs.error_correlation
            errors = None if errors is None else errors[lanes]
            apart = bias(threshold)
            whole = apart if errors is None else bias(threshold, errors)
            unselected = bias(0.0)
            modelled = unselected if traits.exposure_errors else 0
            left = whole - modelled
            if traits.overlap and errors is not None:
                left -= bias(0.0, errors) - unselected
            large = (np.abs(left) > _LARGEST_BIAS * se[lanes]).any(axis=1)
            from_overlap, from_curse, from_dilution = (
                np.abs(part / se[lanes]).max(axis=1)
                for part in (left - apart + modelled, apart - unselected, unselected - modelled)
            )
            by_overlap = self._overlapping[lanes] & (from_overlap > _LARGEST_BIAS / 2)
            overlap[lanes] = large & by_overlap
            curse[lanes] = large & ~by_overlap & (from_curse >= from_dilution)
            dilution[lanes] = large & ~by_overlap & (from_curse < from_dilution)
        return overlap, curse, dilution

    def _may_be_biased(self, estimate: ByExposure, se: ByExposure, intercept: bool) -> Lanes:
        """Without overlap the bias is a share of the estimate, so most null pairs need no work."""
        with np.errstate(all="ignore"):
            share = np.minimum(_MOST_ERROR_TIMES_F / self._statistic("conditional_f"), 0.9)
            # An intercept leaves only the spread of the exposure effects, which F does not bound.
            share = np.maximum(share, 0.5 * intercept)
            most = (share / (1 - share)).max(axis=1) * np.abs(estimate / se).max(axis=1)
        solvable = np.isfinite(most) & (self._statistic("conditional_f") > 1e-6).all(axis=1)
        return solvable & (self._overlapping | (most > _LARGEST_BIAS))

    def _padded(
        self, wanted: Lanes
    ) -> Iterator[tuple[Int[np.ndarray, " lane"], np.ndarray, np.ndarray, np.ndarray]]:
        """Pairs of like size: their positions, `bx`, `sx`, and `sy` with infinite padding."""
        sizes, columns = self.pairs.sizes, self.pairs.columns
        starts, octave = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
        for own in np.unique(octave[wanted]):
            alike = np.flatnonzero(wanted & (octave == own))
            places = np.arange(sizes[alike].max())
            step = max(_CELLS_AT_ONCE // (len(places) * self.pairs.n_exposures**2), 1)
            for lanes in np.split(alike, range(step, len(alike), step)):
                real = places < sizes[lanes, None]
                rows = starts[lanes, None] + places * real
                sy = np.where(real, columns["sy"][rows], np.inf)
                yield lanes, columns["bx"][rows], columns["sx"][rows], sy
