"""The report of a screen. Its size does not grow with the number of pairs."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from mendelax.plugins.screen.overview import Overview
from mendelax.plugins.screen.plots import heat_map, volcano_plot
from mendelax.report.page import Block, Chart, Items, Section, Table, page_files, warning_box
from mendelax.report.words import counted, interval, p_value

_MOST_PAIRS_LISTED = 25


def screen_files(
    overview: Overview,
    traits: pl.DataFrame,
    problems: pl.DataFrame,
    warnings: Sequence[str],
    remarks: Sequence[str],
) -> dict[str, str]:
    """`report.html` and its figures, by relative path. `problems` need only be the first."""
    sizes = [counted(len(traits.filter(side=side)), side) for side in ("exposure", "outcome")]
    summary = (
        f"{sizes[0]} against {sizes[1]}. Each method's q-values are Benjamini and Hochberg's over "
        "all pairs, and a pair that it did not fit counts as p = 1. A screen finds candidates: "
        "run mr on a pair for its diagnostics, and coloc if its instruments lie in one region."
    )
    counts = overview.counts.rename({"significant": f"q ≤ {overview.fdr:g}"})
    listed = Table(problems.head(100).drop("file").to_dicts(), "All are in problems.tsv.")
    blocks: list[Block] = [
        warning_box(warnings),
        Section("Summary", [summary, Table.of(counts), *charts(overview)]),
        Section("Top pairs", [_top(overview)]),
        Section("Without a result", [listed]),
        Section("How the files were read", [_readings(traits), Items(remarks)]),
    ]
    return page_files(f"Screen: {' against '.join(sizes)}", blocks)


def charts(overview: Overview) -> list[Chart]:
    if overview.cloud.is_empty():
        return []
    method = overview.methods[0]
    volcano = (
        f"Every pair, by {method}. Estimates are in each pair's own units, so their sizes can be "
        "compared only where the traits' units are alike."
    )
    heat = (
        f"The exposures and outcomes of the top pairs, by {method}. A dot marks q ≤ "
        f"{overview.fdr:g}, and grey a pair with no estimate."
    )
    return [
        Chart("volcano", "Volcano plot", volcano, partial(volcano_plot, overview)),
        Chart("heat-map", "Heat map", heat, partial(heat_map, overview)),
    ]


def _top(overview: Overview) -> Table:
    rows = []
    for row in overview.top(_MOST_PAIRS_LISTED).drop_nulls("estimate").iter_rows(named=True):
        numbers = {name: float("nan") if value is None else value for name, value in row.items()}
        estimate, ends = interval(numbers["estimate"], numbers["lower"], numbers["upper"])
        pair = f"{row['exposure']} → {row['outcome']}"
        rows.append(
            {"pair": f"{pair}. {row['note']}" if row["note"] else pair, "method": row["method"]}
            | {"variants": row["n_variants"], "estimate": estimate, "95% interval": ends}
            | {"p": p_value(numbers["p_value"]), "q": p_value(row["q_value"])}
            | {"status": row["status"]}
        )
    note = f"By {overview.methods[0]}'s p-value. All pairs are in results.tsv."
    return Table(rows, note, numeric=("estimate", "95% interval", "p", "q"), heading="pair")


def _readings(traits: pl.DataFrame) -> Table:
    ways = traits.drop_nulls("format").rename({"effect_allele": "effect allele"})
    kinds = ways.group_by("side", "format", "effect allele", "scale", "build", maintain_order=True)
    return Table.of(kinds.len("traits"), "Check each effect allele. traits.tsv has every trait.")
