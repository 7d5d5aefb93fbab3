"""The second moments of centred traits, instruments and covariates in one sample."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from mendelax.errors import InputError
from mendelax.findings import Findings, note
from mendelax.kernel.data import DataSets

MOST_TRAITS = 80
MOST_VARIABLES = 3000
MOST_INSTRUMENTS_PER_TRAIT = 300
MOST_COEFFICIENTS = 12_000
_ROUNDING = 1e-8
_LEAST_EIGENVALUE = 1e-10
# Correlations rounded to two or three decimals can have eigenvalues this far below zero.
_MOST_NEGATIVE_EIGENVALUE = 0.01
_LETTERS = {"traits": "Y", "instruments": "X", "covariates": "U", "weights": "weight"}

InstrumentMap = Bool[np.ndarray, "trait instrument"]


class Names(NamedTuple):
    """The names of a network's variables, by their role."""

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
                f"{len(self.traits):,}. Choose the traits again.",
                "trait-count",
            )
        if len(self.all) > MOST_VARIABLES:
            raise InputError(
                f"{source} has {len(self.all):,} variables, over the limit of {MOST_VARIABLES:,}. "
                "Combine each trait's instruments into a score.",
                "too-large",
            )
        if twice := [name for name, count in Counter(self.all).items() if count > 1]:
            raise InputError(
                f"{source}: {twice[0]!r} is named twice. Give each variable one role.", "two-roles"
            )


