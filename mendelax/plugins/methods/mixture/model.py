"""The mixture posterior's priors and likelihood."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.kernel import priors
from mendelax.kernel.data import Data, DataSets, Row
from mendelax.kernel.model import Model, Parameters
from mendelax.kernel.settings import require
from mendelax.plugins.methods.mixture.classes import (
    class_densities,
    exposure_density,
    exposure_variance,
    outcome_classes,
    shaped,
)
from mendelax.plugins.methods.mixture.separation import BLURRED, is_blurred
from mendelax.samplers.smc import SMC

# Published effects are rounded, so a variant that passed a threshold can seem a little short of it.
_ROUNDED_SHORTFALL = 0.9
# p < 1e-9. Instruments that are all stronger than this are strong, not strictly chosen, and taking
# the weakest as a threshold would correct for a winner's curse that is not there.
_STRICTEST_THRESHOLD = 6.11


class Mixture(Model):
    """Valid variants, a smaller cluster with its own slope, and correlated pleiotropy.

    Attributes:
        threshold: The |z| that instruments had to pass in these same exposure data. By default,
            the smallest seen, up to 6.11. Give 0 if they were chosen in another sample.
        exposure_scale, outcome_scale: The typical effect on each trait, which scales the priors.
            By default, the root mean square of the effects, or of their errors if that is larger.
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="Mixture posterior",
        exposure_errors=True,
        weak_instruments=True,
        winners_curse="always",
        default=True,
        overlap=True,
        assumption="the valid variants form the largest tight cluster of slopes",
    )
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS
    rows_are: ClassVar[str] = "variants"
    precision: ClassVar[str] = "float32"
    generator: ClassVar[str] = "philox4x32"
    point_estimate: ClassVar[str] = "median"

    threshold: float | None = None
    exposure_scale: float | None = None
    outcome_scale: float | None = None

    def __check_init__(self) -> None:
        require(
            self.threshold is None or 0 <= self.threshold < jnp.inf,
            "mixture.threshold must be 0 or more: it is a z-score, such as 5.45 for p < 5e-8.",
        )
        for name in ("exposure_scale", "outcome_scale"):
            value = getattr(self, name)
            require(value is None or 0 < value < jnp.inf, f"mixture.{name} must be above zero.")

    def minimum_rows(self, sets: DataSets) -> int:
        return 3

    def preferred_sampler(self) -> SMC:
        return SMC(efficiency=0.7)

    def prepare(self, data: Data) -> Data:
        def size(stated: float | None, effects: Array, errors: Array) -> Array:
            # Effects that chance left below their errors must not narrow the prior of θ.
            squares = data.mean(jnp.stack([effects, errors], axis=1) ** 2)
            return jnp.asarray(stated or jnp.sqrt(squares.max()), float)

        seen = jnp.minimum(_weakest(data), _STRICTEST_THRESHOLD)
        return data.with_constants(
            x_size=size(self.exposure_scale, data["bx"], data["sx"]),
            y_size=size(self.outcome_scale, data["by"], data["sy"]),
            threshold=jnp.asarray(seen if self.threshold is None else self.threshold, float),
        )

    def parameters(self, data: Data) -> dict[str, Any]:
        slope = data["y_size"] / data["x_size"]
        noise = jnp.nanmedian(data.masked(data["sy"], jnp.nan))
        return {
            "theta": priors.Normal(0.0, 2 * slope),
            "eta": priors.Normal(0.0, slope),
            "pi": priors.Kumaraswamy(2.0, 1.0),  # Beta(2, 1), in a form that is quicker to draw.
            "sigma": priors.LogUniform(1.5 * noise, 6 * jnp.maximum(data["y_size"], noise)),
            "exposure_sd": priors.LogNormal(jnp.log(data["x_size"]) - 0.25, 0.75),
            "atanh_rho": priors.Normal(0.0, 0.55),
        } | dict.fromkeys(("u_kappa", "u_tau", "u_omega"), priors.Uniform(0.0, 1.0))

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        heights, shift = class_densities(p, row)
        x_height, x_shift = exposure_density(p, row)
        unit = jnp.log(2 * jnp.pi * row["x_size"]) + jnp.log(row["y_size"])
        return jnp.log(sum(heights) * x_height) + shift + x_shift - unit

    def derived(self, p: Parameters, data: Data) -> Parameters:
        found = shaped(p)
        return found | {"valid_share": p["pi"] / (1 + found["omega"])}

    def describe_row(self, p: Parameters, row: Row) -> Row:
        heights, _ = class_densities(p, row)
        return {"valid": heights[0] / sum(heights)}

    def cautions(self, summary: dict[str, dict[str, Array]], data: Data) -> dict[str, Array]:
        short = _weakest(data) < _ROUNDED_SHORTFALL * data["threshold"]
        # Without any true effects, the mean F has mean 1 and variance 2 / count.
        idle = data.mean((data["bx"] / data["sx"]) ** 2) < 1 + 3 * jnp.sqrt(2 / data.count)
        found = {
            "some variants do not pass mixture.threshold": short,
            "the variants show no effect on the exposure, so the prior sets the interval": idle,
        }
        return found | ({BLURRED: is_blurred(summary["theta"], data)} if "theta" in summary else {})

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        side, depth, pick, error = jax.random.uniform(key, (4,), minval=1e-7)
        spread = jnp.sqrt(exposure_variance(p, row)) * row["x_size"]
        passing = ndtr(-row["threshold"] * row["sx"] / spread)
        bx = jnp.where(side < 0.5, spread, -spread) * ndtri(depth * passing)
        shares, means, variances = jnp.array(outcome_classes(p, row | {"bx": bx})).T
        chosen = (pick > jnp.cumsum(shares)[:-1]).sum()
        by = means[chosen] + jnp.sqrt(variances[chosen]) * ndtri(error)
        return {"bx": bx, "by": by * row["y_size"]}

    def for_calibration(self) -> "Mixture":
        return replace(
            self,
            threshold=2.0 if self.threshold is None else self.threshold,
            exposure_scale=self.exposure_scale or 0.1,
            outcome_scale=self.outcome_scale or 0.03,
        )


def _weakest(data: Data) -> Array:
    return data.masked(jnp.abs(data["bx"] / data["sx"]), jnp.inf).min()
