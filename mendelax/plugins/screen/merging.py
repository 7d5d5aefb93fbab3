"""From a screen's stored chunks to its one table: what needs all the pairs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

from mendelax.io.on_disk import FramesOnDisk
from mendelax.plugins.screen.fits import RESULTS, SOUND
from mendelax.plugins.screen.outcomes import PAIRING
from mendelax.plugins.screen.q_values import q_values
from mendelax.runtime.store import Store, Tables

_FIRST = ("exposure", "outcome", "method", "n_variants", "estimate", "se", "lower", "upper")
_FIRST_COLUMNS = (*_FIRST, "p_value", "ess", "status", "q_value", "sampler", "note")


@dataclass(eq=False)
class Merge:
    """Holds one chunk of pairs at a time.

    Attributes:
        pairs: How many there are in all, whether or not they could be fitted.
        later: The results of the follow-up, by chunk.
    """

    store: Store
    chunks: int
    pairs: int
    later: list[FramesOnDisk] = field(default_factory=list)
    _schema: dict[str, Any] = field(default_factory=lambda: dict(RESULTS))
    _q_values: dict[str, FramesOnDisk] = field(default_factory=dict)

    def passing(self, method: str, fdr: float) -> Iterator[pl.DataFrame]:
        """The pairs that pass by this method, with their instruments and their `chunk`."""
        for chunk in range(self.chunks):
            passed = self._q(method, chunk).filter(pl.col("q_value") <= fdr)
            if len(passed):
                pairs = self.store.get(PAIRING, chunk, "instruments")["instruments"]
                yield pairs.join(passed["chunk", "pair"], on="pair", maintain_order="left")

    def sound(self) -> Iterator[pl.DataFrame]:
        """The pairs that have instruments, with their `chunk`."""
        for chunk, pairs in enumerate(self.store.each(PAIRING, self.chunks, "pairs")):
            yield pairs.filter(SOUND).with_columns(chunk=chunk)

    def add(self, done: Iterable[Tables]) -> None:
        shelves = FramesOnDisk()
        for tables in done:
            shelves.put_by(tables["results"], pl.col("chunk"))
        self.later.append(shelves)

    def tables(self, methods: Sequence[str], not_run: str) -> Iterator[pl.DataFrame]:
        """A row for every pair and method, chunk by chunk, all with the same columns."""
        for method in methods:
            self._q(method, 0)
        blank = pl.DataFrame(schema=self._schema)
        for chunk, pairs in enumerate(self.store.each(PAIRING, self.chunks, "pairs")):
            results = pl.concat([blank, self._results(chunk)], how="diagonal_relaxed")
            q = pl.concat(
                self._q(name, chunk).with_columns(method=pl.lit(name)) for name in methods
            )
            rows = pairs.join(
                pl.DataFrame({"method": methods}), how="cross", maintain_order="left_right"
            )
            for found in (results.rename({"n_variants": "fitted"}), q.drop("chunk")):
                rows = rows.join(found, on=["pair", "method"], how="left", maintain_order="left")
            rows = rows.with_columns(
                pl.col("q_value").fill_null(1.0),
                n_variants=pl.coalesce("fitted", "n_variants"),
                status=pl.coalesce("status", "not run: " + pl.col("fault").fill_null(not_run)),
            )
            yield rows.select(*_FIRST_COLUMNS, *(n for n in self._schema if n not in RESULTS))

    def _results(self, chunk: int) -> pl.DataFrame:
        own = self.store.get(PAIRING, chunk, "results")["results"]
        later = [each[chunk].drop("chunk") for each in self.later if chunk in each]
        results = pl.concat([own, *later], how="diagonal_relaxed")
        self._schema |= results.schema
        return results

    def _p_values(self, method: str) -> Iterator[pl.DataFrame]:
        for chunk in range(self.chunks):
            rows = self._results(chunk)["pair", "method", "p_value"].filter(method=method)
            yield rows.select("pair", "p_value", chunk=chunk)

    def _q(self, method: str, chunk: int) -> pl.DataFrame:
        if method not in self._q_values:
            self._q_values[method] = q_values(partial(self._p_values, method), self.pairs)
        if chunk in self._q_values[method]:
            return self._q_values[method][chunk]
        return pl.DataFrame(schema={"pair": pl.UInt32, "chunk": pl.Int32, "q_value": pl.Float64})
