"""A `train` command on one thread and on all, on an idle machine and beside a busy process for each core."""

import argparse
import subprocess
import sys
import tempfile

from harness import TERCET, hardware, measure, save_result

GNU_SPIN_COUNT = "300000"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="of `tercet train`")
    arguments, cores, results = parser.parse_args().arguments, hardware()["cores"], {}
    ways = {
        "one thread": {"OMP_NUM_THREADS": "1"},
        "all threads": {"OMP_NUM_THREADS": str(cores)},
        "all threads, spinning as OpenMP would": {"OMP_NUM_THREADS": str(cores), "GOMP_SPINCOUNT": GNU_SPIN_COUNT},
    }
    for machine, count in (("idle", 0), ("busy", cores)):
        others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
        try:
            for way, environment in ways.items():
                with tempfile.TemporaryDirectory() as run:
                    seconds = measure([*TERCET, "train", *arguments, "--out", run], environment).seconds
                results[f"{machine}, {way}"] = seconds
                print(f"{machine}, {way}: {seconds:.1f} s", flush=True)
        finally:
            for process in others:
                process.kill()
    save_result("busy-machine", results)


if __name__ == "__main__":
    main()
