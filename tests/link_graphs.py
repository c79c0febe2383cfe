"""Small graphs for the tests of link prediction."""

from pathlib import Path

import numpy as np

from tercet.graph.graph import Graph

COMPANY = Path(__file__).parents[1] / "examples" / "company.tsv"


def random_graph(seed, entities=11, relations=3, facts=60, held=0):
    rng = np.random.default_rng(seed)
    triples = rng.permutation(np.unique(rng.integers([entities, relations, entities], size=(facts, 3)), axis=0))
    valid, test, train = np.split(triples.astype(np.int32), [held, 2 * held])
    return Graph([f"e{at}" for at in range(entities)], [f"r{at}" for at in range(relations)], train, valid, test)


def named(graph, split):
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in getattr(graph, split).tolist()]


def write_splits(folder, **splits):
    folder.mkdir(exist_ok=True)
    for name, triples in splits.items():
        (folder / f"{name}.tsv").write_text("".join("\t".join(triple) + "\n" for triple in triples), encoding="utf-8")
    return folder
