"""Rows of scores that are read a tile at a time.

Among a million entities, writing a block of whole rows to memory takes several times as long as working it out. A
tile stays in the CPU's cache, and is gone once its best answers or its ranks are counted.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.devices import product
from tercet.graph.arrays import spread
from tercet.links.evidence.embedding_evidence import SCORE
from tercet.links.evidence.inquiry import Questions
from tercet.links.ranking import among_columns, blocks, relation_runs, require_finite
from tercet.links.scoring.scorer import Evidence, Scorer, prior

_TILE_CELLS, _CARD_TILE_CELLS = 1 << 19, 1 << 26
_QUESTIONS, _PRIOR_CELLS = 256, 1 << 24  # of a block: each of its relations has a whole row of priors
_ROUNDING = 1e-4  # by which two ways to work out a score may differ, as a share


class Tile(NamedTuple):
    """(questions, columns) scores: delivered, and of the embedding alone. They may be overwritten."""

    columns: np.ndarray | None
    """Sorted entities. None is all."""
    scores: Tensor
    embedding: Tensor

    @property
    def first(self) -> int:
        return 0 if self.columns is None else int(self.columns[0])


class Sweep:
    """A block of questions to a scorer that `is_swept`."""

    def __init__(self, scorer: Scorer, evidence: Evidence) -> None:
        self._knowledge, self._table = scorer.knowledge, scorer.model.entities
        self._questions, self._queries = evidence.inquiry.questions, evidence.inquiry.queries
        self._runs: list[tuple[slice, float, Tensor]] = []
        self._cell_entities = np.empty(0, np.int64)
        if (blend := scorer.blend) is None:
            return
        for relation, rows in relation_runs(self._questions.relations):
            weight = float(blend.weights_by_name(relation)[SCORE])
            self._runs.append((rows, weight, prior(blend, evidence, relation)))
        order = np.argsort(evidence.cells.entities)
        self._cell_rows, self._cell_entities = evidence.cells.questions[order], evidence.cells.entities[order]
        self._cell_scores = scorer.score_cells(evidence)[0][order]

    def __iter__(self) -> Iterator[Tile]:
        return (self._tile(np.arange(span.start, span.stop), span) for span in self._spans())

    def above(self, floors: np.ndarray) -> Iterator[Tile]:
        """Tiles of just those entities that may pass a question's floor. The caller raises the floors meanwhile."""
        spans, is_done = self._spans(), np.zeros(len(self._table), bool)
        is_done[self._cell_entities] = is_done[spans[0]] = True
        first, width, waiting = np.flatnonzero(is_done), spans[0].stop, list[np.ndarray]()
        yield from map(self.at, np.split(first, range(width, len(first), width)))
        for span in spans[1:]:
            waiting.append(span.start + np.flatnonzero(self._may_pass(span, floors) & ~is_done[span]))
            if sum(map(len, waiting)) > (0 if span is spans[-1] else width // 2):
                yield self.at(np.concatenate(waiting))
                waiting.clear()

    def at(self, columns: np.ndarray) -> Tile:
        return self._tile(columns, torch.from_numpy(columns))

    def _spans(self) -> list[slice]:
        width = max(1, (_TILE_CELLS if self._table.is_cpu else _CARD_TILE_CELLS) // len(self._queries))
        return [slice(start, min(start + width, len(self._table))) for start in range(0, len(self._table), width)]

    @torch.no_grad()
    def _may_pass(self, span: slice, floors: np.ndarray) -> np.ndarray:
        """For entities that are no candidates. The floors go into the product, so the scores are read just once."""
        if np.isinf(floors).any():
            return np.ones(span.stop - span.start, bool)
        levels = torch.from_numpy(floors - _ROUNDING * (1 + np.abs(floors))).to(self._queries)
        leads = product(self._table[span], self._weighted_queries.T, bias=-levels)
        by_run = [leads[:, rows].amax(1).add_(priors[span]) for rows, _, priors in self._runs] or [leads.amax(1)]
        return (require_finite(torch.stack(by_run)).amax(0) > 0).cpu().numpy()

    @cached_property
    def _weighted_queries(self) -> Tensor:
        return torch.cat([weight * self._queries[rows] for rows, weight, _ in self._runs] or [self._queries])

    @torch.no_grad()
    def _tile(self, columns: np.ndarray, chosen: slice | Tensor) -> Tile:
        scores = embedding = require_finite(product(self._queries, self._table[chosen].T))
        if self._runs:
            scores = torch.empty_like(embedding)
            for rows, weight, priors in self._runs:
                torch.add(priors[chosen], embedding[rows], alpha=weight, out=scores[rows])
            self._put_candidates(scores, columns)
            self._knowledge.restrict(scores, *self._questions, columns)
        return Tile(columns, scores, self._knowledge.restrict(embedding, *self._questions, columns))

    def _put_candidates(self, scores: Tensor, columns: np.ndarray) -> None:
        near = slice(*np.searchsorted(self._cell_entities, [columns[0], columns[-1] + 1]))
        cells, places = among_columns(np.arange(near.start, near.stop), self._cell_entities[near], columns)
        scores[self._cell_rows[cells], places] = torch.from_numpy(self._cell_scores[cells]).to(scores.device)


def sweeps(scorer: Scorer, heads: np.ndarray, relations: np.ndarray) -> Iterator[tuple[np.ndarray, Sweep]]:
    """Some of the questions, by number and sorted by relation, with their sweep, until all are done."""
    heads, relations = heads.astype(np.int64), scorer.asked_as(relations)
    most, answers = max(1, _PRIOR_CELLS // scorer.known.entities), scorer.known.spans(heads, relations)[1]
    planned = [
        part
        for block in blocks(relations, scorer.known.entities, size=_QUESTIONS, answers=answers)
        for part in np.split(block, [run.start for _, run in relation_runs(relations[block])][most::most])
    ]
    gathered = scorer.gather([Questions(heads[numbers], relations[numbers]) for numbers in planned])
    for numbers, evidence in zip(planned, gathered, strict=True):
        yield numbers, Sweep(scorer, evidence)


def tiled(scorer: Scorer, heads: np.ndarray, relations: np.ndarray) -> Iterator[tuple[np.ndarray, Iterable[Tile]]]:
    """As `sweeps`, for any scorer: one that is not swept has a single tile."""
    if scorer.is_swept:
        return sweeps(scorer, heads, relations)
    return ((numbers, [Tile(None, *tables)]) for numbers, *tables in scorer.blocks(heads, relations))


class Best:
    """So many of the highest scores above −∞ in each row, over all tiles that are added.

    A score must pass its row's entry in `floors` to be among them.
    """

    def __init__(self, rows: int, count: int) -> None:
        self._count, self.floors = count, np.full(rows, -np.inf, np.float32)
        self._found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, scores: Tensor, columns: np.ndarray | None) -> None:
        if is_first := not self._found:
            values, places = (each.cpu().numpy() for each in scores.topk(min(self._count, scores.shape[1])))
            rows, ranks = np.nonzero(values > -np.inf)
            places, values = places[rows, ranks], values[rows, ranks]
        else:  # few rows have a score above the least of their best so far
            rows = np.flatnonzero(scores.amax(1).cpu().numpy() > self.floors)
            chosen = scores.index_select(0, torch.from_numpy(rows).to(scores.device)).cpu().numpy()
            cells = np.flatnonzero(chosen > self.floors[rows, None])
            rows, places, values = rows[cells // scores.shape[1]], cells % scores.shape[1], chosen.ravel()[cells]
        self._found.append((rows, places if columns is None else columns[places], values))
        if columns is not None and (is_first or sum(len(each[0]) for each in self._found[1:]) > len(self._found[0][0])):
            self._trim()

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their rows, entities and scores, row by row and the best first."""
        if len(self._found) > 1:
            self._trim()
        return self._found[0]

    def _trim(self) -> None:
        rows, entities, values = map(np.concatenate, zip(*self._found, strict=True))
        order, sizes = np.lexsort((-values, rows)), np.bincount(rows, minlength=len(self.floors))
        starts, is_full = np.cumsum(sizes) - sizes, sizes >= self._count
        self.floors[is_full] = values[order[starts[is_full] + self._count - 1]]
        kept = order[spread(starts, sizes.clip(max=self._count))[1]]
        self._found = [(rows[kept], entities[kept], values[kept])]
