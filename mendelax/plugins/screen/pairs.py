"""All of a screen's exposures with their instruments, and their alignment with one outcome."""

import functools
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.errors import InputError, as_stop
from mendelax.findings import Finding, Findings
from mendelax.io.fates import ALIVE
from mendelax.io.gwas.background import estimate_overlaps
from mendelax.io.gwas.checks import BINARY, HAZARD
from mendelax.io.gwas.matching import Origin
from mendelax.io.gwas.scans import Lookup, Region
from mendelax.io.selection.account import TURN, commonest_fates, turned_effects
from mendelax.io.selection.candidates import INSTRUMENT_ORDER
from mendelax.io.selection.correlations import may_be_correlated, with_ld
from mendelax.io.selection.outcome import aligned_instruments, to_find
from mendelax.io.selection.steiger import (
    DOUBTFUL,
    TraitKind,
    steiger_doubt,
    untested_finding,
    with_steiger_fates,
)
from mendelax.io.selection.studies import Found, Job, parse_region
from mendelax.kernel.devices import serial_blas
from mendelax.plugins.screen.regions import Neighbourhoods
from mendelax.plugins.screen.sources import distinct_names
from mendelax.plugins.screen.traits import (
    FINDING_COLUMNS,
    ColumnTypes,
    ScreenTrait,
    doubt_text,
    finding_row,
    note_text,
    traits_in,
)
from mendelax.runtime.store import Store

EXPOSURE_STAGE = "exposures"
EFFECTS = {"bx": "betaX", "sx": "betaXse", "nx": "nx", "by": "betaY", "sy": "betaYse", "ny": "ny"}
EFFECTS |= {"eaf": "eaf"}

_PAIR_COLUMNS: ColumnTypes = {
    "source": pl.Int32,
    "key": pl.List(pl.UInt32),
    "proxy": pl.List(pl.String),
    **dict.fromkeys((*EFFECTS, "ld"), pl.List(pl.Float64)),
    **dict.fromkeys(("fault", "note", "doubts"), pl.String),
}
_PAIR_FINDINGS: ColumnTypes = {"source": pl.Int32, **FINDING_COLUMNS}
_NO_PAIRS = pl.DataFrame(schema=_PAIR_COLUMNS)
_TURNED = [turned_effects([""])[theirs].alias(ours) for ours, theirs in EFFECTS.items()]
_MOST_REMEMBERED = 4096
_BACKGROUNDS_AT_ONCE = 32
_loading = threading.Lock()


class OutcomePairs(NamedTuple):
    """One outcome with every exposure.

    Attributes:
        pairs: A row per exposure, whose number is `source`. Each of the `EFFECTS` is a list over
            the instruments, as are their `key` and `proxy`, and `ld` is their matrix row by row.
            `top_variant` is the one with the strongest effect on the exposure; it may be `cis`, and
            `in_region` if the pair can be colocalised. `fault` says in a few words why a pair
            cannot be fitted, `note` has the pair's own findings, and `doubts` is for its status:
            those of the exposure, of the outcome and of the pair.
        findings: The pairs' own findings, a row each.
    """

    pairs: pl.DataFrame
    findings: pl.DataFrame


class _Linkage(NamedTuple):
    """The keys of a pair's instruments that are kept, their LD if it is used, and any findings."""

    keys: list[int]
    matrix: list[float] | None
    findings: list[Finding]


