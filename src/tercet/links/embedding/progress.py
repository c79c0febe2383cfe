"""What the training of an embedding says about itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from tercet.links.embedding.trainer import Trainer
from tercet.progress import Progress


def follow(progress: Progress, title: str, trainer: Trainer) -> AbstractContextManager[Callable[[], None]]:
    """Gives the function to call after each step."""
    per_epoch = len(trainer.course.batches)
    return progress.steps(
        trainer.settings.epochs * per_epoch,
        lambda: _state(title, trainer),
        done=len(trainer.history) * per_epoch,
        may_stop_early=trainer.settings.stops_early,
    )


def _state(title: str, trainer: Trainer) -> str:
    history = trainer.history
    text = f"{title}: epoch {len(history)}/{trainer.settings.epochs}"
    if history:
        text += f", loss {history[-1]['loss']:.4g}"
    if checks := [entry for entry in history if "mrr" in entry]:
        text += f", validation MRR {checks[-1]['mrr']:.3f} (last iterate {checks[-1]['last_mrr']:.3f})"
    return text
