"""MR-CUE: correlated and uncorrelated pleiotropy, with or without LD."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.genetics.regression import SINGULAR_LD
from mendelax.genetics.winners_curse import (
    TAIL_SHAPES,
    UNCORRECTED,
    check_threshold,
    given_selection,
    is_cursed,
    threshold_cautions,
    with_threshold,
)
from mendelax.kernel import priors
from mendelax.kernel.data import Data, DataSets, Row
from mendelax.kernel.hooks import hookimpl
from mendelax.kernel.model import Model, Parameters
from mendelax.kernel.settings import option_names, require
from mendelax.plugins.methods.cue.likelihood import (
    chance_of_first,
    log_densities,
    log_mixture,
    outcome_classes,
    rotated,
)
from mendelax.samplers.smc import SMC

_FEWEST_BLOCKS = 5
_MOST_CORRELATED = 2000
_MOST_UNEVEN = 0.5

FEW_BLOCKS = f"[few-ld-blocks] the LD matrix has under {_FEWEST_BLOCKS} independent blocks"
UNEVEN_ERRORS = (
    "[uneven-errors] within a block, the two traits' standard errors are far from proportional"
)


class _Classes(Model):
    """What the forms for independent and for correlated variants share."""

    mr: ClassVar[MRMethod] = MRMethod(
        title="MR-CUE",
        exposure_errors=True,
        weak_instruments=True,
        winners_curse="with-overlap",
        correlated=True,
        overlap=True,
        assumption="a small share of loci have a slope of their own, and other pleiotropy is "
        "normal and uncorrelated with exposure effects",
        citation="Cheng Q, Zhang X, Chen LS, Liu J (2021). Mendelian randomization informs shared "
        "genetic etiology underlying exposure and outcome by interrogating correlated horizontal "
        "pleiotropy.",
    )
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS
    rows_are: ClassVar[str] = "variants"
    generator: ClassVar[str] = "philox4x32"
    described_draws: ClassVar[int] = 2048

    shrinkage: float = 0.0
    exposure_scale: float | None = None
    outcome_scale: float | None = None
    temper_share: bool = True
    threshold: float | None = None

    def __check_init__(self) -> None:
        check_threshold("cue", self.threshold)
        require(0 <= self.shrinkage < 1, "cue.shrinkage must be at least 0 and below 1.")
        for name in ("exposure_scale", "outcome_scale"):
            value = getattr(self, name)
            require(value is None or 0 < value < jnp.inf, f"cue.{name} must be above zero.")

    def minimum_rows(self, sets: DataSets) -> int:
        return _FEWEST_BLOCKS

    def preferred_sampler(self) -> SMC:
        return SMC(particles=4096, efficiency=0.7)

    def parameters(self, data: Data) -> dict[str, Any]:
        x, y = data["x_size"], data["y_size"]
        # The published 1/variance, cut off where the data can no longer tell values apart.
        tau = priors.LogUniform(data["noise"] / 20, 10 * jnp.maximum(y, data["noise"]))
        tail = {"exposure_tail": priors.Kumaraswamy(*TAIL_SHAPES)} if "threshold" in data else {}
        return {
            "theta": priors.Normal(0.0, 3 * y / x),
            "beta2": priors.Normal(0.0, 3 * y / x),
            "tau1": tau,
            "tau2": tau,
            "sigma": priors.LogNormal(jnp.log(x), 1.0),
            "omega": priors.Kumaraswamy(2.0, 1.0)
            if self.temper_share
            else priors.Beta(2.0, data["blocks"]),
        } | tail

    def for_calibration(self) -> "_Classes":
        x, y = self.exposure_scale or 0.1, self.outcome_scale or 0.03
        return replace(self, exposure_scale=x, outcome_scale=y, temper_share=False, threshold=0.0)

    def _rest_of_prior(self, omega: Array, blocks: Array) -> Array | float:
        """The log of Beta(2, blocks) over Beta(2, 1), for the likelihood to carry.

        The whole prior keeps every first particle near ω = 0, so that tempering meets a mode with
        many pleiotropic loci late and through a few ancestors, or never.
        """
        rest = jnp.log(blocks * (blocks + 1) / 2) + (blocks - 1) * jnp.log1p(-omega)
        return rest if self.temper_share else 0.0

    def _with_sizes(self, data: Data) -> Data:
        """The typical effects, which scale the priors."""

        def size(stated: float | None, side: str) -> Array:
            squares = jnp.maximum(
                data.mean(data[f"b{side}"] ** 2), data.mean(data[f"s{side}"] ** 2)
            )
            return jnp.asarray(stated or jnp.sqrt(squares), float)

        return data.with_constants(
            x_size=size(self.exposure_scale, "x"),
            y_size=size(self.outcome_scale, "y"),
            noise=data.mean(data["sy"] ** -2) ** -0.5,
        )


class Cue(_Classes):
    """Most loci have the causal slope θ; a few have another. Both kinds have direct effects.

    Attributes:
        shrinkage: The weight of the identity in the LD matrix that is used.
        exposure_scale, outcome_scale: The typical effect on each trait, which scales the priors.
            By default, the root mean square of the effects, or of their errors if that is larger.
        temper_share: Bring in the prior of ω gradually, with the likelihood. The posterior is the
            same either way.
        threshold: The |z| that instruments had to pass in these same exposure data. By default it
            is read from the data if the samples overlap. 0 is the published model.
    """

    precision: ClassVar[str] = "float32"

    def specialise(self, sets: DataSets) -> Model:
        if "ld" not in sets.pairwise:
            return self
        return BlockCue(**{name: getattr(self, name) for name in option_names(self)})

    def prepare(self, data: Data) -> Data:
        data = with_threshold(data, self.threshold)
        return self._with_sizes(data).with_constants(rho=_overlap(data), blocks=data.count * 1.0)

    def log_likelihood(self, p: Parameters, row: Row) -> Array:
        p, added = _selected(p, row)
        rest = self._rest_of_prior(p["omega"], row["blocks"]) / row["blocks"] + added
        return log_mixture(p, row) + rest - jnp.log(2 * jnp.pi * row["sx"] * row["sy"])

    def cautions(self, summary: dict[str, dict[str, Array]], data: Data) -> dict[str, Array]:
        return threshold_cautions("cue", data)

    def describe_row(self, p: Parameters, row: Row) -> Row:
        p, _ = _selected(p, row)
        return {"valid": chance_of_first(p, *log_densities(p, row))}

    def simulate(self, key: Array, p: Parameters, row: Row) -> Row:
        first, second = jax.random.split(key)
        x, y = jax.random.normal(first, (2,))
        bx = x * jnp.hypot(p["sigma"], row["sx"])
        classes = jnp.array(outcome_classes(p, row | {"bx": bx}))
        mean, variance = classes[jax.random.bernoulli(second, p["omega"]).astype(int)]
        return {"bx": bx, "by": row["sy"] * (mean + jnp.sqrt(variance) * y)}


class BlockCue(_Classes):
    """The same for blocks of correlated variants, each wholly in one class."""

    def maximum_rows(self, sets: DataSets) -> float:
        return _MOST_CORRELATED

    def prepare(self, data: Data) -> Data:
        sizes = self._with_sizes(data).constants
        cursed = is_cursed(data, self.threshold)
        return rotated(data, _overlap(data), self.shrinkage).with_constants(**sizes, cursed=cursed)

    def joint_log_likelihood(self, p: Parameters, data: Data) -> Array:
        first, second = _by_block(p, data)
        mixed = jnp.logaddexp(first + jnp.log1p(-p["omega"]), second + jnp.log(p["omega"]))
        return mixed.sum() + self._rest_of_prior(p["omega"], data["blocks"])

    def simulate_jointly(self, key: Array, p: Parameters, data: Data) -> dict[str, Array]:
        """From the model's definition, in the variants' own order, so as to check the rotation."""
        first, second = jax.random.split(key)
        true, direct, x_error, y_error = jax.random.normal(first, (4, data.size))
        other = jax.random.bernoulli(second, p["omega"], (data.size,))[data["own_block"]]
        x = p["sigma"] * true
        y = jnp.where(
            other, p["beta2"] * x + p["tau2"] * direct, p["theta"] * x + p["tau1"] * direct
        )
        ld, (sx, sy), rho = data["ld"], data["own_errors"], data["overlap"]
        root, y_error = jnp.linalg.cholesky(ld), rho * x_error + jnp.sqrt(1 - rho**2) * y_error
        return {
            "bx": sx * (ld @ (x / sx) + root @ x_error),
            "by": sy * (ld @ (y / sy) + root @ y_error),
        }

    def describe_jointly(self, p: Parameters, data: Data) -> dict[str, Array]:
        return {"valid": chance_of_first(p, *_by_block(p, data))[data["own_block"]]}

    def cautions(self, summary: dict[str, dict[str, Array]], data: Data) -> dict[str, Array]:
        return {
            SINGULAR_LD: data["singular"],
            UNCORRECTED: data["cursed"],
            FEW_BLOCKS: data["blocks"] < _FEWEST_BLOCKS,
            UNEVEN_ERRORS: data["uneven"] > _MOST_UNEVEN,
        }


def _selected(p: Parameters, row: Row) -> tuple[Parameters, Array | float]:
    if "threshold" not in row:
        return p, 0.0
    # In units of the error, whose square could underflow float32.
    unit = row | {"bx": row["bx"] / row["sx"], "sx": jnp.ones(())}
    [signal], added = given_selection(unit, (p["sigma"] / row["sx"]) ** 2, p["exposure_tail"])
    return p | {"sigma": jnp.sqrt(signal) * row["sx"]}, added


def _overlap(data: Data) -> Array:
    return data["error_correlation"][0, 1] if "error_correlation" in data else jnp.zeros(())


def _by_block(p: Parameters, data: Data) -> list[Array]:
    """Each class's log density of the blocks. Where there is no block, both are zero."""
    return [
        jax.ops.segment_sum(data.masked(each), data["block"], data.size, indices_are_sorted=True)
        for each in log_densities(p, data.columns)
    ]


@hookimpl
def mendelax_models() -> dict[str, type[Cue]]:
    return {"cue": Cue}
