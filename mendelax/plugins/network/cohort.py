"""Second moments from a table with a row per person, in one pass and bounded memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io.cells import decimal_mark, not_a_number, parse_numbers
from mendelax.io.sources import Table, open_table
from mendelax.io.tables import check_no_summary, listed
from mendelax.plugins.network.moments import Moments, Names

LETTERS = {"traits": "Y", "instruments": "X", "covariates": "U"}
_ROWS_AT_ONCE = 1 << 14


def numbered(role: str, count: int) -> tuple[str, ...]:
    """The names of variables that were given none."""
    return tuple(f"{LETTERS[role]}{number}" for number in range(1, count + 1))


def read_cohort(cohort: Any, roles: dict[str, Any]) -> tuple[Moments, list[str]]:
    """The moments of the people who have every value, and warnings.

    Args:
        cohort: A path or a frame. Without one, each role is an array or a frame of its own.
        roles: The traits, instruments and covariates: names in a list or separated by commas.
    """
    if isinstance(cohort, np.ndarray) and roles["traits"] is None:
        cohort, roles = None, roles | {"traits": cohort}
    if cohort is None:
        cohort, roles = _side_by_side(roles)
    asked = Names(**{role: _names(role, given) for role, given in roles.items()})
    table = open_table(cohort, set(map(column_key, asked.all)).__contains__)
    if not asked.traits:
        raise InputError(f"Name the traits with --traits; {table.name} has {listed(table.names)}.")
    asked.check(table.name)
    columns = [_column(table, name) for name in asked.all]
    Names(tuple(columns[:2]), tuple(columns[2:]), ()).check(table.name)
    count, matrix, missing, seen = _accumulate(_blocks(table, columns), len(columns))
    worst = f"{asked.all[missing.argmax()]} lacks the most ({missing.max():,})"
    if not count:
        cause = f"no row with every value; {worst}" if seen else "a header but no rows"
        raise InputError(f"{table.name} has {cause}. Fill them in, or choose other columns.")
    dropped = f"Dropped {seen - count:,} of {seen:,} people with missing values; {worst}."
    return Moments(table.name, asked, count, matrix), [dropped] * (count < seen)


def _names(role: str, given: Any) -> tuple[str, ...]:
    parts = given.split(",") if isinstance(given, str) else [] if given is None else given
    if hasattr(parts, "columns") or not all(isinstance(part, str) for part in parts):
        raise InputError(
            f"With a cohort, {role} are names of its columns. Give arrays without one."
        )
    return tuple(part.strip() for part in parts if part.strip())


def _side_by_side(roles: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    columns: dict[str, Any] = {}
    names: dict[str, Any] = dict.fromkeys(roles)
    for role, given in roles.items():
        if given is None:
            continue
        values = np.asarray(given)
        if values.ndim not in (1, 2) or values.dtype.kind in "US":
            raise InputError(f"Give the cohort that holds the {role}, or an array of their values.")
        values = values[:, None] if values.ndim == 1 else values
        names[role] = tuple(map(str, getattr(given, "columns", numbered(role, values.shape[1]))))
        columns |= dict(zip(names[role], values.T, strict=True))
    return columns, names


def _column(table: Table, name: str) -> str:
    found = name if table.written.count(name) == 1 else table.find(column_key(name))
    if found is None:
        raise InputError(
            f"{table.name} has no column {name!r}; it has {listed(table.names)}. Check the names."
        )
    return found


def _blocks(table: Table, columns: Sequence[str]) -> Iterator[np.ndarray]:
    mark, above = decimal_mark(table.sample()), 0
    last = pl.DataFrame()
    for frame, _ in table.batches():
        parsed = []
        for name in columns:
            values, bad = parse_numbers(frame[name], mark)
            if bad is None and values.is_infinite().any():
                bad = values.is_infinite().arg_true()[0]
            if bad is not None:
                place = f"data row {above + bad + 1}"
                raise not_a_number(table.name, name, place, str(frame[name][bad]))
            parsed.append(values)
        above += frame.height
        # A file's last line may come as a batch of its own.
        last = pl.concat([last.tail(_ROWS_AT_ONCE), frame]) if last.width else frame
        yield from (part.to_numpy() for part in pl.DataFrame(parsed).iter_slices(_ROWS_AT_ONCE))
    check_no_summary(table, last)


def _accumulate(
    blocks: Iterator[np.ndarray], width: int
) -> tuple[int, np.ndarray, np.ndarray, int]:
    """The complete rows, their covariance, the values missing by column, and all the rows."""
    count = seen = 0
    sums, products, missing = np.zeros(width), np.zeros((width, width)), np.zeros(width, int)
    origin = np.zeros(width)
    for block in blocks:
        absent = np.isnan(block)
        seen, missing = seen + len(block), missing + absent.sum(axis=0)
        if len(complete := block[~absent.any(axis=1)]):
            # Measured from one person, large means cost no digits and a constant is exactly zero.
            origin = origin if count else complete[0]
            shifted = complete - origin
            count, sums = count + len(shifted), sums + shifted.sum(axis=0)
            products += shifted.T @ shifted
    mean = sums / max(count, 1)
    return count, products / max(count, 1) - np.outer(mean, mean), missing, seen
