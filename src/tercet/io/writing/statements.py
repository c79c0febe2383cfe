"""A table of triples as RDF.

Turtle and TriG describe each triple as an `rdf:Statement`, which asserts nothing and which every store can load. A
named graph of the triples themselves would assert them in a store whose default graph is the union of all.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Quad, RdfFormat, Triple, serialize
from xxhash import xxh3_128_hexdigest

from tercet.errors import InputError
from tercet.graph.rdf import RDF, RDF_TYPE, RDFS, XSD
from tercet.io.terms import iri, is_iri, node

VOCABULARY = "urn:tercet:vocabulary#"
_RESULTS = NamedNode("urn:tercet:graph:results")
_FORMATS = {"nt": RdfFormat.N_TRIPLES, "ttl": RdfFormat.TURTLE, "trig": RdfFormat.TRIG}
_TRIPLE = ("head", "relation", "tail")
_NOT_ATTACHED = {*_TRIPLE, *(f"{part}_label" for part in _TRIPLE), "datatype", "language", "steps"}

Row = Mapping[str, Any]


def rdf_text(columns: Sequence[str], rows: Sequence[Row], format: str, attrs: Mapping[Any, Any]) -> str:
    """`attrs` are the table's. With `constructed`, its known triples are asserted and the others never are."""
    if not set(_TRIPLE) <= set(columns):
        wanted = "the columns head, relation and tail, as a CONSTRUCT query has"
        raise InputError(f"{_FORMATS[format].name} needs {wanted}; choose CSV or JSON for this table")
    graph = _RESULTS if format == "trig" else DefaultGraph()
    quads: list[Quad] = []
    for row in filter(_is_usable, rows):
        triple = _triple(row)
        if row["known"] if attrs.get("constructed") else format == "nt":
            quads.append(Quad(triple.subject, triple.predicate, triple.object, graph))
        else:
            quads += _described(triple, row, graph)
    if format != "nt" and (meaning := attrs.get("probability")):
        quads.append(Quad(NamedNode(f"{VOCABULARY}probability"), NamedNode(f"{RDFS}comment"), Literal(meaning), graph))
    prefixes = {"rdf": RDF, "xsd": XSD, **attrs.get("prefixes", {}), "tercet": VOCABULARY}
    return _serialized(quads, format, prefixes)


def _serialized(quads: list[Quad], format: str, prefixes: dict[str, str]) -> str:
    # Other formats allow prefixes that Turtle does not, and rdflib cannot read a prefixed name that ends in a dot.
    terms = (term for quad in quads for term in quad.triple if type(term) is NamedNode)
    dotted = {term.value for term in terms if term.value.endswith(".")}
    plain = {
        prefix: namespace
        for prefix, namespace in prefixes.items()
        if _is_plain(prefix, namespace) and not any(name.startswith(namespace) for name in dotted)
    }
    return (serialize(quads, format=_FORMATS[format], prefixes=plain) or b"").decode()


def _is_plain(prefix: str, namespace: str) -> bool:
    return (prefix == "" or (prefix.isascii() and prefix.isalnum() and prefix[0].isalpha())) and is_iri(namespace)


def _is_usable(row: Row) -> bool:
    """A row that could not be answered or scored holds just what the user wrote."""
    return all(row[part] is not None for part in _TRIPLE) and (
        not row.get("problem") or row.get("score", 0) is not None
    )


def _triple(row: Row) -> Triple:
    head, relation, tail = (str(row[part]) for part in _TRIPLE)
    if language := row.get("language"):
        return Triple(node(head), iri(relation), Literal(tail, language=language))
    if datatype := row.get("datatype"):
        return Triple(node(head), iri(relation), Literal(tail, datatype=NamedNode(datatype)))
    return Triple(node(head), iri(relation), node(tail))


def _described(triple: Triple, row: Row, graph: NamedNode | DefaultGraph) -> Iterator[Quad]:
    values = {column: value for column, value in row.items() if column not in _NOT_ATTACHED and _is_given(value)}
    # Named by all that it says, so that two files in one store never mix their figures.
    statement = BlankNode("s" + xxh3_128_hexdigest(json.dumps([str(triple), values], default=str).encode()))
    yield Quad(statement, NamedNode(RDF_TYPE), NamedNode(f"{RDF}Statement"), graph)
    for role, term in zip(("subject", "predicate", "object"), triple, strict=True):
        yield Quad(statement, NamedNode(RDF + role), term, graph)
    for column, value in values.items():
        literal = Literal(value if isinstance(value, bool | int | float) else str(value))
        yield Quad(statement, NamedNode(VOCABULARY + quote(column)), literal, graph)


def _is_given(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is not None
