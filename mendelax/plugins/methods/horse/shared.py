"""The options and priors of MR-Horse, whether its variants are independent or not."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.genetics.winners_curse import TAIL_SHAPES, check_threshold
from mendelax.kernel import priors
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.model import Model, Parameters, Starts
from mendelax.kernel.settings import require
from mendelax.plugins.methods.horse.quadrature import normal_scores
from mendelax.plugins.methods.horse.starts import PINNED_MEAN, robust_starts

HEAVY_TAILS = (
    "[heavy-tails] heavy tails: the mean and SD depend on the prior, so use the median and interval"
)

# The paper's priors have scale one, for effects of about a twentieth of that.
_PRIOR_SCALE_PER_EFFECT = 20


class AbstractHorse(Model):
    """The parameters that all variants share: θ, μ, the exposure variances and τ.

    Attributes:
        theta_prior: Of each causal effect. The paper has "normal" with scale 1; the authors'
            software has "uniform" with scale 10.
        theta_mean, theta_scale: The normal's mean and SD, or the uniform's centre and half-width.
        tau: Fixes the global scale of pleiotropy, in the outcome's units.
        tau_prior, tau_scale: Otherwise its prior. The default scale follows the data.
        exposure_scale: Of the priors on the exposure effects' mean and variance; likewise.
        rho_a, rho_b: Each variant's correlation ρ is 2r − 1, with r ~ Beta(rho_a, rho_b).
        fine: Integrate on ten times as many nodes.
        threshold: The |z| that instruments had to pass in these same exposure data. By default it
            is read from the data if the samples overlap. 0 is the published model.
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="MR-Horse",
        exposure_errors=True,
        weak_instruments=True,
        winners_curse="with-overlap",
        default=True,
        multivariable=True,
        correlated=True,
        overlap=True,
        assumption="most variants have little pleiotropy, and the rest do not all push one way",
        citation="Grant AJ, Burgess S (2024). A Bayesian approach to Mendelian randomization "
        "using summary statistics in the univariable and multivariable settings with correlated "
        "pleiotropy. American Journal of Human Genetics.",
    )
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS
    rows_are: ClassVar[str] = "variants"
    generator: ClassVar[str] = "philox4x32"

    theta_prior: Literal["flat", "normal", "uniform"] = "flat"
    theta_mean: float = 0.0
    theta_scale: float | None = None
    tau: float | None = None
    tau_prior: Literal["half-cauchy", "half-normal"] = "half-cauchy"
    tau_scale: float | None = None
    exposure_scale: float | None = None
    rho_a: float = 10.0
    rho_b: float = 10.0
    fine: bool = False
    threshold: float | None = None

    def __check_init__(self) -> None:
        check_threshold("horse", self.threshold)
        for name in ("theta_scale", "tau", "tau_scale", "exposure_scale"):
            value = getattr(self, name)
            require(value is None or 0 < value < jnp.inf, f"horse.{name} must be above zero.")
        require(
            1 <= min(self.rho_a, self.rho_b) <= max(self.rho_a, self.rho_b) <= 1000,
            "horse.rho_a and horse.rho_b must be from 1 to 1000.",
        )
        require(
            self.theta_prior != "flat" or (self.theta_scale is None and self.theta_mean == 0),
            "A flat prior has no mean or scale. Set horse.theta_prior to normal or uniform too.",
        )

    def minimum_rows(self, sets: DataSets) -> int:
        return sets.columns["bx"].shape[1] + 2

    def _with_sizes(self, data: Data) -> Data:
        return data.with_constants(
            x_size=jnp.sqrt(data.mean(data["bx"] ** 2 + data["sx"] ** 2)),
            y_size=jnp.sqrt(data.mean(data["by"] ** 2 + data["sy"] ** 2)),
        )

    def _shared_priors(self, data: Data) -> dict[str, Any]:
        ones = jnp.ones_like(data["x_size"])
        x_scale = ones * (self.exposure_scale or _PRIOR_SCALE_PER_EFFECT * data["x_size"])
        mean_scale = x_scale
        if "threshold" in data:
            # Before selection, no allele is special. A free mean would follow their coding.
            mean_scale = jnp.where(data["threshold"] > 0, PINNED_MEAN * data["x_size"], x_scale)
        declared = {
            "theta": self._effect_prior(data["y_size"] / data["x_size"]),
            "mu": priors.Normal(0.0, mean_scale),
            "variance": priors.HalfNormal(x_scale**2),
        }
        if self.tau is None:
            family = priors.HalfCauchy if self.tau_prior == "half-cauchy" else priors.HalfNormal
            declared["tau"] = family(self.tau_scale or _PRIOR_SCALE_PER_EFFECT * data["y_size"])
        if "threshold" in data:
            declared["exposure_tail"] = priors.Kumaraswamy(*TAIL_SHAPES)
        return declared

    def _shared_starts(self, data: Data, key: Array, margin: float) -> Starts:
        pull = self._theta_width**-2 if self.theta_prior == "normal" else 0.0
        values, spreads = robust_starts(data, key, pull, self.tau, margin)
        assert spreads is not None
        if self.theta_prior == "uniform":
            inside = jnp.clip((values["theta"] - self.theta_mean) / self._theta_width, -0.99, 0.99)
            values["theta"] = self.theta_mean + self._theta_width * inside
            per_logit = self._theta_width * (1 - inside**2) / 2
            spreads["theta"] = jnp.minimum(spreads["theta"] / per_logit, 1)
        return Starts(values, spreads)

    def cautions(self, summary: dict[str, dict[str, Array]], data: Data) -> dict[str, Array]:
        theta = summary["theta"]
        stretched = (theta["se"] > 0.5 * (theta["upper"] - theta["lower"])).any()
        few = data.count <= len(data["x_size"]) + 2
        return {HEAVY_TAILS: few | stretched}

    def for_calibration(self) -> Self:
        return replace(
            self,
            theta_prior="normal",
            theta_scale=0.5,
            tau_prior="half-normal",
            tau_scale=0.02,
            exposure_scale=0.1,
            threshold=0.0,
        )

    def _correlation(self, score: Array, exposures: int) -> Array:
        """The ρ whose quantile in its prior is that of `score` in the standard normal."""
        return jnp.interp(score, *normal_scores(self.rho_a, self.rho_b, exposures))

    def _true_effects(self, key: Array, p: Parameters, scale: Array, rho: Array) -> Array:
        """Draw one variant's true effects on the exposures and, last, the outcome."""
        standard = jax.random.normal(key, (len(p["mu"]) + 1,))
        shared, own = standard[:-1], standard[-1]
        effects = p["mu"] + jnp.sqrt(p["variance"]) * shared
        pleiotropy = scale * (rho * shared.sum() + jnp.sqrt(1 - len(shared) * rho**2) * own)
        return jnp.append(effects, p["theta"] @ effects + pleiotropy)

    @property
    def _theta_width(self) -> float:
        return self.theta_scale or (10.0 if self.theta_prior == "uniform" else 1.0)

    def _effect_prior(self, typical_slope: Array) -> Any:
        if self.theta_prior == "flat":
            return priors.Flat(0.0, typical_slope)
        centre = jnp.full_like(typical_slope, self.theta_mean)
        if self.theta_prior == "normal":
            return priors.Normal(centre, self._theta_width)
        return priors.Uniform(centre - self._theta_width, centre + self._theta_width)
