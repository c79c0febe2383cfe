"""Fitting the blend on facts that the embedding and the evidence have not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.index import FactIndex, both_directions, index_near
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.evidence.embedding_evidence import EmbeddingEvidence
from tercet.links.evidence.source import Questions
from tercet.links.options import TrainOptions
from tercet.links.ranking import FilteredRanks, blocks, keep_to_kinds
from tercet.links.scoring.blend import Blend, Inputs
from tercet.links.scoring.exercises import FEWEST_FACTS, Exercise
from tercet.links.scoring.scorer import Evidence, Scorer
from tercet.optim.ensemble import ParameterEnsemble
from tercet.seeds import stream

_BATCH, _RATE, _CHECKS = 256, 0.02, 8
_OWN_PULL, _SHARED_PULL = 4.0, 0.5  # precisions of the Gaussian priors on the weights
_CLEARLY_WORSE = 0.97
_HOPELESS = 0.003  # an answer far less likely than this is no longer worth the effort
_SCORES = 300_000_000  # that the default may work out: a few seconds
_ASIDE_EVERY = 5
_VOUCHED_MASS = _EVEN_MASS = 0.3  # of the draw of rivals, beside a mass of 1 by the embedding's softmax


@dataclass(frozen=True, kw_only=True)
class FittingBudget:
    facts: int
    rivals: int
    steps: int

    @staticmethod
    def of(options: TrainOptions, held_out: int, entities: int) -> FittingBudget:
        best = options.recipe == "best"
        affordable = max(500, round(options.evidence_effort * _SCORES / (2 * entities)))
        facts = min(held_out, affordable, 20_000 if best else 6_000)
        return FittingBudget(facts=facts, rivals=64 if best else 40, steps=(60 + facts // 25) * (3 if best else 1))


class Table(NamedTuple):
    """Questions by (answer, sampled rivals). Each rival's `log_weights` makes it stand for those not drawn."""

    relations: Tensor
    linear: Tensor
    network: Tensor
    vouched: Tensor
    log_weights: Tensor


def fit_blend(exercises: Sequence[Exercise], options: TrainOptions) -> Blend | None:
    """None if there are too few facts, or if a fifth of them, set aside, clearly rank worse with it."""
    scorer, rng = exercises[0].scorer, stream(options.seed, "blend")
    budget = FittingBudget.of(options, sum(len(each.triples) for each in exercises), len(scorer.graph.entities))
    blend = Blend.of([*scorer.sources, EmbeddingEvidence(scorer.model)], scorer.known.directed_relations)
    tables, aside, repeats = [], [], []
    for exercise in exercises:
        triples = exercise.triples[rng.permutation(len(exercise.triples))[: budget.facts]]
        if len(triples):
            tables.append(
                tabulate(replace(exercise.scorer, blend=blend), exercise, triples, budget.rivals, options.seed)
            )
            aside.append(np.tile(np.arange(len(triples)) % _ASIDE_EVERY == 0, 2))
            repeats.append(np.full(2 * len(triples), exercise.weight))
    if sum(len(table.relations) for table in tables) < 2 * FEWEST_FACTS:
        return None
    table = Table(*map(torch.cat, zip(*tables, strict=True)))
    questions = np.repeat(np.arange(len(table.relations)), np.concatenate(repeats))
    is_aside = np.concatenate(aside)[questions]
    plain = _estimated_mrr(blend, table, questions[is_aside])
    blend = _descend(blend, table, questions[~is_aside], questions[is_aside], budget.steps, rng)
    return blend if _estimated_mrr(blend, table, questions[is_aside]) > _CLEARLY_WORSE * plain else None


def table_scores(blend: Blend, table: Table, questions: np.ndarray) -> tuple[Tensor, Tensor]:
    """The scores of these questions' answers and rivals, and their log weights."""
    rows = Table(*(part.index_select(0, torch.from_numpy(questions)) for part in table))
    return blend(Inputs(rows.linear, rows.network, rows.vouched), rows.relations), rows.log_weights


