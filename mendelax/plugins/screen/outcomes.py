"""A screen's outcomes in chunks, each of which is read, harmonised and fitted by itself."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from mendelax.io.gwas.by_trait import ByTrait
from mendelax.io.gwas.scans import Pass, Scan
from mendelax.io.matching import IDENTITY
from mendelax.io.selection.studies import with_quality_fates
from mendelax.plugins.screen.fits import Fits
from mendelax.plugins.screen.instruments import Stored
from mendelax.plugins.screen.sources import Source, distinct_names
from mendelax.plugins.screen.traits import (
    FILE_FAULTS,
    TO_JUDGE,
    TRAITS,
    Reader,
    Trait,
    not_in_file,
    trait_table,
    unread,
)
from mendelax.runtime.store import Tables

SPLITTING, PAIRING = "long-files", "pairs"
_PAIRS_PER_CHUNK = 1 << 14
_MOST_PER_CHUNK = _AMPLE_CHUNKS = 16
_NEEDED = (*IDENTITY, "beta", "se", "n", "fate", "reason")


class Outcome(NamedTuple):
    """One trait: a whole source, or rows that were split from a long one.

    Attributes:
        trait: All that is known of it so far.
        group: Under its file's stage, the chunk that has its rows, and its `source` there.
    """

    trait: Trait
    source: Source | None = None
    group: tuple[int, int] | None = None


def per_chunk(exposures: int, outcomes: int = _MOST_PER_CHUNK * _AMPLE_CHUNKS) -> int:
    """Outcomes to fit together: enough pairs to fill a GPU, if that leaves chunks to share out."""
    return max(min(_PAIRS_PER_CHUNK // exposures, outcomes // _AMPLE_CHUNKS, _MOST_PER_CHUNK), 1)


def in_chunks(
    sources: Sequence[Source], split: Mapping[int, pl.DataFrame], exposures: int
) -> list[list[Outcome]]:
    """Every outcome in order, with a distinct name. `split` has the traits of each long source."""
    outcomes: list[Outcome] = []
    for file, source in enumerate(sources):
        if not source.long:
            outcomes.append(Outcome({"file": file, "name": source.name}, source))
        for trait in split[file].iter_rows(named=True) if source.long else ():
            group = trait.pop("group"), trait.pop("source")
            outcomes.append(Outcome(trait, group=None if trait["fault"] else group))
    paths = [sources[each.trait["file"]].path for each in outcomes]
    names = distinct_names([each.trait["name"] for each in outcomes], paths)
    for outcome, name in zip(outcomes, names, strict=True):
        outcome.trait["name"] = name
    size = per_chunk(exposures, len(outcomes))
    return [outcomes[start : start + size] for start in range(0, len(outcomes), size)]


@dataclass(frozen=True, eq=False)
class Pairer:
    """`fdr` is the largest p-value at which a pair's instruments are kept for a closer look."""

    reader: Reader
    exposures: Stored
    fits: Fits
    fdr: float | None

    def split(self, file: int, source: Source) -> Tables:
        """Store a long file's rows at the instruments, a few traits together, and list those."""
        exposures, traits, places = self.exposures.load(), list[Trait](), list[tuple]()
        try:
            study = self.reader.open(source)
            whole = Pass(study, bool(self.reader.options.min_n_fraction), mix=True)
            size = per_chunk(len(exposures.traits))
            dealt = ByTrait(whole, exposures.lookup.in_study(study), size, (*_NEEDED, *TO_JUDGE))
            for group, (own, rows) in enumerate(self.reader.groups(file, source, whole, dealt)):
                self.exposures.store.put(_stage(file), group, {"rows": rows[*_NEEDED, "source"]})
                traits += own.values()
                places += [(group, number) for number in own]
            traits += not_in_file(file, source, dealt)
        except FILE_FAULTS as error:
            traits, places = [unread(file, source.name, error)], []
        places += [(None, None)] * (len(traits) - len(places))
        where = pl.DataFrame(places, {"group": pl.Int32, "source": pl.Int32}, orient="row")
        return {"traits": trait_table(traits).hstack(where)}

    def pair(self, outcomes: Sequence[Outcome]) -> Tables:
        """The `outcomes`, their `pairs`, the `results` on all, and the `instruments` of some."""
        exposures, job = self.exposures.load(), self.reader.job()
        traits, each = [], []
        for trait, rows in self._read(outcomes):
            traits.append(dict.fromkeys(TRAITS) | trait)
            each.append(exposures.pairs(traits[-1], rows, job))
        pairs = self.fits.checked(pl.concat(each).with_row_index("pair"))
        results = self.fits.of(pairs)
        promising = pairs.clear()
        if self.fdr is not None:
            # A q-value is never below its p-value.
            first = results.filter(pl.col("p_value") <= self.fdr, method=self.fits.first)
            promising = pairs.filter(pl.col("pair").is_in(first["pair"].implode()))
        labels = ("pair", "source", "exposure", "outcome", "fault", "problem", "note")
        return {
            "outcomes": trait_table(traits),
            "pairs": pairs.select(*labels, n_variants=pl.col("by").list.len().fill_null(0)),
            "results": results,
            "instruments": promising,
        }

    def _read(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[Trait, pl.DataFrame | None]]:
        def home(outcome: Outcome) -> tuple[int, int | None]:
            return outcome.trait["file"], outcome.group and outcome.group[0]

        for (file, group), together in itertools.groupby(outcomes, home):
            rows = None if group is None else self.exposures.store.get(_stage(file), group)["rows"]
            for trait, source, place in together:
                if source is not None:
                    yield self._whole_file(trait, source)
                elif rows is not None and place is not None:
                    yield trait, rows.filter(source=place[1]).drop("source")
                else:
                    yield trait, None

    def _whole_file(self, trait: Trait, source: Source) -> tuple[Trait, pl.DataFrame | None]:
        options = self.reader.options
        try:
            study = self.reader.open(source)
            whole = Pass(study, bool(options.min_n_fraction))
            pieces = whole.pieces(self.exposures.load().lookup.in_study(study))
            rows = pl.concat((each[*_NEEDED, "maf", "info"] for each in pieces), rechunk=True)
        except FILE_FAULTS as error:
            return unread(trait["file"], trait["name"], error), None
        rows = with_quality_fates(Scan(rows, whole.seen, whole.large_n()), options)
        return self.reader.described(trait["file"], study, whole.seen) | trait, rows


def _stage(file: int) -> str:
    return f"long-file-{file + 1}"
