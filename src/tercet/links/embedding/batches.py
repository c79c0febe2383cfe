"""An epoch as a stream of batches. They are planned on the host, so that a step never waits to read the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tercet.graph.arrays import run_starts
from tercet.graph.index import FactIndex, both_directions, forwards, reverse
from tercet.links.shards import Shards


@dataclass(frozen=True)
class Candidates:
    """The rows of a table that a step touches and scores."""

    ids: Tensor | None = None  # None is every row
    correction: Tensor | None = None  # −log of each row's chance of being among `ids`


@dataclass(frozen=True)
class Batch:
    """Questions (head, relation), as positions among the candidates, with their answers.

    A batch of facts asks each fact both ways: question i + n/2 is question i turned round, so the answer to each is the
    head of the other. A batch of keys lists all `answers` instead, as (question, entity) in order of entity.
    """

    heads: Tensor
    relations: Tensor
    entity_rows: Candidates = Candidates()
    relation_rows: Candidates = Candidates()
    answers: tuple[np.ndarray, np.ndarray] | None = None


class CandidateSampler:
    """The distinct rows that a batch names, filled up to a fixed number with others drawn evenly."""

    def __init__(self, occurrences: np.ndarray, draws: int, size: int) -> None:
        self._rows, self._size = len(occurrences), size
        self._chance_named = (1 - (1 - occurrences / occurrences.sum()) ** draws).astype(np.float32)
        self._position = np.full(self._rows, -1)
        self._order = np.arange(self._rows)

    def shuffle(self, rng: np.random.Generator) -> None:
        self._order = rng.permutation(self._rows)

    def __call__(self, named: np.ndarray, rng: np.random.Generator) -> tuple[Candidates, np.ndarray]:
        """The candidates, and the position of each named row among them."""
        if self._size >= self._rows:
            return Candidates(), named
        numbers = np.arange(len(named))
        self._position[named] = numbers
        distinct = named[self._position[named] == numbers]
        self._position[distinct] = numbers[: len(distinct)]
        positions = self._position[named]
        drawn = self._order.take(np.arange(self._size) + rng.integers(self._rows), mode="wrap")
        others = drawn[self._position[drawn] < 0][: self._size - len(distinct)]
        self._position[distinct] = -1

        ids = np.concatenate([distinct, others])
        chance = self._chance_named[ids]
        chance += (1 - chance) * (len(others) / (self._rows - len(distinct)))
        return Candidates(torch.from_numpy(ids), torch.from_numpy(-np.log(chance))), positions


class FactBatches:
    """Shuffled facts, scored against every entity or, given `negatives`, the batch's own and so many more."""

    def __init__(self, triples: np.ndarray, entities: int, relations: int, size: int, negatives: int | None) -> None:
        self._triples, self._size = triples, min(size, len(triples))
        draws = 2 * self._size
        degrees = np.bincount(triples[:, 0], minlength=entities) + np.bincount(triples[:, 2], minlength=entities)
        uses = np.bincount(triples[:, 1], minlength=relations).repeat(2)
        self._entities = CandidateSampler(degrees, draws, entities if negatives is None else draws + negatives)
        self._relations = CandidateSampler(uses, draws, draws + 64)

    def __len__(self) -> int:
        return -(-len(self._triples) // self._size)

    def epoch(self, rng: np.random.Generator, shards: Shards) -> Iterator[Batch]:
        self._entities.shuffle(rng)
        self._relations.shuffle(rng)
        for chosen in np.array_split(rng.permutation(len(self._triples)), len(self)):
            heads, directed, tails = forwards(self._triples[chosen]).astype(np.int64).T
            ends, relations = np.stack([heads, tails]), np.stack([directed, reverse(directed)])
            # Relation prediction reads the first direction only, so each gets its turn at being first.
            for pair in (ends, relations):
                pair[:, ::2] = pair[::-1, ::2]
            entity_rows, ends = self._entities(ends.ravel(), rng)
            relation_rows, relations = self._relations(relations.ravel(), rng)
            own = shards.own(len(chosen))
            own_ends, own_relations = (torch.from_numpy(a.reshape(2, -1)[:, own].ravel()) for a in (ends, relations))
            yield Batch(own_ends, own_relations, entity_rows, relation_rows)


class KeyBatches:
    """Shuffled distinct (head, relation) keys of the triples, each with all of its `true` tails: KvsAll."""

    def __init__(self, triples: np.ndarray, true: FactIndex, size: int) -> None:
        directed = both_directions(triples).astype(np.int64)
        keys = np.sort(directed[:, 0] * true.directed_relations + directed[:, 1])
        self._keys, self._true, self._size = keys[run_starts(keys)], true, size

    def __len__(self) -> int:
        return -(-len(self._keys) // self._size)

    def epoch(self, rng: np.random.Generator, shards: Shards) -> Iterator[Batch]:
        for keys in np.split(rng.permutation(self._keys), range(self._size, len(self._keys), self._size)):
            heads, relations = np.divmod(keys[shards.own(len(keys))], self._true.directed_relations)
            questions, tails = self._true.answers(heads, relations)
            by_entity = np.argsort(tails)
            answers = questions[by_entity], tails[by_entity].astype(np.int64)
            yield Batch(torch.from_numpy(heads), torch.from_numpy(relations), answers=answers)
