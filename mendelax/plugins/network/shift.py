"""How far the sparse error prior moves each edge from where free confounding would leave it.

The gradient of a log posterior averages to zero over its draws. So under a normal likelihood with
covariance V, each prior moves the mean by V times the mean gradient of its own log density. That
sets the error prior's part apart from the edge prior's shrinkage, with no second fit.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mendelax.kernel.sampler import ChainDraws
from mendelax.plugins.network.graphs import EdgeMask, Effects, is_selected, unidentified
from mendelax.plugins.network.model import Network
from mendelax.plugins.network.moments import InstrumentMap, Moments, pseudo_inverse

SHIFTED = "shifted by the prior of sparse confounding: use errors=inverse-wishart"

# In standard errors. Chance can hide an edge's own shift, so those of its traits count too.
_MOST_OWN, _MOST_TYPICAL = 0.75, 0.5


class PriorShift(NamedTuple):
    """For each edge, the shift of its mean, and whether that is too much to trust its interval."""

    shift: Effects
    flagged: EdgeMask

    def selected(self, probability: Effects, lower: Effects, upper: Effects) -> EdgeMask:
        """A flagged edge's interval must exclude zero without its shift too."""
        shift = self.shift * self.flagged
        ends = np.minimum(lower, lower - shift), np.maximum(upper, upper - shift)
        return is_selected(probability, *ends)


def prior_shift(model: Network, draws: ChainDraws, data: Moments) -> PriorShift:
    """Estimate each edge's shift.

    Args:
        model: The model that was fitted.
        draws: Its draws, in standard deviations.
        data: What it was fitted to.

    Returns:
        The shifts. They are zero under the other error priors, and for edges that the instruments
        do not identify, which have a status of their own.
    """
    acting = data.by_instrument(_mean(draws["B_probability"]) > 0.5)
    no_edges = np.zeros(draws["A"].shape[2:], bool)
    if model.errors != "sparse" or not acting.any():
        return PriorShift(np.zeros(no_edges.shape), no_edges)
    judged = (unidentified(acting, no_edges) < 0) & ~np.eye(len(no_edges), dtype=bool)
    covariance = EdgeCovariance(data, acting, _mean(draws["Sigma"]))
    shift = covariance.times(_gradient(model, draws) * judged) * judged
    # Selecting the instruments adds doubt that two-stage least squares does not know of.
    spread = np.maximum(covariance.se, draws["A"].std(axis=(0, 1), dtype=float))
    size = np.divide(np.abs(shift), spread, np.zeros(no_edges.shape), where=judged & (spread > 0))
    typical = (size + size.T).sum(axis=1) / np.maximum(judged.sum(axis=0) + judged.sum(axis=1), 1)
    affected = typical > _MOST_TYPICAL
    return PriorShift(shift, judged & ((size > _MOST_OWN) | (affected & affected[:, None])))


def _gradient(model: Network, draws: ChainDraws) -> Effects:
    """Of the log error prior in the edges, with the covariance of the traits' residuals held."""
    errors, linked = draws["Sigma"], draws["link_probability"]
    slopes = -_mean(errors * (linked / model.omega1 + (1 - linked) / model.omega2))
    np.fill_diagonal(slopes, 0)
    system = np.eye(len(slopes)) - _mean(draws["A"])
    return -slopes @ np.linalg.solve(system, _mean(errors)).T


def _mean(draws: np.ndarray) -> np.ndarray:
    return draws.mean(axis=(0, 1), dtype=float)


class EdgeCovariance:
    """The covariance of the edges' estimates by two-stage least squares.

    That method leaves all confounding free. The covariance is too large to hold as one matrix.

    Args:
        data: The moments.
        acting: The instruments in each equation.
        errors: The covariance of the equations' errors.
    """

    def __init__(
        self, data: Moments, acting: InstrumentMap, errors: Float[np.ndarray, "trait trait"]
    ) -> None:
        traits, moments = len(errors), data.without_covariates
        self._errors = errors / data.n
        self._explained = moments[:, traits:] @ pseudo_inverse(moments[traits:, traits:])
        self._explained = self._explained @ moments[traits:]
        self._others = ~np.eye(traits, dtype=bool)
        self._regressors = [np.flatnonzero(row) for row in np.hstack([self._others, acting])]
        self._inverses = [
            pseudo_inverse(self._explained[np.ix_(own, own)])[: traits - 1]
            for own in self._regressors
        ]

    @property
    def se(self) -> Effects:
        """The standard errors."""
        variances = self._as_edges([np.diag(each) for each in self._inverses])
        return np.sqrt(np.maximum(variances, 0) * np.diag(self._errors)[:, None])

    def times(self, edges: Effects) -> Effects:
        """Its product with a number for each edge."""
        weights = np.zeros((len(edges), len(self._explained)))
        for trait, own in enumerate(self._regressors):
            weights[trait, own] = edges[trait, self._others[trait]] @ self._inverses[trait]
        mixed = zip(self._errors @ weights @ self._explained, self._regressors, strict=True)
        return self._as_edges([self._inverses[i] @ row[own] for i, (row, own) in enumerate(mixed)])

    def _as_edges(self, rows: list[Float[np.ndarray, " other"]]) -> Effects:
        matrix = np.zeros(self._others.shape)
        matrix[self._others] = np.concatenate(rows)
        return matrix
