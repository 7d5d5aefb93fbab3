"""The cohort, reduced to two regressions that cost nothing per person to evaluate.

Every model is a prior on the same two: the biomarker on the predictors, and the outcome on the
biomarker and the predictors. Only that of a binary outcome is approximate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logit, ndtri
from jaxtyping import Float

from mendelax.genetics.regression import invert
from mendelax.kernel.data import Data
from mendelax.plugins.direction.likelihood import (
    LOGISTIC_VARIANCE,
    outcome_log_density,
    with_derivatives,
)

# The liability's share of all unexplained variance bends the link from logit (0) to probit (1).
_SHARES = (1 - np.cos((np.arange(6) + 0.5) * np.pi / 6)) / 2
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_SHARES))
_NEWTON_STEPS = 12

Scalar = Float[Array, ""]
ByDraw = Float[Array, " draw"]
Coefficients = Float[Array, " coefficient"]
Factor = Float[Array, "coefficient coefficient"]
DesignMatrix = Float[Array, "person coefficient"]


class NormalLikelihood(NamedTuple):
    """A likelihood as exp(`log_mass`) times a normal density in the coefficients.

    Attributes:
        factor, noise: The covariance is `noise * factor @ factor.T`, with a noise for each draw.
    """

    log_mass: ByDraw
    mode: Float[Array, "coefficient draw"]
    factor: Factor
    noise: ByDraw


class LinearRegression(NamedTuple):
    """A least-squares fit.

    Attributes:
        factor: The Cholesky factor of the coefficients' covariance, for errors of unit variance.
        squares: The residual sum of squares.
        people: Their number, or the sum of their weights.
    """

    coefficients: Coefficients
    factor: Factor
    squares: Scalar
    people: Scalar

    @property
    def variance(self) -> Scalar:
        """The usual estimate of the errors' variance."""
        return self.squares / (self.people - len(self.coefficients))

    def at(self, variance: ByDraw) -> NormalLikelihood:
        """The coefficients' likelihood, for each draw of the errors' variance."""
        free = self.people - len(self.coefficients)
        log_mass = -0.5 * (free * jnp.log(2 * jnp.pi * variance) + self.squares / variance)
        mode = jnp.broadcast_to(self.coefficients[:, None], (len(self.factor), len(variance)))
        return NormalLikelihood(
            log_mass + jnp.log(jnp.diag(self.factor)).sum(), mode, self.factor, variance
        )

    def liability_units(self, variance: ByDraw) -> tuple[ByDraw, ByDraw]:
        """The offset and the scale that take this regression's prediction to the liability."""
        return jnp.zeros_like(variance), jnp.ones_like(variance)


class BinaryRegression(NamedTuple):
    """Quadratic expansions of a binary outcome's log likelihood, one for each shape of link.

    Attributes:
        log_mass, mode: Polynomials in the liability's share of the variance.
        edge, side: It holds only where the biomarker's coefficient is on this side of the edge.
            A side of zero means everywhere.
    """

    log_mass: Float[Array, " power"]
    mode: Float[Array, "power coefficient"]
    factor: Factor
    prevalence: Scalar
    edge: Scalar
    side: Scalar

    def at(self, variance: ByDraw) -> NormalLikelihood:
        """The coefficients' likelihood, for each draw of the liability's residual variance."""
        share = liability_share(variance)
        log_mass = jnp.polyval(self.log_mass, share)
        mode = jnp.polyval(self.mode[:, :, None], share)
        return NormalLikelihood(log_mass, mode, self.factor, jnp.ones_like(share))

    def liability_units(self, variance: ByDraw) -> tuple[ByDraw, ByDraw]:
        """The offset and the scale that take this regression's prediction to the liability."""
        return _liability_units(self.prevalence, variance)


def liability_share(variance: ByDraw) -> ByDraw:
    """The liability's residual variance, as a share of its sum with the logistic noise's."""
    return variance / (variance + LOGISTIC_VARIANCE)


def outcome_design(data: Data) -> DesignMatrix:
    """The biomarker, the predictors and a constant, with zeros in the padding."""
    return data.masked(jnp.column_stack([data["biomarker"], data["g"], jnp.ones(data.size)]))


def fit_linear(
    design: DesignMatrix, values: Float[Array, " person"], data: Data
) -> LinearRegression:
    """Least squares over the real rows of `data`, with their weights if they have any."""
    weights = person_weights(data)
    covariance = invert((design.T * weights) @ design)
    coefficients = covariance @ ((weights * values) @ design)
    squares = weights @ (values - design @ coefficients) ** 2
    return LinearRegression(coefficients, jnp.linalg.cholesky(covariance), squares, weights.sum())


