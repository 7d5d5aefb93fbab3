"""Passes through a study, each in bounded memory: all its rows, the strong ones, or named ones."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import Part
from mendelax.genetics.overlap import FEWEST_VARIANTS
from mendelax.genetics.p_values import z_of
from mendelax.io import identity
from mendelax.io.gwas.background import NO_SAMPLE, BackgroundSampler
from mendelax.io.gwas.reading import pick_a_trait
from mendelax.io.gwas.rows import P_ROLES, SIZE_ROLES, TRAIT_ROLES
from mendelax.io.gwas.statistics import FROM_INTERVAL, FROM_RATIO, STATED
from mendelax.io.gwas.study import Study, trait_labels
from mendelax.io.gwas.trait_column import check_later_rows
from mendelax.io.sources import PARSERS, RowFilter
from mendelax.kernel.threads import ahead

MOST_PICKED = 2_000_000
_ROWS_DECODED_AT_ONCE = 100_000
_SIZES_PER_BLOCK = 5000
_PLAIN_ROLES = (*SIZE_ROLES, "position", "beta", "odds_ratio", "hazard_ratio", "se", "z")

Test = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True)
class Region:
    """A stretch of a chromosome, with both ends included."""

    chromosome: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.chromosome}:{self.start}-{self.end}"

    def holds(self, position: str = "position") -> pl.Expr:
        within = pl.col(position).is_between(self.start, self.end)
        return (pl.col("chromosome") == self.chromosome) & within


@dataclass(frozen=True)
class Scan:
    """The result of a pass.

    Attributes:
        rows: The rows picked, with the standard columns, in the file's order.
        seen: How many rows the file has.
        large_n: The 90th percentile of its sample sizes, if that was asked for.
        background: A sample of all its variants, if that was asked for.
    """

    rows: pl.DataFrame
    seen: int
    large_n: float | None = None
    background: pl.DataFrame | None = None


def rows_of_trait(
    study: Study, check_beyond: float = math.inf, p_values: bool = True
) -> Iterator[pl.DataFrame]:
    """All results of the chosen trait, in batches with the standard columns.

    Args:
        study: The file.
        check_beyond: Rows whose z-score is larger in size are always checked against themselves.
        p_values: If False, `log_p` may be null.
    """
    whole = Pass(study)
    numbers = _plain_numbers(study, [*_PLAIN_ROLES, "eaf", "maf"])
    batches = (batch.frame for batch in study.table.batches(numbers=numbers))
    own = (raw.filter(whole.wanted(raw, EVERY.test)) for raw in batches)
    # Checking every row would double the cost, so it is done only if the first rows needed it.
    thorough = (study.sample["se_from"] == FROM_RATIO).any()
    decoder = replace(study.decoder, effects_only=not (thorough or p_values))

    def standard(raw: pl.DataFrame) -> pl.DataFrame:
        rows = decoder.standard(raw, thorough)
        strong = (rows["z"].abs() > check_beyond).arg_true()
        if thorough or strong.is_empty():
            return rows
        checked = study.decoder.standard(raw[strong])["beta", "se", "z", "log_p", "caveat"]
        return rows.with_columns(rows[each.name].scatter(strong, each) for each in checked)

    return ahead(standard, own, PARSERS)


class Pick(NamedTuple):
    """What a pass looks for: a quick `test` on the columns of these roles, then an exact one."""

    roles: Sequence[str]
    test: Test
    keep: pl.Expr


class Bystander(Protocol):
    """Takes rows of a pass for its own ends, before they are decoded."""

    @property
    def roles(self) -> Sequence[str]:
        """Those whose columns `test` needs."""

    @property
    def test(self) -> Test:
        """Marks the rows that it wants."""

    def add(self, raw: pl.DataFrame) -> None:
        """Take those rows, and perhaps others, with all of the file's columns."""


EVERY = Pick([], lambda raw: _all(raw, True), pl.lit(True))


def short_list(study: Study, most: int, sizes: bool = False) -> Scan | None:
    """The trait's rows, or None as soon as there prove to be more than `most`."""
    return Pass(study, sizes).run(EVERY, most)


