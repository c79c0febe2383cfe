"""Which kinds of entity can answer a question."""

from dataclasses import dataclass

import numpy as np

from tercet.graph.graph import Graph, Kinds
from tercet.graph.index import directed_id


@dataclass(frozen=True, eq=False)
class Roles:
    kinds: Kinds
    fits: np.ndarray
    """(directed relations, kinds): whether that kind occurs as that relation's tail."""

    @staticmethod
    def of(graph: Graph, *further: np.ndarray) -> Roles | None:
        """As the graph's triples and any further ones show them. None for a graph without kinds."""
        if graph.kinds is None:
            return None
        fits = np.zeros((2 * len(graph.relations), len(graph.kinds.names)), bool)
        for heads, relations, tails in (triples.T for triples in (graph.triples, *further)):
            fits[directed_id(relations), graph.kinds.of_entity[tails]] = True
            fits[directed_id(relations, backwards=True), graph.kinds.of_entity[heads]] = True
        fits[~fits.any(1)] = True  # a relation without facts rules nothing out
        return Roles(graph.kinds, fits)

    def allow(self, relations: np.ndarray | int, entities: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Whether each entity can be the tail of its directed relation."""
        return self.fits[relations, self.kinds.of_entity[entities]]
