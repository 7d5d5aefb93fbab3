"""The designs of Qi and Chatterjee (2019): instruments are selected in the exposure's own data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.kernel.design import Replicate
from mendelax.plugins.methods.designs.base import ORACLE, MRDesign
from mendelax.plugins.methods.designs.selection import (
    SIGNIFICANT,
    beyond,
    observed,
    open_uniform,
    successes,
    threshold_of,
)

EFFECT_SD = 5e-5**0.5
_GENOME, _ON_EXPOSURE, _ON_OUTCOME_ONLY = 200_000, 4000, 2000
# For the other variants that pass by chance: about 980 at the most liberal threshold.
_CHANCE_SLOTS = 1280
_CORRELATION = 0.5
_LARGE_SD = 10**0.5
_PAPER_METHODS = ("mrmix", "ivw", "egger", "median", "mode", ORACLE)


class Classes(NamedTuple):
    """Which class each row is in, and its place in that class, from one."""

    valid: Array
    pleiotropic: Array
    outcome_only: Array
    place: Array


class _FourClasses(MRDesign):
    """Of 200,000 variants, 4,000 affect the exposure and 2,000 the outcome alone.

    Attributes:
        ny: By default, `nx` divided by `ratio`.
        valid: The share of the exposure's variants with no effect of their own on the outcome.
        p_value: Instruments must pass it.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "theta": (0.2, 0.0, -0.2),
        "valid": (0.5, 0.25),
        "nx": (5e4, 1e5, 2e5, 5e5, 1e6),
        "ratio": (1.0, 3.0),
    }
    replicates: ClassVar[int] = 100
    limits: ClassVar[dict[str, Any]] = {"p_value": (1e-100, 0.005), "ratio": (1e-3, 1e3)}

    theta: float = 0.2
    nx: float = 2e5
    ny: float | None = None
    ratio: float | None = 3.0
    valid: float = 0.5
    p_value: float = SIGNIFICANT

    def completed(self) -> Self:
        return replace(self, ny=self.ny or float(round(self.nx / (self.ratio or 1))), ratio=None)

    def footprint(self) -> int:
        return _ON_EXPOSURE + _CHANCE_SLOTS

    def usual_methods(self, accepted: Mapping[str, Any]) -> Sequence[str]:
        return _PAPER_METHODS

    def scales(self, key: Array, classes: Classes) -> tuple[Any, Any]:
        """What multiplies each variant's direct effects on the exposure and on the outcome."""
        return 1.0, 1.0

    def generate(self, key: Array) -> Replicate:
        assert self.ny is not None
        keys = jax.random.split(key, 3)
        gap, depth = open_uniform(keys[0], (2, _CHANCE_SLOTS))
        passers = successes(gap, self.p_value)
        classes = self._classes(passers)
        x, own, x_error, y_error = jax.random.normal(keys[1], (4, self.footprint()))
        correlated = _CORRELATION * x + (1 - _CORRELATION**2) ** 0.5 * own
        x_scale, y_scale = self.scales(keys[2], classes)
        x *= EFFECT_SD * x_scale * (classes.valid | classes.pleiotropic)
        direct = y_scale * (classes.pleiotropic * correlated + classes.outcome_only * own)
        zx = (x * self.nx**0.5 + x_error).at[_ON_EXPOSURE:].set(beyond(depth, self.p_value))
        zy = (self.theta * x + EFFECT_SD * direct) * self.ny**0.5 + y_error
        passed = jnp.abs(zx[:_ON_EXPOSURE]) > threshold_of(self.p_value)
        return Replicate(
            observed(zx, zy, self.nx, self.ny) | {"valid": classes.valid},
            {"theta": self.theta},
            keep=jnp.append(passed, passers <= _GENOME - _ON_EXPOSURE),
        )

    def _classes(self, passers: Array) -> Classes:
        count, row = jnp.round(self.valid * _ON_EXPOSURE), jnp.arange(1, self.footprint() + 1)
        place = jnp.where(row <= count, row, row - count).at[_ON_EXPOSURE:].set(passers)
        others = row > _ON_EXPOSURE
        return Classes(
            row <= count, (row > count) & ~others, (place <= _ON_OUTCOME_ONLY) & others, place
        )


class ScenarioA(_FourClasses):
    """MRMix's scenario A: normal effects, with a correlation of 0.5 in pleiotropic variants."""


class ScenarioB(_FourClasses):
    """MRMix's scenario B: some effects have ten times the variance, and those are mostly valid.

    Attributes:
        large: Their share of the exposure's variants. The outcome has as many.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = _FourClasses.grid | {"large": (0.02, 0.05)}
    limits: ClassVar[dict[str, Any]] = _FourClasses.limits | {"large": (0, 0.5)}

    large: float = 0.02

    def scales(self, key: Array, classes: Classes) -> tuple[Any, Any]:
        shared = jnp.round(0.25 * self.large * _ON_EXPOSURE).astype(int)
        alone = classes.place <= jnp.round(0.75 * self.large * _ON_EXPOSURE)
        lots = jnp.where(classes.pleiotropic, jax.random.uniform(key, alone.shape), jnp.inf)
        on_x = (classes.valid & alone) | (classes.pleiotropic & (classes.place <= shared))
        on_y = (classes.outcome_only & alone) | (lots < jnp.sort(lots)[shared])
        return jnp.where(on_x, _LARGE_SD, 1), jnp.where(on_y, _LARGE_SD, 1)


class ScenarioC(_FourClasses):
    """MRMix's scenario C: effects from a t on 20 degrees of freedom, or from a Laplace."""

    grid: ClassVar[dict[str, tuple[Any, ...]]] = _FourClasses.grid | {
        "theta": (0.2, -0.2),
        "tails": ("t", "laplace"),
    }
    numbered: ClassVar[tuple[str, ...]] = ("tails",)

    tails: Literal["t", "laplace"] = "t"

    def scales(self, key: Array, classes: Classes) -> tuple[Any, Any]:
        # Both are scale mixtures of normals, and a χ² on 20 degrees is twice 10 exponentials.
        exponentials = -jnp.log(open_uniform(key, (10, self.footprint())))
        variance = jnp.where(jnp.asarray(self.tails), exponentials[0], 1 / exponentials.mean(0))
        return variance**0.5, variance**0.5
