"""SPIV's likelihood, with each person's latent variables integrated out, and its priors.

Given the predictors, the measured biomarker is normal. Given both, so is the liability. Throughout,
`constants` are those of `fit_constants`, with `is_covariate` for each predictor.

So that all eight models share one density, a parameter that a model lacks or fixes is still
declared, with "free_" before its name. It keeps its prior, which changes neither posterior nor
evidence.

A case-control sample also has the constant `log_oversampling`, which sampling adds to everyone's
log odds of disease, and a `weight` for each person's term for the biomarker.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, jvp, lax, nn
from jaxtyping import Bool, Float

from mendelax.kernel import priors
from mendelax.kernel.data import Data, Row
from mendelax.kernel.model import Parameters
from mendelax.plugins.direction.specification import INTERCEPT_SD, NEGLIGIBLE_SD, PRECISIONS

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

# One number, or one for each of many draws or people.
Values = Float[Array, " *each"]

LOGISTIC_VARIANCE = jnp.pi**2 / 3

# The logistic function as a mixture of normal distribution functions (share, slope), to 2.2e-9.
# Each part integrates against a normal in closed form, so that error holds at every variance.
_LOGISTIC_AS_NORMALS = (
    (0.003246343272134, 1.365340806296348),
    (0.051517477033972, 1.059523971016916),
    (0.195077912673858, 0.830791313765644),
    (0.315569823632818, 0.650732166639391),
    (0.274149576158423, 0.508135425366489),
    (0.131076880695470, 0.396313345166341),
    (0.027912418727972, 0.308904252267995),
    (0.001449567805354, 0.238212616409306),
)
_PEOPLE_PER_BLOCK = 16


class Residuals(NamedTuple):
    """The link, and the joint law of the traits about what the predictors explain.

    Attributes:
        forward, backward: The link w where it points that way, and otherwise zero.
        variance: Of the measured biomarker, of which `error` is its measurement's.
        slope: Of the liability on the measured biomarker.
        remainder: The variance of the liability given the measured biomarker.
    """

    forward: Values
    backward: Values
    variance: Values
    error: Values
    slope: Values
    remainder: Values


class ReducedForm(NamedTuple):
    """Both regressions. The intercept is the last coefficient of each.

    Attributes:
        biomarker, liability: The predictors' total effects.
    """

    residuals: Residuals
    biomarker: Float[Array, " coefficient *draw"]
    liability: Float[Array, " coefficient *draw"]


def precisions(p: Parameters, constants: Row) -> list[Values]:
    """Those of `PRECISIONS`, each as the prior fixes it or as `p` has it."""
    fixed = constants["fixed"]
    return [jnp.where(fixed[i] > 0, fixed[i], p[f"free_{n}"]) for i, n in enumerate(PRECISIONS)]


def residuals(p: Parameters, constants: Row) -> Residuals:
    """The traits' joint law given the predictors. Each parameter may hold many draws."""
    # Variances: x is the true biomarker, and y the liability.
    noise_x, error, noise_y, confounder = (1 / each for each in precisions(p, constants))
    confounder *= constants["confounder"]
    forward, backward = constants["causal"] * p["free_w"], constants["reverse"] * p["free_w"]
    # The confounder's total effects.
    on_x, on_y = p["free_v"] + backward * p["free_wz"], p["free_wz"] + forward * p["free_v"]
    variance = on_x**2 * confounder + noise_x + backward**2 * noise_y + error
    covariance = on_x * on_y * confounder + forward * noise_x + backward * noise_y
    liability = on_y**2 * confounder + forward**2 * noise_x + noise_y
    remainder = jnp.maximum(liability - covariance**2 / variance, 1e-12)
    return Residuals(forward, backward, variance, error, covariance / variance, remainder)


def has_effect(constants: Row) -> Bool[Array, "trait predictor"]:
    """Whether the model has each direct effect. Covariates always have both."""
    return jnp.maximum(constants["acts_on"][:, None], constants["is_covariate"]) > 0


def reduced_form(p: Parameters, constants: Row) -> ReducedForm:
    """The two regressions that one draw of the parameters implies."""
    found, has = residuals(p, constants), has_effect(constants)
    u = jnp.append(p["free_u"] * has[0], p["bx"])
    wg = jnp.append(p["free_wg"] * has[1], p["by"])
    return ReducedForm(found, u + found.backward * wg, wg + found.forward * u)


def expectations(
    form: ReducedForm, predictors: Float[Array, "*person predictor"], biomarker: Values
) -> tuple[Values, Values]:
    """The mean of the biomarker, and that of the liability given the measured biomarker.

    For many draws, give `form` a last axis over them, and `biomarker` one of length one.
    """
    expected = predictors @ form.biomarker[:-1] + form.biomarker[-1]
    liability = predictors @ form.liability[:-1] + form.liability[-1]
    return expected, liability + form.residuals.slope * (biomarker - expected)


