"""Regions for `coloc` from one table that holds both traits."""

from typing import Any

import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.genetics.p_values import z_of
from mendelax.io.cells import respellings
from mendelax.io.gwas.options import GwasOptions
from mendelax.io.selection.studies import Job
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, listed, numbers
from mendelax.plugins.coloc.inputs import SIDES, Regions, Trait, implied_sd

_NAMES = {
    "region": ("region", "locus"),
    "variant": ("variant", "snp", "rsid"),
    "position": ("position", "pos", "bp"),
    "maf": ("maf", "eaf"),
    **{f"b{k}": (f"b{k}", f"beta{k}", f"beta_{side}") for k, side in SIDES.items()},
    **{f"s{k}": (f"s{k}", f"b{k}se", f"beta{k}se", f"se_{side}") for k, side in SIDES.items()},
    **{f"p{k}": (f"p{k}", f"pval_{side}") for k, side in SIDES.items()},
    **{f"n{k}": (f"n{k}", f"samplesize_{side}") for k, side in SIDES.items()},
}


def from_table(source: Any, job: Job) -> Regions:
    """A region for each value of the column `region`, in order of first appearance."""
    rows, name = _read(source, job.options)
    regions = _summaries(rows)
    if len(repeated := regions.filter(pl.col("repeats") > 0)):
        raise InputError(
            f"{name} lists a variant twice in region {repeated['region'][0]}. Remove the repeats, "
            "or tell regions apart with a column called region."
        )
    kept = rows.filter(_measured("x") & _measured("y"))
    if kept.is_empty():
        raise InputError(f"{name} has no shared variants: no row has results for both traits.")
    if lost := len(rows) - len(kept):
        job.findings.warn(
            f"{name}: {lost:,} variants lack usable results for a trait, and were left out."
        )
    order = pl.col("region").replace_strict(regions["region"], regions["first"])
    kept = kept.sort(order, maintain_order=True)
    x, y = (
        Trait(
            said["trait"] or side,
            said["type"] == "binary" or bool(said["case_fraction"]),
            regions[f"count{k}"].to_numpy(),
            regions[f"sd{k}"].to_numpy(),
        )
        for k, side in SIDES.items()
        for said in [job.options.for_file(side)]
    )
    columns = kept.select("variant", "position", "bx", "sx", "by", "sy")
    return Regions(
        regions["region"].to_list(), regions["size"].to_numpy().astype(int), columns, (x, y)
    )


def _summaries(rows: pl.DataFrame) -> pl.DataFrame:
    """A row per region, in order of first appearance."""
    summaries = {
        "first": pl.col("row").min(),
        "size": (_measured("x") & _measured("y")).sum(),
        "repeats": pl.len() - pl.col("variant").n_unique(),
    }
    for k in SIDES:
        parts = (pl.col(column).filter(_measured(k)) for column in (f"s{k}", "maf", f"n{k}"))
        summaries |= {f"count{k}": _measured(k).sum(), f"sd{k}": implied_sd(*parts)}
    return rows.group_by("region").agg(**summaries).sort("first")


def _measured(k: str) -> pl.Expr:
    effect, se = pl.col(f"b{k}"), pl.col(f"s{k}")
    return (effect.is_finite() & se.is_finite() & (se > 0)).fill_null(False)


def _read(source: Any, options: GwasOptions) -> tuple[pl.DataFrame, str]:
    keys = {role: [column_key(name) for name in names] for role, names in _NAMES.items()}
    table = open_table(source, {key for own in keys.values() for key in own}.__contains__)
    found = {role: column for role, own in keys.items() if (column := table.find(*own))}
    raw = all_rows(table)
    defaults = {"region": pl.lit("all"), "variant": pl.int_range(1, pl.len() + 1).cast(pl.String)}
    texts = {
        role: pl.col(found[role]).cast(pl.String).str.strip_chars().fill_null(default)
        if role in found
        else default
        for role, default in defaults.items()
    }
    values = {
        role: pl.Series(numbers(raw, found[role], table.name), nan_to_null=True)
        if role in found
        else pl.lit(None, pl.Float64)
        for role in _NAMES
        if role not in texts
    }
    rows = raw.with_columns(**texts, **values).select(*_NAMES).with_row_index("row")
    rows = rows.with_columns(rows["region"].replace(respellings(rows["region"])))
    if not rows["maf"].drop_nulls().is_between(0, 1).all():
        raise InputError(f"{table.name}: {found['maf']} must hold frequencies from 0 to 1.")
    for k, side in SIDES.items():
        said = options.for_file(side)
        rows = rows.with_columns(pl.col(f"n{k}").fill_null(pl.lit(said["n"], pl.Float64)))
        if {f"b{k}", f"s{k}"} <= found.keys():
            continue
        if not all(rows[column].count() for column in (f"p{k}", f"n{k}", "maf")):
            raise InputError(
                f"{table.name} needs the {side}'s b{k} and s{k}, or else p{k}, maf and n{k}. It "
                f"has {listed(table.names)}. Give GWAS files as --exposure and --outcome."
            )
        rows = _from_p_values(rows, k, said, table.name)
    return rows, table.name


def _from_p_values(rows: pl.DataFrame, k: str, said: dict[str, Any], name: str) -> pl.DataFrame:
    """Effects in SDs of the trait, or in log odds."""
    cases, p = said["case_fraction"], rows[f"p{k}"]
    if said["type"] == "binary" and not cases:
        raise InputError(f"P-values of a binary trait need --{SIDES[k]}-case-fraction.")
    if not p.drop_nulls().is_between(0, 1, closed="right").all():
        raise InputError(f"{name}: p{k} must be above 0 and at most 1. Give b{k} and s{k} instead.")
    information = 2 * pl.col(f"n{k}") * pl.col("maf") * (1 - pl.col("maf"))
    se = (information * (cases * (1 - cases) if cases else 1)) ** -0.5
    z = pl.Series(z_of(-p.log10().to_numpy()))
    return rows.with_columns(se.alias(f"s{k}"), (se * z).alias(f"b{k}"))
