"""Simulated inputs with the published programs' answers, and GWAS files made from them."""

import json
from pathlib import Path

import numpy as np
import polars as pl

DATA = Path(__file__).parent / "data"


def case(name, folder=DATA):
    table = pl.read_csv(folder / f"{name}.tsv.gz", separator="\t")
    return table, expected(name, folder)


def expected(name, folder=DATA):
    return json.loads((folder / f"{name}.expected.json").read_text())


def gwas(table, side, spacing=1000, **more):
    """One trait of a table, as a GWAS file has it."""
    number = pl.int_range(1, pl.len() + 1)
    columns = {"rsid": "rs" + number.cast(pl.String), "chromosome": 1, "position": number * spacing}
    columns |= {"effect_allele": pl.lit("A"), "other_allele": pl.lit("G")}
    return table.select(**columns | {"beta": f"b{side}", "se": f"s{side}"} | more)


def scrambled(rows, seed):
    """The same results with half the alleles swapped, some on the other strand, in any order."""
    random = np.random.default_rng(seed)
    swap, flip = (pl.lit(random.random(len(rows)) < share) for share in (0.5, 0.2))

    def allele(own, other):
        letter = pl.when(swap).then(other).otherwise(own)
        complement = letter.replace(dict(zip("ACGT", "TGCA", strict=True)))
        return pl.when(flip).then(complement).otherwise(letter)

    rows = rows.with_columns(
        effect_allele=allele("effect_allele", "other_allele"),
        other_allele=allele("other_allele", "effect_allele"),
        beta=pl.when(swap).then(-pl.col("beta")).otherwise("beta"),
    )
    if "eaf" in rows.columns:
        rows = rows.with_columns(eaf=pl.when(swap).then(1 - pl.col("eaf")).otherwise("eaf"))
    return rows[random.permutation(len(rows))]


def saved(rows, path):
    rows.write_csv(path, separator="\t")
    return path
