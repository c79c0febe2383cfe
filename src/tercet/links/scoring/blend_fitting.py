"""Fitting the blend on facts that the embedding and the evidence have not seen, and choosing its sources by them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.index import both_directions
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.evidence.embedding_evidence import EmbeddingEvidence
from tercet.links.evidence.source import Source
from tercet.links.options import TrainOptions
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.blend_table import Table, tabulate
from tercet.links.scoring.exercises import FEWEST_FACTS, Exercise
from tercet.optim.ensemble import ParameterEnsemble
from tercet.seeds import stream

_BATCH, _RATE = 128, 0.02
_OWN_PULL, _SHARED_PULL = 16.0, 2.0  # precisions of the Gaussian priors on the weights
_CLEARLY_WORSE = 0.97
_HOPELESS = 0.003  # an answer far less likely than this is no longer worth the effort
_SCORES = 300_000_000  # that the default may work out: a few seconds
_ASIDE_EVERY, _TRIAL_SHARE = 4, 1 / 3  # a trial takes that share of the steps
_LEAST_GAIN = 0.015  # in the log share of an answer: about .002 of MRR


@dataclass(frozen=True, kw_only=True)
class FittingBudget:
    facts: int
    rivals: int
    steps: int

    @staticmethod
    def of(options: TrainOptions, held_out: int, entities: int) -> FittingBudget:
        best = options.recipe == "best"
        affordable = max(500, round(options.evidence_effort * _SCORES / (2 * entities)))
        facts = min(held_out, affordable, 20_000 if best else 10_000)
        return FittingBudget(facts=facts, rivals=64 if best else 40, steps=(180 + facts // 8) * (2 if best else 1))


class Fitted(NamedTuple):
    blend: Blend | None
    sources: list[Source]
    gains: dict[str, float]
    """What each optional source, kept or not, added to the log share of an answer that was set aside."""


def fit_blend(exercises: Sequence[Exercise], options: TrainOptions) -> Fitted:
    """Short trials, judged on a quarter of the facts, choose the sources. The blend is then fitted on all facts.

    There is none if the facts are too few, or if that quarter clearly ranks worse with it than by the embedding.
    """
    scorer, rng = exercises[0].scorer, stream(options.seed, "blend")
    kept, gains = list(scorer.sources), dict[str, float]()
    unblended = Fitted(None, [source for source in kept if not source.optional], gains)
    if (held_out := sum(len(each.triples) for each in exercises)) < FEWEST_FACTS:
        return unblended
    budget = FittingBudget.of(options, held_out, len(scorer.graph.entities))
    lessons = _Lessons(exercises, budget, options.seed, rng)
    taught, aside = lessons.questions[~lessons.is_aside], lessons.questions[lessons.is_aside]

    def trial(sources: list[Source]) -> tuple[Tensor, float, float]:
        """The losses of the questions set aside; and their MRR, with the blend and by the embedding."""
        blend, table = lessons.of(sources)
        plain = _estimated_mrr(blend, table, aside)
        blend = _descend(blend, table, taught, round(_TRIAL_SHARE * budget.steps), options.seed)
        return _losses(blend, table, aside), _estimated_mrr(blend, table, aside), plain

    losses, blended, plain = trial(kept)
    for source in [source for source in reversed(kept) if source.optional]:
        fewer = [other for other in kept if other is not source]
        without = trial(fewer)
        leads = (without[0] - losses).numpy()
        gains[source.name] = gain = float(leads.mean())
        error = leads.std() / len(np.unique(aside)) ** 0.5
        if not (gain + error > _LEAST_GAIN if source.presumed else gain > max(_LEAST_GAIN, error)):
            kept, (losses, blended, _) = fewer, without
    if blended <= _CLEARLY_WORSE * plain:
        return unblended
    blend = _descend(*lessons.of(kept), lessons.questions, budget.steps, options.seed)
    return Fitted(lessons.for_raw_features(blend), kept, gains)


class _Lessons:
    """The table of all sources, with the network's features standardised."""

    def __init__(
        self, exercises: Sequence[Exercise], budget: FittingBudget, seed: int, rng: np.random.Generator
    ) -> None:
        scorer, held_out = exercises[0].scorer, sum(len(each.triples) for each in exercises)
        self._sources, self._directed = list(scorer.sources), scorer.known.directed_relations
        self._whole = self._blend(self._sources)
        tables, aside, repeats = [], [], []
        for exercise in exercises:
            count = math.ceil(budget.facts * len(exercise.triples) / held_out)
            triples = exercise.triples[rng.permutation(len(exercise.triples))[:count]]
            is_asked = exercise.asks(facts := both_directions(triples))
            if is_asked.any():
                blended = replace(exercise.scorer, blend=self._whole)
                tables.append(tabulate(blended, facts[is_asked], exercise.true, budget.rivals, seed))
                aside.append(np.tile(np.arange(len(triples)) % _ASIDE_EVERY == 0, 2)[is_asked])
                repeats.append(np.full(is_asked.sum(), exercise.weight))
        self._table = table = Table(*map(torch.cat, zip(*tables, strict=True)))
        self.questions = np.repeat(np.arange(len(table.relations)), np.concatenate(repeats))
        self.is_aside = np.concatenate(aside)[self.questions]
        seen = table.network[table.vouchers > 0] if table.vouchers.count_nonzero() > 1 else table.network.flatten(0, 1)
        self._centres, self._scales = seen.mean(0), seen.std(0) + 0.1
        table.network.sub_(self._centres).div_(self._scales)

    def of(self, sources: list[Source]) -> tuple[Blend, Table]:
        """An unfitted blend of some of the sources, and the table as if they were all."""
        blend, table = self._blend(sources), self._table
        if len(sources) == len(self._sources):
            return blend, table
        linear = table.linear[..., [self._whole.linear_features.index(name) for name in blend.linear_features]]
        vouchers = table.vouchers & sum(1 << self._sources.index(source) for source in sources)
        return blend, table._replace(linear=linear, network=table.network[..., self._places(blend)], vouchers=vouchers)

    def for_raw_features(self, blend: Blend) -> Blend:
        """The standardisation goes into the weights."""
        places = self._places(blend)
        blend.hidden.div_(self._scales[places, None])
        blend.hidden_bias.sub_(self._centres[places] @ blend.hidden)
        return blend

    def _places(self, blend: Blend) -> list[int]:
        return [list(self._whole.network_features).index(name) for name in blend.network_features]

    def _blend(self, sources: list[Source]) -> Blend:
        return Blend.of([*sources, EmbeddingEvidence()], self._directed)


