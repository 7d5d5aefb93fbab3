"""A table with a row per person, as a biomarker, a disease and predictors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io.cells import decimal_mark, label, not_a_number, parse_numbers, respellings
from mendelax.io.tables import listed, numbers, read_table
from mendelax.plugins.direction.disease import read_disease
from mendelax.plugins.direction.study import BiomarkerStudy

_ID_KEY = re.compile(
    r"[fies]?id\d?|pat|mat|index|row(names?|number)?|rn|name|unnamed\d+|column\d+|feid"
    r"|(sample|subject|subj|participant|patient|person|individual|family|study|record)"
    r"(id|no|number|name|code)?"
)
# As a word of its own, so that "lipid" and "URIC_ACID" are not ids.
_ID_WORD = re.compile(r"(?i:(^|[\W_])[fie]?id($|[\W_]))|[a-z](ID|Id)$")
_FEWEST_DISTINCT_FOR_ID = 100
_MOST_LEVELS = 20


@dataclass
class Account:
    """What was done to the table."""

    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Roles:
    """The columns that the user named. With no `predictors`, every other column is one."""

    biomarker: str
    disease: str
    predictors: Sequence[str] = ()
    covariates: Sequence[str] = ()
    case: object = None
    outcome_type: str = "auto"

    @property
    def named(self) -> list[str]:
        return [self.biomarker, self.disease, *dict.fromkeys([*self.predictors, *self.covariates])]


def read_biomarker_study(source: Any, roles: Roles) -> tuple[BiomarkerStudy, Account]:
    """The people with complete data. Categories become indicators, and ids are left out."""
    name = str(source) if isinstance(source, str) or hasattr(source, "__fspath__") else "The table"
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {column: source[column] for column in source.dtype.names}
    frame, account = read_table(source, expected=roles.named), Account()
    _check_roles(frame, roles, name)
    disease = read_disease(frame, roles.disease, name, roles.case, roles.outcome_type)
    account.remarks.append(disease.account)
    biomarker = numbers(frame, roles.biomarker, name)
    columns = _predictors(frame, roles, name, account)
    known = {roles.biomarker: np.isfinite(biomarker), roles.disease: np.isfinite(disease.values)}
    known |= {column: _known(values) for column, values in columns.items()}
    complete = _complete(known, name, account)
    parts = [
        (title, values, column in roles.covariates)
        for column in sorted(columns, key=roles.covariates.__contains__)
        for title, values in _numeric(column, columns[column].filter(complete), account)
    ]
    study = BiomarkerStudy(
        name,
        biomarker[complete],
        disease.values[complete],
        np.column_stack([np.empty((complete.sum(), 0)), *(values for _, values, _ in parts)]),
        np.array([title for title, _, _ in parts], dtype=object),
        np.array([is_covariate for _, _, is_covariate in parts], bool),
        disease.binary,
    )
    study.check_traits()
    return study, account


def _check_roles(frame: pl.DataFrame, roles: Roles, source: str) -> None:
    for position, column in enumerate(roles.named):
        if column in roles.named[:position]:
            raise InputError(f"The column {column!r} was given two roles. Give each column one.")
        if column not in frame.columns:
            raise InputError(
                f"{source} has no column {column!r}; it has {listed(frame.columns)}. "
                "Check the name."
            )


def _predictors(
    frame: pl.DataFrame, roles: Roles, source: str, account: Account
) -> dict[str, pl.Series]:
    """Each as numbers, or as labels."""
    named, mark = roles.named, decimal_mark(frame)
    wanted = named[2:] if roles.predictors else [c for c in frame.columns if c not in named[:2]]
    columns, ids, empty = {}, [], []
    for column in wanted:
        values = None if _is_id_name(column) else _values(frame[column], mark, source)
        if values is None or _looks_like_ids(values):
            if column in named:
                raise InputError(
                    f"{source}: column {column!r} identifies people, so it cannot be a "
                    "predictor. Leave it out."
                )
            ids.append(column)
        elif values.null_count() == len(values) and column not in named:
            empty.append(column)
        else:
            columns[column] = values
    account.remarks += [f"Left out as ids: {listed(ids)}."] * bool(ids)
    account.warnings += [f"Left out as empty: {listed(empty)}."] * bool(empty)
    return columns


def _is_id_name(column: str) -> bool:
    return bool(_ID_KEY.fullmatch(column_key(column)) or _ID_WORD.search(column))


def _looks_like_ids(values: pl.Series) -> bool:
    """Labels or whole numbers that no two people share."""
    given = values.drop_nulls()
    if given.dtype.is_float():
        if (given != given.round()).any() or given.is_empty():
            return False
        consecutive = np.ptp(given.to_numpy()) + 1 == len(given) > _MOST_LEVELS
        return (consecutive or len(given) >= _FEWEST_DISTINCT_FOR_ID) and given.is_unique().all()
    return given.n_unique() > max(0.9 * len(given), _MOST_LEVELS)


def _values(column: pl.Series, mark: str | None, source: str) -> pl.Series:
    values, bad = parse_numbers(column, mark)
    if bad is None:
        return values
    labels = column.to_frame("cell").select(label(pl.col("cell"))).to_series()
    if 2 * values.count() > labels.count():
        raise not_a_number(source, column.name, f"data row {bad + 1}", str(column[bad]))
    labels = labels.replace(respellings(labels))
    if labels.n_unique() > _MOST_LEVELS and not _looks_like_ids(labels):
        raise InputError(
            f"{source}: column {column.name!r} is text with over {_MOST_LEVELS} different values, "
            f"such as {str(column[bad])[:60]!r}. Recode it, or leave it out with --predictors."
        )
    return labels


def _known(values: pl.Series) -> np.ndarray:
    found = values.is_finite().fill_null(False) if values.dtype.is_float() else values.is_not_null()
    return found.to_numpy()


def _complete(known: dict[str, np.ndarray], source: str, account: Account) -> np.ndarray:
    complete = np.all(list(known.values()), axis=0)
    gaps = sorted(((int((~each).sum()), column) for column, each in known.items()), reverse=True)
    where = listed([f"{column[:40]} {count:,}" for count, column in gaps if count], 8)
    if not complete.any():
        raise InputError(
            f"{source}: nobody has complete data (missing: {where}). Choose fuller columns with "
            "--predictors."
        )
    if where:
        account.warnings.append(
            f"Dropped {(~complete).sum():,} of {len(complete):,} people with a missing value "
            f"({where})."
        )
    return complete


def _numeric(column: str, values: pl.Series, account: Account) -> list[tuple[str, np.ndarray]]:
    """The column itself, or an indicator for each of its labels but the commonest."""
    if values.min() == values.max():
        account.warnings.append(f"Left out {column}, which never varies.")
        return []
    if values.dtype.is_float():
        return [(column, values.to_numpy())]
    lower = values.str.to_lowercase()
    values = lower if lower.n_unique() == values.n_unique() else values
    counts = values.alias("label").value_counts().sort("count", "label", descending=[True, False])
    baseline, *others = counts["label"]
    account.remarks.append(f"Coded {column} as indicators, against {baseline!r}.")
    return [(f"{column}={each}", (values == each).to_numpy().astype(float)) for each in others]
