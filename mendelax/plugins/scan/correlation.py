"""The correlation of z-scores at variants with no effect."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from mendelax.errors import InputError

SMALLEST_EIGENVALUE = 1e-6
_KEPT_SHARE = 0.9
_MOST_ROUNDS = 50


def check_not_singular(correlation: np.ndarray, traits: Sequence[str], subject: str) -> None:
    """Refuse a matrix that cannot be inverted, and name the traits that make it so."""
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < SMALLEST_EIGENVALUE:
        loadings = np.abs(vectors[:, 0])
        guilty = [traits[k] for k in np.flatnonzero(loadings > 0.1 * loadings.max())[:10]]
        raise InputError(
            f"{subject} is singular or not positive definite (smallest eigenvalue "
            f"{values[0]:.2g}), because of {', '.join(guilty)}. Leave out a trait that the others "
            "determine, with --traits."
        )


def quadratic_form(z: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """z' R⁻¹ z for each row of `z`."""
    white = z @ np.linalg.inv(np.linalg.cholesky(correlation)).T
    return np.einsum("ij,ij->i", white, white)


def as_correlation(covariance: np.ndarray) -> np.ndarray:
    spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return covariance / (spread[..., None] * spread[..., None, :])


def null_covariance(z: np.ndarray, traits: Sequence[str], source: str) -> np.ndarray:
    """The covariance of the bulk of the rows of `z`, which associated variants hardly move.

    Keeping |z| < 2, as the paper does, shrinks correlations. Keeping an ellipsoid of the
    distribution's own shape shrinks the whole covariance by one known factor, which is undone.
    """
    limit = special.chdtri(len(traits), 1 - _KEPT_SHARE)
    shrinkage = special.chdtr(len(traits) + 2, limit) / _KEPT_SHARE
    # The start is pulled in towards the bulk along each row's own direction, so that traits that
    # are copies of each other stay so.
    size = np.einsum("ij,ij->i", z, z)
    kept, previous = z * np.sqrt(limit / np.maximum(size, limit))[:, None], np.inf
    for _ in range(_MOST_ROUNDS):
        covariance = kept.T @ kept / (max(len(kept), 1) * shrinkage)
        if not (spread := np.diag(covariance)).all():
            trait = traits[int(spread.argmin())]
            raise InputError(f"{source}: nearly all z-scores of {trait} are zero. Check them.")
        subject = f"{source}: the correlation of the z-scores"
        check_not_singular(as_correlation(covariance), traits, subject)
        if np.abs(covariance - previous).max() < 1e-4:
            break
        kept, previous = z[quadratic_form(z, covariance) < limit], covariance
    return covariance
