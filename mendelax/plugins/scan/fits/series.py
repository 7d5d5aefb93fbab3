"""Laplace fits from matrix products, for a model in which only effect × dosage matters.

Each person's log likelihood is then a function of one number, and its power series is found once,
at the null. Summed over people, the series' terms are products of its coefficients with powers of
the dosages, so a variant's whole likelihood is a polynomial in its effect. Covariates that add to
the same number are first regressed out of the dosages, which lets them follow the effect.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev, polynomial

from mendelax.genetics.p_values import Z_95
from mendelax.io.genotypes import Dosages
from mendelax.plugins.scan.fits.density import CohortDensity
from mendelax.plugins.scan.fits.laplace import (
    LARGE_GAIN,
    MOST_MISFIT,
    Fits,
    Mask,
    needs_own_maximum,
)
from mendelax.plugins.scan.fits.newton import LIKELIHOOD, PRIOR, Expansion
from mendelax.plugins.scan.fits.null import Coordinates, NullFit, trial_dosages

_TERMS, _NODES = 8, 15
# The last two terms may make up this share of the curvature at the mode.
_MOST_TRUNCATION = 0.01
_NEWTON_STEPS = 12
# Powers are taken of so many variants and people at a time, which stay in the cache.
_TILE = 16, 4096
_COARSE = np.float32(1536)


@dataclass(frozen=True, eq=False)
class Series:
    """The series of one model in one cohort.

    Attributes:
        unit: The effect that the series calls one, which keeps its powers within float32.
        coefficients: Of the first and higher powers.
        additive: The parameters that add to effect × dosage.
        design: How each of them does so.
        projection: Takes dosages to how far those parameters move against a unit of effect.
        prior_slope, prior_precision: Those of the same parameters, at the null.
        coupling: Takes adjusted dosages to their ties with the remaining parameters, in those
            parameters' SDs.
    """

    null: NullFit
    unit: float
    coefficients: Float[np.ndarray, "power person"]
    additive: Coordinates
    design: Float[np.ndarray, "additive person"]
    projection: Float[np.ndarray, "additive person"]
    prior_slope: Float[np.ndarray, " additive"]
    prior_precision: Float[np.ndarray, "additive additive"]
    coupling: Float[np.ndarray, "remaining person"]

    @classmethod
    def of(cls, density: CohortDensity, null: NullFit) -> Self | None:
        """None unless trials show that the model has this form."""
        if len(null.effects) > 1 or not null.plain:
            return None
        if (found := _power_series(density, null)) is None:
            return None
        unit, coefficients = found
        scores, crosses = _derivatives_by_others(density, null, unit)
        slope, weight = coefficients[0] / unit, -2 * coefficients[1] / unit**2
        # For a parameter that is added in, both derivatives are the same multiple of the effect's.
        design = scores * slope + crosses * weight * unit**2
        design /= np.maximum(slope**2 + (weight * unit) ** 2, np.finfo(float).tiny)
        left = np.linalg.norm(crosses - design * weight, axis=1)
        added = left <= 1e-3 * np.linalg.norm(crosses, axis=1)
        additive = null.others[added]
        precision = null.mode.posterior().precision[0]
        projection = np.linalg.solve(precision[np.ix_(additive, additive)], crosses[added])
        places = np.flatnonzero(~added)
        covariance = np.linalg.inv(precision[np.ix_(null.others, null.others)])
        coupling = np.linalg.cholesky(covariance[np.ix_(places, places)]).T @ crosses[~added]
        return cls(
            null,
            unit,
            coefficients.astype(np.float32),
            additive,
            design[added].astype(np.float32),
            projection.astype(np.float32),
            null.mode.gradient[0, PRIOR, additive],
            null.mode.precision[0, PRIOR][np.ix_(additive, additive)],
            coupling.astype(np.float32),
        )

    def fits(self, dosages: Dosages) -> tuple[Fits, Mask]:
        """Every variant's fit, and whether it can stand."""
        null, (effect,) = self.null, self.null.effects
        moves = dosages @ self.projection.T
        ratio = self._log_likelihood_ratio(dosages, moves)
        prior = null.mode.precision[0, PRIOR, effect, effect] * self.unit**2
        posterior = ratio.copy()
        posterior[2] -= prior / 2
        slope, curvature = polynomial.polyder(posterior), -polynomial.polyder(posterior, 2)
        mode = np.zeros(len(dosages))
        for _ in range(_NEWTON_STEPS):
            mode += (step := _at(slope, mode) / _at(curvature, mode))
        peak, precision = _at(posterior, mode), _at(curvature, mode)
        sd = precision**-0.5
        ends = mode + Z_95 * sd * [[-1], [1]]
        extrapolated = (prior * mode) ** 2 / (precision - prior)

        fits = Fits.blank(len(dosages), null)
        fits.log_bf[:] = peak + np.log(prior / precision) / 2
        fits.statistic[:] = np.maximum(2 * _at(ratio, mode) + extrapolated, 0)
        fits.summary[:, 0] = self.unit * np.stack([mode, sd, *ends], axis=1)
        fits.pulled[:] = null.is_pulled(self.unit * sd[:, None] * moves, self.additive)
        last_terms = np.abs(curvature[-2]) + np.abs(curvature[-1] * mode)
        last_terms *= np.abs(mode) ** (len(curvature) - 2)
        stands = (
            (np.abs(step) < 1e-3 * sd)
            & (precision > prior)
            & (last_terms < _MOST_TRUNCATION * precision)
            & (np.abs(_at(posterior, ends) - peak + Z_95**2 / 2).max(axis=0) < MOST_MISFIT)
            & (peak < LARGE_GAIN * dosages.shape[1])
            & ~needs_own_maximum(fits.statistic, extrapolated)
        )
        return fits, stands

    def _log_likelihood_ratio(
        self, dosages: Dosages, moves: Float[np.ndarray, "variant additive"]
    ) -> Float[np.ndarray, "power variant"]:
        """Each variant's polynomial, with the priors of the parameters that follow its effect."""
        sums = np.zeros((_TERMS + 1, len(dosages)))
        ties = np.zeros((len(dosages), len(self.coupling)))
        for start in range(0, dosages.shape[1], _TILE[1]):
            people = slice(start, start + _TILE[1])
            design, coefficients = self.design[:, people], self.coefficients[:, people]
            for first in range(0, len(dosages), _TILE[0]):
                some = slice(first, first + _TILE[0])
                adjusted = dosages[some, people] - moves[some] @ design
                ties[some] += adjusted @ self.coupling[:, people].T
                sums[1, some] += adjusted @ coefficients[0]
                # This rounds what is nearly zero, whose powers would be subnormal and very slow.
                adjusted += _COARSE
                adjusted -= _COARSE
                power = adjusted.copy()
                for degree in range(2, _TERMS + 1):
                    power *= adjusted
                    sums[degree, some] += power @ coefficients[degree - 1]
        sums[1] -= self.unit * (moves @ self.prior_slope)
        bend = np.vecdot(moves @ self.prior_precision, moves) - np.vecdot(ties, ties)
        sums[2] -= self.unit**2 * bend / 2
        return sums


