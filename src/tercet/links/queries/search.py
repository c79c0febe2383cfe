"""Beam search from the anchors of a query to its answer, for many queries of one outline at once.

    step: value(t) = max over heads h of value(h) · atom(h, relation, t)
    and: a · b        or: a + b − a · b        not: 1 − a

This is CQD's search (Arakelyan et al. 2021), and with known facts at 1 and no beam it is QTO's (Bai et al. 2023).
Only the heads in the beam cost a row of scores. Known facts are followed from every head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from tercet.graph.arrays import run_starts
from tercet.links.queries.atoms import Atoms, CalibratedAtoms
from tercet.links.queries.options import BeamOptions
from tercet.links.queries.tree import And, Anything, Entity, Node, Not, Or, Step, children, proved
from tercet.links.run import Run
from tercet.links.scoring.scorer import Scorer

_PAPER_BEAM, _NARROWEST_BEAM, _BEAM_CELLS = 10, 32, 1 << 18
_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))
BY_KNOWN_FACT = -1


class Found(NamedTuple):
    """The (queries, entities) values of a node, and what was found for its children.

    At a step of a traced search, `heads` has the head that gave each value, or BY_KNOWN_FACT.
    """

    values: np.ndarray
    parts: tuple[Found, ...] = ()
    heads: np.ndarray | None = None


@dataclass(frozen=True)
class Search:
    atoms: Atoms
    beam: int
    traced: bool = False

    def __call__(self, nodes: Sequence[Node]) -> Found:
        parts = tuple(self(column) for column in zip(*map(children, nodes), strict=True))
        match nodes[0]:
            case Step():
                return self._step(parts[0], np.array([cast(Step, node).relation for node in nodes]))
            case Not():
                values = 1 - parts[0].values
            case And() | Or():
                values = parts[0].values
                for part in parts[1:]:
                    values = values * part.values if isinstance(nodes[0], And) else values + part.values * (1 - values)
            case leaf:
                values = np.full((len(nodes), self.atoms.scorer.known.entities), isinstance(leaf, Anything), np.float32)
                if isinstance(leaf, Entity):
                    values[np.arange(len(nodes)), [cast(Entity, node).id for node in nodes]] = 1
        return Found(values, parts)

    def scores(self, tree: Node, values: np.ndarray) -> np.ndarray:
        """From the root's (entities,) values: 1 for just those answers that the known facts prove."""
        return np.where(proved(tree, self.atoms.scorer.known), np.float32(1), values.clip(max=_BELOW_ONE))

    def _step(self, source: Found, relations: np.ndarray) -> Found:
        values = np.zeros_like(source.values)
        found = Found(values, (source,), np.full(values.shape, BY_KNOWN_FACT, np.int32) if self.traced else None)
        for relation in np.unique(relations).tolist():
            queries = np.flatnonzero(relations == relation)
            if self.atoms.trusts_known:
                self._follow_known(found, queries, relation)
            self._follow_predicted(found, queries, relation)
        return found

    def _follow_known(self, found: Found, queries: np.ndarray, relation: int) -> None:
        known = self.atoms.scorer.known
        heads, tails = known.answers(np.arange(known.entities), np.full(known.entities, relation))
        for query in queries:
            np.maximum.at(found.values[query], tails, found.parts[0].values[query][heads])

    def _follow_predicted(self, found: Found, queries: np.ndarray, relation: int) -> None:
        """Queries that have a head in common share its row."""
        sources, promise = found.parts[0].values, self.atoms.promise(relation)
        beams = [best_positions(sources[query] * promise, self.beam) for query in queries]
        heads = np.concatenate(beams)
        order = np.argsort(heads, kind="stable")
        starts = run_starts(heads[order])
        heads = heads[order][starts]
        askers = np.split(np.repeat(queries, list(map(len, beams)))[order], starts[1:])
        for numbers, rows in self.atoms.rows(heads, relation):
            for number, row in zip(numbers, rows, strict=True):
                for query in askers[number]:
                    offered, values = row * sources[query, heads[number]], found.values[query]
                    if found.heads is not None:
                        found.heads[query][offered > values] = heads[number]
                    np.maximum(values, offered, out=values)


def choose_search(run: Run, scorer: Scorer, options: BeamOptions, traced: bool = False) -> Search:
    if options.method == "paper":
        binary = run.embedding.members[0].settings.strategy in ("kvsall", "negative")
        return Search(Atoms(scorer, binary), options.beam or _PAPER_BEAM, traced)
    entities = len(scorer.graph.entities)
    beam = options.beam or min(max(_NARROWEST_BEAM, _BEAM_CELLS // entities), entities)
    return Search(CalibratedAtoms(scorer), beam, traced)


def best_positions(priorities: np.ndarray, count: int) -> np.ndarray:
    """The positions of up to so many of the highest that are above 0."""
    positive = np.flatnonzero(priorities > 0)
    if len(positive) <= count:
        return positive
    return positive[np.argpartition(priorities[positive], -count)[-count:]]