def strong_rows(
    study: Study,
    log_p: float,
    region: Region | None = None,
    sizes: bool = False,
    background: bool = False,
) -> tuple[Scan, pl.Series]:
    """The rows with at least this -log10 p, and which of them may have a copy among the rest."""
    whole = Pass(study, sizes, remember=True, background=background)
    scan = _complete(whole.run(strong(study, log_p, region)), study)
    own = scan.rows["fingerprint"]
    return scan, own.is_in(whole.also_elsewhere(own).implode())


def strong(study: Study, log_p: float, region: Region | None) -> Pick:
    """Picks the rows with at least this -log10 p, in the region if there is one."""
    roles, is_strong = _strength_test(study, log_p)
    within = region is not None and "position" in study.reading.sources

    def test(raw: pl.DataFrame) -> pl.Series:
        wanted = is_strong(raw)
        if region and within:
            position = study.decoder.lenient(raw, "position")
            wanted &= position.is_between(region.start - 1, region.end).fill_null(True)
        return wanted

    # The slack keeps a p-value that equals the threshold from being lost to rounding.
    keep = (pl.col("log_p") >= log_p - 1e-9) & (region.holds("own_position") if region else True)
    return Pick(roles, test, keep)


def rows_like(
    study: Study, wanted: pl.DataFrame, sizes: bool = False, background: bool = False
) -> Scan:
    """The rows that share a name or a base position with one of `wanted`."""
    whole = Pass(study, sizes, background=background)
    return _complete(whole.run(Lookup(wanted).in_study(study)), study)


class Lookup:
    """Variants to find by name or base position, in any number of studies."""

    def __init__(self, wanted: pl.DataFrame) -> None:
        self._named = identity.named_among(wanted["names"].explode().drop_nulls().unique())
        self._placed = identity.among(wanted["position"].cast(pl.Float64))

    def in_study(self, study: Study) -> Pick:
        decoder = study.decoder
        placed = "position" in study.reading.sources or study.has("position")

        def test(raw: pl.DataFrame) -> pl.Series:
            found = self._placed(pl.Series(decoder.positions(raw))) if placed else _all(raw, False)
            for text in () if found.all() else decoder.parts(raw, "id"):
                found |= self._named(text.cast(pl.String))
            return found

        return Pick(decoder.place_roles, test, pl.lit(True))


def _complete(scan: Scan | None, study: Study) -> Scan:
    if scan is None:
        raise too_many(study)
    return scan


def too_many(study: Study) -> InputError:
    """For a pass that picks more rows than can be held."""
    return InputError(
        f"{study.name}: over {MOST_PICKED:,} rows were selected, which is the limit. "
        "Lower --p-threshold or give a --region.",
        "too-many-rows",
    )


def _all(raw: pl.DataFrame, value: bool) -> pl.Series:
    return pl.Series(np.full(len(raw), value))


def _strength_test(study: Study, log_p: float) -> tuple[list[str], Test]:
    """A cheap test on few columns that every strong row passes, as do rows it cannot judge.

    A row passes by its p-value or by its effect, so that a wrong p-value cannot hide it.
    """
    number, sources, ways = study.decoder.array, study.reading.sources, study.sample["se_from"]
    loose = max(log_p - 1e-6, 0.0)
    least_z = float(z_of(loose))
    stated = [role for role in P_ROLES if role in sources][: study.has("stated_log_p")]
    effects = [role for role in ("beta", "odds_ratio", "hazard_ratio") if role in sources]
    effect = [role for role in effects if study.decoder.lenient(study.raw_sample, role).count()][:1]
    measures = ["z"] if "z" in sources else []
    if effect and ways.is_in([STATED, FROM_RATIO]).any():
        measures = [*effect, "se"]
    elif effect and (ways == FROM_INTERVAL).any():
        measures = [*effect, "ci_lower", "ci_upper"]
    # Without standard errors, rows at a floor such as 0.0001 may be far stronger than that.
    floored = study.sample["stated_log_p"].has_nulls() and not (ways == STATED).any()
    largest_p = max(10**-loose, 0.001 * floored)

    def weak_by_p(raw: pl.DataFrame) -> np.ndarray:
        values = number(raw, stated[0])
        if stated[0] == "p":
            return (values > largest_p) & (values <= 1)
        return np.abs(values) < loose * (np.log(10) if stated[0] == "ln_p" else 1)

    def z_score(raw: pl.DataFrame) -> np.ndarray:
        first, *errors = (number(raw, role) for role in measures)
        additive = np.log if measures[0].endswith("ratio") else np.asarray
        if len(errors) == 2:
            errors = [(additive(errors[1]) - additive(errors[0])) / 3.9]
        return np.abs(additive(first) / errors[0] if errors else first)

    def passes(raw: pl.DataFrame) -> pl.Series:
        with np.errstate(all="ignore"):
            z = z_score(raw) if measures else np.full(len(raw), np.nan)
        return pl.Series(~weak_by_p(raw) | (z >= least_z) if stated else ~(z < least_z))

    return [*stated, *measures], passes


