"""Phenotypes and covariates, matched by id to the people of a genotype file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from scipy.special import ndtri

from mendelax.errors import InputError
from mendelax.findings import Finding, Findings, note, routine
from mendelax.genetics.formats import column_key
from mendelax.io import phenotypes
from mendelax.io.cells import decimal_mark, label, not_a_number, parse_numbers, respellings
from mendelax.io.cohort_checks import StrayCodes, unclear_code_doubt
from mendelax.io.sources import open_table
from mendelax.io.tables import all_rows, check_distinct
from mendelax.options import TableSource
from mendelax.plugins.scan.variants import choose
from mendelax.text_lists import listed

MOST_LEVELS = 200
MOST_COLUMNS = 1000
_PERSON_KEYS = (
    *("iid", "id2", "sampleid", "sample", "individualid", "individual", "personid", "subjectid"),
    *("participantid", "eid", "id", "id1"),
)
_FAMILY_KEYS = ("fid", "familyid", "id1")
_PEDIGREE_KEYS = ("sid", "pat", "mat")

Values = Float[np.ndarray, "person column"]


@dataclass(frozen=True, eq=False)
class PeopleTable:
    """A table with a row per person.

    Attributes:
        ids: `family`, which may be null, and `person`.
        values: The columns in use, as written.
        plink_header: It names its people as PLINK's files do.
    """

    name: str
    ids: pl.DataFrame
    values: pl.DataFrame
    plink_header: bool

    @classmethod
    def read(cls, source: TableSource, wanted: Sequence[str] | None, role: str) -> Self:
        """Read the `wanted` columns, or all. Messages call a frame by its `role`."""
        table = open_table(source, {*_PERSON_KEYS, *_FAMILY_KEYS}.__contains__, role)
        person, family = table.find(*_PERSON_KEYS), table.find(*_FAMILY_KEYS)
        if person is None:
            raise InputError(
                f"{table.name} has no IID column; it has {listed(table.names)}. People are matched "
                "by id, so add a header such as FID IID HDL LDL.",
                "missing-column",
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
            raise InputError(
                f"{table.name} has only ids. Add a column of values.", "missing-column"
            )
        return cls(table.name, ids, frame.select(used), phenotypes.has_plink_header(table.names))

    def diseases(self) -> list[str]:
        """The traits in which, as in PLINK, 0 is missing, 1 a control and 2 a case."""
        mark, found = decimal_mark(self.values), []
        for column in self.values if self.plink_header else ():
            numbers = phenotypes.without_missing_code(parse_numbers(column, mark)[0])
            known = _measured(numbers, StrayCodes(genotypes=False))[:, 0]
            if phenotypes.is_plink_disease(pl.Series(known, nan_to_null=True)):
                found.append(column.name)
        return found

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
                    "or tell them apart by FID in both files.",
                    "repeated-person",
                )
        rows = people.join(ours, on=on, how="left", maintain_order="left")["row"]
        if rows.is_null().all():
            raise InputError(
                f"{self.name} and {genotypes} share no sample id: one has "
                f"{listed(self.ids['person'][:3].to_list())} and the other "
                f"{listed(people['person'][:3].to_list())}. Use the same ids in both.",
                "no-shared-people",
            )
        return self.values.select(pl.all().gather(rows))


class Cohort(NamedTuple):
    """The genotyped people who are analysed. A trait that one of them lacks is NaN.

    Attributes:
        places: Where they are in the genotype file, in increasing order.
    """

    places: Int[np.ndarray, " person"]
    traits: Values
    covariates: Values


def read_tables(
    pheno: TableSource,
    traits: Sequence[str] | None,
    covar: TableSource | None,
    covariates: Sequence[str] | None,
) -> tuple[PeopleTable, PeopleTable | None]:
    """The traits and the covariates. Without `covar`, those named are columns of `pheno`."""
    table = PeopleTable.read(pheno, traits, "pheno")
    if covar is not None:
        return table, PeopleTable.read(covar, covariates, "covar")
    if covariates is None:
        return table, None
    named = PeopleTable.read(pheno, covariates, "pheno")
    if traits is None:
        table = replace(table, values=table.values.drop(named.values.columns))
    return table, named


def matched_cohort(
    pheno: PeopleTable,
    covar: PeopleTable | None,
    people: pl.DataFrame,
    genotypes: str,
    findings: Findings,
    every_trait: bool = False,
) -> Cohort:
    """Match the tables to a genotype file. People need a trait, and every covariate.

    Args:
        pheno, covar: From `read_tables`.
        people: Those of the genotype file.
        genotypes: Its name, for messages.
        findings: Is told how values were read, and how many people were left out.
        every_trait: Also leave out those who lack any trait.
    """
    traits, said = as_numbers(pheno.in_order_of(people, genotypes), people["person"], pheno.name)
    findings.add(*map(unclear_code_doubt, pheno.values.columns, traits.T))
    diseases = pheno.diseases()
    traits[(traits == 0) & np.isin(pheno.values.columns, diseases)] = np.nan
    findings.add(*said, phenotypes.plink_disease_note(pheno.name, diseases))
    covariates = np.empty((len(people), 0))
    if covar is not None:
        values = covar.in_order_of(people, genotypes)
        covariates, said = as_numbers(values, people["person"], covar.name, categories=True)
        findings.add(*said)
    absent = np.isnan(traits)
    lacking = absent.any(axis=1) if every_trait else absent.all(axis=1)
    places = np.flatnonzero(~lacking & ~np.isnan(covariates).any(axis=1))
    if not len(places):
        raise InputError(
            f"{pheno.name}: nobody genotyped has the traits and covariates. Choose fewer with "
            "--traits or --covariates.",
            "too-few-people",
        )
    if lost := int((~absent.all(axis=1)).sum()) - len(places):
        message = f"{lost:,} people were left out for lacking a trait or a covariate."
        findings.add(note("people-left-out", message))
    return Cohort(places, traits[places], covariates[places])


def _id(column: pl.Series) -> pl.Series:
    whole = column.dtype.is_float() and (column.drop_nulls() % 1 == 0).all()
    return (column.cast(pl.Int64) if whole else column).cast(pl.String).str.strip_chars()


def as_numbers(
    values: pl.DataFrame, persons: pl.Series, source: str, categories: bool = False
) -> tuple[Values, list[Finding | None]]:
    """Read a table's cells.

    Args:
        values: The columns, as written.
        persons, source: The rows' ids and the table's name, for messages.
        categories: Give a column of text an indicator for each of its values but the first.

    Returns:
        The numbers, with NaN for missing, and what to say of how they were read.
    """
    # Covariates may hold genotypes. In a trait, -1 may be the lowest grade.
    mark, coded, strays = decimal_mark(values), [], StrayCodes(genotypes=categories)
    columns: list[np.ndarray] = []
    said: list[Finding | None] = []
    for column in values:
        _check_width(columns, source)
        written, bad = parse_numbers(column, mark)
        numbers = phenotypes.without_missing_code(written)
        if numbers.null_count() > written.null_count():
            coded.append(column.name)
        if bad is None:
            columns.append(_measured(numbers, strays))
            continue
        text = phenotypes.without_missing_code(pl.select(label(pl.lit(column))).to_series())
        if not categories or 2 * numbers.count() >= text.count():
            error = not_a_number(
                source, column.name, f"the row of {persons[bad]}", str(column[bad])
            )
            option = "--covariates" if categories else "--traits"
            raise InputError(f"{error} Or choose other columns with {option}.", error.code)
        columns.append(_indicators(text.replace(respellings(text)), source))
        said.append(routine("categories", f"{source}: {column.name} was read as categories."))
    _check_width(columns, source)
    said += [phenotypes.missing_code_note(source, coded), strays.note(source)]
    return np.hstack(columns), said


def _measured(numbers: pl.Series, strays: StrayCodes) -> Values:
    """As one column, with NaN for infinities and for stray codes such as -999."""
    array = numbers.to_numpy()[:, None]
    strays.blank(values := np.where(np.isinf(array), np.nan, array), [numbers.name])
    return values


def _check_width(columns: list[np.ndarray], source: str) -> None:
    if sum(each.shape[1] for each in columns) > MOST_COLUMNS:
        raise InputError(
            f"{source} has over {MOST_COLUMNS:,} columns, counting each category, which is the "
            "limit. Choose some with --traits or --covariates.",
            "over-limit",
        )


def _indicators(text: pl.Series, source: str) -> np.ndarray:
    if (levels := text.drop_nulls().n_unique()) > MOST_LEVELS:
        raise InputError(
            f"{source}: {text.name} is text with {levels:,} values, over the limit of "
            f"{MOST_LEVELS} categories. Choose the covariates with --covariates.",
            "over-limit",
        )
    codes = text.rank("dense").cast(pl.Float64).to_numpy()[:, None]
    return np.where(np.isnan(codes), np.nan, codes == np.arange(2, max(levels, 2) + 1))


def is_binary(trait: Float[np.ndarray, " person"]) -> bool:
    """Whether it takes just two values, apart from NaN."""
    return len(np.unique(trait[~np.isnan(trait)])) == 2


def rank_normalised(traits: Values) -> Values:
    """Normal quantiles of the ranks, unless a column is binary. Ties share their mean rank."""
    ranks = pl.DataFrame(traits, orient="row").select(pl.all().fill_nan(None).rank()).to_numpy()
    scores = ndtri((ranks - 0.5) / np.isfinite(traits).sum(axis=0))
    return np.where([is_binary(each) for each in traits.T], traits, scores)


def covariate_basis(covariates: Values) -> Values:
    """An orthonormal basis for a constant and the covariates, without those that are redundant."""
    varying = covariates[:, (covariates != covariates[:1]).any(axis=0)]
    centred = varying - varying.mean(axis=0)
    vectors, values, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), False)
    constant = np.full((len(covariates), 1), len(covariates) ** -0.5)
    return np.hstack([constant, vectors[:, values > 1e-8]])
