"""A sample of a study's variants, whatever their p-values, and the overlap that two samples show.

Whether a variant is sampled depends only on its position and its ids, so different studies sample
the same variants. The sample is taken during a pass that is made anyway.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Int

from mendelax.errors import InputError
from mendelax.findings import Finding, note, routine
from mendelax.genetics.overlap import (
    BLOCKS,
    FEWEST_VARIANTS,
    ByPair,
    error_correlations,
    is_evident,
)
from mendelax.io.fates import ALIVE
from mendelax.io.files import file_behind
from mendelax.io.gwas.study import Study

SAMPLE_SIZE = 32_000
LARGEST_OVERLAP = 0.95
IMPRECISE_OVERLAP = 0.1
# Fewer megabases than this are a region, whose variants are too correlated to stand for a genome.
_FEWEST_MEGABASES = 10
_LEAST_MAF = 0.01
_PAIRS_AT_ONCE = 2**14
_RANK, _LAST_RANK = "mendelax:rank", 2**64 - 1
_SCHEMA = pl.Schema({"name": pl.UInt64, "place": pl.UInt64, "block": pl.UInt8, "z": pl.Float32})
NO_SAMPLE = _SCHEMA.to_frame()


class BackgroundSampler:
    """Keeps the rows whose position or id has the smallest hashes.

    Attributes:
        roles: The columns that `test` needs.
    """

    def __init__(self, study: Study) -> None:
        self._study, self.roles = study, study.decoder.place_roles
        self._limit = _first_limit(study)
        self._held: list[pl.DataFrame] = []

    def test(self, raw: pl.DataFrame) -> pl.Series:
        """Which rows may belong in the sample, going by those added so far."""
        return pl.Series(self._ranks(raw) < self._limit)

    def add(self, raw: pl.DataFrame) -> None:
        """Offer rows, with all of the file's columns."""
        self._held.append(raw.with_columns(pl.Series(_RANK, self._ranks(raw))))
        if sum(map(len, self._held)) > 1.6 * SAMPLE_SIZE:
            self._trim()

    def sample(self) -> pl.DataFrame:
        """A row per common SNP, in an order that makes any `head` a sample too.

        Returns:
            Hashes of its `name` and its `place`, its `block` of the genome, and `z` for the allele
            that is A or T. There are no rows if the study cannot show an overlap.
        """
        if sum(map(len, self._held)) < FEWEST_VARIANTS:
            return NO_SAMPLE
        raw = self._trim()
        try:
            rows = self._study.decoder.standard(raw.drop(_RANK))
        except InputError:
            # A faulty row that no instrument depends on must not stop the run.
            return NO_SAMPLE
        return _signed_z_scores(rows.with_columns(rank=raw[_RANK]))

    def _trim(self) -> pl.DataFrame:
        held = pl.concat(self._held)
        if len(held) > SAMPLE_SIZE:
            self._limit = np.partition(held[_RANK].to_numpy(), SAMPLE_SIZE)[SAMPLE_SIZE]
        self._held = [held.filter(pl.col(_RANK) < self._limit).rechunk()]
        return self._held[0]

    def _ranks(self, raw: pl.DataFrame) -> np.ndarray:
        decoder = self._study.decoder
        keys = [text.cast(pl.String) for text in decoder.parts(raw, "id")]
        if "position" in self._study.reading.sources:
            keys.append(pl.Series(decoder.positions(raw), nan_to_null=True))
        ranks = np.full(len(raw), _LAST_RANK, np.uint64)
        for key in keys:
            known = key.is_not_null().to_numpy() if key.has_nulls() else True
            np.minimum(ranks, key.hash().to_numpy(), out=ranks, where=known)
        return ranks


def _first_limit(study: Study) -> int:
    """A safe guess from the file's size, which spares parsing rows that would later be dropped."""
    if study.table.path is None or study.table.typed is not None:
        return _LAST_RANK
    head = study.raw_sample.head(100)
    row_bytes = len(head.write_csv(include_header=False)) / max(len(head), 1)
    fewest_rows = int(file_behind(study.table.path).stat().st_size / (1.5 * row_bytes + 1)) + 1
    share, first = min(SAMPLE_SIZE / fewest_rows, 1), study.table.sample()
    keys = [*study.decoder.parts(first, "id"), *study.decoder.parts(first, "position")]
    # A row with both an id and a position of its own has two chances, unless other traits' rows
    # take up some of the file.
    if sum(key.n_unique() > 0.9 * len(first) for key in keys) > 1 and study.hints.trait is None:
        share = 1 - (1 - share) ** 0.5
    return min(int(_LAST_RANK * share), _LAST_RANK)


