"""Open a GWAS file: choose its reading, check that against its first rows, and describe it."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, note, routine
from mendelax.genetics.formats import Format, Part
from mendelax.io.cells import decimal_mark
from mendelax.io.files import ends_mid_line, short_name
from mendelax.io.gwas.checks import BINARY, TraitInfo, TraitScale, judge_traits
from mendelax.io.gwas.facts import build_of, facts_of
from mendelax.io.gwas.matching import Origin
from mendelax.io.gwas.miswritten import check_signs_not_apart
from mendelax.io.gwas.reading import Hints, Reading, choose_reading, pick_a_trait, recogniser
from mendelax.io.gwas.rows import TRAIT_ROLES, Decoder, numbers_as_text
from mendelax.io.gwas.trait_column import with_trait_column
from mendelax.io.sources import RowFilter, Table, open_table
from mendelax.io.tables import no_rows
from mendelax.options import TableSource

# Of this many effect alleles, some are the commoner one, unless the column holds something else.
_FEWEST_FREQUENCIES = 10


@dataclass(frozen=True, eq=False)
class Study:
    """One trait's summary statistics, opened but not yet read through.

    Attributes:
        sample: The first rows, with the standard columns.
        raw_sample: The same rows, with the table's own.
        columns: Where each role is read from, in words.
        scale: `CONTINUOUS`, `BINARY` for log odds, `LINEAR` or `HAZARD`.
        remarks: What was noticed in its first rows. Report `findings` instead.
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
    remarks: tuple[Finding, ...]
    taken_for_ratios: bool = False

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def reading(self) -> Reading:
        return self.decoder.reading

    @property
    def findings(self) -> tuple[Finding, ...]:
        """How it was read, then what was noticed. A doubt applies to the fits of its trait."""
        roles = ", ".join(f"{role}={where}" for role, where in self.columns.items())
        kind = "binary, in log odds" if self.scale == BINARY else self.scale
        build = f", on {self.build}" if self.build else ""
        how = f"{self.name}: read as {self.reading.format.title} ({kind}{build}): {roles}."
        # The trait may have been renamed, to tell it from another file's.
        own = (replace(one, traits=(self.trait,)) if one.traits else one for one in self.remarks)
        return routine("format-read", how, self.name), *own

    @property
    def effective_n(self) -> bool:
        """Whether its `n` is an effective sample size, and not a count of people."""
        return self.has("effective_n") and self.sample["n"].equals(self.sample["effective_n"])

    @cached_property
    def info(self) -> TraitInfo:
        return _trait_info(self.raw_sample, self.decoder, self.hints, self.trait)

    def has(self, column: str) -> bool:
        """Whether a standard column has values, as far as the first rows show."""
        # A chain may have no place for any of the first rows.
        column = "own_position" if column == "position" else column
        return self.sample[column].null_count() < len(self.sample)

    def origin(self, size: int) -> Origin:
        """What matching and harmonising need to know of it, given how many rows it has."""
        eaf = self.sample["eaf"]
        only_minor = eaf.count() >= _FEWEST_FREQUENCIES and not (eaf.to_numpy() > 0.5).any()
        # Whether lifting worked is judged by the variants, and not taken on trust.
        build = None if self.decoder.chain else self.build
        return Origin(self.name, build, size, self.info, self._allele_remedy(), only_minor)

    def _allele_remedy(self) -> str:
        """The options that would turn its alleles, or its frequencies, the other way round."""
        option, sources = self.hints.option("columns"), self.reading.sources
        role = next((role for role in ("eaf", "oaf") if role in sources), None)
        if role is None or any(
            part != Part(part.column) for part in (*sources[role], *sources["effect_allele"])
        ):
            return f"{option} eaf=,allele_count= leaves the frequencies of {self.name} unread"
        frequency, opposite = sources[role][0], {"eaf": "oaf", "oaf": "eaf"}[role]
        others = sources.get("other_allele", ())
        other = others[0] if len(others) == 1 else "COLUMN"
        return (
            f"in {self.name}, {option} effect_allele={other},{role}={frequency} exchanges the "
            f"alleles, and {option} {opposite}={frequency} (or maf={frequency}) the frequencies"
        )


def open_study(
    source: TableSource, formats: Mapping[str, Format], hints: Hints | None = None
) -> Study:
    """Open summary statistics, and check their reading against their first rows.

    Args:
        source: A path or a frame.
        formats: The formats to recognise, by name.
        hints: What the user says of it.

    Raises:
        InputError: It cannot be read, or its effect allele, its trait or its scale is in doubt.
    """
    return _studies([_start(source, formats, hints or Hints())])[0]


