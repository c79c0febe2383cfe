"""The processes of one job, and what passes between them. A lone process is the case of one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tercet.errors import TercetError

_PATIENCE = timedelta(minutes=10)  # for a peer that has gone silent; one that has died is noticed at once
_PATIENCE_WITH_LEADER = timedelta(days=7)  # which may have much to read, or work that only it can do


@dataclass(frozen=True)
class Shards:
    rank: int = 0
    count: int = 1
    messages: dist.ProcessGroup | None = None
    """For Python's values, which stay on the host whatever the device."""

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

    def average_(self, tensors: Sequence[Tensor]) -> None:
        """Replace each by its mean over the processes, in one exchange."""
        means = self.sum_(torch.cat([tensor.flatten() for tensor in tensors])).div_(self.count)
        for tensor, mean in zip(tensors, means.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))

    def from_leader(self, value: Any = None) -> Any:
        """The first process's value, in every process."""
        return self.deal([value] * self.count)

    def deal(self, values: Sequence[Any] = ()) -> Any:
        """The first process gives a value for each, and each gets its own."""
        if self.count == 1:
            return values[0]
        own: list[Any] = [None]
        with _contact():
            dist.scatter_object_list(own, list(values) if self.leads else None, src=0, group=self.messages)
        return own[0]

    def to_leader(self, value: Any = None) -> list[Any]:
        """Every process's value, for the first. The others get an empty list."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count if self.leads else []
        with _contact():
            dist.gather_object(value, values or None, dst=0, group=self.messages)
        return values

    def swap(self, sent: Sequence[tuple[Tensor, int]], received: Sequence[tuple[Tensor, int]]) -> None:
        """Send tensors to other processes, and fill tensors from them. Between two processes, the order is kept."""
        operations = [dist.P2POp(dist.isend, *each) for each in sent]
        operations += [dist.P2POp(dist.irecv, *each) for each in received]
        with _contact():
            for request in dist.batch_isend_irecv(operations):
                request.wait()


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
    with _contact():
        if started_here:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        messages: Any = dist.new_group(backend="gloo", timeout=_PATIENCE_WITH_LEADER)
    try:
        yield Shards(dist.get_rank(), dist.get_world_size(), messages)
    finally:
        dist.destroy_process_group(None if started_here else messages)


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TercetError("lost contact with another process of the job; continue the run with --resume") from error
