"""Choosing each exposure's instruments, once, for many exposures at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from mendelax.errors import InputError
from mendelax.io.fates import ALIVE
from mendelax.io.genes import Genes
from mendelax.io.gwas import scans
from mendelax.io.gwas.by_trait import ByTrait, Label
from mendelax.io.gwas.scans import EVERY, Lookup, Pass, Region
from mendelax.io.gwas.study import Study
from mendelax.io.matching import IDENTITY, Origin, without_duplicates
from mendelax.io.selection import candidates as selection
from mendelax.io.selection.account import commonest_fates, pruning_warning
from mendelax.io.selection.candidates import CANDIDATE, Rule
from mendelax.io.selection.correlation import neighbours_warning
from mendelax.io.selection.outcome import proxies_for, to_look_up, with_panel_signs
from mendelax.io.selection.studies import Job, parse_region
from mendelax.plugins.screen.sources import Source
from mendelax.plugins.screen.traits import (
    FILE_FAULTS,
    TO_JUDGE,
    Reader,
    Trait,
    not_in_file,
    rescaled,
    trait_table,
    unread,
    with_notes,
)
from mendelax.runtime.store import Tables

NO_INSTRUMENTS = "has no instruments"
_TRAITS_AT_ONCE = 128
_ROWS_AT_ONCE = 500_000
_KEPT = ("source", "key", *IDENTITY, "beta_0", "se_0", "n_0", "log_p", "fate", "reason")
_OF_THE_PANEL = (*(f"{name}_2" for name in (*IDENTITY, "place")), "panel_sign")


@dataclass(frozen=True, eq=False)
class Selector:
    """`genes` and `cis_bases` keep each exposure's instruments near its gene."""

    reader: Reader
    genes: Genes | None
    cis_bases: int

    def select(self, sources: Sequence[tuple[int, Source]]) -> Tables:
        """The `traits`; the `rows` to look up in outcomes; and with a panel, their `proxies`."""
        batch = _Batch(self.reader.job())
        for file, source in sources:
            first = len(batch.traits)
            try:
                for rule, traits, rows in self._candidates(file, source):
                    batch.add(rule, traits, rows)
            except FILE_FAULTS as error:
                batch.replace_from(first, unread(file, source.name, error))
        return batch.tables()

    def _candidates(
        self, file: int, source: Source
    ) -> Iterator[tuple[Rule, dict[int, Trait], pl.DataFrame | None]]:
        study, job = self.reader.open(source), self.reader.job()
        rule = Rule.of([study], job)
        whole = Pass(study, job.needs_sizes, remember=not rule.listed, mix=True)
        pick = EVERY if rule.listed else scans.strong(study, rule.log_p, None)
        columns = [
            *dict.fromkeys((*CANDIDATE[1:], *TO_JUDGE)),
            *["fingerprint"] * (not rule.listed),
        ]
        dealt = ByTrait(whole, pick, _TRAITS_AT_ONCE, columns, partial(_check_size, study, rule))
        others = None if rule.listed else _weak_copies(whole, dealt)
        for traits, rows in self.reader.groups(file, source, whole, dealt):
            regions = {}
            for k, trait in (each for each in traits.items() if "fault" not in each[1]):
                try:
                    regions[k] = self._region(source, dealt.labels[k], study)
                    trait["problem"] = rule.none_passes(trait["name"], regions[k])
                except InputError as error:
                    trait["problem"] = str(error)
            rows = _within(rows, regions)
            if others is not None:
                rows = without_duplicates(rows, rescaled(others, traits))
            elif rows.select(_same_variant_twice()).item():
                rows = without_duplicates(rows)
            yield rule, traits, rows
        yield rule, dict(enumerate(not_in_file(file, source, dealt))), None

    def _region(self, source: Source, label: Label, study: Study) -> Region | None:
        place, everywhere = source.place(label), self.reader.options.region
        assert place is not None
        region = place.region or (parse_region(everywhere) if everywhere else None)
        if region is None and self.genes:
            names = [place.gene] if place.gene else list(filter(None, (label.id, label.name)))
            region = self.genes.around(names or [study.trait], self.cis_bases)
        selection.check_region(study, region is not None)
        return region


def _check_size(study: Study, rule: Rule, rows: int) -> None:
    if rule.listed and rows > selection.LONGEST_LIST:
        raise selection.too_long_a_list(study)
    if rows > scans.MOST_PICKED:
        raise scans.too_many(study)


def _weak_copies(whole: Pass, dealt: ByTrait) -> pl.DataFrame | None:
    """Rows that were passed over and may contradict those picked. Only they need a second pass."""
    picked = pl.concat(rows["fingerprint"] for _, rows in dealt.groups())
    if (repeated := whole.also_elsewhere(picked)).is_empty():
        return None
    doubtful = pl.col("fingerprint").is_in(repeated.implode())
    wanted = pl.concat(rows.filter(doubtful) for _, rows in dealt.groups())
    pieces = Pass(whole.study, mix=True).pieces(Lookup(wanted).in_study(whole.study))
    return pl.concat(dealt.named(dealt.numbered(rows)) for rows in pieces)


