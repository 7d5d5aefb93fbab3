"""Power curves for the simulation designs."""

from functools import partial

import polars as pl
from matplotlib.figure import Figure

from mendelax.report import style
from mendelax.report.page import Chart

_MOST_CELLS = 12


def power_chart(table: pl.DataFrame) -> Chart:
    caption = (
        "Power against size, the share of null data sets that pass the same threshold. bf-true "
        f"knows the true partition. Up to {_MOST_CELLS} cells are drawn."
    )
    return Chart("power", "Power curves", caption, partial(_power_plot, table))


@style.styled
def _power_plot(table: pl.DataFrame) -> Figure:
    settings = [each for each in table[:, : table.columns.index("method")] if each.n_unique() > 1]
    names = [each.name for each in settings]
    cells = (table.partition_by(names) if names else [table])[:_MOST_CELLS]
    figure, panels = style.panels(len(cells) + 1, 3, 2.1, 0.6)
    for axes, cell in zip(panels, cells, strict=False):
        for index, rows in enumerate(cell.partition_by("method") if "power" in cell else ()):
            sizes, look = rows["size"].cast(pl.Float64), style.line_style(index)
            axes.plot(sizes, rows["power"], marker=".", label=rows["method"][0], **look)
        axes.set(xscale="log", ylim=(0, 1.02), xlabel="Size", ylabel="Power")
        axes.set_title(style.plain(", ".join(str(cell[name][0]) for name in names)))
    panels[-1].axis("off")
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="upper left")
    return figure
