"""Data like the user's own: their exposure effects and standard errors, with new outcomes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mendelax.kernel.design import ERROR, Replicate
from mendelax.kernel.settings import require
from mendelax.plugins.methods.designs.base import MRDesign
from mendelax.plugins.methods.designs.template import Template

Kind = Literal["none", "balanced", "directional", "factor"]
KINDS = get_args(Kind)
_HALF_NORMAL_MEAN = (2 / np.pi) ** 0.5


class Like(MRDesign):
    """The given instruments, under a chosen effect and a chosen kind of pleiotropy.

    Attributes:
        theta: The effect of the target exposure; by default, its estimate. Others keep theirs.
        pleiotropy: "balanced" gives every variant a normal direct effect. "directional" gives
            some a direct effect that mimics the estimated one, and "factor" a slope of their own
            on that side.
        invalid: The expected share of such variants.
        heterogeneity: What pleiotropy adds to Cochran's Q on average, per degree of freedom.
        selected: The variants were chosen in these exposure data, so suffer the winner's curse.
        target: Which of several exposures is studied, from one.
    """

    replicates: ClassVar[int] = 100
    numbered: ClassVar[tuple[str, ...]] = ("pleiotropy",)
    limits: ClassVar[dict[str, Any]] = {"heterogeneity": (0, 1e12), "invalid": (0.01, 0.99)}

    template: Template
    theta: float | None = None
    pleiotropy: Kind = "none"
    invalid: float = 0.3
    heterogeneity: float = 0.0
    selected: bool = True
    target: int | None = None

    def __check_init__(self) -> None:
        known = self.target is None or 1 <= self.target <= self.width
        require(known, f"target is {self.target}; give an exposure from 1 to {self.width}.")

    @property
    def width(self) -> int:
        return len(self.template.names)

    def completed(self) -> Self:
        estimate = float(self.template.theta[self._position])
        cell = replace(self, theta=estimate if self.theta is None else self.theta)
        if self.pleiotropy == "none" or not self.heterogeneity:
            return replace(cell, pleiotropy="none", heterogeneity=0.0, invalid=Like.invalid)
        return cell

    def footprint(self) -> int:
        return 4 * len(self.template.basis)

    def generate(self, key: Array) -> Replicate:
        assert self.theta is not None
        like, (first, second) = self.template, jax.random.split(key)
        scale_lot, invalid_lot = jax.random.uniform(first, (2, len(like.z)))
        draws = jax.random.normal(second, (2 + self.width, len(like.z)))
        scale = (scale_lot > jnp.cumsum(like.shares[int(self.selected)], axis=0)[:-1]).sum(axis=0)
        true_z = jnp.einsum("jkl,jl->jk", like.shrinkage[scale], like.z)
        true_z += jnp.einsum("jkl,lj->jk", like.doubt[scale], draws[2:])
        theta = jnp.asarray(like.theta).at[self._position].set(self.theta)
        zy = (like.loadings(theta) * true_z).sum(axis=1) + like.z @ like.leak
        zy += like.noise * draws[0] + self._direct_effects(true_z, draws[1], invalid_lot)
        by = zy * like.columns["sy"]
        return Replicate(like.columns | {"by": by}, {"theta": theta}, like.constants)

    def summarise(self, scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        row = super().summarise(scores)[self._position]
        rate = "power" if self.theta else "false_positive_rate"
        blank = dict.fromkeys(("false_positive_rate", "power"), np.nan)
        rates = blank | {rate: row["rejection"], rate + ERROR: row["rejection" + ERROR]}
        return [row | {"exposure": self.template.names[self._position]} | rates]

    @property
    def _position(self) -> int:
        return (self.target or 1) - 1

    def _direct_effects(self, true_z: Array, normal: Array, lot: Array) -> Array:
        """In the outcome's standard errors."""
        like, share, kind = self.template, self.invalid, jnp.asarray(self.pleiotropy)
        along = true_z[:, self._position] * like.columns["sx"][:, self._position]
        along *= jnp.where(like.theta[self._position] < 0, -1, 1) / like.columns["sy"]
        invalid, side, zero = lot < share, jnp.sign(along), jnp.zeros_like(along)
        drawn, mean, square = jnp.array(
            [
                [zero, zero, zero + 1],
                [normal, zero, zero + 1],
                [invalid * side * jnp.abs(normal), share * side * _HALF_NORMAL_MEAN, zero + share],
                [invalid * along, share * along, share * along**2],
            ]
        )[kind]
        unit = like.expected_q(mean, square - mean**2) / like.freedom
        return drawn * jnp.sqrt(self.heterogeneity / unit)
