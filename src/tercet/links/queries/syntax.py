"""From the text of a query to its patterns, with names as ids. What lies outside the subset is refused by name."""

import re
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from tercet.errors import InputError
from tercet.graph.index import directed_id, is_backwards, reverse
from tercet.graph.names import Names
from tercet.links.lookup import Lookup

MAX_CHARACTERS, MAX_STEPS, MAX_DEPTH = 20_000, 64, 16

_GRAMMAR = r"""
    start: prefix* _SELECT _DISTINCT? VARIABLE _WHERE? group (_LIMIT INTEGER)?
    prefix: _PREFIX PREFIXED NAME
    group: "{" triples? ((union | absent) "."? triples?)* "}"
    union: group (_UNION group)*
    absent: FILTER _NOT _EXISTS group
    triples: statement ("." statement)* "."?
    statement: _term objects (";" objects?)*
    objects: path _term ("," _term)*
    path: _link ("/" _link)*
    _link: _primary | inverse
    inverse: "^" _primary
    _primary: NAME | PREFIXED | A | "(" path ")"
    _term: VARIABLE | NAME | PREFIXED

    VARIABLE: /[?$]\w+/
    NAME: /<(\\[^\n]|[^>\\\n])*>/
    PREFIXED.2: /([^\W\d_]([\w.-]*[\w-])?)?:((\\[^\w\s]|[\w:%-]|\.+(?=[\w:%\\-]))*)/
    INTEGER: /[0-9]{1,18}\b/
    A: /a\b/
    FILTER: /filter\b/i
    _DISTINCT: /distinct\b/i
    _EXISTS: /exists\b/i
    _LIMIT: /limit\b/i
    _NOT: /not\b/i
    _PREFIX: /prefix\b/i
    _SELECT: /select\b/i
    _UNION: /union\b/i
    _WHERE: /where\b/i
    %ignore /\s+|#[^\n]*/
"""
_RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_SPOKEN = {
    "VARIABLE": "a ?variable",
    "NAME": "a <name>",
    "PREFIXED": "a prefix:name",
    "INTEGER": "a whole number",
    "$END": "the end",
}
_KEYWORDS = (
    r"ASK|BASE|BIND|CONSTRUCT|DESCRIBE|FROM|GRAPH|GROUP\s+BY|HAVING|MINUS|OFFSET|OPTIONAL|ORDER\s+BY|REDUCED|SERVICE"
    "|VALUES|INSERT|DELETE|LOAD|CLEAR|DROP|CREATE|ADD|MOVE|COPY|WITH"
)
# (the place, mostly as a token that the parser would have taken; what stands there; its name in SPARQL)
_OUTSIDE = (
    ("_NOT", r"\S", "a FILTER other than FILTER NOT EXISTS"),
    ("selection", r"\*", "SELECT *"),
    ("selection", r"\(\s*(?:COUNT|SUM|MIN|MAX|AVG|SAMPLE|GROUP_CONCAT)\b", "an aggregate such as COUNT"),
    ("selection", r"\(", "an expression in SELECT"),
    ("_WHERE", r"[?$(]", "selecting more than one variable (the others are shown with each answer anyway)"),
    ("RBRACE", r"SELECT\b", "a subquery"),
    ("A", r"[?$]\w", "a variable in place of a relation"),
    ("A", r"!", "a negated path (!)"),
    ("SLASH", r"\|", "a path with alternatives (|), which UNION can express,"),
    ("SLASH", r"[*+]|\?(?!\w)|\{\s*[\d,]", "a repeated or optional path (*, + or ?)"),
    ("VARIABLE", r"""["']|[-+]?\d|(?:true|false)\b""", "a literal (a name goes in <angle brackets>)"),
    ("VARIABLE", r"\[|_:", "a blank node"),
    ("VARIABLE", r"\(", "a collection"),
)
_SHOWN = 30


@dataclass(frozen=True)
class Pattern:
    """Each end is a variable's name or an entity's id. `at` is a position in the text."""

    head: str | int
    relation: int
    tail: str | int
    at: int = field(compare=False)


@dataclass(frozen=True)
class Union:
    branches: tuple[Group, ...]
    at: int = field(compare=False)


@dataclass(frozen=True)
class Absent:
    group: Group
    at: int = field(compare=False)


Group = tuple[Pattern | Union | Absent, ...]


@dataclass(frozen=True)
class Query:
    text: str
    selected: str
    at: int
    group: Group
    limit: int | None


def parse(text: str, lookup: Lookup) -> Query:
    if not isinstance(text, str):
        raise InputError(f"a query must be text, got a {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the query is longer than the limit of {MAX_CHARACTERS:,} characters")
    parser = _parser().parse_interactive(text)
    try:
        parsed = parser.resume_parse()
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        at = len(text.rstrip()) if ended else error.pos_in_stream or 0
        raise refusal(_complaint(text[at:], parser.accepts()), text, at) from None
    return _Reader(text, lookup).query(parsed)


def refusal(cause: str, text: str, at: int) -> InputError:
    """An error that points at a position: by line and column, and by quoting the text from there."""
    start, ahead = text.rfind("\n", 0, at) + 1, text[at:].partition("\n")[0].rstrip()
    quote = f"`{ahead[:_SHOWN]}{'...' * (len(ahead) > _SHOWN)}`" if ahead else "the end"
    return InputError(f"column {at - start + 1}, at {quote}: {cause}", line=text.count("\n", 0, at) + 1)


