"""Scores for (head, directed relation) questions: the one source for ranks, probabilities and queries.

Each source proposes candidates, the blend scores their union, and every other entity gets its linear part alone.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.devices import put
from tercet.graph.arrays import find, is_among, run_starts, spread
from tercet.graph.graph import Graph
from tercet.graph.index import FactIndex, both_directions, forwards_if_undirected
from tercet.graph.roles import Roles
from tercet.graph.sorts import Sorts
from tercet.links.evidence.embedding_evidence import LEAD, SCORE, EmbeddingEvidence
from tercet.links.evidence.inquiry import EntityRows, Inquiry, Questions
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Source
from tercet.links.models import Model, with_weights
from tercet.links.ranking import block_size, blocks, blocks_at_once, is_wide, relation_runs
from tercet.links.scoring.blend import Blend, Inputs

_CELLS_AT_ONCE = 1 << 14  # the network's hidden layer for these stays in the CPU's cache


class Block(NamedTuple):
    """Some of the questions, by number, with (questions, entities) scores: delivered, and of the embedding alone."""

    questions: np.ndarray
    scores: Tensor
    embedding: Tensor


class Evidence(NamedTuple):
    """What the sources other than the embedding say of a block of questions, and of the union of their candidates."""

    inquiry: Inquiry
    findings: list[Findings]
    cells: Cells
    features: Features
    chances: np.ndarray
    """The best rate at which a source has found such a cell true, or 0."""
    vouchers: np.ndarray
    """Bit i says whether source i vouches for the cell."""


class Scored(NamedTuple):
    """A block's scores in two pieces. Where a candidate is among the columns too, `of_cells` is the score."""

    cells: Cells
    of_cells: np.ndarray
    of_columns: Tensor
    features: Features


class _Remembered(NamedTuple):
    key: tuple[object, ...]
    evidence: Evidence


