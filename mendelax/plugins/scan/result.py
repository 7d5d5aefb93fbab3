"""The results of a scan: on disk chunk by chunk, with its few small tables in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from mendelax.findings import Findings
from mendelax.io.on_disk import FramesOnDisk
from mendelax.io.tsv import tsv_pieces, write_tsv
from mendelax.plugins.scan.overview import Overview
from mendelax.plugins.scan.stephens.partitions import partition_names


@dataclass(frozen=True, eq=False, repr=False)
class ScanResult:
    """What `scan` returns.

    Attributes:
        sigma: The grid of effect sizes.
        weights: (sigma, partition), if they were fitted by empirical Bayes.
        marks: For the columns `lead`, `known` and `novel`, the numbers of the rows that are so.
        schema: The columns that the stored chunks hold between them.
    """

    traits: list[str]
    null_correlation: np.ndarray
    sigma: tuple[float, ...]
    weights: np.ndarray | None
    shelves: FramesOnDisk
    schema: dict[str, Any]
    marks: dict[str, pl.Series]
    overview: Overview
    notes: Findings

    def __len__(self) -> int:
        return self.shelves.rows

    def __repr__(self) -> str:
        counts = f"{len(self):,} variants, {len(self.marks['lead']):,} leads"
        return f"<Scan of {', '.join(self.traits)}: {counts}>"

    def chunks(self) -> Iterator[pl.DataFrame]:
        """The rows of `table`, a chunk at a time, in bounded memory."""
        names, start = list(self.schema), 0
        after = names.index("status") + 1
        for rows in self.shelves:
            row = pl.int_range(start, start + len(rows), dtype=pl.UInt32)
            absent = {name: pl.lit(None, self.schema[name]) for name in names if name not in rows}
            marks = {name: row.is_in(each.implode()) for name, each in self.marks.items()}
            yield rows.with_columns(**absent, **marks)[*names[:after], *marks, *names[after:]]
            start += len(rows)

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per variant, in the input's order: what the command prints."""
        return pl.concat(self.chunks())

    @cached_property
    def leads(self) -> pl.DataFrame:
        """The rows of the lead variants, strongest first."""
        leads = pl.concat(rows.filter("lead") for rows in self.chunks())
        return leads.sort(self.overview.evidence, descending=True, maintain_order=True)

    def strongest(self, count: int) -> pl.DataFrame:
        """The leads with most evidence; if there are no leads, the variants with most."""
        evidence = self.overview.evidence
        if len(self.leads):
            return self.leads.head(count)
        best = pl.concat(rows.top_k(count, by=evidence) for rows in self.chunks())
        return best.sort(evidence, descending=True, nulls_last=True).head(count)

    @property
    def correlation(self) -> pl.DataFrame:
        """The null correlation, in the form that `correlation=` reads."""
        return pl.DataFrame(self.null_correlation, schema=self.traits, orient="row")

    @property
    def prior(self) -> pl.DataFrame | None:
        """The weight of each partition and effect size, if they were fitted."""
        if self.weights is None:
            return None
        names = partition_names(len(self.traits))
        return pl.DataFrame(
            {
                "partition": np.tile(names, len(self.sigma)),
                "sigma": np.repeat(self.sigma, len(names)),
                "weight": self.weights.ravel(),
            }
        )

    def tsv(self) -> Iterator[str]:
        """The table as TSV, a chunk at a time."""
        return tsv_pieces(self.chunks())

    def write_tsv(self, path: str | Path) -> None:
        write_tsv(self.chunks(), path)

    def write_parquet(self, path: str | Path) -> None:
        schema = next(self.chunks()).schema
        register_io_source(lambda *_: self.chunks(), schema=schema).sink_parquet(path)
