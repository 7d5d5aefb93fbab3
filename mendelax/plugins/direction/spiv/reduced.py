"""What a model says of the observed traits once each person's latents are integrated out.

Given the predictors, the measured biomarker is normal. Given both, so is the liability.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from mendelax.kernel.data import Row
from mendelax.kernel.model import Parameters
from mendelax.plugins.direction.spiv.link import log_chance
from mendelax.plugins.direction.spiv.specification import PRECISIONS


class Residuals(NamedTuple):
    """The link, and the joint law of the traits about what the predictors explain.

    Attributes:
        forward, backward: The link w where it points that way, and otherwise zero.
        variance: Of the measured biomarker, of which `error` is its measurement's.
        slope: Of the liability on the measured biomarker.
        remainder: The variance of the liability given the measured biomarker.
    """

    forward: Array
    backward: Array
    variance: Array
    error: Array
    slope: Array
    remainder: Array


class Reduced(NamedTuple):
    """Both regressions. The intercept is the last coefficient of each.

    Attributes:
        biomarker, liability: The predictors' total effects.
    """

    residuals: Residuals
    biomarker: Array
    liability: Array


def precisions(p: Parameters, known: Row) -> list[Array]:
    fixed = known["fixed"]
    return [jnp.where(fixed[i] > 0, fixed[i], p[f"free_{n}"]) for i, n in enumerate(PRECISIONS)]


def residuals(p: Parameters, known: Row) -> Residuals:
    """Elementwise, so each parameter may hold many draws."""
    own_x, error, own_y, hidden = (1 / each for each in precisions(p, known))
    forward, backward = known["causal"] * p["free_w"], known["reverse"] * p["free_w"]
    hidden *= known["confounder"]
    on_x, on_y = p["free_v"] + backward * p["free_wz"], p["free_wz"] + forward * p["free_v"]
    variance = on_x**2 * hidden + own_x + backward**2 * own_y + error
    shared = on_x * on_y * hidden + forward * own_x + backward * own_y
    liability = on_y**2 * hidden + forward**2 * own_x + own_y
    remainder = jnp.maximum(liability - shared**2 / variance, 1e-12)
    return Residuals(forward, backward, variance, error, shared / variance, remainder)


def present(known: Row) -> Array:
    """(trait, predictor): whether the model has that arrow. Covariates always have both."""
    return jnp.maximum(known["acts_on"][:, None], known["is_covariate"]) > 0


def reduced(p: Parameters, known: Row) -> Reduced:
    """For one draw."""
    found, has = residuals(p, known), present(known)
    u = jnp.append(p["free_u"] * has[0], p["bx"])
    wg = jnp.append(p["free_wg"] * has[1], p["by"])
    return Reduced(found, u + found.backward * wg, wg + found.forward * u)


def expectations(form: Reduced, predictors: Array, biomarker: Array) -> tuple[Array, Array]:
    """The mean of the biomarker, and that of the liability given the measured biomarker.

    For many draws, give `form` a last axis over them, and `biomarker` one of length one.
    """
    expected = predictors @ form.biomarker[:-1] + form.biomarker[-1]
    liability = predictors @ form.liability[:-1] + form.liability[-1]
    return expected, liability + form.residuals.slope * (biomarker - expected)


def normal_log_density(deviation: Array, variance: Array) -> Array:
    return -0.5 * (deviation**2 / variance + jnp.log(2 * jnp.pi * variance))


def outcome_log_density(binary: bool, disease: Array, mean: Array, variance: Array) -> Array:
    """Given the mean and variance of the liability, which a continuous outcome measures exactly."""
    if binary:
        return log_chance((2 * disease - 1) * mean, variance)
    return normal_log_density(disease - mean, variance)
