"""A local LD panel, in one set of files or one per chromosome."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.io import identity
from mendelax.io.cells import label
from mendelax.io.genotypes import MISSING, PANEL_READERS, PanelGenotypes, reading
from mendelax.io.gwas.matching import IDENTITY, Judge, counted_links, links
from mendelax.io.harmonise import TRUST_LETTERS
from mendelax.io.plink_lists import genotype_files

FEWEST_PEOPLE = 50
_GENOTYPES_AT_ONCE = 1 << 24
# A variant's place is its file's number above these bits, and its number in the file below.
_PLACE_BITS = 32


@dataclass(frozen=True, eq=False)
class Panel:
    """Genotypes of people from the studies' ancestry. Variants are addressed by `place`."""

    name: str
    parts: Sequence[PanelGenotypes]

    @property
    def people(self) -> int:
        return len(self.parts[0].founders)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path for part in self.parts for path in part.files)

    @property
    def build(self) -> str | None:
        return self.parts[0].build

    def locate(self, wanted: pl.DataFrame, judge: Judge) -> pl.DataFrame:
        """The panel's variant for each `key` of `wanted` that it has."""
        named = identity.named_among(wanted["names"].explode().drop_nulls().unique())
        by_name = pl.col("id").map_batches(named, pl.Boolean, is_elementwise=True)
        by_position = pl.col("position").is_in(wanted["position"].drop_nulls().implode())
        found = identified(self._records(by_name | by_position)).sort("place")
        linked = counted_links(links(wanted, found), TRUST_LETTERS, judge)
        linked = linked.drop_nulls("letter_sign")
        # Of an insertion and a deletion with the same alleles, the one with the name is meant.
        linked = linked.sort("key", "other_strand", ~pl.col("by_name"), "row_2")
        own = {name: f"{name}_2" for name in (*IDENTITY, "place")}
        return linked.unique("key", keep="first", maintain_order=True).select("key", **own)

    def near(self, centres: pl.DataFrame, bases: int) -> pl.DataFrame:
        """At least the records within this distance of the centres, which are the panel's own.

        They may be millions, so they are not yet `identified`.
        """
        tile = pl.col("position") // bases
        tiles = centres.select("chromosome", tile=pl.concat_list(tile - 1, tile, tile + 1))
        tiles = tiles.explode("tile")
        chromosome = identity.chromosomes(pl.col("chromosome"))
        wanted = tiles.select(_cell(pl.col("chromosome"), pl.col("tile"))).to_series()
        return self._records(_cell(chromosome, tile).is_in(wanted.implode()))

    def counts(self, places: np.ndarray) -> np.ndarray:
        """Copies of the panel's effect allele, (variant, person), as int8 with `MISSING`."""
        counts = np.empty((len(places), self.people), np.int8)
        files = places >> _PLACE_BITS
        for number in np.unique(files):
            own = files == number
            counts[own] = self.parts[number].counts(places[own] - (number << _PLACE_BITS))
        return counts

    def summarise(self, places: np.ndarray, of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a per-variant function to the counts, a few at a time to bound memory."""
        pieces = 1 + len(places) * self.people // _GENOTYPES_AT_ONCE
        return np.concatenate([of(self.counts(some)) for some in np.array_split(places, pieces)])

    def frequencies(self, places: np.ndarray) -> np.ndarray:
        """Of the panel's effect allele; NaN where everyone has the same genotype."""
        return self.summarise(places, _frequencies)

    def _records(self, picked: pl.Expr) -> pl.DataFrame:
        """Those that have a position and one alternative allele, with their `place`."""
        files = [
            part.variants.with_row_index("place").with_columns(
                place=pl.col("place").cast(pl.Int64) + (number << _PLACE_BITS),
                position=pl.col("position").cast(pl.Int64, strict=False),
            )
            for number, part in enumerate(self.parts)
        ]
        with reading(self.name):
            rows = pl.concat(files).filter(picked).collect(engine="streaming")
        rows = rows.with_columns(identity.chromosomes(pl.col("chromosome")))
        several = pl.col("effect_allele").str.contains(",", literal=True)
        return rows.filter(~several).drop_nulls(["chromosome", "position"])


def identified(records: pl.DataFrame, *more: str) -> pl.DataFrame:
    """The biallelic variants among a panel's records: `IDENTITY`, `place` and `more` columns."""
    rows = records.lazy().with_columns(
        identity.allele(pl.col(c)).alias(c) for c in identity.ALLELES
    )
    rows = rows.with_columns(*identity.WITHOUT_DASHES, variant=label(pl.col("id")))
    rows = rows.with_columns(names=identity.names(pl.col("variant")), eaf=pl.lit(None, pl.Float64))
    rows = rows.filter(pl.all_horizontal(pl.col(identity.ALLELES).str.contains(identity.LETTERS)))
    rows = rows.with_columns(pl.col("variant").fill_null(identity.SPELLED_OUT))
    return rows.select(*IDENTITY, "place", *more).collect()


def _cell(chromosome: pl.Expr, tile: pl.Expr) -> pl.Expr:
    """One number for a stretch of the genome. A collision only lets more variants through."""
    return chromosome.hash() ^ tile.hash(1)


def _frequencies(counts: np.ndarray) -> np.ndarray:
    called = counts != MISSING
    varies = (called & (counts != counts.max(axis=1, initial=0, keepdims=True))).any(axis=1)
    copies = counts.sum(axis=1, where=called, dtype=np.int64)
    return np.where(varies, copies / (2 * np.maximum(called.sum(axis=1), 1)), np.nan)


def open_panel(source: str | os.PathLike) -> Panel:
    """Open a panel by its prefix or by any of its files."""
    name = str(source)
    found = genotype_files(Path(source).expanduser(), PANEL_READERS)
    if not found:
        raise InputError(
            f"{name}: no LD panel is there. Give the prefix of PLINK files (.bed, .bim and .fam, "
            "or .pgen, .pvar and .psam), or a VCF."
        )
    parts = [PANEL_READERS[suffix](path, "an LD panel") for path, suffix in found]
    people = len(parts[0].founders)
    if any(len(part.founders) != people for part in parts):
        raise InputError(f"{name}: its files hold different people. Use one cohort throughout.")
    if people < FEWEST_PEOPLE:
        raise InputError(
            f"{name} has {people} unrelated people, too few to estimate LD. "
            f"Use a panel of at least {FEWEST_PEOPLE}."
        )
    return Panel(name, parts)
