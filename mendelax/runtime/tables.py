"""NumPy columns as the Polars tables that users get."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import polars as pl

SUMMARY_COLUMNS = ("estimate", "se", "lower", "upper", "p_value", "ess", "median", "mcse", "rhat")


def frame_of(columns: Mapping[str, np.ndarray]) -> "pl.DataFrame":
    """NaN and empty text become null. Polars loads here, so that fitting never needs it."""
    import polars as pl

    def series(name: str, values: np.ndarray) -> pl.Series:
        if values.dtype == object:
            return pl.Series(name, [text or None for text in values.tolist()], pl.String)
        return pl.Series(name, values, nan_to_null=True)

    return pl.DataFrame([series(name, values) for name, values in columns.items()])


def split_detail(detail: Mapping[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """The draws among a fit's detail, by parameter, with any padded rows cut off."""
    named = ((*key.partition("/")[::2], values) for key, values in detail.items() if "/" in key)
    return {name: values[:, :rows] if kind == "rows" else values for kind, name, values in named}
