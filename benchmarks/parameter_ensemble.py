"""The ensemble paper's tables and its plot of the weights, as Markdown. Stop at any time, and repeat to go on."""

import argparse
import itertools
import statistics
from pathlib import Path

import numpy as np
import torch
from harness import RESULTS
from journal import Journal, print_row, spread
from links_accuracy import source

import tercet

SMALL = ("umls", "kinship")
MODELS = ("distmult", "complex", "qmult")
DIMS = (2, 4, 8, 16, 32, 64, 128, 256)
TRIGGERS = (0.01, 0.05)
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")
LAST_EPOCHS = 40  # over which the swing is measured
REDUCED = {"dim": 64, "epochs": 6, "paths": False}


class Study:
    def __init__(self, arguments):
        self.data, self.seeds, self.full = arguments.data, range(arguments.seeds), arguments.full
        self.journal = Journal("parameter-ensemble", arguments.minutes)

    def run(self, graph, splits=("test",), **options):
        """The ensemble's and the last iterate's metrics on each split, and their swing in validation MRR."""

        def compute():
            model = tercet.train(source(self.data, graph), **options)
            checks = [entry for entry in model.summary()["history"] if "mrr" in entry][-LAST_EPOCHS - 1 :]
            curves = {"ensemble": "mrr", "last": "last_mrr"}
            swing = {name: np.abs(np.diff([check[key] for check in checks])).mean() for name, key in curves.items()}
            results = {split: model.evaluate(split, last=True) for split in splits}
            measured = {split: {"ensemble": r["embedding"], "last": r["last_iterate"]} for split, r in results.items()}
            return measured | {"swing": swing, "valid_mrr": checks[-1]["mrr"]}

        return self.journal.result({"graph": graph, "splits": splits, **options}, compute)

    def paper(self, graph, **options):
        return [self.run(graph, **{"recipe": "paper", "model": "distmult"} | options, seed=seed) for seed in self.seeds]


def cell(runs, which, split="test", metric="mrr"):
    return spread((run[split][which][metric] for run in runs), 3)


def header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def table_8(study):
    header("graph", "width", "last iterate", "uniform", "λ = 1.1")
    wins = []
    for graph, dim in itertools.product(SMALL, DIMS):
        uniform, growing = (study.paper(graph, dim=dim, ensemble=schedule) for schedule in ("uniform", "exponential"))
        print_row(graph, dim, cell(uniform, "last"), cell(uniform, "ensemble"), cell(growing, "ensemble"))
        for run in uniform + growing if dim >= 32 else ():
            wins += [run["test"]["ensemble"][metric] > run["test"]["last"][metric] for metric in METRICS]
    print(f"\nFrom width 32 on, the ensemble is ahead in {sum(wins)} of {len(wins)} test figures.")


def schedules(study):
    header("graph", "width", "triggered", "polynomial", "swing: last iterate", "uniform", "λ = 1.1", "polynomial")
    for graph, dim in itertools.product(SMALL, (32, 256)):
        runs = {name: study.paper(graph, dim=dim, ensemble=name) for name in ("uniform", "exponential", "polynomial")}
        tried = [study.paper(graph, dim=dim, ensemble="triggered", trigger=trigger) for trigger in TRIGGERS]
        triggered = max(tried, key=lambda seeds: sum(run["valid_mrr"] for run in seeds))
        swings = [(runs["uniform"], "last"), *((seeds, "ensemble") for seeds in runs.values())]
        swings = [f"{statistics.mean(run['swing'][which] for run in seeds):.4f}" for seeds, which in swings]
        print_row(graph, dim, cell(triggered, "ensemble"), cell(runs["polynomial"], "ensemble"), *swings)


def table_9(study):
    splits = ("train", "valid", "test")
    header("graph", "model", *(f"{split}: {which}" for split in splits for which in ("last", "ensemble")))
    for graph, model in itertools.product(SMALL, MODELS):
        runs = study.paper(graph, model=model, layer_norm=False, splits=splits)
        print_row(graph, model, *(cell(runs, which, split) for split in splits for which in ("last", "ensemble")))


def tables_4_to_6(study):
    size = {"recipe": "paper"} if study.full else REDUCED
    graphs = ["fb15k-237", "nell-995-h100", "nell-995-h50", "nell-995-h25", *["yago3-10"] * study.full]
    header("graph", "model", "last iterate", "ensemble")
    for graph, model in itertools.product(graphs, MODELS):
        result = study.run(graph, model=model, **size)["test"]
        print_row(graph, model, *(f"{result[which]['mrr']:.3f}" for which in ("last", "ensemble")))
    for graph, model in itertools.product(("mutagenesis", "carcinogenesis"), MODELS):
        options = {"folds": 10, "model": model, **size}
        result = study.journal.result(
            {"graph": graph, **options},
            lambda graph=graph, options=options: tercet.cross_validate(source(study.data, graph), **options),
        )
        columns = ([fold[which]["mrr"] for fold in result["folds"]] for which in ("last_iterate", "embedding"))
        print_row(graph, model, *(spread(values, 3) for values in columns))


def weights(study):
    """Reads each epoch's weight off the ensemble itself, by giving it a parameter that marks the epoch."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, schedule in {
        "uniform": {"start": 200},
        "λ = 1.05": {"start": 200, "growth": 1.05},
        "λ = 1.1": {"start": 200, "growth": 1.1},
        "polynomial": {"power": 2},
    }.items():
        marker = torch.nn.Linear(250, 1, bias=False)
        ensemble = tercet.ParameterEnsemble(marker, **schedule)
        for epoch in torch.eye(250):
            marker.weight.data[0] = epoch
            ensemble.update()
        axes.plot(range(1, 251), ensemble.averaged().weight.detach()[0], label=name)
    axes.set(xlabel="epoch", ylabel="weight in the ensemble")
    axes.legend(frameon=False)
    figure.savefig(RESULTS / "ensemble-weights.png", dpi=100)


def main():
    parts = {part.__name__: part for part in (weights, table_8, table_9, schedules, tables_4_to_6)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with a subfolder for each graph; unset, they are downloaded"
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--full", action="store_true", help="Tables 4 to 6 by the paper recipe, with YAGO3-10: for a GPU"
    )
    parser.add_argument("--minutes", type=float, help="stop after about this long")
    arguments = parser.parse_args()
    study = Study(arguments)
    for name in arguments.parts:
        parts[name](study)


if __name__ == "__main__":
    main()
