"""Whether instruments are left correlated, and their signed LD if they are."""

import numpy as np
import polars as pl

from mendelax.io import fates
from mendelax.io.fates import ALIVE, with_fate
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.ld_matrix import check_invertible
from mendelax.io.proxies import signed_ld
from mendelax.io.selection.outcome import as_in_panel
from mendelax.io.selection.studies import Job

# Instruments count as correlated above this r², unless they were clumped as strictly as usual.
CORRELATED_R2 = 0.05
_USUAL_CLUMP_R2 = 0.01
_NEARBY_BASES = 1_000_000


def may_be_correlated(options: GwasOptions) -> bool:
    return bool(options.correlated) or not options.clump or options.clump_r2 > _USUAL_CLUMP_R2


def with_ld(rows: pl.DataFrame, thinning: str, job: Job) -> tuple[pl.DataFrame, np.ndarray | None]:
    """The signed LD of the rows left alive, in their order, if the methods should be given it."""
    options, panel = job.options, job.panel
    if panel is None:
        if thinning == "none":
            job.notes.warn(neighbours_warning(rows.filter(ALIVE)))
        return rows, None
    if not may_be_correlated(options):
        return rows, None
    known = as_in_panel(rows.filter(ALIVE)).drop_nulls("place")
    if options.correlated is False:
        job.notes.warn(
            "The instruments were treated as independent. If they are not, errors are too small."
        )
        return rows, None
    ld = signed_ld(
        panel, known.with_columns(pl.col("sign").fill_null(1.0)), 1000 * options.clump_kb
    )
    # The largest of many chance correlations in a small panel is about this large.
    noise = 2 * np.log(1 + np.count_nonzero(ld) * 10) / panel.people
    largest = np.max(np.triu(ld, 1) ** 2, initial=0)
    if not options.correlated and largest <= max(CORRELATED_R2, noise):
        return rows, None
    unsigned = "its LD cannot be signed: it is not in the panel, or its strand there is unclear"
    rows = with_fate(rows, pl.col("panel_sign").is_null(), fates.NOT_IN_PANEL, unsigned)
    signed = known["sign"].is_not_null().to_numpy()
    ld = ld[np.ix_(signed, signed)]
    check_invertible(ld, panel.name)
    job.notes.remark(
        f"The instruments are correlated (r² up to {largest:.2g}), so the methods were given their "
        f"LD matrix from {panel.name}."
    )
    return rows, ld


def neighbours_warning(instruments: pl.DataFrame) -> str | None:
    ordered = instruments.drop_nulls(["chromosome", "position"]).sort("position")
    close = len(ordered.filter(pl.col("position").diff().over("chromosome") < _NEARBY_BASES))
    if not close:
        return None
    return (
        f"{close:,} instruments lie within 1 Mb of another and were not clumped. If they are "
        "correlated, the standard errors are too small; give --ld-panel to allow for that."
    )
