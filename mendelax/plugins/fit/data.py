"""From what users pass as data to the data sets that any model takes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.instruments import Instruments, Pairs
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.method import Method
from mendelax.plugins.methods import data as mr_data


def separate_sets(method: Method, sources: Sequence[Any], notes: Findings) -> DataSets:
    """A data set per source, identified by its place in the list."""
    if hasattr(method, "mr"):
        each = [_one_pair(source, notes) for source in sources]
        sets = _mr_sets(method, Pairs.of(each), notes)
        return replace(sets, identities=np.arange(len(sets), dtype=np.uint64))
    sets = DataSets.of([_columns(method, source) for source in sources])
    return _without_missing(method, sets, notes)


def grouped_sets(
    method: Method, source: Any, by: str, notes: Findings
) -> tuple[DataSets, list[Any]]:
    """A data set per value of the column `by`, identified by that value; and the values."""
    import polars as pl

    from mendelax.io.tables import listed, read_table

    frame = read_table(source, expected=(by, *method.columns, *method.optional_columns))
    if by not in frame.columns:
        raise InputError(f"{_name(source)} has no column {by!r}; it has {listed(frame.columns)}.")
    if unlabelled := frame[by].null_count():
        notes.warn(f"Dropped {unlabelled:,} of {frame.height:,} rows with no {by}.")
    groups = (
        frame.select(pl.col(by).alias("label"), row=pl.int_range(pl.len()))
        .drop_nulls()
        .group_by("label", maintain_order=True)
        .agg("row")
    )
    if groups.is_empty():
        raise InputError(f"{_name(source)} has no values in the column {by!r}.")
    labels, rows = groups["label"].to_list(), groups["row"]
    if hasattr(method, "mr"):
        sets = separate_sets(method, [frame[each] for each in rows], notes)
        return replace(sets, identities=identities_of(labels)), labels
    order = rows.explode().to_numpy()
    columns = _table_columns(method, frame if by in method.columns else frame.drop(by), source)
    sets = DataSets(
        {name: values[order] for name, values in columns.items()},
        rows.list.len().to_numpy().astype(int),
        identities_of(labels),
    )
    return _without_missing(method, sets, notes), labels


def _one_pair(source: Any, notes: Findings) -> Instruments:
    if isinstance(source, Instruments):
        return source
    pairs = mr_data.load_pairs(source, notes)
    if len(pairs) != 1:
        raise InputError(f"{_name(source)} holds {len(pairs)} exposure-outcome pairs. Use mr.")
    return pairs[0]


def _mr_sets(method: Method, pairs: Pairs, notes: Findings) -> DataSets:
    if reason := mr_data.obstacle(method, pairs):
        raise InputError(f"{type(method).__name__} {reason}.")
    return mr_data.data_sets(method, mr_data.usable(pairs, notes))


def _columns(method: Method, source: Any) -> dict[str, Any]:
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif hasattr(source, "__array__") and not hasattr(source, "columns"):
        if len(method.columns) != 1:
            raise InputError("A bare array names no columns. Give a dict of arrays or a frame.")
        source = {method.columns[0]: source}
    if not isinstance(source, Mapping):
        from mendelax.io.tables import read_table

        frame = read_table(source, expected=(*method.columns, *method.optional_columns))
        return _table_columns(method, frame, source)
    if missing := [name for name in method.columns if name not in source]:
        raise InputError(f"The data have no {', '.join(missing)}; they have {', '.join(source)}.")
    wanted = {*method.columns, *method.optional_columns}
    return {
        name: values
        for name, values in source.items()
        if not method.columns or name in wanted or np.isscalar(values)
    }


def _table_columns(method: Method, frame: Any, source: Any) -> dict[str, np.ndarray]:
    """The numbers that the method asks for. Columns `x1`, `x2`, ... make up a matrix `x`."""
    from mendelax.io.tables import numbers

    def read(name: str) -> np.ndarray:
        pattern = re.compile(rf"{re.escape(name)}_?(\d+)", re.IGNORECASE)
        parts = sorted((int(m[1]), m[0]) for m in map(pattern.fullmatch, frame.columns) if m)
        if name in frame.columns or not parts:
            return numbers(frame, name, _name(source))
        return np.column_stack([numbers(frame, part, _name(source)) for _, part in parts])

    if method.columns:
        present = (name for name in method.optional_columns if name in frame.columns)
        return {name: read(name) for name in (*method.columns, *present)}
    found = {}
    for name in frame.columns:
        try:
            found[name] = read(name)
        except InputError:
            continue  # A label. If the model does ask for it, that is reported then.
    if not found:
        raise InputError(f"{_name(source)} has no column of numbers.")
    return found


def _without_missing(method: Method, sets: DataSets, notes: Findings) -> DataSets:
    complete = np.ones(sets.sizes.sum(), dtype=bool)
    for name, values in sets.columns.items():
        if name not in method.optional_columns:
            complete &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    if complete.all():
        return sets
    notes.warn(
        f"Dropped {(~complete).sum():,} of {len(complete):,} rows for a missing or infinite value."
    )
    return sets.keep(complete)


def _name(source: Any) -> str:
    return str(source) if isinstance(source, str) or hasattr(source, "__fspath__") else "The table"
