"""Mining rules with a constant, as in AnyBURL (Meilicke et al. 2019):

    r(X, c) ⇐ s(X, anything)        r(X, c) ⇐ s(X, d)

A third kind says what X lacks, too, which tells a singer from a band: r(X, c) ⇐ X has just these other relations.

They are counted from the facts at hand, one relation at a time and when it is first asked about. So a fact that is held
out is in none of their counts, and a run saves nothing for them.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from tercet.graph.arrays import find, run_starts, spread
from tercet.graph.index import base_relation, is_backwards, reverse
from tercet.graph.sorts import set_marks
from tercet.links.evidence.knowledge import Knowledge

ANYTHING = -1
LEAST_SUPPORT, LEAST_CONFIDENCE, RULES_PER_CONSTANT = 3, 0.05, 16
_UNSEEN_FAILURES = 3  # added to each rule's cases, so that three of three is no certainty
_WORK = 200_000  # conditions counted for one relation, its commonest constants first: a few milliseconds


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
    """The bodies of rules: an entity has a directed relation to a certain entity, or to ANYTHING.

    Or it has a profile, which is the whole set of its directed relations. Then `relations` has `all_relations`.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        known = knowledge.known
        self.all_relations = known.directed_relations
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
        self._marks, sums = set_marks(self.all_relations), np.zeros(known.entities, np.int64)
        np.add.at(sums, heads[roles], self._marks[relations[roles]])
        self._profiles, profile_of = np.unique(sums, return_inverse=True)
        self._first_profile = len(examples) + self.all_relations
        unnamed = np.arange(self.all_relations + len(self._profiles)).clip(max=self.all_relations)
        self.relations = np.append(relations[examples], unnamed)
        self.tails = np.append(tails[examples], np.full(len(unnamed), ANYTHING))
        rows = np.concatenate([heads[common], heads[roles], np.arange(known.entities)])
        columns = np.concatenate(
            [numbers[starts[common]], len(examples) + relations[roles], self._first_profile + profile_of]
        )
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
        """Each way to conclude one of the constants: its place, the rule's number, and of which entity."""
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
        is_kept = (confidence > 0) & ~is_circular
        # A rule that names an entity must beat the same rule with ANYTHING, which it would otherwise crowd out.
        general = np.zeros((len(conclusions), self.all_relations + 1), np.float32)
        is_general, places = is_kept & (tails == ANYTHING), together.row[enough]
        general[places[is_general], steps[is_general]] = confidence[is_general]
        kept = np.flatnonzero(is_general | is_kept & (confidence > general[places, steps]))
        kept = kept[np.lexsort((conditions[kept], -confidence[kept], constants[kept]))]
        kept = kept[np.arange(len(kept)) - np.searchsorted(constants[kept], constants[kept]) < RULES_PER_CONSTANT]
        counted = conditions[kept]
        rules, conditions = self._with_profiles_lacking(relation, counted)
        kept, cases = kept[rules], self._cases[counted[rules]]
        return ConstantRules(constants[kept], conditions, support[kept], cases, np.argsort(conditions, kind="stable"))

    def _with_profiles_lacking(self, relation: int, conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rules' numbers and conditions. A rule about a profile gets a twin, for that profile less `relation`."""
        twinned = np.flatnonzero(conditions >= self._first_profile)
        twins = find(self._profiles, self._profiles[conditions[twinned] - self._first_profile] - self._marks[relation])
        rules = np.append(np.arange(len(conditions)), twinned[twins >= 0])
        order = np.argsort(rules, kind="stable")
        return rules[order], np.append(conditions, self._first_profile + twins[twins >= 0])[order]


def _confidence(support: np.ndarray, cases: np.ndarray) -> np.ndarray:
    confidence = support / (cases + _UNSEEN_FAILURES)
    return (confidence * ((support >= LEAST_SUPPORT) & (confidence >= LEAST_CONFIDENCE))).astype(np.float32)


def _entries(matrix: scipy.sparse.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    owners, places = spread(matrix.indptr[rows], matrix.indptr[rows + 1] - matrix.indptr[rows])
    return owners, matrix.indices[places]


def _matches(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.searchsorted(ordered, values)
    return spread(starts, np.searchsorted(ordered, values, side="right") - starts)
