"""A graph's labels, types and attributes as statements, where no RDF file stated them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from pyoxigraph import Literal, NamedNode

from tercet.graph.attributes import Attribute
from tercet.graph.graph import Graph
from tercet.graph.rdf import RDF_TYPE, RDFS_LABEL, XSD
from tercet.io.terms import iri, node

_EPOCH = datetime(1970, 1, 1)


def described_predicates(graph: Graph) -> list[str]:
    stated = {*graph.relations, *(graph.rdf.literal_predicates if graph.rdf else ())}
    offered = [*graph.attributes, *[RDFS_LABEL] * bool(graph.labels), *[RDF_TYPE] * bool(graph.types)]
    return [predicate for predicate in dict.fromkeys(offered) if predicate not in stated]


def described_statements(graph: Graph) -> Iterator[str]:
    """As lines of N-Triples."""
    for predicate in described_predicates(graph):
        written = iri(predicate)
        yield from (f"{node(name)} {written} {value} .\n" for name, value in _pairs(graph, predicate))


def _pairs(graph: Graph, predicate: str) -> Iterator[tuple[str, object]]:
    if predicate == RDFS_LABEL:
        return ((name, Literal(label)) for name, label in graph.labels.items())
    if predicate == RDF_TYPE:
        return ((name, node(type)) for type, names in graph.types.items() for name in names)
    attribute = graph.attributes[predicate]
    return zip((graph.entities[id] for id in attribute.entities.tolist()), _values(attribute), strict=True)


def _values(attribute: Attribute) -> list[Literal]:
    values = attribute.values.tolist()
    if attribute.type == "number":
        return [Literal(int(value) if value.is_integer() and abs(value) < 2**53 else value) for value in values]
    if attribute.type != "date":
        return [Literal(attribute.texts[value]) for value in values]
    moments = [(_EPOCH + timedelta(seconds=value)).isoformat() for value in values]
    if all(moment.endswith("T00:00:00") for moment in moments):
        return [Literal(moment.partition("T")[0], datatype=NamedNode(f"{XSD}date")) for moment in moments]
    return [Literal(moment, datatype=NamedNode(f"{XSD}dateTime")) for moment in moments]
