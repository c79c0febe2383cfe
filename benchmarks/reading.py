"""Ten million rows from TSV to ids: triples, and pairs with a weight and a time. Each reading has its own process.

    python benchmarks/reading.py [--rows 10000000] [--without-pykeen]

PyKEEN's TriplesFactory.from_path reads the triples too. The time is the processor time of the call alone, after the
imports; the memory is the peak of the whole process.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import measure, save_result

RELATIONS = 200
SHAPES = ("triples", "pairs with timestamps", "pairs with dates")
_ROWS_AT_ONCE = 500_000
_FIRST_SECOND, _SECONDS = 1_500_000_000, 10**8


def generate(path: Path, shape: str, rows: int) -> None:
    """Names like Wikidata's, a tenth as many entities as rows, and tails that favour a few hubs. No header."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    def names(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    rng = np.random.default_rng(0)
    entities = max(rows // 10, 10)
    style = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for start in range(0, rows, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, rows - start)
            heads = names("entity/Q", rng.integers(entities, size=count))
            relations = names("property/P", rng.integers(RELATIONS, size=count))
            tails = names("entity/Q", (entities * rng.random(count) ** 3).astype(int))
            columns = [heads, relations, tails]
            if shape != "triples":
                seconds = _FIRST_SECOND + rng.integers(_SECONDS, size=count)
                times = seconds.astype("datetime64[s]").astype("datetime64[D]") if "dates" in shape else seconds
                columns = [heads, tails, rng.random(count).round(3), times]
            pyarrow.csv.write_csv(pa.table(columns, names=list("abcd"[: len(columns)])), file, style)


def read_with_tercet(path: Path) -> dict:
    from tercet import read_triples

    start = time.process_time()
    read = read_triples(path)
    counts = [len(read), len(read.entities), len(read.relations)]
    return {"seconds": time.process_time() - start, "counts": counts}


def read_with_pykeen(path: Path) -> dict:
    from pykeen.triples import TriplesFactory

    start = time.process_time()
    read = TriplesFactory.from_path(path)
    return {"seconds": time.process_time() - start, "counts": [read.num_triples, read.num_entities, read.num_relations]}


READERS = {"tercet": read_with_tercet, "pykeen": read_with_pykeen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--without-pykeen", action="store_true")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        step, path = options.step[0], Path(options.step[1])
        print(json.dumps(READERS[step](path) if step in READERS else generate(path, step, options.rows)))
        return

    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.tsv"
        command = [sys.executable, __file__, "--rows", options.rows, "--step"]
        for shape in SHAPES:
            measure([*command, shape, path])
            for reader in READERS if shape == "triples" and not options.without_pykeen else ["tercet"]:
                run = measure([*command, reader, path])
                about = {"shape": shape, "reader": reader, "file_bytes": path.stat().st_size}
                results.append(about | json.loads(run.stdout) | {"peak_bytes": run.peak_bytes})
                print(f"{shape:24}{reader:8}{results[-1]['seconds']:7.1f} s{run.peak_bytes / 1e9:7.2f} GB", flush=True)
    if len({tuple(result["counts"]) for result in results if result["shape"] == "triples"}) > 1:
        sys.exit("the readers differ in their counts of triples, entities and relations")
    print(f"saved {save_result('reading', {'rows': options.rows, 'results': results})}")


if __name__ == "__main__":
    main()
