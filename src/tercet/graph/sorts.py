"""Which entities are of the sort that a relation takes, as far as the facts show. It needs no kinds or types."""

from functools import cached_property

import numpy as np
import scipy.sparse

from tercet.graph.arrays import run_starts
from tercet.graph.index import FactIndex


class Sorts:
    """An entity's roles are the directed relations that it is the head of. It suits another role if some entity has
    both that one and one of its own: teams are based in towns, but nothing that is based in a town speaks."""

    def __init__(self, known: FactIndex) -> None:
        self._known = known

    def suit(self, entities: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """Whether each entity suits its role."""
        suits = self._known.spans(entities, roles)[1] > 0
        if not suits.all():
            new = ~suits
            suits[new] = self._roles[entities[new]].multiply(self._companions[roles[new]]).sum(1) > 0
        return suits

    def suited_to(self, role: int) -> np.ndarray:
        """A mask over the entities."""
        return self._roles @ self._companions[role].toarray()

    @cached_property
    def _roles(self) -> scipy.sparse.csr_array:
        known = self._known
        heads, roles = known.keys_at(slice(None))
        firsts = run_starts(heads.astype(np.int64) * known.directed_relations + roles)
        shape = known.entities, known.directed_relations
        return scipy.sparse.csr_array((np.ones(len(firsts), bool), (heads[firsts], roles[firsts])), shape)

    @cached_property
    def _companions(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self._roles.T @ self._roles)


def set_marks(count: int) -> np.ndarray:
    """A random number for each of so many things, such that their sum tells one set of them from another."""
    return np.random.default_rng(0).integers(1, 1 << 48, size=count)
