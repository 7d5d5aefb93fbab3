"""The results of an LD score regression, and their report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from mendelax.runtime.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mendelax.report.page import Page

_MEANINGS = {
    "h2": "the share of variance that common variants explain, on the observed scale",
    "h2_liability": "the same on the liability scale",
    "intercept": "above 1 with confounding, such as stratification; its p-value tests 1",
    "attenuation": "the share of the inflation of χ² that the intercept accounts for",
    "rg": "the correlation of the two traits' genetic effects, which is no proof of causation",
    "cross_intercept": "differs from 0 if the samples overlap and the traits are correlated",
    "overlap": "the correlation of the two studies' errors, as mr --overlap takes it",
}


@dataclass(frozen=True, eq=False)
class RegressionLine:
    """One regression, as it is drawn.

    Attributes:
        title: Its trait or traits.
        points: The mean `ld_score` and `product` of z-scores in equal groups of variants.
        intercept, slope: Of the fitted line.
    """

    title: str
    points: pl.DataFrame
    intercept: float
    slope: float


@dataclass(frozen=True, eq=False, repr=False)
class LdscResult(Result):
    """What `ldsc` returns. `plot()` draws each regression.

    Attributes:
        table: A row per quantity and trait: what the command prints.
        traits: The names of the one or two traits.
        statistics: The estimator's own results, on the observed scale.
        liability_factors: For each trait with a prevalence, what converts its heritability.
        lines: Each trait's regression, and then that of the pair.
    """

    table: pl.DataFrame
    traits: tuple[str, ...]
    statistics: dict[str, float]
    liability_factors: tuple[float | None, ...]
    lines: tuple[RegressionLine, ...]

    def page(self) -> "Page":
        from mendelax.report import style
        from mendelax.report.page import Chart, Items, Page, Section, Table
        from mendelax.report.words import counted, joined

        table = self.table
        variants = counted(table["n_variants"][0], "variant")
        note = f"From {variants}. Standard errors are from a jackknife over 200 blocks."
        key = [f"{name}: {text}." for name, text in _MEANINGS.items() if name in table["quantity"]]
        caption = (
            f"Means within {len(self.lines[0].points)} equal groups of variants, and the fitted "
            "line. Polygenic effects give the slope; confounding and sample overlap raise the "
            "whole line."
        )
        chart = Chart("regression", "Regression", caption, style.styled(self._plot))
        blocks = (Table.of(table.drop("n_variants"), note), Items(key), chart)
        return Page(f"LD score regression of {joined(self.traits)}", [Section("Estimates", blocks)])

    def _plot(self) -> "Figure":
        from mendelax.report import style

        figure, grid = style.panels(len(self.lines), 3, 2.8, 0.7)
        for number, (axes, line) in enumerate(zip(grid, self.lines, strict=True)):
            score, product = line.points["ld_score"], line.points["product"]
            style.points(axes, score, product)
            ends = [0, score[-1]]
            axes.plot(ends, [line.intercept + line.slope * x for x in ends], color=style.VERMILION)
            axes.set(title=style.plain(line.title, 26), xlabel="LD score")
            axes.set_ylabel("Mean χ²" if number < len(self.traits) else "Mean product of z-scores")
        return figure
