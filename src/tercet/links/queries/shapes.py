"""The 14 standard shapes of query (Ren and Leskovec 2020), and queries of them drawn from a graph's splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import run_starts
from tercet.graph.index import FactIndex, reverse
from tercet.graph.split import PARTS, Split
from tercet.links.queries.tree import And, Entity, Node, Not, Or, Step, outline, proved

_1P = Step(Entity(0), 0)
_2P = Step(_1P, 0)
POSITIVE: dict[str, Node] = {
    "1p": _1P,
    "2p": _2P,
    "3p": Step(_2P, 0),
    "2i": And((_1P, _1P)),
    "3i": And((_1P, _1P, _1P)),
    "ip": Step(And((_1P, _1P)), 0),
    "pi": And((_2P, _1P)),
    "2u": Or((_1P, _1P)),
    "up": Step(Or((_1P, _1P)), 0),
}
NEGATIVE: dict[str, Node] = {
    "2in": And((_1P, Not(_1P))),
    "3in": And((_1P, _1P, Not(_1P))),
    "inp": Step(And((_1P, Not(_1P))), 0),
    "pin": And((_2P, Not(_1P))),
    "pni": And((Not(_2P), _1P)),
}
SHAPES = POSITIVE | NEGATIVE

_MOST_HARD_ANSWERS = 100
_PATIENCE = 2000  # draws in a row that give nothing new, after which a shape counts as used up


class Case(NamedTuple):
    """A query with its `easy` answers, which the earlier splits prove, and its `hard` ones, which need this split."""

    shape: str
    tree: Node
    easy: np.ndarray
    hard: np.ndarray


def generate(split: Split, part: str, shapes: Sequence[str], count: int, seed: int) -> list[Case]:
    """Up to `count` distinct queries of each shape. Validation queries owe nothing to the test split."""
    parts = PARTS[: PARTS.index(part) + 1]
    earlier = FactIndex.of(split.graph, split.triples(*parts[:-1]))
    full = FactIndex.of(split.graph, split.triples(*parts))
    cases: list[Case] = []
    for shape in shapes:
        walker = _Walker(full, np.random.default_rng([seed, list(SHAPES).index(shape), len(parts)]))
        tried: set[Node] = set()
        wanted, failures = len(cases) + count, 0
        while len(cases) < wanted and failures < _PATIENCE:
            failures += 1
            if (tree := walker.draw(SHAPES[shape])) is None or tree in tried:
                continue
            tried.add(tree)
            easy, true = proved(tree, earlier), proved(tree, full)
            hard = np.flatnonzero(true & ~easy)
            # Where every entity is an answer, any model would rank first.
            if 0 < len(hard) <= _MOST_HARD_ANSWERS and not (easy | true).all():
                cases.append(Case(shape, tree, np.flatnonzero(easy), hard))
                failures = 0
    return cases


class _Walker:
    """Fills a shape by walking from a random entity back to the anchors, choosing a relation and then a neighbour."""

    def __init__(self, facts: FactIndex, rng: np.random.Generator) -> None:
        self._facts, self._rng, self._linked = facts, rng, np.flatnonzero(facts.degrees)

    def draw(self, shape: Node) -> Node | None:
        return self._fill(shape, self._pick(self._linked), None)

    def _fill(self, shape: Node, entity: int, onward: int | None) -> Node | None:
        """A tree that reaches the entity. So does a negated part, which therefore rules something out."""
        match shape:
            case Step(source):
                _, relations = self._facts.keys_at(slice(*self._facts.head_starts[entity : entity + 2]))
                choices = relations[run_starts(relations)]
                if not len(choices := choices[choices != onward]):  # no step is undone by the next
                    return None
                back = self._pick(choices)
                neighbour = self._pick(self._facts.answers(np.array([entity]), np.array([back]))[1])
                filled = self._fill(source, neighbour, reverse(back))
                return filled and Step(filled, reverse(back))
            case Not(part):
                filled = self._fill(part, entity, None)
                return filled and Not(filled)
            case And(parts) | Or(parts):
                limbs = [limb for part in parts if (limb := self._fill(part, entity, None))]
                distinct = {limb.part if isinstance(limb, Not) else limb for limb in limbs}
                # Like parts go in a fixed order, so that no query comes twice in different orders.
                kinds = [outline(limb) for limb in limbs]
                limbs.sort(key=lambda limb: (kinds.index(outline(limb)), repr(limb)))
                return type(shape)(tuple(limbs)) if len(distinct) == len(parts) else None
        return Entity(entity)

    def _pick(self, choices: np.ndarray) -> int:
        return int(choices[self._rng.integers(len(choices))])
