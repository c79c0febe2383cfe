"""The paper's GCN, 200 epochs with validation, in tercet and in PyG with `cached=True`.

python benchmarks/nodes_speed.py DATA     # DATA holds cora.npz, citeseer.npz and pubmed.npz
"""

import statistics
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from harness import save_result
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.nn import GCNConv

import tercet


def train_pyg(graph, sparse: bool, epochs: int = 200) -> float:
    """Only the loop is timed, and not the making of its tensors."""
    x = torch.from_numpy(graph.numbers.toarray())
    x /= x.sum(1, keepdim=True).clamp_min(1e-12)
    x = x.to_sparse_csr() if sparse else x
    edges = torch.from_numpy(np.hstack([graph.edges.pairs, graph.edges.pairs[::-1]])).long()
    y = torch.tensor(graph.labels.to_numpy(int))
    train, valid = (torch.from_numpy(np.flatnonzero(graph.split == code)) for code in (0, 1))

    start = time.perf_counter()
    first, second = GCNConv(x.shape[1], 16, cached=True), GCNConv(16, int(y.max()) + 1, cached=True)
    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": second.parameters()}]
    optimizer = torch.optim.Adam(groups, 0.01, fused=True)

    def loss(rows, training):
        return cross_entropy(second(dropout(first(x, edges).relu(), 0.5, training), edges)[rows], y[rows])

    for _ in range(epochs):
        optimizer.zero_grad()
        loss(train, True).backward()
        optimizer.step()
        with torch.no_grad():
            loss(valid, False).item()
    return time.perf_counter() - start


def train_tercet(graph, epochs: int = 200, **options) -> float:
    """The whole call is timed, with the scaling of the features and the final predictions."""
    start = time.perf_counter()
    tercet.nodes.train(graph, recipe="paper", epochs=epochs, device="cpu", **options)
    return time.perf_counter() - start


CONTENDERS = {
    "PyG, Adam": partial(train_pyg, sparse=False),
    "PyG, Adam, sparse features": partial(train_pyg, sparse=True),
    "tercet, Adam": partial(train_tercet, preconditioner="none"),
    "tercet, K-FAC": partial(train_tercet, damping=0.1),
    "tercet, K-FAC with gamma": partial(train_tercet, damping=0.1, gamma=3),
}


def main(data: tyro.conf.Positional[Path], repeats: int = 3) -> None:
    warnings.filterwarnings("ignore", "Sparse")
    seconds = {name: [] for name in CONTENDERS}
    graphs = ("cora", "citeseer", "pubmed")
    for graph in (tercet.nodes.read_graph(data / f"{name}.npz") for name in graphs):
        for run in CONTENDERS.values():
            run(graph, epochs=3)
        rounds = [{name: run(graph) for name, run in CONTENDERS.items()} for _ in range(repeats)]
        for name, times in seconds.items():
            times.append(statistics.median(each[name] for each in rounds))
    peer = np.min([times for name, times in seconds.items() if name.startswith("PyG")], axis=0)  # on each graph
    speedups = {name: statistics.geometric_mean(peer / times) for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"| {name} | {' | '.join(f'{each:.2f}' for each in times)} | {speedups[name]:.1f} |")
    save_result("nodes_speed", {"graphs": graphs, "repeats": repeats, "seconds": seconds, "speedups": speedups})


if __name__ == "__main__":
    tyro.cli(main)
