"""PyTorch-BigGraph beside tercet on the generated graph: seconds of training, and test MRR after each epoch.

Needs `pip install torchbiggraph "setuptools<80"`. Both learn ComplEx by softmax; tercet ranks for both.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch
from harness import hardware, save_result
from links_graphs import generate
from links_large import DIM
from links_workers import trainer_of
from torchbiggraph.config import parse_config
from torchbiggraph.train import train_and_report_stats

from tercet.graph.holdouts import HoldoutRule, hold_out
from tercet.io.sources import read_split
from tercet.links.embedding.recipes import choose_settings
from tercet.links.models import with_weights
from tercet.links.options import TrainOptions
from tercet.links.scoring.evaluation import evaluate
from tercet.links.scoring.scorer import Scorer


def measured(split, model, seconds):
    scorer = Scorer(split.graph, model)
    ranked = {f"{part}_mrr": evaluate(scorer, split, split.part(part))["mrr"] for part in ("valid", "test")}
    return {"seconds": seconds, **ranked}


def tercet_course(split, epochs):
    start = time.perf_counter()
    settings = choose_settings(TrainOptions(dim=DIM, epochs=epochs), split.for_training())
    trainer, course = trainer_of(split.for_training(), settings, "cpu"), []
    while not trainer.finished:
        trainer.run_epoch()
        course.append(measured(split, with_weights("complex", trainer.delivered()), time.perf_counter() - start))
        start = time.perf_counter() - course[-1]["seconds"]
    return course


def biggraph_course(split, epochs, rate, negatives, folder):
    graph = split.graph
    (folder / "entity_count_all_0.txt").write_text(str(len(graph.entities)))
    (folder / "dynamic_rel_count.txt").write_text(str(len(graph.relations)))
    with h5py.File(folder / "edges_0_0.h5", "w") as file:
        file.attrs["format_version"] = 1
        for name, column in zip(("lhs", "rel", "rhs"), graph.triples.T, strict=True):
            file[name] = column.astype(np.int64)
    config = {
        "entity_path": str(folder),
        "edge_paths": [str(folder)],
        "checkpoint_path": str(folder / "model"),
        "checkpoint_preservation_interval": 1,
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}],
        "dynamic_relations": True,
        "global_emb": False,
        "dimension": DIM,
        "comparator": "dot",
        "loss_fn": "softmax",
        "lr": rate,
        "num_batch_negs": negatives,
        "num_uniform_negs": negatives,
        "num_epochs": epochs,
        "eval_fraction": 0.0,
        "workers": hardware()["cores"],
    }
    start = time.perf_counter()
    times = [time.perf_counter() - start for _ in train_and_report_stats(parse_config(config))]
    return [measured(split, read_model(folder / "model", epoch), seconds) for epoch, seconds in enumerate(times, 1)]


def read_model(folder, epoch):
    def interleaved(real, imaginary):
        return torch.from_numpy(np.stack([real, imaginary], -1)).flatten(-2)

    with h5py.File(folder / f"embeddings_all_0.v{epoch}.h5") as file:
        entities = interleaved(*np.split(file["embeddings"][...], 2, axis=1))
    with h5py.File(folder / f"model.v{epoch}.h5") as file:
        operators = [file[f"model/relations/0/operator/{side}"] for side in ("lhs", "rhs")]
        relations = torch.stack([interleaved(side["real"][...], side["imag"][...]) for side in operators], 1)
    return with_weights("complex", {"entities": entities, "relations": relations.flatten(0, 1)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=1_000_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--biggraph-epochs", type=int, default=4)
    parser.add_argument("--rate", type=float, default=0.1, help="BigGraph's")
    parser.add_argument("--negatives", type=int, default=50, help="BigGraph's, from the batch and as many uniform")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(folder / "facts.tsv", arguments.facts)
        split = hold_out(read_split(folder / "facts.tsv"), HoldoutRule(share=0.1, limit=1000, seed=0))
        result = {"tercet": tercet_course(split, arguments.epochs) if arguments.epochs else []}
        result["biggraph"] = biggraph_course(
            split, arguments.biggraph_epochs, arguments.rate, arguments.negatives, folder
        )
    print(json.dumps(result, indent=1))
    save_result("links-biggraph", result)


if __name__ == "__main__":
    main()
