"""The section on simulated data like the user's own."""

from typing import Any

import polars as pl

from mendelax.plugins.simulate.columns import varying_columns
from mendelax.plugins.simulate.page import RATES, metric_charts
from mendelax.report.page import Block, Section, Table
from mendelax.report.words import counted


def calibration_section(table: pl.DataFrame) -> Section:
    """The report's section on a study of data like the user's, from that study's `table`."""
    return Section("The methods on data like yours", _blocks(table))


def _blocks(table: pl.DataFrame) -> list[Block]:
    replicates = table["replicates"][0]
    about = (
        "Your exposure effects and standard errors were kept, and new outcome effects were drawn, "
        "with no causal effect and with the estimated one. Each kind of pleiotropy is sized to "
        "match your heterogeneity. Balanced: every variant has a direct effect, centred on zero. "
        "Directional: some have one that mimics the estimated effect. Factor: some share a slope "
        "of their own. Your data cannot say which kind is at work, so prefer a method that holds "
        "under all of them."
    )
    note = (
        "A method that holds has 0.05 false positives and 0.95 coverage. Coverage and power are at "
        f"the estimated effect. With {counted(replicates, 'replicate')}, the Monte Carlo error is "
        f"{(0.05 * 0.95 / replicates) ** 0.5:.3f} at those values, and {0.5 / replicates**0.5:.3f} "
        "at most."
    )
    if "coverage" not in table:
        return ["No method gave an estimate on the simulated data."]
    rates = Table(_rates(table), note, heading="method", numeric=RATES)
    return [about, *metric_charts(table, RATES), rates]


def _rates(table: pl.DataFrame) -> list[dict[str, Any]]:
    """A row per method and kind of pleiotropy, with the null beside the effect."""
    keys = [name for name in varying_columns(table) if name not in ("theta", "target", "exposure")]
    keys = list(dict.fromkeys(["method", *["exposure"] * ("target" in table), "pleiotropy", *keys]))
    null, effect = (table.filter((pl.col("theta") == 0) == each) for each in (True, False))
    joined = (
        table.group_by(keys, maintain_order=True)
        .agg(pl.col("failed", "flagged").sum())
        .join(null.select(*keys, "false_positive_rate"), keys, "left", maintain_order="left")
        .join(
            effect.select(*keys, "theta", "coverage", "power"), keys, "left", maintain_order="left"
        )
        .sort(
            pl.col("method").cast(pl.Enum(table["method"].unique(maintain_order=True))),
            maintain_order=True,
        )
    )
    columns = [*keys, "theta", *RATES, "failed", "flagged"]
    return [
        row | {name: None if row[name] is None else f"{row[name]:.2f}" for name in RATES}
        for row in joined.select(columns).to_dicts()
    ]
