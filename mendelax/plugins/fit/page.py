"""The report of any model: one fit with its draws, or many groups at a glance."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.report.flags import flag_in_words
from mendelax.report.intervals import MOST_LABELS, Intervals, interval_plot
from mendelax.report.page import (
    MOST_ROWS,
    Block,
    Chart,
    Items,
    Section,
    Table,
    page_files,
    warning_box,
)
from mendelax.report.posterior_plots import density_plot, trace_plot
from mendelax.report.style import plain
from mendelax.report.words import counted, interval, number, settings_in_words
from mendelax.version import __version__

_MOST_PARAMETERS_DRAWN = 6
_MOST_GROUP_ROWS = 30


@dataclass(frozen=True)
class Fitted:
    """A model's results.

    Attributes:
        table: A row per fit and parameter. With groups, its first column names them.
        statuses: One per fit.
        draws, weights, chains: Of a lone fit, if it made draws.
    """

    name: str
    table: pl.DataFrame
    statuses: Sequence[str]
    settings: Mapping[str, Any]
    seed: int
    warnings: Sequence[str] = ()
    remarks: Sequence[str] = ()
    draws: dict[str, np.ndarray] | None = None
    weights: np.ndarray | None = None
    chains: int = 0

    @property
    def by(self) -> str | None:
        return None if self.table.columns[0] == "parameter" else self.table.columns[0]


def fit_files(fitted: Fitted) -> dict[str, str]:
    """`report.html` and its figures, by relative path."""
    settings = settings_in_words(fitted.settings)
    run = f"{fitted.name} was fitted with mendelax {__version__} (random seed {fitted.seed})."
    blocks: list[Block] = [
        warning_box([*fitted.warnings, *_flags(fitted)]),
        Section("Groups", _group_charts(fitted) if len(fitted.statuses) > 1 else []),
        Section("Estimates", [_estimates(fitted)]),
        Section("Draws", _draw_charts(fitted)),
        Section("Run", [run, settings and f"Its settings: {settings}.", Items(fitted.remarks)]),
    ]
    groups = f", by {fitted.by}" if fitted.by else ""
    return page_files(f"Fit of {fitted.name}{groups}", blocks)


def _estimates(fitted: Fitted) -> Table:
    def shown(row: dict[str, Any]) -> dict[str, Any]:
        numbers = np.array([row[name] for name in ("estimate", "lower", "upper", "rhat")], float)
        estimate, ends = interval(*numbers[:3])
        return {
            **({"group": str(row[fitted.by])} if fitted.by else {}),
            "parameter": row["parameter"],
            "estimate": estimate,
            "SE": row["se"],
            "95% interval": ends,
            "ESS": row["ess"],
            "R-hat": number(numbers[3], 4),
            "status": row["status"],
        }

    table, grouped = fitted.table, len(fitted.statuses) > 1
    rows = [shown(row) for row in table.head(_MOST_GROUP_ROWS if grouped else MOST_ROWS).to_dicts()]
    numeric = "estimate", "95% interval", "R-hat"
    return Table(rows, numeric=numeric, total=table.height, reasons=grouped)


def _flags(fitted: Fitted) -> list[str]:
    flags = Counter(status for status in fitted.statuses if status != OK)
    estimated = set(fitted.table.filter(pl.col("estimate").is_not_null())["status"])

    def title(count: int) -> str:
        groups = len(fitted.statuses)
        return f"In {count:,} of {groups:,} groups, {fitted.name}" if groups > 1 else fitted.name

    return [flag_in_words(title(n), each, each in estimated) for each, n in flags.most_common()]


def _draw_charts(fitted: Fitted) -> list[Chart]:
    if fitted.draws is None or fitted.weights is None:
        return []
    flag = "" if fitted.statuses[0] == OK else f" This fit is flagged: {fitted.statuses[0]}."
    caption = "Each parameter's posterior. A vertical line marks the median." + flag
    draw = partial(density_plot, fitted.draws, fitted.weights)
    charts = [Chart("density", "Densities", caption, draw)]
    if fitted.chains:
        caption = "Chains that have converged overlap, and none drifts or sticks." + flag
        draw = partial(trace_plot, fitted.draws, fitted.chains)
        charts.append(Chart("trace", "Traces", caption, draw))
    return charts


def _group_charts(fitted: Fitted) -> list[Block]:
    found = fitted.table.filter(pl.col("estimate").is_finite())
    parameters = found["parameter"].unique(maintain_order=True)
    sound = sum(status == OK for status in fitted.statuses)
    summary = f"{counted(len(fitted.statuses), 'group')}, of which {sound:,} have the status ok."
    if len(parameters) > _MOST_PARAMETERS_DRAWN:
        summary += f" The first {_MOST_PARAMETERS_DRAWN} of {len(parameters):,} parameters follow."
    caption = "Each group's estimate and 95% interval."
    return [
        summary,
        *(
            Chart(f"groups-{n}", name, caption, partial(_groups_plot, found.filter(parameter=name)))
            for n, name in enumerate(parameters[:_MOST_PARAMETERS_DRAWN], start=1)
        ),
    ]


def _groups_plot(table: pl.DataFrame) -> Figure:
    estimate, lower, upper = table["estimate", "lower", "upper"].to_numpy().T
    flagged = (table["status"] != OK).to_numpy()
    rows = Intervals(table[:, 0].to_numpy(), estimate, lower, upper, flagged)
    rows = rows.ranked() if len(rows) > MOST_LABELS else rows
    name = plain(table["parameter"][0])
    return interval_plot(rows, name, rows_are="groups", zero=False, trim=True)
