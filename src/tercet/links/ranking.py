"""Filtered ranks, a bounded block of scores at a time, and the metrics made of them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.graph.arrays import find, run_starts
from tercet.graph.index import FactIndex
from tercet.graph.roles import Roles

_CACHED_CELLS = 1 << 22  # blocks of this many scores stay in the CPU's cache
_CHUNK_CELLS = 1 << 18  # and this many in its cores' own
_SMALL_CELLS, _MAX_CELLS = 1 << 20, 1 << 25
_MOST_ANSWERS, _MOST_NARROW = 1 << 17, 50_000
_MOST_THREADS, _COLUMNS_AT_ONCE = 8, 160_000  # which take about 2 GB


def is_wide(entities: int) -> bool:
    """Whether a whole row of scores costs too much to be made for less than ranking all of it."""
    return entities > _MOST_NARROW


def blocks(
    relations: np.ndarray, entities: int, *, size: int | None = None, answers: np.ndarray | None = None
) -> list[np.ndarray]:
    """The questions' numbers, in groups that share few relations. By default their scores take at most 128 MB.

    A known answer takes far more memory than a score, so given each question's number of `answers`, a group that asks
    about hubs is smaller.
    """
    order = np.argsort(relations, kind="stable")
    starts = np.arange(0, len(order), size or block_size(entities))
    if answers is not None:
        starts = np.union1d(starts, run_starts(np.cumsum(answers[order]) // max(_MOST_ANSWERS, entities)))
    return np.split(order, starts)[1:]


def block_size(entities: int, *, small: bool = False) -> int:
    """`small` is for work that holds a dozen tables of scores."""
    if small:
        return min(max(32, _SMALL_CELLS // entities // 32 * 32), 256)
    # Under 64 questions, reading the entity table takes longer than multiplying by it.
    return max(1, min(max(64, _CACHED_CELLS // entities), _MAX_CELLS // entities, 1024))


def blocks_at_once(entities: int, *, small: bool) -> int:
    """That threads may take side by side. A `small` one has at least 32 rows in each of its many tables."""
    return max(1, min(torch.get_num_threads(), _MOST_THREADS, _COLUMNS_AT_ONCE // entities if small else _MOST_THREADS))


def require_finite(scores: Tensor) -> Tensor:
    """NaN compares as neither ahead nor behind, so it would pass for a tie."""
    if not math.isfinite(scores.sum()):
        raise TercetError("the model gives scores that are NaN or infinite: train it again with a lower rate")
    return scores


def relation_runs(relations: np.ndarray) -> list[tuple[int, slice]]:
    """Each relation of a sorted array, with its positions."""
    starts = run_starts(relations).tolist()
    return [(int(relations[start]), slice(start, stop)) for start, stop in pairwise([*starts, len(relations)])]


def among_columns(rows: np.ndarray, entities: np.ndarray, columns: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Those of the cells that are in the sorted `columns`, as their rows and places there. None is all entities."""
    if columns is None:
        return rows, entities.astype(np.int64)
    near = np.flatnonzero((entities >= columns[0]) & (entities <= columns[-1]))
    places = find(columns, entities[near])
    return rows[near[places >= 0]], places[places >= 0]


