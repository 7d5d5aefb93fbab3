"""Benjamini and Hochberg's q-values for any number of tests, in bounded memory."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from mendelax.io.on_disk import FramesOnDisk, in_chunks

MOST_IN_MEMORY = 1 << 20
# The leading bits of a positive float rise with it. These give 256 steps to each power of two.
_DROPPED_BITS = 44
_STEPS = (int(np.float64(1).view(np.int64)) >> _DROPPED_BITS) + 1


def q_values(p_values: Callable[[], Iterable[pl.DataFrame]], tests: int) -> FramesOnDisk:
    """The rows with `q_value` in place of `p_value`, on the shelf that their `chunk` numbers.

    The p-values are dealt into ranges that fit in memory, which are then taken from the top.

    Args:
        p_values: Gives the same frames each time. Rows with no p-value are left out.
        tests: How many there are in all. Those that are not given count as p = 1.
    """

    def given() -> Iterable[pl.DataFrame]:
        known = (rows.filter(pl.col("p_value").is_not_nan()) for rows in p_values())
        return in_chunks(known, MOST_IN_MEMORY)

    counts = np.zeros(_STEPS, int)
    for rows in given():
        counts += np.bincount(_step(rows), minlength=_STEPS)
    ranges, dealt, found = np.cumsum(counts) // MOST_IN_MEMORY, FramesOnDisk(), FramesOnDisk()
    for rows in given():
        dealt.put_by(rows, pl.lit(ranges[_step(rows)]))
    highest_rank, least = int(counts.sum()), 1.0
    for number in np.unique(ranges[counts > 0])[::-1].tolist():
        rows = dealt[number].sort("p_value", descending=True)
        ranks = highest_rank - np.arange(len(rows))
        q = np.minimum(np.minimum.accumulate(rows["p_value"].to_numpy() * tests / ranks), least)
        found.put_by(rows.drop("p_value").with_columns(q_value=q), pl.col("chunk"))
        highest_rank, least = highest_rank - len(rows), q[-1]
    return found


def _step(rows: pl.DataFrame) -> np.ndarray:
    return np.abs(rows["p_value"].to_numpy()).clip(max=1).view(np.int64) >> _DROPPED_BITS
