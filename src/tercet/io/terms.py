"""Names as RDF terms, and back."""

from typing import Any
from urllib.parse import quote, unquote

from pyoxigraph import BlankNode, NamedNode, RdfFormat, parse

from tercet.graph.names import NAME_PREFIX


def node(name: str) -> NamedNode | BlankNode:
    # Oxigraph builds a blank node whose label has a colon, but parsers, its own too, refuse it.
    if name.startswith("_:") and ":" not in name[2:]:
        try:
            return BlankNode(name[2:])
        except ValueError:
            pass
    return iri(name)


def iri(name: str) -> NamedNode:
    return NamedNode(name if is_iri(name) else NAME_PREFIX + quote(name, safe=""))


def is_iri(name: str) -> bool:
    try:
        NamedNode(name)
    except ValueError:
        return False
    return True


def name_of(term: Any) -> str:
    if type(term) is not NamedNode:
        return str(term)
    return unquote(term.value.removeprefix(NAME_PREFIX)) if term.value.startswith(NAME_PREFIX) else term.value


def read_terms(texts: list[str], base: str | None = None) -> list[Any]:
    """Each is one term as Turtle writes it. A wrong one raises SyntaxError."""
    statements = "".join(f"<a:> <a:> {text} .\n" for text in texts)
    return [statement.object for statement in parse(statements, RdfFormat.TURTLE, base_iri=base)]
