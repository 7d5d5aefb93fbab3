"""The plots in the report of `direction`."""

import numpy as np
import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mendelax.findings import OK
from mendelax.report import style
from mendelax.report.intervals import Intervals, interval_plot
from mendelax.report.words import number

# The gap in log evidence at which a cell is palest.
_DECISIVE = 10


@style.styled
def evidence_plot(sweep: pl.DataFrame, priors: pl.DataFrame, most: int) -> Figure:
    """Each model's log evidence under each prior, as a heat map.

    Args:
        sweep, priors: The result's tables.
        most: How many priors to draw.

    Returns:
        The figure.
    """

    def grid(column: pl.Series) -> np.ndarray:
        return column.to_numpy().reshape(priors.height, -1)[:most]

    evidence, flagged = grid(sweep["log_evidence"]), grid(sweep["status"] != OK)
    behind = evidence - np.fmax.reduce(evidence, axis=1, keepdims=True)
    labels = _prior_labels(priors)[:most]
    height = 0.8 + max(0.21 * len(labels), 0.9)
    figure, axes = style.canvas(height, left=style.width_of(labels) + 0.3)
    colours = LinearSegmentedColormap.from_list("evidence", ["#f4f4f4", style.BLUE])
    axes.pcolormesh(behind, cmap=colours, vmin=-_DECISIVE, vmax=0, edgecolors="white")
    for (row, column), value in np.ndenumerate(behind):
        text = ("best" if value == 0 else number(value)) + "*" * int(flagged[row, column])
        colour = "white" if value > -_DECISIVE / 4 else style.INK
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    models = [
        f"{model}\n{kind}"
        for model, kind in sweep.filter(prior=1)["model", "hypothesis"].iter_rows()
    ]
    axes.set_xticks(np.arange(len(models)) + 0.5, models)
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _prior_labels(priors: pl.DataFrame) -> list[str]:
    """Each prior's number, and its first few settings that are not common to all."""
    varying = [each.name for each in priors[:, 1:] if each.n_unique() > 1 and each.name != "gamw"]

    def label(row: dict[str, object]) -> str:
        parts = [
            f"{k}={row[k]:g}" if isinstance(row[k], float) else f"{k}={row[k]}" for k in varying
        ]
        short = " ".join(parts if len(" ".join(parts)) <= 56 else [*parts[:2], "…"])
        return f"{row['prior']}: {short}" if short else f"prior {row['prior']}"

    return [label(row) for row in priors.to_dicts()]


def effects_plot(effects: pl.DataFrame, flagged: bool) -> Figure:
    """The intervals of some rows of the result's `effects`, whose fit may be `flagged`."""
    estimate, lower, upper = effects["estimate", "lower", "upper"].to_numpy().T
    marked = np.full(effects.height, flagged)
    rows = Intervals(effects["source"].to_numpy(), estimate, lower, upper, marked)
    return interval_plot(rows, "direct effect", rows_are="predictors")
