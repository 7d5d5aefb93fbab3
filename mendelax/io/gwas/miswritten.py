"""Numbers in a column of effects that are not effects: missing codes, and sizes without a sign."""

import re

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key

MISSING_CODES = [-9.0] + [sign * code for code in (99, 99.9, 999, 9999, 99999) for sign in (1, -1)]
# Every code is larger, even as the logarithm of a ratio. Few rows are, so few need a closer look.
_BELOW_EVERY_CODE = 4
# A real effect may equal a code, but is then seldom so many standard errors from zero.
_MOST_Z = 40
# Its p-value would confirm it, even in a file that gives none below 2e-16.
_CONFIRMING_LOG_P = 15
_SIGN_NAME = re.compile(r"(effect|beta)?(dir|direction|sign)(of)?(effect|beta)?")
# METAL writes a mark for each study, and "?" for one that lacks the variant.
_DOWN = r"(?i)^\s*(\?*[-−–][-−–?]*|[-−]1(\.0)?|neg(ative)?|down|decreas\w*)\s*$"

Values = Float[np.ndarray, " row"]


def is_missing_code(
    beta: Values, is_ratio: Bool[np.ndarray, " row"], se: Values, log_p: Values
) -> Bool[np.ndarray, " row"]:
    """Which effects were written as a code such as -9, which the rest of their row belies."""
    found = np.zeros(len(beta), bool)
    large = np.flatnonzero(np.abs(beta) > _BELOW_EVERY_CODE)
    written = np.where(is_ratio[large], np.exp(beta[large]), beta[large]).round(4)
    is_unlikely = (np.abs(beta[large]) > _MOST_Z * se[large]) | (se[large].round(4) == written)
    is_confirmed = log_p[large] > _CONFIRMING_LOG_P
    found[large] = np.isin(written, MISSING_CODES) & is_unlikely & ~is_confirmed
    return found


def check_signs_not_apart(name: str, cells: pl.DataFrame, effects: pl.Series, side: str) -> None:
    """Refuse effects that are never negative, beside a column that says that some are.

    Their alleles may have been turned since that column was written, so it cannot be applied.

    Args:
        name: What messages call the table.
        cells: Its rows, as written.
        effects: One trait's, for those rows, on the additive scale.
        side: Such as "exposure", which the column's name may include.
    """
    for column in cells.columns:
        if not _SIGN_NAME.fullmatch(column_key(column).replace(side, "")) or (effects < 0).any():
            continue
        is_down = cells[column].cast(pl.String).str.contains(_DOWN)
        if (is_down & (effects > 0)).any():
            raise InputError(
                f"{name}: a trait's effects are never negative, yet column {column!r} says that "
                "some are. Put its signs into the effects or, if each effect is already that of "
                "its effect allele, remove the column.",
                "signs-apart",
            )
