"""One way to stream rows from delimited text, Parquet, or a frame in memory."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io import text
from mendelax.io.files import (
    check_bgzip_end,
    check_lasting,
    cut_short,
    existing_file,
    is_parquet,
    printable,
)
from mendelax.io.header import Layout, Recognise, find_layout
from mendelax.kernel.threads import ahead

# Polars takes a column of 8 MB or more fresh from the system each time, which doubles its cost.
_PARQUET_ROWS = 1 << 17
# A slice costs all of the row groups that it touches, and some writers put a million rows in each.
_PARQUET_BATCHES_AT_ONCE = 8
_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_ROWS = 3000
# One thread decompresses, and it cannot feed more parsers than this.
PARSERS = 2


class RowFilter(NamedTuple):
    """Picks rows from a few of their columns, so that the others need not be parsed.

    It is also shown blank rows and repeats of the header, which are then left out. Columns among
    `numbers` may be shown as floats.
    """

    columns: Sequence[str]
    wanted: Callable[[pl.DataFrame], pl.Series]
    numbers: Sequence[str] = ()


class Batch(NamedTuple):
    """The rows picked, and how many were looked at."""

    frame: pl.DataFrame
    seen: int


@dataclass(frozen=True, eq=False)
class Table:
    """A table whose header has been read.

    Attributes:
        name: What messages call it.
        written: The column names as written; they may be blank or repeated.
        names: Distinct names for the same columns, used in frames.
    """

    name: str
    written: tuple[str, ...]
    path: Path | None = None
    layout: Layout | None = None
    typed: pl.LazyFrame | None = None

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(column_key, self.written))

    @cached_property
    def names(self) -> tuple[str, ...]:
        seen: Counter[str] = Counter()
        names = []
        for number, name in enumerate(self.written, start=1):
            seen[name] += 1
            # Polars would take "*" and "^...$" for patterns.
            usable = name and seen[name] == 1 and name != "*" and not name.startswith("^")
            names.append(name if usable else f"{name.strip('^')} (column {number})".strip())
        return tuple(names)

    def matching(self, key: str) -> list[str]:
        """The columns with this `column_key`."""
        return list(self._names_by_key.get(key, ()))

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, key in zip(self.names, self.keys, strict=True):
            names.setdefault(key, []).append(name)
        return names

    def find(self, *keys: str) -> str | None:
        """The column of the first key that has one. Two columns of one key are refused."""
        for key in keys:
            found = self.matching(key)
            if len(found) > 1:
                raise InputError(
                    f"{self.name} has the column {found[0]!r} twice (also {found[1]!r}). "
                    "Remove or rename one."
                )
            if found:
                return found[0]
        return None

    def sample(self) -> pl.DataFrame:
        """The first few thousand rows."""
        return self._sample

    @property
    def is_short(self) -> bool:
        """Whether the `sample` is known to hold all of its rows."""
        if self.typed is not None:
            return len(self._sample) < _SAMPLE_ROWS
        return len(self._start) <= 1 and not _is_long(self._start)

    def check_no_subheadings(self) -> None:
        """Refuse a table of variants with titles between its first rows. They may name traits."""
        if self._start:
            self._start[0].check_no_subheadings()
        elif self.path is None and self._has_lone_cells():
            # A sheet that was read into a frame keeps its subheadings, as rows.
            lines = self.sample().write_csv(separator="\t", include_header=False)
            layout = Layout("\t", self.written, ())
            text.Block(Path(self.name), layout, lines.encode(), 0).check_no_subheadings()

    def _has_lone_cells(self) -> bool:
        filled = pl.sum_horizontal(pl.all().is_not_null())
        return bool(self.names) and self.sample().select((filled == 1).any()).item()

    @cached_property
    def _start(self) -> list[text.Block]:
        """The first block of a long file, or all blocks of a short one."""
        start: list[text.Block] = []
        if self.path and self.layout:
            for block in text.blocks(self.path, self.layout, _SAMPLE_CHARACTERS):
                start.append(block)
                if _is_long(start):
                    break
        return start

    @cached_property
    def _sample(self) -> pl.DataFrame:
        if self.typed is not None:
            with _reading(self.name):
                return self.typed.head(_SAMPLE_ROWS).collect(engine="in-memory")
        if not self._start:
            return pl.DataFrame(schema=dict.fromkeys(self.names, pl.String))
        return self._data_rows(self._first_lines)

    @cached_property
    def _first_lines(self) -> pl.DataFrame:
        """The first block, with any blank rows and repeats of the header."""
        block, names = self._start[0], self.names
        block.check_one_table()
        try:
            return block.rows().parse(names, names, ())
        except pl.exceptions.ComputeError:
            return block.checked_rows().parse(names, names, ())

    def batches(
        self, row_filter: RowFilter | None = None, numbers: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """All rows, or those that pass the filter, in order and in bounded memory.

        Without a filter, the columns among `numbers` may come as floats, which is quicker.
        """
        parse = partial(self._parse, row_filter=row_filter, numbers=numbers)
        if self.typed is not None:
            for frame in self._frames(self.typed):
                yield Batch(_picked(frame, row_filter), len(frame))
        elif _is_long(self._start):
            assert self.path and self.layout
            yield from ahead(parse, text.blocks(self.path, self.layout), PARSERS)
        elif row_filter and len(self._start) == 1:
            # All of it was parsed for the sample.
            lines = self._first_lines
            picked = _picked(lines, row_filter)
            yield Batch(self._data_rows(picked) if len(picked) else picked, len(lines))
        else:
            yield from map(parse, self._start)

    def _frames(self, rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        with _reading(self.name):
            if self.is_short:
                yield from self._sample.iter_slices(_PARQUET_ROWS)
                return
            if self.path is None:
                # A user's query is run once, rather than once for each slice.
                yield from rows.collect().iter_slices(_PARQUET_ROWS)
                return
            step = _PARQUET_ROWS * _PARQUET_BATCHES_AT_ONCE
            for start in itertools.count(0, step):
                yield from (some := rows.slice(start, step).collect()).iter_slices(_PARQUET_ROWS)
                if len(some) < step:
                    return

    def _parse(
        self, block: text.Block, row_filter: RowFilter | None, numbers: Sequence[str] = ()
    ) -> Batch:
        block.check_one_table()
        try:
            return self._filtered(block.rows(), row_filter, numbers)
        except pl.exceptions.ComputeError:
            return self._filtered(block.checked_rows(), row_filter)

    def _filtered(
        self, rows: text.Rows, row_filter: RowFilter | None, numbers: Sequence[str] = ()
    ) -> Batch:
        names = self.names
        if row_filter is None:
            frame = self._data_rows(rows.parse(names, names, numbers))
            return Batch(frame, len(frame))
        keys = rows.parse(names, list(dict.fromkeys(row_filter.columns)), row_filter.numbers)
        wanted = row_filter.wanted(keys).fill_null(False).to_numpy()
        picked = self._filtered(rows.only(wanted), None).frame if wanted.any() else None
        empty = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        return Batch(empty if picked is None else picked, len(keys))

    def _data_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without blank rows, and without the header again, as in files joined end to end."""
        written = dict(zip(self.names, self.written, strict=True))
        named = [name for name in frame.columns if written[name]][-2:]
        # A block with a header in it would not have been parsed as numbers.
        as_text = all(kind == pl.String for kind in frame.dtypes)
        if as_text and named and frame[named[0]].str.ends_with(written[named[0]]).any():
            spellings = [pl.col(name).is_in([written[name], f"#{written[name]}"]) for name in named]
            frame = frame.filter(~pl.all_horizontal(spellings).fill_null(False))
        if all(column.has_nulls() for column in frame):
            frame = frame.filter(~pl.all_horizontal(pl.all().is_null()))
        return frame


