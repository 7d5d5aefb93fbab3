"""The rules that align a second source's alleles to a first's, for any number of rows at once."""

import operator
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Int, UInt64

from mendelax.io.fates import AMBIGUOUS, MISMATCHED

TRUST_LETTERS, INFER_STRAND, DROP_PALINDROMES = 1, 2, 3
UNCLEAR_WITHIN = 0.08
LARGE_FREQUENCY_GAP = 0.2
# If more than this share of plain variants have their frequencies on opposite sides of 0.5,
# frequencies would also misplace too many palindromes.
MOST_DISCORDANT = 0.2

_ROUNDING = 1e-9
# Opposite numbers are complements. Numbers compare several times as fast as letters.
_BASES = {"A": 1, "T": -1, "C": 2, "G": -2}
FREQUENCY_EVIDENCE = ("discordance", "witnesses", "only_minor")
_ALLELES = ["effect_allele", "other_allele", "effect_allele_2", "other_allele_2"]
_MISMATCH = pl.format(
    "alleles {} against {}",
    *(pl.concat_str(two, separator="/", ignore_nulls=True) for two in (_ALLELES[:2], _ALLELES[2:])),
)

Mask = Bool[np.ndarray, " row"]


class _Letters(NamedTuple):
    """What the alleles alone say.

    Attributes:
        sign: 1, -1, or 0 if they cannot be one variant's.
        lone: A source lacks the other allele.
    """

    sign: Int[np.ndarray, " row"]
    other_strand: Mask
    palindromic: Mask
    lone: Mask


def harmonise(
    rows: pl.DataFrame, action: int, by: Sequence[str] = (), counts: str | None = None
) -> pl.DataFrame:
    """Decide, row by row, the sign that makes the second source count the first's effect allele.

    Args:
        rows: `effect_allele`, `other_allele` and `eaf`, and the same ending in `_2`. Other
            alleles and frequencies may be null.
        action: TwoSampleMR's. 1 trusts the letters, 2 infers a palindrome's strand from the
            frequencies, and 3 drops palindromes.
        by: Columns of small numbers that identify a pair of sources, if `rows` holds many pairs.
        counts: A column that says how many variants each row stands for.

    Returns:
        The rows with `sign` (1, -1, or null with a `fate` and a `reason`), `letter_sign` (null
        only if the alleles cannot be one variant's), `palindromic`, `other_strand`, and
        what the pair's plain variants show: their number that have a clear frequency
        (`witnesses`), the share of those on opposite sides of 0.5 (`discordance`), and whether
        one source's frequencies never exceed 0.5 (`only_minor`).
    """
    # In NumPy, since a screen comes here for every outcome, and a query would cost five times more.
    letters, eaf, eaf_2 = _by_letters(rows), *(_frequencies(rows[n]) for n in ("eaf", "eaf_2"))
    palindromic, lone = letters.palindromic, letters.lone
    first, second = eaf - 0.5, (eaf_2 - 0.5) * letters.sign.astype(float)
    clear = _is_clear(first) & _is_clear(second)
    opposite, pair = clear & (first * second < 0), _pair_numbers(rows, by)

    def in_pair(counted: np.ndarray) -> np.ndarray:
        return np.bincount(pair, counted)[pair]

    witness = (clear & ~palindromic & ~lone) * (rows[counts].to_numpy() if counts else 1.0)
    witnesses = in_pair(witness)
    discordance = in_pair(witness * opposite) / np.maximum(witnesses, 1)
    (known, major), (known_2, major_2) = (
        (in_pair(~np.isnan(each)) > 0, in_pair(each > 0.5) > 0) for each in (eaf, eaf_2)
    )
    only_minor = (known & ~major) | (known_2 & ~major_2)
    # One opposite frequency is enough where minor-allele frequencies would explain it.
    distrusted = discordance > np.where(only_minor, 0.0, MOST_DISCORDANT)

    doubts = {"palindromic, and one source lacks the other allele": palindromic & lone}
    if action == DROP_PALINDROMES:
        doubts["palindromic"] = palindromic
    if action != TRUST_LETTERS:
        unconfirmed = letters.other_strand | opposite | ~clear | distrusted
        no_frequency = np.isnan(eaf) | np.isnan(eaf_2)
        doubts |= {
            "palindromic, with no frequency to show the strand": palindromic & no_frequency,
            "palindromic, with a frequency near 0.5": palindromic & ~clear,
            "palindromic, and the sources' frequencies disagree": palindromic & distrusted,
            "one source lacks the other allele; frequencies do not confirm": lone & unconfirmed,
        }
    fate, reason = _fates(rows, letters.sign == 0, doubts)
    reverse = palindromic & opposite & (action == INFER_STRAND)
    sign = np.where(reverse, -letters.sign, letters.sign) * fate.is_null().to_numpy()
    return rows.with_columns(
        letter_sign=_sign_or_null(letters.sign),
        other_strand=pl.Series(letters.other_strand | reverse),
        palindromic=pl.Series(palindromic),
        discordance=pl.Series(discordance),
        witnesses=pl.Series(witnesses.astype(np.uint32)),
        only_minor=pl.Series(only_minor).set(pl.Series(~known & ~known_2), None),
        fate=fate,
        reason=reason,
        sign=_sign_or_null(sign),
    )


