"""Each row's standard error and p-value, from statistics that may be rounded, bounded or wrong.

No row is dropped here, because that would select variants by the size of their effect. A row that
cannot be trusted gets a `caveat`, which is reported if the row is used.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from mendelax.genetics.p_values import Z_95, log_p_of, z_of
from mendelax.io.gwas.miswritten import is_missing_code

# What a row's `se_from` can be. They complete "computed from ...".
STATED = ""
FROM_INTERVAL = "the confidence interval"
FROM_Z = "the effect and its z-score"
FROM_P = "the effect and its p-value"
FROM_Z_ALONE = "the z-score, frequency and sample size"
FROM_OTHER_ROWS = "the frequency and the other rows, where the numbers are rounded or only bounds"
FROM_RATIO = "the stated one, which is that of the ratio and not of its logarithm"
_WAYS = (STATED, FROM_INTERVAL, FROM_Z, FROM_P, FROM_Z_ALONE, FROM_OTHER_ROWS, FROM_RATIO)

# What a row's `caveat` can be. They are also the codes of findings.
CONTRADICTORY = "statistics-contradict"
P_DENIES_EFFECT = "p-value-denies-effect"
ROUGH_ERROR = "standard-error-rough"
UNSIGNED_HAZARD = "hazard-ratio-unsigned"

# Programs write zero, or their smallest number, for p-values beyond about here.
LARGEST_LOG_P = 300.0
# R's machine precision as it is printed, the limits of float32, and limits that databases impose.
_KNOWN_FLOORS = -np.log10([2e-16, 2.2e-16, 2.22e-16, 1.18e-38, 1.4e-45, 1e-99, 1e-100, 1e-200])
_MOST_DIGITS = 6
_RARE = 0.01

Values = Float[np.ndarray, " row"]
Mask = Bool[np.ndarray, " row"]


class Span(NamedTuple):
    """Numbers, with the least and the most that each could have been before it was rounded."""

    value: Values
    low: Values
    high: Values

    def over(self, other: "Span") -> "Span":
        """The quotient of two spans that are not negative."""
        return Span(self.value / other.value, self.low / other.high, self.high / other.low)

    def meets(self, other: "Span", slack: float) -> Mask:
        """Whether both could be the same, within a factor of `slack`. False if one is missing."""
        return (self.low <= slack * other.high) & (other.low <= slack * self.high)

    @property
    def known(self) -> Mask:
        return np.isfinite(self.value) & (self.value > 0)

    @property
    def precise(self) -> Mask:
        return self.known & (self.high <= 2 * self.low * (1 + 1e-9))


def with_statistics(rows: pl.DataFrame, thorough: bool = True) -> pl.DataFrame:
    """Fill in what each row lacks, and check what it states against itself.

    Args:
        rows: `source`, which numbers the traits; `beta` on the additive scale, and `is_ratio` if it
            was written as a ratio; `se`, `ci_lower`, `ci_upper`, `z`, `stated_log_p` and
            `p_is_bound`; `maf` and `n`. Any value may be null. Rows from several files have a
            number as `file`.
        thorough: If False, stated standard errors are taken at their word, which is quicker.

    Returns:
        The rows with `beta`, `se` and `z` completed, and with `se_from`, `log_p` and `caveat`.
        `stated_log_p` is null where it was only a bound.
    """
    with np.errstate(all="ignore"):
        work = _Statistics(rows)
        if thorough:
            work.check_stated_errors()
        if np.isnan(work.se).any():
            work.derive_missing_errors()
        if thorough:
            work.check_derived_errors_and_signs()
        return work.result()


def with_effects(rows: pl.DataFrame) -> pl.DataFrame:
    """As `with_statistics` at its quickest: `log_p`, `se_from` and `caveat` are null."""
    with np.errstate(all="ignore"):
        work = _Statistics(rows)
        if np.isnan(work.se).any():
            work.derive_missing_errors()
        effects = zip(("beta", "z", "se"), (*work.effects(), work.se), strict=True)
    return rows.with_columns_seq(
        *(pl.Series(name, values, nan_to_null=True) for name, values in effects),
        log_p=pl.lit(None, pl.Float64),
        **dict.fromkeys(("se_from", "caveat"), pl.lit(None, pl.String)),
    )


def p_value_agreement(rows: pl.DataFrame, beta: Values) -> Values:
    """`beta` over its stated error, as a multiple of the z-score that the p-value implies.

    What rounding or a small sample explains is left out. NaN where there is nothing to compare.
    """
    log_p, se = rows["stated_log_p"].to_numpy(), rows["se"].to_numpy()
    judged = rows["se_from"].eq_missing(STATED).to_numpy() & (log_p >= 0.3) & (log_p <= 250)
    with np.errstate(all="ignore"):
        agreement = np.where(judged, np.abs(beta) / se / z_of(log_p), np.nan)
        if (off := np.abs(np.log(agreement)) > 0.2).any():
            work = _Statistics(rows.with_columns(beta=beta).filter(off))
            agreement[off] = np.divide(*work.z_against_p(_as_written(work.se)))
    return agreement


class _Statistics:
    """The columns of `with_statistics` as arrays, while they are mended."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows
        self.beta, self.se, self.z = (self._column(name) for name in ("beta", "se", "z"))
        self.log_p, self.is_ratio = self._column("stated_log_p"), rows["is_ratio"].to_numpy()
        if (is_code := is_missing_code(self.beta, self.is_ratio, self.se, self.log_p)).any():
            self.beta = np.where(is_code, np.nan, self.beta)
        self.way = np.zeros(len(rows), int)
        self.contradictory, self.rough, self.outvoted_p = np.zeros((3, len(rows)), bool)
        self.bounded = self._bounded()

    def check_stated_errors(self) -> None:
        """Compare them with the interval and the p-value. Two that agree outvote the third."""
        gaps = np.abs(np.abs(self.beta) / self.se - z_of(self.log_p))
        signs = ((gaps > 0.01) & ~self.bounded) | ~np.isnan(self._column("ci_lower"))
        if not signs.any():
            return
        # A file with no sign of a fault is left alone, whatever is decoded beside it.
        file = self.rows["file"].to_numpy() if "file" in self.rows else np.zeros(len(signs), int)
        checked = np.bincount(file[signs], minlength=file.max() + 1)[file] > 0
        stated, size = _as_written(np.where(checked, self.se, np.nan)), self._size()
        from_interval, from_p = self._error_from_interval(), size.over(self._z_of_p)
        self._mend_errors_of_ratios(stated, from_interval, from_p)
        judged = stated.known & (self.way == 0)
        own, implied = self.z_against_p(stated)
        # The Wald test and others part ways for rare variants.
        factor = np.where(self._column("maf") < _RARE, 3, 1.5)
        p_objects = judged & (np.maximum(own, implied) > factor * np.minimum(own, implied) + 1.5)
        interval_objects = judged & from_interval.known & ~stated.meets(from_interval, 1.1)
        p_supports = from_p.precise & stated.meets(from_p, 1.05)
        outvoted = interval_objects & ~p_supports & from_p.precise & from_interval.precise
        self._use(outvoted & from_interval.meets(from_p, 1.05), from_interval.value, FROM_INTERVAL)
        # A 90% or a 99% interval is within this factor of a 95% one.
        unsettled = interval_objects & ~p_supports & ~stated.meets(from_interval, 1.35)
        if p_objects.any():
            usual = self._usual_errors(self.se, judged & ~p_objects)[0]
            plausible = ~(self.se < usual / 2) & ~(self.se > 2 * usual)
            fits = from_p.precise & (np.abs(np.log(from_p.value / usual)) < 0.2)
            mended = p_objects & ~plausible & fits & ~stated.meets(from_interval, 1.1)
            self._use(mended & (self.way == 0), from_p.value, FROM_P)
            self.outvoted_p = p_objects & ~(self.se < usual / 2) & (own > implied) & (self.way == 0)
        self.contradictory |= (p_objects | unsettled) & (self.way == 0)

    def derive_missing_errors(self) -> None:
        """From the first source that is precise enough, and else from the other rows."""
        per_sd = (self._heterozygosity() * (self._column("n") + self.z**2)) ** -0.5
        alone = np.isnan(self.se) & np.isnan(self.beta) & np.isfinite(per_sd)
        self._use(alone, per_sd, FROM_Z_ALONE)
        self.beta = np.where(alone, self.z * per_sd, self.beta)
        if not (np.isnan(self.se) & np.isfinite(self.beta)).any():
            return
        decimals = self._decimals_of_trait()
        size, z = self._size(decimals), _as_written(np.abs(self.z))
        ways = {
            FROM_INTERVAL: self._error_from_interval(decimals),
            FROM_Z: size.over(z),
            FROM_P: size.over(self._z_of_p),
        }
        for way, error in ways.items():
            self._use(np.isnan(self.se) & error.precise, error.value, way)
        low = np.fmax.reduce([error.low for error in ways.values()])
        loose = np.isnan(self.se) & np.isfinite(self.beta) & ~np.isnan(low)
        if not loose.any():
            return
        high = np.fmin.reduce([error.high for error in ways.values()])
        usual, reliable = self._usual_errors(self.se, self.se > 0)
        self._use(loose & reliable, np.clip(usual, low, high), FROM_OTHER_ROWS)
        for way, error in ways.items():
            self._use(loose & np.isnan(self.se) & error.known, error.value, way)
        guess = np.clip(self._usual_errors(self.se, self.se > 0)[0], low, high)
        guess = np.where(np.isnan(guess), high, guess)
        self._use(loose & np.isnan(self.se) & np.isfinite(guess), guess, FROM_OTHER_ROWS)
        # An effect that is all but zero loses its digits in any file, which harms only its weight.
        rounding = (size.high - size.value) / self.se
        self.rough = loose & ~np.where(reliable, rounding < 1, (rounding < 0.1) & ~self.bounded)

    def check_derived_errors_and_signs(self) -> None:
        """An effect must fit its p-value, lie in its interval, and have the sign of its z-score."""
        derived = np.isin(self.way, [_WAYS.index(x) for x in (FROM_INTERVAL, FROM_Z, FROM_Z_ALONE)])
        if (derived := derived & ~np.isnan(self.log_p)).any():
            # These were precise to within a third, or they would not have been used.
            error = Span(self.se, self.se * 2 / 3, self.se * 4 / 3)
            own, implied = self.z_against_p(error)
            objects = derived & (np.maximum(own, implied) > 1.5 * np.minimum(own, implied) + 1.5)
            self.contradictory |= objects
            self.outvoted_p |= objects & (own > implied)
        lower, upper = self._column("ci_lower"), self._column("ci_upper")
        if (has_interval := np.isfinite(self.beta + lower + upper)).any():
            self.contradictory |= has_interval & ~np.any(self._covers(), 0)
        if (opposed := (self.beta * self.z < 0) & (np.abs(self.z) > 0.5)).any():
            # Some files give only the size of z.
            self.contradictory |= opposed & (self._of_trait(self.z, pl.first().min()) < 0)

    def z_against_p(self, error: Span) -> tuple[Values, Values]:
        """The z-scores that the effect and the p-value give, as near each other as they can be."""
        own, implied = self._size().over(error), self._z_of_p
        # A t-test's p-value is larger. Small studies have large errors, if n is not given.
        n = self._column("n")
        freedom = np.where(np.isnan(n), np.maximum(0.05 / error.value**2, 30), n / 2)
        least = np.sqrt(freedom * np.log1p(own.low**2 / freedom))
        # A small p-value that is a power of ten may be a limit that the file imposes.
        capped = (self.log_p >= 3) & (np.abs(self.log_p - self.log_p.round()) < 1e-9)
        nearest = np.clip(implied.value, least, own.high)
        most = np.where(capped, np.inf, implied.high)
        unjudged = np.where(capped & (least > implied.high), np.nan, 1)
        return nearest * unjudged, np.clip(nearest, implied.low, most)

    def effects(self) -> tuple[Values, Values]:
        beta = np.where(np.isnan(self.beta), self.z * self.se, self.beta)
        return beta, np.where((self.se > 0) & ~np.isnan(beta), beta / self.se, self.z)

    def result(self) -> pl.DataFrame:
        beta, z = self.effects()
        log_p = self.log_p.copy()
        by_z = ~(log_p <= LARGEST_LOG_P) | self.bounded | self.outvoted_p
        stated, from_z = log_p[by_z], log_p_of(z[by_z])
        stated = np.where(np.isinf(stated) & ~np.isnan(from_z), 0, stated)
        log_p[by_z] = np.fmax(stated, from_z)
        # A p-value of 1 is how programs fail. Any other might be right, from a sturdier test.
        denied = self.outvoted_p & (self.log_p > 0.005) & (self.log_p < 7.3)
        columns = {"beta": beta, "se": self.se, "z": z, "log_p": log_p}
        columns["stated_log_p"] = np.where(self.bounded, np.nan, self.log_p)
        ways, caveats = (
            pl.Series([*_WAYS, None]),
            pl.Series([None, ROUGH_ERROR, CONTRADICTORY, P_DENIES_EFFECT]),
        )
        return self.rows.with_columns_seq(
            *(pl.Series(name, values, nan_to_null=True) for name, values in columns.items()),
            se_from=ways[np.where(np.isnan(self.se), len(_WAYS), self.way)],
            caveat=caveats[np.select([denied, self.contradictory], [3, 2], self.rough)],
        )

    def _column(self, name: str) -> Values:
        return self.rows[name].cast(pl.Float64).to_numpy()

    def _of_trait(self, values: Values, summary: pl.Expr) -> Values:
        """For each row, a summary of the `values` of its trait, without the NaNs."""
        frame = pl.DataFrame([pl.Series(values, nan_to_null=True), self.rows["source"]])
        return frame.select(summary.over("source").cast(pl.Float64)).to_series().to_numpy()

    def _use(self, where: Mask, errors: Values, way: str) -> None:
        self.se = np.where(where, errors, self.se)
        self.way[where] = _WAYS.index(way)

    def _bounded(self) -> Mask:
        """Where p is written as a bound, is zero, or is a floor that unequal effects share."""
        log_p = self.log_p
        bounded = np.isinf(log_p) | ((log_p >= LARGEST_LOG_P) & (log_p < 324))
        if "p_is_bound" in self.rows:
            bounded |= self.rows["p_is_bound"].to_numpy()
        small = np.flatnonzero(log_p >= 3)
        bounded[small] |= (np.abs(log_p[small, None] - _KNOWN_FLOORS) < 1e-3).any(axis=1)
        if len(np.unique(log_p[small])) < len(small):
            exact = np.where(bounded | ~(log_p >= 3), np.nan, log_p)
            least = exact == self._of_trait(exact, pl.first().max())
            sizes = np.where(least, np.abs(self.beta), np.nan)
            bounded |= least & (self._of_trait(sizes, pl.first().drop_nulls().n_unique()) > 1)
        return bounded

    def _written_effect(self) -> Values:
        return np.where(self.is_ratio, np.exp(self.beta), self.beta)

    def _decimals_of_trait(self) -> tuple[Values, Values]:
        """The most digits and decimals of a trait's effects, since 1.00 is read as just 1."""
        digits, decimals = (
            self._of_trait(each, pl.first().max()) for each in _digits(self._written_effect())
        )
        return np.fmax(digits, 3 * self.is_ratio + 2 * ~self.is_ratio), np.fmax(decimals, 2)

    def _size(self, precision: tuple[Values, Values] | None = None) -> Span:
        """The effect without its sign."""
        written = self._written_effect()
        half = _half_unit(written, precision) / np.where(self.is_ratio, written, 1)
        size = np.abs(self.beta)
        return Span(size, np.maximum(size - half, 0), size + half)

    @cached_property
    def _z_of_p(self) -> Span:
        """The value is NaN where p is only a bound."""
        finite = np.where(np.isinf(self.log_p), np.nan, self.log_p)
        mantissa = 10 ** (np.ceil(finite - 1e-9) - finite)
        share = 0.5 * 10 ** (1 - _digits(mantissa)[0]) / mantissa
        # A p-value written as 0.00 says no more than this.
        low = z_of(np.where(np.isinf(self.log_p), 2.3, np.maximum(finite - np.log10(1 + share), 0)))
        high = np.where(self.bounded, np.inf, z_of(finite - np.log10(1 - share)))
        return Span(np.where(self.bounded, np.nan, z_of(finite)), low, high)

    def _covers(self) -> tuple[Mask, Mask]:
        """Whether the effect is within the limits if they are ratios, and if they are additive."""
        limits = [_as_written(self._column(name)) for name in ("ci_lower", "ci_upper")]
        lower, upper = np.minimum(*(x.low for x in limits)), np.maximum(*(x.high for x in limits))
        ratio, positive = np.exp(self.beta), (limits[0].value > 0) & (limits[1].value > 0)
        additive = (lower <= self.beta) & (self.beta <= upper)
        as_ratios = positive & (lower <= ratio) & (ratio <= upper)
        return as_ratios & (self.is_ratio | ~additive), additive

    def _error_from_interval(self, precision: tuple[Values, Values] | None = None) -> Span:
        lower, upper = self._column("ci_lower"), self._column("ci_upper")
        if np.isnan(lower).all():
            return Span(lower, lower, lower)
        as_ratios, additive = self._covers()
        width = np.where(additive, np.abs(upper - lower), np.nan)
        width = np.where(as_ratios, np.abs(np.log(upper / lower)), width)
        slack = sum(_half_unit(x, precision) / np.where(as_ratios, x, 1) for x in (lower, upper))
        return Span(*np.array([width, np.maximum(width - slack, 0), width + slack]) / (2 * Z_95))

    def _mend_errors_of_ratios(self, stated: Span, from_interval: Span, from_p: Span) -> None:
        """Some programs give the standard error of an odds ratio, which is that many times ours."""
        logged = Span(*np.array(stated) / np.exp(self.beta))
        against, support = (
            (error.meets(from_interval, 1.01) & from_interval.precise)
            | (error.meets(from_p, 1.01) & from_p.precise)
            for error in (stated, logged)
        )
        if not (support & ~against).any():
            return
        telling = (from_interval.precise | from_p.precise) & stated.known & ~(support & against)
        votes = np.where(telling, support, np.nan)
        share, count = (self._of_trait(votes, x) for x in (pl.first().mean(), pl.first().sum()))
        enough = count >= np.where(self.is_ratio, 1, 5)
        self._use((share >= 0.8) & enough & stated.known, logged.value, FROM_RATIO)

    def _heterozygosity(self) -> Values:
        frequency = self._column("maf")
        return 2 * frequency * (1 - frequency)

    def _usual_errors(self, errors: Values, trusted: Mask) -> tuple[Values, Mask]:
        """What the trusted rows of a trait imply for each row, and whether they agree on it.

        A standard error is a constant of the trait over the root of 2f(1 - f)n.
        """
        median = pl.first().median()
        n, variance = self._column("n"), self._heterozygosity()
        root = np.sqrt(
            np.nan_to_num(np.where(n > 0, n, self._of_trait(n, median)), nan=1)
            * np.nan_to_num(
                np.where(variance > 0, variance, self._of_trait(variance, median)), nan=1
            )
        )
        constants = np.where(trusted, np.log(errors * root), np.nan)
        constant = self._of_trait(constants, median)
        scatter = self._of_trait(np.abs(constants - constant), median)
        return np.exp(constant) / root, (variance > 0) & (scatter < 0.2)


def _digits(values: Values) -> tuple[Values, Values]:
    """The significant digits and the decimals that each number needs. NaN for zero."""
    exponent = np.floor(np.log10(np.abs(values)) + 1e-9)
    mantissa, digits = values / 10**exponent, np.full(len(values), 15.0)
    for count in range(_MOST_DIGITS, 0, -1):
        # The margin covers numbers that were stored as float32.
        digits[np.abs(mantissa.round(count - 1) / mantissa - 1) < 1e-7] = count
    digits[~np.isfinite(exponent)] = np.nan
    return digits, digits - 1 - exponent


def _half_unit(values: Values, precision: tuple[Values, Values] | None = None) -> Values:
    """How far rounding may have moved each number, judged by itself unless `precision` is given."""
    if precision is None:
        return 0.5 * 10 ** -np.fmax(np.nan_to_num(_digits(values)[1], nan=2), 1)
    digits, decimals = precision
    return 0.5 * 10 ** np.fmax(np.floor(np.log10(np.abs(values)) + 1e-9) + 1 - digits, -decimals)


def _as_written(values: Values) -> Span:
    half = _half_unit(values)
    return Span(
        values,
        np.where(values < 0, values - half, np.fmax(values - half, 0 * values)),
        values + half,
    )
