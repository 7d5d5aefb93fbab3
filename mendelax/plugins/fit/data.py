"""From what users pass as data to the data sets that any model takes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, Findings, note
from mendelax.genetics.instruments import Pairs
from mendelax.io.tables import numbers, read_table
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.method import Method
from mendelax.plugins.methods import data_sets, load_pairs, obstacle, usable
from mendelax.text_lists import listed


@dataclass(frozen=True)
class FitData:
    """What a method is fitted to.

    Attributes:
        pairs: For an MR method, the instruments that the sets were made of.
        doubts: What was noticed as each set was read, by the set's position.
    """

    sets: DataSets
    pairs: Pairs | None = None
    doubts: Sequence[tuple[int, Finding]] = field(default_factory=list)


def separate_sets(method: Method, sources: Sequence[Any], findings: Findings) -> FitData:
    """A data set per source, identified by its place in the list."""
    if hasattr(method, "mr"):
        return _instruments(method, sources, np.arange(len(sources), dtype=np.uint64), findings)
    sets = DataSets.of([_columns(method, source) for source in sources])
    return FitData(_without_missing(method, sets, findings))


def grouped_sets(
    method: Method, source: Any, by: str, findings: Findings
) -> tuple[FitData, pl.Series]:
    """A data set per value of the column `by`, identified by that value; and the values."""
    frame = read_table(source, expected=(by, *method.columns, *method.optional_columns))
    if by not in frame.columns:
        raise InputError(f"{_name(source)} has no column {by!r}; it has {listed(frame.columns)}.")
    if unlabelled := frame[by].null_count():
        message = f"Dropped {unlabelled:,} of {frame.height:,} rows with no {by}."
        findings.add(note("rows-dropped", message))
    groups = (
        frame.select(pl.col(by).alias("label"), row=pl.int_range(pl.len()))
        .drop_nulls()
        .group_by("label", maintain_order=True)
        .agg("row")
    )
    if groups.is_empty():
        raise InputError(f"{_name(source)} has no values in the column {by!r}.")
    labels, rows = groups["label"].alias(by), groups["row"]
    identities = identities_of(labels.to_list())
    if hasattr(method, "mr"):
        return _instruments(method, [frame[each] for each in rows], identities, findings), labels
    order = rows.explode().to_numpy()
    columns = _table_columns(method, frame if by in method.columns else frame.drop(by), source)
    sizes = rows.list.len().to_numpy().astype(int)
    sets = DataSets({name: values[order] for name, values in columns.items()}, sizes, identities)
    return FitData(_without_missing(method, sets, findings)), labels


def _instruments(
    method: Method, sources: Sequence[Any], identities: np.ndarray, findings: Findings
) -> FitData:
    """For an MR method, each source is read as `mr` reads a table."""
    instruments, doubts = [], []
    for position, source in enumerate(sources):
        found = Findings(quiet=True)
        pair = load_pairs(source, found)
        if len(pair) != 1:
            raise InputError(f"{_name(source)} holds {len(pair)} exposure-outcome pairs. Use mr.")
        instruments.append(pair[0])
        doubts += [(position, each) for each in found.input_doubts]
        findings.add(*(each for each in found if each.severity != "doubt"))
    pairs = Pairs.of(instruments)
    if reason := obstacle(method, pairs):
        raise InputError(f"{type(method).__name__} {reason}.")
    pairs = usable(pairs, findings)
    return FitData(replace(data_sets(method, pairs), identities=identities), pairs, doubts)


def _columns(method: Method, source: Any) -> dict[str, Any]:
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif hasattr(source, "__array__") and not hasattr(source, "columns"):
        if len(method.columns) != 1:
            raise InputError("A bare array names no columns. Give a dict of arrays or a frame.")
        source = {method.columns[0]: source}
    if not isinstance(source, Mapping):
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


def _table_columns(method: Method, frame: pl.DataFrame, source: Any) -> dict[str, np.ndarray]:
    """The numbers that the method asks for. Columns `x1`, `x2`, ... make up a matrix `x`."""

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


def _without_missing(method: Method, sets: DataSets, findings: Findings) -> DataSets:
    complete = np.ones(sets.sizes.sum(), dtype=bool)
    for name, values in sets.columns.items():
        if name not in method.optional_columns:
            complete &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    if complete.all():
        return sets
    share = f"{(~complete).sum():,} of {len(complete):,}"
    findings.add(note("rows-dropped", f"Dropped {share} rows for a missing or infinite value."))
    return sets.keep(complete)


def _name(source: Any) -> str:
    return str(source) if isinstance(source, str) or hasattr(source, "__fspath__") else "The table"
