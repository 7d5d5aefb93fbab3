"""The report of a simulation study."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from mendelax.kernel.metrics import ERROR
from mendelax.plugins.simulate.columns import (
    in_brief,
    measured_columns,
    setting_columns,
    setting_text,
    varying_columns,
)
from mendelax.report.page import MOST_ROWS, Block, Chart, Section, Table
from mendelax.report.words import file_name

_MOST_LINES, _MOST_CHARTS = 60, 8
# Title and reference line. Other metrics are drawn under their own names.
_KNOWN: dict[str, tuple[str, float | None]] = {
    "false_positive_rate": ("False positives: 95% intervals that exclude a true zero", 0.05),
    "coverage": ("Coverage of the 95% interval", 0.95),
    "power": ("Power: 95% intervals that exclude zero", None),
    "rejection": ("Rejection: 95% intervals that exclude zero", 0.05),
    "bias": ("Bias", 0.0),
    "rmse": ("Root mean squared error", 0.0),
}
RATES = ("false_positive_rate", "coverage", "power")
_SHARES = (*RATES, "rejection")
_BARS = "Bars reach two Monte Carlo errors each way. A triangle marks a value off the scale."


def study_blocks(table: pl.DataFrame, own: Sequence[Block] | None) -> list[Block]:
    """The plots, which `own` replaces, and the table."""
    shown = [name for name in measured_columns(table) if name not in ("mean", "sd")]
    return [
        *([Section("Plots", metric_charts(table, shown))] if own is None else own),
        Section("Results", [_results(table)]),
    ]


def metric_charts(table: pl.DataFrame, metrics: Sequence[str]) -> list[Block]:
    """A chart for each metric that has any values."""
    order = [*(name for name in _KNOWN if name in metrics), *metrics]
    present = [name for name in dict.fromkeys(order) if name in table and table[name].count()]
    return [_chart(table, name) for name in present[:_MOST_CHARTS]]


def _chart(table: pl.DataFrame, metric: str) -> Chart:
    from mendelax.plugins.simulate.plots import metric_plot

    # A cell that never has the metric, such as power with no effect, takes no line.
    named = table.with_columns(_label=pl.Series(_labels(table))).drop_nulls(metric)
    labels = named["_label"].unique(maintain_order=True)
    lines = pl.DataFrame(labels.head(_MOST_LINES))
    values = {
        str(method): lines.join(rows.unique("_label"), "_label", "left", maintain_order="left")
        .select(pl.col(metric, metric + ERROR).cast(pl.Float64))
        .to_numpy()
        .T
        for (method,), rows in named.group_by("method", maintain_order=True)
    }
    title, reference = _KNOWN.get(metric, (metric.replace("_", " ").capitalize(), None))
    caption = (
        f"Lines are labelled by {', '.join(varying_columns(table))}. "
        * bool(varying_columns(table))
        + _BARS
    )
    caption += f" These are the first {_MOST_LINES} lines." * (len(labels) > _MOST_LINES)
    draw = partial(metric_plot, lines["_label"].to_list(), values, reference, metric in _SHARES)
    return Chart(file_name(metric), title, caption, draw)


def _labels(table: pl.DataFrame) -> list[str]:
    names = varying_columns(table)
    return [", ".join(setting_text(row[name]) for name in names) for row in table.to_dicts()]


def _results(table: pl.DataFrame) -> Table:
    settings = setting_columns(table)
    brief = in_brief(table).drop(settings, strict=False).head(MOST_ROWS).to_dicts()
    rows = [
        {"cell": ", ".join(f"{name} {setting_text(whole[name])}" for name in settings)} | row
        for whole, row in zip(table.head(MOST_ROWS).to_dicts(), brief, strict=True)
    ]
    note = (
        "Monte Carlo errors are in brackets. Failed fits have no estimate, and are left out of the "
        "metrics. Flagged fits have an estimate and a bad status, and stay in."
    )
    return Table(rows, note, numeric=measured_columns(table), total=table.height, heading="cell")
