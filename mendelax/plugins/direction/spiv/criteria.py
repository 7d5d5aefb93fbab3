"""Predictive criteria beside the evidence: two kinds of DIC, and PSIS-LOO."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.kernel.data import Data, Row
from mendelax.kernel.model import Parameters
from mendelax.plugins.direction.spiv.link import chance_derivatives
from mendelax.plugins.direction.spiv.people import sum_over_people
from mendelax.plugins.direction.spiv.reduced import (
    Reduced,
    expectations,
    normal_log_density,
    outcome_log_density,
    reduced,
)
from mendelax.samplers.predictive import leave_out_rows
from mendelax.samplers.weights import MOST_PARETO_K

_DRAWS = 512
_CONDITIONAL_DRAWS = 64
# The mean weight, as a share of the largest, above which weights count as even.
_EVEN = 0.5
_NODES = np.linspace(0, 1, 48)
# Beyond this liability, logistic(η) log logistic(η) is below 1e-7.
_REACH = 20.0


def criteria(binary: bool, draws: Parameters, weights: Array, data: Data) -> dict[str, Array]:
    """Each is on the scale of a deviance, except for `elpd_loo`."""

    def thinned(count: int) -> Reduced:
        chosen = jnp.searchsorted(jnp.cumsum(weights), (jnp.arange(count) + 0.5) / count)
        some = jax.tree.map(lambda values: values[chosen], draws)
        return jax.vmap(reduced, (0, None), -1)(some, data.constants)

    many, few = thinned(_DRAWS), thinned(_CONDITIONAL_DRAWS)

    def block(people: Row) -> Array:
        terms = _marginal(binary, many, people) + _conditional(binary, few, people)
        return jnp.column_stack(terms)

    mean, plug_in, loo, squares, unreliable, *conditional = sum_over_people(block, data, 7)
    return (
        _dic("", mean, plug_in)
        | _dic("conditional_", *conditional)
        | {
            "elpd_loo": loo,
            "elpd_loo_se": jnp.sqrt(squares - loo**2 / data.count),
            "loo_unreliable": unreliable,
        }
    )


def _dic(prefix: str, mean: Array, plug_in: Array) -> dict[str, Array]:
    found = {"dic": 2 * plug_in - 4 * mean, "dbar": -2 * mean, "pd": 2 * (plug_in - mean)}
    return {prefix + name: value for name, value in found.items()}


def _marginal(binary: bool, form: Reduced, people: Row) -> list[Array]:
    """Per person: the mean log likelihood, that at the posterior mean, and terms of the LOO.

    The mean is taken of each person's predicted distribution. That of the parameters would lie
    between modes, and depend on a scale that the data do not identify.
    """
    biomarker, disease, found = people["biomarker"], people["disease"], form.residuals
    expected, liability = expectations(form, people["g"], biomarker[:, None])
    # Float32 is several times quicker, and enough for a chance.
    inputs = disease[:, None], liability, found.remainder
    outcome = outcome_log_density(
        binary, *(x.astype("float32" if binary else float) for x in inputs)
    )
    outcome = outcome.astype(float)
    each = outcome + normal_log_density(biomarker[:, None] - expected, found.variance)
    plug_in = normal_log_density(biomarker - expected.mean(axis=1), found.variance.mean())
    if binary:
        plug_in += jnp.log(jnp.exp(outcome).mean(axis=1))
    else:
        plug_in += normal_log_density(disease - liability.mean(axis=1), found.remainder.mean())
    left_out, unreliable = _left_out(each)
    return [each.mean(axis=1), plug_in, left_out, left_out**2, unreliable]


def _left_out(log_likelihood: Array) -> tuple[Array, Array]:
    """In a large cohort, most people's weights are so even that they have no tail to smooth."""
    worst = log_likelihood.min(axis=1)
    mean_ratio = jnp.exp(worst[:, None] - log_likelihood).mean(axis=1)

    def smoothed() -> tuple[Array, Array]:
        left_out, _, shapes = leave_out_rows(log_likelihood, jnp.full(_DRAWS, 1 / _DRAWS))
        return left_out, (shapes > MOST_PARETO_K) & (mean_ratio < _EVEN)

    def plain() -> tuple[Array, Array]:
        return worst - jnp.log(mean_ratio), jnp.zeros(len(worst), bool)

    return lax.cond(mean_ratio.min() < _EVEN, smoothed, plain)


def _conditional(binary: bool, form: Reduced, people: Row) -> list[Array]:
    """Per person: the mean log likelihood given the latents, and that at their posterior means."""
    biomarker, disease = people["biomarker"][:, None], people["disease"][:, None]
    found, sign = form.residuals, 2 * disease - 1
    expected, liability = expectations(form, people["g"], biomarker)
    # `slope` and `curvature` are those of the outcome's log density in the liability's mean.
    if binary:
        log_chance, slope, curvature = chance_derivatives(sign * liability, found.remainder)
        mean = _mean_log_logistic(sign * liability, found.remainder, log_chance).mean(axis=1)
        plug_in = jax.nn.log_sigmoid((sign * liability + found.remainder * slope).mean(axis=1))
        slope *= sign
    else:
        slope, curvature = (disease - liability) / found.remainder, -1 / found.remainder
        mean = plug_in = jnp.zeros(len(disease))
    # The measurement error is jointly normal with the liability, given the measured biomarker.
    share, covariance = found.error / found.variance, -found.slope * found.error
    error = share * (biomarker - expected) + covariance * slope
    spread = found.error * (1 - share) + covariance**2 * curvature
    mean += (normal_log_density(error, found.error) - spread / found.error / 2).mean(axis=1)
    return [mean, plug_in + normal_log_density(error.mean(axis=1), found.error.mean())]


def _mean_log_logistic(mean: Array, variance: Array, log_chance: Array) -> Array:
    """E[log logistic(η)] among cases, by the trapezium rule where the integrand is not zero."""
    sd = jnp.sqrt(variance)
    low, high = (jnp.clip((end - mean) / sd, -7, 7) for end in (-_REACH, _REACH))
    start, span, first, width, shift = (
        each.astype(jnp.float32)
        for each in (low, high - low, mean + low * sd, (high - low) * sd, log_chance)
    )

    def add(total: Array, node: np.ndarray) -> tuple[Array, None]:
        own = jax.nn.log_sigmoid(first + node * width)
        return total + own * jnp.exp(own - (start + node * span) ** 2 / 2 - shift), None

    total = lax.scan(add, jnp.zeros_like(start), _NODES.astype(np.float32))[0]
    return total * (high - low) * _NODES[1] / np.sqrt(2 * np.pi)
