"""Phenotypes and covariates, matched by id to the people of a genotype file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import ndtri

from mendelax.errors import InputError
from mendelax.genetics.formats import column_key
from mendelax.io.cells import decimal_mark, label, not_a_number, parse_numbers, respellings
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, check_distinct, listed
from mendelax.plugins.scan.variants import choose

MOST_LEVELS = 200
MOST_COLUMNS = 1000
_PERSON_KEYS = (
    *("iid", "id2", "sampleid", "sample", "individualid", "individual", "personid", "subjectid"),
    *("participantid", "eid", "id", "id1"),
)
_FAMILY_KEYS = ("fid", "familyid", "id1")
_PEDIGREE_KEYS = ("sid", "pat", "mat")
_PLINK_MISSING = -9


@dataclass(frozen=True, eq=False)
class PeopleTable:
    """A table with a row per person.

    Attributes:
        ids: `family`, which may be null, and `person`.
        values: The columns in use, as written.
    """

    name: str
    ids: pl.DataFrame
    values: pl.DataFrame

    @classmethod
    def read(cls, source: Any, wanted: Sequence[str] | None, role: str) -> Self:
        table = open_table(source, {*_PERSON_KEYS, *_FAMILY_KEYS}.__contains__, role)
        person, family = table.find(*_PERSON_KEYS), table.find(*_FAMILY_KEYS)
        if person is None:
            raise InputError(
                f"{table.name} has no IID column; it has {listed(table.names)}. People are matched "
                "by id, so add a header such as FID IID HDL LDL."
            )
        frame = all_rows(table)
        others = [
            name
            for name, written in zip(table.names, table.written, strict=True)
            if written and name not in (person, family) and column_key(name) not in _PEDIGREE_KEYS
        ]
        check_distinct(table, others)
        ids = frame.select(
            family=_id(frame[family]) if family else pl.lit(None, pl.String),
            person=_id(frame[person]),
        )
        if not (used := [others[k] for k in choose(others, wanted, table.name)]):
            raise InputError(f"{table.name} has only ids. Add a column of values.")
        return cls(table.name, ids, frame.select(used))

    def in_order_of(self, people: pl.DataFrame, genotypes: str) -> pl.DataFrame:
        """The values for each of a genotype file's people; null for those not listed."""
        ours = self.ids.with_row_index("row").drop_nulls("person")
        repeats = any(each["person"].is_duplicated().any() for each in (ours, people))
        families = not ours["family"].has_nulls() and not people["family"].has_nulls()
        if not families and not people["person"].is_in(ours["person"].implode()).any():
            # PLINK writes the two ids into a VCF or a BGEN as one.
            joined = pl.concat_str("family", "person", separator="_")
            ours, repeats = ours.with_columns(person=joined).drop_nulls("person"), False
        on = ["family", "person"] if repeats and families else ["person"]
        for name, each in ((self.name, ours), (genotypes, people)):
            if len(twice := each.filter(pl.struct(on).is_duplicated())):
                raise InputError(
                    f"{name} lists {twice['person'][0]} more than once. Keep one row per person, "
                    "or tell them apart by FID in both files."
                )
        rows = people.join(ours, on=on, how="left", maintain_order="left")["row"]
        if rows.is_null().all():
            raise InputError(
                f"{self.name} and {genotypes} share no sample id: one has "
                f"{listed(self.ids['person'][:3].to_list())} and the other "
                f"{listed(people['person'][:3].to_list())}. Use the same ids in both."
            )
        return self.values.select(pl.all().gather(rows))


def _id(column: pl.Series) -> pl.Series:
    whole = column.dtype.is_float() and (column.drop_nulls() % 1 == 0).all()
    return (column.cast(pl.Int64) if whole else column).cast(pl.String).str.strip_chars()


def as_numbers(
    values: pl.DataFrame, persons: pl.Series, source: str, categories: bool = False
) -> tuple[np.ndarray, list[str]]:
    """(person, column) with NaN for missing, and notes. With `categories`, text is indicators."""
    mark, notes = decimal_mark(values), []
    columns: list[np.ndarray] = []
    for column in values:
        _check_width(columns, source)
        numbers, bad = parse_numbers(column, mark)
        text = pl.select(label(pl.lit(column))).to_series()
        if bad is not None and categories and 2 * numbers.count() < text.count():
            text = text.replace(respellings(text))
            columns.append(_indicators(text.replace(str(_PLINK_MISSING), None), source))
            notes.append(f"{source}: {column.name} was read as categories.")
            continue
        if bad is not None:
            raise not_a_number(source, column.name, f"the row of {persons[bad]}", str(column[bad]))
        array = numbers.to_numpy(writable=True)
        if (coded := array == _PLINK_MISSING).any():
            notes.append(f"{source}: -9 in {column.name} was read as missing, as in PLINK.")
        array[coded | np.isinf(array)] = np.nan
        columns.append(array[:, None])
    _check_width(columns, source)
    return np.hstack(columns), notes


def _check_width(columns: list[np.ndarray], source: str) -> None:
    if sum(each.shape[1] for each in columns) > MOST_COLUMNS:
        raise InputError(
            f"{source} has over {MOST_COLUMNS:,} columns, counting each category, which is the "
            "limit. Choose some with --traits or --covariates."
        )


def _indicators(text: pl.Series, source: str) -> np.ndarray:
    if (levels := text.drop_nulls().n_unique()) > MOST_LEVELS:
        raise InputError(
            f"{source}: {text.name} is text with {levels:,} values, over the limit of "
            f"{MOST_LEVELS} categories. Choose the covariates with --covariates."
        )
    codes = text.rank("dense").cast(pl.Float64).to_numpy()[:, None]
    return np.where(np.isnan(codes), np.nan, codes == np.arange(1, levels + 1))


def rank_normalised(traits: np.ndarray) -> np.ndarray:
    """Each column as normal quantiles of its ranks. Ties share their mean rank."""
    ranks = pl.DataFrame(traits, orient="row").select(pl.all().rank()).to_numpy()
    return ndtri((ranks - 0.5) / len(traits))
