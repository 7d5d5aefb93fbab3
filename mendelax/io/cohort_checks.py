"""Flaws of a table with a row per person: stray missing codes, outliers and repeated people.

Both classes take a table some rows at a time.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from jaxtyping import Float, UInt64

from mendelax.findings import Finding, doubt, note
from mendelax.genetics.formats import column_key
from mendelax.text_lists import listed

Column = Float[np.ndarray, " person"]
Rows = Float[np.ndarray, "person variable"]
Hashes = UInt64[np.ndarray, " person"]

_PERSON_KEY = re.compile(
    r"[ie]?id|feid|(sample|subject|subj|participant|patient|person|individual)(id|no|number)?"
)
_NINES = [10**digits - 1 for digits in range(2, 10)]
# Surveys add 998, 997, 888 and 777 for kinds of non-answer. An unknown one would hide 999 too.
_LIKE_NINES = [each - less for each in _NINES for less in (1, 2)]
_LIKE_NINES += [each // 9 * digit for each in _NINES for digit in (8, 7)]
_DECIMAL_NINES = [each + part for each in _NINES[:3] for part in (0.9, 0.99)]
# Decimals are other numbers once they have been through float32.
_DECIMAL_NINES += [float(np.float32(each)) for each in _DECIMAL_NINES]
_LONG_CODES = [sign * each for each in (*_NINES, *_LIKE_NINES, *_DECIMAL_NINES) for sign in (1, -1)]
_PLAIN_CODES = [*_LONG_CODES, -9]
# Arrays of genotypes use -1, EIGENSTRAT 9, and questionnaires small negative numbers.
_CODES = [*_LONG_CODES, *range(-9, 0), 9]
# Fewer values do not show what a column's range is.
_FEWEST_VALUES = 100
# In a shorter column, a code must lie this many times its range from the rest.
_FEWEST_FOR_FAR_CODES, _FAR = 5, 5
# So many positive values show that -9 is not one of them, if it lies a range away.
_FEWEST_FOR_SIGN = 20
_FEWEST_RECURRING = 3
_FEWEST_LEVELS_OF_MEASUREMENT = 10
_MOST_UNCALLED_SHARE = 0.2
_LEAST_HIGH_CODE_SHARE = 0.005
_MOST_OUTLYING_SHARE = 0.02
_LEAST_OUTLYING_VARIANCE = 1 / 3
# Fewer repeats than this narrow an interval by under 5%.
_LEAST_REPEATED_SHARE = 0.05
_TIMES_CHANCE = 10


class StrayCodes:
    """Finds codes for a missing value, such as -999, by how far they lie from a column's values.

    Args:
        genotypes: A column of 0, 1 and 2 is taken for a genotype, in which -1 is a code.
    """

    def __init__(self, genotypes: bool = True) -> None:
        self._genotypes = genotypes
        self._found: dict[str, list[float]] = {}

    def blank(self, block: Rows, names: Sequence[str]) -> None:
        """Put NaN in place of the codes that these rows show, or that earlier ones did."""
        ends = [end.reduce(block, initial=np.nan) for end in (np.fmin, np.fmax)]
        suspect = np.isin(ends, _CODES).any(axis=0) | np.isin(names, list(self._found))
        for index in np.flatnonzero(suspect).tolist():
            values = block[:, index]
            values[np.isin(values, self._found.get(names[index], []))] = np.nan
            self._blank_column(values, names[index])

    def blank_in_parts(self, block: Rows, names: Sequence[str], sizes: Sequence[int]) -> None:
        """As `blank`, and then judge each run of rows alone, since another's range can hide a code.

        Args:
            block: The rows of several data sets, end to end.
            names: Of its columns.
            sizes: The number of rows in each set.
        """
        self.blank(block, names)
        ends = np.cumsum(sizes)
        # Small negative numbers are too common to look at every set that has one.
        rows, columns = np.nonzero(np.isin(block, _PLAIN_CODES))
        for part, index in np.unique([np.searchsorted(ends, rows, "right"), columns], axis=1).T:
            values = block[ends[part] - sizes[part] : ends[part], index]
            self._blank_column(values, names[index], only_plain=True)

    def note(self, source: str) -> Finding | None:
        """What was read as missing, or None if nothing was."""
        found = [f"{code:.7g} in {name}" for name, codes in self._found.items() for code in codes]
        message = (
            f"Read as missing, since they do not fit their columns: {listed(found)}. If they are "
            "real values, add a constant to the column."
        )
        return note("stray-missing-code", message, source) if found else None

    def _blank_column(self, values: Column, name: str, only_plain: bool = False) -> None:
        if codes := _codes_in(values[np.isfinite(values)], self._genotypes, only_plain):
            self._found[name] = list(dict.fromkeys([*self._found.get(name, []), *codes]))
            values[np.isin(values, codes)] = np.nan


def _codes_in(values: Column, genotypes: bool, only_plain: bool) -> list[float]:
    """The usual codes that lie well outside the range of the other values.

    With `only_plain`, none is found that could be a heavy tail, which one of many sets will have.
    """
    usual = np.isin(values, _CODES)
    if len(rest := values[~usual]) < _FEWEST_FOR_FAR_CODES or not (width := np.ptp(rest)):
        return []
    low, high, measured = rest.min(), rest.max(), len(np.unique(rest))
    candidates, is_short = np.unique(values[usual]).tolist(), len(rest) < _FEWEST_VALUES
    # Surveys that use -9 add -8 and -7.
    like_minus_nine = (-9, -8, -7) if -9 in candidates else ()
    has_small_negatives = any(-9 < each < 0 for each in candidates if each not in like_minus_nine)
    # A scale of whole numbers that runs below zero has its neighbours of zero too.
    runs_below_zero = {-1, -2} <= set(candidates) and low + 1 <= 2 * rest.std()

    def is_code(value: float) -> bool:
        gap = max(low - value, value - high)
        is_far = bool(gap > width * (_FAR if is_short else 1))
        # A value such as 88 is often real, unless it recurs or has 99 beside it.
        is_lone = np.sign(value) * 99 not in candidates and 9 < abs(value) < 99
        if is_lone and (values == value).sum() < _FEWEST_RECURRING:
            return False
        if value in _LONG_CODES:
            return is_far or bool(value < 0 <= low and not has_small_negatives)
        against_sign = low > 0 and gap > width and len(rest) >= _FEWEST_FOR_SIGN
        if value in like_minus_nine and (is_far or against_sign) and not has_small_negatives:
            return True
        if is_short or only_plain or runs_below_zero:
            return False
        if value == 9:
            return bool(low >= 0 and high <= 2)
        if measured >= _FEWEST_LEVELS_OF_MEASUREMENT and value < 0 <= low and gap > 2 * rest.std():
            return True
        # A scale that merely runs through -1 has it often, or has -2 as well.
        is_scale = not genotypes or -2 in candidates or usual.mean() > _MOST_UNCALLED_SHARE
        return bool(low == 0 and 1 < high <= 2 and value == -1 and not is_scale)

    return list(filter(is_code, candidates))


def person_ids(frame: pl.DataFrame) -> pl.Series:
    """A hash of the columns that are named as people's ids. It is null if there are none."""
    names = [name for name in frame.columns if _PERSON_KEY.fullmatch(column_key(name))]
    if names := [name for name in names if frame[name].count()]:
        return frame[names].hash_rows()
    return pl.repeat(None, frame.height, dtype=pl.UInt64, eager=True)