@dataclass(frozen=True, eq=False)
class Exposures:
    """Every exposure of a screen. The column `source` of a frame is a position in `traits`.

    Attributes:
        traits: With distinct names.
        starts: The position of the first in each stored chunk.
        wanted: The instruments, and after them the other candidates that `to_look_up` adds.
        proxies: For all instruments, as it is not yet known which an outcome lacks.
    """

    traits: Sequence[ScreenTrait]
    starts: Sequence[int]
    wanted: pl.DataFrame
    proxies: pl.DataFrame
    _linkages: dict[bytes, _Linkage] = field(default_factory=dict)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The instruments, in the order that `mr` gives each exposure's."""
        return self.wanted.filter(ALIVE)

    @cached_property
    def origins(self) -> list[Origin]:
        return [trait.origin for trait in self.traits]

    @cached_property
    def sampled(self) -> bool:
        """Whether the overlap of any can be estimated."""
        return any(trait.sampled for trait in self.traits)

    @cached_property
    def lookup(self) -> Lookup:
        """Finds the rows of an outcome that any exposure may need."""
        return Lookup(to_find(self.wanted, self.proxies))

    @cached_property
    def _labels(self) -> pl.DataFrame:
        names = "exposure", "exposure_type", "exposure_fault", "exposure_doubts"
        columns = dict.fromkeys(names, pl.String)
        rows = [(t.name, t.scale, t.fault, doubt_text(t.findings)) for t in self.traits]
        labels = pl.DataFrame(rows, columns, orient="row")
        return labels.with_columns(source=pl.int_range(pl.len(), dtype=pl.Int32))

    @cached_property
    def regions(self) -> dict[int, Region]:
        """Those that can be colocalised, by `source`."""
        return {k: parse_region(t.region) for k, t in enumerate(self.traits) if t.region}

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods | None:
        """Finds the rows of an outcome that colocalisation may need."""
        return Neighbourhoods(self.regions.values()) if self.regions else None

    @cached_property
    def _as_top_variants(self) -> pl.DataFrame:
        """What a pair's row says if each row of `wanted` is its strongest instrument."""
        genes = {k: parse_region(t.gene) for k, t in enumerate(self.traits) if t.gene}

        def within(regions: Mapping[int, Region]) -> pl.Series:
            columns = {"source": pl.Int32, "on": pl.String, "start": pl.Int64, "end": pl.Int64}
            listed = [(k, *astuple(region)) for k, region in regions.items()]
            rows = self.wanted["source", "chromosome", "position"].join(
                pl.DataFrame(listed, columns, orient="row"), "source", "left", maintain_order="left"
            )
            inside = pl.col("position").is_between("start", "end")
            return rows.select((pl.col("chromosome") == pl.col("on")) & inside).to_series()

        return self.wanted.select(
            top_variant="variant", cis=within(genes), in_region=within(self.regions)
        )

    def paired_with(
        self, outcome: ScreenTrait, rows: pl.DataFrame | None, job: Job
    ) -> tuple[ScreenTrait, OutcomePairs]:
        """Align one outcome with every exposure's instruments.

        Args:
            outcome: As it was read.
            rows: Those of it that `lookup` picks; None if it could not be read.
            job: The options and the panel.

        Returns:
            The outcome, with a fault if its rows could not be aligned at all, and its pairs.
        """
        own, findings = _NO_PAIRS, dict[int, list[Finding]]()
        if rows is not None:
            job = replace(job, by_source={}, refusals={})
            try:
                found = Found(rows, outcome.origin, outcome.name)
                aligned = aligned_instruments(self.wanted, self.proxies, found, self.origins, job)
                if job.options.filters_by_steiger:
                    aligned = self._steiger_filtered(aligned, outcome, job)
                own, findings = self._effects(aligned, job)
            except Exception as error:
                stop = as_stop(error, f"Aligning {outcome.name}").as_finding()
                outcome = outcome.stopped("could not be aligned", stop)
        doubts = "exposure_doubts", pl.lit(doubt_text(outcome.findings), pl.String), "doubts"
        pairs = self._labels.join(own, on="source", how="left", maintain_order="left").with_columns(
            outcome=pl.lit(outcome.name),
            outcome_type=pl.lit(outcome.scale, pl.String),
            fault=pl.coalesce(
                "the exposure " + pl.col("exposure_fault"),
                "the outcome " + pl.lit(outcome.fault, pl.String),
                "fault",
            ),
            doubts=pl.concat_str(doubts, separator="; ", ignore_nulls=True).replace("", None),
        )
        top = self._as_top_variants.select(pl.all().gather(pairs["key"].list.first()))
        listed = [(k, *finding_row(each)) for k, own in findings.items() for each in own]
        return outcome, OutcomePairs(
            pairs.drop("exposure_fault", "exposure_doubts").hstack(top),
            pl.DataFrame(listed, _PAIR_FINDINGS, orient="row"),
        )

    def _steiger_filtered(self, rows: pl.DataFrame, outcome: ScreenTrait, job: Job) -> pl.DataFrame:
        def kind(traits: Sequence[ScreenTrait], source: pl.Expr) -> TraitKind:
            binary = pl.Series([each.scale in (BINARY, HAZARD) for each in traits])
            shares = pl.Series([each.case_fraction for each in traits], dtype=pl.Float64)
            units = pl.Series([each.units for each in traits], dtype=pl.String)
            return TraitKind(*(pl.lit(each).gather(source) for each in (binary, shares, units)))

        source = pl.col("source")
        rows = with_steiger_fates(rows, [kind(self.traits, source)], kind([outcome], 0 * source))
        doubtful = rows.filter(DOUBTFUL.any().over("source"))
        for (k,), own in doubtful.partition_by("source", as_dict=True).items():
            pair = f"{self.traits[k].name} on {outcome.name}"
            job.report(k, untested_finding(own, pair, asked=True))
            job.report(k, steiger_doubt(own, pair))
        return rows

    def _effects(
        self, rows: pl.DataFrame, job: Job
    ) -> tuple[pl.DataFrame, dict[int, list[Finding]]]:
        """The pairs of the exposures that have instruments, and the findings of each."""
        assert job.by_source is not None and job.refusals is not None
        findings = {source: list(own) for source, own in job.by_source.items()}
        stops, linkages = dict(job.refusals), {}
        alive = ALIVE & ~pl.col("source").is_in(list(stops)) if stops else ALIVE
        if may_be_correlated(job.options):
            # BLAS threads only slow down these many small matrices.
            with serial_blas:
                linkages = self._linked(rows.filter(alive), job)
        if linkages:
            alive &= pl.col("key").is_in([key for each in linkages.values() for key in each.keys])
        each = rows.select("source", "key", "proxy", *_TURNED, "fate").filter(alive).drop("fate")
        pairs = each.group_by("source", maintain_order=True).agg(pl.all())
        settled = np.zeros(len(self.traits), bool)
        settled[pairs["source"].to_numpy()] = settled[[*stops, *linkages]] = True
        lost = rows[np.flatnonzero(~settled[rows["source"].to_numpy()])]
        for source, reasons in commonest_fates(lost, "source").items():
            stops[source] = InputError(reasons, "no-usable-instrument").as_finding()
        more = [(k, each) for k, linkage in linkages.items() for each in linkage.findings]
        for source, finding in sorted([*more, *stops.items()], key=lambda each: each[0]):
            findings.setdefault(source, []).append(finding)
        findings = dict(sorted(findings.items()))
        return _described(pairs, findings, linkages), findings

    def _linked(self, alive: pl.DataFrame, job: Job) -> dict[int, _Linkage]:
        """Most outcomes leave an exposure the same instruments, so their LD is remembered."""
        found = {}
        for (source,), own in alive.partition_by("source", as_dict=True).items():
            keys = own["key"].to_numpy().tobytes()
            if (linkage := self._linkages.get(keys)) is None:
                if len(self._linkages) >= _MOST_REMEMBERED:
                    self._linkages.clear()
                linkage = self._linkages[keys] = _linkage(own.drop("beta_y"), job)
            found[source] = linkage
        return found


