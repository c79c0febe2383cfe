"""What a link run's checksums add to opening it, and to its first answer.

python benchmarks/loading.py RUN
"""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import tyro
from harness import save_result

import tercet
from tercet.runs import folder, tensors


def timed(run: Path, checked: bool) -> dict[str, float]:
    with ExitStack() as stack:
        if not checked:
            stack.enter_context(patch.object(folder.RunFolder, "_compare"))
            stack.enter_context(patch.object(folder.RunFolder, "verify_ahead"))
            stack.enter_context(patch.object(folder, "stamp_of_file"))
            stack.enter_context(patch.object(tensors.MappedTensors, "_verify"))
            stack.enter_context(patch.object(tensors, "in_background"))
        started, processor = time.perf_counter(), time.process_time()
        model = tercet.load(run, "cpu")
        loaded = time.perf_counter()
        model.predict(model.entities[0], model.relations[0])
        answered = time.perf_counter()
    return {"load": loaded - started, "first answer": answered - started, "processor": time.process_time() - processor}


def main(run: tyro.conf.Positional[Path], repeats: int = 9) -> None:
    """Median seconds from the start of `tercet.load`, with the files in the system's cache and the libraries loaded."""
    timed(run, True)
    rounds = [{"checked": timed(run, True), "unchecked": timed(run, False)} for _ in range(repeats)]
    medians = {
        way: {name: round(statistics.median(each[way][name] for each in rounds), 4) for name in times}
        for way, times in rounds[0].items()
    }
    print(medians)
    save_result("loading", {"bytes": sum(path.stat().st_size for path in run.iterdir()), **medians})


if __name__ == "__main__":
    tyro.cli(main)
