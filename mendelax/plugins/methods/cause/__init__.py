"""CAUSE: a causal effect against a shared factor, from genome-wide results."""

from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.genetics.p_values import Z_95
from mendelax.kernel import priors
from mendelax.kernel.data import Data, DataSets, Flags, Row
from mendelax.kernel.hooks import hookimpl
from mendelax.kernel.model import Model, Parameters, Starts, Summary
from mendelax.kernel.priors import Prior
from mendelax.kernel.settings import require
from mendelax.plugins.methods.cause.background import nuisance
from mendelax.plugins.methods.cause.likelihood import compare, likelihood
from mendelax.plugins.methods.two_stage import FirstStageFit
from mendelax.samplers.importance import Importance

FIRST_STAGE_FAILED = "[not-converged] the fit of genome-wide effect sizes did not converge"
NO_EXPOSURE_SIGNAL = (
    "[no-exposure-signal] "
    "the genome shows no effect on the exposure, so the prior sets the interval"
)


class Cause(Model):
    """A causal effect θ, and a share q of variants whose slope is θ + η.

    Attributes:
        p_threshold: The largest p-value, for the exposure, of a variant in the second stage.
        prior_sd: Of θ and η. By default, the largest ratio of effects over 1.96.
        q_beta: The prior of q is Beta(1, q_beta).
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="CAUSE",
        genome_wide=True,
        test="cause_p_value",
        overlap=True,
        reported=(
            ("cause_p_value", "p for causation against sharing"),
            ("cause_eta", "shared factor's slope"),
            ("cause_q", "its share of variants"),
            ("cause_rho", "overlap"),
        ),
        assumption="a minority of variants act through one shared factor, and other pleiotropy "
        "is uncorrelated with exposure effects",
        citation="Morrison J, Knoblauch N, Marcus JH, Stephens M, He X (2020). Mendelian "
        "randomization accounting for correlated and uncorrelated pleiotropic effects using "
        "genome-wide summary statistics. Nature Genetics 52:740-747. "
        "doi:10.1038/s41588-020-0631-4.",
    )
    columns: ClassVar[tuple[str, ...]] = (*MR_COLUMNS, "sd_x", "sd_y", "weight", "rho")
    rows_are: ClassVar[str] = "variants"
    generator: ClassVar[str] = "philox4x32"
    point_estimate: ClassVar[str] = "median"

    p_threshold: float = 1e-3
    prior_sd: float | None = None
    q_beta: float = 10.0

    def __check_init__(self) -> None:
        require(0 < self.p_threshold <= 0.05, "cause.p_threshold must be above 0 and at most 0.05.")
        require(
            self.prior_sd is None or 0 < self.prior_sd < jnp.inf,
            "cause.prior_sd must be above zero.",
        )
        require(1 <= self.q_beta <= 1000, "cause.q_beta must be from 1 to 1000.")

    def condense(self, background: DataSets, candidates: DataSets, fit: FirstStageFit) -> DataSets:
        """Run the first stage, as `TwoStageMethod.condense` describes.

        Returns:
            The `candidates` that pass the threshold, with the first stage's results as constants.
        """
        z = np.abs(candidates.columns["bx"] / candidates.columns["sx"])
        chosen = candidates.keep(z > -ndtri(self.p_threshold / 2))
        return replace(chosen, constants=nuisance(background, fit))

    def minimum_rows(self, sets: DataSets) -> int:
        return 5

    def maximum_rows(self, sets: DataSets) -> float:
        return 20_000

    def preferred_sampler(self) -> Importance:
        return Importance(draws=16384, components=6, rounds=8, efficiency=0.5)

    def prepare(self, data: Data) -> Data:
        widest = data.masked(jnp.abs(data["by"] / data["bx"])).max() / Z_95
        return data.with_constants(prior_sd=jnp.asarray(self.prior_sd or widest, float))

    def parameters(self, data: Data) -> dict[str, Prior]:
        slope = priors.Normal(0.0, data["prior_sd"])
        # Beta(1, b), in a form that is quicker to draw.
        return {"theta": slope, "eta": slope, "q": priors.Kumaraswamy(1.0, self.q_beta)}

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        return jnp.log(likelihood(p["theta"], p["eta"], p["q"], row))

    def starts(self, data: Data, key: Array) -> Starts:
        """One slope for all variants, and a second on either side of it or in its place."""
        weight = data.masked((data["bx"] / data["sy"]) ** 2)
        ratio = data["by"] / data["bx"]
        slope = jnp.average(ratio, weights=weight)
        spread = jnp.sqrt(jnp.average((ratio - slope) ** 2, weights=weight) + 1 / weight.sum())
        theta = (
            slope * np.array([1, 1, 1, 1, 1, 0, 1, 1])
            + spread * np.array([0, -1, 1, 0, 0, 0, -2, 2]) / 2
        )
        other = (
            slope + spread * np.array([0, 1.5, -1.5, 3, -3, 0, 1, -1]) + 2 * slope * np.eye(8)[5]
        )
        q = jnp.array([0.05, 0.25, 0.25, 0.05, 0.05, 0.3, 0.5, 0.5])
        width = jnp.full(8, spread / jnp.sqrt(data.count))
        spreads = {"theta": width, "eta": 4 * width, "q": jnp.full(8, 0.5)}
        return Starts({"theta": theta, "eta": other - theta, "q": q}, spreads)

    def assess(self, draws: Parameters, weights: Array, data: Data) -> dict[str, Array]:
        return compare(draws, weights, data, self.q_beta) | {"cause_rho": data["rho"].ravel()[0]}

    def cautions(self, summary: Summary, data: Data) -> Flags:
        settled = data.constants.get("settled", jnp.array(True))
        inert = ~(data["sd_x"] * data["weight"] > 0).any()
        return {FIRST_STAGE_FAILED: ~settled, NO_EXPOSURE_SIGNAL: inert}

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        first, second = jax.random.split(key)
        pick, share = jax.random.uniform(first, (2,))
        true, direct, x_error, y_error = jax.random.normal(second, (4,))
        chosen = (pick > jnp.cumsum(row["weight"])[:-1]).sum()
        x, slope = row["sd_x"][chosen] * true, p["theta"] + p["eta"] * (share < p["q"])
        y_error = row["rho"] * x_error + jnp.sqrt(1 - row["rho"] ** 2) * y_error
        y = slope * x + row["sd_y"][chosen] * direct
        return {"bx": x + row["sx"] * x_error, "by": y + row["sy"] * y_error}

    def for_calibration(self) -> "Cause":
        return replace(self, prior_sd=self.prior_sd or 0.5)


@hookimpl
def mendelax_models() -> dict[str, type[Cause]]:
    return {"cause": Cause}
