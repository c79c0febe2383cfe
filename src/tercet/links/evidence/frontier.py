"""A best-first search from each question's head: which facts a path network follows next."""

from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import run_starts, spread
from tercet.graph.index import forwards_if_undirected
from tercet.links.evidence.inquiry import Questions
from tercet.links.evidence.knowledge import Knowledge

_PRIORITY_STEP = 0.01  # so that rounding, which differs with the size of a block, does not break ties


class Hop(NamedTuple):
    """A state is an entity in one question's search: twice its cell, plus 1 if reached by a known answer's own fact.

    That sets the fact apart from the other paths to the answer. Facts of one relation from one state form a bundle.
    """

    senders: np.ndarray
    """For each bundle, its place among the states that the hop started from."""
    relations: np.ndarray
    """For each bundle."""
    bundles: np.ndarray
    """For each fact."""
    receivers: np.ndarray
    """For each fact, its place in `reached`."""
    reached: np.ndarray
    """Sorted and distinct states."""


class Frontier:
    def __init__(self, knowledge: Knowledge) -> None:
        self._known = knowledge.known
        self._relations = forwards_if_undirected(self._known.keys_at(slice(None))[1], knowledge.graph.undirected)
        self.log_degrees = np.log1p(self._known.degrees, dtype=np.float32)

    def starts(self, heads: np.ndarray) -> np.ndarray:
        return 2 * (np.arange(len(heads)) * self._known.entities + heads)

    def located(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state's question and entity."""
        return np.divmod(states // 2, self._known.entities)

    def hop(self, questions: Questions, states: np.ndarray, scores: np.ndarray, width: int) -> Hop:
        """From each question's best states, until they have `width` facts. A hub follows so many, evenly spaced."""
        known, (rows, entities) = self._known, self.located(states)
        counts = np.minimum(known.degrees[entities], width)
        order = np.lexsort((np.round((self.log_degrees[entities] / 2 - scores) / _PRIORITY_STEP), rows))
        before = np.cumsum(counts[order]) - counts[order]
        chosen = order[before - before[run_starts(rows)][rows] < width]

        owners, steps = spread(np.zeros_like(chosen), counts[chosen])
        senders = chosen[owners]
        rows, entities = rows[senders], entities[senders]
        facts = known.head_starts[entities] + steps * known.degrees[entities] // counts[senders]
        relations = self._relations[facts]
        is_answer = (entities == questions.heads[rows]) & (relations == questions.relations[rows])
        reached, receivers = np.unique(
            2 * (rows * known.entities + known.tails[facts]) + is_answer, return_inverse=True
        )
        firsts = run_starts(senders * known.directed_relations + relations)
        bundles = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(facts)))
        return Hop(senders[firsts], relations[firsts], bundles, receivers, reached)
