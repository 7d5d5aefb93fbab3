"""A directed graph as GraphML, which Cytoscape, Gephi, igraph and NetworkX read."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

import polars as pl

_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def to_graphml(nodes: Sequence[str], edges: pl.DataFrame) -> str:
    """`edges` has a `source` and a `target`. Its other numbers and text become attributes."""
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
        _describe(ElementTree.SubElement(graph, "node", id=_text(name)), {"name": name})
    for row in edges.iter_rows(named=True):
        ends = {end: _text(row.pop(end)) for end in ("source", "target")}
        _describe(ElementTree.SubElement(graph, "edge", ends), row)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _describe(element: ElementTree.Element, attributes: dict[str, object]) -> None:
    for key, value in attributes.items():
        if value is not None:
            ElementTree.SubElement(element, "data", key=key).text = _text(value)


def _text(value: object) -> str:
    return _NOT_XML.sub(" ", str(value))