@dataclass
class Scorer:
    """Only the graph's facts are evidence. Without a `blend`, the `sources` serve to explain and not to score."""

    graph: Graph
    model: Model
    sources: Sequence[Source] = ()
    blend: Blend | None = None
    _latest: _Remembered | None = field(default=None, init=False, repr=False, compare=False)

    @cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge(self.graph)

    def varied(self, **parts: Any) -> Scorer:
        """With another model, sources or blend. It shares what has been worked out from the facts."""
        scorer = replace(self, **parts)
        scorer.knowledge = self.knowledge
        return scorer

    @property
    def known(self) -> FactIndex:
        return self.knowledge.known

    @property
    def roles(self) -> Roles | None:
        return self.knowledge.roles

    @property
    def is_dense(self) -> bool:
        """Whether a source works out a value for every entity, so that scoring a sample of them saves nothing."""
        return self.blend is not None and any(source.dense for source in self.sources)

    @property
    def is_swept(self) -> bool:
        """Whether the graph is wide, and a cell's score needs no whole row."""
        blend = self.blend
        is_local = blend is None or (blend.reads_embedding and LEAD not in blend.network_features)
        return is_local and is_wide(self.known.entities)

    @property
    def is_one_sided(self) -> bool:
        return self.blend is not None and any(source.one_sided for source in self.sources)

    def sides(self, triples: np.ndarray) -> np.ndarray:
        """(2n, 3): the directed facts by which triples are judged, as in `both_directions`.

        A one-sided scorer takes the first way twice, so that one row serves all answers to a head. A tail that has no
        facts still asks for itself.
        """
        facts = both_directions(triples)
        if self.is_one_sided:
            repeated = np.flatnonzero(self.known.degrees[triples[:, 2]] > 0)
            facts[len(triples) + repeated] = facts[repeated]
        return facts

    @property
    def evidence_model(self) -> Model:
        """The embedding as the sources see it: a blank one, if the blend was fitted without."""
        return self.model if self.blend is None or self.blend.reads_embedding else self._blank_model

    @cached_property
    def _blank_model(self) -> Model:
        rows = {"entities": self.known.entities, "relations": self.known.directed_relations}
        return with_weights("distmult", {name: self.model.entities.new_zeros(count, 1) for name, count in rows.items()})

    @cached_property
    def sorts(self) -> Sorts:
        return Sorts(self.known)

    def asked_as(self, relations: np.ndarray) -> np.ndarray:
        """int64. An undirected relation is always asked forwards, so that it has one score either way."""
        return forwards_if_undirected(relations.astype(np.int64), self.graph.undirected)

    def scores(self, heads: np.ndarray, relations: np.ndarray) -> Tensor:
        """(questions, entities), on the CPU."""
        scores = torch.empty(len(heads), len(self.model.entities), dtype=self.model.entities.dtype)
        for block in self.blocks(heads, relations):
            scores[block.questions] = block.scores.cpu()
        return scores

    def blocks(self, heads: np.ndarray, relations: np.ndarray) -> Iterator[Block]:
        """All questions, in blocks of bounded size that are sorted by relation."""
        heads, relations = heads.astype(np.int64), self.asked_as(relations)
        planned = self.plan(heads, relations)
        if self.blend is None:
            for numbers in planned:
                scores = self.model.scores(heads[numbers], relations[numbers])
                yield Block(numbers, self.knowledge.restrict(scores, heads[numbers], relations[numbers]), scores)
            return
        gathered = self.gather([Questions(heads[numbers], relations[numbers]) for numbers in planned])
        for numbers, evidence in zip(planned, gathered, strict=True):
            scored, inquiry = self.score(evidence), evidence.inquiry
            put(scored.of_columns.view(-1), (scored.cells.ids,), scored.of_cells)
            plain = inquiry.embedding_scores
            if len(numbers) == 1:  # the inquiry may be remembered
                plain = plain.clone()
            if not self.blend.reads_embedding:
                plain = self.model.scores(*inquiry.questions)
            yield Block(numbers, scored.of_columns, self.knowledge.restrict(plain, *inquiry.questions))

    def plan(self, heads: np.ndarray, relations: np.ndarray, width: int | None = None) -> list[np.ndarray]:
        """The questions' numbers, block by block."""
        width, answers = width or self.known.entities, self.known.spans(heads, relations)[1]
        return blocks(relations, width, size=block_size(width, small=self.is_dense), answers=answers)

    def gather(
        self, questions: list[Questions], also: list[np.ndarray] | None = None, columns: np.ndarray | None = None
    ) -> Iterator[Evidence]:
        """For each block, with the cells in `also` among its candidates. `columns` are the entities scored densely.

        NumPy works on one core, so a few blocks are taken side by side.
        """
        rows = EntityRows(self.evidence_model, columns)
        jobs = list(zip(questions, also or [np.empty(0, np.int64)] * len(questions), strict=True))
        threads = min(blocks_at_once(self.known.entities, small=self.is_dense), len(jobs))
        if threads <= 1:
            yield from (self._gather(rows, *job) for job in jobs)
            return
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(jobs), 2 * threads):
                done = deque(pool.map(lambda job: self._gather(rows, *job), jobs[start : start + 2 * threads]))
                while done:
                    yield done.popleft()

    def evidence_at(self, inquiry: Inquiry, findings: list[Findings], ids: np.ndarray) -> Evidence:
        """The features of any cells, which must be grouped by question."""
        rows, entities = np.divmod(ids, self.known.entities)
        cells = Cells(ids, rows, entities, known=is_among(ids, inquiry.settled_cells))
        features: Features = {}
        chances, vouchers = np.zeros(len(ids), np.float32), np.zeros(len(ids), np.int16)
        for number, found in enumerate(findings):
            features |= found.features(cells)
            if found.chances is not None:
                places = find(found.cells, ids)
                if found.chances_are_rates:
                    np.maximum(chances, np.append(found.chances, np.float32(0))[places], out=chances)
                vouchers[places >= 0] |= 1 << number
        return Evidence(inquiry, findings, cells, features, chances, vouchers)

    @torch.no_grad()
    def score(self, evidence: Evidence) -> Scored:
        inquiry, (of_cells, features) = evidence.inquiry, self.score_cells(evidence)
        of_columns = inquiry.embedding_scores.clone() if self.blend is None else _background(self.blend, evidence)
        self.knowledge.restrict(of_columns, *inquiry.questions, inquiry.rows.columns)
        return Scored(evidence.cells, of_cells, of_columns, features)

    @torch.no_grad()
    def score_cells(self, evidence: Evidence) -> tuple[np.ndarray, Features]:
        inquiry, cells = evidence.inquiry, evidence.cells
        heads, relations = inquiry.questions
        features = evidence.features | EmbeddingEvidence(lead=not self.is_swept).examine(inquiry).features(cells)
        if self.blend is None:
            scores = features[SCORE].copy()
        else:
            scores = _blended(self.blend, self.blend.inputs(features, evidence.vouchers > 0), cells, relations)
        scores[~self.knowledge.allow(heads[cells.questions], relations[cells.questions], cells.entities)] = -np.inf
        return scores, features

    def _gather(self, rows: EntityRows, questions: Questions, also: np.ndarray) -> Evidence:
        """A one-sided scorer remembers a lone question, as `predict` asks it again for the probabilities."""
        if not (self.is_one_sided and len(questions.heads) == 1):
            return self._examine(rows, questions, also)
        key, latest = (questions.heads.item(), questions.relations.item(), rows.model, *self.sources), self._latest
        if latest is None or latest.key != key:
            self._latest = latest = _Remembered(key, self._examine(rows, questions, also))
        inquiry, findings, cells, *_ = latest.evidence
        if is_among(also, cells.ids).all():
            return latest.evidence
        return self.evidence_at(inquiry, findings, np.union1d(cells.ids, also))

    def _examine(self, rows: EntityRows, questions: Questions, also: np.ndarray) -> Evidence:
        inquiry = Inquiry(self.knowledge, questions, rows)
        findings = [] if self.blend is None else [source.examine(inquiry) for source in self.sources]
        ids = np.concatenate([also, inquiry.settled_cells, *(found.cells for found in findings)])
        ids.sort(kind="stable")  # which merges sorted runs
        return self.evidence_at(inquiry, findings, ids[run_starts(ids)])


