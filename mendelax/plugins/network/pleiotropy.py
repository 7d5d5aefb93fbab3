"""Instruments that act on traits which the map does not give them.

Both the search for them and the test of a map rest on two-stage least squares: if the map is
right, an equation's residual is uncorrelated with every instrument that the equation leaves out.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc

from mendelax.plugins.network.model import Network
from mendelax.plugins.network.moments import InstrumentMap, Moments, pseudo_inverse

# Candidates come in multiples of this, so that most cohorts of one size share a compiled program.
_CANDIDATES = 8
_MOST_CANDIDATES = 96
# The prior would seldom let in an instrument whose z score is smaller.
_NOTABLE_Z = 2.5
_ROUNDING = 1e-8


class Misfit(NamedTuple):
    """How far the data depart from a map.

    Attributes:
        z: The size of the z score for adding one effect to the map. It is NaN where the effect is
            there already, or could not be told from an edge.
        p: Sargan's test of each equation. It is 1 if the equation has no instruments to spare.
    """

    z: Float[np.ndarray, "trait instrument"]
    p: Float[np.ndarray, " trait"]


def misfit(data: Moments, acting: InstrumentMap) -> Misfit:
    """Test a map against the data.

    Args:
        data: Checked moments.
        acting: The map. Instruments that it gives to no trait play no part.

    Returns:
        The evidence against each effect that it leaves out, and against each equation.
    """
    traits, moments = len(acting), data.without_covariates
    in_use = np.flatnonzero(acting.any(axis=0))
    kept = np.concatenate([np.arange(traits), traits + in_use])
    moments = moments[np.ix_(kept, kept)]
    inner = moments[traits:, traits:]
    explained = moments[:, traits:] @ pseudo_inverse(inner) @ moments[traits:]
    rank = np.linalg.matrix_rank(inner, _ROUNDING, hermitian=True)
    people = data.n - len(data.names.covariates)
    found = Misfit(np.full(acting.shape, np.nan), np.ones(traits))
    for trait in range(traits):
        regressors = np.flatnonzero(np.append(np.arange(traits) != trait, acting[trait, in_use]))
        among = explained[np.ix_(regressors, regressors)]
        slopes = pseudo_inverse(among) @ explained[regressors]
        left = explained[trait] - slopes[:, trait] @ explained[regressors]
        weights = np.append(1, -slopes[:, trait])
        both = np.append(trait, regressors)
        noise = weights @ moments[np.ix_(both, both)] @ weights / people
        spare = (np.diag(explained) - (slopes * explained[regressors]).sum(axis=0))[traits:]
        spare[spare < _ROUNDING] = np.nan
        found.z[trait, in_use] = np.abs(left[traits:]) / np.sqrt(spare * noise)
        if (freedom := rank - np.linalg.matrix_rank(among, _ROUNDING, hermitian=True)) > 0:
            found.p[trait] = chdtrc(freedom, max(left[trait], 0) / noise)
    return found


def with_candidates(data: Moments, model: Network) -> Moments:
    """Choose the effects outside the map that the sampler may let in.

    A sweep's time grows as the cube of an equation's size, so it cannot try every instrument in
    every equation. It tries those that fit the map worst; the rest would almost never get in.

    Args:
        data: Checked moments.
        model: With the user's settings.

    Returns:
        The same data, with `candidates` if there is a map and the model lets it be wrong.
    """
    if data.allowed.all() or model.keeps_to_map:
        return data
    z = misfit(data, data.allowed).z
    notable = (z > _NOTABLE_Z).sum(axis=1).max()
    enough = min(_CANDIDATES * (notable // _CANDIDATES + 1), _MOST_CANDIDATES)
    count = min(model.candidates or enough, np.isfinite(z).sum(axis=1).max())
    worst = np.argsort(-z, axis=1, kind="stable")[:, :count]
    candidates = np.where(np.isnan(np.take_along_axis(z, worst, axis=1)), -1, worst)
    return replace(data, candidates=candidates) if count else data
