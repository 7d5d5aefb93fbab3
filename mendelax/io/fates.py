"""What can become of a candidate variant. A null fate means that it is still in the running."""

from collections.abc import Sequence
from typing import Any, TypeVar

import polars as pl

UNUSABLE = "unusable row"
NOT_LIFTED = "could not be lifted"
DUPLICATE = "conflicting duplicate"
FILTERED = "failed a quality filter"
NOT_IN_EXPOSURE = "not in every exposure"
NOT_IN_PANEL = "not in the LD panel"
CLUMPED = "clumped"
PRUNED = "pruned by distance"
ABSENT = "not in the outcome"
MISMATCHED = "alleles do not match"
AMBIGUOUS = "strand is ambiguous"
EXCLUDED = "excluded by the user"
STEIGER = "dropped by Steiger filtering"
KEPT = "kept"
PROXIED = "kept through a proxy"

DROPPED = (
    *(UNUSABLE, NOT_LIFTED, DUPLICATE, FILTERED, NOT_IN_EXPOSURE, NOT_IN_PANEL),
    *(CLUMPED, PRUNED, ABSENT, MISMATCHED, AMBIGUOUS, EXCLUDED, STEIGER),
)
ALIVE = pl.col("fate").is_null()
UNDECIDED = [pl.lit(None, pl.String).alias(name) for name in ("fate", "reason")]

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
Rule = tuple[pl.Expr, str | pl.Expr, str | pl.Expr]


def undecided(rows: Frame) -> Frame:
    return rows.with_columns(UNDECIDED)


def with_fate(rows: Frame, condition: pl.Expr, fate: str | pl.Expr, reason: str | pl.Expr) -> Frame:
    """Settle the rows that meet a condition, unless something settled them earlier."""
    return rows.with_columns(settling([(condition, fate, reason)]))


def settling(rules: Sequence[Rule]) -> list[pl.Expr]:
    """The `fate` and `reason` of the first rule that holds, for rows that have none yet."""
    return first_fate([(~ALIVE, pl.col("fate"), pl.col("reason")), *rules])


def first_fate(rules: Sequence[Rule]) -> list[pl.Expr]:
    """The `fate` and `reason` of the first rule that holds. Where none does, they stay."""

    def column(name: str, part: int) -> pl.Expr:
        chain: Any = pl
        for rule in rules:
            text = rule[part]
            chain = chain.when(rule[0]).then(pl.lit(text) if isinstance(text, str) else text)
        return chain.otherwise(name).alias(name)

    return [column("fate", 1), column("reason", 2)]
