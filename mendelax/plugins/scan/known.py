"""Known hits: a list of variant ids, or a table that may also place them."""

import os
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, bounded_frames, listed, positions
from mendelax.plugins.scan.variants import LABEL_KEYS, label_columns, labels_of

_KEYS = {key for keys in LABEL_KEYS.values() for key in keys}


def read_known(source: Any) -> pl.DataFrame:
    """`variant`, `chromosome` and `position`, each null where it is not given."""
    if isinstance(source, list | tuple | set | np.ndarray) or hasattr(source, "to_frame"):
        source = {"variant": sorted(map(str, source))}
    table = open_table(source, _KEYS.__contains__, "known")
    columns = label_columns(table)
    if not columns and len(table.names) == 1 and isinstance(source, str | os.PathLike):
        # A bare list, whose first id was taken for a header.
        rest = [value for frame in bounded_frames(table) for value in frame.to_series()]
        return read_known([table.written[0], *rest])
    if "variant" not in columns and not {"chromosome", "position"} <= columns.keys():
        raise InputError(
            f"{table.name} has no variant column, nor chromosome and position. It has "
            f"{listed(table.names)}. Add or rename one, or list one id per line."
        )
    raw = all_rows(table)
    if position := columns.get("position"):
        raw = raw.with_columns(positions(raw, position, table.name))
    rows = labels_of(raw, columns).select("variant", "chromosome", "position")
    return rows.drop_nulls("variant").unique(maintain_order=True)
