"""From people's genotypes to the z-scores and correlations for which summary formulas are exact.

With covariates regressed out of both sides, z is √n times the correlation of genotype and trait,
where n is the number of people less the number of covariates. A variant with missing calls is
analysed in the people called, by taking the others out of the cross-products.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from mendelax.errors import InputError
from mendelax.io.files import natural_order
from mendelax.io.genotypes import READERS, Dosages, Genotypes, Places, Stretch
from mendelax.io.plink_lists import genotype_files
from mendelax.kernel.devices import cpu_cores, serial_blas
from mendelax.kernel.threads import ahead
from mendelax.options import FilePath
from mendelax.plugins.scan.people import Cohort
from mendelax.plugins.scan.statistics import (
    SMALLEST_EIGENVALUE,
    PerVariant,
    Square,
    ZScores,
    as_correlation,
    check_not_singular,
)
from mendelax.plugins.scan.variants import (
    LABELS,
    MONOMORPHIC,
    ChunkReader,
    ScanInput,
    chunk_size,
    first_fault,
    labels_of,
    z_columns,
)

TOO_FEW = "too few people"
COLLINEAR = "the covariates determine the genotype"
SINGULAR = "the traits are collinear in the people called"
_PLOIDY_UNKNOWN = (
    "[ploidy-unknown] dosages on X have no GT field to say who is haploid; export them with one"
)

# Products are summed in float32, so a sum of squares this far below its parts is rounding.
_ROUNDING = 1e-4
# Keeps a covariate harmless when it does not vary in the people called.
_RIDGE = 1e-7
_MOST_VARIANTS_AT_ONCE = 4096
_MOST_CROSS_PRODUCTS = 1 << 21
_MOST_THREADS = 8
_LABEL_COLUMNS = {name: name for name in LABELS} | {"variant": "id"}


class Associations(NamedTuple):
    """Each variant's association with the traits. Numbers mean nothing where there is a fault.

    Attributes:
        variance: The genotype's, once the covariates are regressed out.
        form: z' R⁻¹ z, where R is the traits' `correlation` in the people called.
        faults: By status, the variants that have it.
    """

    n: PerVariant
    frequency: PerVariant
    variance: PerVariant
    z: ZScores
    form: PerVariant
    correlation: Square
    faults: dict[str, Bool[np.ndarray, " variant"]]


class _Sums(NamedTuple):
    """Sums over people, for each variant of a block.

    Attributes:
        offset: What was taken from each dosage first.
        products, squares: Of the dosages with the basis, and with themselves.
        grams: For each variant with `missing` calls, the basis' own product over those people.
    """

    offset: np.ndarray
    products: np.ndarray
    squares: np.ndarray
    missing: np.ndarray
    grams: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class TraitRegression:
    """The traits and covariates of the people analysed, ready for any variant's genotypes.

    Attributes:
        places: Where they are in the genotype file, in increasing order.
        basis: Orthonormal: a constant, the covariates, then the traits.
        loadings: Turn the basis' trait columns into the standardised residual traits.
    """

    places: Places
    basis: Float[np.ndarray, "person column"]
    loadings: Square

    @classmethod
    def of(cls, cohort: Cohort, names: Sequence[str], source: str) -> Self:
        """Regress the covariates out of the traits, whose `names` and `source` are for messages."""
        places, traits, covariates = cohort
        known = _span(covariates)
        if len(places) < known.shape[1] + len(names) + 2:
            raise InputError(
                f"{source}: only {len(places):,} genotyped people have every trait and covariate, "
                "too few for so many columns. Choose fewer with --traits or --covariates.",
                "too-few-people",
            )
        centred = traits - traits.mean(axis=0)
        residuals = centred - known @ (known.T @ centred)
        spread = np.linalg.norm(residuals, axis=0)
        if (flat := spread <= 1e-10 * np.linalg.norm(traits, axis=0)).any():
            raise InputError(
                f"{source}: {names[flat.argmax()]} is constant, or the covariates determine it. "
                "Leave it out with --traits.",
                "constant-trait",
            )
        own, loadings = np.linalg.qr(residuals / spread)
        check_not_singular(loadings.T @ loadings, names, f"{source}: the traits' correlation")
        return cls(places, np.hstack([known, own]), loadings)

    @property
    def covariates(self) -> int:
        """How many there are, without those that the others determine."""
        return self.basis.shape[1] - len(self.loadings) - 1

    @property
    def correlation(self) -> Square:
        """That of the residual traits."""
        return self.loadings.T @ self.loadings

    def associations(self, blocks: Iterable[Dosages]) -> Associations:
        """Regress blocks of dosages, with NaN for missing. It overwrites them."""
        each = [self._sums(block) for block in blocks]
        offset, products, squares, missing = (
            np.concatenate([sums[k] for sums in each], dtype=float) for k in range(4)
        )
        n, total = len(self.places) - missing, products[:, 0].copy()
        products[:, 0] /= np.sqrt(len(self.places))
        lost = [gram for sums in each for gram in sums.grams]
        explained, cross, traits = self._adjusted(products, missing > 0, lost)
        with np.errstate(all="ignore"):
            spread, left = squares - total**2 / n, squares - explained
            degrees = n - self.covariates
            scale = np.sqrt(np.diagonal(traits, axis1=1, axis2=2))
            z = cross / scale * np.sqrt(degrees / left)[:, None]
            correlation, form, singular = self._forms(z, as_correlation(traits), scale, missing > 0)
            faults = {
                TOO_FEW: degrees < len(self.loadings) + 3,
                MONOMORPHIC: spread <= _ROUNDING * squares,
                COLLINEAR: left <= _ROUNDING * squares,
                SINGULAR: singular,
            }
            frequency = np.clip((offset + total / n) / 2, 0, 1)
            return Associations(n, frequency, left / degrees, z, form, correlation, faults)

    @cached_property
    def _basis_in_float32(self) -> np.ndarray:
        """Its constant is one, which sums whole genotypes exactly."""
        basis = self.basis.astype(np.float32)
        basis[:, 0] = 1
        return basis

    def _sums(self, dosages: Dosages) -> _Sums:
        # Near zero, the common genotype adds no rounding error.
        some = dosages[:, :: len(self.places) // 32 + 1].copy()
        called = np.maximum((some >= 0).sum(axis=1, dtype=np.float32), 1)
        offset = np.rint(np.fmax(some, 0).sum(axis=1) / called)
        dosages -= offset[:, None]
        squares, missing, grams = np.vecdot(dosages, dosages), np.zeros(len(dosages)), []
        for variant in np.flatnonzero(np.isnan(squares)):
            row = dosages[variant]
            absent = np.isnan(row).nonzero()[0]
            row[absent] = 0
            rows = self.basis.take(absent, axis=0)
            squares[variant], missing[variant] = row @ row, len(absent)
            grams.append(rows.T @ rows)
        return _Sums(offset, dosages @ self._basis_in_float32, squares, missing, grams)

    def _adjusted(
        self, products: np.ndarray, gaps: np.ndarray, lost: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The genotype's sum of squares on the covariates, and residual products with traits."""
        known, loadings = self.covariates + 1, self.loadings
        explained, cross = (products[:, :known] ** 2).sum(axis=1), products[:, known:].copy()
        traits = np.tile(self.correlation, (len(products), 1, 1))
        if lost:
            gram = np.eye(products.shape[1]) - np.stack(lost)
            sides = np.concatenate([products[gaps, :known, None], gram[:, :known, known:]], 2)
            fitted = sides.mT @ np.linalg.solve(
                gram[:, :known, :known] + _RIDGE * np.eye(known), sides
            )
            explained[gaps] = fitted[:, 0, 0]
            cross[gaps] -= fitted[:, 0, 1:]
            traits[gaps] = loadings.T @ (gram[:, known:, known:] - fitted[:, 1:, 1:]) @ loadings
        return explained, cross @ loadings, traits

    def _forms(
        self, z: np.ndarray, correlation: np.ndarray, scale: np.ndarray, gaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Usable correlations, z' R⁻¹ z, and which variants' own correlation was singular."""
        singular = ~(scale.min(axis=1) > 10 * np.sqrt(_RIDGE))
        own = gaps & ~singular
        singular[own] = np.linalg.eigvalsh(correlation[own])[:, 0] < SMALLEST_EIGENVALUE
        correlation[singular], own = self.correlation, gaps & ~singular
        solved = z @ np.linalg.inv(self.correlation)
        solved[own] = np.linalg.solve(correlation[own], z[own, :, None])[..., 0]
        return correlation, np.maximum(np.vecdot(z, solved), 0), singular


def _span(covariates: np.ndarray) -> np.ndarray:
    """An orthonormal basis for a constant and the covariates, without those that are redundant."""
    varying = covariates[:, (covariates != covariates[:1]).any(axis=0)]
    centred = varying - varying.mean(axis=0)
    vectors, values, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), False)
    constant = np.full((len(covariates), 1), len(covariates) ** -0.5)
    return np.hstack([constant, vectors[:, values > 1e-8]])


def open_genotypes(source: FilePath) -> list[Genotypes]:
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


def from_genotypes(
    name: str,
    sets: Sequence[Genotypes],
    regression: TraitRegression,
    traits: list[str],
    keep_correlation: bool,
) -> ScanInput:
    """A scan's input, whose chunks are read and regressed by whichever machine scores them.

    Args:
        name: What messages call the genotypes.
        sets: From `open_genotypes`.
        regression: Of the people to analyse.
        traits: The names of its traits.
        keep_correlation: Give each variant the traits' correlation in the people called.
    """
    columns = regression.basis.shape[1]
    most = int(np.clip(_MOST_CROSS_PRODUCTS // columns**2, 16, _MOST_VARIANTS_AT_ONCE))
    regress = partial(_regressed, partial(_rows, regression, traits, keep_correlation))

    def readers(needed: Callable[[int], bool]) -> Iterator[ChunkReader]:
        numbers = itertools.count()
        for files in sets:
            stretches = files.stretches(regression.places, most)
            for group in _grouped(stretches, chunk_size(len(traits))):
                if not needed(next(numbers)):
                    yield pl.DataFrame
                elif files.seekable:
                    yield partial(regress, list(group))
                else:
                    yield regress(group).clone

    sizes = [files.size for files in sets]
    return ScanInput(
        name,
        traits,
        frames=(read() for read in readers(lambda _: True)),
        correlation=regression.correlation,
        size=None if None in sizes else sum(filter(None, sizes)),
        covariates=regression.covariates,
        own_readers=readers,
    )


def _grouped(stretches: Iterable[Stretch], size: int) -> Iterator[Iterator[Stretch]]:
    """Runs of about `size` variants. None is held, as a VCF's stretches hold their dosages."""
    start = 0

    def number(stretch: Stretch) -> int:
        nonlocal start
        start += len(stretch.variants)
        return (start - 1) // size

    return (group for _, group in itertools.groupby(stretches, number))


def _regressed(
    rows_of: Callable[[Stretch], pl.DataFrame], stretches: Iterable[Stretch]
) -> pl.DataFrame:
    with serial_blas:
        return pl.concat(ahead(rows_of, stretches, min(cpu_cores(), _MOST_THREADS)), rechunk=True)


def _rows(
    regression: TraitRegression, traits: list[str], keep_correlation: bool, stretch: Stretch
) -> pl.DataFrame:
    found = regression.associations(stretch.blocks())
    rows = labels_of(stretch.variants, _LABEL_COLUMNS)
    several = pl.col("effect_allele").str.contains(",", literal=True)
    faults = [(pl.Series(holds), message) for message, holds in found.faults.items()]
    rows = rows.with_columns(
        maf=np.minimum(found.frequency, 1 - found.frequency),
        n=found.n,
        **dict(zip(z_columns(traits), found.z.T, strict=True)),
        status=first_fault([(several, "more than two alleles"), *faults]),
        variance=found.variance,
        form=found.form,
    )
    sound = pl.col("status").is_null()
    rows = rows.with_columns(
        *(pl.when(sound).then(name).alias(name) for name in z_columns(traits)),
        maf=pl.when(~several.fill_null(False)).then("maf"),
    )
    if "ploidy_unknown" in stretch.variants:
        rows = rows.with_columns(
            doubt=first_fault([(stretch.variants["ploidy_unknown"], _PLOIDY_UNKNOWN)])
        )
    if not keep_correlation:
        return rows
    return rows.with_columns(correlation=pl.Series(found.correlation.reshape(len(rows), -1)))