def _picked(frame: pl.DataFrame, row_filter: RowFilter | None) -> pl.DataFrame:
    if row_filter is None or (wanted := row_filter.wanted(frame)).all(ignore_nulls=False):
        return frame
    return frame.filter(wanted)


def _is_long(start: Sequence[text.Block]) -> bool:
    return sum(len(block.text) for block in start) >= _SAMPLE_CHARACTERS


def open_table(source: object, recognise: Recognise, frame_name: str = "the data frame") -> Table:
    """Open a table, and read no more than its header.

    Args:
        source: A path, a Polars or pandas frame, or a dict of columns. Anything else is refused.
        recognise: Knows the caller's columns, which helps to find the header below any titles.
        frame_name: What messages call a source that is no file.
    """
    if not isinstance(source, str | os.PathLike):
        return _typed(frame_name, as_polars(source).lazy())
    path = existing_file(source)
    name = printable(path)
    if is_parquet(path):
        with _reading(path):
            # Polars takes no path that is not UTF-8.
            file = path if name == str(path) else path.open("rb")
            return _typed(name, pl.scan_parquet(file, glob=False), path)
    lines = text.first_lines(path)
    check_bgzip_end(path)
    layout = find_layout(lines, recognise, name)
    return Table(name, layout.names, path, layout)


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        check_lasting(name, error)
        raise cut_short(name, str(error).splitlines()[0]) from None


def _typed(name: str, frame: pl.LazyFrame, path: Path | None = None) -> Table:
    schema = frame.collect_schema()
    written = tuple(column for column, kind in schema.items() if not kind.is_nested())
    names = Table(name, written).names
    if list(names) == schema.names() and not {pl.Duration, pl.Binary} & set(
        map(type, schema.dtypes())
    ):
        return Table(name, written, path, typed=frame)
    index = schema.names().index
    columns = [
        _plain(pl.nth(index(old)), schema[old]).alias(new)
        for old, new in zip(written, names, strict=True)
    ]
    return Table(name, written, path, typed=frame.select(columns))


def _plain(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    """Bytes and durations as text, which every reader can take."""
    if kind == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String) if kind == pl.Binary else column


def as_polars(source: Any) -> pl.DataFrame | pl.LazyFrame:
    """A Polars frame, from one or from a pandas frame, a structured array or a dict of columns."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source
    if hasattr(source, "reset_index") and hasattr(source, "columns"):
        # Column by column, because Polars' own conversion needs PyArrow for text.
        frame = source if source.index.dtype.kind in "iu" else source.reset_index()
        source = {str(name): _from_pandas(column) for name, column in frame.items()}
    elif names := getattr(getattr(source, "dtype", None), "names", None):
        source = {name: source[name].tolist() for name in names}
    if not isinstance(source, Mapping):
        raise InputError(f"Give a path or a data frame, not {type(source).__name__}.")
    try:
        return pl.DataFrame(dict(source), strict=False)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise InputError(f"The columns given do not make a table: {error}") from None


def _from_pandas(column: Any) -> pl.Series:
    absent = column.isna().to_numpy()
    if column.dtype.kind in "iufb":
        values = pl.Series(column.to_numpy(dtype=column.dtype.type, na_value=0))
    else:
        values = pl.Series([str(value) for value in column], dtype=pl.String)
    return values.set(pl.Series(absent), None)
