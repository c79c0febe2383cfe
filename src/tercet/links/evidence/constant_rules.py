"""Mining rules with a constant, as in AnyBURL (Meilicke et al. 2019):

    r(X, c) ⇐ s(X, anything)        r(X, c) ⇐ s(X, d)

They are counted from the facts at hand, one relation at a time and when it is first asked about. So a fact that is held
out is in none of their counts, and a run saves nothing for them.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from tercet.graph.arrays import run_starts, spread
from tercet.graph.index import base_relation, is_backwards, reverse
from tercet.links.evidence.knowledge import Knowledge

ANYTHING = -1
LEAST_SUPPORT, LEAST_CONFIDENCE, RULES_PER_CONSTANT = 3, 0.05, 16
_UNSEEN_FAILURES = 3  # added to each rule's cases, so that three of three is no certainty
_WORK = 500_000  # conditions counted for one relation, its commonest constants first: a few milliseconds


class ConstantRules(NamedTuple):
    """Of one directed relation, ordered by constant and then from the most confident down."""

    constants: np.ndarray
    conditions: np.ndarray
    support: np.ndarray
    cases: np.ndarray
    """How many entities meet the condition."""
    by_condition: np.ndarray
    """The rules' numbers, ordered by condition."""

    def confidence(self, rules: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """For one conclusion of each of these rules. A known one leaves the rule's support, which may void it: 0."""
        return _confidence(self.support[rules] - is_known, self.cases[rules])


class Conditions:
    """The bodies of rules: an entity has a directed relation to a certain entity, or to ANYTHING."""

    def __init__(self, knowledge: Knowledge) -> None:
        known = knowledge.known
        heads, relations = known.keys_at(slice(None))
        is_repeat = is_backwards(relations).astype(bool) & np.isin(base_relation(relations), knowledge.graph.undirected)
        usable = ~is_repeat & (heads != known.tails)
        heads, relations, tails = heads[usable], relations[usable], known.tails[usable]
        # The entities that meet (relation, tail) are one span of the index, whose start so names the condition.
        starts, sizes = known.spans(tails, reverse(relations))
        common = np.flatnonzero(sizes >= LEAST_SUPPORT)
        example = np.full(len(known), -1)
        example[starts[common]] = common
        numbers, examples = np.cumsum(example >= 0) - 1, example[example >= 0]
        roles = run_starts(heads * known.directed_relations + relations)
        self.relations = np.append(relations[examples], np.arange(known.directed_relations))
        self.tails = np.append(tails[examples], np.full(known.directed_relations, ANYTHING))
        rows = np.append(heads[common], heads[roles])
        columns = np.append(numbers[starts[common]], len(examples) + relations[roles])
        shape = known.entities, len(self.relations)
        self._of_entity = scipy.sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape)
        self._entities = scipy.sparse.csr_array(self._of_entity.T)
        self._cases = np.diff(self._entities.indptr)
        self._work = self._entities @ np.diff(self._of_entity.indptr).astype(np.int64)
        self._mined: dict[int, ConstantRules] = {}

    def rules(self, relation: int) -> ConstantRules:
        if relation not in self._mined:
            self._mined[relation] = self._mine(relation)
        return self._mined[relation]

    def rules_met_by(self, rules: ConstantRules, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each rule whose condition one of the entities meets: that entity's place, and the rule's number."""
        owners, conditions = _entries(self._of_entity, entities)
        uses, places = _matches(rules.conditions[rules.by_condition], conditions)
        return owners[uses], rules.by_condition[places]

    def concluding(self, rules: ConstantRules, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each way to conclude one of the constants: its place, the rule's number, and the entity that it is said of."""
        owners, numbers = _matches(rules.constants, constants)
        uses, entities = _entries(self._entities, rules.conditions[numbers])
        return owners[uses], numbers[uses], entities

    def _mine(self, relation: int) -> ConstantRules:
        conclusions = np.flatnonzero((self.relations == relation) & (self.tails != ANYTHING))
        conclusions = conclusions[np.argsort(-self._cases[conclusions], kind="stable")]
        conclusions = conclusions[np.cumsum(self._work[conclusions]) - self._work[conclusions] < _WORK]
        together = (self._entities[conclusions] @ self._of_entity).tocoo()
        enough = together.data >= LEAST_SUPPORT
        constants = self.tails[conclusions[together.row[enough]]]
        conditions, support = together.col[enough], together.data[enough]
        confidence = _confidence(support, self._cases[conditions])
        steps, tails = self.relations[conditions], self.tails[conditions]
        is_circular = (steps == relation) & ((tails == constants) | (tails == ANYTHING))
        kept = np.flatnonzero((confidence > 0) & ~is_circular)
        kept = kept[np.lexsort((conditions[kept], -confidence[kept], constants[kept]))]
        kept = kept[np.arange(len(kept)) - np.searchsorted(constants[kept], constants[kept]) < RULES_PER_CONSTANT]
        conditions = conditions[kept]
        return ConstantRules(
            constants[kept], conditions, support[kept], self._cases[conditions], np.argsort(conditions, kind="stable")
        )


def _confidence(support: np.ndarray, cases: np.ndarray) -> np.ndarray:
    confidence = support / (cases + _UNSEEN_FAILURES)
    return (confidence * ((support >= LEAST_SUPPORT) & (confidence >= LEAST_CONFIDENCE))).astype(np.float32)


def _entries(matrix: scipy.sparse.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    owners, places = spread(matrix.indptr[rows], matrix.indptr[rows + 1] - matrix.indptr[rows])
    return owners, matrix.indices[places]


def _matches(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.searchsorted(ordered, values)
    return spread(starts, np.searchsorted(ordered, values, side="right") - starts)
