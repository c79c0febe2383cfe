"""Under torchrun on loopback, one thread a process: the embedding's time and MRR, and each process's memory meanwhile.

Memory is the peak of a process's own pages. It leaves out those of mapped files, which the system can take back.
"""

import argparse
import json
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from harness import measure, save_result
from links_graphs import GRAPHS, generate


def work(path, run, epochs):
    import tercet
    from tercet.links.embedding.job import Job
    from tercet.links.embedding.trainer import Trainer

    found, process, training = {"gb": 0.0, "seconds": 0.0}, psutil.Process(), threading.Event()

    def watch():
        while training.wait():
            memory = process.memory_info()
            found["gb"] = max(found["gb"], (memory.rss - memory.shared) / 1e9)
            time.sleep(0.05)

    def timed(*arguments, train=Job.train):
        start = time.perf_counter()
        embedding = train(*arguments)
        found["seconds"] = found["seconds"] or time.perf_counter() - start  # of the training, and not the refit
        return embedding

    def watched(*arguments, run_epoch=Trainer.run_epoch):
        training.set()
        entry = run_epoch(*arguments)
        training.clear()
        return entry

    threading.Thread(target=watch, daemon=True).start()
    Job.train, Trainer.run_epoch = timed, watched
    try:
        model = tercet.train(path, out=run, paths=False, epochs=int(epochs) or None, device="cpu")
        found["validation_mrr"] = model.summary()["validation"]["ensemble"]["mrr"]
    finally:
        print(json.dumps(found), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=1_000_000)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--epochs", type=int, default=0, help="0 leaves it to the recipe")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(*arguments.worker)
        return
    results = {}
    for graph in arguments.graphs:
        with tempfile.TemporaryDirectory() as scratch:
            generate(path := Path(scratch) / "facts.tsv", arguments.facts, graph)
            for processes in arguments.processes:
                launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
                launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
                command = [*launcher, __file__, "--worker", path, path.with_name(f"run-{processes}"), arguments.epochs]
                lines = measure(command, {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}).stdout.splitlines()
                *others, first = sorted(map(json.loads, lines), key=len)
                results[f"{graph}, {processes}"] = first | {"gb_of_others": [each["gb"] for each in others]}
                print(graph, processes, results[f"{graph}, {processes}"], flush=True)
    save_result(f"links-torchrun-{arguments.facts}", results)


if __name__ == "__main__":
    main()
