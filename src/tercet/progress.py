"""What long work says on standard error: a live bar on a terminal, and a line every few seconds elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from tercet.messages import note, printable

_BAR_SECONDS, _LINE_SECONDS = 0.1, 5.0


class Progress:
    def __init__(self, shown: bool) -> None:
        self.shown = shown

    def say(self, text: str) -> None:
        if self.shown:
            note(text)

    @contextmanager
    def steps(
        self, total: int, describe: Callable[[], str], *, done: int = 0, may_stop_early: bool = False
    ) -> Iterator[Callable[[], None]]:
        """Gives the function to call after each step. `describe` is asked only when a line is due."""
        started, done_before = time.monotonic(), done

        with self._display(total) as (show, interval):
            due = started + interval

            def step() -> None:
                nonlocal done, due
                done += 1
                if (now := time.monotonic()) >= due:
                    seconds_per_step = (now - started) / (done - done_before)
                    left = timedelta(seconds=round(seconds_per_step * (total - done)))
                    show(done, f"{describe()}, {'at most ' if may_stop_early else ''}{left} left")
                    due = now + interval

            yield step
        self.say(f"{describe()}, done in {time.monotonic() - started:.1f} s")

    @contextmanager
    def _display(self, total: int) -> Iterator[tuple[Callable[[int, str], None], float]]:
        if not (self.shown and sys.stderr.isatty()):
            yield lambda _, text: self.say(text), _LINE_SECONDS
            return
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(16), progress.TextColumn("{task.description}", markup=False)
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task("", total=total)

            def show(done: int, text: str) -> None:
                bar.update(task, completed=done, description=printable(text), refresh=True)

            yield show, _BAR_SECONDS
