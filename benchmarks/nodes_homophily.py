"""The default recipe beside a features-only network and a GCN, on generated graphs across the range of homophily.

python benchmarks/nodes_homophily.py
"""

from functools import partial

import torch
import tyro
from journal import Journal, print_row, spread
from nodes_graphs import planted_graph
from torch import nn
from torch.nn.functional import cross_entropy

import tercet

NETWORKS = ("features only", "GCN", "default")


def features_only(graph: dict, seed: int) -> float:
    """A perceptron in plain PyTorch, with its weight decay and its epoch chosen on validation."""
    x, y = torch.from_numpy(graph["x"]), torch.from_numpy(graph["y"])
    train, valid, test = ((x[graph[f"{name}_mask"]], y[graph[f"{name}_mask"]]) for name in ("train", "val", "test"))
    best_loss, accuracy = torch.inf, 0.0
    for decay in (5e-4, 5e-3, 5e-2):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, int(y.max()) + 1))
        optimizer = torch.optim.Adam(network.parameters(), 0.01, weight_decay=decay, fused=True)
        for _ in range(200):
            optimizer.zero_grad()
            cross_entropy(network.train()(train[0]), train[1]).backward()
            optimizer.step()
            with torch.no_grad():
                if (loss := cross_entropy(network.eval()(valid[0]), valid[1])) < best_loss:
                    best_loss, accuracy = loss, (network(test[0]).argmax(1) == test[1]).float().mean().item()
    return accuracy


def compare(homophily: float, seed: int) -> list[float]:
    graph = planted_graph(2000, 8000, 32, homophily=homophily, seed=seed)
    recipes = ({"recipe": "paper", "preconditioner": "none"}, {})
    runs = (tercet.nodes.train(graph, seed=seed, **options) for options in recipes)
    return [features_only(graph, seed), *(run.evaluate()["accuracy"] for run in runs)]


def main(seeds: int = 3, minutes: float | None = None) -> None:
    journal = Journal("nodes_homophily", minutes)
    print_row("homophily", *NETWORKS, "default less features only, worst seed")
    for homophily in (0.0, 0.1, 0.25, 0.4, 0.6, 0.8, 1.0):
        runs = [
            journal.result({"homophily": homophily, "seed": seed}, partial(compare, homophily, seed))
            for seed in range(seeds)
        ]
        columns = [spread(100 * each for each in column) for column in zip(*runs, strict=True)]
        print_row(homophily, *columns, f"{min(100 * (run[2] - run[0]) for run in runs):+.1f}")


if __name__ == "__main__":
    tyro.cli(main)