class RowChecks:
    """Looks for rows that would mislead a fit. It keeps only the traits, and hashes of the rest.

    Args:
        traits: Their names.
    """

    def __init__(self, traits: Sequence[str]) -> None:
        self._names = traits
        self._traits: list[Rows] = []
        self._hashes: list[UInt64[np.ndarray, "part person"]] = []

    def add(self, traits: Rows, genotypes: Rows, ids: pl.Series) -> None:
        """Add people, with their `person_ids`."""
        kept = ~np.isnan(traits).all(axis=1)
        hashes = [ids.fill_null(0).to_numpy(), _hashes(traits), _hashes(genotypes)]
        self._traits.append(traits[kept])
        self._hashes.append(np.stack(hashes)[:, kept])

    def doubts(self) -> Iterator[Finding]:
        """About all the people who were added."""
        for index, name in enumerate(self._names):
            values = np.concatenate([block[:, index] for block in self._traits])
            if found := outlier_doubt(name, values):
                yield found
        ids, traits, genotypes = np.hstack(self._hashes)
        if count := max(_repeats(ids, genotypes), _repeats(traits, genotypes)):
            message = f"{count:,} rows repeat an earlier person: keep one row for each"
            yield doubt("repeated-people", message)


def outlier_doubt(name: str, values: Column) -> Finding | None:
    """The doubt that a few values would decide any fit of this trait, if they would."""
    if not (far := _outliers(values[~np.isnan(values)])).size:
        return None
    message = (
        f"{name} has values far from all the rest ({len(far):,}, such as {far[0]:g}): "
        "correct them, write NA, or transform the trait"
    )
    return doubt("outlying-values", message)


