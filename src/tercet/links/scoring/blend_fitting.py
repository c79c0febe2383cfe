"""Fitting the blend on facts that the embedding and the evidence have not seen, and choosing its sources by them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.links.evidence.embedding_evidence import LikenessEvidence
from tercet.links.evidence.source import Source
from tercet.links.options import TrainOptions
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.blend_descent import descend, losses
from tercet.links.scoring.blend_table import BACKWARDS_EVERY, Lessons, Table
from tercet.links.scoring.exercises import FEWEST_FACTS, Exercise
from tercet.seeds import stream

_MARGIN = 0.03
_FIT_NOISE = 3.0  # two fits of equal worth differ by about this much, summed over a few questions that are set aside
_SCORES = 600_000_000  # that the default may work out
_TRIAL_FACTS, _MOST_FACTS = 3_000, 20_000
_COSTLY_SIZE, _SMALL_PRICE = 500_000, 0.25  # facts, counted both ways; and the share of its price on a small graph


@dataclass(frozen=True, kw_only=True)
class FittingBudget:
    facts: int
    rivals: int
    steps: int

    @staticmethod
    def of(options: TrainOptions, held_out: int, entities: int, sources: Sequence[Source]) -> FittingBudget:
        rows: float = 4 if any(source.dense for source in sources) else 2  # a fact's, counting a dense one twice
        if any(source.one_sided for source in sources):
            rows = 1 + 1 / BACKWARDS_EVERY  # these cost less, as each step covers half of the links
        best = options.recipe == "best"
        affordable = max(500, round(options.evidence_effort * _SCORES / (rows * entities)))
        facts = min(held_out, affordable, _MOST_FACTS)
        return FittingBudget(facts=facts, rivals=96 if best else 64, steps=_steps(facts) * (2 if best else 1))


class Fitted(NamedTuple):
    blend: Blend | None
    sources: list[Source]
    gains: dict[str, float]
    """What each optional source, kept or not, added to the log share of an answer that was set aside."""


def fit_blend(exercises: Sequence[Exercise], options: TrainOptions) -> Fitted:
    """Short trials on some of the facts choose the sources. The blend of those is then fitted on all facts.

    There is none if the facts are too few, or if those that the trials set aside clearly rank worse with it.
    """
    scorer, rng = exercises[0].scorer, stream(options.seed, "blend")
    kept, gains = list(scorer.sources), dict[str, float]()
    if not all(each.tests_embedding for each in exercises):
        kept = [source for source in kept if not isinstance(source, LikenessEvidence)]
    unblended = Fitted(None, [source for source in kept if not source.optional], gains)
    if (held_out := sum(len(each.triples) for each in exercises)) < FEWEST_FACTS:
        return unblended
    budget = FittingBudget.of(options, held_out, len(scorer.graph.entities), kept)
    exercises = [replace(each, triples=rng.permutation(each.triples)) for each in exercises]
    tried = budget.facts if budget.facts < 1.5 * _TRIAL_FACTS else _TRIAL_FACTS
    lessons = Lessons.of(exercises, kept, (0, tried / held_out), budget.rivals, options.seed)

    def trial(sources: list[Source]) -> _Trial:
        narrowed = lessons.narrowed(sources)
        taught = lessons.questions(aside=False)
        blend = descend(narrowed.blend(), narrowed.table, taught, _steps(tried) // 3, options.seed)
        return _judged(blend, narrowed.table, lessons.questions(aside=True))

    best = trial(kept)
    for source in [source for source in reversed(kept) if source.optional]:
        fewer = [other for other in kept if other is not source]
        without = trial(fewer)
        leads = (without.losses - best.losses).numpy()
        gains[source.name] = float(leads.mean())
        aside = int(lessons.is_aside.sum())
        error = max(float(leads.std()) / aside**0.5, _FIT_NOISE / aside)
        if not _is_supported(source, gains[source.name], error, len(scorer.known) / options.evidence_effort):
            kept, best = fewer, without
    lessons = lessons.narrowed(kept)
    if _is_clearly_worse(best, _judged(lessons.blend(), lessons.table, lessons.questions(aside=True))):
        return unblended
    budget = FittingBudget.of(options, held_out, len(scorer.graph.entities), kept)
    if tried < budget.facts:
        further = tried / held_out, budget.facts / held_out
        lessons = lessons.joined(Lessons.of(exercises, kept, further, budget.rivals, (options.seed + 1) % 2**63))
    return Fitted(descend(lessons.blend(), lessons.table, lessons.questions(), budget.steps, options.seed), kept, gains)


def refit_blend(exercises: Sequence[Exercise], options: TrainOptions) -> Blend:
    """Of the sources that their scorers have, on all of their facts."""
    scorer, held_out = exercises[0].scorer, sum(len(each.triples) for each in exercises)
    budget = FittingBudget.of(options, held_out, len(scorer.graph.entities), scorer.sources)
    lessons = Lessons.of(exercises, list(scorer.sources), (0, 1), budget.rivals, options.seed)
    return descend(lessons.blend(), lessons.table, lessons.questions(), budget.steps, options.seed)


def _is_supported(source: Source, gain: float, error: float, size: float) -> bool:
    """The larger the graph is for the effort, the more an answer's time grows, and the more a source must add."""
    costliness = min(size / _COSTLY_SIZE, 1) ** 2
    if source.presumed:
        return gain + (1 - costliness) * error > source.price * costliness
    return gain > max(source.price * (_SMALL_PRICE + (1 - _SMALL_PRICE) * costliness), error)


def _steps(facts: int) -> int:
    return 180 + facts // 8


class _Trial(NamedTuple):
    losses: Tensor
    reciprocal_ranks: Tensor


@torch.no_grad()
def _judged(blend: Blend, table: Table, questions: np.ndarray) -> _Trial:
    scores, log_weights = table.scores(blend, questions)
    ahead = ((scores[:, 1:] - scores[:, :1]).sign() + 1) / 2
    return _Trial(losses(scores, log_weights), 1 / (1 + (ahead * log_weights[:, 1:].exp()).sum(1)))


def _is_clearly_worse(trial: _Trial, other: _Trial) -> bool:
    """In MRR, by a margin and by more than the luck of the questions."""
    lags = other.reciprocal_ranks - trial.reciprocal_ranks
    error = float(lags.std()) / len(lags) ** 0.5
    return float(lags.mean()) >= max(_MARGIN * float(other.reciprocal_ranks.mean()), 2 * error)
