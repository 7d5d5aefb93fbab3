"""The designs of Grant and Burgess (2024), with summary statistics drawn directly."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.genetics.mr import MR_COLUMNS
from mendelax.kernel.design import Replicate, ReplicateBatch
from mendelax.plugins.methods.designs.base import MRDesign
from mendelax.plugins.methods.designs.genome import GENOME, WithGenome
from mendelax.plugins.methods.designs.selection import (
    SIGNIFICANT,
    beyond,
    observed,
    open_uniform,
    successes,
    threshold_of,
)

_AS_IN_THE_PAPER = {
    "horse.theta_prior": "normal",
    "horse.theta_scale": 1.0,
    "median.weights": "first-order",
}
_SECOND_EFFECT = 0.1
_EXPOSURE_ERROR_CORRELATION = 0.3
_HERITABILITY = 0.3
# Eight standard deviations more than can be expected.
_ASSOCIATED_SLOTS, _CHANCE_SLOTS = 316, 4


class Architecture(NamedTuple):
    """Each variant's allele frequency and direct effects. Variants are the last axis."""

    frequency: Array
    on_exposures: Array
    on_confounder: Array
    on_outcome: Array
    valid: Array


class _Confounded(MRDesign):
    """U = Gγ + e, X = Gb + U + ξe and Y = θX + Gα + U + e, in two separate samples.

    Attributes:
        pleiotropy: An invalid variant's α is uniform on (−0.2, 0.2), or on (−0.1, 0.3).
        invalid: The share of variants with an α and a γ.
        noise: ξ².
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "theta": (0.1, 0.0),
        "pleiotropy": ("balanced", "directional"),
        "invalid": (0.2, 0.4, 0.6),
    }
    replicates: ClassVar[int] = 1000
    numbered: ClassVar[tuple[str, ...]] = ("pleiotropy",)
    method_settings: ClassVar[dict[str, Any]] = _AS_IN_THE_PAPER
    noise: ClassVar[float] = 1.0

    theta: float = 0.1
    pleiotropy: Literal["balanced", "directional"] = "balanced"
    invalid: float = 0.2
    variants: int = 100
    nx: float = 50_000.0
    ny: float = 50_000.0

    def footprint(self) -> int:
        return 4 * self.variants

    def architecture(self, key: Array) -> Architecture:
        draws = jax.random.uniform(key, (3 + self.exposures, self.variants), minval=-1)
        invalid = jnp.arange(self.variants) < jnp.round(self.invalid * self.variants)
        return Architecture(
            frequency=0.2 + 0.1 * draws[0],
            on_exposures=0.1 * draws[3:] + jnp.copysign(0.05, draws[3:]),
            on_confounder=invalid * 0.1 * draws[1],
            on_outcome=invalid * (0.2 * draws[2] + 0.1 * jnp.asarray(self.pleiotropy)),
            valid=~invalid,
        )

    def generate(self, key: Array) -> Replicate:
        first, second = jax.random.split(key)
        genes = self.architecture(first)
        theta = jnp.array([self.theta, _SECOND_EFFECT][: self.exposures])
        x = genes.on_exposures + genes.on_confounder
        y = (theta[:, None] * x).sum(axis=0) + genes.on_outcome + genes.on_confounder
        dosage = 2 * genes.frequency * (1 - genes.frequency)
        own = np.where(np.eye(self.exposures), self.noise, _EXPOSURE_ERROR_CORRELATION)
        x_covariance = 1 + own + (dosage * x) @ x.T
        y_variance = 1 + (1 + theta.sum()) ** 2 + theta @ own @ theta + (dosage * y**2).sum()
        # The other variants are part of the residual of each variant's own regression.
        x_residual = jnp.diag(x_covariance)[:, None] - dosage * x**2
        sx = jnp.sqrt(x_residual / (self.nx * dosage))
        sy = jnp.sqrt((y_variance - dosage * y**2) / (self.ny * dosage))
        errors = jax.random.normal(second, (1 + self.exposures, self.variants))
        if self.exposures == 2:
            # Both exposures come from one sample. As in the paper, methods are not told so.
            r = (x_covariance[0, 1] - dosage * x[0] * x[1]) / jnp.sqrt(x_residual.prod(axis=0))
            errors = errors.at[2].set(r * errors[1] + jnp.sqrt(1 - r**2) * errors[2])
        columns = {"bx": (x + sx * errors[1:]).T, "sx": sx.T, "by": y + sy * errors[0], "sy": sy}
        columns |= {"nx": jnp.full_like(sx.T, self.nx), "ny": jnp.full_like(sy, self.ny)}
        return Replicate(columns | {"eaf": genes.frequency, "valid": genes.valid}, {"theta": theta})


class Strong(_Confounded):
    """MR-Horse's 100 strong instruments, some of which act through a confounder."""


