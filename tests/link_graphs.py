"""Small graphs for the tests of link prediction."""

from pathlib import Path

import numpy as np

from tercet.graph.graph import Facts, Graph
from tercet.graph.split import Split

COMPANY = Path(__file__).parents[1] / "examples" / "company.tsv"


def random_split(seed, entities=11, relations=3, facts=60, held=0):
    rng = np.random.default_rng(seed)
    triples = rng.permutation(np.unique(rng.integers([entities, relations, entities], size=(facts, 3)), axis=0))
    valid, test, train = map(Facts, np.split(triples.astype(np.int32), [held, 2 * held]))
    graph = Graph([f"e{at}" for at in range(entities)], [f"r{at}" for at in range(relations)], train)
    return Split(graph, valid, test)


def random_graph(seed, **sizes):
    return random_split(seed, **sizes).graph


def named(split, part):
    return split.graph.named(split.part(part).triples)


def triples_of(frame):
    return list(zip(frame["head"], frame["relation"], frame["tail"], strict=True))


def write_splits(folder, **splits):
    folder.mkdir(exist_ok=True)
    for name, triples in splits.items():
        (folder / f"{name}.tsv").write_text("".join("\t".join(triple) + "\n" for triple in triples), encoding="utf-8")
    return folder
