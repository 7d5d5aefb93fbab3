"""Empirical Bayes: the weights over effect sizes and partitions that best explain some hits."""

from collections.abc import Mapping

import jax
import numpy as np

from mendelax.errors import InputError
from mendelax.plugins.scan.stephens.factors import log_factors_of_all_sets
from mendelax.plugins.scan.stephens.method import Stephens
from mendelax.plugins.scan.stephens.partitions import partitions_of

MOST_TERMS = 100_000_000


def default_weights(method: Stephens, traits: int) -> np.ndarray:
    """(sigma, partition), adding to one."""
    return np.tile(partitions_of(traits).prior / len(method.sigma), (len(method.sigma), 1))


def fit_weights(
    method: Stephens, hits: Mapping[str, np.ndarray], correlation: np.ndarray
) -> np.ndarray:
    """Joint weights (sigma, partition) by EM from the default prior. `hits` are `ScanTask` rows."""
    weights = default_weights(method, len(correlation))
    if len(hits["n"]) * weights.size > MOST_TERMS:
        raise InputError(
            f"Empirical Bayes on {len(correlation)} traits takes at most "
            f"{MOST_TERMS // weights.size:,} hits, and there are {len(hits['n']):,}. Give fewer "
            "hits or traits, raise --threshold, or shorten the grid with --set sigma=..."
        )
    factors = _relative_factors(method, hits, correlation)
    flat = weights.ravel()
    for _ in range(method.em_steps):
        flat = flat * (factors @ (1 / (flat @ factors))) / factors.shape[1]
    return flat.reshape(weights.shape)


def _relative_factors(
    method: Stephens, hits: Mapping[str, np.ndarray], correlation: np.ndarray
) -> np.ndarray:
    """(term, hit): each Bayes factor over the hit's largest."""
    own = np.moveaxis(hits.get("correlation", correlation[None]), 0, -1)
    with jax.enable_x64(True):
        arguments = hits["z"].T, own, hits["n"], hits["variance"], np.array(method.sigma)
        sets = np.asarray(jax.jit(log_factors_of_all_sets)(*arguments)).swapaxes(0, 1)
    partitions = partitions_of(len(correlation))
    logs = np.empty((len(sets), len(partitions.prior), sets.shape[-1]))
    for each, out in zip(sets, logs, strict=True):
        np.subtract(each[partitions.modelled], each[partitions.unassociated], out=out)
    logs -= logs.max(axis=(0, 1))
    return np.exp(logs, out=logs).reshape(-1, sets.shape[-1])
