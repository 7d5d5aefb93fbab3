"""The sampling error of a network's edges when only instruments inform them.

This is two-stage least squares on each equation, which leaves all confounding free. Entry [i, j] of
a matrix is the edge from j to i.
"""

from collections.abc import Mapping

import numpy as np

_LEAST_EIGENVALUE = 1e-10


class EdgeCovariance:
    """The covariance of all the edges' estimates, which is too large to hold as one matrix.

    Args:
        constants: Those of `Moments.constants`.
        acting: (trait, instrument): the instruments in each equation.
        errors: The covariance of the equations' errors.
    """

    def __init__(
        self, constants: Mapping[str, np.ndarray], acting: np.ndarray, errors: np.ndarray
    ) -> None:
        traits, moments = len(errors), _without_covariates(constants)
        self._errors = errors / constants["n"]
        self._explained = moments[:, traits:] @ _inverse(moments[traits:, traits:])
        self._explained = self._explained @ moments[traits:]
        self._others = ~np.eye(traits, dtype=bool)
        self._regressors = [np.flatnonzero(row) for row in np.hstack([self._others, acting])]
        self._inverses = [
            _inverse(self._explained[np.ix_(own, own)])[: traits - 1] for own in self._regressors
        ]

    @property
    def se(self) -> np.ndarray:
        variances = self._as_edges([np.diag(each) for each in self._inverses])
        return np.sqrt(np.maximum(variances, 0) * np.diag(self._errors)[:, None])

    def times(self, edges: np.ndarray) -> np.ndarray:
        """Its product with a number for each edge."""
        weights = np.zeros((len(edges), len(self._explained)))
        for trait, own in enumerate(self._regressors):
            weights[trait, own] = edges[trait, self._others[trait]] @ self._inverses[trait]
        mixed = zip(self._errors @ weights @ self._explained, self._regressors, strict=True)
        return self._as_edges([self._inverses[i] @ row[own] for i, (row, own) in enumerate(mixed)])

    def _as_edges(self, rows: list[np.ndarray]) -> np.ndarray:
        matrix = np.zeros(self._others.shape)
        matrix[self._others] = np.concatenate(rows)
        return matrix


def _without_covariates(constants: Mapping[str, np.ndarray]) -> np.ndarray:
    cross = constants.get("covariate_cross", np.zeros(0))
    if not cross.size:
        return constants["moments"]
    return constants["moments"] - cross @ _inverse(constants["covariate_moments"]) @ cross.T


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Repeated instruments, and equations that are not identified, make it singular."""
    return np.linalg.pinv(matrix, _LEAST_EIGENVALUE, hermitian=True)
