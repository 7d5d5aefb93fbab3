"""The weighted mode of the ratios."""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array

from mendelax.genetics.effects import TOO_FEW_RATIOS, Effects
from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.estimator import Estimate, Estimator
from mendelax.kernel.numerics import bootstrap, check_resamples, sums, weighted_median
from mendelax.kernel.settings import require
from mendelax.plugins.methods.mode.peak import highest_peak

NO_SPREAD = "most ratios are identical, which leaves no bandwidth"

_MAD_TO_SD = 1.4826
# As a share of the pooled standard error. Ratios closer than this count as identical.
_NARROWEST = 1e-8


class Mode(Estimator):
    """The exact maximiser of the ratios' weighted kernel density.

    Attributes:
        phi: Multiplies the bandwidth of Silverman's rule.
        resamples: Redraws of the ratios behind the standard error.
        distribution: The one behind the interval and p-value.
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="Weighted mode",
        default=True,
        assumption="the valid variants are the heaviest group that agree on one ratio",
        citation="Hartwig FP, Davey Smith G, Bowden J (2017). Robust inference in summary data "
        "Mendelian randomization via the zero modal pleiotropy assumption. International Journal "
        "of Epidemiology 46:1985-1998.",
    )
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS
    rows_are: ClassVar[str] = "variants"
    generator: ClassVar[str] = "philox4x32"

    phi: float = 1.0
    resamples: int = 1000
    distribution: Literal["t", "normal"] = "t"

    def __check_init__(self) -> None:
        require(0.01 <= self.phi <= 100, f"mode.phi is {self.phi}; give from 0.01 to 100.")
        check_resamples("mode.resamples", self.resamples)

    def minimum_rows(self, sets: DataSets) -> int:
        return 3

    def footprint(self, rows: int) -> int:
        return rows * self.resamples

    def estimate(self, data: Data, key: Array) -> Estimate:
        effects = Effects.of(data)
        ratios, precisions = effects.ratios(), effects.ratio_precisions(second_order=True)
        used = precisions > 0
        count, total = sums(used * 1.0, precisions)
        errors = jnp.where(used, jax.lax.rsqrt(precisions), 0)
        narrowest = _NARROWEST * jax.lax.rsqrt(total)

        def mode(noise: Array, lane: Array) -> Array:
            drawn = ratios + errors * noise
            centre, spread = _centre_and_spread(drawn, used / count, count)
            bandwidth = jnp.maximum(0.9 * self.phi * spread * count**-0.2, narrowest)
            place, height = highest_peak((drawn - centre) / bandwidth, precisions / total, lane)
            return jnp.stack([centre + bandwidth * place, height, bandwidth])

        # Without noise, the lanes of a block search the same density on staggered grids.
        found, redrawn = bootstrap(mode, key, ratios.shape, self.resamples)
        value, _, bandwidth = found[found[:, 1].argmax()]
        se = _MAD_TO_SD * jnp.median(jnp.abs(redrawn[:, 0] - jnp.median(redrawn[:, 0])))
        too_few = count < 3
        return Estimate(
            jnp.where(too_few, jnp.nan, value),
            jnp.where(too_few, jnp.nan, se),
            count - 1 if self.distribution == "t" else jnp.inf,
            statistics={"bandwidth": bandwidth},
            problems={TOO_FEW_RATIOS: too_few, NO_SPREAD: (bandwidth < 2 * narrowest) & ~too_few},
        )


def _centre_and_spread(values: Array, shares: Array, count: Array) -> tuple[Array, Array]:
    """The median, and the smaller of the SD and the scaled median absolute deviation."""

    def fold(values: Array, _: None) -> tuple[Array, Array]:
        median = weighted_median(values, shares)
        return jnp.abs(values - median), median

    _, (centre, deviation) = jax.lax.scan(fold, values, length=2)
    first, second = sums(shares * (values - centre), shares * (values - centre) ** 2)
    sd = jnp.sqrt((second - first**2) * count / (count - 1))
    return centre, jnp.minimum(sd, _MAD_TO_SD * deviation)
