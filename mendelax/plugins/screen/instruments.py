"""All of a screen's exposures with their instruments, and their alignment with one outcome."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.io.fates import ALIVE
from mendelax.io.gwas.scans import Lookup
from mendelax.io.gwas.study import BINARY
from mendelax.io.matching import Origin
from mendelax.io.selection.account import TURN, commonest_fates, turned_effects
from mendelax.io.selection.candidates import INSTRUMENT_ORDER
from mendelax.io.selection.correlation import may_be_correlated, with_ld
from mendelax.io.selection.outcome import (
    FROM_OUTCOME,
    to_find,
    warn_of_frequency_gaps,
    with_outcome_fates,
    with_proxies,
)
from mendelax.io.selection.studies import Found, Job
from mendelax.plugins.screen.sources import distinct_names
from mendelax.plugins.screen.traits import Trait
from mendelax.runtime.store import Store

STAGE = "exposures"
EMPTY = "no instrument is usable in the outcome"
EFFECTS = {"bx": "betaX", "sx": "betaXse", "nx": "nx", "by": "betaY", "sy": "betaYse", "ny": "ny"}
EFFECTS |= {"eaf": "eaf"}
PAIRS: dict[str, Any] = {
    "source": pl.Int32,
    **dict.fromkeys((*EFFECTS, "ld"), pl.List(pl.Float64)),
    **dict.fromkeys(("fault", "problem", "note"), pl.String),
}
"""A row per pair: its exposure's number, a list for each effect, and the LD matrix row by row."""

_MOST_REMEMBERED = 4096
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Exposures:
    """A `source` is a row of `traits`.

    Attributes:
        wanted: The `rows`, and after them the other candidates that `to_look_up` adds.
        proxies: For all instruments, as it is not yet known which an outcome lacks.
    """

    traits: pl.DataFrame
    wanted: pl.DataFrame
    proxies: pl.DataFrame
    _ld: dict[bytes, tuple[list[int], list[float] | None] | str] = field(default_factory=dict)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The instruments, in the order that `mr` gives each exposure's."""
        return self.wanted.filter(ALIVE)

    @cached_property
    def origins(self) -> list[Origin]:
        return [Origin(*each) for each in self.traits.select("name", "build", "rows_read").rows()]

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(to_find(self.wanted, self.proxies))

    def pairs(self, outcome: Trait, found: pl.DataFrame | None, job: Job) -> pl.DataFrame:
        """The `PAIRS` of one outcome, from its rows. Without any, it could not be read."""
        job = replace(job, remarks={}, refusals={})
        pairs = self.traits.select(
            source=pl.int_range(pl.len(), dtype=pl.Int32),
            exposure="name",
            outcome=pl.lit(outcome["name"]),
            binary_exposure=pl.col("scale").eq_missing(BINARY),
            binary_outcome=outcome["scale"] == BINARY,
            own_fault="the exposure " + pl.col("fault"),
        )
        if found is None:
            effects = pl.DataFrame(schema=PAIRS)
            fault = pl.lit(f"the outcome {outcome['fault']}")
        else:
            origin = Origin(outcome["name"], outcome["build"], outcome["rows_read"])
            effects = self._effects(self._aligned(Found(found, origin, origin.name), job), job)
            fault = pl.col("fault")
        pairs = pairs.join(effects, on="source", how="left", maintain_order="left")
        return pairs.with_columns(fault=pl.coalesce("own_fault", fault)).drop("own_fault")

    def _aligned(self, found: Found, job: Job) -> pl.DataFrame:
        aligned = found.aligned(self.wanted, self.origins, job.options.harmonise_action, job)
        own = aligned.head(len(self.rows)).select(**FROM_OUTCOME, how=pl.lit(None, pl.String))
        rows = with_outcome_fates(self.rows.hstack(own))
        rows = with_proxies(rows, self.proxies, found, job.panel, job) if job.panel else rows
        warn_of_frequency_gaps(rows, found.trait, job)
        return rows

    def _effects(self, rows: pl.DataFrame, job: Job) -> pl.DataFrame:
        assert job.remarks is not None and job.refusals is not None
        alive, matrices = rows.filter(ALIVE), dict[int, list[float] | None]()
        if job.panel and may_be_correlated(job.options):
            alive, matrices = self._with_ld(alive, job)
        alive = alive.filter(~pl.col("source").is_in(list(job.refusals)))
        turned = turned_effects([""])
        each = alive.select("source", **{ours: turned[theirs] for ours, theirs in EFFECTS.items()})
        lists = each.set_sorted("source").group_by("source", maintain_order=True).agg(pl.all())
        lost = rows.filter(~pl.col("source").is_in(lists["source"].implode()))
        problems = commonest_fates(lost, "source") | job.refusals
        notes = {source: " ".join(each) for source, each in job.remarks.items()}
        empty = pl.DataFrame({"source": list(problems), "fault": EMPTY}, schema_overrides=PAIRS)
        pairs = pl.concat([lists, empty], how="diagonal") if problems else lists
        for name, values in (("problem", problems), ("note", notes), ("ld", matrices)):
            if values:
                own = pl.Series(map(values.get, pairs["source"]), dtype=PAIRS[name])
                pairs = pairs.with_columns(own.alias(name))
        return pl.concat([pl.DataFrame(schema=PAIRS), pairs], how="diagonal")

    def _with_ld(
        self, alive: pl.DataFrame, job: Job
    ) -> tuple[pl.DataFrame, dict[int, list[float] | None]]:
        """Most outcomes leave an exposure the same instruments, so their LD is remembered."""
        kept, matrices = [], {}
        for (source,), own in alive.partition_by("source", as_dict=True).items():
            keys = own["key"].to_numpy().tobytes()
            if (found := self._ld.get(keys)) is None:
                if len(self._ld) >= _MOST_REMEMBERED:
                    self._ld.clear()
                found = self._ld[keys] = _ld_of(own, job)
            if isinstance(found, str):
                job.refuse(source, found)
            else:
                kept += found[0]
                matrices[source] = found[1]
        return alive.filter(pl.col("key").is_in(kept)), matrices


