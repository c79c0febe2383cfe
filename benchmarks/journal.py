"""A journal of finished trainings, so that a long benchmark can stop and go on, and rows of Markdown tables."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from harness import RESULTS, code_fingerprint

UNFINISHED = 3  # exit status


class Journal:
    """Keeps each result in results/NAME.CODE.jsonl, so that other code or another machine measures afresh.

    Stops after `minutes`.
    """

    def __init__(self, name: str, minutes: float | None) -> None:
        RESULTS.mkdir(exist_ok=True)
        self._path = RESULTS / f"{name}.{code_fingerprint()}.jsonl"
        lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        whole = [line for line in lines if line.endswith("\n")]
        if whole != lines:
            self._path.write_text("".join(whole))
        self._results = dict(map(json.loads, whole))
        if self._results:
            print(f"going on from {len(self._results)} results of this same code in {self._path}", file=sys.stderr)
        self._deadline = None if minutes is None else time.monotonic() + 60 * minutes

    def result(self, question: dict[str, Any], compute: Callable[[], Any]) -> Any:
        key = json.dumps(question, sort_keys=True)
        if key not in self._results:
            if self._deadline is not None and time.monotonic() > self._deadline:
                print("out of time: repeat the command to go on", file=sys.stderr)
                sys.exit(UNFINISHED)
            self._results[key] = compute()
            with self._path.open("a") as file:
                file.write(json.dumps([key, self._results[key]]) + "\n")
        return self._results[key]


def spread(values: Iterable[float], digits: int = 1) -> str:
    """Mean ± standard deviation."""
    values = list(values)
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values) if len(values) > 1 else 0:.{digits}f}"


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
