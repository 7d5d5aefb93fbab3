"""All that a scan's plots need of its variants, gathered chunk by chunk in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

MOST_TRAITS_DRAWN = 6
UNPLACED = ""
_MOST_POINTS = 200_000
# About the pixels of a Manhattan plot, and the steps per unit of asinh on either plot's y axis.
_COLUMNS, _STEPS, _QQ_STEPS = 1500, 40, 500
_QQ_BINS = 20 * _QQ_STEPS


class Overview:
    """Counts of statuses and of p-values, and the points that a Manhattan plot can tell apart.

    Attributes:
        evidence: The column that the Manhattan plot shows.
        points: `chromosome`, `position` and `y`. A variant with no place has its row number.
    """

    def __init__(self, evidence: str, traits: Sequence[str]) -> None:
        self.evidence, self.traits = evidence, list(traits)
        self.statuses: Counter[str] = Counter()
        self.points = pl.DataFrame()
        tests = ["neg_log10_p", *(f"neg_log10_p_{t}" for t in traits[:MOST_TRAITS_DRAWN])]
        self._counts = {name: np.zeros(_QQ_BINS + 1, int) for name in tests}

    def add(self, rows: pl.DataFrame, start: int) -> None:
        self.statuses.update(dict(rows["status"].value_counts().iter_rows()))
        for name, counts in self._counts.items():
            bins = np.minimum(np.arcsinh(rows[name].drop_nulls().to_numpy()) * _QQ_STEPS, _QQ_BINS)
            counts += np.bincount(bins.astype(int), minlength=len(counts))
        placed = pl.col("chromosome").is_not_null() & pl.col("position").is_not_null()
        points = rows.select(
            chromosome=pl.when(placed).then("chromosome").otherwise(pl.lit(UNPLACED)),
            position=pl.when(placed).then("position").otherwise(pl.int_range(pl.len()) + start + 1),
            y=self.evidence,
        )
        self.points = pl.concat([self.points, points.drop_nulls()], how="diagonal")
        if len(self.points) > 2 * _MOST_POINTS:
            self._thin()

    def quantiles(self, test: str) -> tuple[np.ndarray, np.ndarray]:
        """Expected and observed -log10 p, with a point for each narrow bin that has variants."""
        counts = self._counts[test]
        bins = np.flatnonzero(counts)[::-1]
        ranks = np.cumsum(counts[bins]) - counts[bins] / 2
        return -np.log10(ranks / max(counts.sum(), 1)), np.sinh((bins + 0.5) / _QQ_STEPS)

    def _thin(self) -> None:
        position = pl.col("position")
        spans = self.points.group_by("chromosome").agg(position.max() - position.min())
        width = max(int(spans["position"].sum()) // _COLUMNS, 1)
        level = (pl.col("y").arcsinh() * _STEPS).cast(pl.Int32)
        cell = pl.col("chromosome").hash() + (position // width * 4096 + level).hash(1)
        self.points = self.points.filter(cell.is_first_distinct())
