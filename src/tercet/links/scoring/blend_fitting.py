"""Fitting the blend on validation facts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.arrays import find
from tercet.graph.index import both_directions, index_near
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.ranking import FilteredRanks, blocks
from tercet.links.scoring.blend import TIE_VALUE, Blend, network_inputs, priors, relation_runs, ties
from tercet.links.scoring.scorer import Scorer
from tercet.optim.ensemble import ParameterEnsemble
from tercet.seeds import stream

FEWEST_FACTS = 100
_BATCH, _RATE, _CHECKS = 256, 0.02, 8
_OWN_PULL, _SHARED_PULL = 4.0, 0.5  # precisions of the Gaussian priors on the weights
_CLEARLY_WORSE = 0.97
_HOPELESS = 0.003  # an answer far less likely than this is no longer worth the effort


@dataclass(frozen=True, kw_only=True)
class FittingBudget:
    facts: int
    rivals: int
    steps: int


class _Table(NamedTuple):
    """Questions by (answer, sampled rivals). Each rival's `log_weights` makes it stand for those not drawn."""

    relations: Tensor
    linear: Tensor
    inputs: Tensor
    reached: Tensor
    log_weights: Tensor


def fit_blend(scorer: Scorer, valid: np.ndarray, budget: FittingBudget, seed: int) -> Blend | None:
    """None if there are too few validation facts, or if a fifth of them, set aside, clearly rank worse with it."""
    rng = stream(seed, "blend")
    facts = both_directions(valid[rng.permutation(len(valid))[: budget.facts]]).astype(np.int64)
    is_new = ~scorer.known.contains(*facts.T)
    if is_new.sum() < 2 * FEWEST_FACTS or scorer.witness is None:
        return None
    aside = np.tile(np.arange(len(facts) // 2) % 5 == 0, 2)[is_new]
    table = _tabulate(scorer, scorer.witness, valid, facts[is_new], budget.rivals, seed)
    plain = _estimated_mrr(Blend(scorer.known.directed_relations), table, np.flatnonzero(aside))
    blend = _descend(Blend(scorer.known.directed_relations), table, aside, budget.steps, rng)
    return blend if _estimated_mrr(blend, table, np.flatnonzero(aside)) > _CLEARLY_WORSE * plain else None


def _descend(blend: Blend, table: _Table, aside: np.ndarray, steps: int, rng: np.random.Generator) -> Blend:
    """The running average of the weights, at the check where the questions set aside have the lowest loss."""
    parameters, taught = dict(blend.named_parameters()), np.flatnonzero(~aside)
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
    return min(checks, key=lambda averaged: float(_loss(averaged, table, np.flatnonzero(aside))))


def _loss(blend: Blend, table: _Table, questions: np.ndarray) -> Tensor:
    scores, log_weights = _scores(blend, table, questions)
    return -((scores + log_weights).softmax(1)[:, 0] + _HOPELESS).log().sum()


def _scores(blend: Blend, table: _Table, questions: np.ndarray) -> tuple[Tensor, Tensor]:
    relations, linear, inputs, reached, log_weights = (
        part.index_select(0, torch.from_numpy(questions)) for part in table
    )
    scores = (linear * blend.weights(relations).unsqueeze(1)).sum(-1) + reached * blend.bonus(inputs, relations)
    return scores, log_weights


@torch.no_grad()
def _estimated_mrr(blend: Blend, table: _Table, questions: np.ndarray) -> float:
    scores, log_weights = _scores(blend, table, questions)
    ahead = ((scores[:, 1:] - scores[:, :1]).sign() + 1) / 2
    return float((1 / (1 + (ahead * log_weights[:, 1:].exp()).sum(1))).mean())


def _tabulate(
    scorer: Scorer, witness: RuleEvidence, valid: np.ndarray, facts: np.ndarray, rivals: int, seed: int
) -> _Table:
    """Rivals are drawn without replacement, by the Gumbel trick, mostly from those that look likely."""
    graph, known = scorer.graph, witness.facts
    true = index_near(graph, facts[:, 0], graph.triples, valid)
    generator, entities = torch.Generator().manual_seed(seed), known.entities
    rivals, noise, table = min(rivals, entities - 1), torch.empty(0), None
    planned = blocks(facts[:, 1], entities)
    gathered = witness.each([(facts[block, 0], facts[block, 1]) for block in planned])
    for block, found in zip(planned, gathered, strict=True):
        heads, relations, tails = facts[block].T
        scores = scorer.model.scores(heads, relations).cpu()
        inputs = network_inputs(known, found, scores, heads, relations)
        rows, answers = np.arange(len(scores)), torch.from_numpy(tails)
        margins = FilteredRanks(facts[block], true).margins(scores)
        chances = margins.softmax(1).nan_to_num_(0)
        chances.view(-1)[inputs.cells] += 0.3 * (inputs.values[:, 0] / 0.4).exp() / rivals**0.5
        chances = chances.add_(0.3 / entities).masked_fill_(margins.isinf(), 0)
        if len(noise) < len(scores):
            noise = torch.empty_like(scores).exponential_(generator=generator).clamp_(min=1e-9)
        top = (chances / noise[: len(scores)]).topk(rivals + 1)
        drawn = top.indices[:, :-1]
        inclusion = -torch.expm1(-chances.gather(1, drawn) / top.values[:, -1:])
        log_weights = torch.where(top.values[:, :-1] > 0, -inclusion.log(), -torch.inf)

        columns = torch.cat([answers[:, None], drawn], 1).numpy()
        counts = np.empty((3, *columns.shape), np.float32)
        for relation, run in relation_runs(relations):
            tables = known.role_counts(relation), known.role_counts(relation ^ 1), known.degrees
            counts[:, run] = [counted[columns[run]] for counted in tables]
        own = np.take_along_axis(scores.numpy(), columns, 1)
        cells = rows[:, None] * entities + columns
        tied = [TIE_VALUE * (find(np.sort(places), cells) >= 0) for places in ties(known, heads, relations)]
        linear = np.stack([own, *priors(*counts), *tied], axis=-1, dtype=np.float32)
        entries = torch.from_numpy(find(inputs.cells, cells))
        values = inputs.values[entries] if len(inputs.cells) else torch.zeros(*entries.shape, inputs.values.shape[1])
        part = _Table(
            torch.from_numpy(relations),
            torch.from_numpy(linear),
            values,
            entries >= 0,
            torch.nn.functional.pad(log_weights, (1, 0)),
        )
        table = table or _Table(*(array.new_empty(len(facts), *array.shape[1:]) for array in part))
        for whole, array in zip(table, part, strict=True):
            whole[block] = array
    assert table is not None
    return table
