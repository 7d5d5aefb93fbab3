"""Reading one source of a screen: which traits it holds, and what is known of each."""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.formats import Format
from mendelax.io.gwas.by_trait import ByTrait, Label
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.scans import Pass, Scan
from mendelax.io.gwas.study import Study, check_usable_for_mr, open_study, scale_of_trait
from mendelax.io.panel import Panel, open_panel
from mendelax.io.selection.studies import Job, unusable_filters, with_quality_fates
from mendelax.plugins.screen.sources import Source

# What one file can do wrong. A full disk, by contrast, stops the run so that it can resume.
FILE_FAULTS = (InputError, PermissionError)
UNREADABLE = "could not be read"
TRAITS: dict[str, Any] = {
    "file": pl.Int32,
    **dict.fromkeys(("name", "label", "format", "effect_allele", "scale", "build"), pl.String),
    "rows_read": pl.Int64,
    **dict.fromkeys(("fault", "problem", "note"), pl.String),
}
"""A trait's `file` numbers its source, and its `label` picks it from a long one. `fault` says in
a few words why it gives no result, and `problem` in full."""

_ROWS_TO_JUDGE = 3000
TO_JUDGE = ("maf", "info", "cases", "units", "is_ratio", "se_from", "z", "stated_log_p")
"""The standard columns that quality filters and the checks of a trait need, beside its effects."""

Trait = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Reader:
    """What any machine needs to read a screen's files.

    Attributes:
        stamp: Differs between runs, so that a worker never reuses another run's panel.
    """

    options: GwasOptions
    formats: Mapping[str, Format]
    stamp: str

    @property
    def panel(self) -> Panel | None:
        prefix = self.options.ld_panel
        return None if prefix is None else _panel(str(prefix), self.stamp, threading.get_ident())

    def job(self) -> Job:
        """One that keeps each exposure's warnings and refusal, rather than telling them."""
        return Job(self.options, self.panel, Findings(), {}, {})

    def open(self, source: Source) -> Study:
        if source.problem:
            raise InputError(source.problem)
        study = open_study(source.table, self.formats, source.hints)
        check_usable_for_mr(study)
        return study

    def described(self, file: int, study: Study, seen: int) -> Trait:
        doubts = [*study.warnings, *unusable_filters(study, self.options)]
        return {
            "file": file,
            "name": study.trait,
            "format": study.reading.format.title,
            "effect_allele": study.columns["effect_allele"],
            "scale": study.scale,
            "build": study.build,
            "rows_read": seen,
            "note": " ".join(doubts) or None,
        }

    def groups(
        self, file: int, source: Source, whole: Pass, dealt: ByTrait
    ) -> Iterator[tuple[dict[int, Trait], pl.DataFrame]]:
        """The traits that were asked for, by `source`, with their rows filtered and rescaled."""
        study, several = whole.study, len(dealt.labels) > 1
        if several and self.options.min_n_fraction:
            raise InputError(f"{study.name} holds several traits, which --min-n-fraction cannot.")
        common, names = self.described(file, study, whole.seen), _names(dealt.labels, study)
        if dealt.unnamed:
            lost = f"{study.name}: {dealt.unnamed:,} rows name no trait, and were left out."
            common = with_notes(common, [lost])
        for numbers, rows in dealt.groups():
            traits = {
                k: common | {"name": names[k], "label": dealt.labels[k].id or dealt.labels[k].name}
                for k in numbers
                if source.place(dealt.labels[k]) is not None
            }
            if len(traits) < len(numbers):
                rows = rows.filter(pl.col("source").is_in(list(traits)))
            rows = _on_own_scales(rows, traits, study) if several else rows
            yield traits, with_quality_fates(Scan(rows, 0, whole.large_n()), self.options)


def unread(file: int, name: str, problem: object) -> Trait:
    return {"file": file, "name": name, "fault": UNREADABLE, "problem": str(problem)}


def not_in_file(file: int, source: Source, dealt: ByTrait) -> list[Trait]:
    where = source.path or "The frame"
    return [
        unread(file, name, f"{where} has no trait called {name}.")
        for name in source.lacking(dealt.labels)
    ]


def with_notes(trait: Trait, notes: Sequence[str]) -> Trait:
    return trait | {"note": " ".join(filter(None, [trait.get("note"), *notes])) or None}


def trait_table(traits: Sequence[Trait]) -> pl.DataFrame:
    return pl.DataFrame({name: [each.get(name) for each in traits] for name in TRAITS}, TRAITS)


def _names(labels: Sequence[Label], study: Study) -> list[str]:
    """Two studies or assays of one trait are told apart by their identifiers."""
    names = pl.Series([label.name or label.id or study.trait for label in labels])
    return [
        f"{name} ({label.id})" if shared and label.id else name
        for name, label, shared in zip(names, labels, names.is_duplicated(), strict=True)
    ]


def _on_own_scales(rows: pl.DataFrame, traits: dict[int, Trait], study: Study) -> pl.DataFrame:
    """A long file may mix kinds of trait, so its first rows do not speak for all."""
    for (source,), own in rows.group_by("source").head(_ROWS_TO_JUDGE).group_by("source"):
        trait = traits[source]
        try:
            scale, factor, doubts = scale_of_trait(study, trait["name"], own)
            traits[source] = with_notes(trait, doubts) | {"scale": scale, "factor": factor}
        except InputError as error:
            traits[source] = unread(trait["file"], trait["name"], error)
            rows = rows.filter(pl.col("source") != source)
    return rescaled(rows, traits)


def rescaled(rows: pl.DataFrame, traits: Mapping[int, Trait]) -> pl.DataFrame:
    """With each trait's effects on its own scale, once `groups` has found that."""
    factors = {k: trait["factor"] for k, trait in traits.items() if trait.get("factor", 1) != 1}
    if not factors:
        return rows
    factor = pl.col("source").replace_strict(factors, default=1.0)
    return rows.with_columns(pl.col("beta", "se") * factor)


@functools.lru_cache(maxsize=16)
def _panel(prefix: str, stamp: str, thread: int) -> Panel:
    """One for each thread, because a panel's readers keep a place in their files."""
    return open_panel(prefix)
