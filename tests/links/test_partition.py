"""The tournament, with threads in place of processes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.links.embedding import partition as partition_module
from tercet.links.embedding.checkpoints import _copy_rows
from tercet.links.embedding.partition import Partition
from tercet.links.shards import Shards


@dataclass(frozen=True)
class Threads(Shards):
    def _take(self, source):
        return self.messages[source, self.rank].get(timeout=20)

    def deal(self, values=()):
        for rank, value in enumerate(values if self.leads else ()):
            self.messages[0, rank].put(value)
        return self._take(0)

    def to_leader(self, value=None):
        self.messages[self.rank, 0].put(value)
        return [self._take(rank) for rank in range(self.count)] if self.leads else []

    def swap(self, sent, received):
        for tensor, rank in sent:
            self.messages[self.rank, rank].put(tensor.clone())
        for tensor, rank in received:
            tensor.copy_(self._take(rank))


def in_threads(count, work):
    queues = {(source, target): SimpleQueue() for source in range(count) for target in range(count)}
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, [Threads(rank, count, queues) for rank in range(count)]))


@given(st.integers(2, 5), st.integers(1, 40), st.integers(0, 99))
def test_a_tournament_shows_each_fact_once_and_brings_each_row_home(processes, entities, seed):
    triples = np.random.default_rng(seed).integers([entities, 3, entities], size=(200, 3), dtype=np.int32)
    ids = torch.arange(entities)[:, None]

    def work(shards):
        partition, seen = Partition(entities, shards), []
        table = torch.full((partition.table_rows, 1), -1)
        partition.deal_rows(ids if shards.leads else None, table)
        for buckets in partition.deal_facts(triples if shards.leads else None, len(triples)):
            for local, first_rows in buckets:
                assert (local[:, ::2] // partition.part_rows * partition.part_rows == first_rows).all()
                seen += [(table[h].item(), r, table[t].item()) for h, r, t in local.tolist()]
            partition.rotate(table)
        return seen, list(partition.gathered(table))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partition_module, "_ROWS_AT_ONCE", 3)
        patch.setattr(partition_module, "_FACTS_AT_ONCE", 70)
        seen, gathered = zip(*in_threads(processes, work), strict=True)
    assert sorted(fact for each in seen for fact in each) == sorted(map(tuple, triples.tolist()))
    assert np.array_equal(np.concatenate(gathered[0]), ids)


def test_parts_are_alike_where_the_ids_have_a_period():
    parts, _ = Partition(80_000, Shards(0, 4)).locate(np.arange(0, 80_000, 8))
    np.testing.assert_allclose(np.bincount(parts), 1250, rtol=0.1)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 3), (4, 1)])
def test_saved_rows_reach_their_homes_among_another_number_of_processes(before, after):
    def tables(count):
        for partition in (Partition(23, Shards(rank, count)) for rank in range(count)):
            table, (ids, rows) = torch.full((partition.table_rows,), -1), partition.at_home(np.arange(23))
            table[rows] = torch.from_numpy(ids)
            yield table, partition

    for expected, own in tables(after):
        restored = torch.full_like(expected, -1)
        for table, saved in tables(before):
            _copy_rows(table, saved, restored, own)
        assert restored.equal(expected)
