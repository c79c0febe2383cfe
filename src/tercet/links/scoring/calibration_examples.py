"""What probabilities are fitted on: held-out facts, and candidates that are drawn at a known rate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.arrays import occur_in
from tercet.graph.index import as_triples, base_relation, both_directions
from tercet.links.evidence.knowledge import hide
from tercet.links.evidence.source import Features
from tercet.links.scoring.exercises import Exercise
from tercet.links.scoring.mirror_images import MirrorImages
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import LOWEST, LOWEST_LOG_ODDS, measure, sample_width
from tercet.links.scoring.sweep import tiled

_DRAWS = 2  # answers for each question
_UNANSWERED_SHARE = 0.2  # of the questions, those that pair any entity with any relation
_MOST_SURPLUS = 4.0  # examples that are looked at for each one kept
_BEST_SHARE = 0.6  # of those kept, the ones that look likeliest
_FACTS_AT_ONCE = 1 << 12


class Examples(NamedTuple):
    measured: Features
    triples: np.ndarray
    held: np.ndarray
    log_rates: np.ndarray
    """log(V / λ)."""
    hidden_share: np.ndarray
    """T."""

    def where(self, chosen: np.ndarray) -> Examples:
        measured = {name: values[:, chosen] for name, values in self.measured.items()}
        return Examples(measured, *(column[chosen] for column in self[1:]))

    @staticmethod
    def joined(parts: Sequence[Examples]) -> Examples:
        measured = {name: np.hstack([part.measured[name] for part in parts]) for name in parts[0].measured}
        return Examples(measured, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))


class Sample:
    """An exercise's `examples`, as many as a share `kept` of its facts stands for.

    The best answers of a whole graph are rare, so it looks at more than it keeps, and keeps all that look likely.
    Facts and draws are thinned alike, which leaves the odds between them as they were.
    """

    def __init__(
        self, exercise: Exercise, images: MirrorImages, kept: float, questions: int, rng: np.random.Generator
    ) -> None:
        self._exercise, self._images, self._rng = exercise, images, rng
        surplus = min(_MOST_SURPLUS, 1 / kept)
        self._looked_at = surplus * kept
        self._noise = _Noise(exercise.scorer, exercise.draw.relations, questions, round(surplus * _DRAWS))
        facts, drawn = self._some_of(exercise.triples), rng.permutation(self._noise.draw(rng))
        triples = np.concatenate([facts, drawn[~occur_in(drawn, exercise.true)]])
        best = _BEST_SHARE / surplus
        self._likely = np.quantile(_looks(exercise.scorer, triples), 1 - best)
        self._others_kept = (1 / surplus - best) / (1 - best)
        self.examples = self._thinned(triples, np.arange(len(triples)) < len(facts))

    def without_hidden(self, hidden: np.ndarray) -> Examples:
        """The examples once the triples that were hidden beside the exercise's are known to be facts."""
        examples = self.examples.where(self.examples.held | ~occur_in(self.examples.triples, hidden))
        return examples._replace(hidden_share=np.zeros(len(examples.held)))

    def with_hidden(self, hidden: np.ndarray) -> Examples:
        """The same, with those triples as further held-out facts."""
        exercise = self._exercise
        new = hidden[~occur_in(hidden, np.concatenate([exercise.scorer.graph.triples, exercise.true]))]
        facts = self._some_of(new)
        examples = Examples.joined([self.without_hidden(hidden), self._thinned(facts, np.ones(len(facts), bool))])
        log_rates = examples.log_rates + np.log1p(len(new) / len(exercise.triples))
        return examples._replace(log_rates=log_rates, hidden_share=np.zeros(len(log_rates)))

    def _some_of(self, facts: np.ndarray) -> np.ndarray:
        return facts[self._rng.permutation(len(facts))[: max(1, round(self._looked_at * len(facts)))]]

    def _thinned(self, triples: np.ndarray, held: np.ndarray) -> Examples:
        scorer, draw = self._exercise.scorer, self._exercise.draw
        is_modelled = ~scorer.known.strangers(triples).any(1) & np.isnan(
            self._images.probability(scorer.known, triples)
        )
        is_kept = (_looks(scorer, triples) >= self._likely) | (self._rng.random(len(triples)) < self._others_kept)
        triples, held = triples[is_modelled & is_kept], held[is_modelled & is_kept]
        measured = measure(scorer, triples, sample_width(scorer))
        log_rates = np.log(draw.valid_share * self._looked_at) - self._noise.log_rates(triples, measured)
        return Examples(measured, triples, held, log_rates, np.full(len(triples), draw.test_share))