def tabulate(scorer: Scorer, exercise: Exercise, triples: np.ndarray, rivals: int, seed: int) -> Table:
    """A row for each of the triples forwards, then for each backwards."""
    assert scorer.blend is not None
    graph, entities = scorer.graph, len(scorer.graph.entities)
    facts = both_directions(triples).astype(np.int64)
    facts[:, 1] = scorer.asked_as(facts[:, 1])
    true = index_near(graph, facts[:, 0], graph.triples, exercise.true)
    draw, source = _RivalDraw(true, min(rivals, entities - 1), seed), EmbeddingEvidence(scorer.model)
    planned, table = blocks(facts[:, 1], entities), list[Tensor]()
    gathered = scorer.gather([Questions(facts[numbers, 0], facts[numbers, 1]) for numbers in planned])
    for numbers, proposed in zip(planned, gathered, strict=True):
        embedding = source.examine(scorer.known, proposed.questions)
        scores = embedding.dense
        if scorer.roles is not None:
            scores = keep_to_kinds(scores.clone(), scorer.roles, facts[numbers, 1])
        drawn, log_weights = draw(facts[numbers], scores, proposed)
        columns = np.column_stack([facts[numbers, 2], drawn])
        cells = (np.arange(len(numbers))[:, None] * entities + columns).ravel()
        evidence = scorer.evidence_at(proposed.questions, [*proposed.findings, embedding], cells)
        inputs = (
            values.unflatten(0, columns.shape)
            for values in scorer.blend.inputs(evidence.features, evidence.chances > 0)
        )
        rows = torch.from_numpy(facts[numbers, 1]), *inputs, torch.nn.functional.pad(log_weights, (1, 0))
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

    def __call__(self, facts: np.ndarray, scores: Tensor, proposed: Evidence) -> tuple[np.ndarray, Tensor]:
        """(facts, count) entities, and −log of each one's chance of being drawn."""
        margins = FilteredRanks.of(facts, self._true).margins(scores)
        chances = margins.softmax(1).nan_to_num_(0)
        for found in proposed.findings:
            if found.chances is not None:
                chances.numpy().ravel()[found.cells] += _VOUCHED_MASS * found.chances / self._count**0.5
        chances = chances.add_(_EVEN_MASS / scores.shape[1]).masked_fill_(margins.isinf(), 0)
        if len(self._noise) < len(scores):  # drawing it takes longer than all the rest, so the blocks share it
            self._noise = torch.empty_like(scores).exponential_(generator=self._generator).clamp_(min=1e-9)
        top = (chances / self._noise[: len(scores)]).topk(self._count + 1)
        drawn = top.indices[:, :-1]
        inclusion = -torch.expm1(-chances.gather(1, drawn) / top.values[:, -1:])
        return drawn.numpy(), torch.where(top.values[:, :-1] > 0, -inclusion.log(), -torch.inf)


def _descend(
    blend: Blend, table: Table, taught: np.ndarray, aside: np.ndarray, steps: int, rng: np.random.Generator
) -> Blend:
    """The running average of the weights, at the check where the questions set aside have the lowest loss."""
    parameters = dict(blend.named_parameters())
    optimizer = RowOptimizer(parameters, "adam", _RATE, _BATCH)
    ensemble, checks = ParameterEnsemble(blend, power=2), []
    for step in range(steps):
        loss = _loss(blend, table, taught[rng.integers(len(taught), size=_BATCH)])
        gradients = torch.autograd.grad(loss, list(parameters.values()))
        for (name, weight), gradient in zip(parameters.items(), gradients, strict=True):
            pull = _OWN_PULL if name.startswith("own_") else _SHARED_PULL
            optimizer.step(name, gradient + pull * _BATCH / len(taught) * weight.detach(), step)
        ensemble.update()
        if (steps - 1 - step) % -(-steps // _CHECKS) == 0:
            checks.append(ensemble.averaged().requires_grad_(False))
    return min(checks, key=lambda averaged: float(_loss(averaged, table, aside)))


def _loss(blend: Blend, table: Table, questions: np.ndarray) -> Tensor:
    scores, log_weights = table_scores(blend, table, questions)
    return -((scores + log_weights).softmax(1)[:, 0] + _HOPELESS).log().sum()


@torch.no_grad()
def _estimated_mrr(blend: Blend, table: Table, questions: np.ndarray) -> float:
    scores, log_weights = table_scores(blend, table, questions)
    ahead = ((scores[:, 1:] - scores[:, :1]).sign() + 1) / 2
    return float((1 / (1 + (ahead * log_weights[:, 1:].exp()).sum(1))).mean())
