"""The default recipe on graphs that need depth, structure, text, relations or several labels, beside each one's peer.

python benchmarks/nodes_records.py minesweeper squirrel pages mutag blogcatalog race --data DATA
"""

import time
from functools import partial
from pathlib import Path

import nodes_peers as peers
import numpy as np
import pandas as pd
import tyro
from journal import Journal, print_row, spread
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

import tercet

SPLITS = ("train", "valid", "test")


def timed(*graph, **options) -> tuple[tercet.nodes.NodePredictor, float]:
    start = time.perf_counter()
    return tercet.nodes.train(*graph, **options), time.perf_counter() - start


def published(data: Path, name: str, split: int) -> dict:
    arrays = dict(np.load(data / f"{name}.npz"))
    return arrays | {f"{part}_mask": arrays[f"{part}_masks"][split] for part in ("train", "val", "test")}


def drawn_split(nodes: int, seed: int) -> np.ndarray:
    """A half, a quarter and a quarter, as positions in SPLITS."""
    return (np.random.default_rng(seed).permutation(nodes) % 4 - 1).clip(0)


def minesweeper(data: Path, split: int) -> dict:
    graph = published(data, "minesweeper", split)
    model, seconds = timed(graph)
    return {"AUC": 100 * model.evaluate()["auc"], "seconds": seconds}


def squirrel(data: Path, split: int) -> dict:
    model, seconds = timed(published(data, "squirrel", split))
    return {"accuracy": 100 * model.evaluate()["accuracy"], "seconds": seconds}


def pages(data: Path, seed: int) -> dict:
    nodes = pd.read_csv(data / "pages/nodes.csv.gz", keep_default_na=False).drop(columns="facebook_id")
    edges, split = pd.read_csv(data / "pages/edges.csv.gz"), drawn_split(len(nodes), seed)
    model, seconds = timed(nodes.assign(split=np.array(SPLITS)[split]), edges, target="page_type")
    peer = peers.propagated_tfidf(nodes["page_name"], edges.to_numpy().T, nodes["page_type"].to_numpy(), split)
    return {"accuracy": 100 * model.evaluate()["accuracy"], "peer": 100 * peer, "seconds": seconds}


def mutag(data: Path, fold: int) -> dict:
    nodes, graph = pd.read_csv(data / "mutag/nodes.csv"), data / "mutag/graph.nt.gz"
    test = list(StratifiedKFold(10, shuffle=True, random_state=0).split(nodes, nodes["mutagenic"]))[fold][1]
    nodes["split"] = np.where(nodes.index.isin(test), "test", "train")
    model, seconds = timed(nodes, graph, target="mutagenic")
    split = model.predict()["split"][: len(nodes)].map(SPLITS.index).to_numpy()
    peer = peers.rgcn(graph, nodes["id"], nodes["mutagenic"].to_numpy(int), split)
    return {"accuracy": 100 * model.evaluate()["accuracy"], "peer": 100 * peer, "seconds": seconds}


def blogcatalog(data: Path, seed: int) -> dict:
    graph = dict(np.load(data / "blogcatalog.npz"))
    split = drawn_split(len(graph["y"]), seed)
    model, seconds = timed(graph | {f"{part}_mask": split == at for at, part in enumerate(("train", "val", "test"))})
    result, claims = {}, peers.spectral_logistic(graph["edge_index"], graph["y"], split)
    for average in ("micro", "macro"):
        result[f"{average} F1"] = 100 * model.evaluate()[f"{average}_f1"]
        result[f"peer's {average}"] = 100 * f1_score(graph["y"][split == 2], claims, average=average)
    return result | {"seconds": seconds}


def race(data: Path, split: int) -> dict:
    """The peer has five times the default's time, at each rate."""
    graph = published(data, "minesweeper", split)
    model, seconds = timed(graph)
    _, test, rate = max((*peers.residual_gcn(graph, rate, 5 * seconds), rate) for rate in (0.003, 0.01, 0.03))
    return {"AUC": 100 * model.evaluate()["auc"], "seconds": seconds, "peer": 100 * test, "its rate in %": 100 * rate}


JOBS = {job.__name__: (job, count) for job, count in ((minesweeper, 3), (squirrel, 10), (pages, 3), (mutag, 10))}
JOBS |= {"blogcatalog": (blogcatalog, 3), "race": (race, 1)}


def main(jobs: tyro.conf.Positional[tuple[str, ...]], data: Path, minutes: float | None = None) -> None:
    journal = Journal("nodes_records", minutes)
    for name in jobs:
        job, count = JOBS[name]
        runs = pd.DataFrame(journal.result({name: number}, partial(job, data, number)) for number in range(count))
        print_row(name, *(f"{column} {spread(values)}" for column, values in runs.items()))


if __name__ == "__main__":
    tyro.cli(main)