class Weak(_Confounded):
    """MR-Horse's 100 weak instruments, with a mean F near 4.5."""

    noise: ClassVar[float] = 4.0

    nx: float = 5_000.0


class Few(_Confounded):
    """MR-Horse's 20 strong instruments."""

    variants: int = 20


class Multivariable(_Confounded):
    """MR-Horse's two exposures. `theta` is the first one's effect; the second's is 0.1."""

    exposures: ClassVar[int] = 2
    replicates: ClassVar[int] = 200
    method_settings: ClassVar[dict[str, Any]] = _AS_IN_THE_PAPER | {"cml.perturbations": 100}


class SingleMechanism(_Confounded, WithGenome):
    """MR-Horse's strong design, with invalid variants acting only through the confounder."""

    def architecture(self, key: Array) -> Architecture:
        genes = super().architecture(key)
        return genes._replace(on_exposures=genes.on_exposures * genes.valid)

    def drawn(self, batch: ReplicateBatch) -> Mapping[str, np.ndarray]:
        shape = len(batch.sets), self.variants
        columns = {name: batch.sets.columns[name].reshape(shape) for name in MR_COLUMNS}
        return columns | {"real": np.ones(shape, bool)}


class GenomeWide(WithGenome):
    """MR-Horse's 100,000 variants, of which those with p < 5e-8 become instruments.

    Attributes:
        associated: How many variants are expected to affect the exposure.
        invalid: The share of those expected to be pleiotropic.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "theta": (0.1, 0.0),
        "associated": (100.0, 20.0),
        "invalid": (0.2, 0.4, 0.6),
    }
    method_settings: ClassVar[dict[str, Any]] = _AS_IN_THE_PAPER
    limits: ClassVar[dict[str, Any]] = {"theta": (-0.8, 0.8), "associated": (1, 200)}

    theta: float = 0.1
    associated: float = 100.0
    invalid: float = 0.2
    nx: float = 50_000.0
    ny: float = 50_000.0

    def generate(self, key: Array) -> Replicate:
        first, second = jax.random.split(key)
        gap, kind, frequency, depth = open_uniform(first, (4, _ASSOCIATED_SLOTS + _CHANCE_SLOTS))
        own, shared, direct, x_error, y_error = jax.random.normal(second, (5, len(gap)))
        real = np.arange(len(gap)) < _ASSOCIATED_SLOTS
        associated = successes(gap[:_ASSOCIATED_SLOTS], self.associated / GENOME) <= GENOME
        by_chance = successes(gap[_ASSOCIATED_SLOTS:], SIGNIFICANT) <= GENOME - associated.sum()
        invalid, size = real & (kind < self.invalid), jnp.sqrt(_HERITABILITY / self.associated)
        shared = invalid * shared * 3**-0.5
        x = real * size * (own * jnp.where(invalid, (2 / 3) ** 0.5, 1) + shared)
        y = self.theta * x + size * (invalid * direct * jnp.sqrt(2 / 3 - self.theta**2) + shared)
        z = jnp.where(real, x * self.nx**0.5 + x_error, beyond(depth, SIGNIFICANT))
        eaf = 0.1 + 0.2 * frequency
        zy, exists = y * self.ny**0.5 + y_error, jnp.append(associated, by_chance)
        columns = observed(z, zy, self.nx, self.ny, 2 * eaf * (1 - eaf))
        return Replicate(
            columns | {"eaf": eaf, "valid": real & ~invalid},
            {"theta": self.theta, "real": exists} | {name: columns[name] for name in MR_COLUMNS},
            keep=exists & (jnp.abs(z) > threshold_of(SIGNIFICANT)),
        )

    def drawn(self, batch: ReplicateBatch) -> Mapping[str, np.ndarray]:
        return batch.truth