def _ld_of(rows: pl.DataFrame, job: Job) -> tuple[list[int], list[float] | None] | str:
    """The keys that are kept and their LD, for alleles that raise the exposure; or why not."""
    try:
        rows, ld = with_ld(rows, "ld", replace(job, notes=Findings(quiet=True)))
    except InputError as error:
        return str(error)
    rows = rows.filter(ALIVE)
    if rows.is_empty():
        return "The LD of its instruments cannot be signed."
    turn = rows.select(TURN).to_series().to_numpy()
    return rows["key"].to_list(), None if ld is None else (
        ld * np.outer(turn, turn)
    ).ravel().tolist()


@dataclass(frozen=True)
class Stored:
    """Where a task finds the `Exposures`, so that they need not travel with each one.

    Attributes:
        paths: Of their sources, which tell apart traits of one name.
    """

    store: Store
    chunks: int
    paths: tuple[Path | None, ...]

    def load(self) -> Exposures:
        with _loading:
            return _load(self)


@functools.lru_cache(maxsize=1)
def _load(stored: Stored) -> Exposures:
    traits, rows, proxies = list[pl.DataFrame](), [], []
    for number in range(stored.chunks):
        tables, first = stored.store.get(STAGE, number), sum(map(len, traits))
        traits.append(tables["traits"])
        if len(tables["rows"]):
            rows.append(tables["rows"].with_columns(pl.col("source") + first))
        if len(tables["proxies"]):
            proxies.append(tables["proxies"].with_columns(pl.col("analysis") + first))
    every = pl.concat(traits)
    if not rows:
        raise InputError(f"No exposure has an instrument. {every['problem'][0]}")
    names = distinct_names(every["name"].to_list(), [stored.paths[k] for k in every["file"]])
    return _joined(every.with_columns(name=pl.Series(names)), rows, proxies)


def _joined(
    traits: pl.DataFrame, rows: Sequence[pl.DataFrame], proxies: Sequence[pl.DataFrame]
) -> Exposures:
    """With keys that are distinct across exposures."""
    wanted = pl.concat(rows).sort(~ALIVE, "source", *INSTRUMENT_ORDER).rechunk()
    wanted = (
        wanted.rename({"key": "instrument"}).with_row_index("key").with_columns(analysis="source")
    )
    stand_ins = pl.DataFrame()
    if proxies:
        on = ["analysis", "instrument"]
        stand_ins = pl.concat(proxies).join(wanted["key", *on], on=on, maintain_order="left")
        stand_ins = stand_ins.drop("instrument").rename({"key": "instrument"})
    return Exposures(traits, wanted.drop("instrument"), stand_ins)


def forget() -> None:
    _load.cache_clear()
