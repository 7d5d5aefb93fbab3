"""The regions that `coloc` compares, and how one is taken from two GWAS files."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.io.fates import ALIVE
from mendelax.io.gwas.checks import BINARY, HAZARD
from mendelax.io.gwas.scans import Region, short_list, strong_rows
from mendelax.io.gwas.study import Study
from mendelax.io.harmonise import TRUST_LETTERS
from mendelax.io.matching import Origin, align, positions_comparable, without_duplicates
from mendelax.io.selection.candidates import check_region
from mendelax.io.selection.studies import Found, Job, with_quality_fates

MOST_VARIANTS = 200_000
WIDEST_UNSTATED_REGION = 20_000_000
SIDES = {"x": "exposure", "y": "outcome"}


@dataclass(frozen=True)
class Trait:
    """One trait, with a value for each region.

    Attributes:
        counts: Its own variants, shared or not.
        sd: As its standard errors imply; NaN without frequencies and a sample size.
    """

    name: str
    log_odds: bool
    counts: np.ndarray
    sd: np.ndarray


@dataclass(frozen=True)
class Regions:
    """Variants that both traits have: `variant`, `position`, `bx`, `sx`, `by`, `sy`, by region."""

    names: list[str]
    sizes: np.ndarray
    rows: pl.DataFrame
    traits: tuple[Trait, Trait]


def from_studies(exposure: Study, outcome: Study, region: Region | None, job: Job) -> Regions:
    """One region. It lies on the exposure's build."""
    x, seen = _own_rows(exposure, region, job)
    if x.is_empty():
        where = f" in {region}. Check the region and its genome build" if region else ""
        raise InputError(f"{exposure.name} has no usable variant{where}.")
    x = x.sort("position", "variant").with_row_index("key")
    _check_one_region(x, exposure, region)
    found = Found.of(outcome, x, job)
    origins = (
        Origin(exposure.name, exposure.build, seen),
        Origin(outcome.name, outcome.build, found.seen),
    )
    same_build, messages = positions_comparable(x, found.rows, *origins)
    job.findings.add(*messages)
    # Only the sizes of effects count, so no variant is lost to doubt about its strand.
    aligned = align(x, found.rows, TRUST_LETTERS, same_build)
    rows = x.select("variant", "position", bx="beta", sx="se")
    rows = rows.with_columns(by=aligned["beta"], sy=aligned["se"]).drop_nulls("by")
    if rows.is_empty():
        raise InputError(
            f"{exposure.name} and {outcome.name} have no shared variants"
            f"{f' in {region}' if region else ''}: one has variants such as {x['variant'][0]}, the "
            f"other such as {outcome.sample['variant'][0]}. They must cover the same region, with "
            "the same ids or genome build."
        )
    y = found.rows.filter(ALIVE)
    if (same_build and outcome.has("position")) if region else found.seen <= MOST_VARIANTS:
        y = _own_rows(outcome, region, job)[0]
    _warn_if_lead_is_lost(exposure, x, rows["bx"] / rows["sx"], job)
    _warn_if_lead_is_lost(outcome, y, rows["by"] / rows["sy"], job)
    traits = _trait(exposure, x), _trait(outcome, y)
    return Regions([str(region or "all")], np.array([len(rows)]), rows, traits)


def _own_rows(study: Study, region: Region | None, job: Job) -> tuple[pl.DataFrame, int]:
    check_region(study, region is not None)
    if region:
        scan = strong_rows(study, 0.0, region, job.needs_sizes)[0]
    elif (short := short_list(study, MOST_VARIANTS, job.needs_sizes)) is not None:
        scan = short
    else:
        raise InputError(
            f"{study.name} has over {MOST_VARIANTS:,} variants, too many for one region. "
            "Give --region CHR:FROM-TO."
        )
    return without_duplicates(with_quality_fates(scan, job.options)).filter(ALIVE), scan.seen


def _check_one_region(rows: pl.DataFrame, study: Study, region: Region | None) -> None:
    span = rows.select(pl.col("position").max() - pl.col("position").min()).item() or 0
    if not region and (
        rows["chromosome"].drop_nulls().n_unique() > 1 or span > WIDEST_UNSTATED_REGION
    ):
        raise InputError(
            f"{study.name} covers more than one region, and colocalisation assumes one causal "
            "variant at most. Give --region CHR:FROM-TO."
        )


def _warn_if_lead_is_lost(study: Study, own: pl.DataFrame, shared_z: pl.Series, job: Job) -> None:
    shared = np.abs(shared_z.to_numpy()).max()
    z = np.abs(own["z"].to_numpy())
    # A gap of six in z² is a Bayes factor of twenty.
    if len(z) and z.max() ** 2 > max(shared**2 + 6, 16):
        job.findings.warn(
            f"The strongest variant of {study.trait}, {own['variant'][int(z.argmax())]}, is not "
            "among the shared ones. Colocalisation assumes that the causal variants are."
        )


def _trait(study: Study, rows: pl.DataFrame) -> Trait:
    sd = rows.select(implied_sd(pl.col("se"), pl.col("maf"), pl.col("n"))).to_series()
    return Trait(study.trait, study.scale in (BINARY, HAZARD), np.array([len(rows)]), sd.to_numpy())


def implied_sd(se: pl.Expr, frequency: pl.Expr, n: pl.Expr) -> pl.Expr:
    """The slope of the genotypes' sum of squares on precision is the trait's variance."""
    known = frequency.is_not_null()
    squares = 2 * n.median() * frequency * (1 - frequency)
    variance = (squares / se**2).sum() / (se**-4).filter(known).sum()
    return pl.when(variance > 0).then(variance.sqrt())
