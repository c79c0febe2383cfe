"""Train and evaluate through the CLI with no option but the recipe: test MRR, time and peak memory."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from harness import TERCET, measure, save_result

GRAPHS = ("umls", "kinship", "codex-s", "nell-995-h100", "wn18rr", "fb15k-237")


def worker(*arguments):
    return json.loads(measure([sys.executable, Path(__file__).with_name("links_workers.py"), *arguments]).stdout)


def source(data, graph):
    """A folder under `data` if that is given, else the data set's name."""
    return graph if data is None else data / graph


def train_and_evaluate(data, run, *options, env=None):
    training = measure([*TERCET, "train", data, "--out", run, "--json", *options], env)
    ranking = measure([*TERCET, "evaluate", run, "--json"], env)
    summary, result = json.loads(training.stdout), json.loads(ranking.stdout)
    return {
        "mrr": result["mrr"],
        "hits@1": result["hits@1"],
        "hits@10": result["hits@10"],
        "embedding_mrr": result["embedding"]["mrr"],
        **{key: summary[key] for key in ("dim", "epochs", "rules")},
        "train_seconds": training.seconds,
        "train_gb": training.peak_bytes / 1e9,
        "evaluate_seconds": ranking.seconds,
        "evaluate_gb": ranking.peak_bytes / 1e9,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with a subfolder for each graph; unset, they are downloaded"
    )
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    for graph in arguments.graphs:
        with tempfile.TemporaryDirectory() as run:
            options = "--recipe", arguments.recipe, "--seed", arguments.seed
            result = train_and_evaluate(source(arguments.data, graph), run, *options)
            with_last = json.loads(measure([*TERCET, "evaluate", run, "--json", "--last"]).stdout)
            if graph == "fb15k-237" and arguments.recipe == "default":
                result["mrr_without_ties"] = worker("without_ties", run)
        result["last_iterate_mrr"] = with_last["last_iterate"]["mrr"]
        save_result(f"links-{arguments.recipe}-{graph}-{arguments.seed}", result)
        print(graph, json.dumps({key: round(value, 4) for key, value in result.items()}), flush=True)


if __name__ == "__main__":
    main()
