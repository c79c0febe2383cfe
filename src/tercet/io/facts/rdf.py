"""RDF files as tables of names, through Oxigraph's parsers, which fetch nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from tercet.errors import InputError
from tercet.io.entities.descriptions import Description
from tercet.io.facts.form import Form
from tercet.io.facts.source import Source
from tercet.io.tables import streams
from tercet.io.tables.layout import clean_text
from tercet.io.tables.table import Table
from tercet.io.tables.xml import checked_xml

LITERAL = "literal object"
RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
FORMATS = {
    ".nt": "N_TRIPLES",
    ".ntriples": "N_TRIPLES",
    ".nq": "N_QUADS",
    ".ttl": "TURTLE",
    ".n3": "TURTLE",
    ".trig": "TRIG",
    ".rdf": "RDF_XML",
    ".rdfs": "RDF_XML",
    ".owl": "RDF_XML",
    ".xml": "RDF_XML",
    ".jsonld": "JSON_LD",
}
# Relative IRIs need a base. The file's own address would make names depend on where it is kept.
_BASE = "file:///"
_GENERATED_LABEL = re.compile(r"[0-9a-f]{24,32}")
_XML_START = re.compile(rb"\s*<(?:[?!]|[\w:.-]+\s)")
_ROWS_AT_ONCE = 2**17


def read_rdf(path: Path, encoding: str | None = None) -> Source:
    """The statements whose object is not a literal, with the labels, types and attributes that the file gives."""
    from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

    text = streams.read_text(path, encoding)
    suffix = streams.format_suffix(path)
    syntax = FORMATS[suffix]
    if suffix == ".owl" and not _XML_START.match(text):  # ontology editors save Turtle under this name too
        syntax = "TURTLE"
    if syntax == "RDF_XML":
        text = checked_xml(text, path)
    format = getattr(RdfFormat, syntax)
    generated: dict[str, str] = {}

    def name(term: Any) -> str:
        if type(term) is NamedNode:
            return term.value
        # The parser names unlabelled nodes at random, which would make every reading differ.
        if _GENERATED_LABEL.fullmatch(term.value) and syntax not in ("N_TRIPLES", "N_QUADS"):
            return generated.setdefault(term.value, f"_:{_stem(path)}.anonymous{len(generated) + 1}")
        return f"_:{term.value}"

    skipped: Counter[str] = Counter()
    labels: dict[str, tuple[int, str]] = {}
    types: list[tuple[str, str]] = []
    literals: dict[str, list[tuple[str, str]]] = defaultdict(list)

    def facts() -> Iterator[tuple[str, str, str]]:
        for statement in parse(text, format, base_iri=_BASE):
            value, predicate = statement.object, statement.predicate.value
            if type(value) is NamedNode or type(value) is BlankNode:
                head, tail = name(statement.subject), name(value)
                if predicate == RDF_TYPE:
                    types.append((head, tail))
                yield head, predicate, tail
                continue
            skipped[LITERAL if type(value) is Literal else "statement as object"] += 1
            if type(value) is not Literal:
                continue
            head = name(statement.subject)
            literals[predicate].append((head, value.value))
            if predicate == RDFS_LABEL and value.value.strip():
                label = (_language_rank(value.language), value.value)
                if head not in labels or label[0] < labels[head][0]:
                    labels[head] = label

    try:
        columns = _columns(facts())
    except SyntaxError as error:
        cause = re.sub(r"^Parser error (?:at|between) [^:]*: ", "", error.msg)
        raise InputError(f"not valid {format.name}: {cause}", path, error.lineno) from None
    except MemoryError as error:
        raise InputError(f"a term is too long to read ({error})", path) from None
    table = Table(columns, ["subject", "predicate", "object"], path, format=format.name, skipped=dict(skipped))
    descriptions = [
        Description(_pairs([(head, label) for head, (_, label) in labels.items()], "label"), label=1),
        Description(_pairs(types, "type"), type=1),
        *(Description(_pairs(values, predicate), attributes=[1]) for predicate, values in literals.items()),
    ]
    return Source(table, Form(head=0, relation=1, tail=2), descriptions, takes_columns=False)


def _pairs(rows: list[tuple[str, str]], title: str) -> Table:
    names, values = (pa.chunked_array([[row[at] for row in rows]], pa.string()) for at in (0, 1))
    return Table([names, clean_text(values)], ["id", title])


def _stem(path: Path) -> str:
    """Keeps the unlabelled nodes of a folder's files apart."""
    return re.sub(r"[^A-Za-z0-9]", "_", path.name.split(".")[0]) or "file"


def _language_rank(language: str | None) -> int:
    return 0 if language is None else 1 if language.split("-")[0] == "en" else 2


def _columns(facts: Iterator[tuple[str, str, str]]) -> list[pa.ChunkedArray]:
    chunks: list[list[pa.Array]] = [[], [], []]
    while rows := list(islice(facts, _ROWS_AT_ONCE)):
        for column, names in zip(chunks, zip(*rows, strict=True), strict=True):
            column.append(pa.array(names, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]