def is_hidden(variable: str) -> bool:
    """Whether it is a stop within a path, which the user did not name."""
    return variable.startswith("/")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", propagate_positions=True, maybe_placeholders=False)


def _complaint(rest: str, expected: set[str]) -> str:
    places = {"selection"} if expected - {"_DISTINCT"} == {"VARIABLE"} else expected
    features = [name for place, sign, name in _OUTSIDE if place in places and re.match(sign, rest, re.IGNORECASE)]
    if keyword := re.match(rf"({_KEYWORDS})\b", rest, re.IGNORECASE):
        features = [" ".join(keyword[0].upper().split())]
    if features:
        return f"{features[0]} is outside the supported subset of SPARQL"
    if "NAME" in expected and rest.startswith("<"):
        return "syntax error: this <name> is not closed"
    signs = {
        terminal.name: terminal.pattern.value for terminal in _parser().terminals if terminal.pattern.type == "str"
    }
    words = sorted(
        f"`{signs[token]}`" if token in signs else _SPOKEN.get(token, token.lstrip("_"))
        for token in expected - {"A", *(["PREFIXED"] if "NAME" in expected else [])}
    )
    return f"syntax error: expected {' or '.join(words)}"


class _Reader:
    def __init__(self, text: str, lookup: Lookup) -> None:
        self._text, self._lookup = text, lookup
        self._prefixes: dict[str, str] = {}
        self._steps, self._stops = count(1), count(1)

    def query(self, parsed: Tree) -> Query:
        parts: list = list(parsed.children)
        while isinstance(parts[0], Tree):
            label, name = parts.pop(0).children
            prefix, _, local = label.partition(":")
            if local:
                raise refusal("syntax error: a prefix ends with its colon", self._text, label.start_pos)
            self._prefixes[prefix] = self._spelled(name)
        selected, group, *limit = parts
        return Query(
            self._text, selected[1:], selected.start_pos, self._group(group, 1), int(*limit) if limit else None
        )

    def _group(self, group: Tree, depth: int) -> Group:
        self._check_depth(group, depth)
        elements: list[Pattern | Union | Absent] = []
        parts: list = group.children
        for part in parts:
            if part.data == "union":
                branches = tuple(self._group(branch, depth + 1) for branch in part.children)
                elements.append(Union(branches, part.meta.start_pos))
            elif part.data == "absent":
                elements.append(Absent(self._group(part.children[1], depth + 1), part.meta.start_pos))
            else:
                for statement in part.children:
                    elements += self._statement(statement)
        if not elements:
            raise refusal("the group is empty", self._text, group.meta.start_pos)
        return tuple(elements)

    def _statement(self, statement: Tree) -> list[Pattern]:
        parts: list = statement.children
        head, patterns, at = self._term(parts[0]), [], statement.meta.start_pos
        for path, *ends in (objects.children for objects in parts[1:]):
            for end in ends:
                relations = self._path(path, 1)
                stops = [head, *(f"/{next(self._stops)}" for _ in relations[1:]), self._term(end)]
                for start, relation, stop in zip(stops, relations, stops[1:], strict=False):
                    # Always forwards, so that the same pattern written both ways is seen to be the same.
                    first, last = (stop, start) if is_backwards(relation) else (start, stop)
                    patterns.append(Pattern(first, relation & ~1, last, at))
        return patterns

    def _path(self, path: Tree | Token, depth: int) -> list[int]:
        """Its directed relations, in order."""
        if isinstance(path, Token):
            if next(self._steps) > MAX_STEPS:
                raise refusal(
                    f"the query has more steps than the limit of {MAX_STEPS}", self._text, path.start_pos or 0
                )
            return [directed_id(self._id(path, self._lookup.relations))]
        self._check_depth(path, depth)
        relations = [relation for link in path.children for relation in self._path(link, depth + 1)]
        return [reverse(relation) for relation in relations[::-1]] if path.data == "inverse" else relations

    def _term(self, token: Token) -> str | int:
        return token[1:] if token.type == "VARIABLE" else self._id(token, self._lookup.entities)

    def _id(self, token: Token, names: Names) -> int:
        name = self._spelled(token)
        try:
            return names.id(name)
        except InputError as error:
            raise refusal(error.cause, self._text, token.start_pos or 0) from None

    def _spelled(self, token: Token) -> str:
        if token.type == "A":
            return _RDF_TYPE
        if token.type == "NAME":
            return re.sub(r"\\([>\\])", r"\1", token[1:-1])
        prefix, _, local = token.partition(":")
        if prefix not in self._prefixes:
            cause = f"the prefix {prefix}: is not declared; declare it with PREFIX, or write <{token}>"
            raise refusal(cause, self._text, token.start_pos or 0)
        return self._prefixes[prefix] + re.sub(r"\\(.)", r"\1", local)

    def _check_depth(self, part: Tree, depth: int) -> None:
        if depth > MAX_DEPTH:
            cause = f"the query is nested deeper than the limit of {MAX_DEPTH}"
            raise refusal(cause, self._text, part.meta.start_pos)