def normal_log_density(deviation: Values, variance: Values) -> Values:
    return -0.5 * (deviation**2 / variance + jnp.log(2 * jnp.pi * variance))


def outcome_log_density(
    binary: bool, disease: Values, mean: Values, variance: Values, constants: Row
) -> Values:
    """Given the mean and variance of the liability, which a continuous outcome measures exactly."""
    if not binary:
        return normal_log_density(disease - mean, variance)
    sign = 2 * disease - 1
    if "log_oversampling" not in constants:
        return log_chance(sign * mean, variance)
    # Only the smaller of the two chances keeps its precision.
    side = jnp.where(mean < 0, 1, -1)
    smaller = log_chance(side * mean, variance)
    log_odds = side * (smaller - jnp.log1p(-jnp.exp(smaller)))
    return nn.log_sigmoid(sign * (log_odds + constants["log_oversampling"].astype(mean.dtype)))


def log_chance(mean: Values, variance: Values) -> Values:
    """The log of E[logistic(η)], for η normal with this mean and variance."""
    # logistic(η) = exp(η) logistic(−η) reflects the far tail, which keeps its relative error small.
    far = mean < -variance / 2
    near = jnp.where(far, -mean - variance, mean)
    chance = sum(
        share / 2 * lax.erfc(-near * lax.rsqrt(2 * (variance + slope**-2)))
        for share, slope in _LOGISTIC_AS_NORMALS
    )
    return jnp.log(chance + jnp.finfo(near.dtype).tiny) + jnp.where(far, mean + variance / 2, 0)


def with_derivatives(
    function: Callable[[Values], Values], at: Values
) -> tuple[Values, Values, Values]:
    """An elementwise function, with its first and second derivatives."""
    ones = jnp.ones_like(at)
    (value, slope), (_, curvature) = jvp(lambda x: jvp(function, (x,), (ones,)), (at,), (ones,))
    return value, slope, curvature


def sum_over_people(
    function: Callable[[Row], Float[Array, "person width"]], data: Data, width: int
) -> Float[Array, " width"]:
    """Add up a function of the columns, in blocks of people that stay in the processor's cache."""
    block = math.gcd(_PEOPLE_PER_BLOCK, data.size)

    def add(index: Array, total: Array) -> Array:
        def select(values: Array) -> Array:
            return lax.dynamic_slice_in_dim(values, index * block, block)

        found = function({name: select(values) for name, values in data.columns.items()})
        return total + jnp.where(select(data.mask)[:, None], found, 0)

    blocks = (data.count + block - 1) // block
    return lax.fori_loop(0, blocks, add, jnp.zeros((block, width))).sum(axis=0)


def structural_priors(constants: Row) -> dict[str, "Distribution"]:
    """Of the link, the confounder's effects and the precisions."""
    link = jnp.where(constants["causal"] + constants["reverse"] > 0, constants["gamw"], 2.0)
    confounding = jnp.where(constants["confounder"] > 0, constants["gam2"], 2.0)
    return {
        "free_w": priors.Laplace(0.0, 1 / link),
        # Changing the signs of v and wz together changes nothing, so v is taken to be positive.
        "free_v": priors.Exponential(confounding),
        "free_wz": priors.Laplace(0.0, 1 / confounding),
    } | {
        f"free_{name}": priors.Gamma(constants["shape"][i], constants["rate"][i])
        for i, name in enumerate(PRECISIONS)
    }


def negligible_shares(constants: Row) -> Float[Array, " predictor"]:
    """The prior chance that a direct effect is negligible. A covariate's never is."""
    return constants["sparsity"] * (1 - constants["is_covariate"])


def effect_priors(constants: Row) -> dict[str, "Distribution"]:
    """Of the predictors' direct effects, and the intercepts."""

    def effects(has: Bool[Array, " predictor"]) -> "Distribution":
        normal = jnp.where(has, negligible_shares(constants), 1.0)
        parts = [
            priors.Normal(0.0, jnp.where(has, NEGLIGIBLE_SD, 1.0)),
            priors.Laplace(jnp.zeros(len(has)), 1 / constants["gam1"]),
        ]
        shares = jnp.stack([normal, 1 - normal], axis=-1)
        return priors.MixtureGeneral(priors.Categorical(shares), parts)

    has = has_effect(constants)
    intercept = priors.Normal(0.0, INTERCEPT_SD)
    return {"free_u": effects(has[0]), "free_wg": effects(has[1]), "bx": intercept, "by": intercept}
