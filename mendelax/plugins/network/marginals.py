"""Rebuilding the traits' covariances from regressions on one instrument at a time."""

import numpy as np

from mendelax.errors import InputError
from mendelax.plugins.network.moments import Moments, Names, exclusive

RECIPES = ("corrected", "published")
_WORST_CONDITION = 1e10
_MOST_DISAGREEMENT = 0.2


def from_marginals(
    source: str,
    names: Names,
    n: int,
    regressions: tuple[np.ndarray, np.ndarray],
    instrument_moments: np.ndarray,
    allowed: np.ndarray | None,
    recipe: str,
) -> Moments:
    """The moments that the regressions imply if the traits' errors are independent.

    Args:
        regressions: (trait, instrument): the slopes, and the mean squared residuals.
        recipe: "published" takes marginal slopes for joint ones, so that even chance correlation
            between instruments makes false edges. "corrected" adjusts for it.
    """
    own = _own_instruments(source, names, allowed)
    (slopes, residuals), inner = regressions, instrument_moments
    cross = slopes * np.diag(inner)
    variances = _trait_variances(source, names, residuals, slopes * cross)
    sd = np.sqrt(np.diag(inner))
    joint = np.linalg.lstsq(inner / sd / sd[:, None], (cross / sd).T, rcond=1e-10)[0].T / sd
    if recipe == "published":
        variances, used, responses = variances[:, 0], slopes, slopes[:, own.argmax(axis=1)]
    else:
        # All of a trait's own instruments are pooled, since the first may be weak.
        weights = joint * own * np.diag(inner)
        variances, used, responses = variances.mean(axis=1), joint, joint @ weights.T
    unexplained = variances - (joint * cross).sum(axis=1)
    errors = _error_covariance(source, responses, unexplained, np.sqrt(variances))
    matrix = np.block([[used @ inner @ used.T + errors, cross], [cross.T, inner]])
    return Moments(source, names, n, matrix, allowed, rebuilt=True)


def _own_instruments(source: str, names: Names, allowed: np.ndarray | None) -> np.ndarray:
    own = np.zeros((len(names.traits), 1), bool) if allowed is None else exclusive(allowed)
    if not own.any(axis=1).all():
        raise InputError(
            f"{source}: marginal regressions need a map in which every trait has an instrument of "
            f"its own, and {names.traits[own.any(axis=1).argmin()]} has none. Give such a map, or "
            "give the second moments Syy and Syx."
        )
    return own


def _trait_variances(
    source: str, names: Names, residuals: np.ndarray, explained: np.ndarray
) -> np.ndarray:
    """Each trait's variance, according to each of its regressions."""
    variances = residuals + explained
    spread = np.ptp(variances, axis=1) > _MOST_DISAGREEMENT * variances.mean(axis=1)
    if (wrong := spread | (residuals <= 0).any(axis=1)).any():
        raise InputError(
            f"{source}: the regressions of {names.traits[wrong.argmax()]} do not imply one "
            "positive variance. SigmaHat must hold mean squared residuals, from one sample."
        )
    return variances


def _error_covariance(
    source: str, responses: np.ndarray, unexplained: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """What independent errors add to the traits' covariance.

    Args:
        responses: Column j is proportional to how every trait moves when trait j is pushed.
    """
    standard = responses / sd[:, None]
    standard /= np.maximum(np.abs(standard).max(axis=0), np.finfo(float).tiny)
    if max(np.linalg.cond(standard), np.linalg.cond(standard**2)) < _WORST_CONDITION:
        variances = np.linalg.solve(standard**2, unexplained / sd**2)
        if (variances > 0).all():
            return (standard * variances) @ standard.T * sd * sd[:, None]
    raise InputError(
        f"{source}: no network with independent errors of positive variance gives these "
        "regressions. Check the map and the instruments' strength, or give Syy and Syx."
    )
