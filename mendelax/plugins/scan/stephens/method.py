"""The options of the scan's Bayes factors, and the task that computes them for many variants."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.errors import InputError
from mendelax.kernel.data import Data
from mendelax.kernel.method import Method
from mendelax.kernel.settings import require
from mendelax.kernel.task import Buckets, Output, Task
from mendelax.plugins.scan.stephens import factors
from mendelax.plugins.scan.stephens.partitions import Partitions, partitions_of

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
    require(
        0 < len(sigma) <= _MOST_EFFECT_SIZES and all(0 < each <= 100 for each in sigma),
        f"sigma takes 1 to {_MOST_EFFECT_SIZES} values, each above 0 and at most 100.",
    )


class Stephens(Method):
    """Bayes factors for the association of one variant with several traits (Stephens 2013).

    Attributes:
        sigma: Prior SDs of one allele's effect, in residual SDs, to average over.
        partitions: Sum over all partitions. Without it, only BFall and BFuni are computed.
        em_steps: Steps of the EM algorithm that fits empirical-Bayes weights.
    """

    rows_are: ClassVar[str] = "variants"

    sigma: tuple[float, ...] = LARGE_STUDY_GRID
    partitions: bool = True
    em_steps: int = 100

    def __check_init__(self) -> None:
        check_grid(self.sigma)
        require(1 <= self.em_steps <= 100_000, "em_steps must be from 1 to 100,000.")

    def check_traits(self, traits: int) -> None:
        if traits > MOST_TRAITS:
            raise InputError(
                f"{traits:,} traits are over the limit of {MOST_TRAITS:,}. Choose with --traits."
            )
        if self.partitions and traits > MOST_PARTITIONED_TRAITS:
            raise InputError(
                f"{traits} traits have too many partitions to sum; the limit is "
                f"{MOST_PARTITIONED_TRAITS} traits. Choose fewer with --traits, or add --set "
                "partitions=false for BFall, BFuni and the p-values, which take up to "
                f"{MOST_TRAITS:,} traits."
            )


class ScanTask(Task):
    """One lane is a run of variants, which it takes a cache-sized tile at a time.

    Its columns are `z`, `n`, the genotype's `variance`, the quadratic `form` of all the traits,
    and `correlation` where each variant has its own.

    Attributes:
        log_weights: (sigma, partition), in place of the default prior.
    """

    method: Stephens
    traits: int
    sigma: np.ndarray
    correlation: np.ndarray
    partitions: Partitions | None
    log_weights: Any = None

    @classmethod
    def of(
        cls, method: Stephens, correlation: np.ndarray, weights: np.ndarray | None = None
    ) -> "ScanTask":
        traits = len(correlation)
        partitions = partitions_of(traits) if method.partitions else None
        with np.errstate(divide="ignore"):
            log_weights = None if weights is None else np.log(weights)
        # The grid travels as an array, so that other grids of its length need no new program.
        fixed = Stephens(partitions=method.partitions)
        return cls(fixed, traits, np.array(method.sigma), correlation, partitions, log_weights)

    @property
    def width(self) -> int:
        """The numbers that one variant takes at the widest step."""
        return len(self.sigma) * (1 << self.traits if self.partitions else self.traits)

    @property
    def lane_size(self) -> int:
        """Enough variants to hide the cost of a call, and few enough to pad a short input."""
        return int(np.clip(2 ** round(math.log2(2**22 / self.width)), 4 * _TILE, 4096))

    def __call__(self, data: Data, key: Array) -> Output:
        def tiled(column: Array) -> Array:
            return jnp.moveaxis(column.reshape(-1, _TILE, *column.shape[1:]), 1, -1)

        def whole(tiles: Array) -> Array:
            return jnp.moveaxis(tiles, -1, 1).reshape(data.size, *tiles.shape[1:-1])

        found = lax.map(self._tile, jax.tree.map(tiled, data.columns))
        return Output(
            summary={},
            row_summary={},
            statistics={},
            per_row=jax.tree.map(whole, found),
            detail={},
            problems={},
            cautions={},
        )

    def _tile(self, tile: dict[str, Array]) -> dict[str, Array]:
        z, shared = tile["z"], (tile["n"], tile["variance"], jnp.asarray(self.sigma))
        if self.partitions is None:
            forms = jnp.concatenate([z**2, tile["form"][None]])
            logs = factors.log_set_factors(forms, np.append(np.ones(len(z)), len(z)), *shared)
            return factors.simple_factors(logs[:-1], logs[-1])
        correlation = tile.get("correlation", jnp.asarray(self.correlation)[..., None])
        logs = factors.log_factors_of_all_sets(z, correlation, *shared)
        simple = factors.simple_factors(logs[1 << np.arange(len(z))], logs[-1])
        return factors.posterior(logs, self.partitions, self.log_weights) | simple

    @property
    def label(self) -> str:
        return ""

    @property
    def buckets(self) -> Buckets:
        return Buckets(smallest=self.lane_size, growth=2)

    def footprint(self, rows: int) -> int:
        # At least a CPU's whole chunk, because a lane is already vectorised.
        return max(_TILE * self.width, 1 << 15)

    def finish(self, summary: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return summary
