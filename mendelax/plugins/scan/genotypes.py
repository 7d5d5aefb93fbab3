"""A scan's input from genotypes, phenotypes and covariates."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.io.files import natural_order
from mendelax.io.genotypes import READERS, Genotypes, Stretch
from mendelax.io.plink_lists import genotype_files
from mendelax.kernel.devices import cpu_cores, serial_blas
from mendelax.kernel.threads import ahead
from mendelax.plugins.scan.inputs import CheckTraits, Part, ScanInput, chunk_size
from mendelax.plugins.scan.options import ScanOptions
from mendelax.plugins.scan.people import PeopleTable, as_numbers, rank_normalised
from mendelax.plugins.scan.scores import Sample
from mendelax.plugins.scan.variants import LABELS, first_fault, labels_of, z_columns

_MOST_VARIANTS_AT_ONCE = 4096
_MOST_CROSS_PRODUCTS = 1 << 21
_MOST_THREADS = 8
_LABEL_COLUMNS = {name: name for name in LABELS} | {"variant": "id"}


def from_genotypes(
    options: ScanOptions, check: CheckTraits, partitions: bool, notes: Findings
) -> ScanInput:
    """`partitions` says whether each variant's own correlation will be needed."""
    pheno, covar = _tables(options)
    traits, name = pheno.values.columns, str(options.genotypes)
    check(len(traits))
    parts = _open(options.genotypes)
    sample = _sample(pheno, covar, parts[0].people, options, notes)
    most = int(
        np.clip(_MOST_CROSS_PRODUCTS // sample.basis.shape[1] ** 2, 16, _MOST_VARIANTS_AT_ONCE)
    )

    regress = partial(_regressed, sample=sample, traits=traits, partitions=partitions)

    def in_parts(needed: Callable[[int], bool]) -> Iterator[Part]:
        numbers = itertools.count()
        for files in parts:
            for pieces in _grouped(files.stretches(sample.places, most), chunk_size(len(traits))):
                if not needed(next(numbers)):
                    yield pl.DataFrame
                elif files.seekable:
                    yield partial(regress, list(pieces))
                else:
                    yield regress(pieces).clone

    sizes = [part.size for part in parts]
    return ScanInput(
        name,
        traits,
        (part() for part in in_parts(lambda _: True)),
        {f"genotypes {path.name}": path for part in parts for path in part.files},
        sample.correlation,
        None if None in sizes else sum(filter(None, sizes)),
        sample.covariates,
        in_parts,
    )


def _open(source: str | Path) -> list[Genotypes]:
    """Open genotypes by their prefix or by any of their files. A prefix may cover chromosomes."""
    found = genotype_files(Path(source).expanduser(), READERS)
    if not found:
        raise InputError(
            f"{source}: no genotypes are there. Give the prefix of PLINK files (.bed, .bim and "
            ".fam, or .pgen, .pvar and .psam), a VCF or a BGEN file.",
            "missing-file",
        )
    found.sort(key=lambda each: natural_order(each[0]))
    sets = [READERS[suffix](path, "genotypes") for path, suffix in found]
    ids = [each.people["family", "person"] for each in sets]
    if not all(each.equals(ids[0]) for each in ids):
        message = f"{source}: its files list different people. Scan each on its own."
        raise InputError(message, "different-people")
    return sets


def _grouped(pieces: Iterable[Stretch], size: int) -> Iterator[Iterator[Stretch]]:
    """Runs of about `size` variants. None is held, as the pieces of a VCF hold their dosages."""
    start = 0

    def number(piece: Stretch) -> int:
        nonlocal start
        start += len(piece.variants)
        return (start - 1) // size

    return (group for _, group in itertools.groupby(pieces, number))


def _regressed(pieces: Iterable[Stretch], **context: Any) -> pl.DataFrame:
    with serial_blas:
        each = ahead(partial(_scored, **context), pieces, min(cpu_cores(), _MOST_THREADS))
        return pl.concat(each, rechunk=True)


def _tables(options: ScanOptions) -> tuple[PeopleTable, PeopleTable | None]:
    traits, covariates = options.names("traits"), options.names("covariates")
    pheno = PeopleTable.read(options.pheno, traits, "pheno")
    if options.covar is None and covariates is None:
        return pheno, None
    if options.covar is not None:
        return pheno, PeopleTable.read(options.covar, covariates, "covar")
    covar = PeopleTable.read(options.pheno, covariates, "pheno")
    if traits is None:
        pheno = replace(pheno, values=pheno.values.drop(covar.values.columns))
    return pheno, covar


def _sample(
    pheno: PeopleTable,
    covar: PeopleTable | None,
    people: pl.DataFrame,
    options: ScanOptions,
    notes: Findings,
) -> Sample:
    name, names = str(options.genotypes), pheno.values.columns
    traits, remarks = as_numbers(pheno.in_order_of(people, name), people["person"], pheno.name)
    covariates = np.empty((len(people), 0))
    if covar is not None:
        values = covar.in_order_of(people, name)
        covariates, more = as_numbers(values, people["person"], covar.name, categories=True)
        remarks += more
    notes.remark(*remarks)
    absent = np.isnan(traits)
    places = np.flatnonzero(~absent.any(axis=1) & ~np.isnan(covariates).any(axis=1))
    if not len(places):
        raise InputError(
            f"{pheno.name}: nobody genotyped has every trait and covariate. Choose fewer with "
            "--traits or --covariates."
        )
    traits = rank_normalised(traits[places]) if options.rank_normalise else traits[places]
    sample = Sample.of(places, traits, covariates[places], names, pheno.name)
    notes.remark(
        f"{len(places):,} of {len(people):,} genotyped people were analysed, with "
        f"{len(names)} traits and {sample.covariates} covariates."
    )
    if lost := int((~absent.all(axis=1)).sum()) - len(places):
        notes.warn(f"{lost:,} people were left out for lacking a trait or a covariate.")
    return sample


def _scored(piece: Stretch, sample: Sample, traits: list[str], partitions: bool) -> pl.DataFrame:
    scores, rows = sample.score(piece.blocks()), labels_of(piece.variants, _LABEL_COLUMNS)
    several = pl.col("effect_allele").str.contains(",", literal=True)
    faults = [(pl.Series(holds), message) for message, holds in scores.faults.items()]
    rows = rows.with_columns(
        maf=np.minimum(scores.frequency, 1 - scores.frequency),
        n=scores.n,
        **dict(zip(z_columns(traits), scores.z.T, strict=True)),
        status=first_fault([(several, "more than two alleles"), *faults]),
        variance=scores.variance,
        form=scores.form,
    )
    sound = pl.col("status").is_null()
    rows = rows.with_columns(
        *(pl.when(sound).then(name).alias(name) for name in z_columns(traits)),
        maf=pl.when(~several.fill_null(False)).then("maf"),
    )
    if not partitions:
        return rows
    return rows.with_columns(correlation=pl.Series(scores.correlation.reshape(len(rows), -1)))
