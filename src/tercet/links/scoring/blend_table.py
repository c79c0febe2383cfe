"""What the blend is fitted on: each held-out answer beside a weighted sample of its rivals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.devices import picked, put
from tercet.graph.index import FactIndex, both_directions, index_near
from tercet.links.evidence.embedding_evidence import EmbeddingEvidence
from tercet.links.evidence.inquiry import Questions, largest
from tercet.links.evidence.knowledge import hide
from tercet.links.evidence.source import Source
from tercet.links.ranking import block_size, relation_runs
from tercet.links.scoring.blend import Blend, Inputs
from tercet.links.scoring.exercises import Exercise
from tercet.links.scoring.scorer import Askers, Evidence, Scorer

BACKWARDS_EVERY = 3
"""Of a one-sided scorer's facts, one in so many is asked from its tail too."""
_ASIDE_EVERY = 4
# Of the draw of rivals, beside a mass of 1 by the embedding's softmax.
_VOUCHED_MASS = _POPULAR_MASS = _EVEN_MASS = 0.3


class Table(NamedTuple):
    """Questions by (answer, sampled rivals). Each rival's `log_weights` makes it stand for those not drawn."""

    relations: Tensor
    linear: Tensor
    network: Tensor
    vouchers: Tensor
    log_weights: Tensor

    def scores(self, blend: Blend, questions: np.ndarray) -> tuple[Tensor, Tensor]:
        """The scores of these questions' answers and rivals, and their log weights."""
        rows = Table(*(part.index_select(0, torch.from_numpy(questions)) for part in self))
        return blend(Inputs(rows.linear, rows.network, rows.vouchers > 0), rows.relations), rows.log_weights


@dataclass(frozen=True)
class Lessons:
    """A table of some sources' features, with how often each question counts and whether trials set it aside."""

    sources: list[Source]
    reads_embedding: bool
    entities: int
    directed_relations: int
    table: Table
    repeats: np.ndarray
    is_aside: np.ndarray

    @staticmethod
    def of(
        exercises: Sequence[Exercise], sources: list[Source], span: tuple[float, float], rivals: int, seed: int
    ) -> Lessons:
        """From that span of each exercise's facts, in shares."""
        entities, directed = exercises[0].scorer.known.entities, exercises[0].scorer.known.directed_relations
        reads_embedding = all(exercise.tests_embedding for exercise in exercises)
        blend, tables, repeats, aside = _unfitted(sources, reads_embedding, entities, directed), [], [], []
        for exercise in exercises:
            triples = exercise.triples[slice(*(math.ceil(share * len(exercise.triples)) for share in span))]
            is_asked = exercise.asks(facts := both_directions(triples))
            scorer = exercise.scorer.varied(sources=sources, blend=blend)
            if scorer.is_one_sided and exercise.askers is None:
                is_asked[len(triples) :] &= np.arange(len(triples)) % BACKWARDS_EVERY == 0
            if is_asked.any():
                tables.append(tabulate(scorer, facts[is_asked], exercise.true, rivals, seed))
                repeats.append(np.full(is_asked.sum(), exercise.weight))
                aside.append(np.tile(np.arange(len(triples)) % _ASIDE_EVERY == 0, 2)[is_asked])
        table = Table(*map(torch.cat, zip(*tables, strict=True)))
        return Lessons(
            sources, reads_embedding, entities, directed, table, np.concatenate(repeats), np.concatenate(aside)
        )

    def blend(self) -> Blend:
        """Not yet fitted."""
        return _unfitted(self.sources, self.reads_embedding, self.entities, self.directed_relations)

    def questions(self, *, aside: bool | None = None) -> np.ndarray:
        """With repeats: all of them, or those that are or are not set aside."""
        chosen = self.repeats if aside is None else self.repeats * (self.is_aside == aside)
        return np.repeat(np.arange(len(chosen)), chosen)

    def narrowed(self, sources: list[Source]) -> Lessons:
        """As if these were all the sources. The rivals stay as they were drawn."""
        if sources == self.sources:
            return self
        whole, part, table = self.blend(), replace(self, sources=sources).blend(), self.table
        table = table._replace(
            linear=table.linear[..., list(map(whole.linear_features.index, part.linear_features))],
            network=table.network[..., list(map(list(whole.network_features).index, part.network_features))],
            vouchers=table.vouchers & sum(1 << self.sources.index(source) for source in sources),
        )
        return replace(self, sources=sources, table=table)

    def joined(self, other: Lessons) -> Lessons:
        table = Table(*map(torch.cat, zip(self.table, other.table, strict=True)))
        repeats, is_aside = np.append(self.repeats, other.repeats), np.append(self.is_aside, other.is_aside)
        return replace(self, table=table, repeats=repeats, is_aside=is_aside)


