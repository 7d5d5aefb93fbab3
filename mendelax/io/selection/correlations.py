"""The LD between the instruments of GWAS files, from a panel or from a matrix."""

from collections.abc import Collection

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Finding, note, routine
from mendelax.genetics.correlated import MOST_PREDICTED, review_ld
from mendelax.io import fates
from mendelax.io.fates import ALIVE, with_fate
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.ld_matrix import place_variants, read_matrix, sign_findings, signed_part
from mendelax.io.linkage import signed_ld
from mendelax.io.neighbours import crowded_pairs, near_another, unclumped_doubt
from mendelax.io.panel import Panel
from mendelax.io.plink_ld import plink_doubt
from mendelax.io.selection.outcome import as_in_panel
from mendelax.io.selection.studies import Job
from mendelax.text_lists import listed

# Instruments count as correlated above this r², unless they were clumped as strictly as usual.
CORRELATED_R2 = 0.05
_USUAL_CLUMP_R2 = 0.01
_NEARBY_BASES = 1_000_000


def may_be_correlated(options: GwasOptions) -> bool:
    """Whether there is LD to be had, and the thinning asked for can leave instruments in it."""
    loose = bool(options.correlated) or not options.clump or options.clump_r2 > _USUAL_CLUMP_R2
    return options.ld is not None or (options.ld_panel is not None and loose)


def with_ld(
    rows: pl.DataFrame, thinning: str, job: Job, traits: Collection[str] = ()
) -> tuple[pl.DataFrame, np.ndarray | None]:
    """Find the instruments' LD, check it, and settle the variants that cannot be used with it.

    Args:
        rows: The candidates, with the instruments in order of strength.
        thinning: As for a `Rule`.
        job: The options and the panel. It is told what was noticed.
        traits: Those whose fits a doubt about the LD concerns.

    Returns:
        The rows, and the signed LD of those left alive if the methods should be given it.
    """
    options = job.options
    if not may_be_correlated(options):
        if job.panel is None and thinning == "none":
            job.findings.add(neighbours_finding(rows.filter(ALIVE), options, traits))
        return rows, None
    if options.correlated is False:
        said = "The instruments were treated as independent. If they are not, errors are too small."
        job.findings.add(note("treated-as-independent", said))
        return rows, None
    rows, ld, source = _from_panel(rows, job.panel, job) if job.panel else _from_matrix(rows, job)
    if ld is None:
        return rows, None
    alive = rows.filter(ALIVE)
    effects, errors, sizes = (alive.select(rf"^{k}_\d+$").to_numpy() for k in ("beta", "se", "n"))
    outcome = (alive["beta_y"] / alive["se_y"]).to_numpy() if "beta_y" in alive else None
    names = alive["variant"].to_numpy()
    review = review_ld(ld, effects / errors, outcome, sizes, names, source, traits)
    predicted = f"stronger instruments predict over {MOST_PREDICTED:.0%} of its variance"
    for lost, fate, reason in (
        (review.flipped, fates.MISMATCHED, f"its LD in {source} has the wrong sign"),
        (review.redundant, fates.CLUMPED, predicted),
    ):
        rows = _without(rows, alive.filter(lost), fate, reason)
    kept = ~(review.flipped | review.redundant)
    ld = ld[np.ix_(kept, kept)]
    said = (
        f"The instruments are correlated (r² up to {_largest_r2(ld):.2g}), so the methods were "
        f"given their LD matrix from {source}."
    )
    job.findings.add(*review.findings, routine("correlated-instruments", said))
    return rows, ld


def _from_panel(
    rows: pl.DataFrame, panel: Panel, job: Job
) -> tuple[pl.DataFrame, np.ndarray | None, str]:
    options, known = job.options, as_in_panel(rows.filter(ALIVE)).drop_nulls("place")
    ld = signed_ld(
        panel, known.with_columns(pl.col("sign").fill_null(1.0)), 1000 * options.clump_kb
    )
    # The largest of many chance correlations in a small panel is about this large.
    noise = 2 * np.log(1 + np.count_nonzero(ld) * 10) / panel.people
    if not options.correlated and _largest_r2(ld) <= max(CORRELATED_R2, noise):
        return rows, None, panel.name
    unsigned = "its LD cannot be signed: it is not in the panel, or its strand there is unclear"
    rows = with_fate(rows, pl.col("panel_sign").is_null(), fates.NOT_IN_PANEL, unsigned)
    signed = known["sign"].is_not_null().to_numpy()
    return rows, ld[np.ix_(signed, signed)], panel.name


def _from_matrix(rows: pl.DataFrame, job: Job) -> tuple[pl.DataFrame, np.ndarray, str]:
    """A matrix has its own choice of variants, so they are clumped only if that is asked for."""
    matrix, alive = read_matrix(job.options.ld, with_gaps=True), rows.filter(ALIVE)
    placed = place_variants(matrix, alive, by_order=False)
    lacking = placed["place"].is_null()
    if len(alive) and lacking.all():
        raise InputError(
            f"{matrix.name} names none of the instruments, such as {alive['variant'][0]}. With "
            "GWAS files, its header must name each variant as the exposure's file does.",
            "no-shared-variants",
        )
    if lacking.any():
        names = listed(alive["variant"].filter(lacking).to_list(), 5)
        message = f"{matrix.name} has no correlations for {names}, so those variants were dropped."
        job.findings.add(note("no-correlations", message, matrix.name))
    rows = _without(rows, alive.filter(lacking), fates.NOT_IN_PANEL, f"not in {matrix.name}")
    placed, alive = placed.filter(~lacking), alive.filter(~lacking)
    ld = signed_part(matrix, placed["place"].to_numpy(), placed["sign"].to_numpy())
    job.findings.add(*sign_findings(matrix))
    if not matrix.names_alleles:
        z, eaf = (alive["beta_0"] / alive["se_0"]).to_numpy(), alive["eaf"].to_numpy()
        job.findings.add(plink_doubt(matrix.name, ld, z, eaf))
    free = np.ones(len(ld), bool)
    if job.options.clump and "clump_r2" in job.options.changed():
        for k in range(len(ld)):
            free[k + 1 :] &= ~free[k] | (ld[k, k + 1 :] ** 2 <= job.options.clump_r2)
    rows = _without(rows, alive.filter(~free), fates.CLUMPED, "in LD with a stronger variant")
    return rows, ld[np.ix_(free, free)], matrix.name


def _without(rows: pl.DataFrame, lost: pl.DataFrame, fate: str, reason: str) -> pl.DataFrame:
    if lost.is_empty():
        return rows
    return with_fate(rows, pl.col("key").is_in(lost["key"].implode()), fate, reason)


def _largest_r2(ld: np.ndarray) -> float:
    return float(np.max(np.triu(ld, 1) ** 2, initial=0))


def neighbours_finding(
    instruments: pl.DataFrame, options: GwasOptions, traits: Collection[str] = ()
) -> Finding | None:
    """For instruments that were not thinned, and whose LD is unknown. A doubt is of `traits`."""
    placed = instruments.select("chromosome", "position", pair=0).drop_nulls()
    if options.correlated is not False and len(found := crowded_pairs(placed)):
        return unclumped_doubt(found["crowded"][0], "give --ld-panel", traits)
    if not (close := placed.select(near_another(_NEARBY_BASES).sum()).item()):
        return None
    return note(
        "unclumped-neighbours",
        f"{close:,} instruments lie within 1 Mb of another and were not clumped. If they are "
        "correlated, the standard errors are too small; give --ld-panel to allow for that.",
    )