def _signed_z_scores(rows: pl.DataFrame) -> pl.DataFrame:
    # Of a SNP that is not palindromic, one allele is A or T on either strand, and the other is not.
    effect, other = pl.col("effect_allele"), pl.col("other_allele")
    weak, strong = ["A", "T"], ["C", "G"]
    forward = effect.is_in(weak) & other.is_in(strong).fill_null(True)
    backward = effect.is_in(strong) & other.is_in(weak).fill_null(True)
    common = (pl.col("maf") >= _LEAST_MAF).fill_null(True)
    usable = ALIVE & (forward | backward) & common & pl.col("z").is_finite()
    rows = rows.select(
        *("rank", "chromosome", "position"),
        name=pl.col("names").list.first(),
        z=pl.when(forward).then("z").otherwise(-pl.col("z")),
    ).filter(rows.select(usable).to_series())
    megabases = rows.select("chromosome", pl.col("position") // 1_000_000).drop_nulls()
    if len(megabases) and megabases.n_unique() < _FEWEST_MEGABASES:
        return NO_SAMPLE
    name, place = pl.col("name"), pl.concat_str("chromosome", "position", separator=":")
    rows = rows.sort("chromosome", "position", maintain_order=True).select(
        "rank",
        name=pl.when(name.is_not_null()).then(name.hash()),
        place=pl.when(place.is_not_null()).then(place.hash()),
        block=pl.int_range(pl.len()) * BLOCKS // pl.len(),
        z="z",
    )
    return rows.sort("rank", maintain_order=True).drop("rank").cast(_SCHEMA)


@dataclass(frozen=True)
class Overlaps:
    """The correlation of each exposure's errors with each outcome's.

    Attributes:
        correlation: The estimates; NaN where the samples cannot give one.
        se: Their standard errors, which include what polygenic effects leave in doubt.
    """

    correlation: ByPair
    se: ByPair

    @property
    def used(self) -> ByPair:
        """What to give the methods: zero where none is evident, and NaN where it cannot be told."""
        rounded = np.clip(self.correlation.round(2), -LARGEST_OVERLAP, LARGEST_OVERLAP)
        return np.where(is_evident(self.correlation, self.se), rounded, 0 * np.abs(rounded))

    def finding(self, exposure: int, outcome: int, traits: Sequence[str]) -> Finding:
        """What to tell the user of the pair at these positions, whose two names are `traits`."""
        at, names = (exposure, outcome), " and ".join(traits)
        if np.isnan(self.correlation[at]):
            return routine(
                "overlap-not-estimated",
                f"{names} share too few genome-wide variants to show an overlap, so their samples "
                "are taken to be separate. If they are not, give --overlap.",
            )
        message = (
            f"Across the genome, the errors of {names} have correlation "
            f"{self.correlation[at].round(2) + 0:.2f} (SE {self.se[at]:.2f}), "
        )
        if self.used[at]:
            code = "overlap"
            message += "as when samples overlap. Methods that can allow for it do so."
        else:
            code = "no-overlap-found"
            message += "so their samples are taken to be separate."
        set_aside = not self.used[at] and abs(self.correlation[at]) > max(2 * self.se[at], 0.1)
        if self.se[at] <= IMPRECISE_OVERLAP and not set_aside:
            return routine(code, message)
        remedy = (
            "Shared polygenic effects leave this in doubt; --ld-scores or --overlap settles it."
        )
        return note("imprecise-overlap", f"{message} {remedy}")


def estimate_overlaps(
    exposures: Sequence[pl.DataFrame | None], outcomes: Sequence[pl.DataFrame | None]
) -> Overlaps:
    """Estimate the overlap of every exposure with every outcome, by products of matrices.

    Variants are matched by name or, for a pair that shares far more that way, by position.

    Args:
        exposures: Each study's `BackgroundSampler.sample`, or None if it has none.
        outcomes: The same.
    """
    found = np.full((2, len(exposures), len(outcomes)), np.nan)
    step = int(np.clip(_PAIRS_AT_ONCE // max(len(outcomes), 1), 1, 128))
    for start in range(0, len(exposures), step):
        some = exposures[start : start + step]
        own, enough = found[:, start : start + step], np.zeros((len(some), len(outcomes)))
        most = np.minimum.outer(_sizes(some), _sizes(outcomes))
        for key in ("name", "place"):
            if (most < np.maximum(2 * enough, FEWEST_VARIANTS)).all():
                break
            x, y, blocks = _aligned(some, outcomes, key)
            shared = np.isfinite(x).astype(np.float32) @ np.isfinite(y).astype(np.float32).T
            if (better := shared >= np.maximum(2 * enough, FEWEST_VARIANTS)).any():
                own[:, better] = np.array(error_correlations(x, y, blocks))[:, better]
            enough = shared
    return Overlaps(*found)


def _sizes(samples: Sequence[pl.DataFrame | None]) -> list[int]:
    return [0 if sample is None else len(sample) for sample in samples]


def _aligned(
    exposures: Sequence[pl.DataFrame | None], outcomes: Sequence[pl.DataFrame | None], key: str
) -> tuple[np.ndarray, np.ndarray, Int[np.ndarray, " variant"]]:
    """Both sides' z-scores as (study, variant), over the keys that both have, and their blocks."""
    distinct = pl.col(key).is_not_null() & pl.col(key).is_unique()
    sides = [
        [NO_SAMPLE if sample is None else sample.filter(distinct) for sample in side]
        for side in (exposures, outcomes)
    ]
    ours, theirs = (pl.concat([NO_SAMPLE, *side]) for side in sides)
    variants = ours.unique(key, keep="first").join(theirs, on=key, how="semi").sort(key)
    columns = variants.select(key).with_row_index("column")
    x, y = (np.full((len(side), len(variants)), np.nan, np.float32) for side in sides)
    for matrix, side in zip((x, y), sides, strict=True):
        for row, sample in zip(matrix, side, strict=True):
            found = sample.join(columns, on=key)
            row[found["column"].to_numpy()] = found["z"].to_numpy()
    return x, y, variants["block"].to_numpy()
