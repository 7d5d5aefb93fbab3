"""What follows from a network's graph. Entry [i, j] of a matrix is the edge from j to i."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from mendelax.errors import InputError
from mendelax.text_lists import split_list

Effects = Float[np.ndarray, "target source"]
EdgeMask = Bool[np.ndarray, "target source"]
Motif = str | Sequence[Sequence[str]] | Sequence[Sequence[int]] | np.ndarray

_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Mirror(NamedTuple):
    """Another solution with the same likelihood, in which one loop runs backwards.

    Attributes:
        loop: Its traits, in the direction that was reported.
    """

    loop: tuple[int, ...]
    edges: Effects


def is_selected(probability: Effects, lower: Effects, upper: Effects) -> EdgeMask:
    """More likely in the model than not, and with an interval that excludes zero."""
    return (probability > 0.5) & ((lower > 0) | (upper < 0))


def spectral_radii(edges: Float[np.ndarray, "*draw target source"]) -> Float[np.ndarray, " *draw"]:
    """The largest size of an eigenvalue. From one up, a network's loops never settle."""
    return np.abs(np.linalg.eigvals(edges)).max(axis=-1)


def total_effects(
    edges: Float[np.ndarray, "*draw target source"],
    direct: Float[np.ndarray, "*draw target source"] | None = None,
) -> Float[np.ndarray, "*draw target source"]:
    """The change in trait i, by all paths, when trait j is held one unit higher.

    Args:
        edges: The direct effects.
        direct: If given, each pair's own edge is taken from here, and the others from `edges`.

    Returns:
        The total effects.
    """
    response = np.linalg.inv(np.eye(edges.shape[-1], dtype=edges.dtype) - edges)
    own = np.diagonal(response, axis1=-2, axis2=-1)
    totals = response / own[..., None, :]
    if direct is None:
        return totals
    # With j held, a change in its edge to i is amplified by the loops through i that avoid j.
    return totals + (direct - edges) * (own[..., None] - totals * response.swapaxes(-1, -2))


def on_paths(edges: EdgeMask, graph: EdgeMask) -> EdgeMask:
    """The pairs that are joined by a path through one of some edges, and otherwise in the graph."""
    reaches = np.linalg.matrix_power(graph | np.eye(len(graph), dtype=bool), len(graph))
    return reaches @ edges @ reaches


def unidentified(
    allowed: Bool[np.ndarray, "trait instrument"], graph: EdgeMask
) -> Int[np.ndarray, "target source"]:
    """Find the edges that the instruments leave undetermined.

    By the rank condition, equation i may be mixed with any combination of the others that brings
    in no instrument excluded from it. That changes the edges from those traits and from their
    parents, and if trait i is such a parent, the scale of the whole equation.

    Args:
        allowed: Which instruments act on which traits.
        graph: The edges known to be present.

    Returns:
        For each edge, the trait whose lack of instruments is the cause, or -1 if it is determined.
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


def mirrors(edges: Effects, graph: EdgeMask) -> list[Mirror]:
    """Reverse the shortest loop through each trait, by solving each equation for the trait before.

    Args:
        edges: The estimated effects.
        graph: The edges known to be present.

    Returns:
        A mirrored solution for each distinct loop.
    """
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


def motif_matrix(motif: Motif, traits: Sequence[str]) -> EdgeMask:
    """A motif's edges, from text such as "a>b>c,c>a", (source, target) pairs or a binary matrix."""
    if isinstance(motif, str):
        paths = (path.replace("->", ">").split(">") for path in split_list(motif))
        motif = [pair for path in paths for pair in (pairwise(path) if path[1:] else [path])]
    if all(isinstance(name, str) for pair in motif for name in np.ravel(pair)):
        matrix = _from_pairs([list(map(str, pair)) for pair in motif], traits)
    elif (matrix := np.array(motif, object)).shape != (len(traits),) * 2:
        raise InputError(
            f"A motif's matrix needs a row and a column for all {len(traits)} traits.", "bad-motif"
        )
    if not np.isin(matrix, (0, 1)).all():
        raise InputError("A motif's matrix may hold only 0 and 1.", "bad-motif")
    if np.diag(matrix).any():
        raise InputError(
            "A motif has an edge from a trait to itself. Remove that edge.", "bad-motif"
        )
    return matrix.astype(bool)


def _from_pairs(pairs: Sequence[Sequence[str]], traits: Sequence[str]) -> EdgeMask:
    matrix = np.zeros((len(traits),) * 2, bool)
    for pair in pairs:
        ends = [name.strip() for name in pair]
        if len(ends) != 2 or not set(ends) <= set(traits):
            raise InputError(
                f"The motif has the edge {'>'.join(ends)!r}. Write SOURCE>TARGET, in quotes, with "
                f"two of the traits {', '.join(traits)}.",
                "bad-motif",
            )
        matrix[traits.index(ends[1]), traits.index(ends[0])] = True
    return matrix


def to_graphml(nodes: Sequence[str], edges: pl.DataFrame) -> str:
    """Write a directed graph as GraphML, which Cytoscape, Gephi, igraph and NetworkX read.

    Args:
        nodes: Their names.
        edges: Has a `source` and a `target`. Its other numbers and text become attributes.

    Returns:
        The text of the file.
    """
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    kinds = {
        name: "double" if kind.is_numeric() else "string"
        for name, kind in edges.drop("source", "target").schema.items()
    }
    for name, kind in ({"name": "string"} | kinds).items():
        scope = "edge" if name in kinds else "node"
        key = {"id": name, "for": scope, "attr.name": name, "attr.type": kind}
        ElementTree.SubElement(root, "key", key)
    graph = ElementTree.SubElement(root, "graph", id="network", edgedefault="directed")
    for name in nodes:
        _describe(ElementTree.SubElement(graph, "node", id=_xml_text(name)), {"name": name})
    for row in edges.iter_rows(named=True):
        ends = {end: _xml_text(row.pop(end)) for end in ("source", "target")}
        _describe(ElementTree.SubElement(graph, "edge", ends), row)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _describe(element: ElementTree.Element, attributes: dict[str, object]) -> None:
    for key, value in attributes.items():
        if value is not None:
            ElementTree.SubElement(element, "data", key=key).text = _xml_text(value)


def _xml_text(value: object) -> str:
    return _NOT_XML.sub(" ", str(value))