def _at(coefficients: Float[np.ndarray, "power variant"], x: np.ndarray) -> np.ndarray:
    return polynomial.polyval(x, coefficients, tensor=False)


def _with_effect(null: NullFit, sizes: np.ndarray) -> Float[np.ndarray, "point dimension"]:
    positions = np.tile(null.mode.position, (len(sizes), 1))
    positions[:, null.effects[0]] = sizes
    return positions


def _power_series(
    density: CohortDensity, null: NullFit
) -> tuple[float, Float[np.ndarray, "power person"]] | None:
    """A unit of effect and the series in it, by interpolation over a range where that is exact."""
    ones, trial = np.ones(density.size, np.float32), trial_dosages(density.size)[0]
    effect = null.effects[0]
    at_one = Expansion.at(density, ones[None], null.mode.position)
    information = at_one.precision[0, LIKELIHOOD, effect, effect] / density.size
    if not information > 0:
        return None
    nodes = chebyshev.chebpts1(_NODES)
    for unit in information**-0.5 / 4 ** np.arange(1, 5):
        values = density.pointwise(ones, _with_effect(null, unit * nodes))
        wanted = density.pointwise(trial, _with_effect(null, np.array([0, unit / 2])))
        if values is None or wanted is None:
            return None
        coefficients = np.linalg.solve(polynomial.polyvander(nodes, _NODES - 1), values - wanted[0])
        change = wanted[1] - wanted[0]
        if np.abs(_at(coefficients, trial / 2) - change).max() < 1e-9 * np.abs(change).max():
            return unit, coefficients[1 : _TERMS + 1]
    return None


def _derivatives_by_others(
    density: CohortDensity, null: NullFit, unit: float
) -> tuple[Float[np.ndarray, "other person"], Float[np.ndarray, "other person"]]:
    """Each person's slope by each other parameter, and how it falls as the effect grows."""
    ones, shift = np.ones(density.size, np.float32), 1e-3 * unit
    scores, crosses = np.empty((2, len(null.others), density.size))
    curvatures = np.diag(null.mode.posterior().precision[0])
    for row, other in enumerate(null.others):
        spacing = 0.01 * curvatures[other] ** -0.5
        corners = _with_effect(null, shift * np.array([1, 1, -1, -1]))
        corners[:, other] += spacing * np.array([1, -1, 1, -1])
        values = density.pointwise(ones, corners)
        assert values is not None
        above, below = (values[::2] - values[1::2]) / (2 * spacing)
        scores[row], crosses[row] = (above + below) / 2, (below - above) / (2 * shift)
    return scores, crosses
