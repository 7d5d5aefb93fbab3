"""The shape of one parameter's weighted draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

_BINS = 400
_MOST_BARS = 60


@dataclass(frozen=True)
class Marginal:
    """Finite draws in rising order, with weights that sum to one."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> Self:
        values = np.asarray(values, dtype=float)
        weights = np.ones(len(values)) if weights is None else np.asarray(weights, dtype=float)
        kept = np.flatnonzero(np.isfinite(values) & (weights > 0))
        order = kept[np.argsort(values[kept])]
        return cls(values[order], weights[order] / weights[order].sum())

    def quantiles(self, *levels: float) -> np.ndarray:
        return np.quantile(self.values, levels, weights=self.weights, method="inverted_cdf")

    @property
    def is_whole(self) -> bool:
        return bool((self.values == np.round(self.values)).all())

    @property
    def is_discrete(self) -> bool:
        """It is a constant, or takes few enough whole values to give each a bar."""
        low, high = self.span
        return low == high or (self.is_whole and high - low <= _MOST_BARS)

    @property
    def spans_magnitudes(self) -> bool:
        """It is positive and so skewed that only a log axis shows its shape."""
        lower, median, upper = self.quantiles(0.025, 0.5, 0.975)
        return self.values[0] > 0 and upper > 6 * median > 6 * lower and not self.is_whole

    @cached_property
    def span(self) -> tuple[float, float]:
        """What to show: the 95% interval and its surroundings, without a heavy tail's strays."""
        least, lower, upper, most = self.quantiles(0.0005, 0.025, 0.975, 0.9995)
        reach = 0.4 * (upper - lower) or np.inf
        return max(least, lower - reach), min(most, upper + reach)

    def masses(self) -> tuple[np.ndarray, np.ndarray]:
        """Each distinct value within the span, and its probability."""
        distinct, position = np.unique(self.values, return_inverse=True)
        shown = (distinct >= self.span[0]) & (distinct <= self.span[1])
        return distinct[shown], np.bincount(position, self.weights)[shown]

    def density(self) -> tuple[np.ndarray, np.ndarray]:
        """A kernel density over the span, which does not leak past a bound such as zero."""
        # Measured from the span's start, so that bins stay distinct however narrow it is.
        low, width = self.span[0], self.span[1] - self.span[0] or 1.0
        mass, edges = np.histogram((self.values - low) / width, _BINS, (0, 1), weights=self.weights)
        spread = np.ptp(self.quantiles(0.25, 0.75)) / 1.34 / width
        # Silverman's rule, capped so that well separated modes are not smeared.
        bandwidth = np.clip(0.9 * spread * (self.weights**2).sum() ** 0.2, 1 / _BINS, 1 / 35)
        if self.is_whole:
            bandwidth = max(bandwidth, 1 / width)
        centres = (edges[1:] + edges[:-1]) / 2
        kernel = np.exp(-0.5 * (np.arange(1 - _BINS, _BINS) / (_BINS * bandwidth)) ** 2)
        smooth, reach = (np.convolve(kernel, each, "valid") for each in (mass, np.ones(_BINS)))
        return low + width * centres, smooth / reach * _BINS / width
