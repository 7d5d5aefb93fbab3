"""How far the sparse error prior moves each edge from where free confounding would leave it.

The gradient of a log posterior averages to zero over its draws. So under a normal likelihood with
covariance V, each prior moves the mean by V times the mean gradient of its own log density. That
sets the error prior's part apart from the edge prior's shrinkage, with no second fit.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mendelax.kernel.sampler import ChainDraws
from mendelax.plugins.network.graphs import is_selected, unidentified
from mendelax.plugins.network.instrumental import EdgeCovariance
from mendelax.plugins.network.rgm.model import Network

PULLED = "shifted by the prior of sparse confounding: use errors=inverse-wishart"

# In standard errors. Chance can hide an edge's own shift, so those of its traits count too.
_MOST_OWN, _MOST_TYPICAL = 0.75, 0.5


class Pull(NamedTuple):
    """For each edge, the shift of its mean, and whether that is too much to trust its interval."""

    shift: np.ndarray
    flagged: np.ndarray

    def selected(self, probability: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """A flagged edge's interval must exclude zero without its shift too."""
        shift = self.shift * self.flagged
        ends = np.minimum(lower, lower - shift), np.maximum(upper, upper - shift)
        return is_selected(probability, *ends)


def pull_on(model: Network, draws: ChainDraws, constants: Mapping[str, np.ndarray]) -> Pull:
    """Edges that the instruments do not identify are left out: they have a status of their own."""
    acting, none = _acting(draws, constants), np.zeros(draws["A"].shape[2:], bool)
    if model.errors != "sparse" or not acting.any():
        return Pull(np.zeros(none.shape), none)
    judged = (unidentified(acting, none) < 0) & ~np.eye(len(none), dtype=bool)
    covariance = EdgeCovariance(constants, acting, _mean(draws["Sigma"]))
    shift = covariance.times(_gradient(model, draws) * judged) * judged
    # Selecting the instruments adds doubt that two-stage least squares does not know of.
    spread = np.maximum(covariance.se, draws["A"].std(axis=(0, 1), dtype=float))
    size = np.divide(np.abs(shift), spread, np.zeros(none.shape), where=judged & (spread > 0))
    typical = (size + size.T).sum(axis=1) / np.maximum(judged.sum(axis=0) + judged.sum(axis=1), 1)
    strained = typical > _MOST_TYPICAL
    return Pull(shift, judged & ((size > _MOST_OWN) | (strained & strained[:, None])))


def _gradient(model: Network, draws: ChainDraws) -> np.ndarray:
    """Of the log error prior in the edges, with the covariance of the traits' residuals held."""
    errors, linked = draws["Sigma"], draws["link_probability"]
    slopes = -_mean(errors * (linked / model.omega1 + (1 - linked) / model.omega2))
    np.fill_diagonal(slopes, 0)
    system = np.eye(len(slopes)) - _mean(draws["A"])
    return -slopes @ np.linalg.solve(system, _mean(errors)).T


def _acting(draws: ChainDraws, constants: Mapping[str, np.ndarray]) -> np.ndarray:
    own = constants["own"]
    acting = np.zeros((len(own), len(constants["moments"]) - len(own)), bool)
    trait, slot = np.nonzero((own >= 0) & (_mean(draws["B_probability"]) > 0.5))
    acting[trait, own[trait, slot]] = True
    return acting


def _mean(draws: np.ndarray) -> np.ndarray:
    return draws.mean(axis=(0, 1), dtype=float)
