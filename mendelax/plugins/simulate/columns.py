"""The kinds of column in a simulation's table, and that table in brief."""

import polars as pl

from mendelax.findings import OK
from mendelax.kernel.design import ERROR
from mendelax.report.words import number

_COUNTS = ("method", "replicates", "failed", "flagged", "status")


def measured_columns(table: pl.DataFrame) -> list[str]:
    """The metrics: the columns that have a Monte Carlo error."""
    return [name for name in table.columns if name + ERROR in table]


def varying_columns(table: pl.DataFrame) -> list[str]:
    """The settings and labels that tell rows apart, less those that follow from earlier ones."""
    labels = [each.name for each in table if not each.dtype.is_float() and each.name not in _COUNTS]
    scored, kept = table.filter(pl.col("failed") < pl.col("replicates")), list[str]()
    for name in dict.fromkeys([*setting_columns(table), *labels]):
        # A row in which every fit failed has its settings, but no labels.
        rows = table if name in setting_columns(table) else scored
        if rows.n_unique([*kept, name]) > (rows.n_unique(kept) if kept else 1):
            kept.append(name)
    return kept


def setting_text(value: object) -> str:
    """A setting's value, rounded for people to read."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}".replace("-", "−")
    return "" if value is None else str(value)


def in_brief(table: pl.DataFrame) -> pl.DataFrame:
    """For people to read: without what all rows share, and with errors in brackets."""
    measured, varying = measured_columns(table), varying_columns(table)
    hidden = [
        name for name in (*setting_columns(table), "replicates", "exposure") if name not in varying
    ]
    # These say again what the mean and the rejection rate say.
    hidden += ["bias", "false_positive_rate", "power"] * ("mean" in table and "rejection" in table)
    hidden += ["status"] * ("status" in table and (table["status"] == OK).all())

    def with_errors(name: str) -> pl.Series:
        texts = [
            None
            if value is None
            else number(value) + (f"\u00a0({number(error, 1)})" if error else "")
            for value, error in table.select(name, name + ERROR).iter_rows()
        ]
        return pl.Series(name, texts, pl.String)

    worded = table.with_columns(map(with_errors, measured))
    return worded.drop(*hidden, *(name + ERROR for name in measured), strict=False)


def setting_columns(table: pl.DataFrame) -> list[str]:
    """The design's settings, which come first."""
    return table.columns[: table.columns.index("method")]
