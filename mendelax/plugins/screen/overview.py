"""What a screen's report shows of its pairs, found by queries that never hold them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from mendelax.findings import OK
from mendelax.genetics.p_values import log_p_of

PAIR = ["exposure", "outcome"]
MOST_TRAITS_DRAWN = 30
_RANKED = 5000
# Steps per unit of asinh, on either axis of the volcano plot: about one to a pixel.
_STEPS = 60
_Z = pl.col("estimate") / pl.col("se")


@dataclass(frozen=True, eq=False)
class Overview:
    """`rows` is the whole table. The first of the `methods` ranks the pairs."""

    rows: pl.LazyFrame
    methods: Sequence[str]
    fdr: float

    @property
    def _first(self) -> pl.LazyFrame:
        return self.rows.filter(pl.col("p_value").is_not_null(), method=self.methods[0])

    @cached_property
    def counts(self) -> pl.DataFrame:
        """For each method, its pairs, and how many were fitted, flagged and significant."""
        fitted = pl.col("estimate").is_not_null()
        counts = self.rows.group_by("method").agg(
            pairs=pl.len(),
            fitted=fitted.sum(),
            flagged=(fitted & (pl.col("status") != OK)).sum(),
            significant=(fitted & (pl.col("q_value") <= self.fdr)).sum(),
        )
        order = pl.col("method").cast(pl.Enum(self.methods))
        return counts.collect(engine="streaming").sort(order)

    @cached_property
    def _ranked(self) -> pl.DataFrame:
        return self._best(_RANKED)

    def _best(self, count: int) -> pl.DataFrame:
        order = [pl.col("p_value"), pl.col("against"), *map(pl.col, PAIR)]
        rows = self._first.select(*PAIR, "p_value", against=-_Z.abs().fill_null(0))
        return rows.bottom_k(count, by=order).collect(engine="streaming").sort(order)[PAIR]

    def top(self, count: int) -> pl.DataFrame:
        """Every method's row for the best pairs."""
        best = self._ranked.head(count) if count <= _RANKED else self._best(count)
        rows = self.rows.filter(_among(best)).join(best.lazy().with_row_index("rank"), on=PAIR)
        order = "rank", pl.col("method").cast(pl.Enum(self.methods))
        return rows.collect(engine="streaming").sort(order).drop("rank")

    @cached_property
    def cloud(self) -> pl.DataFrame:
        """The `estimate` and `evidence`, -log10 p, of the pairs that a plot can tell apart."""
        first = self._first.select("estimate", "se", "p_value", "q_value")
        scale = first.head(100_000).select(pl.col("se").median()).collect().item() or 1.0
        evidence = pl.col("p_value").log10().neg().clip(upper_bound=_Z**2)
        cell = [
            (each.arcsinh() * _STEPS).round() for each in (pl.col("estimate") / scale, evidence)
        ]
        hit = pl.col("q_value") <= self.fdr
        cells = first.group_by(x=cell[0], y=cell[1], hit=hit).agg(
            pl.min("estimate", "p_value"), z=_Z.abs().max()
        )
        return with_evidence(cells.collect(engine="streaming").sort("x", "y", "hit"))

    @cached_property
    def grid(self) -> tuple[list[str], list[str], pl.DataFrame]:
        """The exposures and outcomes of the best pairs, and the first method's `z` between them."""
        names = {s: self._ranked[s].unique(maintain_order=True)[:MOST_TRAITS_DRAWN] for s in PAIR}
        rows = self._first.filter(_among(names)).select(*PAIR, "q_value", z=_Z)
        return (
            names["exposure"].to_list(),
            names["outcome"].to_list(),
            rows.collect(engine="streaming"),
        )


def with_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    """Add -log10 p. Where p is too small for a float, it comes from `z`."""
    from_z = log_p_of(rows["z"].to_numpy())
    p = pl.col("p_value")
    return rows.with_columns(evidence=pl.when(p > 0).then(-p.log10()).otherwise(pl.lit(from_z)))


def _among(names: pl.DataFrame | dict[str, pl.Series]) -> pl.Expr:
    return pl.all_horizontal(pl.col(side).is_in(names[side].implode()) for side in PAIR)
