"""Which new triples contradict a graph's ontology, and which already follow from it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from tercet.graph.arrays import find
from tercet.graph.graph import Graph
from tercet.graph.index import FactIndex, base_relation, is_backwards, reverse
from tercet.graph.ontology import DISJOINT, DOMAIN, EQUIVALENT, RANGE, SUBCLASS, Ontology, column
from tercet.graph.rdf import RDF_TYPE


class _Pairs(NamedTuple):
    """The (head, tail) whose rows share a column. Two large disjoint classes make too many pairs to list."""

    of_head: csr_array
    of_tail: csr_array

    def turned(self) -> _Pairs:
        return _Pairs(self.of_tail, self.of_head)

    def contain(self, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return self.of_head[heads].multiply(self.of_tail[tails]).sum(1) > 0

    def tails(self, heads: np.ndarray, columns: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of these heads, as the head's place and the tail, or its place among the `columns`."""
        return (self.of_head[heads] @ (self.of_tail if columns is None else self.of_tail[columns]).T).nonzero()


class Consequences:
    """Relations are directed. A known fact is never called a contradiction: that is for `doubts` to say."""

    def __init__(self, graph: Graph, known: FactIndex) -> None:
        self._ontology, self._known = Ontology(graph), known
        self._unfit_by_role: dict[int, np.ndarray] = {}

    def contradict(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        found = self._among(self._contradictions, heads, relations, tails)
        for relation, rows in _by_relation(relations):
            found[rows] |= self._unfit(relation)[heads[rows]] | self._unfit(reverse(relation))[tails[rows]]
        return found & ~self._known.contains(heads, relations, tails)

    def contradicting(self, heads: np.ndarray, relations: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """The same for every tail of each question, or for the sorted `columns`: (questions, tails)."""
        entities = np.arange(self._known.entities) if columns is None else columns
        found = np.empty((len(heads), len(entities)), bool)
        for relation, rows in _by_relation(relations):
            found[rows] = self._unfit(relation)[heads[rows], None] | self._unfit(reverse(relation))[entities]
            for pairs in self._of(self._contradictions, relation):
                places, tails = pairs.tails(heads[rows], columns)
                found[rows[places], tails] = True
        rows, tails = self._known.answers(heads, relations)
        places = find(entities, tails)
        found[rows[places >= 0], places[places >= 0]] = False
        return found

    def follow(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return self._among(self._implications, heads, relations, tails)

    def following(
        self, heads: np.ndarray, relations: np.ndarray, columns: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The answers that follow, in batches of the question's number and the tail, or its place in `columns`."""
        for relation, rows in _by_relation(relations):
            for pairs in self._of(self._implications, relation):
                places, tails = pairs.tails(heads[rows], columns)
                yield rows[places], tails

    @cached_property
    def _implications(self) -> dict[str, list[_Pairs]]:
        ontology, above = self._ontology, self._ontology.above
        itself = csr_array(eye_array(ontology.size, dtype=bool))
        return {
            RDF_TYPE: [_Pairs(ontology.types, itself)],
            SUBCLASS: [_Pairs(above, itself)],
            EQUIVALENT: [_Pairs(csr_array(above.multiply(above.T)), itself)],
            DISJOINT: [_Pairs(ontology.excluded, above)],
            **{name: [_Pairs(ontology.table(name) @ above, itself)] for name in (DOMAIN, RANGE)},
        }

    @cached_property
    def _contradictions(self) -> dict[str, list[_Pairs]]:
        ontology, above, excluded = self._ontology, self._ontology.above, self._ontology.excluded
        itself = csr_array(eye_array(ontology.size, dtype=bool))
        # A class meets the superclasses of its subclasses, and the other types of its instances.
        meets = csr_array(above.T @ above + ontology.types.T @ ontology.types)
        emptying = _Pairs(meets, excluded)
        return {
            RDF_TYPE: [_Pairs(ontology.types, excluded), *self._foreign_types()],
            SUBCLASS: [emptying, _Pairs(itself, csr_array(above > above.T))],  # the second would close a circle
            EQUIVALENT: [emptying, emptying.turned()],
            DISJOINT: [_Pairs(meets, itself)],
            **{name: [_Pairs(ontology.table(name) @ above, excluded)] for name in (DOMAIN, RANGE)},
        }

    def _foreign_types(self) -> list[_Pairs]:
        """Those that would make a known fact break a demand."""
        ontology = self._ontology
        if not (demands := ontology.demands):
            return []
        unproven = [column(ontology.roles, each.role) & ~column(ontology.stated_types, each.wanted) for each in demands]
        is_class = (ontology.stated_types.sum(0) > 0) | (ontology.above.sum(1) > 1)
        foreign = [each.foreign & is_class for each in demands]
        return [_Pairs(csr_array(np.stack(unproven, 1)), csr_array(np.stack(foreign, 1)))]

    def _unfit(self, role: int) -> np.ndarray:
        """A mask of the entities that its domain or range keeps out of a role."""
        if (unfit := self._unfit_by_role.get(role)) is None:
            ontology = self._ontology
            unfit = ontology.types @ (ontology.required[[role]] @ ontology.excluded).toarray()[0]
            for demand in ontology.demands:
                if demand.role == role:
                    unfit |= ontology.strangers_to(demand)
            self._unfit_by_role[role] = unfit
        return unfit

    def _of(self, tables: dict[str, list[_Pairs]], relation: int) -> list[_Pairs]:
        found = tables.get(self._ontology.graph.relations[base_relation(relation)], [])
        return [pairs.turned() for pairs in found] if is_backwards(relation) else found

    def _among(
        self, tables: dict[str, list[_Pairs]], heads: np.ndarray, relations: np.ndarray, tails: np.ndarray
    ) -> np.ndarray:
        found = np.zeros(len(heads), bool)
        for relation, rows in _by_relation(relations):
            for pairs in self._of(tables, relation):
                found[rows] |= pairs.contain(heads[rows], tails[rows])
        return found


def _by_relation(relations: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for relation in np.flatnonzero(np.bincount(relations)).tolist():
        yield relation, np.flatnonzero(relations == relation)
