"""Which instruments may act on which traits."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io.cells import label
from mendelax.io.files import existing_file
from mendelax.io.sources import Table, open_table
from mendelax.io.tables import all_rows, headerless, listed
from mendelax.io.text import whole_text
from mendelax.plugins.network.moments import Names

LONGEST_JSON = 250_000_000
_TRAIT_KEYS = ("trait", "exposure", "phenotype", "gene")
_INSTRUMENT_KEYS = ("instrument", "variant", "snp", "rsid")
# As in 1.0, 1,00 or the 1.000e+00 that NumPy writes.
_NEEDLESS_ZEROS = re.compile(r"(?<=^[01])([.,]0*)?(e[+-]?0+)?$")
_BINARY = {"0": False, "1": True, "false": False, "true": True}


def read_map(source: Any, names: Names) -> np.ndarray:
    """A (trait, instrument) matrix of booleans.

    Args:
        source: A path or frame with the columns `trait` and `instrument`, or with a matrix of 0 and
            1; such a matrix as an array; or a dict from each trait to its instruments.
    """
    if isinstance(source, np.ndarray | list | tuple):
        return binary_map("map", source, names)
    if isinstance(source, Mapping) and not set(source) & set(_TRAIT_KEYS):
        lists = {
            key: each.split(",") if isinstance(each, str) else each for key, each in source.items()
        }
        return _from_pairs("map", [(key, one) for key in lists for one in lists[key]], names)
    if isinstance(source, str | os.PathLike) and str(source).lower().endswith(".json"):
        content = read_json(source)
        content = content.get("D", content) if isinstance(content, dict) else content
        return read_map(content if isinstance(content, dict | list) else [], names)
    known = {*_TRAIT_KEYS, *_INSTRUMENT_KEYS, *map(column_key, names.all)}
    table = headerless(source, _are_binary) or open_table(source, known.__contains__, "map")
    frame = all_rows(table).select(label(pl.all()))
    trait, instrument = table.find(*_TRAIT_KEYS), table.find(*_INSTRUMENT_KEYS)
    if trait and instrument:
        return _from_pairs(table.name, frame.select(trait, instrument).rows(), names)
    return _from_matrix(table, frame, names)


def read_json(source: str | os.PathLike) -> Any:
    text = whole_text(path := existing_file(source), LONGEST_JSON)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Correct it, or save it again.") from None


def binary_map(source: str, values: Any, names: Names) -> np.ndarray:
    """Check a map that is already in the order of the traits and instruments."""
    cells, shape = np.array(values, object), (len(names.traits), len(names.instruments))
    if cells.shape != shape:
        raise InputError(
            f"{source}: the instrument map has the shape {cells.shape}. Give it a row for each of "
            f"the {shape[0]} traits and a column for each of the {shape[1]} instruments."
        )
    words = [_NEEDLESS_ZEROS.sub("", str(cell).lower()) for cell in cells.flat]
    if wrong := [word for word in words if word not in _BINARY]:
        raise InputError(f"{source}: the instrument map holds {wrong[0][:40]!r}. Write 0 or 1.")
    if not (allowed := np.reshape([_BINARY[word] for word in words], shape)).any():
        raise InputError(
            f"{source}: the instrument map is all 0. Put 1 where an effect is allowed."
        )
    return allowed


def _are_binary(cells: list[str]) -> bool:
    return all(_NEEDLESS_ZEROS.sub("", cell.lower()) in _BINARY for cell in cells)


def _place(name: Any, among: Sequence[str]) -> int | None:
    """Where a name is, as written or else but for case and punctuation."""
    if name in among:
        return among.index(name)
    keys, key = [column_key(each) for each in among], column_key(str(name))
    return keys.index(key) if keys.count(key) == 1 else None


def _from_pairs(source: str, pairs: Sequence[tuple[Any, ...]], names: Names) -> np.ndarray:
    allowed = np.zeros((len(names.traits), len(names.instruments)), int)
    for pair in pairs:
        places = []
        for role, name, among in zip(("traits", "instruments"), pair, names, strict=False):
            if (place := _place(name, among)) is None:
                raise InputError(
                    f"{source} names {name!r}, which is not among the {role} ({listed(among)}). "
                    "Use the same names, or remove that row."
                )
            places.append(place)
        allowed[*places] = 1
    return binary_map(source, allowed, names)


def _from_matrix(table: Table, frame: pl.DataFrame, names: Names) -> np.ndarray:
    """Rows and columns are matched by name where they have any, either way round."""
    frame = frame.select(column for column in frame if column.count())
    cells, columns = frame.to_numpy(), frame.columns
    rows: list[Any] = []
    if any(_place(cell, names.all) is not None for cell in cells[:, 0]):
        cells, rows, columns = cells[:, 1:], list(cells[:, 0]), columns[1:]
    elif list(cells[:, 0]) == [str(row + 1) for row in range(len(cells))]:
        cells, columns = cells[:, 1:], columns[1:]
    if any(_place(column, names.traits) is not None for column in columns):
        cells, rows, columns = cells.T, columns, rows
    for axis, (labels, among) in enumerate(((rows, names.traits), (columns, names.instruments))):
        places = [_place(name, labels) for name in among]
        if None not in places:
            cells = cells.take(np.array(places), axis)
        elif any(place is not None for place in places):
            raise InputError(
                f"{table.name} lacks {among[places.index(None)]!r}, or has it twice. Give the map "
                "one row per trait and one column per instrument."
            )
        elif not all(map(_is_placeholder, labels)):
            raise InputError(
                f"{table.name} names {listed(labels, 5)} where {listed(among, 5)} were expected. "
                "Use the same names, or give the two columns `trait` and `instrument`."
            )
    return binary_map(table.name, cells, names)


def _is_placeholder(name: str) -> bool:
    """A name that a program gave to a column that had none."""
    return column_key(name).rstrip("0123456789") in ("", "v", "column")
