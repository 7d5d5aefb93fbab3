"""From people's genotypes to the z-scores and correlations for which summary formulas are exact.

With covariates regressed out of both sides, z is √n times the correlation of genotype and trait,
where n is the number of people less the number of covariates. A variant with missing calls is
analysed in the people called, by taking the others out of the cross-products.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mendelax.errors import InputError
from mendelax.plugins.scan.correlation import (
    SMALLEST_EIGENVALUE,
    as_correlation,
    check_not_singular,
)

MONOMORPHIC = "monomorphic"
TOO_FEW = "too few people"
COLLINEAR = "the covariates determine the genotype"
SINGULAR = "the traits are collinear in the people called"

# Products are summed in float32, so a sum of squares this far below its parts is rounding.
_ROUNDING = 1e-4
# Keeps a covariate harmless when it does not vary in the people called.
_RIDGE = 1e-7


class Scores(NamedTuple):
    """Arrays whose first axis runs over variants. Numbers mean nothing where there is a fault."""

    n: np.ndarray
    frequency: np.ndarray
    variance: np.ndarray
    z: np.ndarray
    form: np.ndarray
    correlation: np.ndarray
    faults: dict[str, np.ndarray]


class _Sums(NamedTuple):
    """Of genotypes less `offset`. `gram` is the basis' own product over the people not called."""

    offset: np.ndarray
    products: np.ndarray
    squares: np.ndarray
    missing: np.ndarray
    grams: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Sample:
    """The people analysed.

    Attributes:
        places: Where they are in the genotype file, in increasing order.
        basis: (person, column), orthonormal: a constant, the covariates, then the traits.
        loadings: Turn the basis' trait columns into the standardised residual traits.
    """

    places: np.ndarray
    basis: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(
        cls,
        places: np.ndarray,
        traits: np.ndarray,
        covariates: np.ndarray,
        names: Sequence[str],
        source: str,
    ) -> Self:
        known = _span(covariates)
        if len(places) < known.shape[1] + len(names) + 2:
            raise InputError(
                f"{source}: only {len(places):,} genotyped people have every trait and covariate, "
                "too few for so many columns. Choose fewer with --traits or --covariates."
            )
        centred = traits - traits.mean(axis=0)
        residuals = centred - known @ (known.T @ centred)
        spread = np.linalg.norm(residuals, axis=0)
        if (flat := spread <= 1e-10 * np.linalg.norm(traits, axis=0)).any():
            raise InputError(
                f"{source}: {names[flat.argmax()]} is constant, or the covariates determine it. "
                "Leave it out with --traits."
            )
        own, loadings = np.linalg.qr(residuals / spread)
        check_not_singular(loadings.T @ loadings, names, f"{source}: the traits' correlation")
        return cls(places, np.hstack([known, own]), loadings)

    @property
    def covariates(self) -> int:
        return self.basis.shape[1] - len(self.loadings) - 1

    @property
    def correlation(self) -> np.ndarray:
        return self.loadings.T @ self.loadings

    def score(self, blocks: Iterable[np.ndarray]) -> Scores:
        """Score float32 dosages (variant, person) with NaN for missing. It overwrites them."""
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
            return Scores(n, frequency, left / degrees, z, form, correlation, faults)

    @cached_property
    def _narrow(self) -> np.ndarray:
        """The basis in float32. Its constant is one, which sums whole genotypes exactly."""
        narrow = self.basis.astype(np.float32)
        narrow[:, 0] = 1
        return narrow

    def _sums(self, dosages: np.ndarray) -> _Sums:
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
        return _Sums(offset, dosages @ self._narrow, squares, missing, grams)

    def _adjusted(
        self, products: np.ndarray, partial: np.ndarray, lost: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The genotype's sum of squares on the covariates, and residual products with traits."""
        known, loadings = self.covariates + 1, self.loadings
        explained, cross = (products[:, :known] ** 2).sum(axis=1), products[:, known:].copy()
        traits = np.tile(self.correlation, (len(products), 1, 1))
        if lost:
            gram = np.eye(products.shape[1]) - np.stack(lost)
            sides = np.concatenate([products[partial, :known, None], gram[:, :known, known:]], 2)
            fitted = sides.mT @ np.linalg.solve(
                gram[:, :known, :known] + _RIDGE * np.eye(known), sides
            )
            explained[partial] = fitted[:, 0, 0]
            cross[partial] -= fitted[:, 0, 1:]
            traits[partial] = loadings.T @ (gram[:, known:, known:] - fitted[:, 1:, 1:]) @ loadings
        return explained, cross @ loadings, traits

    def _forms(
        self, z: np.ndarray, correlation: np.ndarray, scale: np.ndarray, partial: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Usable correlations, z' R⁻¹ z, and which variants' own correlation was singular."""
        singular = ~(scale.min(axis=1) > 10 * np.sqrt(_RIDGE))
        own = partial & ~singular
        singular[own] = np.linalg.eigvalsh(correlation[own])[:, 0] < SMALLEST_EIGENVALUE
        correlation[singular], own = self.correlation, partial & ~singular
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
