"""Multi-hop queries: accuracy on UMLS and WN18RR-QA, and latency and memory on FB15k-237.

    python benchmarks/queries.py paper umls wn18rr latency --wn18rr-qa FOLDER [--data FOLDER]

A part whose result is saved is skipped, and trained runs are kept, so the same command resumes. A change to the code
or the machine measures afresh.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from harness import RESULTS, TERCET, code_fingerprint, measure, save_result
from journal import Journal

import tercet
from tercet.io.betae import write_graph

PAPER_SHAPES = ("2p", "3p", "2i", "3i", "ip", "pi", "2u", "up")
METRICS = ("mrr", "hits@1", "hits@3", "hits@10")
TIMED_QUERIES = 200


def source(name: str, arguments: argparse.Namespace) -> str | Path:
    return name if arguments.data is None else arguments.data / name


def trained(name: str, data: str | Path, *flags: object) -> Path:
    """In a process of its own, so that this one stays small for the measurements of memory."""
    run = RESULTS / "query-runs" / code_fingerprint() / name
    measure([*TERCET, "train", data, "--out", run, *flags, *(["--resume"] if run.exists() else [])])
    return run


def evaluated(run: Path, *flags: object) -> dict:
    measured = measure([*TERCET, "evaluate", run, "--json", *flags])
    return json.loads(measured.stdout) | {"seconds": measured.seconds, "peak_bytes": measured.peak_bytes}


def over_seeds(results: list[dict]) -> dict:
    """Each metric's mean by shape and over the shapes, and each seed's MRR."""
    rows = {"mean": results} | {
        row["shape"]: [result["by_shape"][at] for result in results] for at, row in enumerate(results[0]["by_shape"])
    }
    means = {
        metric: {name: statistics.mean(r[metric] for r in row) for name, row in rows.items()} for metric in METRICS
    }
    return means | {"mrr_by_seed": [result["mrr"] for result in results]}


def paper(arguments: argparse.Namespace) -> dict:
    """Table 7 of the ensemble paper: DistMult by its recipe and its search, the last iterate against the ensemble."""
    results = defaultdict(list)
    for seed in range(arguments.seeds):
        run = trained(
            f"paper-{seed}", source("umls", arguments), "--recipe", "paper", "--model", "distmult", "--seed", seed
        )
        for method in ("paper", "default"):
            result = evaluated(run, "--queries", "--shapes", *PAPER_SHAPES, "--method", method, "--last")
            results[f"{method} search, last iterate"].append(result["last_iterate"])
            results[f"{method} search, ensemble"].append(result)
    return {name: over_seeds(rows) for name, rows in results.items()}


def umls(arguments: argparse.Namespace) -> dict:
    runs = [trained(f"umls-{seed}", source("umls", arguments), "--seed", seed) for seed in range(arguments.seeds)]
    return {"default": over_seeds([evaluated(run, "--queries", "--shapes", *PAPER_SHAPES) for run in runs])}


def wn18rr(arguments: argparse.Namespace) -> dict:
    if arguments.wn18rr_qa is None:
        sys.exit("wn18rr needs --wn18rr-qa, a copy of https://github.com/nelsonhuangzijian/WN18RR-QA")
    with tempfile.TemporaryDirectory() as graph:
        write_graph(arguments.wn18rr_qa, graph)
        run = trained("wn18rr", graph)
    return evaluated(run, "--queries", arguments.wn18rr_qa)


def latency(arguments: argparse.Namespace) -> dict:
    measured = measure([sys.executable, __file__, "--time", trained("fb15k-237", source("fb15k-237", arguments))])
    return json.loads(measured.stdout) | {"peak_bytes": measured.peak_bytes}


def three_hop_queries(model: tercet.LinkPredictor) -> list[str]:
    """Random walks over the known facts, in either direction. Such walks favour hubs, which cost the most."""
    rng, facts, texts = random.Random(0), model.run.graph.triples, []
    for _ in range(TIMED_QUERIES + 1):
        start = here = facts[rng.randrange(len(facts)), rng.choice([0, 2])]
        steps = []
        for _ in range(3):
            head, relation, tail = rng.choice(facts[(facts[:, 0] == here) | (facts[:, 2] == here)])
            steps.append(f"{'' if head == here else '^'}<{model.relations[relation]}>")
            here = tail if head == here else head
        texts.append(f"SELECT ?x WHERE {{ <{model.entities[start]}> {'/'.join(steps)} ?x }}")
    return texts


def time_queries(run: Path) -> dict:
    """Only predicted answers are asked for, as ten known ones would spare the search."""
    model, times = tercet.load(run, "cpu"), []
    for text in three_hop_queries(model):
        start = time.perf_counter()
        model.query(text, only="predicted")
        times.append(1000 * (time.perf_counter() - start))
    first, *later = times
    spread = {"median_ms": statistics.median(later), "p95_ms": statistics.quantiles(later, n=20)[-1]}
    return {"first_ms": first, "queries": len(later), **spread, "slowest_ms": max(later)}


PARTS = {part.__name__: part for part in (paper, umls, wn18rr, latency)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; unset, all")
    parser.add_argument(
        "--data", type=Path, help="a folder that holds umls/ and fb15k-237/; unset, they are downloaded"
    )
    parser.add_argument("--wn18rr-qa", type=Path, help="the folder of WN18RR-QA")
    parser.add_argument("--seeds", type=int, default=5, help="trainings on UMLS")
    parser.add_argument("--time", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time:
        print(json.dumps(time_queries(arguments.time)))
        return
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}")
    journal = Journal("queries", minutes=None)
    for part in arguments.parts or PARTS:
        question = {"part": part, "seeds": arguments.seeds, "data": [str(arguments.data), str(arguments.wn18rr_qa)]}
        result = journal.result(question, partial(PARTS[part], arguments))
        print(save_result(f"queries-{part}", result).read_text())


if __name__ == "__main__":
    main()
