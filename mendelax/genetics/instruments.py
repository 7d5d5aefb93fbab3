"""Harmonised instruments: one exposure-outcome pair, or many laid end to end."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from mendelax.errors import InputError
from mendelax.findings import Findings, note
from mendelax.text_lists import listed

PER_EXPOSURE = ("bx", "sx", "nx")
PER_VARIANT = ("by", "sy", "ny", "eaf")


@dataclass(frozen=True, eq=False)
class Instruments:
    """The variants of one analysis, with all effects per copy of the same allele.

    Attributes:
        bx, sx: Effects on the exposures and their standard errors, (variant,) or
            (variant, exposure).
        by, sy: Effects on the outcome and their standard errors, (variant,).
        nx, ny: Sample sizes, one value or one per variant.
        eaf: Frequency of the counted allele.
        variants, exposures, outcome: Their names, for tables and plots.
        binary_exposures, binary_outcome: The effects on that trait are log odds.
        ld: Signed correlations between the variants, when they are not independent.
        error_correlation: Correlation of the estimation errors of the exposures and, last, the
            outcome. Overlapping samples make it differ from the identity.
        extra: Further columns by name, numbers or text, for a method that asks for them.
    """

    bx: Float[np.ndarray, "variant exposure"]
    sx: Float[np.ndarray, "variant exposure"]
    by: Float[np.ndarray, " variant"]
    sy: Float[np.ndarray, " variant"]
    _: KW_ONLY
    nx: Float[np.ndarray, "variant exposure"] | float | None = None
    ny: Float[np.ndarray, " variant"] | float | None = None
    eaf: Float[np.ndarray, " variant"] | None = None
    # The names and `binary_exposures` become arrays, whatever form they are given in.
    variants: Any = None
    ld: Float[np.ndarray, "variant variant"] | None = None
    error_correlation: Float[np.ndarray, "trait trait"] | None = None
    exposures: Any = None
    outcome: str = "outcome"
    binary_exposures: Any = False
    binary_outcome: bool = False
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        bx = _numbers("bx", self.bx)
        if bx.ndim not in (1, 2):
            raise InputError(f"bx has shape {bx.shape}; give one row per variant.")
        count, width = bx.shape if bx.ndim == 2 else (len(bx), 1)
        shapes = dict.fromkeys(PER_EXPOSURE, (count, width)) | dict.fromkeys(PER_VARIANT, (count,))
        tidy: dict[str, Any] = {
            name: _column(name, getattr(self, name), shape)
            for name, shape in shapes.items()
            if getattr(self, name) is not None
        }
        for name, size in (("ld", count), ("error_correlation", width + 1)):
            if getattr(self, name) is not None:
                tidy[name] = correlation_matrix(name, getattr(self, name), size)
        numbered = ["exposure"] if width == 1 else [f"exposure{k + 1}" for k in range(width)]
        tidy["exposures"] = _labels("exposures", self.exposures, numbered)
        tidy["variants"] = _labels("variants", self.variants, np.arange(1, count + 1))
        tidy["binary_exposures"] = np.broadcast_to(self.binary_exposures, width).astype(bool)
        tidy["extra"] = {name: _extra(name, each, count) for name, each in self.extra.items()}
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.by)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Many analyses as one ragged table, so that no step loops over pairs in Python.

    Attributes:
        columns: `bx`, `sx`, `by`, `sy`, and `nx`, `ny`, `eaf` where known (NaN where missing),
            and any extra ones. The rows of the first pair come first. Exposure columns are
            (row, exposure).
        variants: A name per row.
        sizes: Rows per pair; zero is allowed.
        exposures, binary_exposures: (pair, exposure).
        outcomes, binary_outcomes: (pair,).
        ld: A signed correlation matrix per pair.
        error_correlation: (pair, exposure + 1, exposure + 1).
        hazard_traits: The names of the traits whose effects are log hazard ratios.
    """

    columns: dict[str, np.ndarray]
    variants: np.ndarray
    sizes: np.ndarray
    exposures: np.ndarray
    outcomes: np.ndarray
    binary_exposures: np.ndarray
    binary_outcomes: np.ndarray
    ld: tuple[np.ndarray, ...] | None = None
    error_correlation: np.ndarray | None = None
    hazard_traits: tuple[str, ...] = ()

    @classmethod
    def of(cls, each: Sequence[Instruments]) -> Self:
        """Join analyses that have the same number of exposures, in the order given."""
        widths = {one.bx.shape[1] for one in each}
        if len(widths) != 1:
            raise InputError(
                "Give one or more sets of instruments with the same number of exposures; "
                f"found {sorted(widths) or 'none'}."
            )

        def given(name: str) -> bool:
            return any(getattr(one, name) is not None for one in each)

        def column(one: Instruments, name: str) -> np.ndarray:
            known = getattr(one, name)
            like = one.bx if name in PER_EXPOSURE else one.by
            return np.full_like(like, np.nan) if known is None else known

        ld = errors = None
        if given("ld"):
            ld = tuple(np.eye(len(one)) if one.ld is None else one.ld for one in each)
        if given("error_correlation"):
            independent = np.eye(widths.pop() + 1)
            matrices = (one.error_correlation for one in each)
            errors = np.stack([independent if matrix is None else matrix for matrix in matrices])
        return cls(
            columns={
                name: np.concatenate([column(one, name) for one in each])
                for name in filter(given, PER_EXPOSURE + PER_VARIANT)
            }
            | {
                name: np.concatenate([one.extra[name] for one in each])
                for name in each[0].extra
                if all(name in one.extra for one in each)
            },
            variants=np.concatenate([one.variants for one in each]),
            sizes=np.array([len(one) for one in each]),
            exposures=np.stack([one.exposures for one in each]),
            outcomes=np.array([one.outcome for one in each], dtype=object),
            binary_exposures=np.stack([one.binary_exposures for one in each]),
            binary_outcomes=np.array([one.binary_outcome for one in each]),
            ld=ld,
            error_correlation=errors,
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, pair: int) -> Instruments:
        pair = range(len(self))[pair]
        start = self.sizes[:pair].sum()
        rows = slice(start, start + self.sizes[pair])
        errors = self.error_correlation
        own = {name: values[rows] for name, values in self.columns.items()}
        usual = {name: own.pop(name) for name in PER_EXPOSURE + PER_VARIANT if name in own}
        return Instruments(
            **usual,
            extra=own,
            variants=self.variants[rows],
            ld=None if self.ld is None else self.ld[pair],
            error_correlation=None if errors is None else errors[pair],
            exposures=self.exposures[pair],
            outcome=str(self.outcomes[pair]),
            binary_exposures=self.binary_exposures[pair],
            binary_outcome=bool(self.binary_outcomes[pair]),
        )

    @property
    def n_exposures(self) -> int:
        return self.exposures.shape[1]

    @property
    def pair_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.sizes)

    def keep(self, rows: np.ndarray) -> Self:
        """Keep the rows marked True. A pair left with none stays, and is empty."""
        ld = self.ld
        if ld is not None:
            kept = np.split(rows, np.cumsum(self.sizes)[:-1])
            ld = tuple(matrix[np.ix_(own, own)] for matrix, own in zip(ld, kept, strict=True))
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            variants=self.variants[rows],
            sizes=np.bincount(self.pair_of_row[rows], minlength=len(self)),
            ld=ld,
        )

    def faults(self) -> dict[str, np.ndarray]:
        """The rows that no method can use, by reason. A row has one reason at most."""
        values = np.column_stack([self.columns[name] for name in ("bx", "by", "sx", "sy")])
        missing = ~np.isfinite(values).all(axis=1)
        errors = values[:, self.n_exposures + 1 :]
        return {
            "a missing or infinite value": missing,
            "a standard error of zero or less": ~missing & (errors <= 0).any(axis=1),
        }


