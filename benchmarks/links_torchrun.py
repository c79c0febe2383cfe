"""Under torchrun on loopback: the bytes that a step sums across processes, and each process's memory as it trains."""

import argparse
import itertools
import json
import resource
import sys
import time

from harness import measure, save_result

STEPS = 100


def work(entities, dim):
    import numpy as np
    import torch
    import torch.distributed as dist

    from tercet.graph.graph import Facts, Graph
    from tercet.graph.split import TrainingSplit
    from tercet.links.embedding.recipes import choose_settings
    from tercet.links.embedding.trainer import Trainer
    from tercet.links.options import TrainOptions
    from tercet.links.shards import join_job

    rng, summed, all_reduce = np.random.default_rng(0), [], dist.all_reduce
    dist.all_reduce = lambda tensor: summed.append(tensor.nbytes) or all_reduce(tensor)
    facts = rng.integers([entities, 20, entities], size=(entities, 3), dtype=np.int32)
    split = TrainingSplit(Graph([f"entity {at}" for at in range(entities)], list(map(str, range(20))), Facts(facts)))
    with join_job(torch.device("cpu")) as shards:
        trainer = Trainer(split, choose_settings(TrainOptions(dim=dim), split), torch.device("cpu"), shards)
        trainer.ensemble.update()
        start = time.perf_counter()
        for step, batch in enumerate(itertools.islice(trainer.batches.epoch(rng, shards), STEPS)):
            trainer._step(batch, step, None)
        result = {
            "step_ms": 1000 * (time.perf_counter() - start) / STEPS,
            "mb_summed_a_step": sum(summed) / STEPS / 1e6,
        }
        peak = shards.sum_(torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)) / shards.count
        if shards.leads:
            print(json.dumps(result | {"gb_a_process": peak.item()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(arguments.entities, arguments.dim)
        return
    results = {}
    for processes in (1, 2, 4):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
        launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [*launcher, __file__, "--worker", *sys.argv[1:]]
        results[processes] = json.loads(measure(command, {"GLOO_SOCKET_IFNAME": "lo"}).stdout)
        print(processes, results[processes], flush=True)
    save_result("links-torchrun", results)


if __name__ == "__main__":
    main()
