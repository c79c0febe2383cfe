"""A graph's facts in the forms that evidence is read from. Each is built when it is first needed."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.graph.arrays import is_among, occur_in
from tercet.graph.consequences import Consequences
from tercet.graph.graph import Graph
from tercet.graph.index import FactIndex, base_relation, both_directions, directed_id, reverse
from tercet.graph.ontology import Ontology
from tercet.graph.recent import Recent
from tercet.graph.roles import Roles
from tercet.links.ranking import among_columns, keep_to_kinds, relation_runs
from tercet.sparse import SparseMatrix

_REMEMBERED_ROWS = 1 << 23


class Knowledge:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._derived: dict[Any, Any] = {}
        self._recent_relations = Recent[SparseMatrix](_REMEMBERED_ROWS // len(graph.entities))
        self._recent_links = Recent[SparseMatrix](2)

    @cached_property
    def known(self) -> FactIndex:
        return FactIndex.of(self.graph)

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """Bytes that tell these facts from any others."""
        known, digest = self.known, hashlib.sha256()
        for array in (known.head_starts, known.keys_at(slice(None))[1].astype(np.int32), known.tails):
            digest.update(array.data)
        return np.array(list(digest.digest()), np.uint8)

    @cached_property
    def roles(self) -> Roles | None:
        return Roles.of(self.graph)

    @cached_property
    def consequences(self) -> Consequences | None:
        return Consequences(self.graph, self.known) if Ontology.is_stated_in(self.graph) else None

    @property
    def has_two_sides(self) -> bool:
        """Whether there is one relation, none of whose heads is a tail."""
        return len(self.graph.relations) == 1 and not (self.known.role_counts(0) * self.known.role_counts(1)).any()

    def recurs(self, relations: np.ndarray) -> np.ndarray:
        """For directed relations: whether a known fact may be forecast again."""
        forecast = self.graph.forecast
        return np.zeros(len(relations), bool) if forecast is None else ~np.isin(base_relation(relations), forecast.once)

    def settled(self, heads: np.ndarray, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The known answers that are no predictions, as the question's number and the tail."""
        asked = np.flatnonzero(~self.recurs(relations))
        questions, tails = self.known.answers(heads[asked], relations[asked])
        return asked[questions], tails

    def settled_triples(self) -> np.ndarray:
        """All that are no predictions: known facts that do not recur, and light rows."""
        triples = self.graph.triples
        if self.graph.forecast is not None:
            triples = triples[np.isin(triples[:, 1], self.graph.forecast.once)]
        return np.concatenate([triples, self._light]) if len(self._light) else triples

    @property
    def restricts(self) -> bool:
        return (self.roles, self.turned_down, self.consequences) != (None, None, None) or len(self._absent) > 0

    def allow(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Whether each tail can be an answer: it fits kinds and ontology, has appeared, and was not turned down."""
        allowed = np.ones(len(tails), bool) if self.roles is None else self.roles.allow(relations, tails)
        if self.turned_down is not None:
            allowed &= ~self.turned_down.contains(heads, relations, tails)
        if self.consequences is not None:
            allowed &= ~self.consequences.contradict(heads, relations, tails)
        return allowed & ~is_among(tails, self._absent)

    def admit(self, triples: np.ndarray) -> np.ndarray:
        """Whether each triple is allowed, asked either way."""
        return self.allow(*both_directions(triples).T).reshape(2, -1).all(0)

    def restrict(
        self, scores: Tensor, heads: np.ndarray, relations: np.ndarray, columns: np.ndarray | None = None
    ) -> Tensor:
        """Give −∞ to what is not allowed, in a block of scores over the entities or just over the sorted `columns`."""
        if len(self._absent):
            absent = self._absent if columns is None else np.flatnonzero(is_among(columns, self._absent))
            scores[:, torch.from_numpy(absent)] = -torch.inf
        if self.turned_down is not None:
            hide(scores, *self.turned_down.answers(heads, relations), columns)
        if self.consequences is not None:
            barred = torch.from_numpy(self.consequences.contradicting(heads, relations, columns))
            scores.masked_fill_(barred.to(scores.device), -torch.inf)
        return keep_to_kinds(scores, self.roles, relations, slice(None) if columns is None else columns)

    @cached_property
    def turned_down(self) -> FactIndex | None:
        return FactIndex.of(self.graph, self._light) if len(self._light) else None

    @cached_property
    def _light(self) -> np.ndarray:
        """The triples that only light rows state. In a relation that recurs, a heavier row may yet follow."""
        graph = self.graph
        light = graph.stated_by(graph.light)
        return light[~occur_in(light, graph.triples) & ~self.recurs(directed_id(light[:, 1]))]

    @cached_property
    def _absent(self) -> np.ndarray:
        """In a forecast, the entities that only later facts name: the very name would give those away."""
        if self.graph.forecast is None:
            return np.empty(0, np.int64)
        return np.flatnonzero((self.known.degrees == 0) & ~self.described)

    @cached_property
    def described(self) -> np.ndarray:
        """A mask of the entities that have an attribute."""
        described = np.zeros(len(self.graph.entities), bool)
        for attribute in self.graph.attributes.values():
            described[attribute.entities] = True
        return described

    def derived[T](self, build: Callable[[Knowledge], T]) -> T:
        """What a source makes of these facts, kept for its later questions."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return self._derived[build]

    @cached_property
    def links(self) -> SparseMatrix:
        """(entities, entities): a step of a walk, along any relation and either way."""
        return self.weighted_links(None)

    def adjacency(self, weights: np.ndarray | None = None) -> scipy.sparse.csr_array:
        """1 between linked entities or, given each known fact's weight, the sum of those."""
        known = self.known
        values = np.ones(len(known), np.float32) if weights is None else weights.astype(np.float32)
        links = scipy.sparse.csr_array((values, known.tails.copy(), known.head_starts.copy()), (known.entities,) * 2)
        links.sum_duplicates()
        if weights is None:
            links.data[:] = 1
        return links

    def weighted_links(self, weights: np.ndarray | None) -> SparseMatrix:
        """D^(-1/2) A D^(-1/2), for the adjacency A."""
        links = self.adjacency(weights)
        scales = links.sum(1).clip(min=1e-12) ** -0.5
        links.data *= np.repeat(scales, np.diff(links.indptr)) * scales[links.indices]
        return SparseMatrix(links)

    @cached_property
    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        """Each way that a row of facts can be read: the row's number, and that reading's place in `known`."""
        triples = self.graph.facts.triples
        both_ways = np.flatnonzero(np.isin(triples[:, 1], self.graph.undirected))
        readings = both_directions(np.concatenate([triples, triples[both_ways, ::-1]]))
        return np.tile(np.append(np.arange(len(triples)), both_ways), 2), self.known.positions(*readings.T)

    def carried(self, masses: Tensor, relations: np.ndarray) -> Tensor:
        """(entities, questions): each column's mass, moved from heads to tails along its question's relation."""
        return _by_relation(lambda each: self._recent_relations.get(each, self._matrix_of), reverse(relations), masses)

    def onto(self, masses: Tensor, roles: np.ndarray) -> Tensor:
        """`links @ masses`, worked out for just the tails of each column's directed relation, and 0 elsewhere."""
        return _by_relation(lambda each: self._recent_links.get(each, self._links_onto), roles, masses)

    def _links_onto(self, relation: int) -> SparseMatrix:
        is_tail = scipy.sparse.diags_array(self.known.role_counts(relation) > 0, dtype=np.float32)
        return SparseMatrix((is_tail @ self.links.host).sorted_indices())

    def _matrix_of(self, relation: int) -> SparseMatrix:
        entities = self.known.entities
        tails = self.known.answers(np.arange(entities), np.array(relation))[1]
        starts = np.append(0, np.cumsum(self.known.role_counts(reverse(relation))))
        return SparseMatrix(scipy.sparse.csr_array((np.ones(len(tails), np.float32), tails, starts), (entities,) * 2))


def _by_relation(matrix: Callable[[int], SparseMatrix], relations: np.ndarray, masses: Tensor) -> Tensor:
    parts = [matrix(relation) @ masses[:, run] for relation, run in relation_runs(relations)]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def hide(scores: Tensor, rows: np.ndarray, entities: np.ndarray, columns: np.ndarray | None = None) -> None:
    """Give −∞ to these cells, in a block of scores over the entities or just over the sorted `columns`."""
    rows, places = among_columns(rows, entities, columns)
    scores[torch.from_numpy(rows), torch.from_numpy(places)] = -torch.inf
