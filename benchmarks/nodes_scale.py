"""Peak memory and time of `tercet nodes train` on large generated graphs, and its time on the citation graphs.

python benchmarks/nodes_scale.py wide large
python benchmarks/nodes_scale.py cora citeseer pubmed --data DATA
"""

import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tyro
from harness import TERCET, measure, save_result
from nodes_graphs import planted_graph

GRAPHS = {
    "wide": {"nodes": 20_000, "edges": 100_000, "features": 50_000, "words": 50, "labelled": 0.5},
    "large": {"nodes": 1_000_000, "edges": 10_000_000, "features": 100},
}


def write_graph(name: str, path: Path) -> None:
    np.savez(path, **planted_graph(**GRAPHS[name]))


def main(graphs: tyro.conf.Positional[tuple[str, ...]], data: Path | None = None, options: str = "") -> None:
    """`options` are passed on to the command, as in --options="--recipe paper --damping 0.1"."""
    for name in graphs:
        with tempfile.TemporaryDirectory() as scratch:
            source = name if data is None else data / f"{name}.npz"
            if name in GRAPHS:
                with ProcessPoolExecutor(1) as pool:  # so that generating does not count towards the peak
                    pool.submit(write_graph, name, source := Path(scratch, "graph.npz")).result()
            run = measure(
                [*TERCET, "nodes", "train", source, "--out", Path(scratch, "run"), "--json", *options.split()]
            )
        report = json.loads(run.stdout)
        result = {
            "seconds": round(run.seconds, 1),
            "peak_gb": round(run.peak_bytes / 1e9, 2),
            "networks": len(report["trials"]),
            "test_accuracy": round(report["metrics"]["test"]["accuracy"], 4),
        }
        print(name, options, result, flush=True)
        save_result(f"nodes_scale_{name}", result)


if __name__ == "__main__":
    tyro.cli(main)
