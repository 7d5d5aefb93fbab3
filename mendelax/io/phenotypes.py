"""The codes for a missing value in a table with a row per person.

Every reader of such a table follows these rules, which are PLINK's.
"""

from collections.abc import Sequence

import polars as pl

from mendelax.findings import Finding, note
from mendelax.genetics.formats import column_key
from mendelax.text_lists import listed

MISSING_CODE = -9


def without_missing_code(values: pl.Series) -> pl.Series:
    """Read -9 as missing, in a trait, a covariate or any other column about people.

    The rule looks at one cell at a time, so a long table can be read in batches.

    Args:
        values: Numbers, or the labels of categories.

    Returns:
        The same column with null for each -9. Compare the null counts to see if there were any.
    """
    coded = values.cast(pl.Float64, strict=False).eq_missing(MISSING_CODE)
    return values.set(coded, None) if coded.any() else values


def missing_code_note(source: str, columns: Sequence[str]) -> Finding | None:
    """The note that -9 was read as missing in these columns, or None if there are none."""
    if not columns:
        return None
    return note(
        "missing-code",
        f"-9 in {listed(columns)} was read as missing, as in PLINK. If it is a real value, add a "
        "constant to the column.",
        source,
    )


def has_plink_header(names: Sequence[str]) -> bool:
    """Whether a table names its people as PLINK's files do, with FID or IID."""
    return any(column_key(name) in ("fid", "iid") for name in names)


def is_plink_disease(values: pl.Series) -> bool:
    """Whether a trait under a PLINK header is coded 0 for missing, 1 for control and 2 for case.

    A column of only 0 and 1 is not: there, 0 is a control. Nor does this apply to covariates.

    Args:
        values: The whole column, as numbers.
    """
    return set(without_missing_code(values).drop_nulls().unique().head(4)) == {0, 1, 2}


def plink_disease_note(source: str, columns: Sequence[str]) -> Finding | None:
    """The note that 0 was read as missing in these traits, or None if there are none."""
    if not columns:
        return None
    return note(
        "plink-disease-coding",
        f"In {listed(columns)}, 1 was read as a control, 2 as a case and 0 as missing, as in "
        "PLINK. If these are counts or grades, add 1 to the column.",
        source,
    )
