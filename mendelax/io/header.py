"""Find the header of a delimited file, which gives its first row and its separator."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io.cells import MISSING, looks_numeric

SEPARATORS = ("\t", ",", ";", "|", " ")
_ROWS_COMPARED = 10

Recognise = Callable[[str], bool]
"""Says whether the reader knows a column, given the `column_key` of its name."""


@dataclass(frozen=True)
class Layout:
    """Where the table lies in a text file.

    Attributes:
        separator: A space stands for any run of spaces and tabs.
        names: A name per column as written, empty where there is none.
        preamble: The lines above the header.
        headed: False if the names are ours, and the file has no line for them.
    """

    separator: str
    names: tuple[str, ...]
    preamble: tuple[str, ...]
    headed: bool = True


class _Rank(NamedTuple):
    """How much a line, split one way, looks like the header. Earlier fields matter more."""

    has_known_names: bool
    fits_rows: bool
    known_names: int
    fully_named: bool
    above_numbers: bool
    earliness: int
    width: int

    @property
    def is_beyond_doubt(self) -> bool:
        return self.fits_rows and self.above_numbers and self.known_names >= 4


def split(line: str, separator: str) -> list[str]:
    """The cells of one line, without quotes and surrounding blanks."""
    if '"' not in line:
        return line.split() if separator == " " else [c.strip() for c in line.split(separator)]
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def without_trailing_blanks(cells: Sequence[str]) -> list[str]:
    """The cells up to the last that is filled."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return list(cells[:end])


def is_spaced_list(cells: Sequence[str]) -> bool:
    """Whether splitting at spaces has left the true separator on every cell, as in `a, b, c`."""
    return len(cells) > 1 and all(cell.endswith((",", ";")) for cell in cells[:-1])


def find_layout(lines: Sequence[str], recognise: Recognise, source_name: str) -> Layout:
    """Choose the header among a file's first lines, trying every separator."""
    if not any(line.strip() for line in lines):
        raise InputError(f"{source_name} is empty. Check that it was saved or downloaded whole.")
    # Most files start with a header that leaves no doubt, and this spares them the long search.
    first = next((k for k, line in enumerate(lines) if not line.startswith("##")), 0)
    found = _candidates(lines[: first + _ROWS_COMPARED + 1], recognise)
    if not any(rank.earliness == -first and rank.is_beyond_doubt for rank, _, _ in found):
        found = _candidates(lines, recognise)
    if not found:
        raise InputError(
            f"{source_name} has no header in its first {len(lines)} lines. "
            "Put a line of column names above the data."
        )
    rank, separator, names = max(found, key=lambda option: option[0])
    return Layout(separator, tuple(names), tuple(lines[: -rank.earliness]))


def _candidates(lines: Sequence[str], recognise: Recognise) -> list[tuple[_Rank, str, list[str]]]:
    return [
        (rank, separator, names)
        for separator in SEPARATORS
        if separator in "\t " or any(separator in line for line in lines)
        for rank, names in _headers(lines, separator, recognise)
    ]


def _headers(
    lines: Sequence[str], separator: str, recognise: Recognise
) -> Iterable[tuple[_Rank, list[str]]]:
    rows = [
        (number, line.startswith("#"), cells)
        for number, line in enumerate(lines)
        if not line.startswith("##") and any(cells := split(re.sub("^# *", "", line), separator))
    ]
    data = [(number, cells) for number, commented, cells in rows if not commented]
    for number, _, cells in rows:
        if separator == " " and is_spaced_list(cells):
            continue
        words = [cell for cell in cells if not _is_value(cell)]
        known = sum(map(recognise, map(column_key, words)))
        pieces = re.split(r"[\s,;|]+", cells[0]) if len(cells) == 1 else cells
        if not known and 2 * sum(not _is_value(piece) for piece in pieces) <= sum(
            map(bool, pieces)
        ):
            continue
        below = [row for later, row in data if later > number][:_ROWS_COMPARED]
        names = _fitted(cells, below)
        fits = 2 * sum(len(row) == len(names) for row in below) >= len(below) and len(names) > 1
        named = 2 * len(words) > len(names) or all(names[1:])
        numbers = any(map(_is_value, below[0])) if below else False
        # A last line has nothing to fit, so it must earn its place by its names.
        fits = fits and (bool(below) or known > 1)
        yield _Rank(known > 0, fits, known, named, numbers, -number, len(words)), names


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or cell.lower() in MISSING


def _fitted(header: list[str], rows: list[list[str]]) -> list[str]:
    """The header, with blank names added or removed where the rows show them to be needed."""
    if not rows:
        return header
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    names = without_trailing_blanks(header)
    filled = max(len(without_trailing_blanks(row)) for row in rows)
    if len(names) <= width and filled <= len(header):
        return names + [""] * (width - len(names))
    if width == len(header) + 1 and _are_row_names([row[0] for row in rows], header):
        return ["", *header]
    return header


def _are_row_names(cells: list[str], header: list[str]) -> bool:
    """R writes row numbers, or a matrix's row names, with no cell for them in the header."""
    distinct = len(set(cells)) == len(cells)
    return distinct and (all(map(str.isdigit, cells)) or set(cells) <= set(header))
