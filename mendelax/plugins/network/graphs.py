"""What follows from a network's graph. Entry [i, j] of a matrix is the edge from j to i."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mendelax.errors import InputError


class Mirror(NamedTuple):
    """Another solution with the same likelihood, in which one loop runs backwards.

    Attributes:
        loop: Its traits, in the direction that was reported.
    """

    loop: tuple[int, ...]
    edges: np.ndarray


def is_selected(probability: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """More likely in the model than not, and with an interval that excludes zero."""
    return (probability > 0.5) & ((lower > 0) | (upper < 0))


def spectral_radii(edges: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.eigvals(edges)).max(axis=-1)


def total_effects(edges: np.ndarray) -> np.ndarray:
    """The change in trait i, by all paths, when trait j is held one unit higher."""
    response = np.linalg.inv(np.eye(edges.shape[-1], dtype=edges.dtype) - edges)
    return response / np.diagonal(response, axis1=-2, axis2=-1)[..., None, :]


def on_paths(edges: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """The pairs that are joined by a path through one of some edges, and otherwise in the graph."""
    reaches = np.linalg.matrix_power(graph | np.eye(len(graph), dtype=bool), len(graph))
    return reaches @ edges @ reaches


def unidentified(allowed: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """For each edge, the trait whose lack of instruments leaves it undetermined, or -1.

    By the rank condition, equation i may be mixed with any combination of the others that brings
    in no instrument excluded from it. That changes the edges from those traits and from their
    parents, and if trait i is such a parent, the scale of the whole equation.

    Args:
        allowed: (trait, instrument).
        graph: The edges known to be present.
    """
    traits = len(allowed)
    # Any effects in general position have the rank of the map.
    effects = allowed * np.random.default_rng(0).uniform(1, 2, allowed.shape)
    mixable = np.zeros((traits, traits), bool)
    for i in range(traits):
        others = np.arange(traits) != i
        excluded = effects[others][:, ~allowed[i]]
        values, vectors = np.linalg.eigh(excluded @ excluded.T)
        mixable[i, others] = (vectors[:, values < 1e-9] ** 2).sum(axis=1) > 1e-9
    parents, blamed = graph | mixable, np.full((traits, traits), -1)
    for i, mixed in zip(*np.nonzero(mixable), strict=True):
        blamed[i, parents[mixed] | (graph[mixed, i] & parents[i])] = mixed
    blamed = np.where(mixable, np.arange(traits), blamed)
    np.fill_diagonal(blamed, -1)
    return blamed


def mirrors(edges: np.ndarray, graph: np.ndarray) -> list[Mirror]:
    """One for the shortest loop through each trait: each equation solved for the trait before."""
    from scipy.sparse.csgraph import shortest_path

    lengths, previous = shortest_path(graph.T.copy(), unweighted=True, return_predecessors=True)
    found: dict[frozenset[int], Mirror] = {}
    for first, around in enumerate(np.where(graph, lengths, np.inf)):
        if np.isfinite(around.min()):
            loop = [int(around.argmin())]
            while loop[0] != first:
                loop.insert(0, int(previous[first, loop[0]]))
            system = np.eye(len(edges)) - edges
            system[np.roll(loop, 1)] = system[loop]
            mirrored = np.eye(len(edges)) - system / np.diag(system)[:, None]
            found.setdefault(frozenset(loop), Mirror(tuple(loop), mirrored))
    return list(found.values())


def motif_matrix(motif: Any, traits: Sequence[str]) -> np.ndarray:
    """From text such as "a>b>c,c>a", from (source, target) pairs, or from a binary matrix."""
    if isinstance(motif, str):
        paths = (path.replace("->", ">").split(">") for path in motif.split(",") if path.strip())
        motif = [pair for path in paths for pair in (pairwise(path) if path[1:] else [path])]
    if all(isinstance(name, str) for pair in motif for name in np.ravel(pair)):
        matrix = _from_pairs(motif, traits)
    elif (matrix := np.array(motif, object)).shape != (len(traits),) * 2:
        raise InputError(f"A motif's matrix needs a row and a column for all {len(traits)} traits.")
    if not np.isin(matrix, (0, 1)).all():
        raise InputError("A motif's matrix may hold only 0 and 1.")
    if np.diag(matrix).any():
        raise InputError("A motif has an edge from a trait to itself. Remove that edge.")
    return matrix.astype(bool)


def _from_pairs(pairs: Any, traits: Sequence[str]) -> np.ndarray:
    matrix = np.zeros((len(traits),) * 2, bool)
    for pair in pairs:
        ends = [name.strip() for name in pair]
        if len(ends) != 2 or not set(ends) <= set(traits):
            raise InputError(
                f"The motif has the edge {'>'.join(ends)!r}. Write SOURCE>TARGET, in quotes, with "
                f"two of the traits {', '.join(traits)}."
            )
        matrix[traits.index(ends[1]), traits.index(ends[0])] = True
    return matrix
