"""One set's effects as the estimators compute with them, and its variant-by-variant ratios."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mendelax.genetics.regression import Regression, combine, least_squares

TOO_FEW_RATIOS = "[too-few-ratios] fewer than three variants have a non-zero exposure effect"


class Effects(NamedTuple):
    """Effects and standard errors with the variants last. Padding has effects of zero.

    Attributes:
        bx, sx: (exposure, variant).
        by, sy, mask: (variant,).
    """

    bx: Array
    sx: Array
    by: Array
    sy: Array
    mask: Array

    @classmethod
    def of(cls, data: Any) -> "Effects":
        """From the `Data` of an MR method."""
        bx, sx = (jnp.atleast_2d(each.T) for each in (data.masked(data["bx"]), data["sx"]))
        return cls(bx, sx, data.masked(data["by"]), data["sy"], data.mask)

    @property
    def noise_shape(self) -> tuple[int, int]:
        """The shape of the normal draws that `redrawn` takes."""
        return len(self.by), len(self.bx) + 1

    def redrawn(self, noise: Array) -> Self:
        """The effects, each moved by `noise` times its standard error."""
        noise = jnp.where(self.mask, noise.T, 0)
        return self._replace(bx=self.bx + self.sx * noise[1:], by=self.by + self.sy * noise[0])

    def only(self, kept: Array) -> Self:
        """Turn the other variants into padding."""
        return self._replace(bx=self.bx * kept, by=self.by * kept, mask=self.mask & kept)

    def ivw(self) -> Regression:
        return least_squares(self.bx / self.sy, self.by / self.sy)

    def residuals(self, theta: Array) -> Array:
        return self.by - combine(theta, self.bx)

    def variances(self, theta: Array, tau2: Array | float = 0.0) -> Array:
        """The residuals' variances, with `tau2` from pleiotropy."""
        return self.sy**2 + combine(theta**2, self.sx**2) + tau2

    def ratios(self) -> Array:
        """The Wald ratios for one exposure; zero where it has none."""
        return jnp.where(self.bx[0] == 0, 0, self.by / self.bx[0])

    def ratio_precisions(self, second_order: bool) -> Array:
        """The ratios' inverse variances; zero where there is no ratio."""
        from_exposure = (self.ratios() * self.sx[0]) ** 2 if second_order else 0
        return self.bx[0] ** 2 / (self.sy**2 + from_exposure)


def mean_sample_size(sizes: Array, mask: Array) -> Array:
    """The mean over the variants, on the first axis, for which it is known; else NaN."""
    known = (sizes.T > 0) & mask
    return jnp.where(known, sizes.T, 0).sum(axis=-1) / known.sum(axis=-1)
