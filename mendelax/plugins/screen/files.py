"""What a finished screen leaves in its folder."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from mendelax.findings import Findings
from mendelax.io.selection.studies import CHECK_ALLELES
from mendelax.io.tsv import write_tsv
from mendelax.kernel.files import Content, write_whole
from mendelax.kernel.threads import ahead
from mendelax.plugins.screen.instruments import Exposures
from mendelax.plugins.screen.merging import Merge
from mendelax.plugins.screen.outcomes import PAIRING
from mendelax.plugins.screen.result import PARTS, ScreenResult
from mendelax.plugins.screen.sources import Source
from mendelax.report.words import counted
from mendelax.runtime.tabular import tsv_files

WRITES = ("problems.tsv", "traits.tsv", "instruments.tsv", f"{PARTS}/part-00000.parquet")
_PROBLEMS = ("exposure", "outcome", "file", "problem")
_MOST_TOLD = 5
_MOST_LISTED = 200


@dataclass(frozen=True, eq=False)
class Files:
    """`sources` are those of the exposures, and of the outcomes."""

    merge: Merge
    exposures: Exposures
    sources: tuple[Sequence[Source], Sequence[Source]]
    notes: Findings

    def all(self, result: ScreenResult, not_run: str) -> dict[str, Content]:
        """The report is drawn from the Parquet files, so they are made first, among the chunks."""
        from mendelax.plugins.screen.page import screen_files

        names = [f"{PARTS}/part-{number:05}.parquet" for number in range(self.merge.chunks)]
        drafted = replace(result, folder=self.merge.store.path, parts=tuple(names))
        tables = zip(names, self.merge.tables(result.methods, not_run), strict=True)
        list(
            ahead(
                lambda each: write_whole(drafted.folder / each[0], each[1].write_parquet), tables, 1
            )
        )
        traits = self._traits()
        self._warn(traits, drafted)
        some = pl.concat(rows.head(_MOST_LISTED) for rows in _until(self._problems(traits)))
        parts = [drafted.folder / name for name in names]
        return {
            "results.tsv": partial(
                write_tsv,
                (pl.read_parquet(each, glob=False, hive_partitioning=False) for each in parts),
            ),
            **{name: part.replace for name, part in zip(names, parts, strict=True)},
            "problems.tsv": partial(write_tsv, self._problems(traits)),
            **tsv_files(traits=traits.drop("problem"), instruments=self._instruments()),
            **screen_files(drafted.overview, traits, some, self.notes.warnings, self.notes.remarks),
        }

    def _traits(self) -> pl.DataFrame:
        counts = self.exposures.rows["source"].value_counts(name="instruments")
        exposures = self.exposures.traits.with_columns(
            source=pl.int_range(pl.len(), dtype=pl.Int32)
        )
        exposures = exposures.join(counts, on="source", how="left", maintain_order="left")
        outcomes = pl.concat(self.merge.store.each(PAIRING, self.merge.chunks, "outcomes"))
        sides = (exposures.with_columns(pl.col("instruments").fill_null(0)), outcomes)
        both = pl.concat(
            (
                traits.with_columns(
                    side=pl.lit(sources[0].hints.side),
                    file=pl.Series([s.path and str(s.path) for s in sources], dtype=pl.String)[
                        traits["file"]
                    ],
                )
                for traits, sources in zip(sides, self.sources, strict=True)
            ),
            how="diagonal",
        )
        about = ("format", "effect_allele", "scale", "build", "rows_read", "instruments")
        return both.select("side", pl.col("name").alias("trait"), "file", *about, "note", "problem")

    def _instruments(self) -> pl.DataFrame:
        rows = self.exposures.rows
        return rows.select(
            self.exposures.traits["name"][rows["source"]].alias("exposure"),
            *("variant", "chromosome", "position", "effect_allele", "other_allele", "eaf"),
            **{name: f"{name}_0" for name in ("beta", "se", "n")},
            neg_log10_p="log_p",
        )

    def _problems(self, traits: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A trait that failed is listed once, not once for each of its pairs."""
        sides = {side: pl.when(side=side).then("trait") for side in _PROBLEMS[:2]}
        yield traits.drop_nulls("problem").with_columns(**sides).select(_PROBLEMS)
        for pairs in self.merge.store.each(PAIRING, self.merge.chunks, "pairs"):
            own = pairs.drop_nulls("problem").with_columns(file=pl.lit(None, pl.String))
            yield own.select(_PROBLEMS)

    def _warn(self, traits: pl.DataFrame, result: ScreenResult) -> None:
        for side, own in traits.drop_nulls("problem").partition_by("side", as_dict=True).items():
            told = " ".join(own["problem"][:_MOST_TOLD])
            self.notes.warn(f"{counted(len(own), side[0])} gave no result. {told}")
        for note, count in Counter(traits["note"].drop_nulls()).most_common(_MOST_TOLD):
            self.notes.warn(note if count == 1 else f"For {count:,} traits: {note}")
        if traits["note"].drop_nulls().n_unique() > _MOST_TOLD:
            self.notes.warn("Other traits have notes too; see traits.tsv.")
        noted = result.lazy().filter(pl.col("note").is_not_null(), method=result.methods[0])
        grave = pl.col("note").str.contains(CHECK_ALLELES, literal=True)
        kinds = (
            noted.group_by(grave=grave).agg(pl.len(), pl.min("note")).collect(engine="streaming")
        )
        for _, count, note in kinds.sort("grave", descending=True).rows():
            self.notes.warn(
                f"The column `note` has a doubt on {counted(count, 'pair')}, such as: {note}"
            )


def _until(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The first frames, until they hold enough rows for the report."""
    count = 0
    for frame in frames:
        yield frame
        if (count := count + len(frame)) >= _MOST_LISTED:
            return
