"""Izadi et al. 2020, "Optimization of Graph Neural Networks with Natural Gradient Descent", by tercet's public API.

python benchmarks/natural_gradient.py table        # each optimizer on three graphs and three splits
python benchmarks/natural_gradient.py figure       # Fig. 1: validation loss by epoch
python benchmarks/natural_gradient.py sensitivity  # to ε and γ
python benchmarks/natural_gradient.py race         # time to a given validation loss

Settings are chosen by the validation loss of seed 0. Finished runs are kept, so a command can be stopped and repeated.
"""

import math
import statistics
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro
from harness import RESULTS
from journal import Journal, print_row, spread
from nodes_citations import CITATION_GRAPHS, read_citation_graph

import tercet

DAMPINGS = (1.0, 0.1, 0.01, 1e-3, 1e-4)
GAMMAS = (0.3, 1.0, 3.0, 10.0)
LADDERS = {
    "hidden": (16, 64),
    "damping": DAMPINGS,
    "gamma": GAMMAS,
    "learning_rate": (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
    "weight_decay": (0.0, 5e-6, 5e-5, 5e-4, 2e-3),
}


@dataclass(frozen=True)
class Variant:
    start: dict[str, Any]
    searched: tuple[str, ...] = ()
    parent: str | None = None  # whose chosen settings the search starts from


def _variants(name: str, optimizer: str, rate: float, decay: float) -> dict[str, Variant]:
    plain = {"optimizer": optimizer, "preconditioner": "none", "hidden": 16}
    tuned = plain | {"learning_rate": rate, "weight_decay": decay, "hidden": 64}
    return {
        name: Variant(plain),
        f"{name}, tuned": Variant(tuned, ("learning_rate", "weight_decay", "hidden")),
        f"{name}, K-FAC": Variant({"optimizer": optimizer, "damping": 0.1, "hidden": 16}, ("damping", "hidden")),
        f"{name}, K-FAC, γ": Variant({"gamma": 3.0}, ("gamma", "damping"), f"{name}, K-FAC"),
        f"{name}, K-FAC, γ, self-training": Variant({"self_training": 1}, ("gamma", "damping"), f"{name}, K-FAC, γ"),
    }


VARIANTS = _variants("Adam", "adam", 0.03, 5e-5) | _variants("SGD", "sgd", 1.0, 5e-5)
VARIANTS["Adam, self-training"] = Variant({"gamma": 3.0, "self_training": 1}, ("gamma", "hidden"), "Adam")
FIGURE_VARIANTS = ("Adam", "SGD", "Adam, K-FAC", "SGD, K-FAC", "Adam, K-FAC, γ", "SGD, K-FAC, γ")


class Runs:
    def __init__(self, data: Path | None, graphs: tuple[str, ...], minutes: float | None) -> None:
        self.graphs = graphs
        self._journal = Journal("natural_gradient", minutes)
        self._graph = cache(lambda name: read_citation_graph(data, name))

    def run(
        self, graph: str, split: int, settings: dict[str, Any], seed: int = 0, timed: bool = False
    ) -> dict[str, Any]:
        """`timed` keeps a run apart from those of the other commands, which need no idle machine."""
        options = settings | {"recipe": "paper", "paper_split": split, "seed": seed}

        def train() -> dict[str, Any]:
            try:
                predictor = tercet.nodes.train(self._graph(graph), **options)
            except tercet.TercetError as error:
                return {"valid_loss": math.inf, "accuracy": math.nan, "error": str(error)}
            curves = predictor.history()[["valid_loss", "seconds"]].round(5).to_dict("list")
            accuracy = 100 * predictor.evaluate()["accuracy"]
            return {"valid_loss": predictor.chosen["valid_loss"], "accuracy": accuracy, "curves": curves}

        return self._journal.result({"graph": graph, "timed": timed, **options}, train)

    def chosen(self, graph: str, split: int, name: str) -> dict[str, Any]:
        """Walks each searched setting along its ladder for as long as the validation loss falls."""
        variant = VARIANTS[name]
        best = (self.chosen(graph, split, variant.parent) if variant.parent else {}) | variant.start
        for setting in variant.searched:
            ladder = LADDERS[setting]
            place = ladder.index(best[setting])
            for values in (ladder[place + 1 :], ladder[:place][::-1]):
                for value in values:
                    other = best | {setting: value}
                    if self.run(graph, split, other)["valid_loss"] >= self.run(graph, split, best)["valid_loss"]:
                        break
                    best = other
                if best[setting] != ladder[place]:
                    break
        return best

    def seeds(
        self, graph: str, split: int, name: str, count: int, timed: bool = False, **change: Any
    ) -> list[dict[str, Any]]:
        settings = self.chosen(graph, split, name) | change
        return [self.run(graph, split, settings, seed, timed) for seed in range(count)]


def table(runs: Runs, splits: tuple[int, ...], seeds: int) -> None:
    """Test accuracy. The last rows take the K-FAC variant of lowest mean validation loss to at least ten seeds."""
    for split in splits:
        results = {(name, graph): runs.seeds(graph, split, name, seeds) for graph in runs.graphs for name in VARIANTS}
        print_row(f"split {split}", *runs.graphs)
        for name in VARIANTS:
            print_row(name, *(_accuracy(results[name, graph]) for graph in runs.graphs))
        losses = {key: statistics.mean(run["valid_loss"] for run in each) for key, each in results.items()}
        natural = [name for name in VARIANTS if "K-FAC" in name]
        best = {graph: min((losses[name, graph], name) for name in natural)[1] for graph in runs.graphs}
        print_row(
            "best K-FAC variant", *(_accuracy(runs.seeds(g, split, name, max(seeds, 10))) for g, name in best.items())
        )
        print_row("which", *(f"{name}: {_describe(runs.chosen(graph, split, name))}" for graph, name in best.items()))
        print()


def figure(runs: Runs, splits: tuple[int, ...], seeds: int) -> None:
    """Mean and standard deviation over the seeds, with 64 hidden units as in the paper."""
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(11, 3 * len(splits)), layout="constrained")
    for split, row in zip(splits, drawing.subplots(len(splits), len(runs.graphs), squeeze=False), strict=True):
        for graph, axes in zip(runs.graphs, row, strict=True):
            for name in FIGURE_VARIANTS:
                results = runs.seeds(graph, split, name, seeds, hidden=64)
                losses = np.array([run["curves"]["valid_loss"] for run in results])
                epochs, mean, deviation = np.arange(1, losses.shape[1] + 1), losses.mean(0), losses.std(0)
                (line,) = axes.plot(epochs, mean, "--" if "γ" in name else "-", label=name, linewidth=1.2)
                axes.fill_between(epochs, mean - deviation, mean + deviation, color=line.get_color(), alpha=0.15)
            axes.set(title=f"{graph}, split {split}", xlabel="epoch", ylabel="validation loss")
    drawing.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    drawing.savefig(path := RESULTS / "natural-gradient.png", dpi=90)
    print(f"wrote {path}")


