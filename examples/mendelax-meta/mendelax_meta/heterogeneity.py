"""A command with its own options, findings, table and report."""

from dataclasses import dataclass

import polars as pl
from matplotlib.figure import Figure
from scipy.stats import chi2

import mendelax as mx


class HeterogeneityOptions(mx.RunOptions):
    table: mx.TableSource = mx.argument(
        "a row per variant and cohort, with beta and se", metavar="TABLE", role="input"
    )
    level: float = mx.option(
        "the p-value below which a variant is flagged", default=0.01, between=(0, 1), metavar="P"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Heterogeneity(mx.Result):
    """A row per variant, with its pooled effect and Cochran's Q."""

    table: pl.DataFrame

    def page(self):
        chart = mx.Chart("i2", "I² by variant", "The share of variation beyond chance.", self.draw)
        return mx.Page("Heterogeneity between cohorts", [mx.Table.of(self.table), chart])

    def draw(self):
        figure = Figure(figsize=(6, 3), layout="constrained")
        axes = figure.subplots()
        axes.bar(self.table["variant"], self.table["i2"])
        axes.set(ylabel="I²", ylim=(0, 1))
        return figure


@mx.command(HeterogeneityOptions)
def heterogeneity(options: HeterogeneityOptions, run: mx.Run) -> Heterogeneity:
    """Test whether cohorts agree on each variant's effect."""
    rows = mx.read_columns(options.table, text=["variant"], numeric=["beta", "se"])
    usable = rows.filter(pl.col("beta").is_finite(), pl.col("se").is_finite(), pl.col("se") > 0)
    if dropped := len(rows) - len(usable):
        run.findings.add(mx.note("rows-dropped", f"Dropped {dropped} rows with no beta or se."))

    weight = pl.col("se") ** -2
    pooled = (weight * pl.col("beta")).sum() / weight.sum()
    table = usable.group_by("variant", maintain_order=True).agg(
        cohorts=pl.len(), estimate=pooled, q=(weight * (pl.col("beta") - pooled) ** 2).sum()
    )
    freedom = table["cohorts"] - 1
    p_value = pl.Series(chi2.sf(table["q"], freedom), nan_to_null=True)
    table = table.with_columns(i2=(1 - freedom / table["q"]).clip(0).fill_nan(0), p_value=p_value)

    message = "the cohorts disagree, so the pooled effect describes none of them"
    flagged = pl.col("p_value") < options.level
    for variant in table.filter(flagged)["variant"]:
        run.findings.add_flagged(mx.doubt("cohorts-disagree", message, concerns=variant))
    status = pl.when(flagged).then(pl.lit(message)).otherwise(pl.lit("ok"))
    return Heterogeneity(table.with_columns(status=status))
