"""The report of a multi-trait scan. Its size does not grow with the number of variants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from mendelax.findings import OK
from mendelax.plugins.scan.overview import MOST_TRAITS_DRAWN, Overview
from mendelax.plugins.scan.plots import EVIDENCE_NAMES, class_map, manhattan_plot, qq_plot
from mendelax.report.page import Block, Chart, Items, Section, Table, page_files, warning_box
from mendelax.report.words import counted, joined
from mendelax.version import __version__

_MOST_LEADS_DRAWN = 40
_MOST_LEADS_LISTED = 100
_MOST_TRAITS_LISTED = 12
_HEADINGS = {
    **{name: name for name in ("variant", "chromosome", "position")},
    **EVIDENCE_NAMES,
    "log10_bf_uni": "log10 BFuni",
    "best_partition": "best partition",
    "p_best_partition": "its probability",
    "novel": "novel",
}


@dataclass(frozen=True)
class Scanned:
    """A scan's results. `leads` come strongest first, and `prior` only if it was fitted."""

    overview: Overview
    leads: pl.DataFrame
    correlation: pl.DataFrame
    prior: pl.DataFrame | None
    sigma: Sequence[float]
    threshold: float
    window_kb: float
    warnings: Sequence[str]
    remarks: Sequence[str]


def scan_files(scanned: Scanned) -> dict[str, str]:
    """`report.html` and its figures, by relative path."""
    grid = ", ".join(f"{sigma:g}" for sigma in scanned.sigma)
    run = f"Scanned with mendelax {__version__}, averaging over effect sizes σ of {grid}."
    statuses = [{"status": k, "variants": n} for k, n in sorted(scanned.overview.statuses.items())]
    blocks: list[Block] = [
        warning_box(scanned.warnings),
        Section("Evidence", [_summary(scanned), *_charts(scanned)]),
        Section("Lead variants", _leads(scanned)),
        Section("Fitted prior", [] if scanned.prior is None else [_prior(scanned.prior)]),
        Section("Null correlation", [_correlation(scanned.correlation)]),
        Section("Run", [run, Items(scanned.remarks), _statuses(statuses)]),
    ]
    return page_files(f"Scan of {joined(scanned.overview.traits, 6)}", blocks)


def _summary(scanned: Scanned) -> str:
    statuses, leads = scanned.overview.statuses, scanned.leads
    novel = f" Of those, {leads['novel'].sum():,} are novel." if "novel" in leads.columns else ""
    return (
        f"{counted(statuses.total(), 'variant')}, of which {statuses[OK]:,} have the status ok. "
        f"{counted(len(leads), 'lead')}: the strongest variant within {scanned.window_kb:g} kb, "
        f"with {EVIDENCE_NAMES[scanned.overview.evidence]} above {scanned.threshold:g}.{novel}"
    )


def _charts(scanned: Scanned) -> list[Chart]:
    overview = scanned.overview
    if overview.points.is_empty():
        return []
    some = f" for the first {MOST_TRAITS_DRAWN}" * (len(overview.traits) > MOST_TRAITS_DRAWN)
    return [
        Chart(
            "manhattan",
            "Manhattan plot",
            "Evidence that a variant is associated with any trait. A dashed line marks the "
            "threshold for leads.",
            partial(manhattan_plot, overview, scanned.leads, scanned.threshold),
        ),
        Chart(
            "qq",
            "QQ plot",
            f"The classical multivariate test (points) and the one-trait tests{some} (lines). "
            "Without association they follow the grey line. If only the points leave it early, "
            "suspect the null correlation.",
            partial(qq_plot, overview),
        ),
    ]


def _leads(scanned: Scanned) -> list[Block]:
    leads, traits = scanned.leads, scanned.overview.traits
    if leads.is_empty():
        return []
    shown = leads.head(_MOST_LEADS_LISTED).select(name for name in _HEADINGS if name in leads)
    shown = shown.with_columns(pl.col(pl.Boolean).replace_strict({True: "yes", False: ""}))
    rows = shown.rename(_HEADINGS, strict=False).to_dicts()
    if "best_partition" not in leads.columns:
        return [Table(rows, "All are in leads.tsv.", total=len(leads))]
    drawn = leads.head(_MOST_LEADS_DRAWN)
    caption = (
        f"The {len(drawn)} strongest, given some association. An indirect trait is associated "
        "only through the others. Measurement error and hidden factors blur direct and indirect, "
        "so rely most on whether a trait is associated at all."
    )
    note = (
        f"A partition has a letter for each of {joined(traits)}: Direct, Indirect or "
        "Unassociated. All leads are in leads.tsv."
    )
    chart = Chart("classes", "Classes of the leads", caption, partial(class_map, drawn, traits))
    return [chart, Table(rows, note, total=len(leads))]


def _prior(prior: pl.DataFrame) -> Table:
    totals = prior.group_by("partition").agg(pl.col("weight").sum())
    heaviest = totals.sort("weight", "partition", descending=True).head(10)
    return Table.of(heaviest, "The partitions with most weight. All are in prior.tsv.")


def _correlation(correlation: pl.DataFrame) -> Block:
    if correlation.width > _MOST_TRAITS_LISTED:
        return "It is in correlation.tsv."
    named = zip(correlation.columns, correlation.to_dicts(), strict=True)
    return Table([{"": trait, **row} for trait, row in named])


def _statuses(rows: list[dict]) -> Table:
    # A column called status would mark each row as a flagged fit.
    rows = sorted(rows, key=lambda row: -row["variants"])[:20]
    return Table([{"Status": row["status"], "Variants": row["variants"]} for row in rows])