def _unfitted(sources: list[Source], reads_embedding: bool, entities: int, directed_relations: int) -> Blend:
    embedding = [EmbeddingEvidence.beside(sources, entities)] if reads_embedding else []
    return Blend.of([*sources, *embedding], directed_relations)


def tabulate(scorer: Scorer, facts: np.ndarray, true: np.ndarray, rivals: int, seed: int) -> Table:
    """A row for each directed fact. The `true` triples are no rivals."""
    assert scorer.blend is not None
    graph, entities = scorer.graph, len(scorer.graph.entities)
    facts = facts.astype(np.int64)
    facts[:, 1] = scorer.asked_as(facts[:, 1])
    no_rivals = index_near(graph, facts[:, 0], scorer.knowledge.settled_triples(), true)
    draw = _RivalDraw(no_rivals, min(rivals, entities - 1), seed)
    askers, table = Askers(facts), list[Tensor]()
    heads, relations, _ = facts[askers.firsts].T
    planned, size = scorer.plan(heads, relations), block_size(entities, small=scorer.is_dense)
    gathered = scorer.gather([Questions(heads[block], relations[block]) for block in planned])
    for block, proposed in zip(planned, gathered, strict=True):
        findings = [*proposed.findings, EmbeddingEvidence().examine(proposed.inquiry)]
        chances, asked = draw.chances(proposed), np.stack(askers.of(block))
        for numbers, questions in np.split(asked, range(size, asked.shape[1], size), axis=1):
            drawn, log_weights = draw(chances[questions])
            columns = np.column_stack([facts[numbers, 2], drawn])
            evidence = scorer.evidence_at(proposed.inquiry, findings, (questions[:, None] * entities + columns).ravel())
            inputs = scorer.blend.inputs(evidence.features, evidence.vouchers)
            rows = [torch.from_numpy(facts[numbers, 1]), *(values.unflatten(0, columns.shape) for values in inputs)]
            rows.append(torch.nn.functional.pad(log_weights, (1, 0)))
            # Filled in place: pieces kept between the blocks' large arrays would fragment the heap.
            table = table or [part.new_empty(len(facts), *part.shape[1:]) for part in rows]
            for column, part in zip(table, rows, strict=True):
                column[torch.from_numpy(numbers)] = part
    return Table(*table)


class _RivalDraw:
    """Without replacement, by the Gumbel trick, and mostly from those that look likely."""

    def __init__(self, true: FactIndex, count: int, seed: int) -> None:
        self._true, self._count = true, count
        self._generator, self._noise = torch.Generator().manual_seed(seed), torch.empty(0)

    def chances(self, proposed: Evidence) -> Tensor:
        """(questions, entities), in proportion to which rivals are drawn."""
        inquiry = proposed.inquiry
        scores = inquiry.knowledge.restrict(inquiry.embedding_scores.clone(), *inquiry.questions)
        hide(scores, *self._true.answers(*inquiry.questions))
        chances = scores.softmax(1).nan_to_num_(0)
        for found in proposed.findings:
            if found.chances is not None:
                vouched = _VOUCHED_MASS * found.chances / self._count**0.5
                put(chances.view(-1), (found.cells,), picked(chances.view(-1), found.cells) + vouched)
        # The blend may favour hubs that the embedding does not, and one that is never drawn is never marked down.
        for relation, run in relation_runs(inquiry.questions.relations):
            popularity = (1.0 + inquiry.known.role_counts(relation)) ** 2 * (1 + inquiry.known.degrees)
            chances[run].add_(chances.new_tensor(_POPULAR_MASS * popularity / popularity.sum()))
        return chances.add_(_EVEN_MASS / scores.shape[1]).masked_fill_(scores.isinf(), 0)

    def __call__(self, chances: Tensor) -> tuple[np.ndarray, Tensor]:
        """(rows, count) entities, and −log of each one's chance of being drawn."""
        if len(self._noise) < len(chances):  # drawing it takes longer than all the rest, so the blocks share it
            noise = torch.empty_like(chances, device="cpu").exponential_(generator=self._generator)
            self._noise = noise.clamp_(min=1e-9).to(chances.device)
        priorities, drawn = largest(chances / self._noise[: len(chances)], self._count + 1)
        drawn = drawn[:, :-1]
        inclusion = -torch.expm1(-chances.gather(1, drawn) / priorities[:, -1:])
        return drawn.cpu().numpy(), torch.where(priorities[:, :-1] > 0, -inclusion.log(), -torch.inf).cpu()
