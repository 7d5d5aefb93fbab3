"""A screen's volcano plot and heat map."""

import numpy as np
import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mendelax.plugins.screen.overview import Overview, with_evidence
from mendelax.report import style

_MOST_NAMED = 6
_LINEAR_UP_TO = 10
_STRONGEST_COLOUR = 10.0
_SIGNED = LinearSegmentedColormap.from_list("signed", [style.BLUE, "white", style.VERMILION])


@style.styled
def volcano_plot(overview: Overview) -> Figure:
    figure, axes = style.canvas(4.2, top=0.45)
    cloud, level = overview.cloud, f"{overview.fdr:g}"
    for hit, colour, label in ((False, style.PALE, "above"), (True, style.BLUE, "at most")):
        own = cloud.filter(hit=hit)
        x, y = own["estimate"], own["evidence"]
        style.points(axes, x, y, color=colour, markersize=3 + hit, label=f"q {label} {level}")
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    if cloud["evidence"].to_numpy().max() > 5 * _LINEAR_UP_TO:
        axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO)
        ticks = [0, 5, 10, 30, 100, 300, 1000, 3000, 10_000, 100_000]
        axes.set_yticks(ticks, [f"{each:,}" for each in ticks])
    axes.set_ylim(0, 1.25 * max(cloud["evidence"].to_numpy().max(), 1))
    _name_the_best(axes, overview)
    axes.set(xlabel="estimate", ylabel="−log10 p")
    style.legend_above(axes)
    return figure


def _name_the_best(axes: style.Axes, overview: Overview) -> None:
    """Strongest first, leaving out a name that would lie on another."""
    best = overview.top(_MOST_NAMED).filter(method=overview.methods[0])
    best = best.filter(pl.col("q_value") <= overview.fdr)
    best = with_evidence(best.with_columns(z=pl.col("estimate") / pl.col("se")))
    middle, taken = np.mean(axes.get_xlim()), list[tuple[bool, float]]()
    for exposure, outcome, x, y in best["exposure", "outcome", "estimate", "evidence"].rows():
        height, side = axes.transData.transform((x, y))[1] / axes.figure.dpi, bool(x > middle)
        if all(abs(height - other) > 0.14 for _, other in taken):
            taken.append((side, height))
            axes.annotate(
                f"{style.plain(exposure, 20)} → {style.plain(outcome, 20)}",
                (x, y),
                (-5 if side else 5, 0),
                textcoords="offset points",
                ha="right" if side else "left",
                va="center",
                fontsize=style.FONT_SIZE - 1,
                bbox={"facecolor": "white", "alpha": 0.7, "pad": 0.5, "linewidth": 0},
            )


@style.styled
def heat_map(overview: Overview) -> Figure:
    exposures, outcomes, cells = overview.grid
    down, across = ([style.plain(name, 28) for name in each] for each in (exposures, outcomes))
    left, below = style.width_of(down) + 0.45, style.width_of(across) + 0.45
    size = min((style.WIDTH - left - 1.0) / len(across), 0.4, 6 / len(down))
    tall = max(size * len(down), 1.5)
    figure = style.Plot(figsize=(style.WIDTH, tall + below + 0.15))

    def box(x: float, width: float, height: float) -> style.Axes:
        whole = figure.get_figheight()
        corner = x / style.WIDTH, (below + tall - height) / whole
        return figure.add_axes((*corner, width / style.WIDTH, height / whole))

    axes = box(left, size * len(across), size * len(down))
    rows, columns = (
        cells[side].cast(pl.Enum(names)).to_physical().to_numpy()
        for side, names in (("exposure", exposures), ("outcome", outcomes))
    )
    z = np.full((len(down), len(across)), np.nan)
    z[rows, columns] = cells["z"]
    limit = float(np.clip(np.nanmax(np.abs(z), initial=0), 3, _STRONGEST_COLOUR))
    axes.set_facecolor(style.PALE)
    edges = np.arange(len(across) + 1) - 0.5, np.arange(len(down) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, z, cmap=_SIGNED, vmin=-limit, vmax=limit)
    hits = (cells["q_value"] <= overview.fdr).to_numpy()
    style.points(axes, columns[hits], rows[hits], color=style.INK, markersize=3)
    axes.set_xticks(range(len(across)), across, rotation=90)
    axes.set_yticks(range(len(down)), down)
    axes.set(xlabel="outcome", ylabel="exposure", ylim=(len(down) - 0.5, -0.5))
    axes.tick_params(length=0)
    bar = box(left + size * len(across) + 0.15, 0.12, 1.5)
    figure.colorbar(mesh, bar, label="estimate / SE", extend="both")
    return figure
