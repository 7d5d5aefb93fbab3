"""Lead variants, and which of them are far from known hits."""

from dataclasses import dataclass, field

import polars as pl

from mendelax.findings import Findings
from mendelax.plugins.scan.options import ScanOptions

_PLACE = ["chromosome", "position"]


def is_known(known: pl.DataFrame) -> pl.Expr:
    """By id in any letter case, or by a position if that is all that the list gives."""
    names = known["variant"].str.to_lowercase().implode()
    spelled = pl.concat_str(_PLACE, separator=":").str.to_lowercase()
    by_name = pl.col("variant").str.to_lowercase().is_in(names).fill_null(False)
    if not known["variant"].str.contains(":", literal=True).any():
        return by_name
    return by_name | spelled.is_in(names).fill_null(False)


@dataclass(eq=False)
class Leads:
    """Gathers the few variants that matter from a scan's results, chunk by chunk.

    Attributes:
        evidence: The column that ranks variants.
    """

    options: ScanOptions
    known: pl.DataFrame | None
    evidence: str
    placed: bool = False
    _strong: list[pl.DataFrame] = field(default_factory=list)
    _hits: list[pl.DataFrame] = field(default_factory=list)

    def add(self, rows: pl.DataFrame, start: int) -> None:
        """`start` is the number of the chunk's first row in the whole scan."""
        rows = rows.with_row_index("row", start)
        self.placed |= not rows.select(_PLACE).drop_nulls().is_empty()
        strong = (pl.col(self.evidence) > self.options.threshold) & (
            pl.col("n") > self.options.min_n
        )
        self._strong.append(rows.select("row", *_PLACE, "n", self.evidence).filter(strong))
        if self.known is not None:
            self._hits.append(rows.select("row", "variant", *_PLACE).filter(is_known(self.known)))

    @property
    def known_rows(self) -> pl.Series:
        return pl.concat(self._hits)["row"]

    def find(self) -> pl.DataFrame:
        """The `row` and place of each lead.

        A variant that is itself beaten still beats others, and ties all stay, as in the paper. One
        with no position has no neighbours.
        """
        strong, reach = pl.concat(self._strong), _bases(self.options.window_kb)
        placed = strong.drop_nulls(_PLACE).sort(_PLACE)
        nearby = placed.rolling(
            "position", period=f"{2 * reach - 1}i", offset=f"-{reach}i", group_by="chromosome"
        ).agg(best=pl.col(self.evidence).max())
        leads = strong.join(nearby.unique(_PLACE), on=_PLACE, how="left")
        return leads.filter((pl.col(self.evidence) >= pl.col("best")).fill_null(True)).sort("row")

    def novel(self, leads: pl.DataFrame, notes: Findings) -> pl.Series:
        """The rows of the leads that are neither a known hit nor near one."""
        assert self.known is not None
        hits = pl.concat(self._hits)
        absent = self.known.filter(~is_known(hits.drop_nulls("variant")))
        # The scan's own positions come first, because the list's may be on another build.
        loci = pl.concat([hits[_PLACE], absent[_PLACE]]).drop_nulls().sort("position")
        if unplaced := absent["position"].null_count():
            notes.warn(
                f"{unplaced:,} of {len(self.known):,} known hits are not in the scan and have no "
                "position, so leads near them count as novel. Add chromosome and position columns."
            )
        near = (
            leads.drop_nulls(_PLACE)
            .sort("position")
            .join_asof(
                loci.with_columns(near=True),
                on="position",
                by="chromosome",
                strategy="nearest",
                tolerance=_bases(self.options.novel_kb) - 1,
                check_sortedness=False,
            )
        )
        old = pl.concat([near.filter("near")["row"], hits["row"]])
        return leads["row"].filter(~leads["row"].is_in(old.implode()))


def _bases(kb: float) -> int:
    return round(min(kb, 1e9) * 1000)
