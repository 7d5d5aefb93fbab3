"""The results of a screen. A large one stays on disk, and is read as it is asked for."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl

from mendelax.io.tsv import from_tsv, to_tsv, tsv_pieces, write_tsv
from mendelax.kernel.files import Content
from mendelax.kernel.threads import ahead
from mendelax.runtime.result import NOT_SAVED, Result

if TYPE_CHECKING:
    from mendelax.plugins.screen.page import PairOverview
    from mendelax.report.page import Page

PROBLEMS = "problems.tsv"
# A result of no more rows than this is held in memory, and so outlasts its folder.
_ALWAYS_HELD = 20_000
_PAIRS_ON_A_TERMINAL = 10
_ALSO_ON_A_TERMINAL = ("odds_ratio", "hazard_ratio", "q_value", "top_variant", "cis", "h4")
_CHARACTERS_AT_ONCE = 1 << 22


def part_name(number: int) -> str:
    """The path, in a screen's folder, of one of the Parquet files that hold its table."""
    return f"results/part-{number:05}.parquet"


@dataclass(frozen=True, eq=False, repr=False)
class ScreenResult(Result):
    """What `screen` returns. A large one is a view of its folder, which must then stay as it is.

    Attributes:
        methods: Their names. The first ranks the pairs.
        fdr: The q-value that a pair had to reach.
        traits: How each exposure and outcome was read.
        instruments: Those of each exposure.
        part_rows: The number of rows in each of the Parquet files that hold the table.
        first_problems: The first of the `problems` that are more than a lack of instruments.
        variants: The harmonised instruments of each pair or, in a large screen, of each hit.
        held_table: `table`, if it is in memory.
        held_problems: `problems`, if they are in memory.
    """

    methods: tuple[str, ...]
    fdr: float
    traits: pl.DataFrame
    instruments: pl.DataFrame
    part_rows: tuple[int, ...]
    first_problems: pl.DataFrame
    variants: pl.DataFrame | None = None
    held_table: pl.DataFrame | None = field(default=None, metadata=NOT_SAVED)
    held_problems: pl.DataFrame | None = field(default=None, metadata=NOT_SAVED)

    def lazy(self) -> pl.LazyFrame:
        """The rows of `table`, to filter without holding them all."""
        if self.held_table is not None:
            return self.held_table.lazy()
        return pl.scan_parquet(self._part_files(), glob=False, hive_partitioning=False)

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row per outcome, exposure and method: what the command prints."""
        return self.lazy().collect()

    @cached_property
    def problems(self) -> pl.DataFrame:
        """Each file, trait or pair that gave no result, and why."""
        held = self.held_problems
        return from_tsv(self.saved_file(PROBLEMS)) if held is None else held

    @property
    def complete(self) -> bool:
        """Whether there are no `problems`, but for exposures and pairs that lack instruments."""
        return self.first_problems.is_empty()

    def top(self, count: int = 20) -> pl.DataFrame:
        """Every method's row for the `count` pairs with the first method's smallest p-values."""
        return self._overview.top(count)

    def in_memory(self) -> Self:
        """This result with all its rows read, so that it no longer needs its folder."""
        return replace(self, held_table=self.table, held_problems=self.problems)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables | {"problems": self.problems}

    def side_tables(self) -> dict[str, pl.DataFrame | None]:
        return {"traits": self.traits, "instruments": self.instruments, "variants": self.variants}

    def page(self) -> "Page":
        from mendelax.plugins.screen.page import screen_page

        return screen_page(self._overview, self.traits, self.first_problems)

    def table_files(self) -> dict[str, Content]:
        files: dict[str, Content] = {"results.tsv": partial(write_tsv, self._parts())}
        names = [part_name(number) for number in range(len(self.part_rows))]
        if self.held_problems is None:
            paths = zip(
                (*names, PROBLEMS), (*self._part_files(), self.saved_file(PROBLEMS)), strict=True
            )
            return files | {name: partial(shutil.copyfile, path) for name, path in paths}
        files |= {name: part.write_parquet for name, part in zip(names, self._parts(), strict=True)}
        return files | {PROBLEMS: to_tsv(self.held_problems)}

    def saved_in(self, folder: Path) -> Self:
        saved = super().saved_in(folder)
        return saved.in_memory() if sum(self.part_rows) <= _ALWAYS_HELD else saved

    def printed(self, terminal: bool) -> pl.DataFrame | Iterator[str]:
        """On a terminal, the top pairs. Otherwise the whole table, a piece at a time."""
        if terminal:
            top = self.top(_PAIRS_ON_A_TERMINAL).drop_nulls("estimate")
            usual = top.columns[: top.columns.index("ess")]
            more = (name for name in _ALSO_ON_A_TERMINAL if name in top and top[name].count())
            return top.select(*usual, *more, "status")
        return self.tsv()

    def tsv(self) -> Iterator[str]:
        """The table as TSV, a piece at a time."""
        return self._saved_text() if self.held_table is None else tsv_pieces(self._parts())

    @property
    def incomplete(self) -> str | None:
        where = f"see {self.folder / PROBLEMS}" if self.folder else "with --out, all are listed"
        return None if self.complete else f"some pairs gave no result; {where}."

    def __repr__(self) -> str:
        where = f" in {self.folder}" if self.folder else ""
        state = "" if self.complete else ", incomplete"
        return f"<Screen by {', '.join(self.methods)}{where}{state}>"

    def _repr_html_(self) -> str:
        return self.top(_PAIRS_ON_A_TERMINAL)._repr_html_()

    @cached_property
    def _overview(self) -> "PairOverview":
        from mendelax.plugins.screen.page import PairOverview

        return PairOverview(self.lazy(), self.methods, self.fdr)

    def _part_files(self) -> list[Path]:
        folder = self.saved_file(PROBLEMS).parent
        return [folder / part_name(number) for number in range(len(self.part_rows))]

    def _parts(self) -> Iterator[pl.DataFrame]:
        if self.held_table is None:
            read = partial(pl.read_parquet, glob=False, hive_partitioning=False)
            yield from ahead(read, self._part_files(), 1)
            return
        start = 0
        for count in self.part_rows:
            yield self.held_table.slice(start, count).rechunk()
            start += count

    def _saved_text(self) -> Iterator[str]:
        with self.saved_file("results.tsv").open(encoding="utf-8", newline="") as file:
            yield from iter(partial(file.read, _CHARACTERS_AT_ONCE), "")
