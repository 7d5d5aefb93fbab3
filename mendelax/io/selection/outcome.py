"""Give the instruments their effects on the outcome, directly or through proxies, and their LD."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from mendelax.findings import Finding, doubt, note, routine
from mendelax.io import fates
from mendelax.io.fates import ALIVE, with_fate
from mendelax.io.gwas.matching import IDENTITY, Origin, frequency_findings, source_sizes
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.gwas.study import Study
from mendelax.io.harmonise import INFER_STRAND, LARGE_FREQUENCY_GAP, harmonise
from mendelax.io.linkage import best_proxies, possible_proxies
from mendelax.io.panel import Panel
from mendelax.io.selection.candidates import (
    INSTRUMENT_ORDER,
    Selection,
    report_caveats,
    report_pruned_lists,
    thinned,
)
from mendelax.io.selection.exclusions import Exclusions
from mendelax.io.selection.studies import Found, Job
from mendelax.text_lists import listed

PROXY_COLUMNS = {
    "proxy": pl.String,
    "proxy_r2": pl.Float64,
    "proxy_effect_allele": pl.String,
    "proxy_other_allele": pl.String,
}
_FROM_OUTCOME = {
    f"{name}_y": name for name in ("beta", "se", "n", "eaf", "caveat", "fate", "reason")
}
_LACKING = pl.col("fate_y").is_in([fates.ABSENT, fates.UNUSABLE]).fill_null(False)
_THINNED = pl.col("fate").is_in([fates.CLUMPED, fates.PRUNED]).fill_null(False)
_MOST_WITNESSES = 200
# Between ancestries, chance mirrors the frequencies of fewer than this share of variants.
_MOST_MIRRORED = 0.05
_RESERVES_PER_INSTRUMENT = 32


def with_outcomes(
    selection: Selection, outcomes: Sequence[Study], job: Job
) -> Iterator[pl.DataFrame]:
    """For each outcome, every candidate. Those looked up have `aligned_instruments`' columns."""
    rows, origins, panel = selection.rows, selection.origins, job.panel
    rows = with_panel_signs(rows, origins, panel, job) if panel else rows
    wanted, proxies = to_look_up(rows), pl.DataFrame()
    # Proxies for every instrument cost less than a second pass for those that prove to be missing.
    if panel and job.options.proxies:
        proxies = proxies_for(rows.filter(ALIVE), panel, job)
    sought = to_find(wanted, proxies)
    for outcome in outcomes:
        result = aligned_instruments(wanted, proxies, Found.of(outcome, sought, job), origins, job)
        others = rows.join(result, on="key", how="anti")
        own = pl.concat([result, others], how="diagonal").sort("key")
        report_pruned_lists(own, origins, job)
        yield own