@torch.no_grad()
def _looks(scorer: Scorer, triples: np.ndarray) -> np.ndarray:
    """A cheap guess at how likely each triple is, from its embedding score and its questions' known answers."""
    model, facts, scores = scorer.evidence_model, both_directions(triples), []
    for heads, relations, tails in (part.T for part in np.array_split(facts, 1 + len(facts) // _FACTS_AT_ONCE)):
        scores.append((model(model.entities[heads], model.relations[relations]) * model.entities[tails]).sum(1).cpu())
    answers = scorer.known.spans(facts[:, 0], facts[:, 1])[1]
    return (torch.cat(scores).numpy() + np.log1p(answers)).reshape(2, len(triples)).max(0)


class _Noise:
    """Draws a question, and then new answers by their shares. It knows no held-out fact, which would give one away."""

    def __init__(self, scorer: Scorer, relations: tuple[int, ...] | None, questions: int, draws: int) -> None:
        self._scorer, self._questions, self._draws = scorer, questions, draws
        triples = scorer.graph.triples
        self._triples = triples if relations is None else triples[np.isin(triples[:, 1], relations)]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        known, count = self._scorer.known, self._questions
        facts = self._scorer.sides(self._triples[rng.integers(len(self._triples), size=count)])
        heads, relations, _ = facts[np.arange(count) + count * rng.integers(2, size=count)].T
        heads = np.where(
            rng.random(count) < _UNANSWERED_SHARE, known.tails[rng.integers(len(known), size=count)], heads
        )
        tails, log_totals = np.full((count, self._draws), -1), np.full(count, -np.inf)
        for numbers, first, odds, log_masses in self._new_odds(heads, relations):
            # A tile takes over each draw by its share of all the mass so far.
            log_totals[numbers] = np.logaddexp(log_totals[numbers], log_masses)
            shares = np.exp(log_masses - log_totals[numbers].clip(min=LOWEST))
            points = rng.random((len(numbers), self._draws))
            for row in np.flatnonzero(points.min(1) < shares):
                is_taken, sums = points[row] < shares[row], odds[row].cumsum(0).cpu().numpy()
                within = (points[row, is_taken] / shares[row] * sums[-1]).astype(np.float32)
                tails[numbers[row], is_taken] = first + np.searchsorted(sums, within, "right").clip(max=len(sums) - 1)
        asked = np.nonzero(tails >= 0)[0]  # a question whose every answer is known has none
        return as_triples(np.column_stack([heads[asked], relations[asked], tails[tails >= 0]]).astype(np.int32))

    def log_rates(self, triples: np.ndarray, measured: Features) -> np.ndarray:
        """log λ: how often each new triple is expected among the draws, as a tail or as a head."""
        known, graph = self._scorer.known, self._scorer.graph
        heads, relations, _ = self._scorer.sides(triples).T
        sizes = np.bincount(self._triples[:, 1], minlength=len(graph.relations))[base_relation(relations)]
        any_pairing = sizes * known.degrees[heads] / len(known)
        weights = (1 - _UNANSWERED_SHARE) * known.spans(heads, relations)[1] + _UNANSWERED_SHARE * any_pairing
        weights *= 1 + np.isin(base_relation(relations), graph.undirected)  # asked the same way from either direction
        chances = weights.reshape(2, -1).clip(min=1e-9) / (2 * len(self._triples))
        log_shares = measured["log_share_of_new"]
        if sample_width(self._scorer):  # the draws went by the exact shares
            log_shares = measured["score"] - self._log_totals(heads, relations).reshape(2, -1)
        return np.log(self._draws * self._questions) + np.logaddexp(*(np.log(chances) + log_shares))

    def _log_totals(self, heads: np.ndarray, relations: np.ndarray) -> np.ndarray:
        questions, asked = np.unique(np.column_stack([heads, relations]), axis=0, return_inverse=True)
        log_totals = np.full(len(questions), -np.inf)
        for numbers, _, _, log_masses in self._new_odds(*questions.T):
            log_totals[numbers] = np.logaddexp(log_totals[numbers], log_masses)
        return log_totals[asked].clip(min=LOWEST)

    def _new_odds(
        self, heads: np.ndarray, relations: np.ndarray
    ) -> Iterator[tuple[np.ndarray, int, Tensor, np.ndarray]]:
        """For each tile: its questions, its first entity, its new answers' odds, and the log of their true sum."""
        scorer = self._scorer
        for numbers, tiles in tiled(scorer, heads, relations):
            settled = scorer.knowledge.settled(heads[numbers], scorer.asked_as(relations[numbers]))
            for tile in tiles:
                hide(scores := tile.scores, *settled, tile.columns)
                peaks = scores.amax(1)
                odds = scores.sub_(peaks.clamp(min=float(LOWEST))[:, None]).clamp_(min=LOWEST_LOG_ODDS).exp_()
                yield numbers, tile.first, odds, (peaks + odds.sum(1).log()).cpu().numpy()