def unclear_code_doubt(name: str, values: Column) -> Finding | None:
    """The doubt that a trait of a few grades has odd ones, which may mean "no answer".

    Whether -1 beside 0, 1 and 2 is such a code or the lowest grade cannot be told from the values.
    """
    known = values[~np.isnan(values)]
    if len(known) < _FEWEST_VALUES or not np.isin(known, [*_CODES, *range(9)]).all():
        return None
    if not (codes := [*_odd_low_grades(known), *_odd_high_grades(known)]):
        return None
    message = (
        f"{name} has {listed([f'{each:g}' for each in codes])} among its grades, which may mean "
        "missing: write NA, or if not, add a constant to the trait"
    )
    return doubt("unclear-missing-code", message)


def _odd_low_grades(grades: Column) -> list[float]:
    """The negative ones, unless they belong to a scale that runs below zero."""
    levels = set(np.unique(grades).tolist())
    below = sorted(each for each in levels if each < 0)
    is_rare = (grades < 0).mean() <= _MOST_UNCALLED_SHARE and -2 not in levels
    is_symmetric = levels == {-each for each in levels}
    has_gap = not {-1, 0} <= levels or (-3 in levels and -2 not in levels)
    is_odd = is_rare or (has_gap and not is_symmetric)
    return below if is_odd and len(levels) - len(below) > 1 else []


def _odd_high_grades(grades: Column) -> list[float]:
    """9, with any 7 and 8, if a gap parts them from a shorter scale and they are no mere tail."""
    scale, top = np.unique(grades[grades < 7]), grades[grades >= 7]
    is_short_scale = len(scale) > 1 and scale[-1] < 6 and (np.diff(scale) == 1).all()
    is_odd = is_short_scale and 9 in top and len(top) >= _LEAST_HIGH_CODE_SHARE * len(grades)
    return np.unique(top).tolist() if is_odd else []


def _hashes(rows: Rows) -> Hashes:
    """Equal for equal rows. The shift spreads whole numbers, whose low bits are all zero."""
    bits = rows.view(np.uint64)
    factors = np.random.default_rng(0).integers(1 << 63, size=rows.shape[1], dtype=np.uint64)
    return (bits ^ (bits >> 32)) @ (factors | 1)


def _repeats(own: Hashes, genotypes: Hashes) -> int:
    """How many rows repeat another in both, or 0 if they are few or chance could explain them."""

    def count(first: Hashes) -> int:
        return len(first) - pl.DataFrame({"own": first, "genotypes": genotypes}).n_unique()

    if len(own) < _FEWEST_VALUES or (found := count(own)) < _LEAST_REPEATED_SHARE * len(own):
        return 0
    by_chance = count(np.random.default_rng(0).permutation(own))
    return found if found > _TIMES_CHANCE * by_chance else 0


def _outliers(values: Column) -> Column:
    """The few values, farthest first, that lie beyond a wide gap and hold much of the variance.

    The gap is what tells them from the tail of a skewed trait.
    """
    if len(values) < _FEWEST_VALUES:
        return values[:0]
    distances = np.abs(values - np.median(values))
    order = np.argsort(-distances)[: int(_MOST_OUTLYING_SHARE * len(values)) + 1]
    top = distances[order]
    gaps = np.flatnonzero((top[:-1] > 3 * top[1:]) & (top[1:] > 0))
    far = order[: gaps.max(initial=-1) + 1]
    share_left = np.delete(values, far).var() / (values.var() or 1)
    return values[far] if share_left < 1 - _LEAST_OUTLYING_VARIANCE else values[:0]
