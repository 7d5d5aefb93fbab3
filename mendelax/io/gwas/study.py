"""Open a GWAS file: choose its reading, check that against its first rows, and describe it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import Format, Part
from mendelax.genetics.p_values import z_of
from mendelax.io.cells import LOG_ODDS, decimal_mark
from mendelax.io.files import ends_mid_line, short_name
from mendelax.io.gwas.facts import Facts, genome_build, stated_facts
from mendelax.io.gwas.reading import Hints, Reading, choose_reading, pick_a_trait, recogniser
from mendelax.io.gwas.rows import TRAIT_ROLES, Decoder
from mendelax.io.gwas.trait_column import doubt_about, with_trait_column
from mendelax.io.sources import RowFilter, Table, open_table
from mendelax.io.tables import no_rows

CONTINUOUS = "continuous"
BINARY = "binary"
LINEAR = "binary, linear scale"
HAZARD = "log hazard"

# The trait's SD as implied by a standard error is at least 2 for log odds, and at most 0.5 for a
# linear model of cases and controls.
_LINEAR_SD = 0.7
_FEWEST_TO_JUDGE = 5


@dataclass(frozen=True, eq=False)
class Study:
    """One trait's summary statistics, opened but not yet read through.

    Attributes:
        sample: The first rows, with the standard columns.
        raw_sample: The same rows, with the table's own.
        columns: Where each role is read from, in words.
        scale: `CONTINUOUS`, `BINARY` for log odds, `LINEAR` or `HAZARD`.
        taken_for_ratios: Its betas proved to be odds ratios.
    """

    table: Table
    hints: Hints
    decoder: Decoder
    sample: pl.DataFrame
    raw_sample: pl.DataFrame
    columns: dict[str, str]
    trait: str
    build: str | None
    scale: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    taken_for_ratios: bool = False

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def reading(self) -> Reading:
        return self.decoder.reading

    def has(self, column: str) -> bool:
        """Whether a standard column has values, as far as the first rows show."""
        return self.sample[column].null_count() < len(self.sample)

    def describe(self) -> str:
        roles = ", ".join(f"{role}={where}" for role, where in self.columns.items())
        kind = "binary, in log odds" if self.scale == BINARY else self.scale
        build = f", on {self.build}" if self.build else ""
        return f"{self.name}: read as {self.reading.format.title} ({kind}{build}): {roles}."


def open_study(source: Any, formats: Mapping[str, Format], hints: Hints | None = None) -> Study:
    """Open a path or a frame of summary statistics.

    Raises:
        InputError: It cannot be read, or its header leaves the effect allele or trait in doubt.
    """
    hints = hints or Hints()
    table = open_table(source, recogniser(formats, hints), f"the {hints.side}'s data frame")
    reading, doubtful = with_trait_column(table, choose_reading(table, formats, hints), hints)
    raw = table.sample()
    decoder = Decoder(table.name, reading, _facts(table, reading, hints), decimal_mark(raw))
    if hints.trait is not None and reading.column_set is None:
        raw = _first_rows_of(hints.trait, raw, decoder, table, hints)
    raw = _results(raw, decoder, table)
    decoder = _checked_ranges(raw, decoder, hints)
    sample = decoder.standard(raw)
    checked, warnings = _checked_effects(raw, sample, decoder, hints)
    if taken_for_ratios := checked is not decoder:
        decoder, sample = checked, checked.standard(raw)
    hazards = decoder.lenient(raw, "hazard_ratio").is_not_null().any()
    scale, divisor, scale_notes = _scale(sample, decoder, hints, hazards)
    if divisor != 1:
        decoder = replace(decoder, divisor=divisor)
        sample = decoder.standard(raw)
    if scale == LINEAR:
        warnings, scale_notes = warnings + scale_notes, []
    if doubtful:
        warnings.append(f"{doubt_about(doubtful, table, hints)} It was read as one trait.")
    if table.layout and table.path and ends_mid_line(table.path):
        warnings.append(f"{table.name} has no line end after its last row. Check that it is whole.")
    return Study(
        table,
        hints,
        decoder,
        sample,
        raw,
        columns=_columns_in_use(raw, decoder),
        trait=_trait_name(table, reading, sample, hints),
        build=_build(raw, decoder, hints),
        scale=scale,
        notes=tuple(_derivation_notes(sample, table.name) + scale_notes),
        warnings=tuple(warnings),
        taken_for_ratios=taken_for_ratios,
    )


def check_usable_for_mr(study: Study) -> None:
    """Refuse a study whose alleles cannot be aligned, or whose effects have no scale."""
    sample, option = study.sample, study.hints.option("columns")
    if 2 * sample["effect_allele"].str.contains(r"^\d+$").sum() > len(sample):
        raise InputError(
            f"{study.name} codes its alleles as numbers, which cannot be aligned with another "
            "study. Export it with the letters A, C, G and T."
        )
    if study.has("se"):
        return
    if study.has("beta"):
        raise InputError(
            f"{study.name} gives no way to get a standard error: it has no standard error, "
            f"confidence interval, z-score or p-value. Name one with {option} se=COLUMN."
        )
    if study.has("z"):
        raise InputError(
            f"{study.name} gives no way to get a standard error: z-scores need an allele "
            f"frequency and a sample size beside them. Add those, with {option} eaf=COLUMN "
            f"or {study.hints.option('n')}, or use a file with effects."
        )


def _facts(table: Table, reading: Reading, hints: Hints) -> Facts:
    facts = stated_facts(table, reading.column_set)
    cases, controls = (reading.counts.get(k, getattr(facts, k)) for k in ("cases", "controls"))
    return replace(facts, n=hints.n or facts.n, cases=cases, controls=controls)


def _first_rows_of(
    trait: str, sample: pl.DataFrame, decoder: Decoder, table: Table, hints: Hints
) -> pl.DataFrame:
    """In a file of many traits, the others' rows say nothing about this one's scale."""
    columns = decoder.reading.columns(TRAIT_ROLES)
    if not columns:
        return sample
    for raw, _ in table.batches(RowFilter(columns, lambda raw: decoder.of_trait(raw, trait))):
        if len(raw):
            return raw.head(len(sample))
    raise pick_a_trait(table.name, trait_labels(decoder.traits(sample)), hints)


def trait_labels(traits: Iterable[tuple[str | None, ...]]) -> list[str]:
    """For each name and identifier, what the user can pick the trait by."""
    return list({labels[-1] or labels[0] or "" for labels in traits})


def _results(raw: pl.DataFrame, decoder: Decoder, table: Table) -> pl.DataFrame:
    if raw.is_empty():
        raise no_rows(table)
    results = raw.filter(decoder.eligible(raw))
    if results.is_empty():
        wanted = " and ".join(f"{c} = {values[0]}" for c, values in decoder.reading.keep.items())
        raise InputError(f"{table.name} starts with no rows of {wanted}. Give additive results.")
    return results


def _recast(decoder: Decoder, old: str, new: str) -> Decoder:
    sources = {new if role == old else role: at for role, at in decoder.reading.sources.items()}
    return replace(decoder, reading=replace(decoder.reading, sources=sources))


def _checked_ranges(raw: pl.DataFrame, decoder: Decoder, hints: Hints) -> Decoder:
    """Refuse a column whose values cannot be what its name says."""
    if "ln_p" in decoder.reading.sources and (decoder.lenient(raw, "ln_p") > 0).any():
        decoder = _recast(decoder, "ln_p", "p")
    option = hints.option("columns")
    limits = {
        "p": (1, f"p-values. If they are logarithms, give {option} log10_p=COLUMN"),
        "eaf": (1, f"frequencies. Convert percentages, or ignore it with {option} eaf="),
        "odds_ratio": (np.inf, f"odds ratios. If they are log odds, give {option} beta=COLUMN"),
    }
    for role, (most, remedy) in limits.items():
        values = decoder.lenient(raw, role).drop_nulls().to_numpy()
        # -9 and -1 are the missing values of older programs.
        wrong = values[((values < 0) | (values > most)) & (values != -9) & (values != -1)]
        if 20 * len(wrong) > len(values):
            raise InputError(
                f"{decoder.name}: column {str(decoder.reading.sources[role][0])!r} has values such "
                f"as {wrong[0]:g}, which cannot be {remedy}."
            )
    return decoder


def _checked_effects(
    raw: pl.DataFrame, sample: pl.DataFrame, decoder: Decoder, hints: Hints
) -> tuple[Decoder, list[str]]:
    """Compare effects with p-values, and catch odds ratios that are labelled as betas."""
    agreement = _agreement(sample)
    if _like_ratios(decoder.lenient(raw, "beta"), hints) and not _agrees(agreement):
        column = decoder.reading.sources["beta"][0]
        found = f"{decoder.name}: {column} is always positive and centred on 1, like an odds ratio"
        as_ratio = _recast(decoder, "beta", "odds_ratio")
        if _agrees(_agreement(as_ratio.standard(raw))):
            return as_ratio, [f"{found}, and the p-values confirm it. It was read as one."]
        raise InputError(
            f"{found}. Which is it? Give {hints.option('columns')} odds_ratio={column} "
            f"or beta={column}."
        )
    return decoder, _contradiction(decoder.name, agreement)


def _like_ratios(written: pl.Series, hints: Hints) -> bool:
    beta = written.drop_nulls().to_numpy()
    if "beta" in hints.columns or len(beta) < _FEWEST_TO_JUDGE:
        return False
    return bool(beta.min() > 0 and 0.8 < np.median(beta) < 1.25)


def _contradiction(name: str, agreement: float | None) -> list[str]:
    if agreement is None or _agrees(agreement):
        return []
    return [
        f"{name}: the effects and standard errors contradict the p-values: they give z-scores "
        f"about {agreement:.2g} times as large. Check the columns chosen and their scale."
    ]


def _agreement(sample: pl.DataFrame) -> float | None:
    """The typical ratio of effect over standard error to the z-score that p implies."""
    log_p, z = sample["stated_log_p"].to_numpy(), sample["z"].to_numpy()
    stated = sample["se_from"].eq_missing("").to_numpy() & np.isfinite(z)
    stated = stated & (log_p >= 0.3) & (log_p <= 250)
    if stated.sum() < _FEWEST_TO_JUDGE:
        return None
    return float(np.median(np.abs(z[stated]) / z_of(log_p[stated])))


def _agrees(agreement: float | None) -> bool:
    return agreement is not None and 0.75 < agreement < 1.33


def _scale(
    sample: pl.DataFrame, decoder: Decoder, hints: Hints, hazards: bool
) -> tuple[str, float, list[str]]:
    """The scale of the effects, what to divide them by to get there, and what to say of it."""
    reading, ratios = decoder.reading, sample["is_ratio"].any()
    if hazards:
        return HAZARD, 1.0, []
    stated = ratios or reading.binary or decoder.facts.binary or (sample["cases"] > 0).any()
    units = sample["units"]
    stated = stated or bool(
        hints.case_fraction or (units.count() and units.str.contains(LOG_ODDS).any())
    )
    if not (stated if hints.binary is None else hints.binary):
        return CONTINUOUS, 1.0, []
    standardised = sample["se_from"].str.starts_with("the z-score").any()
    frequency = pl.col("maf")
    implied_sd = pl.col("se") * (2 * frequency * (1 - frequency) * pl.col("n")).sqrt()
    sd, cases = sample.select(implied_sd.median(), (pl.col("cases") / pl.col("n")).median()).row(0)
    linear = reading.linear or (sd is not None and sd < _LINEAR_SD and not ratios)
    if not linear and not standardised:
        return BINARY, 1.0, []
    origin = "are in SD units" if standardised else "come from a linear model"
    found = f"{decoder.name}: the effects on this binary trait {origin}"
    fraction = hints.case_fraction or (None if standardised else cases)
    if not fraction or not 0 < fraction < 1:
        remedy = f"Give {hints.option('case-fraction')} to convert them."
        return LINEAR, 1.0, [f"{found}, so they are not log odds and give no odds ratio. {remedy}"]
    variance = fraction * (1 - fraction)
    divisor = variance**0.5 if standardised else variance
    done = f"divided by {divisor:.4g} (case fraction {fraction:.4g}) to approximate log odds"
    return BINARY, divisor, [f"{found}, and were {done}."]


def scale_of_trait(study: Study, name: str, rows: pl.DataFrame) -> tuple[str, float, list[str]]:
    """From rows of one trait in a long file: its scale, a factor for its effects, and doubts.

    Raises:
        InputError: Its effects seem not to be of the kind that the file's first rows hold.
    """
    applied, agreement = study.decoder.divisor, _agreement(rows)
    rows = rows if applied == 1 else rows.with_columns(pl.col("beta", "se") * applied)
    as_betas = rows["beta"].filter(~rows["is_ratio"])
    if (study.taken_for_ratios or _like_ratios(as_betas, study.hints)) and not _agrees(agreement):
        raise InputError(
            f"{study.name} seems to give odds ratios for some traits and betas for others in one "
            f"column, so the effects of {name} are in doubt. Give odds ratios a column called OR."
        )
    scale, divisor, notes = _scale(rows, study.decoder, study.hints, study.scale == HAZARD)
    return scale, applied / divisor, _contradiction(name, agreement) + notes * (scale == LINEAR)


def _derivation_notes(sample: pl.DataFrame, name: str) -> list[str]:
    ways = [way for way in sample["se_from"].drop_nulls().unique(maintain_order=True) if way]
    notes = [f"{name}: standard errors that it lacks were computed from {way}." for way in ways]
    if any(way.startswith("the z-score") for way in ways):
        notes.append(f"{name}: effects computed from z-scores are in SD units of the trait.")
    return notes


def _columns_in_use(raw: pl.DataFrame, decoder: Decoder) -> dict[str, str]:
    used = {}
    for role, parts in decoder.reading.sources.items():
        values = zip(parts, decoder.parts(raw, role), strict=True)
        names = [str(p) for p, own in values if p == Part(p.column) or not own.is_null().all()]
        if names:
            used[role] = " or ".join(names)
    return used


def name_of_file(path: Path | None, reading: Reading | None, hints: Hints) -> str:
    """The trait's name, unless the rows give one."""
    stem = short_name(path) if path else hints.side
    if reading and reading.column_set:
        return reading.column_set if reading.fields_in else f"{stem} ({reading.column_set})"
    return (hints.trait or stem).strip() or hints.side


def _trait_name(table: Table, reading: Reading, sample: pl.DataFrame, hints: Hints) -> str:
    named = sample["trait"].fill_null(sample["trait_id"]).drop_nulls()
    own = named[0].strip() if len(named) and not reading.column_set else ""
    return own or name_of_file(table.path, reading, hints)


def _build(raw: pl.DataFrame, decoder: Decoder, hints: Hints) -> str | None:
    if hints.build is not None:
        if build := genome_build(hints.build):
            return build
        raise InputError(
            f"{hints.option('build')} {hints.build!r} is unknown; choose GRCh37, GRCh38 or NCBI36."
        )
    in_ids = None
    if "position" not in decoder.reading.sources:
        suffixes = [
            ids.cast(pl.String).str.extract(r"_(b3\d)$") for ids in decoder.parts(raw, "id")
        ]
        in_ids = genome_build(" ".join(pl.concat(suffixes).drop_nulls().unique()))
    return decoder.facts.build or in_ids or decoder.reading.format.build
