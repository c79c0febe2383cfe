"""Which entities are of the sort that a relation takes, as far as the facts show. It needs no kinds or types."""

from functools import cached_property

import numpy as np
import scipy.sparse

from tercet.graph.arrays import pair_keys, run_starts, sample_rows, spread
from tercet.graph.index import FactIndex

_SAMPLE = 1 << 15


class Sorts:
    """An entity's roles are the directed relations that it is the head of. It suits another role if some entity has
    both that one and one of its own: teams are based in towns, but nothing that is based in a town speaks."""

    def __init__(self, known: FactIndex) -> None:
        self._known = known

    def suit(self, entities: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """Whether each entity suits its role."""
        suits = self._known.spans(entities, roles)[1] > 0
        # A sample of a large graph settles nearly every case, and spares a pass over all facts.
        for companions in (lambda: self._sampled_companions, lambda: self._companions):
            if len(doubtful := np.flatnonzero(~suits & (self._known.degrees[entities] > 0))):
                distinct, rows = np.unique(entities[doubtful], return_inverse=True)
                suits[doubtful] = self._roles_of(distinct)[rows].multiply(companions()[roles[doubtful]]).sum(1) > 0
        return suits

    def suited_to(self, role: int) -> np.ndarray:
        """A mask over the entities."""
        return self._roles @ self._companions[role].toarray()

    def _roles_of(self, entities: np.ndarray) -> scipy.sparse.csr_array:
        known = self._known
        rows, positions = spread(known.head_starts[entities], known.degrees[entities])
        roles = known.keys_at(positions)[1]
        firsts = run_starts(pair_keys(rows, roles, known.directed_relations))
        shape = len(entities), known.directed_relations
        return scipy.sparse.csr_array((np.ones(len(firsts), bool), (rows[firsts], roles[firsts])), shape)

    @cached_property
    def _roles(self) -> scipy.sparse.csr_array:
        starts = range(0, self._known.entities, _SAMPLE)
        parts = [self._roles_of(np.arange(at, min(at + _SAMPLE, self._known.entities))) for at in starts]
        return scipy.sparse.vstack(parts, "csr")

    @cached_property
    def _companions(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self._roles.T @ self._roles)

    @cached_property
    def _sampled_companions(self) -> scipy.sparse.csr_array:
        if self._known.entities <= _SAMPLE:
            return self._companions
        roles = self._roles_of(sample_rows(np.arange(self._known.entities), _SAMPLE, 0))
        return scipy.sparse.csr_array(roles.T @ roles)


def set_marks(count: int) -> np.ndarray:
    """A random number for each of so many things, such that their sum tells one set of them from another."""
    return np.random.default_rng(0).integers(1, 1 << 48, size=count)
