"""A query as a tree whose root is the answer. Each node stands for a set of entities."""

from dataclasses import dataclass

import numpy as np

from tercet.graph.index import FactIndex


@dataclass(frozen=True)
class Entity:
    id: int


@dataclass(frozen=True)
class Anything:
    """A variable that nothing else constrains."""


@dataclass(frozen=True)
class Step:
    """The tails of a directed relation whose heads are in `source`. `variable` is the user's name for such a head."""

    source: Node
    relation: int
    variable: str | None = None


@dataclass(frozen=True)
class And:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Or:
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Not:
    part: Node


Node = Entity | Anything | Step | And | Or | Not


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Step(child) | Not(child):
            return (child,)
        case And(parts) | Or(parts):
            return parts
    return ()


def outline(node: Node) -> str:
    """The tree without its ids. Trees of one outline can be searched together."""
    return f"{type(node).__name__}({','.join(map(outline, children(node)))})"


def proved(node: Node, facts: FactIndex) -> np.ndarray:
    """(entities,): the exact answers, if the facts are all that is true."""
    match node:
        case And(parts):
            return np.logical_and.reduce([proved(part, facts) for part in parts])
        case Or(parts):
            return np.logical_or.reduce([proved(part, facts) for part in parts])
        case Not(part):
            return ~proved(part, facts)
    members = np.full(facts.entities, isinstance(node, Anything))
    if isinstance(node, Entity):
        members[node.id] = True
    elif isinstance(node, Step):
        heads = np.flatnonzero(proved(node.source, facts))
        members[facts.answers(heads, np.full(len(heads), node.relation))[1]] = True
    return members