class Askers:
    """Directed facts grouped by the question that they answer, at each of the `times` if there are any.

    `firsts` has the number of one fact for each question. The questions are sorted by relation.
    """

    def __init__(self, facts: np.ndarray, times: np.ndarray | None = None) -> None:
        keys = facts[:, 1].astype(np.int64) << 32 | facts[:, 0]
        if times is not None:
            keys = np.unique(keys, return_inverse=True)[1] * len(keys) + np.unique(times, return_inverse=True)[1]
        self._tails, self._order = facts[:, 2], np.argsort(keys, kind="stable")
        self._starts = run_starts(keys[self._order])
        self._counts = np.diff(self._starts, append=len(keys))
        self.firsts = self._order[self._starts]

    def of(self, questions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the facts that ask these questions, and which of them each asks."""
        rows, places = spread(self._starts[questions], self._counts[questions])
        return self._order[places], rows

    def cells(self, questions: np.ndarray, entities: int) -> np.ndarray:
        """Those facts, as cells of a block of these questions."""
        numbers, rows = self.of(questions)
        return rows * entities + self._tails[numbers]


def _blended(blend: Blend, inputs: Inputs, cells: Cells, relations: np.ndarray) -> np.ndarray:
    scores = np.empty(len(cells.ids), np.float32)
    for relation, rows in relation_runs(relations):
        first, stop = np.searchsorted(cells.questions, [rows.start, rows.stop])
        for start in range(first, stop, _CELLS_AT_ONCE):
            part = slice(start, min(start + _CELLS_AT_ONCE, stop))
            scores[part] = blend(Inputs(*(values[part] for values in inputs)), relation).numpy()
    return scores


def prior(blend: Blend, evidence: Evidence, relation: int) -> Tensor:
    """The part of each column's score that is the same for every head, where no source proposes it."""
    rows, weights = evidence.inquiry.rows, blend.weights_by_name(relation)
    total = np.zeros(len(rows.table), np.float32)
    for found in evidence.findings:
        for name, values in found.background(relation, slice(None) if rows.columns is None else rows.columns).items():
            total += weights[name] * values
    return torch.from_numpy(total).to(rows.table.device)


def _background(blend: Blend, evidence: Evidence) -> Tensor:
    embedding = evidence.inquiry.embedding_scores
    scores = torch.empty_like(embedding)
    by_head = {name: table for found in evidence.findings for name, table in found.linear_rows().items()}
    for relation, rows in relation_runs(evidence.inquiry.questions.relations):
        weights = blend.weights_by_name(relation)
        torch.add(
            prior(blend, evidence, relation), embedding[rows], alpha=float(weights.get(SCORE, 0)), out=scores[rows]
        )
        for name, table in by_head.items():
            scores[rows].add_(table[rows], alpha=float(weights[name]))
    return scores
