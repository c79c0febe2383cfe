"""RDF files as tables of names, through Oxigraph's parsers, which fetch nothing."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pyarrow as pa

from tercet.errors import InputError
from tercet.io.tables import streams
from tercet.io.tables.table import Table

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
}
# Relative IRIs need a base. The file's own address would make names depend on where it is kept.
_BASE = "file:///"
_GENERATED_LABEL = re.compile(r"[0-9a-f]{24,32}")
_XML_START = re.compile(rb"\s*<(?:[?!]|[\w:.-]+\s)")
_ROWS_AT_ONCE = 2**17


@dataclass
class Descriptions:
    labels: dict[str, str] = field(default_factory=dict)
    types: dict[str, list[str]] = field(default_factory=dict)


def is_rdf(path: Path) -> bool:
    return streams.format_suffix(path) in FORMATS


def read_rdf(path: Path, encoding: str | None = None) -> tuple[Table, Descriptions]:
    """The statements whose object is not a literal, with the labels and types that the file gives."""
    from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

    text = b"".join(streams.text_blocks(path, encoding))
    suffix = streams.format_suffix(path)
    syntax = FORMATS[suffix]
    if suffix == ".owl" and not _XML_START.match(text):  # ontology editors save Turtle under this name too
        syntax = "TURTLE"
    if syntax == "RDF_XML":
        text = _checked_xml(text, path)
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
    types: dict[str, dict[str, None]] = {}

    def facts() -> Iterator[tuple[str, str, str]]:
        for statement in parse(text, format, base_iri=_BASE):
            value, predicate = statement.object, statement.predicate.value
            if type(value) is NamedNode or type(value) is BlankNode:
                head, tail = name(statement.subject), name(value)
                if predicate == RDF_TYPE:
                    types.setdefault(tail, {})[head] = None
                yield head, predicate, tail
                continue
            skipped[LITERAL if type(value) is Literal else "statement as object"] += 1
            if predicate == RDFS_LABEL and type(value) is Literal and value.value.strip():
                head, label = name(statement.subject), (_language_rank(value.language), value.value.strip())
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
    return table, Descriptions(
        {head: label for head, (_, label) in labels.items()}, {kind: list(heads) for kind, heads in types.items()}
    )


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


def _checked_xml(text: bytes, path: Path) -> bytes:
    """Oxigraph accepts XML that is cut short, gives no lines and expands entities without limit; Expat goes first."""
    parser = expat.ParserCreate("utf-8")

    def check_entity(name: str, _: Any, value: str | None, *rest: Any) -> None:
        if value is None:
            raise InputError(f"the entity &{name}; points outside the file", path, parser.CurrentLineNumber)
        sizes[name] = len(value) + sum(sizes.get(inner, 0) for inner in re.findall(r"&([^;&]+);", value))
        if sizes[name] > streams.MAX_CELL_BYTES:
            cause = f"the entity &{name}; is longer than the limit of {streams.MAX_CELL_BYTES >> 20} MiB"
            raise InputError(cause, path, parser.CurrentLineNumber)

    sizes: dict[str, int] = {}
    parser.EntityDeclHandler = check_entity
    try:
        parser.ParseFile(io.BytesIO(text))
    except expat.ExpatError as error:
        raise InputError(f"not valid XML: {expat.ErrorString(error.code)}", path, error.lineno) from None
    return re.sub(rb"\A<\?xml[^>]*>", b"", text)  # the text is UTF-8 by now, whatever this declares