def _plain_numbers(study: Study, roles: Sequence[str]) -> list[str]:
    """The columns of these roles whose first cells need no respelling."""
    sources, first = study.reading.sources, study.raw_sample
    if study.decoder.mark == "," or study.table.typed is not None or study.table.is_short:
        return []
    as_text = study.reading.columns(role for role in sources if role not in roles)
    parts = [part for role in roles for part in sources.get(role, ())]
    whole = [
        part.column for part in parts if part == Part(part.column) and part.column not in as_text
    ]
    whole = list(dict.fromkeys(whole))
    plain = (
        pl.col(name).cast(pl.Float64, strict=False).is_not_null() | (pl.col(name) == "NA")
        for name in whole
    )
    return [each.name for each in first.select(plain) if each.all()]


def _fingerprint_roles(study: Study) -> list[str]:
    place = ["chromosome", "position"] if "position" in study.reading.sources else ["id"]
    return [*place, "effect_allele", "other_allele", *TRAIT_ROLES]


def _fingerprints(study: Study, raw: pl.DataFrame) -> pl.Series:
    """Equal for rows of one variant whichever allele they count, at 8 bytes a row."""
    roles = [role for role in _fingerprint_roles(study) if role != "position"]
    columns = dict.fromkeys(study.reading.columns(roles))
    alleles = study.reading.columns(["effect_allele", "other_allele"])
    position = pl.lit(pl.Series(study.decoder.array(raw, "position"))).hash()
    hashes = (pl.col(c).hash(0 if c in alleles else seed) for seed, c in enumerate(columns, 1))
    return raw.select(reduce(operator.add, hashes, position)).to_series()


