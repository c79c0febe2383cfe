"""The memory that `train` expects to need, beside its peak above that of the loaded libraries. Linux only."""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import measure, save_result
from links_graphs import generate


def kilobytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def work(path, options):
    import tercet
    from tercet.links import workflow

    estimates, require = [], workflow.require_memory
    workflow.require_memory = lambda needed, device: (estimates.append(needed[0]), require(needed, device))
    before = kilobytes("VmRSS")
    tercet.train(path, epochs=1, device="cpu", **json.loads(options))
    print(json.dumps({"estimate_gb": max(estimates) / 1e9, "peak_gb": (kilobytes("VmHWM") - before) * 1024 / 1e9}))


def write_hub(path, members):
    others = np.random.default_rng(0).integers(members, size=members)
    path.write_text("".join(f"e{at}\tmember_of\thub\ne{at}\tknows\te{other}\n" for at, other in enumerate(others)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="further graphs")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(*arguments.worker)
        return
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        write_hub(hub := Path(scratch) / "hub.tsv", 80_000)
        generate(large := Path(scratch) / "million.tsv", 1_000_000)
        for path in (*map(Path, arguments.files), hub, large):
            for options in ("{}", '{"paths": false}'):
                name = f"{path.name} {options}"
                results[name] = json.loads(measure([sys.executable, __file__, "--worker", path, options]).stdout)
                print(name, results[name], flush=True)
    save_result("links-memory", results)


if __name__ == "__main__":
    main()
