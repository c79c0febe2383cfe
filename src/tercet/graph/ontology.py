"""What a graph's own facts state about classes: types, subclasses, disjoint classes, domains and ranges.

Classes and properties are entities, so each statement is a sparse (entities, entities) table of truths.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from tercet.graph.graph import Graph
from tercet.graph.index import directed_id
from tercet.graph.rdf import RDF, RDF_TYPE, RDFS, USUAL_PREFIXES

OWL = USUAL_PREFIXES["owl"]
SUBCLASS, DOMAIN, RANGE = f"{RDFS}subClassOf", f"{RDFS}domain", f"{RDFS}range"
DISJOINT, EQUIVALENT = f"{OWL}disjointWith", f"{OWL}equivalentClass"
_MEMBERS, _UNIVERSAL = f"{OWL}members", (f"{OWL}Thing", f"{RDFS}Resource")
_TYPING_RELATIONS = (RDF_TYPE, "rdf:type", "type")
_STRAY_SHARE = 0.02  # two classes that share no more of the smaller one's instances are foreign to each other
_BREAKING_SHARE, _FEWEST_KEEPING = 0.1, 2


class Demand(NamedTuple):
    """A domain or range that the data keeps to. An entity's role is a directed relation that it is the head of."""

    role: int
    wanted: int
    foreign: np.ndarray
    """A mask of the classes that have next to nothing in common with the wanted one."""


class Ontology:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.size = graph, len(graph.entities)
        self.relation_ids = {name: id for id, name in enumerate(graph.relations)}

    @staticmethod
    def is_stated_in(graph: Graph) -> bool:
        return not {SUBCLASS, DOMAIN, RANGE, DISJOINT, EQUIVALENT, _MEMBERS}.isdisjoint(graph.relations)

    def table(self, relation: str) -> csr_array:
        """The facts of a relation, by head and tail."""
        heads, _, tails = self.graph.triples[self.graph.triples[:, 1] == self.relation_ids.get(relation, -1)].T
        return truths(heads, tails, (self.size, self.size))

    @cached_property
    def above(self) -> csr_array:
        """Each entity with itself and all its superclasses."""
        same = self.table(EQUIVALENT)
        united, intersected = (self._listed(f"{OWL}{how}Of") for how in ("union", "intersection"))
        return _closure(self.table(SUBCLASS) + same + same.T + united.T + intersected)

    @cached_property
    def disjoint(self) -> csr_array:
        """As stated, both ways."""
        pairs = self.table(DISJOINT) + self.table(f"{OWL}complementOf")
        groups = self.table(RDF_TYPE)[:, self._entity_ids(f"{OWL}AllDisjointClasses")].nonzero()[0]
        members = self._listed(_MEMBERS)[groups]
        return csr_array(pairs + pairs.T + ((members.T @ members) > eye_array(self.size, dtype=bool)))

    @cached_property
    def excluded(self) -> csr_array:
        """Each class with those that it, or a superclass of it, is stated to be disjoint with."""
        return self.above @ self.disjoint

    @cached_property
    def required(self) -> csr_array:
        """(roles, entities): the domains and ranges of each relation and of its superproperties."""
        named = self._entity_ids(*self.graph.relations)
        relations = np.array([self.relation_ids[self.graph.entities[entity]] for entity in named], np.int64)
        inherited, shape = _closure(self.table(f"{RDFS}subPropertyOf")), (2 * len(self.relation_ids), self.size)
        domains, ranges = (
            truths(directed_id(relations, backwards), named, shape) @ inherited @ self.table(statement)
            for backwards, statement in ((False, DOMAIN), (True, RANGE))
        )
        return domains + ranges

    @cached_property
    def roles(self) -> csr_array:
        """(entities, roles)."""
        heads, relations, tails = self.graph.triples.T
        roles = np.append(directed_id(relations), directed_id(relations, backwards=True))
        return truths(np.append(heads, tails), roles, (self.size, 2 * len(self.relation_ids)))

    @cached_property
    def stated_types(self) -> csr_array:
        """With their superclasses."""
        return self.table(RDF_TYPE) @ self.above

    @cached_property
    def types(self) -> csr_array:
        """All that follow, by domains and ranges too."""
        return self.stated_types + self.roles @ (self.required @ self.above)

    @cached_property
    def demands(self) -> list[Demand]:
        """By the standard, a song that joins a band just becomes a person too, unless the two are stated disjoint.

        Few files state that, so a domain or range is read as a constraint wherever the data itself keeps to it.
        """
        demands, universal, sizes = [], self._entity_ids(*_UNIVERSAL), self.stated_types.sum(0)
        for role, wanted in zip(*self.required.nonzero(), strict=True):
            holders, instances = column(self.roles, role), column(self.stated_types, wanted)
            if wanted in universal or (keeping := np.count_nonzero(holders & instances)) < _FEWEST_KEEPING:
                continue
            shared = self.stated_types.T @ instances.astype(np.int64)
            foreign = (shared <= _STRAY_SHARE * sizes.clip(max=sizes[wanted])) & ~column(self.above, wanted)
            demand = Demand(int(role), int(wanted), foreign)
            breaking = np.count_nonzero(holders & self.strangers_to(demand))
            if breaking <= max(1, _BREAKING_SHARE * (keeping + breaking)):
                demands.append(demand)
        return demands

    def strangers_to(self, demand: Demand) -> np.ndarray:
        """A mask of the entities that are stated to be of a foreign class, and not of the wanted one."""
        return (self.stated_types @ demand.foreign) & ~column(self.stated_types, demand.wanted)

    def _listed(self, relation: str) -> csr_array:
        """Each head with the items of the RDF lists that are its tails."""
        return _closure(self.table(f"{RDF}rest"), self.table(relation)) @ self.table(f"{RDF}first")

    def _entity_ids(self, *names: str) -> np.ndarray:
        wanted = set(names)
        return np.array([id for id, name in enumerate(self.graph.entities) if name in wanted], np.int64)


def typing_relation(graph: Graph) -> int | None:
    return next((graph.relations.index(name) for name in _TYPING_RELATIONS if name in graph.relations), None)


def truths(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def column(table: csr_array, at: int) -> np.ndarray:
    return table @ (np.arange(table.shape[1]) == at)


def _closure(steps: csr_array, start: csr_array | None = None) -> csr_array:
    """What any number of steps reach, none included, from each entity or from each row of `start`."""
    reach = newest = eye_array(steps.shape[0], dtype=bool, format="csr") if start is None else start
    while (newest := (newest @ steps) > reach).nnz:
        reach = reach + newest
    return reach
