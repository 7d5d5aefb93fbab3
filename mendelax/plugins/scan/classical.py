"""Classical tests of a quadratic form of z-scores, as -log10 p, which cannot underflow."""

from collections.abc import Callable

import numpy as np
from scipy import special

_SMALLEST = 1e-290
_LN_10 = np.log(10)
_TAIL_TERMS = 40


def chi_squared_log_p(form: np.ndarray, traits: int) -> np.ndarray:
    """For summary statistics, where the form is chi-squared."""
    b, half = traits / 2, form / 2

    def tail(far: np.ndarray) -> np.ndarray:
        y = half[far]
        return (b - 1) * np.log(y) - y - special.gammaln(b) + _log_series(lambda k: (b - k) / y)

    return _log_p(special.erfc(np.sqrt(half)) if traits == 1 else special.gammaincc(b, half), tail)


def f_log_p(form: np.ndarray, traits: int, n: np.ndarray) -> np.ndarray:
    """For individual data, where `form / n` is R² of the genotype on the traits: the F test."""
    b, r2 = traits / 2, form / n
    a = np.broadcast_to((n - traits - 1) / 2, form.shape)

    def tail(far: np.ndarray) -> np.ndarray:
        own, r = a[far], r2[far]
        first = own * np.log1p(-r) + (b - 1) * np.log(r) - np.log(own) - special.betaln(own, b)
        return first + _log_series(lambda k: (b - k) / (own + k) * (1 - r) / r)

    return _log_p(special.betainc(a, b, 1 - r2), tail)


def _log_p(p: np.ndarray, log_tail: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    logs = np.abs(np.log10(np.maximum(p, _SMALLEST)))
    if (far := p < _SMALLEST).any():
        logs[far] = -log_tail(far) / _LN_10
    return logs


def _log_series(ratio: Callable[[int], np.ndarray]) -> np.ndarray:
    """ln(1 + r₁ + r₁r₂ + ...). So far into the tail, each ratio is well below one."""
    return np.log1p(np.cumprod([ratio(k) for k in range(1, _TAIL_TERMS)], axis=0).sum(axis=0))
