"""Filtered ranks, a bounded block of scores at a time, and the metrics made of them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.links.facts import FactIndex, find
from tercet.links.shards import ALONE, Shards

_CACHED_CELLS = 1 << 22  # blocks of this many scores stay in the CPU's cache
_MAX_CELLS = 1 << 26


def blocks(relations: np.ndarray, entities: int) -> Iterator[np.ndarray]:
    """The questions' numbers, in groups that share few relations and whose scores take at most 256 MB."""
    # Under 64 questions, reading the entity table takes longer than multiplying by it.
    size = max(1, min(max(64, _CACHED_CELLS // entities), _MAX_CELLS // entities, 1024))
    order = np.argsort(relations, kind="stable")
    for start in range(0, len(order), size):
        yield order[start : start + size]


def require_finite(scores: Tensor) -> None:
    if not torch.isfinite(scores.sum(-1)).all():
        raise TercetError("the model gives scores that are NaN or infinite: train it again with a lower rate")


class Contest:
    """Directed facts, each against its rivals: the entities that are not `true` tails of its head and relation.

    Scores are (facts, entities), or cover just the sorted entities in `columns`: under `shards`, this process's.
    """

    def __init__(
        self, facts: np.ndarray, true: FactIndex, columns: np.ndarray | None = None, shards: Shards = ALONE
    ) -> None:
        def cells(rows: np.ndarray, entities: np.ndarray) -> tuple[Tensor, Tensor]:
            places = entities.astype(np.int64) if columns is None else find(columns, entities)
            return torch.from_numpy(rows[places >= 0]), torch.from_numpy(places[places >= 0])

        questions, tails = true.answers(facts[:, 0], facts[:, 1])
        is_other = tails != facts[questions, 2]
        self._answers = cells(np.arange(len(facts)), facts[:, 2])
        self._filtered = cells(questions[is_other], tails[is_other])
        self._shards = shards

    def margins(self, scores: Tensor) -> Tensor:
        """How far each entity is ahead of the fact's tail; −∞ for the other true tails."""
        require_finite(scores)
        own = scores.new_zeros(len(scores))
        own[self._answers[0]] = scores[self._answers]
        margins = scores - self._shards.sum_(own)[:, None]
        margins[self._filtered] = -torch.inf
        return margins

    def ranks(self, scores: Tensor) -> np.ndarray:
        """Each tail's rank, with ties at their mean rank."""
        # An entity adds (1 + sign) / 2: 1 if ahead, 0 if behind, and a half if level, as the tail is with itself.
        signs, width = self.margins(scores).sign_(), scores.shape[1]
        totals = signs.sum(1, dtype=torch.float64 if width >= 1 << 24 else None).double() + width
        return ((self._shards.sum_(totals) + 1) / 2).cpu().numpy()


def metrics(ranks: np.ndarray) -> dict[str, float]:
    return {"mrr": float(np.mean(1 / ranks))} | {f"hits@{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
