"""Give the instruments their effects on the outcome, directly or through proxies."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from mendelax.errors import InputError
from mendelax.io import fates
from mendelax.io.fates import ALIVE, with_fate
from mendelax.io.gwas.study import Study
from mendelax.io.harmonise import LARGE_FREQUENCY_GAP, harmonise
from mendelax.io.matching import IDENTITY, Origin, source_sizes
from mendelax.io.panel import Panel
from mendelax.io.proxies import best_proxies, possible_proxies
from mendelax.io.selection.candidates import Selection
from mendelax.io.selection.studies import Found, Job, warn_of_discordance
from mendelax.io.tables import listed

PROXY_COLUMNS = {
    "proxy": pl.String,
    "proxy_r2": pl.Float64,
    "proxy_effect_allele": pl.String,
    "proxy_other_allele": pl.String,
}
FROM_OUTCOME = {f"{name}_y": name for name in ("beta", "se", "n", "eaf", "fate", "reason")}
_LACKING = pl.col("fate_y").is_in([fates.ABSENT, fates.UNUSABLE]).fill_null(False)
_MOST_WITNESSES = 200


def with_outcome(selection: Selection, outcome: Study, job: Job) -> pl.DataFrame:
    """Add `beta_y`, `se_y`, `n_y`, `eaf_y`, `how` and the proxy columns."""
    rows, origins, panel = selection.rows, selection.origins, job.panel
    rows = with_panel_signs(rows, origins, panel, job) if panel else rows
    wanted, proxies = to_look_up(rows), pl.DataFrame()
    # Proxies for every instrument cost less than a second pass for those that prove to be missing.
    if panel and job.options.proxies:
        proxies = proxies_for(rows.filter(ALIVE), panel, job)
    found = Found.of(outcome, to_find(wanted, proxies), job)
    aligned = found.aligned(wanted, origins, job.options.harmonise_action, job)
    own = aligned.filter(wanted["fate"].is_null()).select("key", **FROM_OUTCOME, how=_how())
    rows = with_outcome_fates(rows.join(own, on="key", how="left", maintain_order="left"))
    rows = with_proxies(rows, proxies, found, panel, job) if panel else rows
    absent = aligned["fate"].eq_missing(fates.ABSENT)
    if len(wanted) and absent.all() and not rows["proxy"].count():
        raise _no_shared_variants(selection, outcome)
    warn_of_frequency_gaps(rows, outcome.name, job)
    return rows


def to_look_up(rows: pl.DataFrame) -> pl.DataFrame:
    """The instruments, and some passed-over candidates as evidence on builds and frequencies."""
    thinned = rows.filter(pl.col("fate").is_in([fates.CLUMPED, fates.PRUNED, fates.NOT_IN_PANEL]))
    spread = pl.int_range(pl.len()) % (pl.len() // _MOST_WITNESSES + 1) == 0
    return pl.concat([rows.filter(ALIVE), thinned.filter(spread.over("source"))])


def to_find(wanted: pl.DataFrame, proxies: pl.DataFrame) -> pl.DataFrame:
    """The `names` and `position` of every variant that an outcome may be asked for."""
    each = [wanted["names", "position"]]
    if len(proxies):
        each += [rows["names", "position"] for rows in (proxies, as_in_panel(wanted))]
    return pl.concat(each)


def _no_shared_variants(selection: Selection, outcome: Study) -> InputError:
    ours, theirs = selection.rows["variant"][0], outcome.sample["variant"][0]
    return InputError(
        f"{selection.origins[0].name} and {outcome.name} have no shared variants among the "
        f"instruments: one has variants such as {ours}, the other such as {theirs}. They must use "
        "the same ids, or positions on the same genome build."
    )


def _how() -> pl.Expr:
    swapped = pl.when(pl.col("sign") < 0).then(pl.lit("alleles swapped"))
    return pl.concat_str(
        swapped.otherwise(pl.lit("same alleles")),
        pl.when("other_strand").then(pl.lit("other strand")),
        pl.when("palindromic").then(pl.lit("palindromic")),
        separator=", ",
        ignore_nulls=True,
    )


def with_outcome_fates(rows: pl.DataFrame) -> pl.DataFrame:
    """For rows that have the columns `FROM_OUTCOME`. None has a proxy yet."""
    query = rows.lazy().with_columns(
        instrument=ALIVE, **{name: pl.lit(None, kind) for name, kind in PROXY_COLUMNS.items()}
    )
    return with_fate(query, pl.lit(True), pl.col("fate_y"), pl.col("reason_y")).collect()


def with_panel_signs(
    rows: pl.DataFrame, origins: Sequence[Origin], panel: Panel, job: Job
) -> pl.DataFrame:
    """`panel_sign` turns the panel's effect allele into ours, where the strand allows."""
    alleles = [
        f"{name}{end}" for name in ("effect_allele", "other_allele", "eaf") for end in ("", "_2")
    ]
    signs = harmonise(rows.select("source", *alleles), job.options.harmonise_action, ["source"])
    warn_of_discordance(signs, origins, panel.name, job)
    return rows.with_columns(panel_sign=signs["sign"])


def as_in_panel(rows: pl.DataFrame) -> pl.DataFrame:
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
        proxies = proxies.filter(pl.col("instrument").is_in(rows.filter(_LACKING)["key"].implode()))
    if proxies.is_empty():
        return rows
    concerned = pl.col("analysis").is_in(proxies["analysis"].unique().implode())
    instruments = as_in_panel(rows.filter("instrument", concerned)).drop_nulls("place")
    both = [each.select(*IDENTITY, source="analysis") for each in (proxies, instruments)]
    wanted = pl.concat(both).with_row_index("key")
    refusals: dict[int, str] = {}
    origins = [Origin(panel.name, panel.build, size) for size in source_sizes(wanted, 0)]
    action = job.options.harmonise_action
    aligned = found.aligned(wanted, origins, action, replace(job, refusals=refusals))
    for source, refusal in refusals.items():
        job.warn(source, f"No proxies were used. {refusal}")
    best = best_proxies(proxies, aligned.head(len(proxies)), instruments["analysis", "place"])
    best = best.rename({name: f"{name}_y" for name in ("beta", "se", "n")}).with_columns(
        fate=pl.lit(None, pl.String),
        reason=pl.lit(None, pl.String),
        how=pl.lit(f"not usable in {found.trait}; replaced by ") + pl.col("proxy"),
    )
    return rows.update(best, on="key", include_nulls=True)


def warn_of_frequency_gaps(rows: pl.DataFrame, outcome: str, job: Job) -> None:
    far = rows.filter(ALIVE, (pl.col("eaf") - pl.col("eaf_y")).abs() > LARGE_FREQUENCY_GAP + 1e-9)
    for analysis, variants in far.group_by("analysis").agg("variant").rows():
        job.warn(
            analysis,
            f"The allele frequency in {outcome} differs from the exposure's by more than "
            f"{LARGE_FREQUENCY_GAP} for {len(variants):,} instruments: {listed(variants, 5)}. "
            "Check their alleles and the studies' ancestry.",
        )
