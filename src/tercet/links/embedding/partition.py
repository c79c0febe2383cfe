"""Entities in parts, two for each process, which meet each other in the rounds of a tournament.

A process trains on the facts between the two parts that it holds, so a step needs no other. Between rounds the parts
move on by one seat. After a whole tournament every two have met, and each is back at home. A lone process has one part.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.links.shards import ALONE, Shards

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FACTS_AT_ONCE, _ROWS_AT_ONCE = 1 << 19, 1 << 14  # these bound the memory of an exchange


class Bucket(NamedTuple):
    """The facts from one part to another, with the rows of a process's table for entities."""

    triples: np.ndarray
    first_rows: tuple[int, int] = (0, 0)
    """Of the part that has the heads, and of the one that has the tails."""


@dataclass(frozen=True)
class Partition:
    """Process p has seats 2p and 2p + 1, and part s is at home in seat s."""

    entities: int
    shards: Shards = ALONE

    @property
    def parts(self) -> int:
        return 1 if self.shards.count == 1 else 2 * self.shards.count

    @property
    def rounds(self) -> int:
        return max(1, self.parts - 1)

    @property
    def part_rows(self) -> int:
        return -(-self.entities // self.parts)

    @property
    def table_rows(self) -> int:
        """Of one process. The last row of a part may belong to no entity."""
        return self.part_rows * self.parts // self.shards.count

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each entity's part, and its row there.

        Each run of as many ids as there are parts is dealt out, from a hashed start, so that the parts are alike
        whatever order the ids are in.
        """
        rows, places = np.divmod(ids.astype(np.int64), self.parts)
        starts = (rows.astype(np.uint64) * _MIXER >> np.uint64(40)).astype(np.int64)
        return (places + starts) % self.parts, rows

    def at_home(self, ids: np.ndarray, rank: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Which positions of `ids` have their home in a process, by default this one, and their rows in its table."""
        parts, rows = self.locate(ids)
        positions = np.flatnonzero(parts // 2 == (self.shards.rank if rank is None else rank))
        return positions, parts[positions] % 2 * self.part_rows + rows[positions]

    def id_blocks(self) -> Iterator[np.ndarray]:
        return (np.arange(at, min(at + _ROWS_AT_ONCE, self.entities)) for at in range(0, self.entities, _ROWS_AT_ONCE))

    def next_seats(self) -> np.ndarray:
        """Where each seat's part goes: round a circle, up the odd seats and down the even. Seat 0 keeps its own."""
        circle, seats = np.r_[1 : self.parts : 2, self.parts - 2 : 0 : -2], np.arange(self.parts)
        seats[circle] = np.roll(circle, -1)
        return seats

    def place(self, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each fact's process and round, and the fact with that process's rows in place of its entities."""
        seats = [np.arange(self.parts)]
        while len(seats) < self.rounds:
            seats.append(self.next_seats()[seats[-1]])
        seat_of = np.stack(seats)  # by round and part
        meetings = (seat_of[:, :, None] // 2 == seat_of[:, None] // 2).argmax(0)
        parts, rows = self.locate(triples[:, ::2])
        # A fact within one part could be learned in any round.
        rounds = np.where(parts[:, 0] == parts[:, 1], np.arange(len(parts)) % self.rounds, meetings[*parts.T])
        ranks, sides = np.divmod(seat_of[rounds[:, None], parts], 2)
        local = triples.copy()
        local[:, ::2] = sides * self.part_rows + rows
        return ranks[:, 0], rounds, local

    def deal_facts(self, triples: np.ndarray | None, count: int) -> list[list[Bucket]]:
        """This process's buckets for each round, out of so many triples, which only the first process gives."""
        if triples is not None and self.parts == 1:
            return [[Bucket(triples)]]
        first_rows = list(product((0, self.part_rows), (0, self.part_rows)))
        pieces: list[list[np.ndarray]] = [[] for _ in range(4 * self.rounds)]
        for start in range(0, count, _FACTS_AT_ONCE):
            hands = []
            if triples is not None:
                ranks, rounds, local = self.place(triples[start : start + _FACTS_AT_ONCE])
                buckets = 4 * rounds + (local[:, ::2] >= self.part_rows) @ [2, 1]
                hands = [(buckets[ranks == rank], local[ranks == rank]) for rank in range(self.shards.count)]
            buckets, local = self.shards.deal(hands)
            for number, kept in enumerate(pieces):
                kept.append(local[buckets == number])
        return [[Bucket(np.concatenate(pieces.pop(0)), rows) for rows in first_rows] for _ in range(self.rounds)]

    def deal_rows(self, whole: Tensor | None, table: Tensor) -> None:
        """Fill this process's table from a whole one, which only the first gives. That may lack the last entities."""
        for ids in self.id_blocks():
            hands = []
            if whole is not None:
                ids = ids[ids < len(whole)]
                homes = (self.at_home(ids, rank) for rank in range(self.shards.count))
                hands = [(rows, whole[ids[positions]].cpu().numpy()) for positions, rows in homes]
            rows, values = self.shards.deal(hands)
            table[rows] = torch.from_numpy(values).to(table.device)

    def gathered(self, table: Tensor) -> Iterator[np.ndarray]:
        """The whole table in order, a block at a time, for the first process. The others get none."""
        for ids in self.id_blocks():
            positions, rows = self.at_home(ids)
            if pieces := self.shards.to_leader((positions, table[rows].cpu().numpy())):
                positions, values = map(np.concatenate, zip(*pieces, strict=True))
                yield values[np.argsort(positions)]

    def fetch(self, table: Tensor, ids: np.ndarray) -> Tensor:
        """Some entities' rows, in every process."""
        if self.parts == 1:
            return table[ids]
        found, (positions, rows) = table.new_zeros(len(ids), table.shape[1]), self.at_home(ids)
        found[positions] = table[rows]
        return self.shards.sum_(found)

    def rotate(self, table: Tensor) -> None:
        """Move the two parts in this process's table to their next seats, and take in those that come here."""
        rank, moves = self.shards.rank, list(enumerate(self.next_seats().tolist()))
        for old in table.unflatten(0, (2, -1)).split(_ROWS_AT_ONCE, 1):
            new, sent, received = old.new_empty(old.shape), [], []
            for source, target in moves:
                if source // 2 == target // 2 == rank:
                    new[target % 2] = old[source % 2]
                elif source // 2 == rank:
                    sent.append((old[source % 2], target // 2))
                elif target // 2 == rank:
                    received.append((new[target % 2], source // 2))
            self.shards.swap(sent, received)
            old.copy_(new)
