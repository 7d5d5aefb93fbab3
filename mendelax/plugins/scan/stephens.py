"""Stephens' method: its options, its Bayes factors for a run of variants, and its fitted prior."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from mendelax.errors import InputError
from mendelax.kernel.data import Data
from mendelax.kernel.devices import on_cpu
from mendelax.kernel.estimator import Estimate, Estimator
from mendelax.kernel.settings import require
from mendelax.plugins.scan import factors
from mendelax.plugins.scan.factors import Partitions, partition_names, partitions_of
from mendelax.plugins.scan.models import Columns, ScanMethod

if TYPE_CHECKING:
    import polars as pl

MOST_TERMS = 100_000_000
CLASSES = ("unassociated", "direct", "indirect")
MOST_PARTITIONED_TRAITS = 12
MOST_TRAITS = 1000
LARGE_STUDY_GRID = (
    *(0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.04),
    *(0.05, 0.06, 0.07, 0.08, 0.09, 0.1, 0.15),
)
_MOST_EFFECT_SIZES = 50
# XLA does not vectorise over fewer variants.
_TILE = 64


def check_grid(sigma: tuple[float, ...]) -> None:
    """Refuse a grid of effect sizes that is empty, too long or out of range."""
    require(
        0 < len(sigma) <= _MOST_EFFECT_SIZES and all(0 < each <= 100 for each in sigma),
        f"sigma takes 1 to {_MOST_EFFECT_SIZES} values, each above 0 and at most 100.",
    )


class Stephens(ScanMethod):
    """Bayes factors for the association of each variant with several traits (Stephens 2013).

    Attributes:
        sigma: Prior SDs of one allele's effect, in residual SDs, to average over.
        partitions: Sum over all partitions. Without it, only BFall and BFuni are computed.
        em_steps: Steps of the EM algorithm that fits empirical-Bayes weights.
    """

    parameter: ClassVar[str] = "largest_log10_bf_all"
    columns: ClassVar[tuple[str, ...]] = ("z", "n", "variance", "form", "correlation")
    settings_family: ClassVar[str] = "scan"

    sigma: tuple[float, ...] = LARGE_STUDY_GRID
    partitions: bool = True
    em_steps: int = 100

    def __check_init__(self) -> None:
        check_grid(self.sigma)
        require(1 <= self.em_steps <= 100_000, "em_steps must be from 1 to 100,000.")

    def check_traits(self, traits: int) -> None:
        if traits > MOST_TRAITS:
            raise InputError(
                f"{traits:,} traits are over the limit of {MOST_TRAITS:,}. Choose with --traits.",
                "over-limit",
            )
        if self.partitions and traits > MOST_PARTITIONED_TRAITS:
            raise InputError(
                f"{traits} traits have too many partitions to sum; the limit is "
                f"{MOST_PARTITIONED_TRAITS} traits. Choose fewer with --traits, or add --set "
                "partitions=false for BFall, BFuni and the p-values, which take up to "
                f"{MOST_TRAITS:,} traits.",
                "over-limit",
            )

    @property
    def evidence(self) -> str:
        return "log10_bf_av" if self.partitions else "log10_bf_all"

    @property
    def headline(self) -> Sequence[str]:
        simple = ("log10_bf_uni", "log10_bf_all")
        return ("log10_bf_av", *simple, "best_partition") if self.partitions else simple

    @property
    def uses_correlation(self) -> bool:
        return self.partitions

    @property
    def fits_prior(self) -> bool:
        return self.partitions

    def describe(self) -> str:
        grid = ", ".join(f"{each:g}" for each in self.sigma)
        return f"The Bayes factors average over effect sizes σ of {grid}."

    def run_length(self, traits: int) -> int:
        """Enough variants to hide the cost of a call, and few enough to pad a short input."""
        return int(np.clip(2 ** round(math.log2(2**22 / self._width(traits))), 4 * _TILE, 4096))

    def estimate(self, data: Data, key: Array) -> Estimate:
        return self.with_prior(data["z"].shape[1], None).estimate(data, key)

    def with_prior(self, traits: int, prior: Columns | None) -> Estimator:
        with np.errstate(divide="ignore"):
            logs = None if prior is None else np.log(prior["weight"]).reshape(len(self.sigma), -1)
        partitions = partitions_of(traits) if self.partitions else None
        return BayesFactors(np.array(self.sigma), partitions, logs, self._width(traits))

    def fit_prior(self, hits: Columns) -> Columns:
        """Joint weights of effect sizes and partitions, by EM from the default prior."""
        count, traits = hits["z"].shape
        weights = np.tile(partitions_of(traits).prior / len(self.sigma), len(self.sigma))
        if count * len(weights) > MOST_TERMS:
            raise InputError(
                f"Empirical Bayes on {traits} traits takes at most {MOST_TERMS // len(weights):,} "
                f"hits, and there are {count:,}. Give fewer hits or traits, raise --threshold, or "
                "shorten the grid with --set sigma=...",
                "over-limit",
            )
        relative = _relative_factors(hits, np.array(self.sigma))
        for _ in range(self.em_steps):
            weights = weights * (relative @ (1 / (weights @ relative))) / count
        names = partition_names(traits)
        return {
            "partition": np.tile(names, len(self.sigma)),
            "sigma": np.repeat(self.sigma, len(names)),
            "weight": weights,
        }

    def result_columns(
        self, per_row: Columns, traits: Sequence[str]
    ) -> Mapping[str, "np.ndarray | pl.Series"]:
        if not self.partitions:
            return per_row
        classes = per_row["classes"].reshape(-1, len(CLASSES), len(traits))
        partition_labels, class_labels = _labels(tuple(traits))
        return {
            **{name: per_row[name] for name in ("log10_bf_av", "log10_bf_uni", "log10_bf_all")},
            "best_partition": partition_labels.gather(per_row["best_partition"]),
            "p_best_partition": per_row["p_best_partition"],
            "best_class": class_labels.gather(per_row["best_class"]),
            "p_best_class": per_row["p_best_class"],
            **{
                f"p_{name}_{trait}": classes[:, k, j]
                for j, trait in enumerate(traits)
                for k, name in enumerate(CLASSES)
            },
        }

    def _width(self, traits: int) -> int:
        """The numbers that one variant takes at the widest step."""
        return len(self.sigma) * (1 << traits if self.partitions else traits)


class BayesFactors(Estimator):
    """`Stephens` under one prior. That is held in arrays, so another needs no new program.

    Attributes:
        log_weights: In place of the partitions' default prior.
        width: The numbers that one variant takes at the widest step.
    """

    sigma: Float[np.ndarray, " sigma"]
    partitions: Partitions | None
    log_weights: Float[np.ndarray, "sigma partition"] | None
    width: int

    def estimate(self, data: Data, key: Array) -> Estimate:
        """Take the variants a cache-sized tile at a time."""
        size = math.gcd(data.size, _TILE)

        def tiled(column: Array) -> Array:
            return jnp.moveaxis(column.reshape(-1, size, *column.shape[1:]), 1, -1)

        def whole(tiles: Array) -> Array:
            return jnp.moveaxis(tiles, -1, 1).reshape(data.size, *tiles.shape[1:-1])

        shared = {name: values[..., None] for name, values in data.constants.items()}
        found = lax.map(lambda tile: self._tile(shared | tile), jax.tree.map(tiled, data.columns))
        per_row = jax.tree.map(whole, found)
        return Estimate(data.masked(per_row["log10_bf_all"], -jnp.inf).max(), per_row=per_row)

    def footprint(self, rows: int) -> int:
        # At least a CPU's whole chunk, because one data set is already vectorised.
        return max(_TILE * self.width, 1 << 15)

    def _tile(self, tile: dict[str, Array]) -> dict[str, Array]:
        z, shared = tile["z"], (tile["n"], tile["variance"], jnp.asarray(self.sigma))
        if self.partitions is None:
            forms = jnp.concatenate([z**2, tile["form"][None]])
            logs = factors.log_set_factors(forms, np.append(np.ones(len(z)), len(z)), *shared)
            return factors.simple_factors(logs[:-1], logs[-1])
        logs = factors.log_factors_of_all_sets(z, tile["correlation"], *shared)
        simple = factors.simple_factors(logs[1 << np.arange(len(z))], logs[-1])
        return factors.posterior(logs, self.partitions, self.log_weights) | simple


@functools.lru_cache(maxsize=1)
def _labels(traits: tuple[str, ...]) -> tuple["pl.Series", "pl.Series"]:
    """The names of the partitions, and of the classes that `best_class` chooses from."""
    import polars as pl

    classes = ["all", *(f"not {trait}" for trait in traits)]
    return pl.Series(partition_names(len(traits))), pl.Series(classes)


def _relative_factors(hits: Columns, sigma: np.ndarray) -> Float[np.ndarray, "term hit"]:
    """The Bayes factor of each effect size and partition, over the hit's largest."""
    traits = hits["z"].shape[1]
    correlation = np.moveaxis(hits["correlation"].reshape(-1, traits, traits), 0, -1)
    with on_cpu():
        arguments = hits["z"].T, correlation, hits["n"], hits["variance"], sigma
        sets = np.asarray(jax.jit(factors.log_factors_of_all_sets)(*arguments)).swapaxes(0, 1)
    partitions = partitions_of(traits)
    logs = np.empty((len(sets), len(partitions.prior), sets.shape[-1]))
    for each, out in zip(sets, logs, strict=True):
        np.subtract(each[partitions.modelled], each[partitions.unassociated], out=out)
    logs -= logs.max(axis=(0, 1))
    return np.exp(logs, out=logs).reshape(-1, sets.shape[-1])
