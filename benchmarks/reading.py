"""Ten million triples from TSV to ids: tercet beside PyKEEN's TriplesFactory.from_path, each in its own process.

    python benchmarks/reading.py [--triples 10000000] [--without-pykeen]

The time is that of the call alone, after the imports; the memory is the peak of the whole process.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import measure, save_result

RELATIONS = 200


def generate(path: Path, triples: int) -> None:
    """Names like Wikidata's, a tenth as many entities as triples, and tails that favour a few hubs."""
    import numpy as np

    rng = np.random.default_rng(0)
    entities = max(triples // 10, 10)
    with path.open("w") as file:
        for start in range(0, triples, 500_000):
            count = min(500_000, triples - start)
            heads, relations = rng.integers(entities, size=count), rng.integers(RELATIONS, size=count)
            tails = (entities * rng.random(count) ** 3).astype(int)
            rows = zip(heads.tolist(), relations.tolist(), tails.tolist(), strict=True)
            file.writelines(f"entity/Q{head}\tproperty/P{relation}\tentity/Q{tail}\n" for head, relation, tail in rows)


def read_with_tercet(path: Path) -> dict:
    from tercet import read_triples
    from tercet.graph.graph import Graph
    from tercet.io.inspection import inspect_graph

    start = time.perf_counter()
    read = read_triples(path)
    middle = time.perf_counter()
    inspect_graph(Graph(read.entities, read.relations, read.ids))
    counts = [len(read), len(read.entities), len(read.relations)]
    return {"seconds": middle - start, "inspect_seconds": time.perf_counter() - middle, "counts": counts}


def read_with_pykeen(path: Path) -> dict:
    from pykeen.triples import TriplesFactory

    start = time.perf_counter()
    read = TriplesFactory.from_path(path)
    return {"seconds": time.perf_counter() - start, "counts": [read.num_triples, read.num_entities, read.num_relations]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--triples", type=int, default=10_000_000)
    parser.add_argument("--without-pykeen", action="store_true")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        steps = {"generate": lambda path: generate(path, options.triples)}
        steps |= {"tercet": read_with_tercet, "pykeen": read_with_pykeen}
        print(json.dumps(steps[options.step[0]](Path(options.step[1]))))
        return

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "triples.tsv"
        command = [sys.executable, __file__, "--triples", options.triples, "--step"]
        measure([*command, "generate", path])
        result = {"triples": options.triples, "file_bytes": path.stat().st_size}
        for reader in ["tercet"] if options.without_pykeen else ["tercet", "pykeen"]:
            run = measure([*command, reader, path])
            result[reader] = json.loads(run.stdout) | {"process_seconds": run.seconds, "peak_bytes": run.peak_bytes}
            print(f"{reader:8}{result[reader]['seconds']:7.1f} s{run.peak_bytes / 1e9:7.2f} GB", flush=True)
    if "pykeen" in result:
        ours, theirs = result["tercet"], result["pykeen"]
        if ours["counts"] != theirs["counts"]:
            sys.exit(f"the counts of triples, entities and relations differ: {ours['counts']}, {theirs['counts']}")
        speed, memory = theirs["seconds"] / ours["seconds"], ours["peak_bytes"] / theirs["peak_bytes"]
        print(f"{speed:.1f} times as fast, in {memory:.0%} of the memory")
    print(f"saved {save_result('reading', result)}")


if __name__ == "__main__":
    main()
