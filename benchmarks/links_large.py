"""A generated graph with skewed degrees and planted structure: time, memory and learning as it grows, and the peers."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import TERCET, measure, save_result

RELATIONS, COMMUNITY, DIM = 20, 100, 128


def generate(path, facts):
    """Half the relations stay within a community of entities, and half lead to another. Tails follow Zipf's law."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    facts, rng = int(facts), np.random.default_rng(0)
    entities, drawn = facts // 10, facts * 11 // 10
    communities = entities // COMMUNITY
    heads = rng.permutation(entities)[(entities * rng.random(drawn) ** 1.5).astype(np.int64)]
    heads[:entities] = np.arange(entities)
    relations = rng.integers(RELATIONS, size=drawn)
    shifts = rng.integers(communities, size=RELATIONS) * (np.arange(RELATIONS) % 2)
    targets = (heads // COMMUNITY + shifts[relations]) % communities
    tails = targets * COMMUNITY + ((COMMUNITY + 1) ** rng.random(drawn)).astype(np.int64) - 1
    kept = np.sort(np.unique((heads * RELATIONS + relations) * entities + tails, return_index=True)[1])[:facts]
    table = pa.table({"head": heads[kept], "relation": relations[kept], "tail": tails[kept]})
    csv.write_csv(table, path, csv.WriteOptions(delimiter="\t", include_header=False))
    return {"facts": len(kept), "entities": entities}


def tercet_rate(path):
    """Steps of the default settings, and one pass of the ensemble."""
    import itertools

    import numpy as np
    import torch

    from tercet.io.sources import read_split
    from tercet.links.embedding.recipes import choose_settings, rows_scored
    from tercet.links.embedding.trainer import Trainer
    from tercet.links.options import TrainOptions

    split = read_split(path).for_training()
    settings = choose_settings(TrainOptions(dim=DIM, batch_size=512), split)
    trainer, times = Trainer(split, settings, torch.device("cpu")), []
    for step, batch in enumerate(
        itertools.islice(trainer.batches.epoch(np.random.default_rng(0), trainer.shards), 900)
    ):
        trainer._step(batch, step, None)
        times.append(time.perf_counter())
    step_seconds = (times[-1] - times[100]) / (len(times) - 101)
    trainer.ensemble.update()
    start = time.perf_counter()
    trainer.ensemble.update()
    return {
        "step_seconds": step_seconds,
        "facts_per_second": settings.batch_size / step_seconds,
        "negatives_per_fact": 2 * (rows_scored(settings, trainer.entities) - 1),
        "ensemble_share": trainer._snapshots * (time.perf_counter() - start) / (step_seconds * len(trainer.batches)),
    }


def pykeen_rate(path, batch, negatives, steps):
    """Negative sampling with the same model and optimizer, timed between the batches of a short epoch."""
    import torch
    from pykeen.models import ComplEx
    from pykeen.training import SLCWATrainingLoop, TrainingCallback
    from pykeen.triples import CoreTriplesFactory

    from tercet.io.sources import read_split

    graph, batch, times = read_split(path).graph, int(batch), []

    class Clock(TrainingCallback):
        def post_batch(self, *_, **__):
            times.append(time.perf_counter())

    triples = torch.from_numpy(graph.triples[: batch * int(steps)]).long()
    facts = CoreTriplesFactory(triples, len(graph.entities), len(graph.relations))
    model = ComplEx(triples_factory=facts, embedding_dim=DIM // 2, loss="softplus", regularizer=None, random_seed=0)
    SLCWATrainingLoop(
        model=model,
        triples_factory=facts,
        optimizer="adagrad",
        negative_sampler_kwargs={"num_negs_per_pos": int(negatives)},
        automatic_memory_optimization=False,
    ).train(facts, num_epochs=1, batch_size=batch, use_tqdm=False, pin_memory=False, callbacks=Clock())
    return {
        "batch": batch,
        "negatives": negatives,
        "facts_per_second": batch * (len(times) - 1) / (times[-1] - times[0]),
    }


def worker(function, *arguments):
    return json.loads(measure([sys.executable, __file__, "--worker", function.__name__, *arguments]).stdout)


def whole_command(path, run, epochs, launcher=TERCET):
    options = "--dim", DIM, "--epochs", epochs, "--batch-size", 512, "--holdout-limit", 2000, "--device", "cpu"
    training = measure([*launcher, "train", path, "--out", run, "--json", *options])
    return {
        "seconds": training.seconds,
        "gb": training.peak_bytes / 1e9,
        "validation": json.loads(training.stdout)["validation"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(globals()[arguments.worker[0]](*arguments.worker[1:])))
        return
    for facts in arguments.facts:
        with tempfile.TemporaryDirectory() as scratch:
            path, run = Path(scratch) / "facts.tsv", Path(scratch) / "run"
            result = worker(generate, path, facts) | {"rate": worker(tercet_rate, path)}
            result["train"] = whole_command(path, run, arguments.epochs)
            ranking = measure([*TERCET, "evaluate", run, "--json"])
            ranked = json.loads(ranking.stdout)
            result["evaluate"] = {"seconds": ranking.seconds, "gb": ranking.peak_bytes / 1e9}
            listing = measure([*TERCET, "discover", run, "--relation", "1", "--json"])
            result["discover"] = {"seconds": listing.seconds, "gb": listing.peak_bytes / 1e9}
            result["test_mrr"] = {"delivered": ranked["mrr"], "embedding": ranked["embedding"]["mrr"]}
            if facts == max(arguments.facts):
                result["pykeen"] = [worker(pykeen_rate, path, *setting) for setting in ((512, 64, 6), (16384, 16, 4))]
        print(json.dumps(result, indent=1), flush=True)
        save_result(f"links-large-{facts}", result)


if __name__ == "__main__":
    main()
