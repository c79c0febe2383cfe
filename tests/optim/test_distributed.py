"""Two processes under DistributedDataParallel against one on the joined batch."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from tercet import KFAC, NaturalGradient

ROWS = 30


class Network(nn.Module):
    """Has a convolution, a wide layer, a parameter without factors, and a layer that only the first rows reach."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(2, 15, 3), nn.Tanh(), nn.Flatten(), nn.Linear(540, 6), nn.LayerNorm(6))
        self.head, self.rare = nn.Linear(6, 3), nn.Linear(6, 3)
        self.double()

    def forward(self, x, rows):
        hidden = self.body(x[rows])
        logits, rare = self.head(hidden), (rows < 5).nonzero()[:, 0]
        return logits.index_add(0, rare, self.rare(hidden[rare])) if len(rare) else logits


def train(module, optimizer, rows, processes):
    random = torch.Generator().manual_seed(0)
    for _ in range(10):
        x = torch.randn(ROWS, 2, 8, 8, generator=random, dtype=torch.float64)
        y = torch.randint(3, (ROWS,), generator=random)
        optimizer.zero_grad()
        (cross_entropy(module(x, rows), y[rows], reduction="sum") * processes / ROWS).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def work(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    rows, results = torch.arange(ROWS).split([18, 12])[rank], {}
    for given in ("the wrapper", "the module"):
        wrapper = DistributedDataParallel(Network(), find_unused_parameters=True)
        optimizer = NaturalGradient(wrapper if given == "the wrapper" else wrapper.module)
        results[given] = train(wrapper, optimizer, rows, 2)
    module = Network()
    results["alone"] = train(module, NaturalGradient(module), rows, 1)
    kfac = KFAC(wrapper.module)
    with pytest.raises(RuntimeError, match="DistributedDataParallel"):
        train(wrapper, optimizer, rows, 2)
    kfac.remove()
    torch.save(results, folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="needs torch.distributed")
def test_two_processes_give_the_weights_of_one(tmp_path):
    with subprocess.Popen([sys.executable, __file__, "1", tmp_path]) as other:
        try:
            work(0, tmp_path)
        finally:
            if distributed.is_initialized():
                distributed.destroy_process_group()
    assert other.returncode == 0
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    module = Network()
    joined = train(module, NaturalGradient(module), torch.arange(ROWS), 1)
    for given in ("the wrapper", "the module"):
        assert first[given].equal(second[given])
        torch.testing.assert_close(first[given], joined, rtol=0, atol=1e-9)

    module = Network()  # without the wrapper, a process shares nothing
    torch.testing.assert_close(first["alone"], train(module, NaturalGradient(module), torch.arange(18), 1))


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
