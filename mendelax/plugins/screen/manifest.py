"""Lists of GWAS files: a manifest's rows, or what a folder holds."""

import math
import os
import re
from pathlib import Path
from typing import Any

import polars as pl

from mendelax.errors import InputError
from mendelax.io.cells import MISSING
from mendelax.io.files import natural_order
from mendelax.io.sources import Table, open_table
from mendelax.io.tables import all_rows, numbers

_COLUMNS = {
    "file": ("file", "path", "filename", "filepath"),
    "trait": ("trait", "name", "traitname", "phenotype", "exposure", "outcome"),
    "n": ("n", "samplesize"),
    "case_fraction": ("casefraction",),
    **{name: (name,) for name in ("type", "build", "format", "columns", "region", "gene")},
}
_NUMBERS = ("n", "case_fraction")
_BESIDE_DATA = re.compile(
    r"(?i)^(readme|license|md5sum|manifest|thumbs\.db|desktop\.ini|~\$)"
    r"|\.(tbi|csi|md5|sha256|ya?ml|json|log|md|html|pdf|png|svg)$"
)


def open_manifest(source: Any) -> Table | None:
    """None if it is not a table that lists files."""
    known = {key for keys in _COLUMNS.values() for key in keys}
    try:
        table = open_table(source, known.__contains__, "the manifest")
    except InputError:
        return None
    return table if any(map(table.matching, _COLUMNS["file"])) else None


def manifest_rows(table: Table) -> list[dict[str, Any]]:
    """What each row says, by column. A row's `file` is written relative to the manifest."""
    columns = {role: table.find(*keys) for role, keys in _COLUMNS.items()}
    frame, said = all_rows(table), dict[str, list[Any]]()
    for role, column in columns.items():
        if column is not None and role in _NUMBERS:
            values = numbers(frame, column, table.name).tolist()
            said[role] = [None if math.isnan(each) else each for each in values]
        elif column is not None:
            said[role] = [_text(cell, role) for cell in frame[column]]
    if columns["n"]:
        _check_sizes(frame[columns["n"]], table)
    rows = (dict(zip(said, each, strict=True)) for each in zip(*said.values(), strict=True))
    return [_located(row, number, table) for number, row in enumerate(rows, start=1)]


def _check_sizes(written: pl.Series, table: Table) -> None:
    text = written.cast(pl.String)
    if len(doubtful := text.filter(text.str.contains(r"^\d{1,3}\.\d{3}$"))):
        raise InputError(
            f"{table.name} has the sample size {doubtful[0]}, whose point may mark thousands. "
            "Write it with no separator."
        )


def _text(cell: Any, role: str) -> str | None:
    text = "" if cell is None else str(cell).strip()
    # Sodium may well be called "Na".
    if text in ("", "NA") or (role != "trait" and text.lower() in MISSING):
        return None
    return text.lower() if role == "type" else text


def _located(row: dict[str, Any], number: int, table: Table) -> dict[str, Any]:
    if row["file"] is None:
        raise InputError(f"{table.name}: data row {number} names no file. Fill it in or remove it.")
    folder = table.path.parent if table.path else Path()
    row = row | {"file": (folder / Path(row["file"]).expanduser()).absolute()}
    return {role: value for role, value in row.items() if value is not None}


def files_in(folder: Path, skip: Path | None = None) -> list[Path]:
    """Its files at any depth, in natural order, but for indexes, notes and the folder `skip`."""
    found, seen = [], {skip and skip.resolve()}
    for place, folders, names in os.walk(folder, followlinks=True):
        here = Path(place)
        # Links may lead in a circle, or to one folder twice.
        if here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if name[0] != ".")
        found += [here / name for name in names if name[0] != "." and not _BESIDE_DATA.search(name)]
    return sorted(found, key=natural_order)
