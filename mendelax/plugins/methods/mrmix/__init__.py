"""MRMix (Qi and Chatterjee, 2019)."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.kernel.data import Data, DataSets
from mendelax.kernel.estimator import Estimate, Estimator
from mendelax.kernel.hooks import hookimpl
from mendelax.kernel.settings import require
from mendelax.plugins.methods.mrmix.spike import (
    LEAST_SHARE,
    MOST_SHARE,
    Spike,
    Variants,
    fit_spikes,
    least_error,
    noise_variance,
    standard_error,
)

_EVEN_SLOPES, _RATIO_SLOPES, _BLOCK = 201, 55, 64
_MOST_STATED_SLOPES = 2001
# The authors' cap of 0.01 is about this many outcome variances in the data where it binds.
_CAP_PER_OUTCOME_VARIANCE = 64
_LEAST_CAP_PER_NOISE = 10

FLAT = "[flat-maximum] flat maximum: a range of effects fits equally well"
EDGE = "[maximum-at-edge] the maximum is at the edge of the grid"


class MRMix(Estimator):
    """Spike detection under a normal mixture.

    Attributes:
        grid: The trial slopes, as FROM,TO,STEP. By default they follow the data's scale, and the
            best is refined. The authors' software has -1,1,0.01.
        cap: The largest variance of the invalid variants' residuals. By default it follows the
            standard errors. The authors' software has 0.01.
    """

    mr: ClassVar[MRMethod] = MRMethod(
        title="MRMix",
        exposure_errors=True,
        default=True,
        overlap=True,
        assumption="more variants fit the true slope exactly than fit any other",
        citation="Qi G, Chatterjee N (2019). Mendelian randomization analysis using mixture models "
        "for robust and efficient estimation of causal effects. Nature Communications 10:1941.",
    )
    columns: ClassVar[tuple[str, ...]] = MR_COLUMNS
    rows_are: ClassVar[str] = "variants"

    grid: tuple[float, ...] | None = None
    cap: float | None = None

    def __check_init__(self) -> None:
        require(self.cap is None or self.cap > 0, "mrmix.cap must be above zero.")
        if self.grid is not None:
            first, last, step = self.grid if len(self.grid) == 3 else (0, 0, 0)
            require(
                step > 0 and 2 <= (last - first) / step < _MOST_STATED_SLOPES,
                f"mrmix.grid is {self.grid}; give FROM,TO,STEP, such as -1,1,0.01, that make "
                f"from 3 to {_MOST_STATED_SLOPES:,} slopes.",
            )

    def minimum_rows(self, sets: DataSets) -> int:
        return 3

    def footprint(self, rows: int) -> int:
        return _EVEN_SLOPES * rows

    def estimate(self, data: Data, key: Array) -> Estimate:
        overlap = data["error_correlation"][0, 1] if "error_correlation" in data else jnp.zeros(())
        variants = Variants(data["bx"], data["by"], data["sx"], data["sy"], overlap, data.mask)
        ratios = jnp.where(data["bx"] == 0, jnp.nan, data["by"] / data["bx"])
        columns = data.masked(jnp.stack([data["sx"], data["sy"], ratios], axis=1), jnp.nan)
        quantiles = jnp.nanquantile(columns, np.linspace(0, 1, _RATIO_SLOPES), axis=0)
        sx, sy, middle_ratio = quantiles[_RATIO_SLOPES // 2]

        # One cap for all slopes: a cap that rose with the slope would drag the peak after it.
        cap = self.cap or jnp.maximum(
            _CAP_PER_OUTCOME_VARIANCE * sy**2,
            _LEAST_CAP_PER_NOISE * noise_variance(middle_ratio, sx, sy, overlap),
        )

        def fit(slopes: Array) -> Spike:
            return fit_spikes(variants, slopes, noise_variance(slopes, sx, sy, overlap), cap)

        if self.grid is None:
            size = jnp.sqrt(data.sum(data["by"] ** 2 + data["sy"] ** 2) / data.sum(data["bx"] ** 2))
            reach = 2 * jnp.maximum(size, jnp.abs(middle_ratio))
            profile, closest = _profile_and_zoom(fit, _slopes(reach, quantiles[:, 2]))
        else:
            first, last, step = self.grid
            profile = closest = fit(jnp.arange(first, last + step / 2, step))
        return _at_peak(variants, profile, closest)


def _slopes(reach: Array, ratios: Array) -> Array:
    """An even grid, and the variants' own ratios, so that no spike can fall between two slopes."""
    even = reach * np.linspace(-1, 1, _EVEN_SLOPES)
    return jnp.sort(jnp.concatenate([even, jnp.clip(ratios, -reach, reach)]))


def _highest(spikes: Spike) -> tuple[Array, Array, Array]:
    """Which slopes tie for the largest share, and the first and last of them."""
    tied = spikes.share == spikes.share.max()
    return (
        tied,
        spikes.slope.min(where=tied, initial=jnp.inf),
        spikes.slope.max(where=tied, initial=-jnp.inf),
    )


def _profile_and_zoom(fit: Callable[[Array], Spike], slopes: Array) -> tuple[Spike, Spike]:
    """Fit the slopes a block at a time, then one more block between the best one's neighbours."""
    blocks = len(slopes) // _BLOCK

    def fit_block(index: Array, found: Array) -> Array:
        _, first, last = _highest(Spike(*found[:, : len(slopes)]))
        low = slopes.max(where=slopes < first, initial=slopes[0])
        high = slopes.min(where=slopes > last, initial=slopes[-1])
        planned = lax.dynamic_slice_in_dim(slopes, index * _BLOCK, _BLOCK)
        block = jnp.where(index < blocks, planned, low + (high - low) * np.linspace(0, 1, _BLOCK))
        return lax.dynamic_update_slice_in_dim(found, jnp.stack(fit(block)), index * _BLOCK, 1)

    found = lax.fori_loop(0, blocks + 1, fit_block, jnp.zeros((3, len(slopes) + _BLOCK)))
    return Spike(*found[:, : len(slopes)]), Spike(*found[:, len(slopes) :])


def _at_peak(variants: Variants, profile: Spike, closest: Spike) -> Estimate:
    tied, first, last = _highest(closest)
    peak = jax.tree.map(lambda each: each.mean(where=tied), closest)
    flat = (closest.share.max() >= MOST_SHARE) | (closest.share.max() <= LEAST_SHARE)
    edge = jnp.maximum(profile.share[0], profile.share[-1]) >= profile.share.max()
    # The formula assumes a smooth peak. Where there is none, it must not claim too much.
    least = jnp.maximum(least_error(variants, peak.slope), (last - first) / (2 * 1.96))
    return Estimate(
        peak.slope,
        jnp.fmax(standard_error(variants, peak), least),
        statistics={"pi0": peak.share, "sigma2": peak.variance},
        curves={"theta": profile.slope, "pi0": profile.share},
        problems={FLAT: flat, EDGE: edge & ~flat},
    )


@hookimpl
def mendelax_estimators() -> dict[str, type[MRMix]]:
    return {"mrmix": MRMix}
