"""A screen's outcomes in chunks, each of which is read, harmonised and fitted by itself."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from mendelax.io.gwas.by_trait import ByTrait
from mendelax.io.gwas.matching import IDENTITY
from mendelax.io.gwas.scans import Pass, Scan
from mendelax.io.selection.studies import with_quality_fates
from mendelax.plugins.screen.fits import PairFitter
from mendelax.plugins.screen.pairs import StoredExposures
from mendelax.plugins.screen.sources import TraitSource, distinct_names
from mendelax.plugins.screen.traits import (
    TO_JUDGE,
    ScreenTrait,
    TraitReader,
    background_of,
    missing_traits,
    trait_table,
    traits_in,
)
from mendelax.runtime.store import Tables

SPLIT_STAGE, PAIR_STAGE = "long-files", "pairs"
# With this many chunks, there are enough to share among the workers of a small cluster.
AMPLE_CHUNKS = 16
_PAIRS_PER_CHUNK = 1 << 14
_MOST_PER_CHUNK = 16
_NEEDED = (*IDENTITY, "beta", "se", "n", "caveat", "fate", "reason")


class Outcome(NamedTuple):
    """One trait: a whole source, or rows that were split from a long one.

    Attributes:
        trait: All that is known of it so far.
        source: Its file, if that has yet to be read.
        group: Otherwise, the stored chunk of its file that has its rows, and its `source` there.
    """

    trait: ScreenTrait
    source: TraitSource | None = None
    group: tuple[int, int] | None = None


class _Read(NamedTuple):
    """An outcome, its rows at the instruments, and its sample of all variants, if it has them."""

    trait: ScreenTrait
    rows: pl.DataFrame | None = None
    background: pl.DataFrame | None = None


def outcome_chunks(
    sources: Sequence[TraitSource], split: Mapping[int, pl.DataFrame], exposures: int
) -> list[list[Outcome]]:
    """Every outcome in order, with a distinct name, in the chunks that are fitted together.

    Args:
        sources: Those of the outcomes.
        split: For the position of each long source, the traits that `OutcomeTasks.split` found.
        exposures: How many there are.
    """
    outcomes: list[Outcome] = []
    for file, source in enumerate(sources):
        if source.long:
            found = zip(traits_in(split[file]), split[file]["group", "source"].rows(), strict=True)
            outcomes += [Outcome(each, group=None if each.fault else at) for each, at in found]
        else:
            outcomes.append(Outcome(ScreenTrait(file, source.name), source))
    paths = [sources[each.trait.file].path for each in outcomes]
    names = distinct_names([each.trait.name for each in outcomes], paths)
    outcomes = [
        each._replace(trait=replace(each.trait, name=name))
        for each, name in zip(outcomes, names, strict=True)
    ]
    size = _per_chunk(exposures, len(outcomes))
    return [outcomes[start : start + size] for start in range(0, len(outcomes), size)]


@dataclass(frozen=True, eq=False)
class OutcomeTasks:
    """The work on outcomes that any machine can do.

    Attributes:
        reader: Opens their files.
        exposures: With their instruments.
        fitter: Has the methods that run on every pair.
        fdr: If pairs are followed up, the q-value that they must reach.
    """

    reader: TraitReader
    exposures: StoredExposures
    fitter: PairFitter
    fdr: float | None

    def split(self, file: int, source: TraitSource) -> Tables:
        """Store a long file's rows at the instruments, a few traits together.

        Returns:
            Its `traits`, with the `group` that has each one's rows and its `source` there.
        """
        exposures, traits = self.exposures.load(), list[ScreenTrait]()
        places: list[tuple[int | None, int | None]] = []
        try:
            study = self.reader.open(source)
            sizes = bool(self.reader.options.min_n_fraction)
            whole = Pass(study, sizes, mix=True, background=exposures.sampled)
            pick, size = exposures.lookup.in_study(study), _per_chunk(len(exposures.traits))
            by_trait = ByTrait(whole, pick, size, (*_NEEDED, *TO_JUDGE))
            for group, (own, rows) in enumerate(self.reader.groups(file, source, whole, by_trait)):
                tables = {"rows": rows[*_NEEDED, "source"]}
                if (background := background_of(whole, by_trait)) is not None:
                    tables["background"] = background
                self.exposures.store.put(_stage(file), group, tables)
                traits += own.values()
                places += [(group, number) for number in own]
            traits += missing_traits(file, source, by_trait)
        except Exception as error:
            traits, places = [ScreenTrait.unread(file, source.name, error)], []
        places += [(None, None)] * (len(traits) - len(places))
        where = pl.DataFrame(places, {"group": pl.Int32, "source": pl.Int32}, orient="row")
        return {"traits": trait_table(traits).hstack(where)}

    def pair(self, outcomes: Sequence[Outcome]) -> Tables:
        """Fit one chunk. Its pairs are numbered in the column `pair`, outcome by outcome.

        Returns:
            The `outcomes` as they were read; their `pairs`; the `instruments` of those that may be
            followed up; and the tables of `PairFitter.fit`, whose `findings` include the pairs'.
        """
        exposures, job = self.exposures.load(), self.reader.job()
        traits, each, findings, backgrounds = list[ScreenTrait](), [], [], []
        for read, rows, background in self._read(outcomes):
            backgrounds.append(background)
            trait, own = exposures.paired_with(read, rows, job)
            pair = (pl.col("source") + len(traits) * len(exposures.traits)).cast(pl.UInt32)
            each.append(own.pairs.with_columns(pair=pair))
            findings.append(own.findings.with_columns(pair=pair).drop("source"))
            traits.append(trait)
        pairs = pl.concat(each).hstack(self.exposures.overlaps(backgrounds))
        pairs, unready = self.fitter.checked(pairs)
        fitted = self.fitter.fit(pairs)
        promising = pairs.clear()
        if self.fdr is not None:
            # A q-value is never below its p-value.
            first = fitted["results"].filter(
                pl.col("p_value") <= self.fdr, method=self.fitter.names[0]
            )
            promising = pairs.filter(pl.col("pair").is_in(first["pair"].implode()))
        labels = ("pair", "exposure", "outcome", "fault", "note", "doubts", "overlap", "overlap_se")
        return {
            **fitted,
            "outcomes": trait_table(traits),
            "pairs": pairs.select(*labels, n_variants=pl.col("by").list.len().fill_null(0)),
            "findings": pl.concat([*findings, unready, fitted["findings"]], how="diagonal"),
            "instruments": promising,
        }

    def _read(self, outcomes: Sequence[Outcome]) -> Iterator[_Read]:
        def stored_in(outcome: Outcome) -> tuple[int, int | None]:
            return outcome.trait.file, outcome.group and outcome.group[0]

        for (file, group), together in itertools.groupby(outcomes, stored_in):
            tables = {} if group is None else self.exposures.store.get(_stage(file), group)
            for trait, source, place in together:
                if source is not None:
                    yield self._whole_file(trait, source)
                elif place is not None:
                    rows = tables["rows"].filter(source=place[1]).drop("source")
                    yield _Read(trait, rows, tables.get("background"))
                else:
                    yield _Read(trait)

    def _whole_file(self, trait: ScreenTrait, source: TraitSource) -> _Read:
        options, exposures = self.reader.options, self.exposures.load()
        try:
            study = self.reader.open(source)
            whole = Pass(study, bool(options.min_n_fraction), background=exposures.sampled)
            pieces = whole.pieces(exposures.lookup.in_study(study))
            rows = pl.concat((each[*_NEEDED, "maf", "info"] for each in pieces), rechunk=True)
            rows = with_quality_fates(Scan(rows, whole.seen, whole.large_n()), options)
            read = replace(self.reader.trait_of(trait.file, whole), name=trait.name)
            return _Read(read, rows, background_of(whole))
        except Exception as error:
            return _Read(ScreenTrait.unread(trait.file, trait.name, error))


def _per_chunk(exposures: int, outcomes: int = _MOST_PER_CHUNK * AMPLE_CHUNKS) -> int:
    """Outcomes to fit together: enough pairs to fill a GPU, if that leaves chunks to share out."""
    return max(min(_PAIRS_PER_CHUNK // exposures, outcomes // AMPLE_CHUNKS, _MOST_PER_CHUNK), 1)


def _stage(file: int) -> str:
    return f"long-file-{file + 1}"
