"""Every link command on a file, in seconds: as a process of its own, and as a call in a running program."""

import argparse
import tempfile
import time
from pathlib import Path

from harness import TERCET, measure, save_result

import tercet


def time_commands(data, scratch):
    run, times = scratch / "run", {}

    def both(command, arguments, call, warm=True):
        if warm:  # loads libraries and builds indexes, which a program does once
            call()
        start = time.perf_counter()
        value = call()
        times[command] = time.perf_counter() - start
        times[command] = measure([*TERCET, command, *arguments]).seconds, times[command]
        return value

    both("inspect", [data], lambda: tercet.inspect(data))
    tercet.train([("a", "r", "b")], epochs=1)
    model = both("train", [data, "--out", run], lambda: tercet.train(data), warm=False)
    head, relation, tail = next(iter(tercet.read_triples(run / "test.tsv")))
    name, link = (text.replace("\\", "\\\\").replace(">", "\\>") for text in (head, relation))
    query = f"SELECT ?x WHERE {{ <{name}> <{link}> ?y . ?x <{link}> ?y }}"
    held, exported = run / "test.tsv", scratch / "entities.parquet"
    both("evaluate", [run], model.evaluate)
    both("predict", [run, "--head", head, "--relation", relation], lambda: model.predict(head, relation))
    both("explain", [run, head, relation, tail], lambda: model.explain(head, relation, tail))
    both("discover", [run], model.discover, warm=False)
    both("query", [run, query], lambda: model.query(query))
    both("score", [run, held], lambda: model.score(held))
    new = scratch / "new.tsv"
    model.discover()[["head", "relation", "tail"]].to_csv(new, sep="\t", index=False)
    both("update", [run, new, "--out", scratch / "updated"], lambda: model.update(new), warm=False)
    both("export", [run, "--out", exported], lambda: model.export(exported))
    both("report", [run], lambda: tercet.write_report(run))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="single files of facts")
    results = {}
    for data in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as scratch:
            results[data.name] = time_commands(data, Path(scratch))
    print("| command | " + " | ".join(f"{name}: CLI | Python" for name in results) + " |")
    for command in next(iter(results.values())):
        print(f"| {command} | " + " | ".join(f"{t:.3g}" for times in results.values() for t in times[command]) + " |")
    save_result("commands", results)


if __name__ == "__main__":
    main()
