"""A disease column: who is a case, however that is written."""

import unicodedata
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.io.cells import decimal_mark, label, parse_numbers
from mendelax.io.tables import listed, numbers

OUTCOME_TYPES = ("auto", "binary", "continuous")
_FEWEST_CONTINUOUS_VALUES = 10
_PLINK_MISSING = -9
_CASES = {"case", "cases", "affected", "disease", "diseased", "patient", "positive", "present"}
_CASES |= {"yes", "y", "true", "t", "1"}
_CONTROLS = {"control", "controls", "ctrl", "unaffected", "healthy", "negative", "absent"}
_CONTROLS |= {"no", "n", "false", "f", "0"}


class Disease(NamedTuple):
    """Values are NaN where missing, and for a binary outcome 1 for a case and 0 for a control."""

    values: np.ndarray
    binary: bool
    account: str


def read_disease(
    frame: pl.DataFrame, column: str, source: str, case: object, outcome_type: str
) -> Disease:
    """Read the column, or ask for `case` or `outcome_type` where they are unclear."""
    if outcome_type not in OUTCOME_TYPES:
        raise InputError(f"Unknown outcome type {outcome_type!r}; choose {listed(OUTCOME_TYPES)}.")
    if outcome_type == "continuous" and case is not None:
        raise InputError("A continuous outcome has no cases. Leave out --case.")
    where = f"{source}: column {column!r}"
    values, bad = parse_numbers(frame[column], decimal_mark(frame))
    many = values.drop_nulls().n_unique() >= _FEWEST_CONTINUOUS_VALUES
    if outcome_type == "continuous" or (many and outcome_type == "auto" and case is None):
        return Disease(numbers(frame, column, source), False, f"Took {column} as continuous.")
    if bad is None:
        codes = values.replace(_PLINK_MISSING, None).cast(pl.String).str.strip_suffix(".0")
    else:
        codes = frame.select(
            label(pl.col(column)).str.normalize("NFKC").str.to_lowercase()
        ).to_series()
    found = codes.drop_nulls().unique().sort().to_list()
    if len(found) != 2:
        raise InputError(
            f"{where} has the values {listed(found, 6) or 'NA'}. A disease needs two: write NA "
            "where it is unknown, or add --outcome-type continuous for a measurement."
        )
    chosen = _usual_case(found, where) if case is None else _named_case(found, case, where)
    control = found[1 - found.index(chosen)]
    account = f"In {column}, took {chosen!r} as a case and {control!r} as a control."
    return Disease((codes == chosen).cast(pl.Float64).to_numpy(), True, account)


def _usual_case(found: list[str], where: str) -> str:
    if found == ["1", "2"]:
        return "2"
    for case, control in (found, found[::-1]):
        # A word like "case" or "control" says enough alone. A digit or a letter does not.
        telling = any(
            len(word) > 1 and word in own and other not in own
            for word, other, own in ((case, control, _CASES), (control, case, _CONTROLS))
        )
        if telling or (case in _CASES and control in _CONTROLS):
            return case
    raise InputError(
        f"{where} has the values {found[0]!r} and {found[1]!r}, and it is unclear which marks a "
        "case. Say which with --case."
    )


def _named_case(found: list[str], case: object, where: str) -> str:
    text = unicodedata.normalize("NFKC", str(case)).strip().lower()
    for spelling in (text, text.removesuffix(".0"), {"true": "1", "false": "0"}.get(text)):
        if spelling in found:
            return spelling
    raise InputError(f"{where} has no value {case!r}. Give --case {found[0]} or --case {found[1]}.")