def open_studies(
    sources: Sequence[tuple[TableSource, Hints]], formats: Mapping[str, Format]
) -> list[Study | Exception]:
    """For each source, what `open_study` would return or raise.

    A step costs as much for a few rows as for thousands, so those that are laid out alike are
    decoded as one frame.
    """
    found: dict[int, Study | Exception] = {}
    alike: dict[Hashable, dict[int, _Start]] = defaultdict(dict)
    for number, (source, hints) in enumerate(sources):
        try:
            start = _start(source, formats, hints)
            alike[start.layout() or number][number] = start
        except Exception as error:
            found[number] = error
    for starts in alike.values():
        found.update(zip(starts, _studies_or_errors(list(starts.values())), strict=True))
    return [found[number] for number in range(len(sources))]


class _Start(NamedTuple):
    """A table whose first rows have yet to be decoded, and any question about its traits."""

    table: Table
    hints: Hints
    decoder: Decoder
    raw: pl.DataFrame
    question: str | None

    def layout(self) -> Hashable | None:
        """Equal for tables whose rows can be decoded as one frame. None if these cannot."""
        decoder, reading = self.decoder, self.decoder.reading
        texts = numbers_as_text(self.raw, reading)
        # What a comma means in a number is told from the rest of its column.
        if texts and pl.concat(texts).str.contains(",", literal=True).any():
            return None
        rules = repr([value for name, value in vars(reading).items() if name != "format"])
        columns = tuple(self.raw.columns), tuple(self.raw.dtypes)
        return rules, reading.format.chromosome_25, decoder.facts, decoder.mark, columns


def _start(source: TableSource, formats: Mapping[str, Format], hints: Hints) -> _Start:
    table = open_table(source, recogniser(formats, hints), f"the {hints.side}'s data frame")
    reading, question = with_trait_column(table, choose_reading(table, formats, hints), hints)
    raw = table.sample()
    mark = decimal_mark(raw) if numbers_as_text(raw, reading) else None
    decoder = Decoder(table.name, reading, facts_of(table, reading, hints), mark)
    if hints.trait is not None and reading.column_set is None:
        raw = _first_rows_of(hints.trait, raw, decoder, table, hints)
    raw = _results(raw, decoder, table)
    return _Start(table, hints, _checked_ranges(raw, decoder, hints), raw, question)


def _studies_or_errors(starts: Sequence[_Start]) -> Sequence[Study | Exception]:
    try:
        return _studies(starts)
    except Exception as error:
        if len(starts) == 1:
            return [error]
    return [each for start in starts for each in _studies_or_errors([start])]


def _studies(starts: Sequence[_Start]) -> list[Study]:
    """Decode and judge tables of one `_Start.layout`, each as if it were alone."""
    decoder, sizes = starts[0].decoder, [len(start.raw) for start in starts]
    files = pl.Series(np.repeat(np.arange(len(starts)), sizes))
    stated = decoder.as_stated(pl.concat((start.raw for start in starts), rechunk=True))
    rows = decoder.completed(stated, files=files if len(starts) > 1 else None)
    spans = list(zip(itertools.accumulate(sizes, initial=0), sizes, strict=False))
    samples = [rows.slice(*span) for span in spans]
    traits = [
        _trait_info(raw, own, hints, _trait_name(table, own.reading, sample, hints))
        for (table, hints, own, raw, _), sample in zip(starts, samples, strict=True)
    ]
    verdicts = judge_traits(rows.with_columns(source=files), traits)
    return list(map(_study, starts, (stated.slice(*s) for s in spans), samples, traits, verdicts))


