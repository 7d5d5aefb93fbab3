"""From a total and a direct effect to the indirect effect and the proportion mediated."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from mendelax.genetics.instruments import Instruments
from mendelax.genetics.p_values import Z_95, z_of

QUANTITIES = ("total", "direct", "indirect", "proportion")


class Interval(NamedTuple):
    """An estimate, its standard error and the ends of its 95% interval. NaN is unknown."""

    estimate: float
    se: float
    lower: float
    upper: float

    @classmethod
    def of(cls, summary: Mapping[str, np.ndarray], fit: int = 0) -> "Interval":
        """The effect of the first exposure in one of a method's fits."""
        parts = (summary[name][fit] if name in summary else np.nan for name in cls._fields)
        return cls(*(float(np.ravel(part)[0]) for part in parts))

    @property
    def spread(self) -> float:
        """The standard error that its interval implies. A posterior's far tails do not move it."""
        return (self.upper - self.lower) / (2 * Z_95)

    @property
    def excludes_zero(self) -> bool:
        return self.lower > 0 or self.upper < 0


def of_the_exposure(
    columns: Mapping[str, np.ndarray], p_threshold: float
) -> Bool[np.ndarray, " variant"]:
    """The exposure's own instruments. The mediators' would bias the total effect."""
    return np.abs(columns["bx"][:, 0] / columns["sx"][:, 0]) >= z_of(-np.log10(p_threshold))


def shared_error(data: Instruments, own: Bool[np.ndarray, " variant"]) -> float:
    """The correlation between the estimates of the total and the direct effect.

    In a weighted regression each is a sum over variants of a weight times a residual. So their
    correlation is that of the two sets of weights, times that of the two residuals of a variant.

    Args:
        data: Every instrument. The first exposure is the exposure, and the others are mediators.
        own: The instruments of the total effect. All of them are used for the direct effect.
    """
    # With the shared variants first, whitening leaves them a function of themselves alone.
    order, shared = np.argsort(~own, kind="stable"), int(own.sum())
    scaled = (np.column_stack([data.bx, data.by]) / data.sy[:, None])[order]
    if data.ld is not None:
        scaled = np.linalg.solve(np.linalg.cholesky(data.ld[np.ix_(order, order)]), scaled)
    x, y = scaled[:, :-1], scaled[:, -1]
    for_total, for_direct = np.linalg.pinv(x[:shared, :1])[0], np.linalg.pinv(x)
    of_weights = (for_total @ for_direct[0, :shared]) / (
        np.linalg.norm(for_total) * np.linalg.norm(for_direct[0])
    )
    # Each row turns a variant's effects into a residual: the total's, the direct's, and their gap.
    total = np.append(-(for_total @ y[:shared]) * np.eye(x.shape[1])[0], 1)
    direct = np.append(-for_direct @ y, 1)
    contrasts = np.stack([total, direct, total - direct])
    errors = (np.column_stack([data.sx, data.sy]) / data.sy[:, None])[own]
    between = np.eye(len(total)) if data.error_correlation is None else data.error_correlation
    from_sampling = np.diag(contrasts @ (errors.T @ errors / shared * between) @ contrasts.T)
    seen = ((scaled[:shared] @ contrasts.T) ** 2).sum(axis=0) / max(shared - 1, 1)
    first, second, gap = np.maximum(seen, from_sampling)
    of_residuals = (first + second - gap) / (2 * np.sqrt(first * second))
    return float(of_weights * np.clip(of_residuals, -1, 1))


def decompose(total: Interval, direct: Interval, correlation: float) -> dict[str, Interval]:
    """All of the `QUANTITIES`.

    The indirect effect is the total less the direct one. The proportion is its share of the total,
    with Fieller's interval, which has no ends if the total effect may be zero.
    """
    variance, covariance = total.spread**2, correlation * total.spread * direct.spread
    difference = total.estimate - direct.estimate
    se = np.sqrt(variance + direct.spread**2 - 2 * covariance)
    indirect = Interval(difference, se, difference - Z_95 * se, difference + Z_95 * se)
    with_total = variance - covariance
    with np.errstate(all="ignore"):
        share = np.divide(difference, total.estimate)
        share_se = np.sqrt(se**2 - 2 * share * with_total + share**2 * variance) / total.estimate
        # The shares p for which (indirect - p total)² is within Z² times its variance.
        a = total.estimate**2 - Z_95**2 * variance
        b = difference * total.estimate - Z_95**2 * with_total
        reach = np.sqrt(b**2 - a * (difference**2 - (Z_95 * se) ** 2))
    ends = ((b - reach) / a, (b + reach) / a) if a > 0 else (np.nan, np.nan)
    proportion = Interval(share, abs(share_se), *ends)
    return dict(zip(QUANTITIES, (total, direct, indirect, proportion), strict=True))
