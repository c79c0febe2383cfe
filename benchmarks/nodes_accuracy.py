"""The default recipe on the public splits of the citation graphs, and on chameleon's traffic.

python benchmarks/nodes_accuracy.py --data DATA     # DATA holds the three .npz files and the folder chameleon
"""

import time
from functools import partial
from pathlib import Path

import tyro
from journal import Journal, print_row, spread
from nodes_citations import CITATION_GRAPHS, read_citation_graph

import tercet


def train(graph, **options) -> dict:
    start = time.perf_counter()
    predictor = tercet.nodes.train(graph, **options)
    return {"seconds": time.perf_counter() - start, "metrics": predictor.metrics}


def main(data: Path | None = None, seeds: int = 10, regression_seeds: int = 3, minutes: float | None = None) -> None:
    journal = Journal("nodes_accuracy", minutes)

    def runs(name, graph, count, **options):
        questions = ({"seed": seed, **options} for seed in range(count))
        return [journal.result({"graph": name, **each}, partial(train, graph, **each)) for each in questions]

    print_row("graph", "validation", "test", "seconds")
    for name in CITATION_GRAPHS:
        results = runs(name, read_citation_graph(data, name), seeds)
        accuracies = [spread(100 * run["metrics"][split]["accuracy"] for run in results) for split in ("valid", "test")]
        print_row(name, *accuracies, spread(run["seconds"] for run in results))

    if data is not None and regression_seeds:
        graph = tercet.nodes.read_graph(data / "chameleon")
        print_row("chameleon, log traffic", "test R²", "test RMSE")
        for name, options in (("features only", {"layers": "own", "depth": 0}), ("default", {})):
            tests = [
                run["metrics"]["test"] for run in runs("chameleon", graph, regression_seeds, log_target=True, **options)
            ]
            print_row(name, *(spread((test[measure] for test in tests), 3) for measure in ("r2", "rmse")))


if __name__ == "__main__":
    tyro.cli(main)
