"""The `doubts` column of variants.tsv, by which a run's doubts reach any run from that table."""

from collections.abc import Iterable, Sequence
from typing import cast

import polars as pl

from mendelax.findings import OK, Finding, doubt, with_doubt
from mendelax.genetics.instruments import Instruments, Pairs
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows
from mendelax.io.wide_columns import is_known
from mendelax.options import TableSource

# A finding, after the position of the one pair that it concerns.
Trouble = tuple[int, Finding]
_FIRST_EXPOSURE = pl.col(r"^exposure1?$")


def with_doubts(
    variants: pl.DataFrame, pairs: Pairs, general: Sequence[Finding], own: Iterable[Trouble]
) -> pl.DataFrame:
    """Put the doubts about each pair beside its instruments. Without any, there is no column.

    Args:
        variants: Every candidate's fate.
        pairs: The instruments among them.
        general: Doubts that apply to each pair with their traits.
        own: Findings about single pairs.
    """
    traits = [(*x, y) for x, y in zip(pairs.exposures, pairs.outcomes, strict=True)]
    found = [(k, one) for k, names in enumerate(traits) for one in general if one.applies_to(names)]
    said: dict[int, str] = {}
    for pair, finding in (*found, *own):
        if finding.severity == "doubt" and pairs.sizes[pair]:
            said[pair] = with_doubt(said.get(pair, OK), finding.message)
    if not said:
        return variants
    texts = [
        pl.when("mr_keep", traits[pair][0] == _FIRST_EXPOSURE, outcome=traits[pair][-1]).then(
            pl.lit(text)
        )
        for pair, text in said.items()
    ]
    return variants.with_columns(doubts=pl.coalesce(texts))


def saved_doubts(
    source: TableSource | Instruments | Sequence[Instruments] | Pairs, pairs: Pairs
) -> list[Trouble]:
    """What `with_doubts` put in a table, for the `pairs` read from it. Arrays carry none."""
    if isinstance(source, Instruments | Pairs | list | tuple):
        return []
    needed = {"outcome", "fate", "doubts"}
    table = open_table(cast(TableSource, source), is_known)
    if not needed <= set(table.names):
        return []
    rows = all_rows(table).select(_FIRST_EXPOSURE, "outcome", "doubts").cast(pl.String)
    rows = rows.filter(~pl.col("doubts").is_in(["", "NA"])).unique(maintain_order=True)
    said = {(row[0], row[-2]): row[-1] for row in rows.rows()}
    return [
        (pair, doubt("earlier-doubt", f"{said[names]}."))
        for pair, names in enumerate(zip(pairs.exposures[:, 0], pairs.outcomes, strict=True))
        if names in said
    ]
