"""NumPy columns as the Polars tables that users get."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mendelax.kernel.results import Results, element_name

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


def parameter_table(
    results: Results, lanes: np.ndarray, by: str | None = None, labels: Sequence[Any] = ()
) -> "pl.DataFrame":
    """A row per lane and scalar parameter. A lane with no result at all keeps one row."""
    parts = list(_parameter_rows(results, lanes))
    if not parts:
        parts = [{"lane": lanes, "parameter": np.full(len(lanes), "", dtype=object)}]
    order = np.argsort(np.concatenate([part["lane"] for part in parts]), kind="stable")

    def column(name: str) -> np.ndarray:
        each = [part.get(name, np.full(len(part["lane"]), np.nan)) for part in parts]
        return np.concatenate(each)[order]

    lane = column("lane")
    main = ("parameter", "estimate", "se", "lower", "upper", "ess")
    columns = {name: column(name) for name in main}
    columns |= {"status": results.status[lane], "sampler": results.sampler[lane]}
    columns |= {name: column(name) for name in ("median", "mcse", "rhat")}
    columns |= {name: each[lane] for name, each in results.statistics.items() if each.ndim == 1}
    table = frame_of(columns)
    if by is None:
        return table
    import polars as pl

    name = f"{by}_group" if by in table.columns else by
    return table.insert_column(0, pl.Series(name, list(labels)).gather(lane))


def split_detail(detail: Mapping[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """The draws among a fit's detail, by parameter, with any padded rows cut off."""
    named = ((*key.partition("/")[::2], values) for key, values in detail.items() if "/" in key)
    return {name: values[:, :rows] if kind == "rows" else values for kind, name, values in named}


def _parameter_rows(results: Results, lanes: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    for name, summary in results.summary.items():
        yield from _elements(name, summary, lanes, lanes)
    sizes = results.sets.sizes[lanes]
    for name, summary in results.row_summary.items():
        number = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        rows = np.repeat(results.sets.starts[lanes], sizes) + number
        yield from _elements(name, summary, np.repeat(lanes, sizes), rows, number)


def _elements(
    name: str,
    summary: dict[str, np.ndarray],
    lanes: np.ndarray,
    where: np.ndarray,
    row_numbers: np.ndarray | None = None,
) -> Iterator[dict[str, np.ndarray]]:
    """One part of the table per element of the parameter. Indices are written from one."""
    for index in np.ndindex(summary["estimate"].shape[1:]):
        if row_numbers is None:
            names = [element_name(name, index)] * len(lanes)
        else:
            names = [element_name(name, (row, *index)) for row in row_numbers]
        numbers = {key: values[(where, *index)] for key, values in summary.items()}
        yield {"lane": lanes, "parameter": np.array(names, dtype=object), **numbers}
