"""Models M1 to M8 of Zgaga and others (2013) as one density."""

from dataclasses import fields
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.errors import InputError
from mendelax.kernel.data import Data, DataSets, Row
from mendelax.kernel.model import Model, Parameters, Starts
from mendelax.plugins.direction.spiv.criteria import criteria
from mendelax.plugins.direction.spiv.link import LOGISTIC_VARIANCE
from mendelax.plugins.direction.spiv.priors import effect_priors, structural_priors
from mendelax.plugins.direction.spiv.reduced import (
    expectations,
    normal_log_density,
    outcome_log_density,
    precisions,
    present,
    reduced,
)
from mendelax.plugins.direction.spiv.sampler import CollapsedSMC
from mendelax.plugins.direction.spiv.specification import PRECISIONS, Prior, parse_setting, switches


class SPIV(Model):
    """A biomarker and a disease that share predictors, with each person's latents integrated out.

    Constants of the data that `switches` names take the place of `model` and the priors.

    Attributes:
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
            raise InputError("spiv needs disease coded 0 or 1. Use `direction`, or binary=false.")
        return self

    def minimum_rows(self, sets: DataSets) -> int:
        return 2 * (sets.columns["g"][:1].size + 2)

    def preferred_sampler(self) -> CollapsedSMC:
        return CollapsedSMC()

    def prepare(self, data: Data) -> Data:
        data = data.with_columns(
            g=data["g"].reshape(data.size, -1).astype(float), disease=data["disease"].astype(float)
        )
        centred = data.masked(data["g"] - data.mean(data["g"]))
        own = switches(self.model, self._prior()) | {"is_covariate": jnp.zeros(centred.shape[1])}
        known = {name: jnp.asarray(value) for name, value in (own | data.constants).items()}
        return data.with_constants(**known | {"g_covariance": centred.T @ centred / data.count})

    def parameters(self, data: Data) -> dict[str, Any]:
        return structural_priors(data.constants) | effect_priors(data.constants)

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        form = reduced(p, row)
        expected, liability = expectations(form, row["g"], row["biomarker"])
        biomarker = normal_log_density(row["biomarker"] - expected, form.residuals.variance)
        remainder = form.residuals.remainder
        return biomarker + outcome_log_density(self.binary, row["disease"], liability, remainder)

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        form, (key, case_key) = reduced(p, row), jax.random.split(key)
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
        known = data.constants
        form, has = reduced(p, known), present(known)
        found, slopes = form.residuals, form.liability[:-1]
        unexplained = found.remainder + found.slope**2 * found.variance
        explained = slopes @ known["g_covariance"] @ slopes
        spread = jnp.sqrt(explained + unexplained + self.binary * LOGISTIC_VARIANCE)
        v, wz = known["confounder"] * p["free_v"], known["confounder"] * p["free_wz"]
        linked = known["causal"] + known["reverse"] > 0
        each = dict(zip(PRECISIONS, precisions(p, known), strict=True))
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
        return criteria(self.binary, draws, weights, data) if self.criteria else {}

    def _prior(self) -> Prior:
        given = {each.name: getattr(self, each.name) for each in fields(Prior)}
        chosen: Any = {
            k: parse_setting(k, value) for k, value in given.items() if value is not None
        }
        return Prior(**chosen)