def standardised(pairs: Pairs, findings: Findings | None = None) -> Pairs:
    """Effects per SD of genotype, so that estimates are in standard deviations or log odds.

    Z-scores stay as they were. A continuous trait gets the standard error 1/√n. Log odds ratios
    are multiplied by the genotype's standard deviation, √(2f(1 − f)).

    Args:
        pairs: Effects per allele.
        findings: Is told of any variants that are dropped.

    Returns:
        The pairs, without the variants whose sample size or frequency is missing or impossible.

    Raises:
        InputError: Most variants of a pair are such.
    """
    columns = pairs.columns
    by_exposure = [
        _standardising_factors(pairs, "exposure", index, columns["sx"][:, index])
        for index in range(pairs.n_exposures)
    ]
    x_factor, y_factor = (
        np.column_stack(by_exposure),
        _standardising_factors(pairs, "outcome", 0, columns["sy"]),
    )
    factors = {"bx": x_factor, "sx": x_factor, "by": y_factor, "sy": y_factor}
    pairs = replace(pairs, columns=columns | {k: columns[k] * each for k, each in factors.items()})
    lost = np.isnan(x_factor).any(axis=1) | np.isnan(y_factor)
    if not lost.any():
        return pairs
    if findings is not None:
        message = (
            f"Dropped {lost.sum():,} of {len(lost):,} variants that cannot be standardised, having "
            f"no sample size or no frequency between 0 and 1: {listed(pairs.variants[lost], 5)}."
        )
        findings.add(note("not-standardised", message))
    return pairs.keep(~lost)