def _linkage(rows: pl.DataFrame, job: Job) -> _Linkage:
    """The matrix is for the alleles that raise the exposure."""
    findings = Findings(quiet=True)
    try:
        rows, ld = with_ld(rows, "ld", replace(job, findings=findings))
        if (rows := rows.filter(ALIVE)).is_empty():
            raise InputError("The LD of its instruments cannot be signed.", "unsigned-ld")
    except InputError as error:
        return _Linkage([], None, [error.as_finding()])
    turn = rows.select(TURN).to_series().to_numpy()
    matrix = None if ld is None else (ld * np.outer(turn, turn)).ravel().tolist()
    return _Linkage(rows["key"].to_list(), matrix, [each for each in findings if not each.routine])


def _described(
    pairs: pl.DataFrame,
    findings: Mapping[int, Sequence[Finding]],
    linkages: Mapping[int, _Linkage],
) -> pl.DataFrame:
    """Give the effects the other `_PAIR_COLUMNS`, and add a row for each pair that has a stop."""
    stops = {k: each.code for k, own in findings.items() for each in own if each.severity == "stop"}
    if stops:
        faults = [
            "no instrument is usable in the outcome"
            if code == "no-usable-instrument"
            else f"the pair was refused ({code})"
            for code in stops.values()
        ]
        empty = pl.DataFrame({"source": pl.Series(list(stops), dtype=pl.Int32), "fault": faults})
        pairs = pl.concat([pairs, empty], how="diagonal")
    columns: dict[str, Mapping[int, object]] = {
        "note": {source: note_text(own) for source, own in findings.items()},
        "doubts": {source: doubt_text(own) for source, own in findings.items()},
        "ld": {source: linkage.matrix for source, linkage in linkages.items()},
    }
    pairs = pairs.with_columns(
        pl.Series(name, map(values.get, pairs["source"]), _PAIR_COLUMNS[name])
        for name, values in columns.items()
        if values
    )
    return pl.concat([_NO_PAIRS, pairs], how="diagonal")


