"""The variants beyond the instruments, for the methods that use them."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.genetics.ld_score_regression import overlap_of_z_scores
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import FitMethod, ReplicateBatch, Scores, average
from mendelax.plugins.methods.designs.base import MRDesign
from mendelax.plugins.methods.two_stage import TwoStageMethod

GENOME = 100_000
_GENOMES_AT_ONCE = 16
SCORED_VARIANTS = 20_000
_COMMON, _MEAN_SCORE = 5e6, 100.0
_EXPOSURE_HERITABILITY, _DIRECT_HERITABILITY = 0.25, 0.1


class WithGenome(MRDesign):
    """A design for two-stage methods too: null variants fill each replicate up to a genome."""

    @abstractmethod
    def drawn(self, batch: ReplicateBatch) -> Mapping[str, np.ndarray]:
        """The MR columns of all variants that were drawn, as (replicate, slot), and the `real`."""

    def methods(self, registered: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        whole = {
            name: each for name, each in registered.items() if isinstance(each, TwoStageMethod)
        }
        return super().methods(registered, columns) | whole

    def assess(self, name: str, method: Any, batch: ReplicateBatch, fit: FitMethod) -> Scores:
        if not method.mr.genome_wide:
            return super().assess(name, method, batch, fit)
        parts, drawn = [], self.drawn(batch)
        for start in range(0, len(batch.sets), _GENOMES_AT_ONCE):
            some = slice(start, start + _GENOMES_AT_ONCE)
            own = {key: values[some] for key, values in drawn.items()}
            genomes = _whole_genomes(own, batch.sets.identities[some])
            truth = {"theta": batch.truth["theta"][some]}
            condensed = ReplicateBatch(method.condense(genomes, genomes, fit), truth)
            results = fit(method, condensed.sets, (method.mr.effect,))
            parts.append(self.scores(method, results, condensed))
            if (test := results.statistics.get(method.mr.test)) is not None:
                parts[-1].values["test"] = test
        return Scores.joined(parts)

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """A method with a test of its own rejects by that, not by its interval."""
        own = average("rejection", scores["test"] < 0.05) if "test" in scores else {}
        return [row | own for row in super().summarise(scores)]


def _whole_genomes(drawn: Mapping[str, np.ndarray], identities: np.ndarray) -> DataSets:
    """The null variants take their standard errors from the slots, and `identities` seed them."""
    parts = []
    for lane, identity in enumerate(identities):
        random, real = np.random.default_rng(int(identity)), drawn["real"][lane] > 0
        like = random.integers(len(real), size=GENOME)
        genome = {name: drawn[name][lane][like] for name in ("sx", "sy")}
        genome |= {f"b{side}": random.normal(0, genome[f"s{side}"]) for side in "xy"}
        for name, values in genome.items():
            values[: real.sum()] = drawn[name][lane][real]
        parts.append(genome)
    joined = DataSets.of(parts)
    return DataSets(joined.columns, joined.sizes, identities)


def estimated_overlap(key: Array, overlap: Any, theta: Any, nx: Any, ny: Any) -> Array:
    """What LD score regression makes of unlinked, polygenic variants from the same two studies."""
    first, second = jax.random.split(key)
    score = 1 + _MEAN_SCORE * jax.random.exponential(first, (SCORED_VARIANTS,))
    x, direct, x_error, y_error = jax.random.normal(second, (4, SCORED_VARIANTS))
    x *= jnp.sqrt(_EXPOSURE_HERITABILITY * score / _COMMON)
    y = theta * x + direct * jnp.sqrt(_DIRECT_HERITABILITY * score / _COMMON)
    y_error = overlap * x_error + jnp.sqrt(1 - overlap**2) * y_error
    z = jnp.stack([x * nx**0.5 + x_error, y * ny**0.5 + y_error])
    n = jnp.stack([jnp.full_like(x, nx), jnp.full_like(x, ny)])
    return jnp.clip(overlap_of_z_scores(z, n, score, _COMMON), -0.99, 0.99)
