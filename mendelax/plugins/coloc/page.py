"""Colocalisation in a report: the hypotheses, a regional plot and the sensitivity to p₁₂."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from mendelax.genetics.p_values import log_p_of
from mendelax.report import style
from mendelax.report.page import Block, Chart, Section, Table
from mendelax.report.words import number

HYPOTHESES = {
    "h0": "neither trait has a causal variant",
    "h1": "only the exposure has a causal variant",
    "h2": "only the outcome has a causal variant",
    "h3": "the traits have distinct causal variants",
    "h4": "the traits share a causal variant",
}
_LABELS = ("H0 neither", "H1 exposure only", "H2 outcome only", "H3 distinct", "H4 shared")
_CONVINCING = 0.8
_ASSUMPTIONS = (
    "Probabilities come from approximate Bayes factors, as in coloc.abf. They assume that each "
    "trait has at most one causal variant in the region, and that it is among those analysed. "
    "Distinct variants in strong LD can pass for a shared one."
)

Region = Mapping[str, Any]


def coloc_blocks(table: pl.DataFrame, drawn: pl.DataFrame, variants: pl.DataFrame) -> list[Block]:
    """One section, with every row of `table` and the plots of those in `drawn`."""
    shown = table.select("region", "n_variants", *HYPOTHESES, "top_variant", "status")
    key = "; ".join(f"{name}: {meaning}" for name, meaning in HYPOTHESES.items())
    blocks: list[Block] = [Table.of(shown, f"{key}."), _ASSUMPTIONS]
    for rank, row in enumerate(drawn.iter_rows(named=True), start=1):
        charts = [replace(c, name=f"coloc-{c.name}-{rank}") for c in region_charts(row, variants)]
        own: list[Block] = [verdict(row), *charts]
        blocks += own if len(table) == 1 else [Section(f"Region {row['region']}", own)]
    return [Section("Colocalisation", blocks)]


def verdict(row: Region) -> str:
    best = max(HYPOTHESES, key=row.__getitem__)
    text = f"Most likely, {HYPOTHESES[best]} (probability {number(row[best], 2)})."
    others = sum(row[name] for name in HYPOTHESES if name != "h4")
    needed = row["p12"] * others / max(row["h4"], 1e-300) * _CONVINCING / (1 - _CONVINCING)
    if needed <= 1e-8:
        return f"{text} Sharing stays above {_CONVINCING} for any p₁₂ down to 1e−8."
    if needed > min(row["p1"], row["p2"]):
        return f"{text} No p₁₂ up to the single-trait priors takes sharing above {_CONVINCING}."
    return f"{text} Sharing is above {_CONVINCING} if p₁₂ is above {number(needed, 2)}."


def region_charts(row: Region, variants: pl.DataFrame) -> list[Chart]:
    own = variants.filter(region=row["region"])
    return [
        Chart(
            "regional",
            "Regional plot",
            "Each trait's evidence at the variants that both have. The diamond is the variant "
            "most likely to be causal if the traits share one.",
            partial(regional_plot, row, own),
        ),
        Chart(
            "sensitivity",
            "Sensitivity to p₁₂",
            "The hypotheses' probabilities as the prior chance that a variant affects both traits "
            "varies. The grey line is the value used.",
            partial(sensitivity_plot, row),
        ),
    ]


@style.styled
def regional_plot(row: Region, variants: pl.DataFrame) -> Figure:
    placed = not variants["position"].null_count()
    where = variants["position"].to_numpy() / 1e6 if placed else np.arange(1, len(variants) + 1)
    top = variants["probability"].to_numpy().argmax()
    figure, panels = style.panels(2, 1, 2.1, 0.8)
    for axes, k, trait in zip(panels, "xy", (row["exposure"], row["outcome"]), strict=True):
        z = (variants[f"b{k}"] / variants[f"s{k}"]).abs().to_numpy()
        height = log_p_of(z)
        style.points(axes, where, height)
        label = style.plain(row["top_variant"])
        style.points(
            axes, where[top], height[top], "D", color=style.VERMILION, markersize=7, label=label
        )
        axes.set(title=style.plain(trait), ylabel="−log10 p")
        axes.ticklabel_format(axis="x", useOffset=False)
    panels[0].legend(loc="upper right", frameon=True)
    panels[1].set_xlabel("Position (Mb)" if placed else "Variants, in order")
    return figure


@style.styled
def sensitivity_plot(row: Region) -> Figure:
    used = row["p12"]
    priors = np.geomspace(min(1e-8, used), max(min(row["p1"], row["p2"]), used), 100)
    odds = np.array([row[name] * (priors / used) ** (name == "h4") for name in HYPOTHESES])
    figure, axes = style.canvas(2.8, right=1.8)
    for index, (label, chance) in enumerate(zip(_LABELS, odds / odds.sum(axis=0), strict=True)):
        axes.plot(priors, chance, label=label, **style.line_style(4 - index))
    axes.axvline(used, color=style.PALE, zorder=0)
    axes.set(xscale="log", xlabel="p₁₂", ylabel="Posterior probability", ylim=(-0.02, 1.02))
    style.legend_beside(axes)
    return figure
