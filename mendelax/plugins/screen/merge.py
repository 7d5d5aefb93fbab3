"""From a screen's stored chunks to its one table, which takes q-values over all the pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl
from jaxtyping import Int

from mendelax.findings import OK, Finding, doubt
from mendelax.io.gwas.background import IMPRECISE_OVERLAP
from mendelax.io.on_disk import FramesOnDisk, in_chunks
from mendelax.plugins.screen.colocalisation import COLOCALISED_COLUMNS
from mendelax.plugins.screen.fits import CAN_BE_FITTED, RESULT_COLUMNS
from mendelax.plugins.screen.outcomes import PAIR_STAGE
from mendelax.plugins.screen.traits import ScreenTrait, traits_in
from mendelax.runtime.store import Store, Tables

MOST_IN_MEMORY = 1 << 20
# The leading bits of a positive float rise with it. These give 256 steps to each power of two.
_DROPPED_BITS = 44
_STEPS = (int(np.float64(1).view(np.int64)) >> _DROPPED_BITS) + 1
_FIRST_COLUMNS = (
    *("exposure", "outcome", "method", "n_variants", "estimate", "se", "lower", "upper"),
    *("p_value", "ess", "status", "q_value", "sampler", "note", "top_variant"),
)


class Merge:
    """Puts the stored chunks and the follow-up together. It holds few chunks of pairs at a time.

    Args:
        store: It has every chunk of the stage that fits all pairs.
        chunks: How many those are.
        pairs: How many there are in all, whether or not they could be fitted.
        selective: The methods that are run only on the pairs that pass.
    """

    def __init__(self, store: Store, chunks: int, pairs: int, selective: Collection[str]) -> None:
        self.store, self.chunks, self.pairs = store, chunks, pairs
        self._selective = selective
        self._later: dict[str, list[FramesOnDisk]] = defaultdict(list)
        self._later_flags = Counter[tuple[str, str, str]]()
        self._columns = dict(RESULT_COLUMNS)
        self._q_values: dict[str, FramesOnDisk] = {}

    def passing(self, method: str, fdr: float) -> Iterator[pl.DataFrame]:
        """The pairs that pass by this method, with their instruments and their `chunk`."""
        for chunk in range(self.chunks):
            passed = self._q(method, chunk).filter(pl.col("q_value") <= fdr)
            if len(passed):
                pairs = self._stored(chunk, "instruments")
                yield pairs.join(passed["chunk", "pair"], on="pair", maintain_order="left")

    def usable(self) -> Iterator[pl.DataFrame]:
        """The pairs that have instruments, with their `chunk`."""
        for chunk in range(self.chunks):
            yield self._stored(chunk, "pairs").filter(CAN_BE_FITTED).with_columns(chunk=chunk)

    def instruments(self) -> Iterator[pl.DataFrame]:
        """The pairs whose instruments were kept."""
        return self.store.each(PAIR_STAGE, self.chunks, "instruments")

    def outcomes(self, chunk: int) -> list[ScreenTrait]:
        return traits_in(self._stored(chunk, "outcomes"))

    def add(self, done: Iterable[Tables]) -> None:
        """Keep the tables of one stage of the follow-up."""
        by_chunk: dict[str, FramesOnDisk] = defaultdict(FramesOnDisk)
        for tables in done:
            for name, table in tables.items():
                if name == "flags":
                    self._later_flags += _flag_counts(table)
                else:
                    by_chunk[name].put_by(table, pl.col("chunk"))
        for name, frames in by_chunk.items():
            self._later[name].append(frames)

    def tables(
        self, methods: Sequence[str], passed_over: str, more: Sequence[str]
    ) -> Callable[[int], pl.DataFrame]:
        """A function that gives a chunk's row for every pair and method, on any thread.

        All chunks get the same columns.

        Args:
            methods: In the order of a pair's rows.
            passed_over: Why a method was not run on a pair that has instruments.
            more: Which of the columns `cis`, `h3` and `h4` to give.
        """
        # Taking the q-values also meets every column that any chunk has.
        for method in methods:
            self._q(method, 0)
        blank, names = pl.DataFrame(schema=self._columns), pl.DataFrame({"method": methods})
        further = [*more, *(name for name in blank.columns if name not in RESULT_COLUMNS)]
        further += ["overlap"] if self.overlap_counts["estimated"] else []

        def table(chunk: int) -> pl.DataFrame:
            results = self._with_later(chunk, "results")
            results = pl.concat([blank, results], how="diagonal_relaxed")
            q = pl.concat(self._q(m, chunk).with_columns(method=pl.lit(m)) for m in methods)
            pairs = self._stored(chunk, "pairs")
            pairs = self._with_colocalisation(pairs, chunk) if "h4" in more else pairs
            rows = pairs.join(names, how="cross", maintain_order="left_right")
            for found in (results.rename({"n_variants": "fitted"}), q.drop("chunk")):
                rows = rows.join(found, on=["pair", "method"], how="left", maintain_order="left")
            tested = CAN_BE_FITTED & pl.col("method").is_in(list(self._selective))
            not_run = "not run: " + pl.col("fault").fill_null(passed_over)
            rows = rows.with_columns(
                pl.col("q_value").fill_null(pl.when(tested).then(1.0)),
                n_variants=pl.coalesce("fitted", "n_variants"),
                status=pl.coalesce(_status_with_doubts(), not_run),
            )
            return rows.select(*_FIRST_COLUMNS, *dict.fromkeys(further))

        return table

    def pair_findings(self) -> Iterator[pl.DataFrame]:
        """Those that concern single pairs, chunk by chunk, with each `exposure` and `outcome`."""
        for chunk in range(self.chunks):
            if len(findings := self._with_later(chunk, "findings")):
                names = self._stored(chunk, "pairs")["pair", "exposure", "outcome"]
                yield names.join(findings, on="pair", maintain_order="left_right").drop("pair")

    def flags(self) -> list[Finding]:
        """A doubt for each flag that some method has in its statuses."""
        counts = Counter[tuple[str, str, str]]()
        for chunk in range(self.chunks):
            counts += _flag_counts(self._stored(chunk, "flags"))
        return [
            doubt(code, message, f"{method}, {count:,} of {self.pairs:,} pairs")
            for (method, code, message), count in (counts + self._later_flags).items()
        ]

    @cached_property
    def overlap_counts(self) -> Counter[str]:
        """How many pairs were `fitted`, and for how many an overlap was `estimated` and so on."""
        counts = Counter[str]()
        for pairs in self.usable():
            own = pairs.select(
                fitted=pl.len(),
                estimated=pl.col("overlap").count(),
                evident=(pl.col("overlap") != 0).sum(),
                imprecise=(pl.col("overlap_se") > IMPRECISE_OVERLAP).sum(),
            )
            counts.update(own.row(0, named=True))
        return counts

    def _stored(self, chunk: int, name: str) -> pl.DataFrame:
        return self.store.get(PAIR_STAGE, chunk, name)[name]

    def _with_later(self, chunk: int, name: str) -> pl.DataFrame:
        later = [each[chunk].drop("chunk") for each in self._later[name] if chunk in each]
        return pl.concat([self._stored(chunk, name), *later], how="diagonal_relaxed")

    def _with_colocalisation(self, pairs: pl.DataFrame, chunk: int) -> pl.DataFrame:
        found = [each[chunk] for each in self._later["colocalised"] if chunk in each]
        own = pl.concat([pl.DataFrame(schema=COLOCALISED_COLUMNS), *found])

        def both(column: str, separator: str) -> pl.Expr:
            texts = pl.concat_str(column, f"coloc_{column}", separator=separator, ignore_nulls=True)
            return texts.replace("", None)

        pairs = pairs.join(own, on="pair", how="left", maintain_order="left")
        return pairs.with_columns(both("doubts", "; "), both("note", " "))

    def _results(self, chunk: int) -> pl.DataFrame:
        results = self._with_later(chunk, "results")
        self._columns |= results.schema
        return results

    def _p_values(self, method: str) -> Iterator[pl.DataFrame]:
        for chunk in range(self.chunks):
            rows = self._results(chunk)["pair", "method", "p_value"].filter(method=method)
            yield rows.select("pair", "p_value", chunk=chunk)

    def _q(self, method: str, chunk: int) -> pl.DataFrame:
        if method not in self._q_values:
            # A pair that was passed over counts as p = 1, since it was chosen by the same data.
            tests = self.overlap_counts["fitted"] if method in self._selective else 0
            # They are gone through twice, and cost far less to read apart from the other results.
            p_values = FramesOnDisk.of(self._p_values(method))
            self._q_values[method] = q_values(p_values.__iter__, tests)
        if chunk in self._q_values[method]:
            return self._q_values[method][chunk]
        return pl.DataFrame(schema={"pair": pl.UInt32, "chunk": pl.Int32, "q_value": pl.Float64})


def _status_with_doubts() -> pl.Expr:
    """The doubts about a pair's inputs come first, unless the fit gave no estimate."""
    status, doubts = pl.col("status"), pl.col("doubts")
    return (
        pl.when(doubts.is_null() | status.str.contains(doubts, literal=True))
        .then(status)
        .when(status == OK)
        .then(doubts)
        .when(pl.col("estimate").is_null())
        .then(status + "; " + doubts)
        .otherwise(doubts + "; " + status)
    )


