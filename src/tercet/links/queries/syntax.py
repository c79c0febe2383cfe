"""From the text of a query to its parts."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from typing import Any

from lark import Token, Tree

from tercet.errors import InputError
from tercet.graph.rdf import RDF
from tercet.links.lookup import Lookup
from tercet.links.queries.grammar import parse_tokens, refusal
from tercet.links.queries.patterns import HIDDEN, Clause, Constant, End, Group, Path, Query, Triple, Union, variables
from tercet.links.queries.store_process import NAME_FUNCTION
from tercet.links.queries.vocabulary import Vocabulary

_FIRST, _REST = (Path("link", f"<{RDF}{name}>") for name in ("first", "rest"))


def parse(text: str, lookup: Lookup) -> Query:
    return _Reader(text, lookup).query(parse_tokens(text))


class _Reader:
    def __init__(self, text: str, lookup: Lookup) -> None:
        self._text, self._is_rdf = text, lookup.graph.rdf is not None
        self._vocabulary, self._blanks = Vocabulary(lookup), count(1)
        self._meanings: dict[int | None, Any] = {}  # by position in the text

    def query(self, parsed: Tree) -> Query:
        *prologue, form = _trees(parsed)
        for declaration in prologue:
            tokens: list[Any] = declaration.children[1:]
            declare = self._vocabulary.declare_prefix if declaration.data == "prefix" else self._vocabulary.declare_base
            self._placed(tokens[0], declare, *tokens)
        self._resolve(form)
        parts = {str(part.data): part for part in _trees(form)}
        numbers = {name: int(str(parts[name].children[1])) for name in ("limit", "offset") if name in parts}
        template = parts.get("template", parts.get("group")) if form.data == "construct" else None
        group, order = self._solutions(form), parts.get("order")
        selected = _selected(form, group) if template is None else _mentions(template)
        heading = [part for part in _trees(form) if part.data in ("alias", "order")]
        calls = {token.type for part in heading for token in _tokens(part)}
        return Query(
            form=str(form.data),
            text=self._written([form]),
            unsliced=self._written(part for part in form.children if getattr(part, "data", "") not in numbers),
            where=self._written(parts[name] for name in ("group", "values") if name in parts),
            group=group,
            selected=tuple(selected),
            template="" if template is None else self._written([template]),
            order=None if order is None else self._clause("filter", order),
            limit=numbers.get("limit"),
            offset=numbers.get("offset", 0),
            aggregates="AGGREGATE" in calls or "grouping" in parts or "having" in parts,
            base=self._vocabulary.base,
            names_blank_node=any(each.text.startswith("_:") for each in self._meanings.values()),
            absent=self._vocabulary.absent,
            notes=_notes(form, [name for name in selected if name not in variables(group)]),
        )

    def _resolve(self, tree: Tree, in_template: bool = False) -> None:
        """Finds what each name and literal means in its place."""
        in_template, vocabulary = in_template or tree.data == "template", self._vocabulary
        for part in tree.children:
            if isinstance(part, Tree):
                self._resolve(part, in_template)
            elif tree.data == "function" and part.type in ("NAME", "PREFIXED"):
                self._meanings[part.start_pos] = Constant(str(self._placed(part, vocabulary.absolute, part)))
            elif part.type in ("NAME", "PREFIXED", "A", "LITERAL"):
                meaning = vocabulary.link if tree.data == "link" else vocabulary.term
                self._meanings[part.start_pos] = self._placed(part, meaning, part, in_template)

    def _placed(self, token: Token, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError as error:
            raise refusal(error.cause, self._text, token.start_pos or 0) from None

    def _written(self, parts: Iterable[Tree | Token]) -> str:
        words = []
        for part in parts:
            if isinstance(part, Token):
                words.append(self._meanings[part.start_pos].text if part.start_pos in self._meanings else str(part))
            elif part.data == "call" and self._written(part.children[:1]).upper() == "STR":
                argument = self._written(part.children[1:])
                words.append(f"STR {argument}" if self._is_rdf else f"STR ( <{NAME_FUNCTION}> {argument} )")
            else:
                words.append(self._written(part.children))
        return " ".join(words)

    def _solutions(self, form: Tree) -> Group:
        where = next((self._group(part) for part in _trees(form, "group")), ())
        later = [self._clause("table", part, _mentions(part)) for part in _trees(form, "values")]
        for alias in _trees(form, "alias"):
            clause = self._clause("bind", alias, [_alias(alias)])
            later.append(replace(clause, text=f"BIND {clause.text}"))
        return (Union((where,)), *later) if later else where

    def _group(self, group: Tree) -> Group:
        elements: list[Triple | Union | Clause] = []
        for part in _trees(group):
            if part.data == "statement":
                found: list[Triple] = []
                self._describe(self._node(part.children[0], found), part, found)
                elements += found
            elif part.data == "union":
                elements.append(Union(tuple(map(self._group, _trees(part)))))
            else:
                elements.append(self._other(part))
        return tuple(elements)

    def _other(self, part: Tree) -> Clause:
        last: Any = part.children[-1]
        match part.data:
            case "optional":
                group = self._group(last)
                return replace(self._clause("optional", part, variables(group)), group=group)
            case "filter":
                is_absence = len(part.children) == 2 and len(last.children) == 3
                return replace(
                    self._clause("filter", part), group=self._group(last.children[2]) if is_absence else None
                )
            case "minus":
                return self._clause("minus", part)
            case "bind":
                return self._clause("bind", part, [_alias(last)])
            case "select":
                clause = self._clause("table", part, _selected(part, self._solutions(part)))
                return replace(clause, text=f"{{ {clause.text} }}")
        return self._clause("table", part, _mentions(part))

    def _clause(self, kind: Any, part: Tree, binds: Iterable[str] = ()) -> Clause:
        return Clause(kind, self._written([part]), frozenset(_mentions(part)), tuple(binds))

    def _describe(self, head: End, holder: Tree, found: list[Triple]) -> None:
        for objects in _trees(holder, "objects"):
            verb, *nodes = objects.children
            path = verb[1:] if isinstance(verb, Token) else self._path(verb)
            for node in nodes[::2]:
                place = len(found)
                found.insert(place, Triple(head, path, self._node(node, found)))

    def _node(self, node: Tree | Token, found: list[Triple]) -> End:
        if isinstance(node, Token):
            if node.type == "BLANK":
                return f"{HIDDEN}b{node.encode().hex()}"
            return node[1:] if node.type == "VARIABLE" else self._meanings[node.start_pos]
        if node.data == "blank":
            self._describe(blank := f"{HIDDEN}{next(self._blanks)}", node, found)
            return blank
        rest: End = Constant(f"<{RDF}nil>")
        for member in node.children[-2:0:-1]:
            cell, first = f"{HIDDEN}{next(self._blanks)}", self._node(member, found)
            found += [Triple(cell, _FIRST, first), Triple(cell, _REST, rest)]
            rest = cell
        return rest

    def _path(self, path: Tree) -> Path:
        if path.data == "link":
            return self._meanings[_tokens(path)[0].start_pos]
        text = f"( {self._written([path])} )"
        if path.data == "excluded":
            return Path("!", text)
        parts = tuple(map(self._path, _trees(path)))
        if len(parts) == 1 and path.data not in ("inverse", "repeat"):
            return parts[0]
        operator: Any = next(str(sign) for sign in path.children if isinstance(sign, Token))
        return Path(operator, text, parts)


def _selected(form: Tree, group: Group) -> list[str]:
    if form.data != "select":
        return []
    if "*" in form.children:
        return variables(group)
    names = []
    for part in form.children:
        if isinstance(part, Token) and part.type == "VARIABLE":
            names.append(part[1:])
        elif isinstance(part, Tree) and part.data == "alias":
            names.append(_alias(part))
    return names


def _notes(form: Tree, unbound: list[str]) -> tuple[str, ...]:
    notes = []
    if unbound and not _trees(form, "grouping"):
        notes.append(f"no pattern binds {' or '.join(f'?{name}' for name in unbound)}")
    if any(form.find_data("graph")):
        notes.append("GRAPH matches nothing: a run has all its statements in the default graph")
    return tuple(notes)


def _alias(alias: Tree) -> str:
    return str(alias.children[-2])[1:]


def _trees(tree: Tree, rule: str | None = None) -> list[Tree]:
    return [part for part in tree.children if isinstance(part, Tree) and rule in (None, part.data)]


def _tokens(tree: Tree) -> list[Token]:
    return [token for part in tree.children for token in (_tokens(part) if isinstance(part, Tree) else [part])]


def _mentions(tree: Tree) -> list[str]:
    return list(dict.fromkeys(token[1:] for token in _tokens(tree) if token.type == "VARIABLE"))