def units_note(pairs: Pairs) -> str:
    """What the estimates mean after standardising. It shows how each trait was taken."""

    def units(binary: np.ndarray) -> str:
        return " or ".join(
            "log odds" if kind else "standard deviations" for kind in np.unique(binary)
        )

    return (
        f"Effects were standardised: the exposure is in {units(pairs.binary_exposures)}, "
        f"and the outcome in {units(pairs.binary_outcomes)}."
    )


def _standardising_factors(pairs: Pairs, side: str, index: int, se: np.ndarray) -> np.ndarray:
    """What to multiply one trait's effects by; NaN where that is unknown."""
    size_column, names, binaries = {
        "exposure": ("nx", pairs.exposures[:, index], pairs.binary_exposures[:, index]),
        "outcome": ("ny", pairs.outcomes, pairs.binary_outcomes),
    }[side]
    pair, unknown = pairs.pair_of_row, np.full(len(se), np.nan)
    binary = binaries[pair].astype(bool)
    size, frequency = pairs.columns.get(size_column, unknown), pairs.columns.get("eaf", unknown)
    size = size[:, index] if size.ndim == 2 else size

    def refuse(rows: np.ndarray, needed: str, remedy: str) -> None:
        most = 2 * np.bincount(pair[rows], minlength=len(pairs)) > pairs.sizes
        if most.any():
            first = (rows & most[pair]).argmax()
            raise InputError(
                f"Cannot standardise {names[pair[first]]}: {rows.sum():,} of {len(rows):,} "
                f"variants, such as {pairs.variants[first]}, have no {needed}. {remedy}"
            )

    size = np.where((size > 1) & np.isfinite(size), size, np.nan)
    frequency = np.where((frequency > 0) & (frequency < 1), frequency, np.nan)
    refuse(
        ~binary & np.isnan(size),
        "sample size",
        f"Give it in the table's column {size_column}, or with --{side}-n for a GWAS file. If the "
        f"effects are log odds ratios, give the table a column {side}_type that holds 'binary', "
        f"or use --{side}-type binary for a GWAS file.",
    )
    refuse(
        binary & np.isnan(frequency),
        "allele frequency between 0 and 1",
        "Log odds ratios need one: give it in the column eaf, as a fraction.",
    )
    return np.sqrt(
        np.where(binary, 2 * frequency * (1 - frequency), 1 / np.where(binary, 1, size * se**2))
    )


def correlation_matrix(
    name: str, values: ArrayLike, size: int, with_gaps: bool = False
) -> Float[np.ndarray, "size size"]:
    """Check a correlation matrix.

    Args:
        name: What messages call it.
        values: The matrix.
        size: The rows and columns that it must have.
        with_gaps: Let values be NaN.

    Returns:
        The matrix, made exactly symmetric.
    """
    matrix = _numbers(name, values)
    if matrix.shape != (size, size):
        raise InputError(f"{name} has shape {matrix.shape}; it must be {size} by {size}.")
    rounding = 1e-3
    if (np.abs(matrix) > 1 + rounding).any() or (not with_gaps and np.isnan(matrix).any()):
        raise InputError(f"{name} must hold correlations between -1 and 1, with none missing.")
    if (np.abs(np.diag(matrix) - 1) > rounding).any():
        raise InputError(
            f"{name} must have ones on its diagonal; give correlations, with the rows in the same "
            "order as the columns."
        )
    if not np.allclose(matrix, matrix.T, atol=rounding, equal_nan=True):
        raise InputError(f"{name} is not symmetric; give the whole matrix.")
    return (matrix + matrix.T) / 2


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None


def _column(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = _numbers(name, values)
    if name in ("nx", "ny") and array.shape in ((), shape[1:]):
        return np.full(shape, array)
    if array.shape == shape[:1] and shape[1:] == (1,):
        return array[:, None]
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; to match bx it must be {shape}.")
    return array


def _extra(name: str, values: ArrayLike, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape[:1] != (count,) or name in PER_EXPOSURE + PER_VARIANT:
        raise InputError(f"The extra column {name!r} needs a name of its own and {count} rows.")
    if array.dtype.kind in "biuf":
        return array
    # A missing name is None, or pandas' NaN.
    return np.array(["" if x is None or x != x else str(x) for x in array.tolist()], object)


def _labels(name: str, given: ArrayLike | None, default: Sequence[str] | np.ndarray) -> np.ndarray:
    labels = np.atleast_1d(default if given is None else given).astype(str).astype(object)
    if len(labels) != len(default):
        raise InputError(f"{name} has {len(labels)} names for {len(default)} {name}.")
    return labels
