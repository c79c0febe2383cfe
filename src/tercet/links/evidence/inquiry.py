"""A block of questions, with all that a source may read to answer them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.devices import product, put
from tercet.graph.arrays import is_among, run_starts
from tercet.graph.index import FactIndex
from tercet.links.evidence.knowledge import Knowledge, hide
from tercet.links.models import Model
from tercet.links.ranking import require_finite

WIDEST_GAP = 30.0
"""Between logits. Past it, products of their exponentials would be denormal, and slow."""
_GROUP = 16
_LEAST_CHANCE, _BEST_CHANCE = 1e-3, 0.5


class Questions(NamedTuple):
    """A block of (head, directed relation), sorted by relation. Question q and entity e make cell q · entities + e."""

    heads: np.ndarray
    relations: np.ndarray


class Proposals(NamedTuple):
    cells: np.ndarray
    chances: np.ndarray

    @staticmethod
    def joined(*parts: Proposals) -> Proposals:
        """Sorted and distinct, each cell with its best chance."""
        cells, chances = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(cells, kind="stable")
        starts = run_starts(cells[order])
        return Proposals(cells[order[starts]], np.maximum.reduceat(chances[order], starts).astype(np.float32))


class EntityRows:
    """The rows of an embedding that are scored densely: those of `columns`, or all."""

    def __init__(self, model: Model, columns: np.ndarray | None = None) -> None:
        self.model, self.columns = model, columns
        self.table = model.entities if columns is None else model.entities[torch.from_numpy(columns)]


@dataclass(frozen=True)
class Inquiry:
    """Tables with a value for every entity are on the embedding's `device`. Values of single cells are on the host."""

    knowledge: Knowledge
    questions: Questions
    rows: EntityRows

    @property
    def known(self) -> FactIndex:
        return self.knowledge.known

    @property
    def device(self) -> torch.device:
        return self.rows.table.device

    @cached_property
    def settled(self) -> tuple[np.ndarray, np.ndarray]:
        return self.knowledge.settled(*self.questions)

    @cached_property
    def settled_cells(self) -> np.ndarray:
        return self.settled[0] * self.known.entities + self.settled[1]

    @cached_property
    def answer_shares(self) -> scipy.sparse.csr_array:
        """(questions, entities): equal shares for each question's known answers."""
        rows, tails = self.known.answers(*self.questions)
        shares = (1 / np.bincount(rows)[rows]).astype(np.float32)
        return scipy.sparse.csr_array((shares, (rows, tails)), (len(self.questions.heads), self.known.entities))

    def without_heads(self, table: Tensor) -> Tensor:
        """The (entities, questions) table, with 0 for each question's own head."""
        put(table, (self.questions.heads, np.arange(table.shape[1])), 0)
        return table

    @cached_property
    @torch.no_grad()
    def queries(self) -> Tensor:
        model = self.rows.model
        return model(model.entities[self.questions.heads], model.relations[self.questions.relations])

    @cached_property
    @torch.no_grad()
    def embedding_scores(self) -> Tensor:
        """(questions, the entities of `rows`)."""
        queries, table = self.queries, self.rows.table
        return require_finite((table @ queries[0])[None] if len(queries) == 1 else product(queries, table.T))

    @cached_property
    def new_shares(self) -> tuple[Tensor, np.ndarray]:
        """The embedding's softmax over the answers that are not settled, and the log of its denominator."""
        scores = self.knowledge.restrict(self.embedding_scores.clone(), *self.questions, self.rows.columns)
        hide(scores, *self.settled, self.rows.columns)
        best = scores.amax(1, keepdim=True).clamp_(min=-1e4)
        totals = scores.sub_(best).clamp_(min=-WIDEST_GAP).exp_().sum(1, keepdim=True)
        return scores.div_(totals), (best + totals.log())[:, 0].cpu().numpy()

    def best(self, merits: Tensor, count: int) -> Proposals:
        """Up to so many new answers to each question, by merits of shape (questions, entities) that are above 0.

        Settled answers come too, as they would if they were new. A tie for the last place takes none of its entities.
        The merits are overwritten.
        """
        heads, relations = self.questions
        merits = self.knowledge.restrict(merits, heads, relations)
        put(merits, self.settled, 0)
        self.without_heads(merits.T)
        values, entities = (part.cpu().numpy() for part in largest(merits, count + 1))
        cells = np.arange(len(heads))[:, None] * self.known.entities + entities
        return self._proposed(cells.ravel(), values.ravel(), count)

    def best_among(self, cells: np.ndarray, merits: np.ndarray, count: int) -> Proposals:
        """As `best`, where only some cells have a merit."""
        (rows, tails), (heads, relations) = np.divmod(cells, self.known.entities), self.questions
        is_open = self.knowledge.allow(heads[rows], relations[rows], tails) & ~is_among(cells, self.settled_cells)
        # The bits of a positive float32 sort as it does.
        order = np.argsort((rows[is_open] << 32) - merits[is_open].astype(np.float32).view(np.int32))
        return self._proposed(cells[is_open][order], merits[is_open][order], count)

    def _proposed(self, cells: np.ndarray, merits: np.ndarray, count: int) -> Proposals:
        """From cells that come question by question, the best first."""
        starts = run_starts(cells // self.known.entities)
        sizes = np.diff(starts, append=len(cells))
        floors = np.where(sizes > count, merits.take(starts + count, mode="clip"), 0).clip(min=0)
        chosen = merits > np.repeat(floors, sizes)
        chances = _LEAST_CHANCE + _BEST_CHANCE * merits[chosen] / np.repeat(merits[starts], sizes)[chosen]
        settled = Proposals(self.settled_cells, np.full(len(self.settled_cells), _LEAST_CHANCE))
        return Proposals.joined(Proposals(cells[chosen], chances), settled)


def largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. They lie in the groups with the largest peaks, which are several times as quick to find."""
    groups = values.shape[1] // _GROUP
    if groups <= 2 * count:
        return values.topk(min(count, values.shape[1]))
    if values.is_contiguous():
        peaks = values[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1)
    else:  # a transposed table is read in its own order
        peaks = values.T[: groups * _GROUP].reshape(_GROUP, -1).amax(0).view(groups, -1).T
    offsets = torch.arange(0, groups * _GROUP, groups, device=values.device)
    members = peaks.topk(count, sorted=False).indices[..., None] + offsets
    ungrouped = torch.arange(groups * _GROUP, values.shape[1], device=values.device)
    columns = torch.cat([members.flatten(1), ungrouped.expand(len(values), -1)], 1)
    best = values.gather(1, columns).topk(count)
    return best.values, columns.gather(1, best.indices)
