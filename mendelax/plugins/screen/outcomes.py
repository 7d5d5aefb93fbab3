"""A screen's outcomes in chunks, each of which is read, harmonised and fitted by itself."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from mendelax.errors import InputError
from mendelax.io.gwas.by_trait import ByTrait
from mendelax.io.gwas.matching import IDENTITY
from mendelax.io.gwas.scans import Pass, Pick, Region, Scan
from mendelax.io.gwas.study import Study
from mendelax.io.selection.studies import with_quality_fates
from mendelax.plugins.screen.fits import CAN_BE_FITTED, PairFitter
from mendelax.plugins.screen.pairs import StoredExposures
from mendelax.plugins.screen.regions import UndecodedRows, exposure_rows, outcome_rows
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

SPLIT_STAGE, PAIR_STAGE, OUTCOME_REGION_STAGE = "long-files", "pairs", "regions/outcomes"
# With this many chunks, there are enough to share among the workers of a small cluster.
AMPLE_CHUNKS = 16
# Where the work is quick, each chunk's fixed cost matters more. These still fill a laptop's cores.
FEW_CHUNKS = 4
# Of a chunk. Fewer would leave most of a GPU idle, and more would not make it quicker.
FEWEST_PAIRS, MOST_PAIRS = 1 << 11, 1 << 14
# Of outcomes that are slow to read, a stopped run should lose only a few.
_MOST_PER_CHUNK, _MOST_SMALL_PER_CHUNK = 16, 256
_SMALL_BYTES = 1 << 20
_REGIONS_AT_ONCE = 256
_NEEDED = (*IDENTITY, "beta", "se", "n", "maf", "caveat", "fate", "reason")

_InRegions = Callable[[pl.DataFrame, Iterable[Region]], pl.DataFrame] | None


class Outcome(NamedTuple):
    """One trait: a whole source, or rows that were split from a long one.

    Attributes:
        trait: All that is known of it so far.
        source: Its file, if that has yet to be read.
        group: Otherwise, the stored chunk of its file that has its rows, and its `source` there.
        number: Its position among all the outcomes.
    """

    trait: ScreenTrait
    source: TraitSource | None = None
    group: tuple[int, int] | None = None
    number: int = 0


class _Read(NamedTuple):
    """An outcome, and what there is of its file.

    Attributes:
        rows: At least those at the instruments.
        background: A sample of all its variants.
        in_regions: Gives at least its rows at some variants and in some regions.
    """

    trait: ScreenTrait
    rows: pl.DataFrame | None = None
    background: pl.DataFrame | None = None
    in_regions: _InRegions = None


def outcome_chunks(
    sources: Sequence[TraitSource], split: Mapping[int, pl.DataFrame], exposures: int, sampled: bool
) -> list[list[Outcome]]:
    """Every outcome in order, with a distinct name, in the chunks that are fitted together.

    Args:
        sources: Those of the outcomes.
        split: For the position of each long source, the traits that `OutcomeTasks.split` found.
        exposures: How many there are.
        sampled: A method that samples runs on every pair, which takes far longer than reading.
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
        each._replace(trait=replace(each.trait, name=name), number=number)
        for number, (each, name) in enumerate(zip(outcomes, names, strict=True))
    ]
    small = all(source.long or source.is_under(_SMALL_BYTES) for source in sources)
    most = _MOST_SMALL_PER_CHUNK if small else _MOST_PER_CHUNK
    size = _per_chunk(exposures, min(len(outcomes) // AMPLE_CHUNKS, most))
    # Large files are shared out one by one, unless the fits take longer than the reading.
    if small or sampled:
        enough = FEWEST_PAIRS // exposures, math.ceil(len(outcomes) / FEW_CHUNKS)
        size = max(size, min(*enough, most))
    return [outcomes[start : start + size] for start in range(0, len(outcomes), size)]


@dataclass(frozen=True, eq=False)
class OutcomeTasks:
    """The work on outcomes that any machine can do.

    Attributes:
        reader: Opens their files.
        exposures: With their instruments.
        fitter: Has the methods that run on every pair.
        fdr: The q-value that makes a pair a hit, which is colocalised or followed up.
        keep_all: Keep the instruments of every pair, and not only of those that may be hits.
    """

    reader: TraitReader
    exposures: StoredExposures
    fitter: PairFitter
    fdr: float
    keep_all: bool = False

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
            if exposures.neighbourhoods:
                pick = _either(pick, exposures.neighbourhoods.in_study(study))
            by_trait = ByTrait(whole, pick, size, [*dict.fromkeys((*_NEEDED, *TO_JUDGE))])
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
        in_regions = []
        for read, rows, background, regional in self._read(outcomes):
            in_regions.append(regional)
            backgrounds.append(background)
            trait, own = exposures.paired_with(read, rows, job)
            pair = (pl.col("source") + len(traits) * len(exposures.traits)).cast(pl.UInt32)
            each.append(own.pairs.with_columns(pair=pair))
            findings.append(own.findings.with_columns(pair=pair).drop("source"))
            traits.append(trait)
        pairs = pl.concat(each).hstack(self.exposures.overlaps(backgrounds))
        pairs, unready = self.fitter.checked(pairs)
        fitted = self.fitter.fit(pairs)
        # A q-value is never below its p-value.
        first = fitted["results"].filter(
            pl.col("p_value") <= self.fdr, pl.col("method").is_in(self.fitter.names[:1])
        )
        promising = pairs.filter(pl.col("pair").is_in(first["pair"].implode()))
        for place, sources in (
            promising.filter("in_region")
            .group_by(place=pl.col("pair") // len(exposures.traits))
            .agg("source")
            .rows()
        ):
            self._store_regions(outcomes[place].number, sources, in_regions[place])
        labels = ["pair", "exposure", "outcome", "fault", "note", "doubts", "overlap", "overlap_se"]
        labels += ["top_variant", "cis"]
        return {
            **fitted,
            "outcomes": trait_table(traits),
            "pairs": pairs.select(*labels, n_variants=pl.col("by").list.len().fill_null(0)),
            "findings": pl.concat([*findings, unready, fitted["findings"]], how="diagonal"),
            "instruments": pairs.filter(CAN_BE_FITTED) if self.keep_all else promising,
        }

    def _store_regions(self, number: int, sources: Sequence[int], in_regions: _InRegions) -> None:
        """Keep an outcome's rows in the regions of some exposures, in a table for each."""
        exposures, store, tables = self.exposures.load(), self.exposures.store, {}
        assert in_regions is not None
        for start in range(0, len(sources), _REGIONS_AT_ONCE):
            traits = {k: exposures.traits[k] for k in sources[start : start + _REGIONS_AT_ONCE]}
            own = {k: exposure_rows(store, t.file, t.number) for k, t in traits.items()}
            rows = in_regions(pl.concat(own.values()), [exposures.regions[k] for k in own])
            near = rows.partition_by("chromosome", as_dict=True)
            for k, x in own.items():
                region = exposures.regions[k]
                tables[str(k)] = outcome_rows(near.get((region.chromosome,), rows), x, region)
        store.put(OUTCOME_REGION_STAGE, number, tables)

    def _read(self, outcomes: Sequence[Outcome]) -> Iterator[_Read]:
        def stored_in(outcome: Outcome) -> tuple[int, int | None]:
            return outcome.trait.file, outcome.group and outcome.group[0]

        studies = self.reader.open_each([each.source for each in outcomes if each.source])
        for (file, group), together in itertools.groupby(outcomes, stored_in):
            tables = {} if group is None else self.exposures.store.get(_stage(file), group)
            for trait, source, place, _ in together:
                if source is not None:
                    yield self._whole_file(trait, next(studies))
                elif place is not None:
                    rows = tables["rows"].filter(source=place[1]).drop("source")
                    yield _Read(trait, rows, tables.get("background"), partial(_all_of, rows))
                else:
                    yield _Read(trait)

    def _whole_file(self, trait: ScreenTrait, opened: Callable[[], Study]) -> _Read:
        options, exposures = self.reader.options, self.exposures.load()
        try:
            study = opened()
            near = exposures.neighbourhoods
            aside = UndecodedRows(study, near.in_study(study)) if near else None
            sizes = bool(options.min_n_fraction)
            whole = Pass(study, sizes, background=exposures.sampled, bystander=aside)
            pieces = whole.pieces(exposures.lookup.in_study(study))
            rows = pl.concat((each[*_NEEDED, "info"] for each in pieces), rechunk=True)
            rows = with_quality_fates(Scan(rows, whole.seen, whole.large_n()), options)

            def in_regions(wanted: pl.DataFrame, regions: Iterable[Region]) -> pl.DataFrame:
                try:
                    own = aside.decoded(wanted, regions) if aside else rows
                except InputError:
                    # A cell that cannot be read costs only the colocalisation.
                    return rows.clear()
                return with_quality_fates(Scan(own, whole.seen, whole.large_n()), options)

            read = replace(self.reader.trait_of(trait.file, whole), name=trait.name)
            return _Read(read, rows, background_of(whole), in_regions)
        except Exception as error:
            return _Read(ScreenTrait.unread(trait.file, trait.name, error))


def _all_of(rows: pl.DataFrame, wanted: pl.DataFrame, regions: Iterable[Region]) -> pl.DataFrame:
    return rows


def _either(first: Pick, second: Pick) -> Pick:
    roles = [*first.roles, *second.roles]
    return Pick(roles, lambda raw: first.test(raw) | second.test(raw), first.keep | second.keep)


def _per_chunk(exposures: int, most: int = _MOST_PER_CHUNK) -> int:
    """Outcomes to fit together: enough pairs to fill a GPU, from at `most` so many."""
    return max(min(MOST_PAIRS // exposures, most), 1)


def _stage(file: int) -> str:
    return f"long-file-{file + 1}"
