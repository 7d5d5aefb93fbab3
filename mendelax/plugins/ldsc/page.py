"""The report of an LD score regression."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from mendelax.kernel.data import DataSets
from mendelax.report import style
from mendelax.report.page import Chart, Items, Section, Table, page_files, warning_box
from mendelax.report.words import counted, joined

_BINS = 40
_MEANINGS = {
    "h2": "the share of variance that common variants explain, on the observed scale",
    "h2_liability": "the same on the liability scale",
    "intercept": "above 1 with confounding, such as stratification; its p-value tests 1",
    "attenuation": "the share of the inflation of χ² that the intercept accounts for",
    "rg": "the correlation of the two traits' genetic effects, which is no proof of causation",
    "cross_intercept": "differs from 0 if the samples overlap and the traits are correlated",
    "overlap": "the correlation of the two studies' errors, as mr --overlap takes it",
}


def ldsc_files(
    table: pl.DataFrame, traits: Sequence[str], chart: Chart, warnings: Sequence[str]
) -> dict[str, str]:
    """`report.html` and its figure, by relative path."""
    variants = counted(table["n_variants"][0], "variant")
    note = f"From {variants}. Standard errors are from a jackknife over 200 blocks."
    key = [f"{name}: {text}." for name, text in _MEANINGS.items() if name in table["quantity"]]
    estimates = Section("Estimates", [Table.of(table.drop("n_variants"), note), Items(key), chart])
    return page_files(
        f"LD score regression of {joined(traits)}", [warning_box(warnings), estimates]
    )


def regression_chart(table: pl.DataFrame, traits: Sequence[str], sets: DataSets) -> Chart:
    caption = (
        f"Means within {_BINS} equal groups of variants, and the fitted line. Polygenic effects "
        "give the slope; confounding and sample overlap raise the whole line."
    )
    return Chart("regression", "Regression", caption, partial(_plot, table, traits, sets))


@style.styled
def _plot(table: pl.DataFrame, traits: Sequence[str], sets: DataSets) -> Figure:
    columns = sets.columns
    lines = [(k, k, trait, "h2", "intercept") for k, trait in zip("xy", traits, strict=False)]
    if len(traits) == 2:
        lines.append(("x", "y", " and ".join(traits), "genetic_covariance", "cross_intercept"))
    groups = np.array_split(columns["ld_score"].argsort(), _BINS)
    score = np.array([columns["ld_score"][group].mean() for group in groups])
    figure, panels = style.panels(len(lines), 3, 2.8, 0.7)
    for axes, (a, b, trait, *names) in zip(panels, lines, strict=True):
        product = columns[f"b{a}"] / columns[f"s{a}"] * columns[f"b{b}"] / columns[f"s{b}"]
        n = np.sqrt(columns[f"n{a}"] * columns[f"n{b}"]).mean()
        own = table.filter(trait=trait).fill_null(np.nan)
        total, intercept = (own.filter(quantity=name)["estimate"][0] for name in names)
        style.points(axes, score, [product[group].mean() for group in groups])
        ends = np.array([0, score.max()])
        axes.plot(
            ends, intercept + total * n * ends / sets.constants["common"], color=style.VERMILION
        )
        axes.set(title=style.plain(trait, 26), xlabel="LD score")
        axes.set_ylabel("Mean χ²" if a == b else "Mean product of z-scores")
    return figure