def at_columns(values: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
    """Of a value for each entity, those of the `columns`. None is all entities."""
    return values if columns is None else values[columns]


def keep_to_kinds(
    scores: Tensor, roles: Roles | None, relations: np.ndarray, columns: np.ndarray | slice = slice(None)
) -> Tensor:
    """Give −∞ to the entities of the wrong kind. The rows are sorted by relation."""
    if roles is not None:
        for relation, rows in relation_runs(relations):
            penalty = np.where(roles.allow(relation, columns), np.float32(0), np.float32(-np.inf))
            scores[rows] += torch.from_numpy(penalty).to(scores.device)
    return scores


class FilteredRanks:
    """Each tail against its rivals: the entities of its row of scores that are not among the `true` (rows, entities).

    The tails must be among the true. Scores have a row for each tail or, given `rows`, tail i reads row rows[i]. They
    cover all entities, or just the sorted ones in `columns`, which has the tails.
    """

    def __init__(
        self,
        tails: np.ndarray,
        true: tuple[np.ndarray, np.ndarray],
        rows: np.ndarray | None = None,
        columns: np.ndarray | None = None,
    ) -> None:
        self._true = tuple(map(torch.from_numpy, among_columns(*true, columns)))
        rows = np.arange(len(tails)) if rows is None else rows
        self._rows, self._tails = map(torch.from_numpy, among_columns(rows, tails, columns))

    @staticmethod
    def of(facts: np.ndarray, true: FactIndex, columns: np.ndarray | None = None) -> FilteredRanks:
        """For directed facts with a row of scores each."""
        return FilteredRanks(facts[:, 2], true.answers(facts[:, 0], facts[:, 1]), None, columns)

    def margins(self, scores: Tensor, facts: Tensor) -> Tensor:
        """(facts, entities): how far each rival is ahead of the fact's tail, and −∞ for the true tails."""
        with self._rivals_only(scores) as own:
            return scores[self._rows[facts]].sub_(own[facts])

    def ranks(self, scores: Tensor) -> np.ndarray:
        """Each tail's rank, with ties at their mean rank. One that is ruled out is a miss, of infinite rank."""
        with self._rivals_only(scores) as own:
            return _ranks(_ahead(scores, self._rows, own), own)

    @contextmanager
    def _rivals_only(self, scores: Tensor) -> Iterator[Tensor]:
        """Hides the true tails' scores for a while, and gives the facts' own as a column."""
        own, hidden = _comparable(scores[self._rows, self._tails]), scores[self._true]
        scores[self._true] = -torch.inf
        yield own
        scores[self._true] = hidden


class Tally:
    """As `FilteredRanks`, for scores that come a tile at a time. Tail i has the score own[i], in row rows[i]."""

    def __init__(self, own: Tensor, rows: np.ndarray, true: tuple[np.ndarray, np.ndarray]) -> None:
        self._own, self._rows = _comparable(own), torch.from_numpy(rows).to(own.device)
        order = np.argsort(true[1])
        self._true_rows, self._true_entities = true[0][order], true[1][order].astype(np.int64)
        self._ahead = own.new_zeros(len(own), dtype=torch.float64)

    def add(self, scores: Tensor, first: int) -> None:
        """Of the entities from `first` on. They are overwritten."""
        true = slice(*np.searchsorted(self._true_entities, [first, first + scores.shape[1]]))
        scores[self._true_rows[true], self._true_entities[true] - first] = -torch.inf
        (rivalled,) = (scores.amax(1)[self._rows] >= self._own[:, 0]).nonzero(as_tuple=True)
        self._ahead[rivalled] += _ahead(scores, self._rows[rivalled], self._own[rivalled])

    def ranks(self) -> np.ndarray:
        return _ranks(self._ahead, self._own)


def _comparable(own: Tensor) -> Tensor:
    """As a column. A tail of the wrong kind must still compare with −∞."""
    return own.clamp(min=torch.finfo(own.dtype).min)[:, None]


def _ahead(scores: Tensor, rows: Tensor, own: Tensor) -> Tensor:
    """Each entity adds (1 + sign) / 2: one if it is ahead, a half if level, and nothing if behind."""
    width = scores.shape[1]
    size = max(1, (_CHUNK_CELLS if scores.is_cpu else _MAX_CELLS) // max(1, width))
    dtype = torch.float64 if width >= 1 << 24 else None
    pairs = zip(rows.to(scores.device).split(size), own.split(size), strict=True)
    signs = [scores.index_select(0, chunk).sub_(level).sign_().sum(1, dtype=dtype) for chunk, level in pairs]
    return (torch.cat(signs).double() + width) / 2


def _ranks(ahead: Tensor, own: Tensor) -> np.ndarray:
    return (1 + ahead).masked_fill_(own[:, 0] == torch.finfo(own.dtype).min, torch.inf).cpu().numpy()


def by_fact(ranks: np.ndarray) -> dict[str, np.ndarray]:
    return {"mrr": 1 / ranks, **{f"hits@{cutoff}": (ranks <= cutoff).astype(np.float64) for cutoff in (1, 3, 10)}}


def metrics(ranks: np.ndarray) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in by_fact(ranks).items()}
