"""Rules of the form "a chain of relations from h to t implies r(h, t)", and the walk that follows them."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import run_starts, spread
from tercet.graph.index import FactIndex

MAX_WAYS = 2000
"""A walk stops where the product of its steps' fan-outs passes this, which bounds a rule's paths from one head."""
_UNSEEN_PAIRS = 5  # keeps a rule that has joined few pairs from looking certain


@dataclass(frozen=True)
class Rules:
    """Parallel arrays, grouped by directed relation. `bodies` is (rules, steps), padded with −1.

    Of the (head, tail) `pairs` that a body joins, `support` are facts of the relation.
    """

    relations: np.ndarray
    bodies: np.ndarray
    support: np.ndarray
    pairs: np.ndarray

    def __len__(self) -> int:
        return len(self.relations)

    def __getitem__(self, chosen: np.ndarray | slice) -> Rules:
        return Rules(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @staticmethod
    def joined(parts: list[Rules]) -> Rules:
        return Rules(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rules)))

    @property
    def confidence(self) -> np.ndarray:
        return (self.support / (self.pairs + _UNSEEN_PAIRS)).astype(np.float32)


class Paths(NamedTuple):
    """Paths of one length. Path i takes branch `branches[i]` to `ends[i]`; the other arrays are by branch."""

    branches: np.ndarray
    ends: np.ndarray
    questions: np.ndarray
    rules: np.ndarray
    trail: list[np.ndarray]  # the entities before the end, the head first


class RuleTree:
    """Bodies merged by common prefix, so that a shared first step is taken once. Node r is relation r's root."""

    def __init__(self, relations: np.ndarray, bodies: np.ndarray, directed_relations: int) -> None:
        nodes, count = relations.astype(np.int64), directed_relations
        parents, steps = [np.full(count, -1)], [np.full(count, -1)]
        for column in bodies.T:
            going = column >= 0
            edges, children = np.unique(nodes[going] * directed_relations + column[going], return_inverse=True)
            parents.append(edges // directed_relations)
            steps.append(edges % directed_relations)
            nodes[going] = count + children
            count += len(edges)
        self._step = np.concatenate(steps)
        self._first_child = np.searchsorted(np.concatenate(parents), np.arange(count + 1))
        self._children = np.diff(self._first_child)
        self._rule = np.full(count, -1)
        self._rule[nodes] = np.arange(len(nodes))

    def walk(self, facts: FactIndex, heads: np.ndarray, relations: np.ndarray) -> Iterator[Paths]:
        """Every path from each head along a body of its relation: sparse products, with the paths kept apart.

        No path visits an entity twice, so none that ends at t can have used a fact between the head and t on the way.
        """
        questions, nodes, ways = np.arange(len(heads)), relations, np.ones(len(heads), np.int64)
        trail = [heads.astype(np.int32)]
        while len(nodes):
            parents, nodes = spread(self._first_child[nodes], self._children[nodes])
            starts, counts = facts.spans(trail[-1][parents], self._step[nodes])
            ways = ways[parents] * counts
            alive = np.flatnonzero((counts > 0) & (ways <= MAX_WAYS))
            parents, nodes, ways, starts, counts = (array[alive] for array in (parents, nodes, ways, starts, counts))
            questions, trail = questions[parents], [entities[parents] for entities in trail]

            rules = self._rule[nodes]
            yield Paths(*_advance(facts, starts, counts * (rules >= 0), trail), questions, rules, trail)
            branches, ends = _advance(facts, starts, counts * (self._children[nodes] > 0), trail)
            questions, nodes, ways = questions[branches], nodes[branches], ways[branches]
            trail = [*(entities[branches] for entities in trail), ends]


def _advance(
    facts: FactIndex, starts: np.ndarray, counts: np.ndarray, trail: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    branches, positions = spread(starts, counts)
    ends = facts.tails[positions]
    fresh = np.logical_and.reduce([entities[branches] != ends for entities in trail])
    return branches[fresh], ends[fresh]


class Hits(NamedTuple):
    """Each distinct (question, entity, rule) that a path joins, in that order, and by how many paths."""

    questions: np.ndarray
    entities: np.ndarray
    rules: np.ndarray
    paths: np.ndarray


def find_hits(tree: RuleTree, rules: int, facts: FactIndex, heads: np.ndarray, relations: np.ndarray) -> Hits:
    rule_bits, entity_bits = rules.bit_length(), facts.entities.bit_length()
    codes = [np.empty(0, np.int64)]
    for paths in tree.walk(facts, heads, relations):
        branch_codes = (paths.questions << (entity_bits + rule_bits)) | paths.rules
        codes.append(branch_codes[paths.branches] | (paths.ends.astype(np.int64) << rule_bits))
    ordered = np.concatenate(codes)
    ordered.sort()
    firsts = run_starts(ordered)
    distinct = ordered[firsts]
    cells = distinct >> rule_bits
    return Hits(
        cells >> entity_bits,
        cells & ((1 << entity_bits) - 1),
        distinct & ((1 << rule_bits) - 1),
        np.diff(firsts, append=len(ordered)),
    )
