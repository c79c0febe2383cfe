"""RDF files as tables of names, through Oxigraph's parsers, which fetch nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from tercet.errors import InputError
from tercet.graph.rdf import RDF_TYPE, RDFS_LABEL, Rdf
from tercet.io.entities.descriptions import Description
from tercet.io.entities.languages import Label, choose_labels
from tercet.io.facts.form import Form
from tercet.io.facts.source import Document, Source
from tercet.io.tables import streams
from tercet.io.tables.layout import clean_text
from tercet.io.tables.table import Table
from tercet.io.tables.xml import checked_xml

LITERAL = "literal object"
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
    from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, Triple, parse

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

    def written(term: Any) -> str:
        if type(term) is Triple:
            return f"<<( {' '.join(map(written, term))} )>>"
        return name(term) if type(term) is BlankNode else str(term)

    skipped: Counter[str] = Counter()
    prefixes: dict[str, str] = {}
    others = bytearray()
    others_predicates: dict[str, None] = {}
    labels: list[Label] = []
    types: list[tuple[str, str]] = []
    literals: dict[str, list[tuple[str, str]]] = defaultdict(list)

    def facts() -> Iterator[tuple[str, str, str]]:
        parser = parse(text, format, base_iri=_BASE)
        for number, statement in enumerate(parser):
            if number == 0:  # XML's prefixes end with their element
                prefixes.update(parser.prefixes)
            value, predicate = statement.object, statement.predicate.value
            if type(value) is NamedNode or type(value) is BlankNode:
                head, tail = name(statement.subject), name(value)
                if predicate == RDF_TYPE:
                    types.append((head, tail))
                yield head, predicate, tail
                continue
            skipped[LITERAL if type(value) is Literal else "statement as object"] += 1
            others.extend(f"{written(statement.subject)} <{predicate}> {written(value)} .\n".encode())
            others_predicates[predicate] = None
            if type(value) is not Literal:
                continue
            head = name(statement.subject)
            literals[predicate].append((head, value.value))
            if predicate == RDFS_LABEL and value.value.strip():
                labels.append(Label(head, value.value, value.language))
        prefixes.update(parser.prefixes)

    try:
        columns = _columns(facts())
    except SyntaxError as error:
        cause = re.sub(r"^Parser error (?:at|between) [^:]*: ", "", error.msg)
        raise InputError(f"not valid {format.name}: {cause}", path, error.lineno) from None
    except MemoryError as error:
        raise InputError(f"a term is too long to read ({error})", path) from None
    table = Table(columns, ["subject", "predicate", "object"], path, format=format.name, skipped=dict(skipped))
    descriptions = [
        Description(_pairs(types, "type"), type=1),
        *(Description(_pairs(values, predicate), attributes=[1]) for predicate, values in literals.items()),
    ]
    rdf = Rdf(prefixes=prefixes, literals=partial(bytes, others), literal_predicates=tuple(others_predicates))
    form = Form(head=0, relation=1, tail=2)
    return Source(table, form, descriptions, takes_columns=False, document=Document(rdf, labels))


def joined_documents(documents: list[Document], language: str | None) -> tuple[Rdf, Description]:
    """What the files say together, and the labels to show."""
    shown, hidden = choose_labels(chain.from_iterable(each.labels for each in documents), language)
    rdf = replace(reduce(Rdf.joined, (each.rdf for each in documents)), language=language, hidden_labels=hidden)
    return rdf, Description(_pairs(list(shown.items()), "label"), label=1)


def _pairs(rows: list[tuple[str, str]], title: str) -> Table:
    names, values = (pa.chunked_array([[row[at] for row in rows]], pa.string()) for at in (0, 1))
    return Table([names, clean_text(values)], ["id", title])


def _stem(path: Path) -> str:
    """Keeps the unlabelled nodes of a folder's files apart."""
    return re.sub(r"[^A-Za-z0-9]", "_", path.name.split(".")[0]) or "file"


def _columns(facts: Iterator[tuple[str, str, str]]) -> list[pa.ChunkedArray]:
    chunks: list[list[pa.Array]] = [[], [], []]
    while rows := list(islice(facts, _ROWS_AT_ONCE)):
        for column, names in zip(chunks, zip(*rows, strict=True), strict=True):
            column.append(pa.array(names, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]
