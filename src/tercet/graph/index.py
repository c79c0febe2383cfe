"""Facts as sorted integer codes, for looking up many at once."""

from functools import cached_property
from typing import Any

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import is_among, run_starts, spread
from tercet.graph.graph import Graph
from tercet.graph.recent import Recent

Ids = Any  # an id, or an array or tensor of them

# A table of every (head, relation) is far quicker than searching, so it is built wherever it is small beside the facts.
_MAX_DIRECT_KEYS, _DIRECT_KEYS_PER_FACT = 1 << 24, 4
_REMEMBERED_COUNTS = 1 << 21


def reverse(relations: Ids) -> Ids:
    """The id of each directed relation's reciprocal. Relation r of the graph is 2r forwards and 2r + 1 backwards."""
    return relations ^ 1


def directed_id(relations: Ids, backwards: np.ndarray | bool = False) -> Ids:
    return 2 * relations + backwards


def base_relation(directed: Ids) -> Ids:
    """The graph's relation that each directed one reads."""
    return directed // 2


def is_backwards(directed: Ids) -> Ids:
    return directed % 2


def forwards_if_undirected(directed: np.ndarray, undirected: tuple[int, ...]) -> np.ndarray:
    """An undirected relation is the same whichever way it is read."""
    if not undirected:
        return directed
    plain = base_relation(directed)
    return np.where(np.isin(plain, undirected), directed_id(plain), directed)


def forwards(triples: np.ndarray) -> np.ndarray:
    """(n, 3) triples of the graph -> the same with directed relations."""
    return triples * np.array([1, 2, 1], triples.dtype)


def turned(directed: np.ndarray) -> np.ndarray:
    """(n, 3) directed facts -> the same facts read from tail to head."""
    return np.stack([directed[:, 2], reverse(directed[:, 1]), directed[:, 0]], axis=1)


def as_triples(directed: np.ndarray) -> np.ndarray:
    """(n, 3) directed facts -> the triples of the graph that they state."""
    triples = np.where(is_backwards(directed[:, 1:2]), directed[:, ::-1], directed)
    triples[:, 1] = base_relation(triples[:, 1])
    return triples


def both_directions(triples: np.ndarray) -> np.ndarray:
    """(n, 3) triples of the graph -> (2n, 3) directed facts: all forwards, then all backwards."""
    directed = forwards(triples)
    return np.concatenate([directed, turned(directed)])


class FactIndex:
    """Distinct facts in both directions, ordered by head, directed relation and tail."""

    def __init__(self, triples: np.ndarray, entities: int, relations: int) -> None:
        self.entities, self.directed_relations = entities, 2 * relations
        self._tail_bits = entities.bit_length()
        if (entities * self.directed_relations) << self._tail_bits >= 1 << 63:
            raise InputError(f"{entities:,} entities and {relations:,} relations pass the limit of 63 bits a fact")
        heads, directed, tails = forwards(triples).T
        codes = np.concatenate([self._code(heads, directed, tails), self._code(tails, reverse(directed), heads)])
        codes.sort()
        self._codes = codes[run_starts(codes)]
        self.tails = (self._codes & ((1 << self._tail_bits) - 1)).astype(np.int32)
        self._recent_roles = Recent[np.ndarray](_REMEMBERED_COUNTS // max(entities, 1))

    @staticmethod
    def of(graph: Graph, triples: np.ndarray | None = None) -> FactIndex:
        """Of the graph's own triples, or of others over its names."""
        return FactIndex(graph.triples if triples is None else triples, len(graph.entities), len(graph.relations))

    def __len__(self) -> int:
        return len(self._codes)

    def keys_at(self, positions: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The heads and directed relations of the facts at these positions."""
        return np.divmod(self._codes[positions] >> self._tail_bits, self.directed_relations)

    def spans(self, heads: np.ndarray, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the tails of each (head, relation) start in `tails`, and how many there are."""
        keys = self._key(heads, relations)
        if self.entities * self.directed_relations <= max(_MAX_DIRECT_KEYS, _DIRECT_KEYS_PER_FACT * len(self)):
            starts, stops = self._key_starts[keys], self._key_starts[1:][keys]
        else:
            starts, stops = (np.searchsorted(self._codes, key << self._tail_bits) for key in (keys, keys + 1))
        return starts, stops - starts

    def answers(self, heads: np.ndarray, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every tail of each (head, relation), as the question's number and the tail."""
        questions, positions = spread(*self.spans(heads, relations))
        return questions, self.tails[positions]

    def contains(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return is_among(self._code(heads, relations, tails), self._codes)

    def positions(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Of facts that it holds."""
        return np.searchsorted(self._codes, self._code(heads, relations, tails))

    @cached_property
    def head_starts(self) -> np.ndarray:
        """(entities + 1,): where each entity's facts start, over all relations."""
        return np.searchsorted(self._codes, (np.arange(self.entities + 1) * self.directed_relations) << self._tail_bits)

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.head_starts)

    def strangers(self, triples: np.ndarray) -> np.ndarray:
        """(n, 2): whether the head, and the tail, is in none of the facts."""
        return self.degrees[triples[:, ::2]] == 0

    def role_counts(self, relation: int) -> np.ndarray:
        """(entities,), not to be changed: how often each entity is the tail of a directed relation."""
        return self._recent_roles.get(relation, self._count_role)

    def _count_role(self, relation: int) -> np.ndarray:
        starts, tails = self._tails_by_relation
        return np.bincount(tails[starts[relation] : starts[relation + 1]], minlength=self.entities)

    @cached_property
    def _tails_by_relation(self) -> tuple[np.ndarray, np.ndarray]:
        codes = self._codes >> self._tail_bits
        codes %= self.directed_relations
        codes <<= 32
        codes |= self.tails
        codes.sort()
        return np.searchsorted(codes, np.arange(self.directed_relations + 1) << 32), codes.astype(np.int32)

    @cached_property
    def _key_starts(self) -> np.ndarray:
        firsts = run_starts(self._codes >> self._tail_bits)
        keys = self._codes[firsts] >> self._tail_bits
        gaps = np.diff(keys, prepend=-1, append=self.entities * self.directed_relations)
        return np.repeat(np.append(firsts, len(self)).astype(np.int32), gaps)

    def _key(self, heads: np.ndarray, relations: np.ndarray) -> np.ndarray:
        return np.asarray(heads, np.int64) * self.directed_relations + relations

    def _code(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return (self._key(heads, relations) << self._tail_bits) | tails


def index_near(graph: Graph, entities: np.ndarray, *splits: np.ndarray) -> FactIndex:
    """An index of just those facts that name one of the entities, which is all that questions about them need."""
    named = np.zeros(len(graph.entities), bool)
    named[entities] = True
    nearby = np.concatenate([split[named[split[:, 0]] | named[split[:, 2]]] for split in splits])
    return FactIndex.of(graph, nearby)
