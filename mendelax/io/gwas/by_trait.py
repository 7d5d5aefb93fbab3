"""One pass through a file of any number of traits, which sorts the rows picked into groups."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.io.cells import SPACED_NON_DIGIT
from mendelax.io.gwas.rows import TRAIT_ROLES
from mendelax.io.gwas.scans import Pass, Pick
from mendelax.io.on_disk import FramesOnDisk, in_chunks

_UNNAMED = -1
# A file sorted by variant has every trait in every block, and would crumble into tiny pieces. So
# small groups are first stored in batches with their neighbours.
_FEWEST_TRAITS_STORED_TOGETHER = 8
_ROWS_AT_ONCE = 200_000


class Label(NamedTuple):
    """A trait's name and identifier, as its file writes them."""

    name: str | None
    id: str | None

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(spelling(each or "") for each in self)


def spelling(name: str) -> str:
    """Equal for names that differ only in letter case or spacing."""
    return re.sub(SPACED_NON_DIGIT, r"\1", " ".join(name.split())).casefold()


def _with_source(rows: pl.DataFrame, number: int) -> pl.DataFrame:
    # On a few rows this is several times as quick as an expression.
    source = pl.Series("source", np.full(len(rows), number, np.int32))
    return rows[[name for name in rows.columns if name != "source"]].hstack([source])


class ByTrait:
    """The rows that a pass picked, on disk, with the number of their trait as `source`.

    Args:
        whole: The pass, which is made here.
        pick: The rows to keep.
        size: Traits per group.
        columns: The columns to keep.
        check: Is told the most rows that any trait has so far, and may raise.

    Attributes:
        labels: Every trait in the file, picked or not. One that names none has one blank label.
        unnamed: How many of the rows picked belong to no trait.
    """

    def __init__(
        self,
        whole: Pass,
        pick: Pick,
        size: int,
        columns: Sequence[str],
        check: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.size, self.labels = size, list[Label]()
        self._batch_size = size * max(_FEWEST_TRAITS_STORED_TOGETHER // size, 1) ** 2
        self._numbers: dict[tuple[str, ...], int] = {}
        self._stored, counts = FramesOnDisk(compress=True), Counter[int]()
        # The last piece waits in memory, as most files have one trait and give one piece.
        self._last: list[pl.DataFrame] = []
        for rows in whole.pieces(pick):
            self._store_last()
            self._last = [rows := self.numbered(rows)[*columns, "source"]]
            numbers, sizes = np.unique(rows["source"].to_numpy(), return_counts=True)
            counts.update(dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))
            check(max(counts.values(), default=0))
        self._no_rows = rows.clear()
        roles = [role for role in TRAIT_ROLES if role in whole.study.reading.sources]
        for written in sorted(whole.traits, key=str):
            self._number(Label(*map(dict(zip(roles, written, strict=True)).get, TRAIT_ROLES)))
        self.labels = self.labels or [Label(None, None)]
        self.unnamed = counts[_UNNAMED] if len(self.labels) > 1 else 0
        if len(self.labels) > 1 or len(counts) > 1:
            self._store_last()

    def _store_last(self) -> None:
        if self._last:
            self._stored.put_by(self._last.pop(), pl.col("source") // self._batch_size)

    def numbered(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their trait's number as `source`. A new trait gets the next number."""
        if len(self.labels) <= 1 and not rows["trait"].count() + rows["trait_id"].count():
            return _with_source(rows, _UNNAMED)
        hashes = rows["trait"].hash(0) ^ rows["trait_id"].hash(1)
        first = hashes.arg_unique().sort()
        numbers = [self._number(Label(*each)) for each in rows[first][list(TRAIT_ROLES)].rows()]
        source = hashes.replace_strict(hashes[first], numbers, return_dtype=pl.Int32)
        return rows.with_columns(source=source)

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Numbered rows that name no trait belong to a file's only one, and otherwise to none."""
        if len(self.labels) == 1:
            return _with_source(rows, 0)
        return rows.filter(pl.col("source") != _UNNAMED)

    def groups(self) -> Iterator[tuple[range, pl.DataFrame]]:
        """The numbers of some traits, and their rows."""
        if len(self.labels) == 1:
            yield range(1), self._only_group
            return
        for start in range(0, len(self.labels), self.size):
            if start % self._batch_size == 0:
                stored = self._in_groups(start // self._batch_size)
            number, traits = start // self.size, range(len(self.labels))[start : start + self.size]
            yield traits, pl.concat([self._no_rows, *stored.pieces(number)], rechunk=True)

    @cached_property
    def _only_group(self) -> pl.DataFrame:
        pieces = [*self._stored.pieces(0), *self._stored.pieces(_UNNAMED), *self._last]
        return self.named(pl.concat(pieces or [self._no_rows], rechunk=True))

    def _in_groups(self, batch: int) -> FramesOnDisk:
        if self._batch_size == self.size:
            return self._stored
        groups = FramesOnDisk(compress=True)
        for rows in in_chunks(self._stored.pieces(batch), _ROWS_AT_ONCE):
            groups.put_by(rows, pl.col("source") // self.size)
        return groups

    def _number(self, label: Label) -> int:
        if not any(label.key):
            return _UNNAMED
        if label.key not in self._numbers:
            self._numbers[label.key] = len(self.labels)
            self.labels.append(Label(*(each and each.strip() for each in label)))
        return self._numbers[label.key]