def _flag_counts(flags: pl.DataFrame) -> Counter[tuple[str, str, str]]:
    rows = flags["method", "code", "message", "fits"].rows()
    return Counter({(method, code, message): fits for method, code, message, fits in rows})


def q_values(p_values: Callable[[], Iterable[pl.DataFrame]], tests: int) -> FramesOnDisk:
    """Benjamini and Hochberg's q-values for any number of tests, in bounded memory.

    The p-values are dealt into ranges that fit in memory, which are then taken from the top.

    Args:
        p_values: Gives the same frames each time. Rows with no p-value are left out.
        tests: How many there are at least. Any that are not given count as p = 1.

    Returns:
        The rows with `q_value` in place of `p_value`, in the groups that their `chunk` numbers.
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
    tests = max(tests, highest_rank)
    for number in np.unique(ranges[counts > 0])[::-1].tolist():
        rows = dealt[number].sort("p_value", descending=True)
        ranks = highest_rank - np.arange(len(rows))
        q = np.minimum(np.minimum.accumulate(rows["p_value"].to_numpy() * tests / ranks), least)
        found.put_by(rows.drop("p_value").with_columns(q_value=q), pl.col("chunk"))
        highest_rank, least = highest_rank - len(rows), q[-1]
    return found


def _step(rows: pl.DataFrame) -> Int[np.ndarray, " row"]:
    return np.abs(rows["p_value"].to_numpy()).clip(max=1).view(np.int64) >> _DROPPED_BITS
