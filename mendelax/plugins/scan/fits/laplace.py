"""Laplace fits of any model of people: a normal curve at each variant's posterior mode."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped

from mendelax.findings import OK
from mendelax.genetics.p_values import Z_95
from mendelax.io.genotypes import Dosages
from mendelax.plugins.scan.fits.density import CohortDensity, Positions
from mendelax.plugins.scan.fits.newton import Expansion, maximise
from mendelax.plugins.scan.fits.null import NullFit, log_volume
from mendelax.plugins.scan.statistics import PerVariant

SUMMARIES = ("estimate", "se", "lower", "upper")
# At the ends of the 95% interval, the log density may be this far from the normal curve's.
MOST_MISFIT = 1.0
# A curvature that changes by less than this share per SD gives an eighth of that misfit.
_STEADY_CURVATURE = 0.1
# A variant that gains more log likelihood per person changes the others' curvature.
LARGE_GAIN = 0.001
_TOLERANCE, _QUICK_STEPS, _MOST_STEPS = 0.03, 6, 60

Mask = Bool[np.ndarray, " variant"]


@dataclass(frozen=True, eq=False)
class Fits:
    """Results for some variants, with NaN where there are none yet.

    Attributes:
        log_bf: The natural log of the Bayes factor against the null.
        statistic: Twice the log likelihood ratio.
        summary: The `SUMMARIES` of each reported quantity.
        pulled: As `NullFit.is_pulled` says of any of its effects.
        sampler: What made the fit.
    """

    log_bf: PerVariant
    statistic: PerVariant
    summary: Float[np.ndarray, "variant quantity summary"]
    pulled: Mask
    sampler: Shaped[np.ndarray, " variant"]
    status: Shaped[np.ndarray, " variant"]

    @classmethod
    def blank(cls, variants: int, null: NullFit) -> Self:
        """Room for so many variants."""
        summary = np.full((variants, len(null.reported), len(SUMMARIES)), np.nan)
        texts = (np.full(variants, text, object) for text in ("laplace", OK))
        log_bf, statistic = np.full((2, variants), np.nan)
        return cls(log_bf, statistic, summary, np.zeros(variants, bool), *texts)

    def take(self, variants: np.ndarray) -> Self:
        """A copy of some variants."""
        return type(self)(*(each[variants] for each in vars(self).values()))

    def put(self, variants: np.ndarray, new: Self) -> None:
        """Overwrite some variants."""
        for name, values in vars(self).items():
            values[variants] = getattr(new, name)


class Normals(NamedTuple):
    """The normal curves.

    Attributes:
        log_bf: By Laplace's rule.
        peak: The log posterior at the `mode`.
        axes: Independent steps of one SD that span the varied coordinates. The others follow.
        found: There is a mode. Without one, the rest mean nothing.
        close: The curve is close to the posterior.
    """

    mode: Positions
    log_bf: PerVariant
    peak: PerVariant
    axes: Positions
    found: Mask
    close: Mask


def needs_own_maximum(statistic: PerVariant, extrapolated: PerVariant) -> Mask:
    """Whether the prior holds the mode too far from the likelihood's maximum for a small p-value.

    Args:
        statistic: Twice the log likelihood ratio, by one Newton step from the posterior's mode.
        extrapolated: The part of it that this step gave.
    """
    return (statistic > 3) & (extrapolated > 0.5)


def laplace_fits(density: CohortDensity, null: NullFit, dosages: Dosages) -> tuple[Fits, Normals]:
    """Fit some variants, starting from the null."""
    everyone = np.arange(len(dosages))
    nulls = null.mode.take(np.zeros_like(everyone))
    start = _quick(density, null, dosages, everyone, nulls.position, nulls)
    best, found = _modes(density, null, dosages, start)
    posterior, fits = best.posterior(), Fits.blank(len(dosages), null)
    step, gain, _ = posterior.ascent()
    mode = np.where(found[:, None], best.position + step, null.mode.position)
    precision = np.where(found[:, None, None], posterior.precision, np.eye(mode.shape[1]))
    whole = np.linalg.inv(precision)
    covariance, variances = whole[:, null.varied], whole[:, null.effects, null.effects]
    levers = whole[:, null.effects[:, None], null.others] / np.sqrt(variances)[..., None]
    fits.pulled[:] = null.is_pulled(levers, null.others).any(axis=1)
    axes = np.linalg.solve(np.linalg.cholesky(covariance[:, :, null.varied]), covariance)

    offsets = Z_95 * np.concatenate([np.zeros_like(mode)[:, None], axes, -axes], axis=1)
    points = mode[:, None] + offsets
    peak, misfit = posterior.value + gain, np.zeros(len(dosages))
    quantities = np.full((len(null.reported), *points.shape[:2]), np.nan)
    checked = found.copy()
    if null.plain:
        quantities[:] = np.moveaxis(points[..., null.effects], 2, 0)
        checked &= ~_is_steady(start, best, axes)
    if checked.any():
        values = density.values(dosages[checked], points[checked])
        quantities[:, checked] = [values.quantities[name] for name in null.reported]
        fall = peak[checked, None] - (values.likelihood + values.prior)[:, 1:]
        misfit[checked] = np.abs(fall - Z_95**2 / 2).max(axis=1)
    log_bf = peak + log_volume(precision) - null.log_evidence
    summary = np.stack([_summary(each) for each in quantities], axis=1)
    fits.log_bf[found], fits.summary[found] = log_bf[found], summary[found]
    fits.statistic[found] = _ratio_statistic(density, null, dosages[found], best.take(found))
    return fits, Normals(mode, log_bf, peak, axes, found, found & (misfit < MOST_MISFIT))


def _is_steady(start: Expansion, best: Expansion, axes: Positions) -> Mask:
    """Whether the curvature changed so little on the way to the mode that it needs no check."""
    before, after = start.posterior().precision, best.posterior().precision
    change = np.linalg.norm(axes @ (after - before) @ axes.mT, axis=(1, 2))
    moved = best.position - start.position
    return change < _STEADY_CURVATURE * np.sqrt(np.vecdot(moved, np.matvec(after, moved)))


def _modes(
    density: CohortDensity, null: NullFit, dosages: Dosages, start: Expansion
) -> tuple[Expansion, Mask]:
    quick = partial(_quick, density, null, dosages)
    best, found = maximise(start, quick, Expansion.posterior, _TOLERANCE, _QUICK_STEPS)
    gain = best.value.sum(axis=1) - null.mode.value.sum()
    again = np.flatnonzero(~found | (gain > LARGE_GAIN * density.size))
    if len(again):

        def whole(variants: np.ndarray, positions: Positions, last: object) -> Expansion:
            return Expansion.at(density, dosages[again[variants]], positions)

        start = whole(np.arange(len(again)), best.position[again], None)
        better, found[again] = maximise(start, whole, Expansion.posterior, _TOLERANCE, _MOST_STEPS)
        best.put(again, better)
    return best, found


def _quick(
    density: CohortDensity,
    null: NullFit,
    dosages: Dosages,
    variants: np.ndarray,
    positions: Positions,
    last: Expansion,
) -> Expansion:
    """An expansion that costs an evaluation for each effect, and none for the other parameters.

    Their block of the Hessian is kept from the last expansion. The rest is measured along the
    directions in which they follow the effects, where an error in that block cancels.
    """
    effects, others = null.effects, null.others
    kept = last.precision[..., others[:, None], others]
    cross = last.precision[..., others[:, None], effects]
    follow = np.linalg.solve(kept.sum(axis=1), cross.sum(axis=1)).mT
    directions = np.tile(np.eye(positions.shape[1])[effects], (len(positions), 1, 1))
    directions[:, :, others] = -follow
    value, gradient, curvature = density.slopes(dosages[variants], positions, directions)
    with_others = curvature[..., others] + follow[:, None] @ kept
    among_effects = curvature[..., effects] + follow[:, None] @ with_others.mT
    precision = last.precision.copy()
    precision[..., effects[:, None], others] = with_others
    precision[..., others[:, None], effects] = with_others.mT
    precision[..., effects[:, None], effects] = (among_effects + among_effects.mT) / 2
    return Expansion(positions.copy(), value, gradient, precision)


def _ratio_statistic(
    density: CohortDensity, null: NullFit, dosages: Dosages, near: Expansion
) -> PerVariant:
    ratio = null.without_effects_prior(near)
    _, gain, is_maximum = ratio.ascent()
    statistic = 2 * (ratio.value + gain)
    if (far := needs_own_maximum(statistic, 2 * gain) | ~is_maximum).any():
        quick = partial(_quick, density, null, dosages[far])
        best, _ = maximise(
            near.take(far), quick, null.without_effects_prior, _TOLERANCE, _MOST_STEPS
        )
        statistic[far] = 2 * null.without_effects_prior(best).value
    return np.maximum(statistic, 0)


def _summary(values: Float[np.ndarray, "variant point"]) -> Float[np.ndarray, "variant summary"]:
    """From a quantity at the mode, then at one end of each axis, then at the other."""
    estimate = values[:, 0]
    ends = (values[:, 1:] - values[:, :1]).reshape(len(values), 2, -1)
    se = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) / (2 * Z_95)
    below, above = (np.linalg.norm(np.maximum(x.max(axis=1), 0), axis=1) for x in (-ends, ends))
    return np.stack([estimate, se, estimate - below, estimate + above], axis=1)
