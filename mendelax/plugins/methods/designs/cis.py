"""Correlated instruments from one region, with LD from a small panel."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.genetics.correlated import redundant_variants
from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Replicate
from mendelax.kernel.devices import serial_blas
from mendelax.plugins.methods.designs.base import MRDesign
from mendelax.plugins.methods.designs.selection import SIGNIFICANT, observed, threshold_of

# Of three causal variants, in SDs of the exposure per SD of genotype.
_EFFECTS = (0.2, 0.15, -0.12)
_VARIANTS = 250
_ANCESTRAL_SIGNALS = 12


class CisRegion(MRDesign):
    """One region with three causal variants, whose instruments are clumped by a panel's LD.

    Each variant is a mixture of a few signals that the region shares, as its old haplotypes are,
    and one of its own. The panel's genotypes are normal, with the population's correlations.

    Attributes:
        clump_r2: Variants above this r² with a stronger one are clumped.
        panel: Its number of people.
        plain: Give the methods every clumped variant, even if their LD is nearly singular.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {"theta": (0.3, 0.0), "clump_r2": (0.1, 0.4, 0.8)}
    limits: ClassVar[dict[str, Any]] = {"clump_r2": (0, 1), "panel": (50, 10_000)}
    fitting_only: ClassVar[tuple[str, ...]] = ("plain",)

    theta: float = 0.3
    clump_r2: float = 0.8
    panel: int = 503
    nx: float = 35_000.0
    ny: float = 20_000.0
    plain: bool = False

    def footprint(self) -> int:
        return _VARIANTS * (_VARIANTS + self.panel) // 16

    def generate(self, key: Array) -> Replicate:
        loading_key, own_key, people_key = jax.random.split(key, 3)
        loadings = _unit(jax.random.normal(loading_key, (_VARIANTS, _ANCESTRAL_SIGNALS)) ** 3)
        own = jax.random.uniform(own_key, (_VARIANTS, 1), minval=0.01, maxval=0.5)
        loadings *= jnp.sqrt(1 - own)
        # Two columns are the studies' sampling errors, which have the genotypes' correlations.
        draws = jax.random.normal(people_key, (_ANCESTRAL_SIGNALS + _VARIANTS, 2 + self.panel))
        draws = loadings @ draws[:_ANCESTRAL_SIGNALS] + jnp.sqrt(own) * draws[_ANCESTRAL_SIGNALS:]
        joint = jnp.zeros(_VARIANTS).at[: len(_EFFECTS)].set(jnp.array(_EFFECTS))
        marginal = loadings @ (joint @ loadings) + own[:, 0] * joint
        zx = marginal * self.nx**0.5 + draws[:, 0]
        zy = self.theta * marginal * self.ny**0.5 + draws[:, 1]
        order = jnp.argsort(-jnp.abs(zx))
        zx, zy, genotypes = zx[order], zy[order], _unit(draws[order, 2:])
        ld = genotypes @ genotypes.T
        return Replicate(
            observed(zx, zy, self.nx, self.ny),
            {"theta": self.theta},
            pairwise={"ld": ld},
            keep=_clumped(jnp.abs(zx) > threshold_of(SIGNIFICANT), ld**2 > self.clump_r2),
        )

    def methods(self, registered: Mapping[str, Any], columns: Collection[str]) -> dict[str, Any]:
        accepted = super().methods(registered, columns)
        return {name: method for name, method in accepted.items() if method.mr.correlated}

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        return [name for name in ("ivw", "egger") if name in accepted]

    def needs_host_data(self, method: Any) -> bool:
        return True

    def data_for(self, name: str, method: Any, sets: DataSets) -> DataSets:
        if not self.plain:
            z = (sets.columns["bx"] / sets.columns["sx"])[:, None]
            each = enumerate(sets.pairwise["ld"])
            with serial_blas:
                redundant = [redundant_variants(ld, z[sets.rows(lane)]) for lane, ld in each]
            sets = sets.keep(~np.concatenate(redundant))
        return super().data_for(name, method, sets)


def _unit(rows: Array) -> Array:
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def _clumped(significant: Array, linked: Array) -> Array:
    """The variants that no stronger instrument claims, given in order of strength."""
    later = jnp.triu(linked, 1)
    return jax.lax.fori_loop(
        0, len(later), lambda k, free: free & ~(free[k] & later[k]), significant
    )
