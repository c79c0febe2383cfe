"""The facts, known and predicted, that gave an answer its score."""

from typing import NamedTuple

import numpy as np

from tercet.graph.index import FactIndex, reverse
from tercet.links.queries.search import BY_KNOWN_FACT, Found
from tercet.links.queries.tree import And, Node, Not, Or, Step, children, proved

_LEAST_OBJECTION = 0.01


class Link(NamedTuple):
    """A step as it was walked, along a directed relation. One that is `against` the answer lies in a negated part."""

    head: int
    relation: int
    tail: int
    score: float
    against: bool
    variable: str | None
    """The name of the head."""


def proofs(node: Node, known: FactIndex) -> Found:
    """What a search would find if it predicted nothing."""
    return Found(proved(node, known)[None].astype(np.float32), tuple(proofs(part, known) for part in children(node)))


def best_chain(node: Node, found: Found, entity: int, known: FactIndex, against: bool = False) -> list[Link]:
    """From the anchors to the entity, out of a traced search for one query. A union gives its best branch."""
    value, parts = found.values[0, entity], list(zip(children(node), found.parts, strict=True))
    match node:
        case Step(source, relation, variable):
            sources = found.parts[0].values[0]
            head = BY_KNOWN_FACT if found.heads is None else int(found.heads[0, entity])
            if head == BY_KNOWN_FACT:
                heads = known.answers(np.array([entity]), np.array([reverse(relation)]))[1]
                head = int(heads[sources[heads].argmax()])
            link = Link(head, relation, entity, float(value / sources[head]), against, variable)
            return [*best_chain(source, found.parts[0], head, known, against), link]
        case And():
            return [link for part in parts for link in best_chain(*part, entity, known, against)]
        case Or():
            return best_chain(*max(parts, key=lambda part: part[1].values[0, entity]), entity, known, against)
        case Not() if not against and 1 - value >= _LEAST_OBJECTION:
            return best_chain(*parts[0], entity, known, against=True)
    return []
