"""The columns that a model of people names, from the tables of phenotypes and covariates."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings, doubt, routine
from mendelax.genetics.formats import column_key
from mendelax.io.cells import decimal_mark, label, parse_numbers
from mendelax.io.cohort_checks import outlier_doubt
from mendelax.io.genotypes import Places
from mendelax.io.phenotypes import without_missing_code
from mendelax.kernel.checks import is_outside
from mendelax.kernel.model import Model
from mendelax.plugins.scan import people
from mendelax.plugins.scan.models import COVARIATES, GENOTYPE, Columns, PeopleModel
from mendelax.plugins.scan.options import ScanOptions
from mendelax.plugins.scan.people import PeopleTable
from mendelax.plugins.scan.variants import choose
from mendelax.text_lists import listed

# More zeros than this share are likelier to be a grade than PLINK's code for a missing value.
_MOST_ZEROS = 0.2


class ModelColumns(NamedTuple):
    """What a model is given, for the people who have all of it.

    Attributes:
        places: Where they are in the genotype file.
        traits: What the table of phenotypes calls the columns that were taken from it.
    """

    columns: Columns
    places: Places
    traits: list[str]


def model_columns(
    name: str, model: Model, options: ScanOptions, genotyped: pl.DataFrame, findings: Findings
) -> ModelColumns:
    """Read the tables, and match them to the `genotyped` people."""
    assert options.pheno is not None
    pheno, covar = people.read_tables(
        options.pheno, None, options.covar, options.names("covariates")
    )
    sources = _sources(name, model, pheno, covar, options.names("traits"))
    traits = [source for source in sources.values() if source in pheno.values]
    if not traits:
        message = f"{name} uses no column of {pheno.name}. Name a phenotype in its `columns`."
        raise InputError(message, "missing-column")
    borrowed = [source for source in sources.values() if source not in traits]
    offered = [] if covar is None or COVARIATES in model.columns else covar.values.columns
    if unused := [each for each in offered if each not in borrowed]:
        raise InputError(
            f"{name} would not be adjusted for {listed(unused)}. Add `covariates` to its "
            "columns and its likelihood, or leave those out of --covar and --covariates.",
            "covariates-unused",
        )
    groups = [sources[each] for each in model.groups if each in sources]
    pheno, genotypes = replace(pheno, values=pheno.values[traits]), str(options.genotypes)
    cohort = _cohort(pheno, covar, groups, genotyped, genotypes, findings)
    if is_outside(model):
        _doubt_grades(pheno, groups, findings)
    values = people.rank_normalised(cohort.traits) if options.rank_normalise else cohort.traits
    found = {}
    for source in sources.values():
        if source in traits and source not in groups:
            found[source] = _phenotype(
                values[:, traits.index(source)], source, pheno.name, findings
            )
            continue
        table = covar if covar is not None and source in borrowed else pheno
        cells = table.in_order_of(genotyped, genotypes)[[source]]
        if source in groups:
            found[source] = _names(cells[source][cohort.places]).to_numpy()
        else:
            # Among everyone, so that the same codes are missing as when the people were chosen.
            numbers, _ = people.as_numbers(cells, genotyped["person"], table.name)
            found[source] = numbers[cohort.places, 0]
    columns = {own: np.ascontiguousarray(found[source]) for own, source in sources.items()}
    if COVARIATES in model.columns:
        outcomes = [found[each] for each in traits if each not in groups]
        _check_not_determined(outcomes, cohort.covariates, traits)
        columns[COVARIATES] = _covariates(model, cohort.covariates)
    given = [own if own == source else f"{source} as {own}" for own, source in sources.items()]
    message = (
        f"{len(cohort.places):,} of {len(genotyped):,} genotyped people were analysed, with "
        f"{listed(given)} and {cohort.covariates.shape[1]} covariates."
    )
    findings.add(routine("people-analysed", message))
    return ModelColumns(columns, cohort.places, traits)


def _sources(
    name: str,
    model: Model,
    pheno: PeopleTable,
    covar: PeopleTable | None,
    traits: Sequence[str] | None,
) -> dict[str, str]:
    """For each phenotype of the model, the column of the same name, or else the next trait."""
    offered = pheno.values.columns
    everything = offered + ([] if covar is None else covar.values.columns)
    needed = [each for each in model.columns if each not in (GENOTYPE, COVARIATES)]
    chosen = [offered[k] for k in choose(offered, traits, pheno.name)]
    by_traits_alone = traits is not None and len(chosen) == len(needed)
    found = _by_name(needed, chosen if by_traits_alone else everything)
    found |= _by_name(model.optional_columns, everything)
    lacking = [each for each in needed if each not in found]
    spare = [each for each in chosen if each not in found.values()]
    if traits is None and not lacking:
        return found
    if len(lacking) != len(spare) or (traits is None and len(lacking) > 1):
        raise InputError(
            f"{name} takes {listed(needed)}, and {pheno.name} has {listed(offered)}. Give --traits "
            f"with one column for each of {listed(needed)}, in that order.",
            "missing-column",
        )
    return found | dict(zip(lacking, spare, strict=True))


def _by_name(names: Collection[str], offered: Sequence[str]) -> dict[str, str]:
    alike = {column_key(each): each for each in reversed(offered)}
    found = {name: name if name in offered else alike.get(column_key(name)) for name in names}
    return {name: source for name, source in found.items() if source is not None}


def _cohort(
    pheno: PeopleTable,
    covar: PeopleTable | None,
    groups: Collection[str],
    genotyped: pl.DataFrame,
    genotypes: str,
    findings: Findings,
) -> people.Cohort:
    """The people who have every value. A trait that names groups says only who has one."""
    named = (x.name for x in pheno.values if x.name in groups)
    stand_ins = (pl.when(_names(pheno.values[k]).is_not_null()).then(0).alias(k) for k in named)
    pheno = replace(pheno, values=pheno.values.with_columns(stand_ins))
    return people.matched_cohort(pheno, covar, genotyped, genotypes, findings, every_trait=True)


def _doubt_grades(pheno: PeopleTable, groups: Collection[str], findings: Findings) -> None:
    """A user's model may take a grade, such as smoking, which looks like a disease of PLINK's."""
    for name in (each for each in pheno.diseases() if each not in groups):
        values = parse_numbers(pheno.values[name], decimal_mark(pheno.values))[0].drop_nulls()
        if (values == 0).sum() > _MOST_ZEROS * len(values):
            message = (
                f"the many zeros in {name} were read as missing; if they are, write NA, and if it "
                "is a count or a grade, add 1 to it"
            )
            findings.add(doubt("zeros-left-out", message))


def _names(column: pl.Series) -> pl.Series:
    return without_missing_code(pl.select(label(pl.lit(column))).to_series())


def _phenotype(values: np.ndarray, name: str, source: str, findings: Findings) -> np.ndarray:
    if values.min() == values.max():
        message = f"{source}: {name} is constant in the people analysed. Choose another trait."
        raise InputError(message, "constant-trait")
    findings.add(outlier_doubt(name, values))
    if not np.isin(values, (1, 2)).all():
        return values
    findings.add(routine("recoded", f"{name} is coded 1 and 2, so the model is given 0 and 1."))
    return values - 1


def _check_not_determined(
    outcomes: Sequence[np.ndarray], covariates: people.Values, names: Sequence[str]
) -> None:
    """One phenotype may be a covariate too, as an exposure is, but not all of them."""
    basis = people.covariate_basis(covariates)
    if outcomes and all((y - basis @ (y @ basis)).std() < 1e-6 * y.std() for y in outcomes):
        raise InputError(
            f"The covariates determine {listed(names)}, so no variant could have an effect. Choose "
            "the others with --covariates.",
            "constant-trait",
        )


def _covariates(model: Model, values: people.Values) -> people.Values:
    if not (isinstance(model, PeopleModel) and model.standardise_covariates):
        return values
    varies = (values != values[:1]).any(axis=0)
    return (values - values.mean(axis=0)) / np.where(varies, values.std(axis=0), np.inf)
