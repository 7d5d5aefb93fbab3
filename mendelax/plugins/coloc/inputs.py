"""The regions that `coloc` compares, and how they are taken from GWAS files or a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int, Shaped

from mendelax.errors import InputError
from mendelax.findings import Findings, note
from mendelax.genetics.p_values import z_of
from mendelax.io.fates import ALIVE
from mendelax.io.gwas.checks import BINARY, HAZARD, caveat_findings
from mendelax.io.gwas.matching import align, positions_comparable, without_duplicates
from mendelax.io.gwas.options import FileOptions
from mendelax.io.gwas.scans import Region, short_list, strong_rows
from mendelax.io.gwas.study import Study
from mendelax.io.harmonise import TRUST_LETTERS
from mendelax.io.instruments import check_table, is_log_odds
from mendelax.io.selection.candidates import check_region
from mendelax.io.selection.studies import Found, Job, with_quality_fates
from mendelax.io.wide_table import WideTable, read_wide_table
from mendelax.options import TableSource

MOST_VARIANTS = 200_000
WIDEST_UNSTATED_REGION = 20_000_000
# Both are in z². A gap of six is a Bayes factor of twenty.
_CLEAR_GAP = 6
_SIGNAL = 16
SIDES = {"x": "exposure", "y": "outcome"}


@dataclass(frozen=True)
class Trait:
    """One side of the comparison, with a value for each region.

    Attributes:
        names: The trait's name.
        log_odds: Its effects are in log odds.
        counts: Its own variants, shared or not.
        sd: As its standard errors imply; NaN without frequencies and a sample size.
        lead_is_lost: Its strongest variant is not among the shared ones.
        uneven_n: A smaller sample may be why it is weaker at the other trait's strongest variants.
    """

    names: Shaped[np.ndarray, " region"]
    log_odds: Bool[np.ndarray, " region"]
    counts: Int[np.ndarray, " region"]
    sd: Float[np.ndarray, " region"]
    lead_is_lost: Bool[np.ndarray, " region"]
    uneven_n: Bool[np.ndarray, " region"]


@dataclass(frozen=True)
class Regions:
    """Variants that both traits have: `variant`, `position`, `bx`, `sx`, `by`, `sy`, by region."""

    names: list[str]
    sizes: Int[np.ndarray, " region"]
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
    same_build, findings = positions_comparable(x, found.rows, exposure.origin(seen), found.origin)
    job.findings.add(*findings)
    # Only the sizes of effects count, so no variant is lost to doubt about its strand.
    aligned = align(x, found.rows, TRUST_LETTERS, same_build)
    rows = x.select("variant", "position", "maf", pair=0, bx="beta", sx="se", nx="n")
    rows = rows.with_columns(by=aligned["beta"], sy=aligned["se"], ny=aligned["n"]).drop_nulls("by")
    if rows.is_empty():
        raise InputError(
            f"{exposure.name} and {outcome.name} have no shared variants"
            f"{f' in {region}' if region else ''}: one has variants such as {x['variant'][0]}, the "
            f"other such as {outcome.sample['variant'][0]}. They must cover the same region, with "
            "the same ids or genome build."
        )
    y = found.rows.filter(ALIVE)
    same_places = same_build and exposure.decoder.chain is outcome.decoder.chain
    if (same_places and outcome.has("position")) if region else found.seen <= MOST_VARIANTS:
        y = _own_rows(outcome, region, job)[0]
    _report_caveats(exposure, x, job)
    _report_caveats(outcome, y, job)
    own = [
        each.select("beta", "se", "maf", "n", pair=0, log_odds=study.scale in (BINARY, HAZARD))
        for study, each in ((exposure, x), (outcome, y))
    ]
    names = pl.DataFrame(
        {"region": [str(region or "all")], "x": exposure.trait, "y": outcome.trait}
    )
    return _regions(names, rows, own)


def from_table(source: TableSource, options: FileOptions, findings: Findings) -> Regions:
    """A region for each pair of traits and value of the column `region`, in the order first seen.

    Args:
        source: A path or a frame with both traits' results in each row.
        options: What the user said of its columns and traits.
        findings: Is told what was noticed.
    """
    wide = read_wide_table(source, options, by_region=True)
    if len(wide.hints) > 2:
        raise InputError(f"{wide.name} has several exposures in each row. Give coloc one.")
    check_table(wide, TRUST_LETTERS)
    findings.add(*wide.findings)
    frequency = pl.coalesce(wide.column("maf"), wide.column("eaf:0"), wide.column("eaf:1"))
    variant = pl.col("id").fill_null((pl.col("row") + 1).cast(pl.String))
    rows = wide.rows.with_columns(maf=frequency, variant=variant, position=wide.column("position"))
    if not rows["maf"].drop_nulls().is_between(0, 1).all():
        raise InputError(f"{wide.name}: the frequencies must be from 0 to 1.")
    wide.rows = rows.sort("pair", maintain_order=True)
    if wide.rows.select(_is_scattered(wide.column("chromosome")).over("pair").any()).item():
        raise InputError(
            f"{wide.name} has variants of several chromosomes, or over 20 Mb apart, in one region. "
            "Colocalisation assumes one causal variant at most, so name each row's region in a "
            "column called region, or give --exposure-columns region=COLUMN.",
            "several-regions",
        )
    x, y = (_effects_in_table(wide, place) for place in wide.places)
    usable = x["usable"] & y["usable"]
    if not usable.any():
        raise InputError(f"{wide.name} has no shared variants: no row has results for both traits.")
    if lost := len(usable) - usable.sum():
        message = (
            f"{wide.name}: {lost:,} variants lack usable results for a trait, and were left out."
        )
        findings.add(note("unusable-rows", message, wide.name))
    shared = wide.rows.select("variant", "position", "maf", "pair").with_columns(
        **{
            f"{letter}{k}": own[role]
            for k, own in zip(SIDES, (x, y), strict=True)
            for letter, role in (("b", "beta"), ("s", "se"), ("n", "n"))
        }
    )
    names = wide.everything.unique("pair", keep="first").sort("pair")
    names = names.select(
        region=wide.column("region", pl.String).fill_null("all"), x="trait:0", y="trait:1"
    )
    return _regions(names, shared.filter(usable), [x.filter("usable"), y.filter("usable")])


def _effects_in_table(wide: WideTable, place: int) -> pl.DataFrame:
    roles = {
        role: wide.column(f"{role}:{place}")
        for role in ("beta", "se", "n", "cases", "stated_log_p")
    }
    own = wide.rows.select("pair", "maf", **roles, log_odds=is_log_odds(wide, place))
    if f"beta:{place}" not in wide.rows or f"se:{place}" not in wide.rows:
        own = _from_p_values(own, wide, place)
    effect, se = pl.col("beta"), pl.col("se")
    return own.with_columns(
        usable=(effect.is_finite() & se.is_finite() & (se > 0)).fill_null(False)
    )


def _from_p_values(own: pl.DataFrame, wide: WideTable, place: int) -> pl.DataFrame:
    """Effects in SDs of the trait, or in log odds."""
    said, k = wide.hints[place], list(SIDES)[place]
    if not own["n"].count() or not own["maf"].count():
        raise InputError(
            f"{wide.name} needs the {said.side}'s b{k} and s{k}, or else p{k}, maf and n{k}. Give "
            "GWAS files as --exposure and --outcome."
        )
    cases = pl.coalesce(pl.lit(said.case_fraction, pl.Float64), pl.col("cases") / pl.col("n"))
    variance = pl.when("log_odds").then(cases * (1 - cases)).otherwise(1)
    own = own.with_columns(variance=variance)
    if not own["variance"].count():
        raise InputError(f"P-values of a binary trait need {said.option('case-fraction')}.")
    bounded = wide.rows.get_column(f"p_is_bound:{place}", default=pl.Series([False]))
    if own["stated_log_p"].is_infinite().any() or bounded.any():
        raise InputError(
            f"{wide.name}: some of the {said.side}'s p-values are zero or only bounds, which hides "
            f"the strongest variant. Give b{k} and s{k} instead.",
            "bounded-p",
        )
    se = (2 * pl.col("n") * pl.col("maf") * (1 - pl.col("maf")) * pl.col("variance")) ** -0.5
    return own.with_columns(se=se, beta=se * pl.Series(z_of(own["stated_log_p"].to_numpy())))


def _regions(names: pl.DataFrame, shared: pl.DataFrame, own: Sequence[pl.DataFrame]) -> Regions:
    """From the regions' names, the shared rows and each trait's own. `pair` numbers a region."""
    numbers = pl.DataFrame({"pair": np.arange(len(names))})

    def by_region(rows: pl.DataFrame, **summaries: pl.Expr) -> pl.DataFrame:
        found = rows.group_by(pl.col("pair").cast(pl.Int64)).agg(**summaries)
        return numbers.join(found, on="pair", how="left", maintain_order="left")

    traits = []
    for k, other, rows in zip(SIDES, reversed(SIDES), own, strict=True):
        alone = by_region(
            rows,
            count=pl.len(),
            log_odds=pl.col("log_odds").any(),
            sd=_implied_sd(pl.col("se"), pl.col("maf"), pl.col("n")),
            lead=((pl.col("beta") / pl.col("se")) ** 2).max(),
        )
        both = by_region(shared, lead=_z_squared(k).max(), uneven=_is_uneven(k, other))
        lost = (alone["lead"] > both["lead"] + _CLEAR_GAP) & (alone["lead"] > _SIGNAL)
        traits.append(
            Trait(
                names[k].to_numpy(),
                alone["log_odds"].fill_null(False).to_numpy(),
                alone["count"].fill_null(0).to_numpy(),
                alone["sd"].to_numpy(),
                lost.fill_null(False).to_numpy(),
                both["uneven"].fill_null(False).to_numpy(),
            )
        )
    sizes = np.bincount(shared["pair"].to_numpy().astype(int), minlength=len(names))
    columns = shared.select("variant", "position", "bx", "sx", "by", "sy")
    return Regions(names["region"].to_list(), sizes, columns, (traits[0], traits[1]))


def _z_squared(k: str) -> pl.Expr:
    return (pl.col(f"b{k}") / pl.col(f"s{k}")) ** 2


def _is_uneven(k: str, other: str) -> pl.Expr:
    """Whether a candidate of the other trait could lead this one, given as large a sample."""
    own, others = _z_squared(k), _z_squared(other)
    lead = own.arg_max()
    # Where n is not given for each variant, the standard errors show it, though less exactly.
    n, implied_n = pl.col(f"n{k}"), pl.col(f"s{k}") ** -2 / (pl.col("maf") * (1 - pl.col("maf")))
    stated, implied = n / n.get(lead), implied_n / implied_n.get(lead)
    share = pl.when(stated < 0.95).then(stated).when(implied < 0.7).then(implied)
    is_candidate = (others > others.max() - _CLEAR_GAP) & (others.max() > _SIGNAL)
    could_lead = (own.sqrt() + 2) ** 2 / share > own.max()
    matters = (own.max() > _SIGNAL) & (own.max() * (1 - share) > _CLEAR_GAP)
    return (is_candidate & could_lead & matters).any()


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


def _report_caveats(study: Study, rows: pl.DataFrame, job: Job) -> None:
    """Among thousands of rows, only those that may be the strongest can change the result."""
    z_squared = pl.max_horizontal(pl.col("z") ** 2, pl.Series(z_of(rows["log_p"].to_numpy()) ** 2))
    strongest = rows.filter(z_squared > z_squared.max() - _CLEAR_GAP).with_columns(source=0)
    job.findings.add(*caveat_findings(strongest, [study.info]).get(0, ()))


def _is_scattered(chromosome: pl.Expr) -> pl.Expr:
    span = pl.col("position").max() - pl.col("position").min()
    return (chromosome.drop_nulls().n_unique() > 1) | (span.fill_null(0) > WIDEST_UNSTATED_REGION)


def _check_one_region(rows: pl.DataFrame, study: Study, region: Region | None) -> None:
    if not region and rows.select(_is_scattered(pl.col("chromosome"))).item():
        raise InputError(
            f"{study.name} covers more than one region, and colocalisation assumes one causal "
            "variant at most. Give --region CHR:FROM-TO."
        )


def _implied_sd(se: pl.Expr, frequency: pl.Expr, n: pl.Expr) -> pl.Expr:
    """The slope of the genotypes' sum of squares on precision is the trait's variance."""
    known = frequency.is_not_null()
    squares = 2 * n.median() * frequency * (1 - frequency)
    variance = (squares / se**2).sum() / (se**-4).filter(known).sum()
    return pl.when(variance > 0).then(variance.sqrt())