def harmonise_cases(
    rows: pl.DataFrame, action: int, by: Sequence[str] = ()
) -> tuple[pl.DataFrame, pl.Series]:
    """As `harmonise` for very many rows, which hold few distinct cases of alleles and frequencies.

    Returns:
        A harmonised row for each case, with its `count`, and the number of each row's case.
    """
    parts = [pl.col(name).to_physical() for name in (*_ALLELES, *by)]
    for name in ("eaf", "eaf_2"):
        lean = pl.col(name) - 0.5
        parts.append(2 * _is_clear(lean).cast(pl.UInt8) + (lean > 0))
    hashes = reduce(operator.add, (part.hash(seed) for seed, part in enumerate(parts)))
    keys = rows.select(key=hashes).with_row_index("first")
    found = keys.group_by("key").agg(pl.col("first").min(), count=pl.len()).sort("first")
    cases = rows[found["first"]].with_columns(found["count"], pl.col(_ALLELES).cast(pl.String))
    numbers = keys["key"].replace_strict(found["key"], pl.int_range(len(found), eager=True))
    return harmonise(cases, action, by, "count"), numbers.cast(pl.UInt32)


def aligned_frequency(frequency: pl.Expr, sign: pl.Expr) -> pl.Expr:
    """The frequency of the allele that is counted once `sign` is applied."""
    return pl.when(sign > 0).then(frequency).when(sign < 0).then(1 - frequency)


def is_palindrome(effect: pl.Expr, other: pl.Expr) -> pl.Expr:
    """True for A/T and C/G, whose letters do not show their strand."""
    return (_base(effect) == -_base(other)).fill_null(False)


def _base(allele: pl.Expr) -> pl.Expr:
    """Null for anything but one base, because indels are never complemented."""
    signs = (pl.when(allele == base).then(pl.lit(n, pl.Int8)) for base, n in _BASES.items())
    return pl.coalesce(signs)


def _by_letters(rows: pl.DataFrame) -> _Letters:
    e1, o1, e2, o2 = alleles = _comparable([rows[name].cast(pl.String) for name in _ALLELES])
    has_e1, has_o1, has_e2, has_o2 = given = [each != 0 for each in alleles]
    one_whole, lone = has_o1 | has_o2, ~(has_o1 & has_o2)
    proper = has_e1 & has_e2 & (e1 != o1) & (e2 != o2)

    def sign(e1: np.ndarray, o1: np.ndarray, e2: np.ndarray, o2: np.ndarray) -> np.ndarray:
        same = proper & (e2 == e1) & ((o2 == o1) | lone)
        swapped = proper & ((o2 == e1) | ~has_o2) & ((e2 == o1) | ~has_o1) & one_whole
        return same.astype(np.int8) - (swapped & ~same)

    direct = sign(*alleles)
    # Zero for anything but one base, because indels are never complemented.
    e1, o1, e2, o2 = bases = [
        reduce(operator.add, ((each == _hash(base)) * np.int8(n) for base, n in _BASES.items()))
        for each in alleles
    ]
    single_bases = np.all([(base != 0) == has for base, has in zip(bases, given, strict=True)], 0)
    flipped = sign(e1, o1, -e2, -o2) * (single_bases & one_whole & (direct == 0))
    palindromic = ((e1 == -o1) & (e1 != 0)) | ((e2 == -o2) & (e2 != 0))
    return _Letters(direct + flipped, flipped != 0, palindromic, lone)


def _comparable(alleles: Sequence[pl.Series]) -> list[UInt64[np.ndarray, " row"]]:
    """The four alleles' hashes, which are quicker to compare than text, with 0 for none.

    Where one source writes I and D, the other's longer and shorter allele are written so too.
    """
    hashes = [each.hash().to_numpy() * each.is_not_null().to_numpy() for each in alleles]
    recoded = list(hashes)
    for own, partner, opposite in ((0, 1, 2), (1, 0, 2), (2, 3, 0), (3, 2, 0)):
        if (coded := (hashes[opposite] == _hash("I")) | (hashes[opposite] == _hash("D"))).any():
            length, other = (alleles[k].str.len_bytes().to_numpy() for k in (own, partner))
            longer, shorter = coded & (length > other), coded & (length < other)
            recoded[own] = np.select([longer, shorter], [_hash("I"), _hash("D")], hashes[own])
    return recoded


@cache
def _hash(allele: str) -> np.uint64:
    return pl.Series([allele]).hash().to_numpy()[0]


def _frequencies(column: pl.Series) -> np.ndarray:
    return (column if column.dtype.is_float() else column.cast(pl.Float64)).to_numpy()


def _is_clear(lean: Any) -> Any:
    """Whether a frequency less 0.5, as an array or an expression, is far enough from zero."""
    return abs(lean) >= UNCLEAR_WITHIN - _ROUNDING


def _pair_numbers(rows: pl.DataFrame, by: Sequence[str]) -> Int[np.ndarray, " row"]:
    if not by:
        return np.zeros(len(rows), np.intp)
    numbers = [rows[name].to_numpy().astype(np.intp) for name in by]
    return np.ravel_multi_index(numbers, [each.max(initial=0) + 1 for each in numbers])


def _fates(
    rows: pl.DataFrame, mismatched: Mask, doubts: Mapping[str, Mask]
) -> tuple[pl.Series, pl.Series]:
    """Each row's fate and reason. Of the `doubts`, by reason, the first that holds counts."""
    which = np.select([mismatched, *doubts.values()], range(1, len(doubts) + 2))
    fate = pl.Series([None, MISMATCHED, *[AMBIGUOUS] * len(doubts)])[which]
    reason = pl.Series([None, None, *doubts])[which]
    if len(wrong := np.flatnonzero(mismatched)):
        reason = reason.scatter(wrong, rows[_ALLELES][wrong].select(_MISMATCH).to_series())
    return fate, reason


def _sign_or_null(sign: np.ndarray) -> pl.Series:
    return pl.Series(np.where(sign == 0, np.nan, sign), nan_to_null=True)
