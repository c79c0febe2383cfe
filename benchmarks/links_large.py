"""Generated graphs through the command line, with no options and with `--no-paths`: time, memory and test MRR.

`--beside` names the `src` folder of another version of tercet, which then takes its turn on each graph.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import TERCET, measure, save_result
from links_graphs import GRAPHS, generate

DIM = 128
WAYS = {"default": [], "no-paths": ["--no-paths"]}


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


def write_questions(path, count, target):
    """Of the first facts, which have distinct heads: half ask for the tail, and half for the head."""
    with open(path) as facts, open(target, "w") as questions:
        for number, line in enumerate(itertools.islice(facts, count)):
            head, relation, tail = line.split()
            print(*((head, relation, "?") if number % 2 else ("?", relation, tail)), sep="\t", file=questions)


def whole_command(path, options, source, questions):
    environment = {"PYTHONPATH": str(source)} if source else {}
    with tempfile.TemporaryDirectory() as scratch:
        run, asked, answers = (Path(scratch) / name for name in ("run", "questions.tsv", "answers.csv"))
        training = measure([*TERCET, "train", path, "--out", run, "--device", "cpu", *options], environment)
        ranking = measure([*TERCET, "evaluate", run, "--json"], environment)
        result = {
            "train_seconds": training.seconds,
            "train_gb": training.peak_bytes / 1e9,
            "evaluate_seconds": ranking.seconds,
            "test_mrr": json.loads(ranking.stdout)["mrr"],
        }
        if questions and not source:
            write_questions(path, questions, asked)
            answering = measure([*TERCET, "predict", run, "--questions", asked, "--out", answers])
            result |= {"predict_seconds": answering.seconds, "predict_gb": answering.peak_bytes / 1e9}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=1_000_000)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--questions", type=int, default=0, help="also time the top ten answers to so many")
    parser.add_argument("--pykeen", action="store_true", help="also the facts a second of its negative sampling")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(globals()[arguments.worker[0]](*arguments.worker[1:])))
        return
    results = {}
    for graph in arguments.graphs:
        with tempfile.TemporaryDirectory() as scratch:
            worker(generate, path := Path(scratch) / "facts.tsv", arguments.facts, graph)
            for options in map(WAYS.get, arguments.ways):
                for source in dict.fromkeys([None, arguments.beside]):
                    name = " ".join([graph, *options, "beside" if source else "this"])
                    results[name] = whole_command(
                        path, ["--holdout-limit", 2000, *options], source, arguments.questions
                    )
                    print(name, results[name], flush=True)
            if arguments.pykeen:
                results[graph] = [worker(pykeen_rate, path, *setting) for setting in ((512, 64, 6), (16384, 16, 4))]
    save_result(f"links-large-{arguments.facts}", results)


if __name__ == "__main__":
    main()
