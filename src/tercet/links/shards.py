"""The processes of one job, each owning a run of the entity table's rows. A lone process is the case of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tercet.errors import TercetError

_PATIENCE = timedelta(minutes=10)  # for a peer that has gone silent; one that has died is noticed at once


@dataclass(frozen=True)
class Shards:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def own(self, rows: int) -> slice:
        """This process's part of so many rows."""
        return slice(rows * self.rank // self.count, rows * (self.rank + 1) // self.count)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace a tensor by its sum over the processes."""
        if self.count > 1:
            with _contact():
                dist.all_reduce(tensor)
        return tensor

    def from_leader[T](self, value: T) -> T:
        """The first process's value, in every process. None returns before all have called."""
        if self.count == 1:
            return value
        values: list[Any] = [None] * self.count
        with _contact():
            dist.all_gather_object(values, value if self.leads else None)
        return values[0]

    def locate(self, ids: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        """Which positions of `ids` this process owns, and their rows in its part of the table."""
        own = self.own(rows)
        positions = ((ids >= own.start) & (ids < own.stop)).nonzero()[:, 0]
        return positions, ids[positions] - own.start

    def fetch(self, part: Tensor, ids: Tensor | None, rows: int) -> Tensor:
        """Rows of a table of `rows` rows, of which this process holds `part`. None asks for all of them."""
        if self.count == 1:
            return part if ids is None else part.index_select(0, ids.to(part.device, non_blocking=True))
        ids = torch.arange(rows) if ids is None else ids
        positions, local = (index.to(part.device, non_blocking=True) for index in self.locate(ids, rows))
        return self.sum_(part.new_zeros(len(ids), *part.shape[1:]).index_copy_(0, positions, part[local]))

    def collect(self, part: Tensor, rows: int) -> Tensor:
        """The whole table for the first process; the others get their own part back."""
        if self.count == 1:
            return part
        with _contact():
            if not self.leads:
                dist.send(part.contiguous(), 0)
                return part
            whole = part.new_empty(rows, *part.shape[1:])
            whole[self.own(rows)] = part
            for rank in range(1, self.count):
                dist.recv(whole[Shards(rank, self.count).own(rows)], rank)
        return whole


ALONE = Shards()


@contextmanager
def join_job(device: torch.device) -> Iterator[Shards]:
    """This process's place among those that torchrun started, if it did."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    started_here = not dist.is_initialized()
    if started_here:
        with _contact():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Shards(dist.get_rank(), dist.get_world_size())
    finally:
        if started_here:
            dist.destroy_process_group()


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TercetError("lost contact with another process of the job; continue the run with --resume") from error