@dataclass(frozen=True)
class StoredExposures:
    """Where a task finds the `Exposures`, so that they need not travel with each one.

    Attributes:
        store: The run's.
        chunks: How many hold them.
        paths: Of their sources, which tell apart traits of one name.
    """

    store: Store
    chunks: int
    paths: tuple[Path | None, ...]

    def load(self) -> Exposures:
        """Each process reads them once.

        Raises:
            InputError: No exposure has an instrument.
        """
        with _loading:
            return _load(self)

    def overlaps(self, outcomes: Sequence[pl.DataFrame | None]) -> pl.DataFrame:
        """Estimate the correlation of each exposure's errors with each outcome's.

        Args:
            outcomes: Each one's sample of variants, if it has one.

        Returns:
            A row per pair, outcome by outcome: the `overlap` that the methods are given, which is
            zero where none is evident, and its `overlap_se`. They are missing where not known.
        """
        found = np.full((2, len(outcomes), len(self.load().traits)), np.nan)
        known = {k: sample for k, sample in enumerate(outcomes) if sample is not None}
        # All the exposures' samples together could fill the memory.
        samples = self._backgrounds() if known else iter(())
        while some := dict(itertools.islice(samples, _BACKGROUNDS_AT_ONCE)):
            overlaps = estimate_overlaps(list(some.values()), list(known.values()))
            down, across = np.ix_(list(known), list(some))
            found[:, down, across] = overlaps.used.T, overlaps.se.T
        return pl.DataFrame(found.reshape(2, -1), ["overlap", "overlap_se"], orient="col").fill_nan(
            None
        )

    def _backgrounds(self) -> Iterator[tuple[int, pl.DataFrame]]:
        for number, first in enumerate(self.load().starts):
            rows = self.store.get(EXPOSURE_STAGE, number, "backgrounds")["backgrounds"]
            for own in rows.partition_by("source") if len(rows) else ():
                yield first + own["source"][0], own.drop("source")

    @staticmethod
    def forget() -> None:
        """Free the memory that `load` took."""
        _load.cache_clear()


@functools.lru_cache(maxsize=1)
def _load(stored: StoredExposures) -> Exposures:
    traits, starts, rows, proxies = list[ScreenTrait](), [], [], []
    for number in range(stored.chunks):
        tables = stored.store.get(EXPOSURE_STAGE, number, "traits", "rows", "proxies")
        starts.append(first := len(traits))
        traits += traits_in(tables["traits"])
        if len(tables["rows"]):
            rows.append(tables["rows"].with_columns(pl.col("source") + first))
        if len(tables["proxies"]):
            proxies.append(tables["proxies"].with_columns(pl.col("analysis") + first))
    if not rows:
        stop = traits[0].findings[-1]
        raise InputError(f"No exposure has an instrument. {stop.message}", stop.code)
    names = distinct_names([t.name for t in traits], [stored.paths[t.file] for t in traits])
    traits = [replace(trait, name=name) for trait, name in zip(traits, names, strict=True)]
    return Exposures(traits, starts, *_joined(rows, proxies))


def _joined(
    rows: Sequence[pl.DataFrame], proxies: Sequence[pl.DataFrame]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows and proxies of all chunks, with keys that are distinct across exposures."""
    wanted = pl.concat(rows).sort(~ALIVE, "source", *INSTRUMENT_ORDER).rechunk()
    wanted = (
        wanted.rename({"key": "instrument"}).with_row_index("key").with_columns(analysis="source")
    )
    stand_ins = pl.DataFrame()
    if proxies:
        on = ["analysis", "instrument"]
        stand_ins = pl.concat(proxies).join(wanted["key", *on], on=on, maintain_order="left")
        stand_ins = stand_ins.drop("instrument").rename({"key": "instrument"})
    return wanted.drop("instrument"), stand_ins
