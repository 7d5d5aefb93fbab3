"""The second moments of centred traits, instruments and covariates in one sample."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mendelax.errors import InputError

MOST_TRAITS = 80
MOST_VARIABLES = 3000
MOST_INSTRUMENTS_PER_TRAIT = 300
MOST_COEFFICIENTS = 12_000
_ROUNDING = 1e-8
# Correlations rounded to two or three decimals can have eigenvalues this far below zero.
_MENDABLE = 0.01


class Names(NamedTuple):
    traits: tuple[str, ...]
    instruments: tuple[str, ...]
    covariates: tuple[str, ...]

    @property
    def all(self) -> tuple[str, ...]:
        return (*self.traits, *self.instruments, *self.covariates)

    def check(self, source: str) -> None:
        """Refuse too few traits, too many variables, and a name that is used twice."""
        if not 2 <= len(self.traits) <= MOST_TRAITS:
            raise InputError(
                f"{source}: a network takes from 2 to {MOST_TRAITS} traits, not "
                f"{len(self.traits):,}. Choose the traits again."
            )
        if len(self.all) > MOST_VARIABLES:
            raise InputError(
                f"{source} has {len(self.all):,} variables, over the limit of {MOST_VARIABLES:,}. "
                "Combine each trait's instruments into a score."
            )
        if twice := [name for name, count in Counter(self.all).items() if count > 1]:
            raise InputError(f"{source}: {twice[0]!r} is named twice. Give each variable one role.")


@dataclass(frozen=True, eq=False)
class Moments:
    """A network's data.

    Attributes:
        source: What messages call them.
        matrix: Mean products of the traits, then the instruments, then the covariates.
        instrument_map: (trait, instrument): which effects are allowed. None allows them all.
        rebuilt: The traits' covariances were not observed, but inferred from the instruments.
    """

    source: str
    names: Names
    n: int
    matrix: np.ndarray
    instrument_map: np.ndarray | None = None
    rebuilt: bool = False

    @property
    def allowed(self) -> np.ndarray:
        shape = len(self.names.traits), len(self.names.instruments)
        return np.ones(shape, bool) if self.instrument_map is None else self.instrument_map

    @cached_property
    def own(self) -> np.ndarray:
        """(trait, slot): the positions of each trait's instruments, padded with -1."""
        counts = self.allowed.sum(axis=1)
        own = np.full((len(counts), max(counts.max(), 1)), -1)
        own[np.arange(own.shape[1]) < counts[:, None]] = np.nonzero(self.allowed)[1]
        return own

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diag(self.matrix))

    @cached_property
    def correlations(self) -> np.ndarray:
        return self.matrix / self.sd / self.sd[:, None]

    def constants(self) -> dict[str, np.ndarray]:
        """What the network model takes: every variable in standard deviations."""
        split = len(self.names.traits) + len(self.names.instruments)
        return {
            "n": np.array(float(self.n)),
            "own": self.own,
            "moments": self.correlations[:split, :split],
            "covariate_cross": self.correlations[:split, split:],
            "covariate_moments": self.correlations[split:, split:],
        }

    def instrument_f(self) -> np.ndarray:
        """Each trait's F statistic on its own instruments, covariates aside. NaN if it has none."""
        traits, found = len(self.allowed), np.full(len(self.allowed), np.nan)
        for trait in np.flatnonzero(self.allowed.any(axis=1)):
            own = traits + np.flatnonzero(self.allowed[trait])
            cross, inner = self.correlations[trait, own], self.correlations[np.ix_(own, own)]
            explained = cross @ np.linalg.lstsq(inner, cross)[0]
            found[trait] = explained / len(own) / (1 - explained) * (self.n - len(own) - 1)
        return found

    def checked(self) -> tuple[Self, list[str]]:
        """These moments if a network can be fitted to them, with rounding mended; and warnings."""
        self.names.check(self.source)
        self._check_sizes()
        for name, variance in zip(self.names.all, np.diag(self.matrix), strict=True):
            if not 0 < variance < np.inf:
                raise InputError(
                    f"{self.source}: the variance of {name} is {variance:.3g}. Leave out a "
                    "variable that does not vary, and rescale one that is too large."
                )
        values, vectors = np.linalg.eigh(self.correlations)
        if values[0] < -_MENDABLE:
            raise InputError(
                f"{self.source}: no sample has these moments (their correlations have the "
                f"eigenvalue {values[0]:.2g}). Compute all the blocks from the same people."
            )
        mended, warnings = self, []
        if values[0] < -_ROUNDING:
            clipped = (vectors * np.maximum(values, 0)) @ vectors.T
            mended = replace(self, matrix=clipped * self.sd * self.sd[:, None])
            warnings.append(f"{self.source}: a negative eigenvalue ({values[0]:.2g}) was set to 0.")
        mended._check_traits_vary()
        return mended, warnings

    def _check_sizes(self) -> None:
        traits, width = self.own.shape
        if width > MOST_INSTRUMENTS_PER_TRAIT or traits * (traits + width) > MOST_COEFFICIENTS:
            most = min(MOST_INSTRUMENTS_PER_TRAIT, MOST_COEFFICIENTS // traits - traits)
            raise InputError(
                f"{self.source}: {width:,} instruments may act on one trait, over the limit of "
                f"{most} with {traits} traits. Give a map, or combine instruments into scores."
            )
        if self.n < (least := len(self.names.all) + 3):
            raise InputError(
                f"{self.source} has {self.n:,} people; these variables need at least {least:,}. "
                "Use fewer variables or more people."
            )

    def _check_traits_vary(self) -> None:
        """A trait that the other variables determine would make the likelihood unbounded."""
        traits, whole = len(self.names.traits), self.correlations
        slopes = np.linalg.lstsq(whole[traits:, traits:], whole[traits:, :traits], rcond=1e-10)[0]
        values, vectors = np.linalg.eigh(whole[:traits, :traits] - whole[:traits, traits:] @ slopes)
        if values[0] < 100 * _ROUNDING:
            raise InputError(
                f"{self.source}: {self.names.traits[np.abs(vectors[:, 0]).argmax()]} is an exact "
                "combination of the other variables. Leave it out."
            )


def exclusive(allowed: np.ndarray) -> np.ndarray:
    """Of (trait, instrument), the instruments that act on one trait alone."""
    return allowed & (allowed.sum(axis=0) == 1)