def _same_variant_twice() -> pl.Expr:
    """Most files have no name or place twice, and need no closer look."""
    names = pl.col("names").explode().drop_nulls()
    place = pl.struct("chromosome", "position").filter(pl.col("position").is_not_null())
    return (names.n_unique() < names.len()) | (place.n_unique() < place.len())


def _within(rows: pl.DataFrame, regions: dict[int, Region | None]) -> pl.DataFrame:
    """Each trait's rows in its own region. A trait that is not listed has none."""
    anywhere = pl.col("source").is_in([k for k, region in regions.items() if region is None])
    own = [(pl.col("source") == k) & region.holds() for k, region in regions.items() if region]
    return rows.filter(pl.any_horizontal(anywhere, *own))


@dataclass(eq=False)
class _Batch:
    """Gathers the candidates of several files, because each step has a cost however few its rows.

    A trait's `problem` waits in its record, in case that it is left with no instrument.
    """

    job: Job
    traits: list[Trait] = field(default_factory=list)
    waiting: dict[Rule, list[pl.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    rows: list[pl.DataFrame] = field(default_factory=list)
    proxies: list[pl.DataFrame] = field(default_factory=list)

    def add(self, rule: Rule, traits: dict[int, Trait], rows: pl.DataFrame | None) -> None:
        numbers = {own: k for k, own in enumerate(traits, start=len(self.traits))}
        self.traits += traits.values()
        if rows is not None and len(rows):
            source = pl.col("source").replace_strict(numbers, return_dtype=pl.Int32)
            self.waiting[rule].append(rows.select(CANDIDATE).with_columns(source))
            if sum(map(len, self.waiting[rule])) > _ROWS_AT_ONCE:
                self._select(rule)

    def replace_from(self, first: int, trait: Trait) -> None:
        """Drop a file's traits, which begin at `first`, for the record of its failure."""
        for said in (self.job.remarks or {}, self.job.refusals or {}):
            for source in range(first, len(self.traits)):
                said.pop(source, None)
        self.traits[first:] = [trait]
        for frames in (*self.waiting.values(), self.rows):
            frames[:] = [rows.filter(pl.col("source") < first) for rows in frames]
        self.proxies[:] = [rows.filter(pl.col("analysis") < first) for rows in self.proxies]

    def tables(self) -> Tables:
        for rule in list(self.waiting):
            self._select(rule)
        remarks, refusals = self.job.remarks or {}, self.job.refusals or {}
        rows = pl.concat(self.rows) if self.rows else pl.DataFrame()
        able = set(rows["source"]) if self.rows else set()
        for k, trait in enumerate(self.traits):
            fault = {"fault": NO_INSTRUMENTS, "problem": refusals.get(k, trait["problem"])}
            verdict = {"problem": None} if k in able else {} if "fault" in trait else fault
            self.traits[k] = with_notes(trait, remarks.get(k, [])) | verdict
        proxies = pl.concat(self.proxies) if self.proxies else pl.DataFrame()
        return {"traits": trait_table(self.traits), "rows": rows, "proxies": proxies}

    def _select(self, rule: Rule) -> None:
        job, rows = self.job, pl.concat(self.waiting.pop(rule), rechunk=True)
        origins = [Origin(t["name"], t.get("build"), t.get("rows_read", 0)) for t in self.traits]
        if rule.listed:
            rows = selection.from_lists(
                rows, {k: origins[k] for k in set(rows["source"])}, rule, job
            )
        if rows.is_empty():
            return
        rows = selection.select_apart(rows, origins, rule, job)
        rows = with_panel_signs(rows, origins, job.panel, job) if job.panel else rows
        rows = self._with_instruments(rows, rule)
        rows = to_look_up(rows.sort("source", "key"))
        self.rows.append(rows.select(*_KEPT, *_OF_THE_PANEL * bool(job.panel)))
        if job.panel and job.options.proxies:
            proxies = proxies_for(rows.filter(ALIVE), job.panel, job)
            self.proxies += [proxies] if len(proxies) else []

    def _with_instruments(self, rows: pl.DataFrame, rule: Rule) -> pl.DataFrame:
        """The rows of the exposures that have some, whose doubts are noted."""
        job, has_some = self.job, ALIVE.any().over("source")
        for source, reasons in commonest_fates(rows.filter(~has_some), "source").items():
            job.refuse(source, reasons)
        rows = rows.filter(has_some, ~pl.col("source").is_in(list(job.refusals or ())))
        if rule.thinning == "distance":
            for source in set(rows["source"]):
                job.warn(source, pruning_warning(job.options))
        elif rule.thinning == "none" and not job.panel and not rule.listed:
            for (source,), own in rows.filter(ALIVE).partition_by("source", as_dict=True).items():
                job.warn(source, neighbours_warning(own))
        return rows