def sensitivity(runs: Runs, splits: tuple[int, ...], seeds: int) -> None:
    """Test accuracy of Adam with K-FAC and 16 hidden units on Cora."""
    rows = {"no γ": {}} | {f"γ {gamma:g}": {"gamma": gamma} for gamma in (0.3, 3.0)}
    rows |= {f"γ {gamma:g}, self-training": {"gamma": gamma, "self_training": 1} for gamma in (0.3, 1.0, 3.0)}
    for split in splits:
        print_row(f"split {split}", *(f"ε {damping:g}" for damping in DAMPINGS))
        for name, change in rows.items():
            grid = [{"optimizer": "adam", "hidden": 16, "damping": damping} | change for damping in DAMPINGS]
            print_row(
                name, *(_accuracy([runs.run("cora", split, each, seed) for seed in range(seeds)]) for each in grid)
            )
        print()


def race(runs: Runs, splits: tuple[int, ...], seeds: int) -> None:
    """Median epochs and seconds to come within 2% of the lowest validation loss of plain Adam, all 64 wide."""
    for split in splits:
        goals = {
            graph: 1.02
            * statistics.mean(run["valid_loss"] for run in runs.seeds(graph, split, "Adam", seeds, True, hidden=64))
            for graph in runs.graphs
        }
        print_row(f"split {split}", *(f"{graph}, to {goal:.3f}" for graph, goal in goals.items()))
        for name in ("Adam", "Adam, tuned", "Adam, K-FAC", "SGD, tuned", "SGD, K-FAC"):
            print_row(
                name,
                *(
                    _arrival(runs.seeds(graph, split, name, seeds, True, hidden=64), goal)
                    for graph, goal in goals.items()
                ),
            )
        print()


def _arrival(results: list[dict[str, Any]], goal: float) -> str:
    arrivals = []
    for curves in (run["curves"] for run in results):
        reached = [epoch for epoch, loss in enumerate(curves["valid_loss"]) if loss <= goal]
        arrivals.append((reached[0] + 1, curves["seconds"][reached[0]]) if reached else (math.inf, math.inf))
    epochs, seconds = np.median(arrivals, axis=0)
    return f"{epochs:.0f} epochs, {seconds:.3f} s" if math.isfinite(epochs) else "never"


def _accuracy(results: list[dict[str, Any]]) -> str:
    return "diverged" if any("error" in run for run in results) else spread(run["accuracy"] for run in results)


def _describe(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} {settings[name]:g}" for name in LADDERS if name in settings)


def main(
    what: tyro.conf.Positional[Literal["table", "figure", "sensitivity", "race"]],
    data: Path | None = None,
    graphs: tuple[str, ...] = CITATION_GRAPHS,
    splits: tuple[int, ...] = (1, 2, 3),
    seeds: int = 10,
    minutes: float | None = None,
) -> None:
    """Reproduce the paper's experiments.

    Args:
        what: The result to make.
        data: A folder with cora.npz, citeseer.npz and pubmed.npz. Unset, they are fetched by name.
        graphs: The graphs to run.
        splits: The paper's splits to run.
        seeds: Runs behind each figure.
        minutes: Stop after this long, with exit status 3.
    """
    commands = {"table": table, "figure": figure, "sensitivity": sensitivity, "race": race}
    commands[what](Runs(data, graphs, minutes), splits, seeds)


if __name__ == "__main__":
    tyro.cli(main)
