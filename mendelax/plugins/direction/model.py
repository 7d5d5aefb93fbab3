"""Models M1 to M8 of Zgaga and others (2013) as one density, and their DIC and PSIS-LOO."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from mendelax.errors import InputError
from mendelax.kernel.data import Data, DataSets, Row
from mendelax.kernel.model import Model, Parameters, Starts
from mendelax.plugins.direction.likelihood import (
    LOGISTIC_VARIANCE,
    ReducedForm,
    effect_priors,
    expectations,
    has_effect,
    log_chance,
    normal_log_density,
    outcome_log_density,
    precisions,
    reduced_form,
    structural_priors,
    sum_over_people,
    with_derivatives,
)
from mendelax.plugins.direction.regressions import person_weights
from mendelax.plugins.direction.sampler import CollapsedSMC
from mendelax.plugins.direction.specification import PRECISIONS, Prior, fit_constants, parse_setting
from mendelax.samplers.predictive import leave_out_rows
from mendelax.samplers.weights import MOST_PARETO_K, resample_evenly

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

_DRAWS = 512
_CONDITIONAL_DRAWS = 64
# The mean weight, as a share of the largest, above which weights count as even.
_EVEN = 0.5
_NODES = np.linspace(0, 1, 48)
# Beyond this liability, logistic(η) log logistic(η) is below 1e-7.
_REACH = 20.0

ByPerson = Float[Array, " person"]
ByPersonAndDraw = Float[Array, "person draw"]


class SPIV(Model):
    """A biomarker and a disease that share predictors, with each person's latents integrated out.

    Constants of the data that `fit_constants` names take the place of `model` and the priors.

    Attributes:
        model: Which of the paper's models; see `GRAPHS`.
        gam1, ..., precz: As in `Prior`, whose values are the defaults.
        binary: The outcome is 0 or 1. Otherwise it is the liability itself.
        criteria: Compute DIC and PSIS-LOO.
    """

    columns: ClassVar[tuple[str, ...]] = ("biomarker", "disease", "g")
    rows_are: ClassVar[str] = "people"
    generator: ClassVar[str] = "philox4x32"

    model: Literal["M1", "M2", "M3", "M4", "M5", "M6", "M7", "M8"] = "M7"
    gam1: float | None = None
    gam2: float | None = None
    gamw: float | None = None
    sparsity: float | None = None
    precx: str | float | None = None
    precxt: str | float | None = None
    precy: str | float | None = None
    precz: str | float | None = None
    binary: bool = True
    criteria: bool = True

    def __check_init__(self) -> None:
        self._prior()

    def specialise(self, sets: DataSets) -> "SPIV":
        disease = sets.columns["disease"]
        if self.binary and ((disease != 0) & (disease != 1)).any():
            raise InputError(
                "spiv needs disease coded 0 or 1. Use `direction`, or binary=false.", "bad-disease"
            )
        return self

    def minimum_rows(self, sets: DataSets) -> int:
        return 2 * (sets.columns["g"][:1].size + 2)

    def preferred_sampler(self) -> CollapsedSMC:
        return CollapsedSMC()

    def prepare(self, data: Data) -> Data:
        data = data.with_columns(
            g=data["g"].reshape(data.size, -1).astype(float), disease=data["disease"].astype(float)
        )
        covariance = jnp.cov(data["g"].T, aweights=person_weights(data), ddof=0)
        own = fit_constants(self.model, self._prior()) | {
            "is_covariate": jnp.zeros(data["g"].shape[1])
        }
        constants = {name: jnp.asarray(value) for name, value in (own | data.constants).items()}
        return data.with_constants(**constants | {"g_covariance": jnp.atleast_2d(covariance)})

    def parameters(self, data: Data) -> dict[str, "Distribution"]:
        return structural_priors(data.constants) | effect_priors(data.constants)

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        form = reduced_form(p, row)
        expected, liability = expectations(form, row["g"], row["biomarker"])
        biomarker = normal_log_density(row["biomarker"] - expected, form.residuals.variance)
        outcome = outcome_log_density(
            self.binary, row["disease"], liability, form.residuals.remainder, row
        )
        return row.get("weight", 1) * biomarker + outcome

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        form, (key, case_key) = reduced_form(p, row), jax.random.split(key)
        variances = jnp.array([form.residuals.variance, form.residuals.remainder])
        noise = jnp.sqrt(variances) * jax.random.normal(key, (2,))
        biomarker = expectations(form, row["g"], jnp.zeros(()))[0] + noise[0]
        outcome = expectations(form, row["g"], biomarker)[1] + noise[1]
        if self.binary:
            outcome = (outcome > jax.random.logistic(case_key)).astype(float)
        return {"biomarker": biomarker, "disease": outcome}

    def starts(self, data: Data, key: Array) -> Starts:
        """For the general samplers: small effects, and precisions at their prior means."""
        declared = self.parameters(data)
        nudges = 0.3 * jax.random.normal(key, (len(declared), 4))
        values = {}
        for nudge, (name, prior) in zip(nudges, declared.items(), strict=True):
            value = prior.mean * jnp.exp(nudge) if name.startswith("free_prec") else nudge / 3
            values[name] = jnp.broadcast_to(value, (*prior.shape(), 4)).T
        return Starts(values | {"free_v": jnp.abs(values["free_v"]) + 0.2})

    def derived(self, p: Parameters, data: Data) -> Parameters:
        """The parameters as the model has them: zero where it lacks them, or as they were fixed."""
        constants = data.constants
        form, has = reduced_form(p, constants), has_effect(constants)
        found, slopes = form.residuals, form.liability[:-1]
        unexplained = found.remainder + found.slope**2 * found.variance
        explained = slopes @ constants["g_covariance"] @ slopes
        spread = jnp.sqrt(explained + unexplained + self.binary * LOGISTIC_VARIANCE)
        v, wz = constants["confounder"] * p["free_v"], constants["confounder"] * p["free_wz"]
        linked = constants["causal"] + constants["reverse"] > 0
        each = dict(zip(PRECISIONS, precisions(p, constants), strict=True))
        return {
            "w": jnp.where(linked, p["free_w"], 0),
            "w_per_sd": jnp.where(linked, found.forward / spread + found.backward * spread, 0),
            "confounding": v * wz / each["precz"] / spread,
            "v": v,
            "wz": wz,
            "u": p["free_u"] * has[0],
            "wg": p["free_wg"] * has[1],
        } | each

    def assess(self, draws: Parameters, weights: Array, data: Data) -> dict[str, Array]:
        return predictive_criteria(self.binary, draws, weights, data) if self.criteria else {}

    def _prior(self) -> Prior:
        given = {each.name: getattr(self, each.name) for each in fields(Prior)}
        chosen: dict[str, Any] = {
            k: parse_setting(k, value) for k, value in given.items() if value is not None
        }
        return Prior(**chosen)


def predictive_criteria(
    binary: bool, draws: Parameters, weights: Float[Array, " draw"], data: Data
) -> dict[str, Float[Array, ""]]:
    """Compute the criteria from a fit's draws.

    Args:
        binary: As in `SPIV`.
        draws, weights: The posterior.
        data: The people, with the fit's constants.

    Returns:
        The criteria by name. Each is on the scale of a deviance, except for those of the LOO.
    """

    def thinned(count: int) -> ReducedForm:
        chosen = resample_evenly(weights, count)
        some = jax.tree.map(lambda values: values[chosen], draws)
        return jax.vmap(reduced_form, (0, None), -1)(some, data.constants)

    many, few = thinned(_DRAWS), thinned(_CONDITIONAL_DRAWS)

    def block(people: Row) -> Array:
        terms = _marginal_terms(binary, many, people | data.constants)
        return jnp.column_stack(terms + _conditional_terms(binary, few, people))

    mean, plug_in, loo, squares, unreliable, *conditional = sum_over_people(block, data, 7)
    return (
        _dic("", mean, plug_in)
        # The latents have another law in a case-control sample.
        | ({} if "weight" in data else _dic("conditional_", *conditional))
        | {
            "elpd_loo": loo,
            "elpd_loo_se": jnp.sqrt(squares - loo**2 / data.count),
            "loo_unreliable": unreliable,
        }
    )


def _dic(prefix: str, mean: Array, plug_in: Array) -> dict[str, Array]:
    """From the posterior mean of the log likelihood, and its value at the posterior mean."""
    found = {"dic": 2 * plug_in - 4 * mean, "dbar": -2 * mean, "pd": 2 * (plug_in - mean)}
    return {prefix + name: value for name, value in found.items()}


def _marginal_terms(binary: bool, form: ReducedForm, people: Row) -> list[ByPerson]:
    """Per person: the mean log likelihood, that at the posterior mean, and terms of the LOO.

    The mean is taken of each person's predicted distribution. That of the parameters would lie
    between modes, and depend on a scale that the data do not identify.
    """
    biomarker, disease, found = people["biomarker"], people["disease"], form.residuals
    expected, liability = expectations(form, people["g"], biomarker[:, None])
    # Float32 is several times quicker, and enough for a chance.
    cases, mean, variance = (
        each.astype("float32" if binary else float)
        for each in (disease[:, None], liability, found.remainder)
    )
    outcome = outcome_log_density(binary, cases, mean, variance, people).astype(float)
    weight = people.get("weight", jnp.ones_like(biomarker))
    measured = normal_log_density(biomarker[:, None] - expected, found.variance)
    each = outcome + weight[:, None] * measured
    plug_in = weight * normal_log_density(biomarker - expected.mean(axis=1), found.variance.mean())
    if binary:
        plug_in += jnp.log(jnp.exp(outcome).mean(axis=1))
    else:
        plug_in += normal_log_density(disease - liability.mean(axis=1), found.remainder.mean())
    left_out, unreliable = _left_out(each)
    return [each.mean(axis=1), plug_in, left_out, left_out**2, unreliable]


def _left_out(log_likelihood: ByPersonAndDraw) -> tuple[ByPerson, Bool[Array, " person"]]:
    """Each person's log predictive density without them, and whether it is unreliable.

    In a large cohort, most people's weights are so even that they have no tail to smooth.
    """
    worst = log_likelihood.min(axis=1)
    mean_ratio = jnp.exp(worst[:, None] - log_likelihood).mean(axis=1)

    def smoothed() -> tuple[Array, Array]:
        left_out, _, shapes = leave_out_rows(log_likelihood, jnp.full(_DRAWS, 1 / _DRAWS))
        return left_out, (shapes > MOST_PARETO_K) & (mean_ratio < _EVEN)

    def plain() -> tuple[Array, Array]:
        return worst - jnp.log(mean_ratio), jnp.zeros(len(worst), bool)

    return lax.cond(mean_ratio.min() < _EVEN, smoothed, plain)


def _conditional_terms(binary: bool, form: ReducedForm, people: Row) -> list[ByPerson]:
    """Per person: the mean log likelihood given the latents, and that at their posterior means."""
    biomarker, disease = people["biomarker"][:, None], people["disease"][:, None]
    found, sign = form.residuals, 2 * disease - 1
    expected, liability = expectations(form, people["g"], biomarker)
    # `slope` and `curvature` are those of the outcome's log density in the liability's mean.
    if binary:
        own, slope, curvature = with_derivatives(
            lambda at: log_chance(at, found.remainder), sign * liability
        )
        mean = _mean_log_logistic(sign * liability, found.remainder, own).mean(axis=1)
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


def _mean_log_logistic(
    mean: ByPersonAndDraw, variance: Float[Array, " draw"], log_total: ByPersonAndDraw
) -> ByPersonAndDraw:
    """E[log logistic(η)] among cases, by the trapezium rule where the integrand is not zero."""
    sd = jnp.sqrt(variance)
    low, high = (jnp.clip((end - mean) / sd, -7, 7) for end in (-_REACH, _REACH))
    start, span, first, width, shift = (
        each.astype(jnp.float32)
        for each in (low, high - low, mean + low * sd, (high - low) * sd, log_total)
    )

    def add(total: Array, node: np.ndarray) -> tuple[Array, None]:
        own = jax.nn.log_sigmoid(first + node * width)
        return total + own * jnp.exp(own - (start + node * span) ** 2 / 2 - shift), None

    total = lax.scan(add, jnp.zeros_like(start), _NODES.astype(np.float32))[0]
    return total * (high - low) * _NODES[1] / np.sqrt(2 * np.pi)
