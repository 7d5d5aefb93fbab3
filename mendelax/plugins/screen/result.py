"""The results of a screen, which stay on disk and are read as they are asked for."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from mendelax.io.tsv import from_tsv
from mendelax.plugins.screen.overview import Overview
from mendelax.runtime.folder import RECORD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS = "results"
_PIECE = 1 << 22


@dataclass(frozen=True, repr=False)
class ScreenResult:
    """What `screen` returns: a view of its folder.

    Attributes:
        folder: The run's `out`.
        methods: Their names. The first ranks the pairs.
        fdr: The q-value that a pair had to reach.
        parts: The Parquet files, if they are not those that the run's record lists.
    """

    folder: Path
    methods: tuple[str, ...]
    fdr: float
    parts: tuple[str, ...] = ()

    def lazy(self) -> pl.LazyFrame:
        """The rows of `table`, to filter without holding them all."""
        names = self.parts or json.loads((self.folder / RECORD).read_bytes())["files"]
        own = [self.folder / name for name in names if name.startswith(f"{PARTS}/")]
        return pl.scan_parquet(own, glob=False, hive_partitioning=False)

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per outcome, exposure and method: what the command prints."""
        return self.lazy().collect()

    @cached_property
    def problems(self) -> pl.DataFrame:
        """Each file, trait or pair that gave no result, and why."""
        return from_tsv(self.folder / "problems.tsv")

    @property
    def complete(self) -> bool:
        """Whether every pair had instruments to fit."""
        return from_tsv(self.folder / "problems.tsv", most=1).is_empty()

    def top(self, count: int = 20) -> pl.DataFrame:
        """Every method's row for the pairs with the first method's smallest p-values."""
        return self.overview.top(count)

    def plots(self) -> dict[str, "Figure"]:
        """The report's plots, by name."""
        from mendelax.plugins.screen.page import charts

        return {chart.name: chart.draw() for chart in charts(self.overview)}

    @cached_property
    def overview(self) -> Overview:
        return Overview(self.lazy(), self.methods, self.fdr)

    def tsv(self) -> Iterator[str]:
        """The table as TSV, a piece at a time."""
        with (self.folder / "results.tsv").open(encoding="utf-8", newline="") as file:
            yield from iter(lambda: file.read(_PIECE), "")

    def __repr__(self) -> str:
        state = "" if self.complete else ", incomplete"
        return f"<Screen by {', '.join(self.methods)} in {self.folder}{state}>"