@dataclass(frozen=True, eq=False)
class Moments:
    """A network's data.

    Attributes:
        source: What messages call them.
        n: The number of people, or the effective number if they are weighted or lack values.
        matrix: Mean products of the traits, then the instruments, then the covariates.
        instrument_map: Which effects are allowed. None allows them all.
        rebuilt: The traits' covariances were not observed, but inferred from the instruments.
        people: How many were analysed, if that is not `n`.
        candidates: For each trait, the positions of the instruments that may act on it although
            the map does not say so, padded with -1.
    """

    source: str
    names: Names
    n: int
    matrix: Float[np.ndarray, "variable variable"]
    instrument_map: InstrumentMap | None = None
    rebuilt: bool = False
    people: int | None = None
    candidates: Int[np.ndarray, "trait candidate"] | None = None

    @property
    def allowed(self) -> InstrumentMap:
        """The map, or all true if there is none."""
        shape = len(self.names.traits), len(self.names.instruments)
        return np.ones(shape, bool) if self.instrument_map is None else self.instrument_map

    @cached_property
    def own(self) -> Int[np.ndarray, "trait instrument_slot"]:
        """The positions of each trait's instruments, padded with -1."""
        counts = self.allowed.sum(axis=1)
        own = np.full((len(counts), max(counts.max(), 1)), -1)
        own[np.arange(own.shape[1]) < counts[:, None]] = np.nonzero(self.allowed)[1]
        return own

    @property
    def slots(self) -> Int[np.ndarray, "trait instrument_slot"]:
        """`own`, and then `candidates`: the instruments in the columns of the model's B."""
        return self.own if self.candidates is None else np.hstack([self.own, self.candidates])

    def by_instrument(
        self, by_slot: Shaped[np.ndarray, "trait instrument_slot"]
    ) -> Shaped[np.ndarray, "trait instrument"]:
        """A value for each of the `slots`, as a matrix with zeros for the other effects."""
        found, used = np.zeros(self.allowed.shape, by_slot.dtype), self.slots >= 0
        found[np.nonzero(used)[0], self.slots[used]] = by_slot[used]
        return found

    @cached_property
    def sd(self) -> Float[np.ndarray, " variable"]:
        return np.sqrt(np.diag(self.matrix))

    @cached_property
    def correlations(self) -> Float[np.ndarray, "variable variable"]:
        return self.matrix / self.sd / self.sd[:, None]

    @cached_property
    def without_covariates(self) -> Float[np.ndarray, "variable variable"]:
        """The correlations of the traits and instruments, less what the covariates explain."""
        split, whole = len(self.names.traits) + len(self.names.instruments), self.correlations
        cross = whole[:split, split:]
        return whole[:split, :split] - cross @ pseudo_inverse(whole[split:, split:]) @ cross.T

    def sd_of(self, role: str) -> Float[np.ndarray, " name"]:
        """The standard deviations of the "traits", the "instruments" or the "covariates"."""
        return self.sd[np.isin(self.names.all, getattr(self.names, role))]

    def constants(self) -> dict[str, np.ndarray]:
        """What the network model takes: every variable in standard deviations."""
        split = len(self.names.traits) + len(self.names.instruments)
        return {
            "n": np.array(float(self.n)),
            "own": self.own,
            "moments": self.correlations[:split, :split],
            "covariate_cross": self.correlations[:split, split:],
            "covariate_moments": self.correlations[split:, split:],
        } | ({} if self.candidates is None else {"candidates": self.candidates})

    def data_set(self) -> DataSets:
        """Those constants, as the engine takes them."""
        constants = {name: values[None] for name, values in self.constants().items()}
        return DataSets({}, np.ones(1, int), np.zeros(1, np.uint64), constants)

    def instrument_f(self) -> Float[np.ndarray, " trait"]:
        """Each trait's F statistic on its own instruments, covariates aside. NaN if it has none."""
        traits, found = len(self.allowed), np.full(len(self.allowed), np.nan)
        for trait in np.flatnonzero(self.allowed.any(axis=1)):
            own = traits + np.flatnonzero(self.allowed[trait])
            cross, inner = self.correlations[trait, own], self.correlations[np.ix_(own, own)]
            explained = cross @ np.linalg.lstsq(inner, cross)[0]
            found[trait] = explained / len(own) / (1 - explained) * (self.n - len(own) - 1)
        return found

    def checked(self, findings: Findings) -> Self:
        """Check that a network can be fitted to these moments.

        Args:
            findings: Where to note a correction.

        Returns:
            The same moments, with any eigenvalue that rounding made negative set to zero.

        Raises:
            InputError: There are too many variables or too few people, a variable is constant or
                follows from others, or no sample has these moments.
        """
        self.names.check(self.source)
        self._check_sizes()
        for name, variance in zip(self.names.all, np.diag(self.matrix), strict=True):
            if not 0 < variance < np.inf:
                raise InputError(
                    f"{self.source}: the variance of {name} is {variance:.3g}. Leave out a "
                    "variable that does not vary, and rescale one that is too large.",
                    "constant-variable",
                )
        values, vectors = np.linalg.eigh(self.correlations)
        if values[0] < -_MOST_NEGATIVE_EIGENVALUE:
            raise InputError(
                f"{self.source}: no sample has these moments (their correlations have the "
                f"eigenvalue {values[0]:.2g}). Compute all the blocks from the same people.",
                "impossible-moments",
            )
        mended = self
        if values[0] < -_ROUNDING:
            clipped = (vectors * np.maximum(values, 0)) @ vectors.T
            mended = replace(self, matrix=clipped * self.sd * self.sd[:, None])
            message = f"A negative eigenvalue ({values[0]:.2g}) was set to 0."
            findings.add(note("negative-eigenvalue", message, self.source))
        mended._check_traits_vary()
        return mended

    def _check_sizes(self) -> None:
        traits, width = self.own.shape
        if width > MOST_INSTRUMENTS_PER_TRAIT or traits * (traits + width) > MOST_COEFFICIENTS:
            most = min(MOST_INSTRUMENTS_PER_TRAIT, MOST_COEFFICIENTS // traits - traits)
            raise InputError(
                f"{self.source}: {width:,} instruments may act on one trait, over the limit of "
                f"{most} with {traits} traits. Give a map, or combine instruments into scores.",
                "too-large",
            )
        if self.n < (least := len(self.names.all) + 3):
            effective = "the information of " if self.people not in (None, self.n) else ""
            raise InputError(
                f"{self.source} has {effective}{self.n:,} people; these variables need at least "
                f"{least:,}. Use fewer variables or more people.",
                "too-few-people",
            )

    def _check_traits_vary(self) -> None:
        """A trait that the other variables determine would make the likelihood unbounded."""
        traits, whole = len(self.names.traits), self.correlations
        slopes = np.linalg.lstsq(whole[traits:, traits:], whole[traits:, :traits], rcond=1e-10)[0]
        values, vectors = np.linalg.eigh(whole[:traits, :traits] - whole[:traits, traits:] @ slopes)
        if values[0] < 100 * _ROUNDING:
            raise InputError(
                f"{self.source}: {self.names.traits[np.abs(vectors[:, 0]).argmax()]} is an exact "
                "combination of the other variables. Leave it out.",
                "collinear",
            )


def pseudo_inverse(matrix: Float[np.ndarray, "row row"]) -> Float[np.ndarray, "row row"]:
    """Repeated instruments, and equations that are not identified, make moments singular."""
    return np.linalg.pinv(matrix, _LEAST_EIGENVALUE, hermitian=True)


def numbered(role: str, count: int) -> tuple[str, ...]:
    """The names of variables that were given none."""
    return tuple(f"{_LETTERS[role]}{number}" for number in range(1, count + 1))


def exclusive(allowed: InstrumentMap) -> InstrumentMap:
    """The part of a map with the instruments that act on one trait alone."""
    return allowed & (allowed.sum(axis=0) == 1)
