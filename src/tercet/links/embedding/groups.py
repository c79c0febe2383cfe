"""Batches for the sampled strategies: facts in small groups of one relation, whose answers are each other's rivals.

Such rivals are of the right sort, so a few dozen teach as much as several hundred that are drawn from all entities. A
few of those join them. Each rival stands for all that it was drawn from, by importance sampling.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from tercet.graph.arrays import pair_keys, run_starts
from tercet.graph.index import directed_id
from tercet.links.embedding.batches import Batch, Candidates, DistinctRows, Groups, Pause, RelationSampler, take_turns
from tercet.links.embedding.partition import Bucket, Partition
from tercet.links.embedding.recipes import Settings

_PLANNED_FACTS = 1 << 17  # at a time, which bounds the memory of a plan
_STEPS_APART = 4  # that processes take between averages of their relations


class GroupBatches:
    """An epoch is a tournament for each snapshot. `uses` counts each relation's facts, over all processes."""

    def __init__(
        self, rounds: list[list[Bucket]], uses: np.ndarray, partition: Partition, settings: Settings, snapshots: int
    ) -> None:
        self._rounds, self._partition, self._snapshots = rounds, partition, snapshots
        self._group, self._negatives = settings.group_size, settings.negatives
        self._groups_in_batch = max(1, settings.batch_size // self._group)
        self._distinct = DistinctRows(partition.table_rows)
        self._relations = RelationSampler(uses, 2 * self._groups_in_batch, 2 * settings.batch_size)
        # Every process must pause equally often, so these go by the mean size of a round.
        facts = int(uses.sum()) // (snapshots * len(rounds) * partition.shards.count)
        self._plans = 1 + facts // _PLANNED_FACTS
        self._averages = 1 + facts // (self._plans * settings.batch_size * _STEPS_APART)
        self._steps = sum(
            _ceiling(_ceiling(piece.stop - piece.start, self._group), self._groups_in_batch)
            for buckets in rounds
            for bucket in buckets
            for piece in _even_slices(len(bucket.triples), snapshots * self._plans)
        )

    def __len__(self) -> int:
        return self._steps

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch | Pause]:
        pieces = [[self._shuffled(bucket, rng) for bucket in buckets] for buckets in self._rounds]
        for tournament in range(self._snapshots):
            if tournament:
                yield Pause.SNAPSHOT
            for of_round in pieces:
                for _ in range(self._plans):
                    yield from self._steps_on([next(of_bucket) for of_bucket in of_round], rng)
                if self._partition.parts > 1:
                    yield Pause.ROTATE

    def _shuffled(self, bucket: Bucket, rng: np.random.Generator) -> Iterator[Bucket]:
        order = np.arange(len(bucket.triples), dtype=np.min_scalar_type(len(bucket.triples)))
        rng.shuffle(order)
        for piece in _even_slices(len(order), self._snapshots * self._plans):
            yield Bucket(bucket.triples.take(order[piece], 0), bucket.first_rows)

    def _steps_on(self, buckets: list[Bucket], rng: np.random.Generator) -> Iterator[Batch | Pause]:
        planned = []
        for bucket in buckets:
            if len(bucket.triples):
                plan = plan_groups(bucket, self._group, self._negatives, self._partition, rng)
                groups = plan[0].shape[1]
                slices = _even_slices(groups, _ceiling(groups, self._groups_in_batch))
                planned += [[each[:, chosen] for each in plan] for chosen in slices]
        for numbers in np.array_split(rng.permutation(len(planned)), self._averages):
            yield from (self._batch(*planned[number], rng=rng) for number in numbers)
            if self._partition.parts > 1:
                yield Pause.AVERAGE

    def _batch(self, *plan: np.ndarray, rng: np.random.Generator) -> Batch:
        rivals, corrections, relations = plan
        ids, places = self._distinct(rivals.ravel())
        places = places.reshape(rivals.shape)
        relation_rows, relation_places = self._relations(relations.ravel(), rng)
        heads = torch.from_numpy(places[::-1, :, : relations.shape[2]].flatten())
        groups = Groups(*(torch.from_numpy(np.concatenate(each)) for each in (places, corrections)))
        return Batch(heads, relation_places, Candidates(torch.from_numpy(ids)), relation_rows, groups=groups)


def plan_groups(
    bucket: Bucket, size: int, negatives: int, partition: Partition, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For shuffled facts, as (direction, group, …): each group's rivals, their corrections, and its directed relations.

    A few facts come twice, to fill the last group. A group at the end of one relation's facts goes on with the next's.
    """
    groups = _ceiling(len(bucket.triples), size)
    size = _ceiling(len(bucket.triples), groups)
    triples = np.resize(bucket.triples, (groups * size, 3))
    order = np.argsort(triples[:, 1].astype(np.min_scalar_type(triples[:, 1].max())), kind="stable")  # a radix sort
    heads, relations, tails = triples.take(order, 0).astype(np.int64).T.reshape(3, groups, size)

    # Facts of a relation that are in the group, as a share of all of them. Drawn entities go by the middle fact.
    runs = np.diff(run_starts(pair_keys(np.arange(groups).repeat(size), relations.ravel(), 1 << 32)), append=heads.size)
    shares = runs.repeat(runs).reshape(groups, size) / np.bincount(triples[:, 1])[relations]
    columns = np.r_[:size, [size // 2] * negatives]
    rivals, expected = [], []
    for answers, first_row in zip((tails, heads), bucket.first_rows[::-1], strict=True):
        drawn = rng.integers(first_row, first_row + partition.part_rows, (groups, negatives))
        rivals.append(np.concatenate([answers, drawn], 1))
        keys = relations[:, columns] * partition.table_rows + rivals[-1]
        expected.append(shares[:, columns] * _occurrences(keys, size) + negatives / partition.part_rows)
    corrections = np.log(partition.parts / np.stack(expected, dtype=np.float32))  # the rivals come from one part

    shuffled = rng.permutation(groups)
    directed = np.stack([directed_id(relations, backwards) for backwards in (False, True)])
    plan = np.stack(rivals)[:, shuffled], corrections[:, shuffled], directed[:, shuffled]
    take_turns(*plan)
    return plan


def _occurrences(keys: np.ndarray, columns: int) -> np.ndarray:
    """How often each key occurs in so many first columns."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    return np.bincount(numbers[:, :columns].ravel(), minlength=len(distinct))[numbers]


def _even_slices(length: int, count: int) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(length * part // count for part in range(count + 1))]


def _ceiling(above: int, below: int) -> int:
    return -(-above // below)
