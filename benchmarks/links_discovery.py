"""How much of the exhaustive list `discover` finds, on graphs that are small enough to score every triple of."""

import argparse
import time
from pathlib import Path

import numpy as np
from harness import save_result
from journal import print_row

import tercet
from tercet.graph.index import forwards
from tercet.links.scoring.probabilities import probabilities

GRAPHS = {
    "umls": ("kg/umls", {}),
    "kinship": ("kg/kinship", {}),
    "usair": ("pairs/usair.tsv.gz", {"undirected": True}),
    "yeast": ("pairs/yeast.tsv.gz", {"undirected": True}),
}


def exhaustive(model, top):
    """The probability of the last of the best so many new triples."""
    entities, chances = np.arange(len(model.entities)), []
    for relation in range(len(model.relations)):
        triples = np.stack(np.meshgrid(entities, relation, entities), -1).reshape(-1, 3)
        if relation in model.run.graph.undirected:
            triples = triples[triples[:, 0] <= triples[:, 2]]
        new = triples[~model.scorer.known.contains(*forwards(triples).T)]
        for part in np.array_split(new, 1 + len(new) // 300_000):
            chances.append(np.nan_to_num(probabilities(model.scorer, model.run.calibration, part)))
    return np.sort(np.concatenate(chances))[-top]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds kg/ and pairs/")
    parser.add_argument("--top", type=int, default=1000)
    arguments, results = parser.parse_args(), {}
    for name, (path, options) in GRAPHS.items():
        model = tercet.train(arguments.data / path, **options)
        start = time.perf_counter()
        listed = model.discover(top=arguments.top)
        seconds = time.perf_counter() - start
        found = (listed["probability"] >= exhaustive(model, arguments.top) * (1 - 1e-4)).sum()
        results[name] = {"found": int(found), "seconds": seconds}
        print_row(name, f"{found} of {arguments.top}", f"{seconds:.1f} s")
    save_result("links-discovery", results)


if __name__ == "__main__":
    main()