def _study(
    start: _Start, stated: pl.DataFrame, sample: pl.DataFrame, info: TraitInfo, verdict: TraitScale
) -> Study:
    table, hints, decoder, raw, question = start
    remarks = list(verdict.findings)
    for stop in (each for each in remarks if each.severity == "stop"):
        column = decoder.reading.sources["beta"][0].column
        raise InputError(stop.message.replace("COLUMN", column), stop.code)
    if verdict.as_ratios or verdict.divisor != 1:
        decoder = _recast(decoder, "beta", "odds_ratio") if verdict.as_ratios else decoder
        decoder = replace(decoder, divisor=verdict.divisor)
        sample = decoder.completed(stated := decoder.as_stated(raw))
    check_signs_not_apart(table.name, raw, sample["beta"].fill_null(sample["z"]), hints.side)
    if question:
        message = f"{question} It was read as one trait."
        remarks.append(note("trait-column-unclear", message, table.name))
    if table.layout and table.path and ends_mid_line(table.path):
        message = f"{table.name} has no line end after its last row. Check that it is whole."
        remarks.append(note("no-last-line-end", message, table.name))
    return Study(
        table,
        hints,
        replace(decoder, first_rows=stated),
        sample,
        raw,
        columns=_columns_in_use(raw, decoder),
        trait=info.trait,
        build=build_of(raw, decoder, hints),
        scale=verdict.scale,
        remarks=tuple(remarks),
        taken_for_ratios=verdict.as_ratios,
    )


def check_usable_for_mr(study: Study) -> None:
    """Refuse a study whose alleles cannot be aligned, or whose effects have no scale."""
    sample, option = study.sample, study.hints.option("columns")
    if 2 * sample["effect_allele"].str.contains("^[0-9]+$").sum() > len(sample):
        raise InputError(
            f"{study.name} codes its alleles as numbers, which cannot be aligned with another "
            "study. Export it with the letters A, C, G and T.",
            "numbered-alleles",
        )
    if study.has("se"):
        return
    if study.has("beta"):
        raise InputError(
            f"{study.name} gives no way to get a standard error: it has no standard error, "
            f"confidence interval, z-score or p-value. Name one with {option} se=COLUMN.",
            "no-standard-error",
        )
    if study.has("z"):
        raise InputError(
            f"{study.name} gives no way to get a standard error: z-scores need an allele "
            f"frequency and a sample size beside them. Add those, with {option} eaf=COLUMN "
            f"or {study.hints.option('n')}, or use a file with effects.",
            "no-standard-error",
        )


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
    results = raw if (eligible := decoder.eligible(raw)).all() else raw.filter(eligible)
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
        if role not in decoder.reading.sources:
            continue
        values = decoder.lenient(raw, role).to_numpy()
        values = values[~np.isnan(values)]
        # -9 and -1 are the missing values of older programs.
        wrong = values[((values < 0) | (values > most)) & (values != -9) & (values != -1)]
        if 20 * len(wrong) > len(values):
            raise InputError(
                f"{decoder.name}: column {str(decoder.reading.sources[role][0])!r} has values such "
                f"as {wrong[0]:g}, which cannot be {remedy}."
            )
    return decoder


def _trait_info(raw: pl.DataFrame, decoder: Decoder, hints: Hints, trait: str) -> TraitInfo:
    reading = decoder.reading
    hazard = reading.hazard or decoder.lenient(raw, "hazard_ratio").count() > 0
    binary = reading.binary or decoder.facts.binary
    return TraitInfo(decoder.name, trait, hints, binary, reading.linear, hazard)


def scales_of_traits(
    study: Study, names: Mapping[int, str], rows: pl.DataFrame
) -> dict[int, TraitScale | InputError]:
    """Judge some traits of a long file, each by its own rows.

    Args:
        study: The file.
        names: The traits, by the number in the rows' column `source`.
        rows: As the study's decoder gives them.

    Returns:
        Each one's scale, whose divisor takes the place of the decoder's; or an error, if its
        effects seem not to be of the kind that the file's first rows hold.
    """
    place = pl.col("source").replace_strict(list(names), list(range(len(names))))
    rows = rows.with_columns(pl.col("beta", "se") * study.decoder.divisor, source=place)
    traits = [replace(study.info, name=name, trait=name) for name in names.values()]
    scales: dict[int, TraitScale | InputError] = {}
    for (source, name), scale in zip(names.items(), judge_traits(rows, traits), strict=True):
        codes, scales[source] = {each.code for each in scale.findings}, scale
        unlike_the_first = study.taken_for_ratios and "effects-contradict-p-values" in codes
        if scale.as_ratios or "ratio-or-beta" in codes or unlike_the_first:
            scales[source] = InputError(
                f"{study.name} seems to give odds ratios for some traits and betas for others in "
                f"one column, so the effects of {name} are in doubt. Give odds ratios a column "
                "called OR.",
                "ratio-or-beta",
            )
    return scales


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
    named = sample["trait"]
    if sample["trait_id"].count():
        named = named.fill_null(sample["trait_id"])
    own = named.drop_nulls()[0].strip() if named.count() and not reading.column_set else ""
    return own or name_of_file(table.path, reading, hints)
