"""What every input of a scan becomes: rows of variants, with a z-score per trait."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io import identity
from mendelax.io.cells import label
from mendelax.io.sources import Table
from mendelax.io.tables import listed
from mendelax.io.tsv import unescape

LABELS = ("variant", "chromosome", "position", "effect_allele", "other_allele")
LABEL_KEYS = {
    "variant": (
        *("variant", "snp", "rsid", "snpid", "variantid", "markername", "marker", "id", "rs"),
        *("rsids", "rsnumber", "name"),
    ),
    "chromosome": ("chromosome", "chrom", "chr"),
    "position": ("position", "pos", "bp", "basepairlocation"),
    "effect_allele": ("effectallele", "ea"),
    "other_allele": ("otherallele", "noneffectallele", "oa", "nea"),
}
Z_COLUMN = re.compile(r"z[._](.+)", re.IGNORECASE)


def z_columns(traits: Iterable[str]) -> list[str]:
    return [f"z_{trait}" for trait in traits]


def label_columns(table: Table) -> dict[str, str]:
    """The table's column for each of the `LABELS` that it has."""
    found = {role: table.find(*keys) for role, keys in LABEL_KEYS.items()}
    return {role: column for role, column in found.items() if column}


def labels_of(raw: pl.DataFrame, columns: dict[str, str]) -> pl.DataFrame:
    """The `LABELS`. An id such as 1:12345 gives a place, and a place gives a missing id."""

    def text(role: str) -> pl.Expr:
        if role not in columns:
            return pl.repeat(None, pl.len(), dtype=pl.String)
        return pl.col(columns[role]).cast(pl.String)

    chromosome, position = text("chromosome"), text("position")
    if "position" not in columns:
        place = text("variant").str.extract_groups(identity.POSITIONAL).struct
        chromosome, position = pl.coalesce(chromosome, place["chromosome"]), place["position"]
    position = position.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    rows = raw.select(
        variant=label(unescape(text("variant"))),
        chromosome=identity.chromosomes(chromosome),
        position=pl.when(position > 0).then(position),
        effect_allele=text("effect_allele"),
        other_allele=text("other_allele"),
    )
    if not rows["variant"].has_nulls():
        return rows
    placed = pl.when(pl.col("position").is_not_null()).then(identity.SPELLED_OUT)
    return rows.with_columns(pl.col("variant").fill_null(placed))


def choose(available: Sequence[str], wanted: Sequence[str] | None, source: str) -> list[int]:
    """Where the wanted names are among those available, in any letter case. None takes all."""
    if wanted is None:
        return list(range(len(available)))
    places = []
    for name in wanted:
        same = [k for k, own in enumerate(available) if own == name]
        alike = [k for k, own in enumerate(available) if column_key(own) == column_key(name)]
        if len(found := same or alike) != 1:
            raise InputError(
                f"{source} has no single {name!r}. Choose from: {listed(available, 40)}."
            )
        places += found
    if len(set(places)) < len(places):
        raise InputError(f"{listed(wanted)} names a column of {source} twice. Name each once.")
    return places


def first_fault(faults: Iterable[tuple[pl.Expr | pl.Series, str]]) -> pl.Expr:
    """The message of the first condition that holds, or null."""
    return pl.coalesce(pl.when(holds).then(pl.lit(message)) for holds, message in faults)