def _descend(blend: Blend, table: Table, taught: np.ndarray, steps: int, seed: int) -> Blend:
    """The running average of the weights."""
    parameters, rng = dict(blend.named_parameters()), stream(seed, "blend", 1)
    optimizer, ensemble = RowOptimizer(parameters, "adam", _RATE, _BATCH), ParameterEnsemble(blend, power=2)
    for step in range(steps):
        loss = _losses(blend, table, taught[rng.integers(len(taught), size=_BATCH)]).sum()
        gradients = torch.autograd.grad(loss, list(parameters.values()))
        for (name, weight), gradient in zip(parameters.items(), gradients, strict=True):
            pull = _OWN_PULL if name.startswith("own_") else _SHARED_PULL
            optimizer.step(name, gradient.add_(weight.detach(), alpha=pull * _BATCH / len(taught)), step)
        ensemble.update()
    return ensemble.averaged().requires_grad_(False)


def _losses(blend: Blend, table: Table, questions: np.ndarray) -> Tensor:
    scores, log_weights = table.scores(blend, questions)
    return -((scores + log_weights).softmax(1)[:, 0] + _HOPELESS).log()


@torch.no_grad()
def _estimated_mrr(blend: Blend, table: Table, questions: np.ndarray) -> float:
    scores, log_weights = table.scores(blend, questions)
    ahead = ((scores[:, 1:] - scores[:, :1]).sign() + 1) / 2
    return float((1 / (1 + (ahead * log_weights[:, 1:].exp()).sum(1))).mean())
