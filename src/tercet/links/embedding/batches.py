"""An epoch as a stream of batches. They are planned on the host, so that a step never waits to read the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from tercet.graph.arrays import run_starts
from tercet.graph.index import FactIndex, both_directions, forwards, reverse

_FURTHER_RELATIONS = 64


@dataclass(frozen=True)
class Candidates:
    """The rows of a table that a step touches and scores."""

    ids: Tensor | None = None  # None is every row
    correction: Tensor | None = None  # −log of each row's chance of being among `ids`


class Groups(NamedTuple):
    """(groups, m) each. A batch's questions come in equal groups, and each is scored against m rows of its own.

    The first of those are the answers to its questions, in their order.
    """

    places: Tensor
    correction: Tensor
    """−log of how often each row is expected among its group's."""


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
    groups: Groups | None = None


class Pause(Enum):
    """What is done between two steps."""

    SNAPSHOT = auto()  # for the ensemble
    AVERAGE = auto()  # the weights that every process has a copy of
    ROTATE = auto()  # the parts of the entity table


class Batches(Protocol):
    def __len__(self) -> int: ...

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch | Pause]:
        """The snapshot at the epoch's end is left to the caller."""


class DistinctRows:
    """`np.unique` with its inverse, for ids below a bound, without sorting."""

    def __init__(self, rows: int) -> None:
        self._position = np.empty(rows, np.int32)

    def __call__(self, named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.arange(len(named), dtype=np.int32)
        self._position[named] = numbers
        distinct = named[self._position[named] == numbers]
        self._position[distinct] = numbers[: len(distinct)]
        return distinct, self._position[named].astype(np.int64)


class RelationSampler:
    """The distinct directed relations that a batch names, filled up to a fixed number with others drawn evenly.

    A batch names at most `most`, which come from so many independent `draws` among the relations' `uses`.
    """

    def __init__(self, uses: np.ndarray, draws: int, most: int) -> None:
        self._rows, self._size = 2 * len(uses), most + _FURTHER_RELATIONS
        self._chance_named = (1 - (1 - uses / (2 * uses.sum())) ** draws).astype(np.float32).repeat(2)
        self._distinct = DistinctRows(self._rows)

    def __call__(self, named: np.ndarray, rng: np.random.Generator) -> tuple[Candidates, Tensor]:
        """The candidates, and the position of each named row among them."""
        if self._size >= self._rows:
            return Candidates(), torch.from_numpy(named)
        distinct, positions = self._distinct(named)
        drawn = rng.choice(self._rows, self._size, replace=False)
        others = drawn[~np.isin(drawn, distinct)][: self._size - len(distinct)]
        ids = np.concatenate([distinct, others])
        chance = self._chance_named[ids]
        chance += (1 - chance) * (len(others) / (self._rows - len(distinct)))
        return Candidates(torch.from_numpy(ids), torch.from_numpy(-np.log(chance))), torch.from_numpy(positions)


class FactBatches:
    """Shuffled facts, scored against every entity."""

    def __init__(self, triples: np.ndarray, relations: int, size: int, snapshots: int = 1) -> None:
        self._triples, self._size, self._snapshots = triples, min(size, len(triples)), snapshots
        uses = np.bincount(triples[:, 1], minlength=relations)
        self._relations = RelationSampler(uses, 2 * self._size, 2 * self._size)

    def __len__(self) -> int:
        return -(-len(self._triples) // self._size)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch | Pause]:
        shuffled = np.array_split(rng.permutation(len(self._triples)), len(self))
        return _with_snapshots((self._batch(chosen, rng) for chosen in shuffled), len(self), self._snapshots)

    def _batch(self, chosen: np.ndarray, rng: np.random.Generator) -> Batch:
        heads, directed, tails = forwards(self._triples[chosen]).astype(np.int64).T
        ends, relations = np.stack([heads, tails]), np.stack([directed, reverse(directed)])
        take_turns(ends, relations)
        relation_rows, relation_places = self._relations(relations.ravel(), rng)
        return Batch(torch.from_numpy(ends.ravel()), relation_places, relation_rows=relation_rows)


class KeyBatches:
    """Shuffled distinct (head, relation) keys of the triples, each with all of its `true` tails: KvsAll."""

    def __init__(self, triples: np.ndarray, true: FactIndex, size: int, snapshots: int = 1) -> None:
        directed = both_directions(triples).astype(np.int64)
        keys = np.sort(directed[:, 0] * true.directed_relations + directed[:, 1])
        self._keys, self._true, self._size, self._snapshots = keys[run_starts(keys)], true, size, snapshots

    def __len__(self) -> int:
        return -(-len(self._keys) // self._size)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch | Pause]:
        shuffled = np.split(rng.permutation(self._keys), range(self._size, len(self._keys), self._size))
        return _with_snapshots(map(self._batch, shuffled), len(self), self._snapshots)

    def _batch(self, keys: np.ndarray) -> Batch:
        heads, relations = np.divmod(keys, self._true.directed_relations)
        questions, tails = self._true.answers(heads, relations)
        by_entity = np.argsort(tails)
        answers = questions[by_entity], tails[by_entity].astype(np.int64)
        return Batch(torch.from_numpy(heads), torch.from_numpy(relations), answers=answers)


def take_turns(*pairs: np.ndarray) -> None:
    """Swap the two directions of every other entry, as relation prediction reads the first direction only."""
    for pair in pairs:
        pair[:, ::2] = pair[::-1, ::2]


def _with_snapshots(batches: Iterator[Batch], steps: int, snapshots: int) -> Iterator[Batch | Pause]:
    after = {steps * part // snapshots for part in range(1, snapshots)}
    for done, batch in enumerate(batches, 1):
        yield batch
        if done in after:
            yield Pause.SNAPSHOT
