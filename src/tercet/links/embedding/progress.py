"""What a training says on standard error: a live bar on a terminal, and a line every few seconds elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from tercet.links.embedding.trainer import Trainer
from tercet.messages import note

_BAR_SECONDS, _LINE_SECONDS = 0.1, 5.0


class Progress:
    def __init__(self, shown: bool) -> None:
        self.shown = shown

    def say(self, text: str) -> None:
        if self.shown:
            note(text)

    @contextmanager
    def follow(self, title: str, trainer: Trainer) -> Iterator[Callable[[], None]]:
        """Gives the function to call after each step."""
        per_epoch, started = len(trainer.batches), time.monotonic()
        done = first = len(trainer.history) * per_epoch
        total = trainer.settings.epochs * per_epoch

        with self._display(total) as (show, interval):
            due = started + interval

            def step() -> None:
                nonlocal done, due
                done += 1
                if (now := time.monotonic()) >= due:
                    left = timedelta(seconds=round((now - started) / (done - first) * (total - done)))
                    show(done, f"{_state(title, trainer)}, {'at most ' * trainer.settings.stops_early}{left} left")
                    due = now + interval

            yield step
        self.say(f"{_state(title, trainer)}, done in {time.monotonic() - started:.1f} s")

    @contextmanager
    def _display(self, total: int) -> Iterator[tuple[Callable[[int, str], None], float]]:
        if not (self.shown and sys.stderr.isatty()):
            yield lambda _, text: self.say(text), _LINE_SECONDS
            return
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(16), progress.TextColumn("{task.description}")
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task("", total=total)
            yield lambda done, text: bar.update(task, completed=done, description=text, refresh=True), _BAR_SECONDS


def _state(title: str, trainer: Trainer) -> str:
    history = trainer.history
    parts = [f"{title}: epoch {len(history)}/{trainer.settings.epochs}"]
    parts += [f"loss {entry['loss']:.4g}" for entry in history[-1:]]
    checks = [entry for entry in history if "mrr" in entry]
    parts += [f"validation MRR {entry['mrr']:.3f} (last iterate {entry['last_mrr']:.3f})" for entry in checks[-1:]]
    return ", ".join(parts)
