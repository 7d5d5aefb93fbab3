"""One kind of pleiotropy at a time, on instruments selected as in MRMix's scenario A."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from mendelax.kernel.data import DataSets
from mendelax.kernel.design import Replicate
from mendelax.plugins.methods.designs.base import MRDesign
from mendelax.plugins.methods.designs.genome import SCORED_VARIANTS, estimated_overlap
from mendelax.plugins.methods.designs.mrmix import EFFECT_SD
from mendelax.plugins.methods.designs.selection import (
    SIGNIFICANT,
    beyond,
    observed,
    open_uniform,
    threshold_of,
)

Grid = dict[str, tuple[Any, ...]]
_EFFECTS: Grid = {"theta": (0.2, 0.0)}


class _Selected(MRDesign):
    """A fixed number of variants that passed p < 5e-8 in these same exposure data."""

    grid: ClassVar[Grid] = _EFFECTS
    limits: ClassVar[dict[str, Any]] = dict.fromkeys(("slope", "other_slope"), (-1e6, 1e6)) | {
        "size": (0, 1e6),
        "overlap": (-0.99, 0.99),
    }

    theta: float = 0.2
    variants: int = 100
    nx: float = 200_000.0
    ny: float = 66_667.0

    @abstractmethod
    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        """From the true exposure effects, others like them, and places spread evenly on (0, 1)."""

    def footprint(self) -> int:
        return 4 * self.variants

    def generate(self, key: Array) -> Replicate:
        return self._draw(key, overlap=0.0)

    def _draw(self, key: Array, overlap: float, p_value: float = SIGNIFICANT) -> Replicate:
        first, second = jax.random.split(key)
        doubt, own, y_error = jax.random.normal(first, (3, self.variants))
        spread = jnp.sqrt(1 + self.nx * EFFECT_SD**2)
        passing = 2 * ndtr(-threshold_of(p_value) / spread)
        zx = spread * beyond(open_uniform(second, (self.variants,)), passing)
        reliability = 1 - spread**-2
        true_z = reliability * zx + reliability**0.5 * doubt
        x, place = true_z * self.nx**-0.5, (np.arange(self.variants) + 0.5) / self.variants
        direct = self.direct_effects(x, EFFECT_SD * own, place)
        y_error = overlap * (zx - true_z) + (1 - overlap**2) ** 0.5 * y_error
        columns = observed(zx, (self.theta * x + direct) * self.ny**0.5 + y_error, self.nx, self.ny)
        return Replicate(columns | {"valid": direct == 0}, {"theta": self.theta})


class NoPleiotropy(_Selected):
    """Every variant is valid. Only the winner's curse is at work."""

    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        return jnp.zeros_like(x)


class AllInvalid(_Selected):
    """Every variant has a direct effect, centred on zero and unrelated to its strength.

    Attributes:
        size: Their SD, relative to that of the exposure effects before selection.
    """

    size: float = 1.0

    def generate(self, key: Array) -> Replicate:
        made = super().generate(key)
        return replace(made, columns={k: v for k, v in made.columns.items() if k != "valid"})

    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        return self.size * own


class OneFactor(_Selected):
    """Some variants act through a factor shared with the outcome, so their slope is θ + `slope`."""

    grid: ClassVar[Grid] = _EFFECTS | {"invalid": (0.1, 0.3)}

    invalid: float = 0.3
    slope: float = 0.6

    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        return jnp.where(place < self.invalid, self.slope * x, 0.0)


class TwoFactors(_Selected):
    """The invalid variants are divided equally between two shared factors."""

    invalid: float = 0.4
    slope: float = 0.4
    other_slope: float = -0.8

    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        slope = jnp.where(place < self.invalid / 2, self.slope, self.other_slope)
        return slope * x * (place < self.invalid)


class Directional(_Selected):
    """Some variants have a direct effect of the same sign as their effect on the exposure.

    Attributes:
        size: As in `AllInvalid`.
    """

    grid: ClassVar[Grid] = _EFFECTS | {"invalid": (0.3, 0.5)}

    invalid: float = 0.5
    size: float = 1.0

    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        return (place < self.invalid) * self.size * jnp.copysign(own, x)


class Overlap(_Selected):
    """The two studies share people. Some variants have pleiotropy as in MRMix's scenario A.

    Cells without the one or the other show which is to blame for a method's failure.

    Attributes:
        overlap: The correlation between the errors of the exposure and outcome effects.
        stated: Methods that can use that correlation are given it.
        estimated: What they are given is an estimate, by LD score regression on other variants.
        selected: The variants passed p < 5e-8 in these data. Otherwise they were chosen elsewhere.
    """

    grid: ClassVar[Grid] = _EFFECTS | {
        "invalid": (0.0, 0.2),
        "overlap": (0.4, 0.0),
        "stated": (False, True),
    }
    fitting_only: ClassVar[tuple[str, ...]] = ("stated",)

    invalid: float = 0.2
    overlap: float = 0.4
    stated: bool = False
    estimated: bool = False
    selected: bool = True

    def footprint(self) -> int:
        return super().footprint() + SCORED_VARIANTS * self.estimated

    def generate(self, key: Array) -> Replicate:
        given: Any = self.overlap
        if self.estimated:
            given = estimated_overlap(
                jax.random.fold_in(key, 7), given, self.theta, self.nx, self.ny
            )
        matrix = jnp.where(np.eye(2), 1, given)
        made = self._draw(key, self.overlap, SIGNIFICANT if self.selected else 1.0)
        return replace(made, constants={"error_correlation": matrix})

    def direct_effects(self, x: Array, own: Array, place: np.ndarray) -> Array:
        return (place < self.invalid) * (0.5 * x + 0.75**0.5 * own)

    def data_for(self, name: str, method: Any, sets: DataSets) -> DataSets:
        return super().data_for(name, method, sets if self.stated else replace(sets, constants={}))
