"""What the names and literals in a query stand for."""

import re
from functools import cached_property

from lark import Token
from pyoxigraph import Literal, NamedNode

from tercet.errors import InputError
from tercet.graph.names import Names
from tercet.graph.rdf import RDF, RDF_TYPE, XSD
from tercet.io.terms import iri, is_iri, node, read_terms
from tercet.links.lookup import Lookup
from tercet.links.queries.descriptions import described_predicates
from tercet.links.queries.patterns import Constant, Path

_DATATYPES = (XSD, f"{RDF}langString")
_ABSENT_NOTED = 5  # finding the nearest spellings takes a pass over all names


class Vocabulary:
    """Of one query. Its errors have no position."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup, self._graph = lookup, lookup.graph
        self._prefixes = lookup.graph.prefixes
        self.base: str | None = None
        self.absent: dict[str, str] = {}

    def declare_prefix(self, label: Token, namespace: Token) -> None:
        prefix, _, local = label.partition(":")
        if local:
            raise InputError("syntax error: a prefix ends with its colon")
        self._prefixes[prefix] = self._spelled(namespace)

    def declare_base(self, base: Token) -> None:
        self.base = self._spelled(base)
        if not is_iri(self.base):
            raise InputError("BASE must be an absolute IRI")

    def term(self, token: Token, may_be_new: bool) -> Constant:
        """In a template, a name may be new to the graph."""
        if token.type == "LITERAL":
            return Constant(self._literal(token))
        name, entities = self._spelled(token), self._lookup.entities
        if entities.matches(name):
            id = entities.id(name)
            return Constant(str(node(entities.names[id])), id)
        if self._other_terms.matches(name):
            return Constant(str(iri(self._other_terms.names[self._other_terms.id(name)])))
        return Constant(self._unknown(name, entities, may_be_new or name.startswith(_DATATYPES)))

    def link(self, token: Token, may_be_new: bool) -> Path:
        name, relations, others = self._spelled(token), self._lookup.relations, self._other_predicates
        if relations.matches(name):
            id = relations.id(name)
            name = relations.names[id]
            return Path("link", str(iri(name)), relation=id, has_literals=name in others.names)
        if others.matches(name):
            return Path("link", str(iri(others.names[others.id(name)])), has_literals=True)
        predicates = Names.within(self._graph, [*dict.fromkeys(relations.names + others.names)], "relation")
        return Path("link", self._unknown(name, predicates, may_be_new))

    def absolute(self, token: str) -> NamedNode:
        """The IRI of a function or a datatype."""
        if not is_iri(name := self._spelled(token)):
            raise InputError(f"{name!r} is not an absolute IRI")
        return NamedNode(name)

    def _unknown(self, name: str, names: Names, may_be_new: bool) -> str:
        text, may_be_absent = str(iri(name)), self._graph.rdf is not None and is_iri(name)
        if may_be_new and (is_iri(name) or self._graph.rdf is None):
            return text
        if may_be_absent and (text in self.absent or len(self.absent) >= _ABSENT_NOTED):
            return text
        try:
            names.id(name)
        except InputError as error:
            if not may_be_absent:
                raise
            self.absent[text] = f"nothing matches the {error.cause}"
        return text

    def _literal(self, token: str) -> str:
        if token[0] not in "\"'":
            return token.lower() if token.isalpha() else str(token)
        quote = token[:3] if token[:3] == token[0] * 3 else token[0]
        string = re.match(rf"(?s){quote}(\\.|[^\\])*?{quote}", token)
        assert string is not None
        suffix = token[string.end() :].strip()
        try:
            value = read_terms([string[0]])[0].value
            if suffix.startswith("^^"):
                return str(Literal(value, datatype=self.absolute(suffix[2:].strip())))
            return str(Literal(value, language=suffix[1:] or None))
        except InputError:
            raise
        except (SyntaxError, ValueError) as error:
            raise InputError(f"not a valid literal: {str(error).rpartition(': ')[2]}") from None

    def _spelled(self, token: str) -> str:
        if token == "a":
            return RDF_TYPE
        if token.startswith("<"):
            return self._resolved(re.sub(r"\\([>\\])", r"\1", token[1:-1]))
        prefix, _, local = token.partition(":")
        if prefix not in self._prefixes:
            raise InputError(f"the prefix {prefix}: is not declared; declare it with PREFIX, or write <{token}>")
        return self._prefixes[prefix] + re.sub(r"\\(.)", r"\1", local)

    def _resolved(self, name: str) -> str:
        """Against BASE, and with its escapes read, if it is an IRI."""
        if ">" in name or not (self.base or (self._graph.rdf and "\\" in name)):
            return name
        try:
            return read_terms([f"<{name}>"], self.base)[0].value
        except SyntaxError:
            return name

    @cached_property
    def _other_predicates(self) -> Names:
        stated = self._graph.rdf.literal_predicates if self._graph.rdf else ()
        return Names.within(self._graph, [*stated, *described_predicates(self._graph)], "relation")

    @cached_property
    def _other_terms(self) -> Names:
        names = [*self._graph.types, *self._graph.relations, *self._other_predicates.names]
        return Names.within(self._graph, list(dict.fromkeys(names)), "term")
