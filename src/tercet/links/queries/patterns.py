"""The parts of a query, with their names resolved. Each `text` is standard SPARQL that needs no prefix."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

HIDDEN = "_·"  # starts a variable that SPARQL allows and a user cannot write


class Constant(NamedTuple):
    text: str
    id: int | None = None
    """Of an entity, or in a path of a relation."""


End = str | Constant  # a variable's name, without its `?`


@dataclass(frozen=True)
class Path:
    """A `link` is one predicate, and `!` a set of predicates to avoid. The other operators have `parts`."""

    operator: Literal["link", "!", "^", "/", "|", "*", "+", "?"]
    text: str
    parts: tuple[Path, ...] = ()
    relation: int | None = None
    has_literals: bool = False


class Triple(NamedTuple):
    head: End
    path: Path | str
    tail: End

    @property
    def variables(self) -> list[str]:
        return [part for part in self if isinstance(part, str)]

    @property
    def text(self) -> str:
        return " ".join(f"?{part}" if isinstance(part, str) else part.text for part in self) + " ."


class Union(NamedTuple):
    """With one branch, just a group in braces."""

    branches: tuple[Group, ...]


@dataclass(frozen=True)
class Clause:
    """A `table` has solutions of its own: VALUES, a subquery or GRAPH. The other kinds act on their group's."""

    kind: Literal["filter", "optional", "minus", "bind", "table"]
    text: str
    mentions: frozenset[str]
    binds: tuple[str, ...] = ()
    group: Group | None = None
    """Of an OPTIONAL, or of a FILTER NOT EXISTS."""


Group = tuple[Triple | Union | Clause, ...]


@dataclass(frozen=True, kw_only=True)
class Query:
    form: str
    """select, ask, construct or describe."""
    text: str
    where: str
    """The whole group, with the VALUES that follow it."""
    group: Group
    """With those VALUES too, and a BIND for each selected expression."""
    selected: tuple[str, ...]
    """For CONSTRUCT, the variables of the template."""
    unsliced: str
    """The text without LIMIT and OFFSET."""
    template: str = ""
    order: Clause | None = None
    limit: int | None = None
    offset: int = 0
    aggregates: bool = False
    base: str | None = None
    names_blank_node: bool = False
    """As in <_:b1>, which SPARQL has no way to say."""
    absent: dict[str, str] = field(default_factory=dict)
    """Each IRI that is in no fact -> a note to give if it is in no other statement either."""
    notes: tuple[str, ...] = ()


def is_hidden(variable: str) -> bool:
    """Whether it is a blank node or a stop within a path."""
    return variable.startswith(HIDDEN)


def variables(group: Group) -> list[str]:
    """The named variables that a solution may bind, in order of appearance."""
    found: list[str] = []
    for element in group:
        if isinstance(element, Union):
            found += [name for branch in element.branches for name in variables(branch)]
        else:
            found += element.variables if isinstance(element, Triple) else element.binds
    return [name for name in dict.fromkeys(found) if not is_hidden(name)]