def to_look_up(rows: pl.DataFrame) -> pl.DataFrame:
    """The instruments, then some of the candidates passed over, from rows in order of strength.

    A few are evidence on builds and frequencies. The strongest that each instrument claimed are its
    `reserve`, in case an outcome lacks it. `rank` keeps the order, should the keys be changed.
    """
    rows = rows if "lead" in rows.columns else rows.with_columns(lead=pl.lit(None, pl.String))
    rows = rows.with_columns(rank="key", reserve=False)
    passed_over = rows.filter(_THINNED | (pl.col("fate") == fates.NOT_IN_PANEL))
    number = pl.int_range(pl.len())
    reserve = _THINNED & (number.over("analysis", "lead") < _RESERVES_PER_INSTRUMENT)
    witness = (number % (pl.len() // _MOST_WITNESSES + 1) == 0).over("source")
    more = passed_over.with_columns(reserve=reserve).filter(witness | pl.col("reserve"))
    return pl.concat([rows.filter(ALIVE), more])


def aligned_instruments(
    wanted: pl.DataFrame, proxies: pl.DataFrame, found: Found, origins: Sequence[Origin], job: Job
) -> pl.DataFrame:
    """Give the instruments their effects on one outcome.

    One that the outcome lacks takes a proxy, and failing that gives way to its reserves.

    Args:
        wanted: From `to_look_up`.
        proxies: From `proxies_for`.
        found: The outcome's rows.
        origins: One for each `source`.
        job: The options and the panel.

    Returns:
        The rows that are or were instruments, and the reserves whose fate has changed, with
        `beta_y`, `se_y`, `n_y`, `eaf_y`, `how` and the `PROXY_COLUMNS`.
    """

    def settled(rows: pl.DataFrame) -> pl.DataFrame:
        query = rows.lazy().with_columns(
            instrument=ALIVE, **{name: pl.lit(None, kind) for name, kind in PROXY_COLUMNS.items()}
        )
        rows = with_fate(query, pl.lit(True), pl.col("fate_y"), pl.col("reason_y")).collect(
            engine="in-memory"
        )
        return with_proxies(rows, proxies, found, job.panel, job) if job.panel else rows

    aligned = found.aligned(wanted, origins, job.options.harmonise_action, job)
    wanted = wanted.hstack(aligned.select("only_minor", **_FROM_OUTCOME)).hstack([_how(aligned)])
    rows = settled(wanted.filter(ALIVE))
    if (again := _thinned_again(wanted, rows, found, origins, job)) is not None:
        rows = settled(again)
    # A reserve or a proxy may be listed too.
    rows = Exclusions.of(job.options.exclude).applied(rows) if job.options.exclude else rows
    _report_outcome(rows, found, job)
    return rows


def _thinned_again(
    wanted: pl.DataFrame, first: pl.DataFrame, found: Found, origins: Sequence[Origin], job: Job
) -> pl.DataFrame | None:
    """The instruments chosen again without those lost in the `first` attempt; None if none were."""
    if not first["fate"].count() or not wanted["reserve"].any():
        return None
    # If an analysis has no instrument left, any fault is reason enough to try the reserves.
    lost = first.filter(~ALIVE & (_LACKING | ~ALIVE.any().over("analysis")))
    reserves = wanted.filter("reserve").join(
        lost.select("analysis", lead="variant"), on=["analysis", "lead"], how="semi"
    )
    heirs = reserves.filter(pl.col("fate_y").is_null()).with_columns(fates.UNDECIDED)
    if heirs.is_empty():
        return None
    kept = wanted.filter(ALIVE).join(lost, on="key", how="anti")
    touched = pl.col("analysis").is_in(heirs["analysis"].implode())
    rivals = thinned(pl.concat([kept.filter(touched), heirs]).sort("rank").drop("lead"), job)
    chosen = rivals.filter(ALIVE, "reserve")
    report_caveats(chosen, origins, job)
    for analysis, variants in (
        chosen.group_by("analysis", maintain_order=True).agg("variant").rows()
    ):
        message = (
            f"{found.origin.name} has no usable row for some instruments, so the next strongest "
            f"variants that it has took their place: {listed(variants, 5)}."
        )
        job.report(analysis, routine("instrument-replaced", message, found.origin.name))
    outcome_fates = {"fate": "fate_y", "reason": "reason_y"}
    gone = [lost, reserves.drop_nulls("fate_y").with_columns(**outcome_fates)]
    parts = (kept.filter(~touched), rivals, *gone)
    return pl.concat(part.select(wanted.columns) for part in parts).sort(
        "analysis", *INSTRUMENT_ORDER
    )


def to_find(wanted: pl.DataFrame, proxies: pl.DataFrame) -> pl.DataFrame:
    """The `names` and `position` of every variant that an outcome may be asked for."""
    each = [wanted["names", "position"]]
    if len(proxies):
        each += [rows["names", "position"] for rows in (proxies, as_in_panel(wanted))]
    return pl.concat(each)


def _how(aligned: pl.DataFrame) -> pl.Series:
    """In words, how each row's alleles were aligned."""
    words = ("same alleles", "alleles swapped"), ("", ", other strand"), ("", ", palindromic")
    facts = aligned["sign"] < 0, aligned["other_strand"], aligned["palindromic"]
    which = np.ravel_multi_index([each.fill_null(False).to_numpy() for each in facts], (2, 2, 2))
    return pl.Series("how", map("".join, itertools.product(*words)))[which]


def with_panel_signs(
    rows: pl.DataFrame, origins: Sequence[Origin], panel: Panel, job: Job
) -> pl.DataFrame:
    """`panel_sign` turns the panel's effect allele into ours, where the strand allows."""
    alleles = [
        f"{name}{end}" for name in ("effect_allele", "other_allele", "eaf") for end in ("", "_2")
    ]
    signs = harmonise(rows.select("source", *alleles), job.options.harmonise_action, ["source"])
    for source, finding in frequency_findings(signs, origins, Origin(panel.name, None, 0)).items():
        job.report(source, finding)
    return rows.with_columns(panel_sign=signs["sign"])


def as_in_panel(rows: pl.DataFrame) -> pl.DataFrame:
    """The candidates under the panel's names, positions and alleles."""
    own = {name: f"{name}_2" for name in (*IDENTITY, "place")}
    return rows.select("key", "analysis", sign="panel_sign", **own)


def proxies_for(rows: pl.DataFrame, panel: Panel, job: Job) -> pl.DataFrame:
    """As `possible_proxies`, with the `analysis` of each. It may be empty, with no columns."""
    missing, options = as_in_panel(rows).drop_nulls("sign"), job.options
    if missing.is_empty():
        return pl.DataFrame()
    proxies = possible_proxies(panel, missing, int(1000 * options.proxy_kb), options.proxy_r2)
    owners = missing.select("analysis", instrument="key")
    return proxies.join(owners, on="instrument", maintain_order="left")


def with_proxies(
    rows: pl.DataFrame,
    proxies: pl.DataFrame,
    found: Found,
    panel: Panel,
    job: Job,
) -> pl.DataFrame:
    """Give each instrument that the outcome lacks its effect at the best of the `proxies`."""
    if len(proxies):
        proxies = proxies.filter(
            pl.col("instrument").is_in(rows.filter(_LACKING, "instrument")["key"].implode())
        )
    if proxies.is_empty():
        return rows
    concerned = pl.col("analysis").is_in(proxies["analysis"].unique().implode())
    instruments = as_in_panel(rows.filter("instrument", concerned)).drop_nulls("place")
    both = [each.select(*IDENTITY, source="analysis") for each in (proxies, instruments)]
    wanted = pl.concat(both).with_row_index("key")
    refusals: dict[int, Finding] = {}
    origins = [Origin(panel.name, panel.build, size) for size in source_sizes(wanted, 0)]
    action = job.options.harmonise_action
    aligned = found.aligned(wanted, origins, action, replace(job, refusals=refusals))
    for source, refusal in refusals.items():
        job.report(source, note("no-proxies", f"No proxies were used. {refusal.message}"))
    refused = pl.when(pl.col("source").is_in(list(refusals))).then(pl.lit(fates.AMBIGUOUS))
    aligned = aligned.head(len(proxies)).with_columns(fate=pl.coalesce("fate", refused))
    best = best_proxies(proxies, aligned, instruments["analysis", "place"])
    best = best.rename({name: f"{name}_y" for name in ("beta", "se", "n", "caveat")}).with_columns(
        fate=pl.lit(None, pl.String),
        reason=pl.lit(None, pl.String),
        how=pl.lit(f"not usable in {found.trait}; replaced by ") + pl.col("proxy"),
    )
    proxied = best.join(rows.drop(set(best.columns) - {"key"}), on="key").select(rows.columns)
    rows = pl.concat([rows.join(best, on="key", how="anti"), proxied], how="vertical_relaxed")
    return rows.sort("analysis", *INSTRUMENT_ORDER)


def _report_outcome(rows: pl.DataFrame, found: Found, job: Job) -> None:
    """Tell what is odd about the instruments' rows in the outcome, once they are settled."""
    name, instruments = found.origin.name, rows.filter("instrument")
    if instruments["caveat_y"].count():
        used = instruments.filter(ALIVE | (pl.col("fate") == fates.UNUSABLE))
        used = used.select("variant", source="analysis", caveat="caveat_y")
        job.report_caveats(used, [found.origin] * len(source_sizes(used, 0)), "outcome")
    ours, theirs = pl.col("eaf"), pl.col("eaf_y")
    far = ALIVE & ((ours - theirs).abs() > LARGE_FREQUENCY_GAP + 1e-9)
    if not instruments.select(far.any()).item():
        return
    mirrored = ((ours - theirs).abs() > 0.3) & ((ours + theirs - 1).abs() < 0.05)
    share = (ALIVE & mirrored & ~pl.col("only_minor")).sum() / ALIVE.sum()
    each = instruments.group_by("analysis").agg(pl.col("variant").filter(far), share=share)
    for analysis, variants, mirrored_share in each.filter(pl.col("variant").list.len() > 0).rows():
        message = (
            f"The allele frequency in {name} differs from the exposure's by more than "
            f"{LARGE_FREQUENCY_GAP} for {len(variants):,} instruments: {listed(variants, 5)}. "
            "Check their alleles and the studies' ancestry."
        )
        if mirrored_share > _MOST_MIRRORED:
            job.report(analysis, doubt("frequencies-mirrored", message, name, [found.trait]))
        else:
            job.report(analysis, note("frequency-gap", message, name))


def ambiguity_note(rows: pl.DataFrame, options: GwasOptions) -> Finding | None:
    """Names those rows of a `variants_table` that only `--harmonise-action 1` would keep."""
    dropped = rows.filter(fate=fates.AMBIGUOUS)
    if dropped.is_empty() or options.harmonise_action != INFER_STRAND:
        return None
    # Most analyses lose a few, which needs no warning.
    usual = 5 * len(dropped) < rows["mr_keep"].sum()
    return (routine if usual else note)(
        "strand-ambiguous",
        f"Dropped {len(dropped):,} variants whose alleles could be aligned either way: "
        f"{listed(dropped['variant'].to_list(), 5)} ({dropped['reason'][0]}). If all studies are "
        "on the same strand, --harmonise-action 1 keeps them.",
    )