class Pass:
    """One pass. Unless told to `mix` them, it reads the chosen trait only and refuses several.

    Attributes:
        seen: The rows looked at so far.
        traits: The names and identifiers met so far, whether or not any of their rows were picked.
    """

    def __init__(
        self,
        study: Study,
        sizes: bool = False,
        remember: bool = False,
        mix: bool = False,
        background: bool = False,
        bystander: Bystander | None = None,
    ) -> None:
        self.study, self.mix, self.seen = study, mix, 0
        self.sizes: list[tuple[np.ndarray, float]] | None = [] if sizes else None
        self.fingerprints: list[pl.Series] | None = [] if remember else None
        self.traits: set[tuple[str | None, ...]] = set()
        self.trait_columns = study.reading.columns(TRAIT_ROLES)
        too_short = study.table.is_short and len(study.table.sample()) < FEWEST_VARIANTS
        self._sampler = BackgroundSampler(study) if background and not too_short else None
        self._bystanders: list[Bystander] = [*filter(None, (self._sampler, bystander))]
        self._no_sample = NO_SAMPLE if background else None

    def run(self, pick: Pick, most: int = MOST_PICKED) -> Scan | None:
        """The rows picked, or None as soon as there prove to be more than `most`."""
        kept: list[pl.DataFrame] = []
        for rows in self.pieces(pick, min(most, _ROWS_DECODED_AT_ONCE)):
            kept.append(rows)
            if sum(map(len, kept)) > most:
                return None
        return Scan(pl.concat(kept, rechunk=True), self.seen, self.large_n(), self.background())

    def pieces(self, pick: Pick, size: int = _ROWS_DECODED_AT_ONCE) -> Iterator[pl.DataFrame]:
        """The rows picked, with the standard columns, about `size` at a time."""
        study, reading = self.study, self.study.reading
        roles = [*pick.roles, *(SIZE_ROLES if self.sizes is not None else ())]
        roles += _fingerprint_roles(study) if self.fingerprints is not None else []
        roles += [role for each in self._bystanders for role in each.roles]
        columns = [*reading.columns(roles), *reading.keep, *reading.refused, *self.trait_columns]

        def test(raw: pl.DataFrame) -> pl.Series:
            return reduce(
                operator.or_, (each.test(raw) for each in self._bystanders), pick.test(raw)
            )

        numbers = [
            name for name in _plain_numbers(study, [*P_ROLES, *_PLAIN_ROLES]) if name in columns
        ]
        row_filter = RowFilter(
            columns or study.table.names[:1], partial(self.wanted, test=test), numbers
        )
        waiting: list[pl.DataFrame] = []
        for raw, count in study.table.batches(row_filter):
            if sum(map(len, waiting)) > size:
                yield self._decoded(waiting, pick)
                waiting = []
            for each in self._bystanders:
                each.add(raw)
            waiting.append(raw)
            self.seen += count
        yield self._decoded(waiting, pick)

    def background(self) -> pl.DataFrame | None:
        """A sample of all the variants seen, if that was asked for."""
        return self._sampler.sample() if self._sampler else self._no_sample

    def also_elsewhere(self, picked: pl.Series) -> pl.Series:
        """Those of the picked rows' fingerprints that a row which was not picked has too."""
        assert self.fingerprints is not None
        is_picked = identity.among(picked)
        everywhere = pl.concat(each.filter(is_picked(each)) for each in self.fingerprints)
        if len(everywhere) == len(picked):
            return picked.clear()
        counts = everywhere.alias(picked.name).value_counts()
        counts = counts.join(picked.value_counts(), on=picked.name)
        return counts.filter(pl.col("count") > pl.col("count_right"))[picked.name]

    def _decoded(self, waiting: list[pl.DataFrame], pick: Pick) -> pl.DataFrame:
        raw = pl.concat(waiting, rechunk=True)
        raw = raw.filter(pick.test(raw)) if self._bystanders else raw
        study = self.study
        if self.seen > len(study.raw_sample):
            check_later_rows(study.table, study.reading, study.hints, raw)
        # A list of instruments is small enough to have been decoded when it was opened.
        rows = study.sample if raw.equals(study.raw_sample) else study.decoder.standard(raw)
        if self.fingerprints is not None:
            rows = rows.with_columns(fingerprint=_fingerprints(study, raw))
        return rows if pick is EVERY else rows.filter(pick.keep)

    def wanted(self, raw: pl.DataFrame, test: Test) -> pl.Series:
        eligible = self.study.decoder.eligible(raw)
        if self.trait_columns:
            eligible &= self._of_trait(raw)
        if self.sizes is not None:
            sizes = self.study.decoder.sample_size(raw).filter(eligible).drop_nulls().sort()
            step = len(sizes) // _SIZES_PER_BLOCK + 1
            self.sizes.append((sizes.gather_every(step).to_numpy(), step))
        if self.fingerprints is not None:
            self.fingerprints.append(_fingerprints(self.study, raw).filter(eligible))
        return eligible & test(raw)

    def _of_trait(self, raw: pl.DataFrame) -> pl.Series:
        decoder, hints = self.study.decoder, self.study.hints
        own = _all(raw, True) if hints.trait is None else decoder.of_trait(raw, hints.trait)
        self.traits.update(decoder.traits(raw.filter(own)))
        if not self.mix and len(traits := list(self.traits)) > 1:
            raise pick_a_trait(self.study.name, trait_labels(traits), hints)
        return own

    def large_n(self) -> float | None:
        """The 90th percentile of the sample sizes, if they were asked for."""
        if not self.sizes or not any(len(sizes) for sizes, _ in self.sizes):
            return None
        values = np.concatenate([sizes for sizes, _ in self.sizes])
        weights = np.concatenate([np.full(len(sizes), step) for sizes, step in self.sizes])
        return float(np.quantile(values, 0.9, weights=weights, method="inverted_cdf"))