def person_weights(data: Data) -> Float[Array, " person"]:
    """One each, unless this is a case-control sample. The padding has none."""
    return data.masked(data.columns.get("weight", jnp.ones(data.size)))


def logistic_mode(design: DesignMatrix, data: Data) -> Coefficients:
    """Coefficients about the log odds of the share of cases, by Newton's method."""
    offset, ridge = logit(_case_share(data)), _ridge(design, data)

    def step(_: Array, coefficients: Array) -> Array:
        chance = jax.nn.sigmoid(design @ coefficients + offset)
        gradient = (data["disease"] - chance) @ design - ridge @ coefficients
        move = jnp.linalg.solve((design.T * chance * (1 - chance)) @ design + ridge, gradient)
        # With a rare disease, a full first step overshoots.
        return coefficients + move / jnp.maximum(jnp.sqrt(data.mean((design @ move) ** 2)), 1)

    return lax.fori_loop(0, _NEWTON_STEPS, step, jnp.zeros(design.shape[1]))


def expand_binary(
    design: DesignMatrix, data: Data, best: Coefficients, centre: Coefficients, share: Scalar
) -> BinaryRegression:
    """Expand a binary outcome's log likelihood to second order.

    Args:
        design: As `outcome_design` gives it.
        data: The people.
        best: What `logistic_mode` found.
        centre: The coefficients about which to expand.
        share: The `liability_share` at which to take the curvature.

    Returns:
        The expansions.
    """
    prevalence, index = _case_share(data), design @ centre
    if "log_oversampling" in data:
        prevalence = jax.nn.sigmoid(logit(prevalence) - data["log_oversampling"])

    def at(variance: Array) -> tuple[Array, Array, Array]:
        offset, scale = _liability_units(prevalence, variance)
        value, slope, curvature = with_derivatives(
            lambda mean: outcome_log_density(True, data["disease"], mean, variance, data.constants),
            offset + scale * index,
        )
        return data.sum(value), (slope * scale) @ design, -curvature * scale**2

    values, gradients, curvatures = lax.map(at, LOGISTIC_VARIANCE * _SHARES / (1 - _SHARES))
    curvature = jnp.maximum(curvatures[jnp.abs(_SHARES - share).argmin()], 0)
    covariance = invert((design.T * curvature) @ design + _ridge(design, data))
    factor, steps = jnp.linalg.cholesky(covariance), gradients @ covariance
    volume = jnp.log(jnp.diag(factor) * np.sqrt(2 * np.pi)).sum()
    log_mass = values + 0.5 * (steps * gradients).sum(axis=1) + volume
    # Far from the best fit the likelihood is nearly linear, and a quadratic climbs past its peak.
    gap = centre[0] - best[0]
    side = jnp.sign(gap) * (jnp.abs(gap) * _spread(design[:, 0], data) > 1)
    polynomials = _TO_POLYNOMIAL @ log_mass, _TO_POLYNOMIAL @ (centre + steps)
    return BinaryRegression(*polynomials, factor, prevalence, best[0] + gap / 2, side)


def _spread(values: Float[Array, " person"], data: Data) -> Scalar:
    return jnp.sqrt(data.mean((values - data.mean(values)) ** 2))


def _case_share(data: Data) -> Scalar:
    return (data.sum(data["disease"]) + 0.5) / (data.count + 1)


def _ridge(design: DesignMatrix, data: Data) -> Factor:
    """Keeps the expansion finite where a predictor separates cases from controls."""
    return design.T @ design / data.count / 25


def _liability_units(prevalence: Scalar, variance: ByDraw) -> tuple[ByDraw, ByDraw]:
    """The liability's mean is offset + scale × index, where the index is close to the log odds.

    The data identify the index whatever the variance; the scale is mostly the prior's.
    """
    stretch = jnp.sqrt(1 + variance / LOGISTIC_VARIANCE)
    logistic = stretch**-4  # The share of the logistic's excess kurtosis that is left.
    quantile = ndtri(prevalence)
    steepness = prevalence * (1 - prevalence) / jax.scipy.stats.norm.pdf(quantile)
    probit = (1 - logistic) * LOGISTIC_VARIANCE**0.5
    offset = logistic * logit(prevalence) + probit * quantile
    return stretch * offset, stretch * (logistic + probit * steepness)
