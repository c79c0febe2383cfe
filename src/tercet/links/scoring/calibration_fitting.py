"""Fitting probabilities on held-out facts: against missing facts and false ones mixed, or against verified false ones.

Let p be the chance that an unknown triple is true when a mass M of true facts is missing, in shares of the data's
facts. To a scorer that also lacks V held-out facts and T unmarked others, all of these look alike, so the odds that a
candidate is one of the V are

    V · o / (M + (M + T) · o),  where o = p / (1 − p).

Candidates are drawn at a known rate λ, mostly from the top answers. Telling held-out facts from those draws is then a
logistic regression whose odds are the above over λ (noise-contrastive estimation, Gutmann and Hyvärinen 2010).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tercet.graph.arrays import occur_in
from tercet.graph.index import as_triples, base_relation, both_directions, forwards
from tercet.links.evidence.source import Features
from tercet.links.options import TrainOptions
from tercet.links.scoring.calibration import Calibration, fit_weights
from tercet.links.scoring.exercises import Exercise
from tercet.links.scoring.mirror_images import MirrorImages
from tercet.links.scoring.probabilities import strangers
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import measure
from tercet.seeds import stream

FEWEST_EXAMPLES, _MOST_EXAMPLES = 30, 4_000
_SCORES = 400_000_000  # that the default may work out: a few seconds
_ROWS_PER_EXAMPLE = 7
_FEWEST_QUESTIONS, _DRAWS = 1_000, 2  # and answers drawn for each
_UNANSWERED_SHARE = 0.2  # of the questions, those that pair any entity with any relation
_MOST_COMPARED, _SHIFTS = 3_000, torch.linspace(-3, 3, 61, dtype=torch.float64, device="cpu")

_READ = ("embedding", "log_share", "log_best_share", "log_known", "log_fan_out", "log_degree", "vouched")
_MISSING_START = {"log_share_of_new": 0.5, "log_promise": 0.5} | dict.fromkeys(_READ, 0.0)
_VERIFIED_START = dict.fromkeys(_MISSING_START, 0.0)


class _Examples(NamedTuple):
    measured: Features
    triples: np.ndarray
    held: np.ndarray
    log_rates: np.ndarray
    """log(V / λ)."""
    hidden_share: np.ndarray
    """T."""


def calibrate(exercises: Sequence[Exercise], options: TrainOptions, refitted: Scorer | None) -> Calibration | None:
    """None if too few facts are held out. The first exercise has the validation facts, which `refitted` has learned."""
    graph, rng = exercises[0].scorer.graph, stream(options.seed, "calibration")
    total = sum(len(exercise.triples) for exercise in exercises)
    if total < FEWEST_EXAMPLES:
        return None
    affordable = options.evidence_effort * _SCORES / (_ROWS_PER_EXAMPLE * len(graph.entities))
    kept = min(1.0, max(300, min(affordable, _MOST_EXAMPLES * options.evidence_effort**0.3)) / total)
    questions = max(kept * total, min(_FEWEST_QUESTIONS, affordable)) / total
    used = [exercise for exercise in exercises if len(exercise.triples)]
    images = MirrorImages.of(graph, options.missing) if used[0].draw.by == "seed" else MirrorImages.none()
    parts = [_examples(exercise, images, kept, questions, rng) for exercise in used]
    measured = _joined([part.measured for part in parts])
    triples, held, log_rates, hidden_share = (np.concatenate(column) for column in list(zip(*parts, strict=True))[1:])
    if min(held.sum(), (~held).sum()) < FEWEST_EXAMPLES:
        return None

    missing = options.missing / (1 - options.missing)
    signs = torch.from_numpy(np.where(held, -1, 1).astype(np.float32))
    ceilings = torch.from_numpy((log_rates - np.log(missing + hidden_share)).astype(np.float32))
    shifts = torch.from_numpy(np.log(missing + hidden_share).astype(np.float32))

    def loss(logits: Tensor) -> Tensor:  # these leave log M out, so that their start suits any M
        return softplus(signs * (ceilings - softplus(-logits - shifts))).sum()

    weights = fit_weights(measured, triples[:, 1], len(graph.relations), _MISSING_START, loss)
    weights["bias"] += np.log(missing)
    fitted = Calibration(
        meaning="missing", missing=options.missing, features=tuple(_MISSING_START), mirror_images=images, **weights
    )
    return fitted if refitted is None else replace(fitted, refit_shift=_refit_shift(fitted, parts[0], refitted))


def _refit_shift(fitted: Calibration, examples: _Examples, refitted: Scorer) -> float:
    """With more facts known, the same features mean a lower chance. But a drawn triple that is still unknown is as
    likely as it was, on average, so the shift keeps the sum of their probabilities."""
    is_unknown = ~refitted.known.contains(*forwards(examples.triples).T)
    rows = np.flatnonzero(is_unknown & ~examples.held)[:_MOST_COMPARED]
    if len(rows) < FEWEST_EXAMPLES:
        return 0.0
    triples = examples.triples[rows]
    before = fitted.logits({name: values[:, rows] for name, values in examples.measured.items()}, triples[:, 1])
    totals = (fitted.logits(measure(refitted, triples), triples[:, 1]) + _SHIFTS[:, None]).sigmoid().sum(1)
    return float(np.interp(float(before.sigmoid().sum()), totals.numpy(), _SHIFTS.numpy()))


def calibrate_against(exercise: Exercise, false: np.ndarray, seed: int) -> Calibration | None:
    """For equally many held-out facts and triples like the `false` ones. None if either is too scarce."""
    scorer, rng = exercise.scorer, stream(seed, "calibration")
    true, false = (triples[rng.permutation(len(triples))[:_MOST_EXAMPLES]] for triples in (exercise.triples, false))
    if min(len(true), len(false)) < FEWEST_EXAMPLES:
        return None
    triples = np.concatenate([true, false])
    held = torch.arange(len(triples)) < len(true)
    signs, balance = 1 - 2 * held, torch.where(held, len(triples) / len(true), len(triples) / len(false)) / 2

    def loss(logits: Tensor) -> Tensor:
        return (balance * softplus(signs * logits)).sum()

    weights = fit_weights(measure(scorer, triples), triples[:, 1], len(scorer.graph.relations), _VERIFIED_START, loss)
    return Calibration(meaning="verified", missing=None, features=tuple(_VERIFIED_START), **weights)


def _examples(
    exercise: Exercise, images: MirrorImages, kept: float, questions_per_fact: float, rng: np.random.Generator
) -> _Examples:
    """A share `kept` of the exercise's facts, and drawn candidates."""
    scorer, draw = exercise.scorer, exercise.draw
    facts = exercise.triples[rng.permutation(len(exercise.triples))[: max(1, round(kept * len(exercise.triples)))]]
    noise = _Noise(scorer, draw.relations, max(1, round(questions_per_fact * len(exercise.triples))))
    drawn = rng.permutation(noise.draw(rng))
    triples = np.concatenate([facts, drawn[~occur_in(drawn, exercise.true)]])
    held = np.arange(len(triples)) < len(facts)
    is_modelled = ~strangers(scorer, triples).any(1) & np.isnan(images.probability(scorer.known, triples))
    triples, held = triples[is_modelled], held[is_modelled]
    measured = measure(scorer, triples)
    log_share = np.log(draw.valid_share * len(facts) / len(exercise.triples))
    log_rates = log_share - noise.log_rates(triples, measured)
    return _Examples(measured, triples, held, log_rates, np.full(len(triples), draw.test_share))


class _Noise:
    """Draws a question, and then new answers by their shares. It knows no held-out fact, which would give one away."""

    def __init__(self, scorer: Scorer, relations: tuple[int, ...] | None, questions: int) -> None:
        self._scorer, self._questions = scorer, questions
        triples = scorer.graph.triples
        self._triples = triples if relations is None else triples[np.isin(triples[:, 1], relations)]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        known, count = self._scorer.known, self._questions
        facts = both_directions(self._triples[rng.integers(len(self._triples), size=count)])
        heads, relations, _ = facts[np.arange(count) + count * rng.integers(2, size=count)].T
        heads = np.where(
            rng.random(count) < _UNANSWERED_SHARE, known.tails[rng.integers(len(known), size=count)], heads
        )
        drawn = []
        for numbers, scores, _ in self._scorer.blocks(heads, relations):
            scores = scores.cpu()
            scores.numpy()[known.answers(heads[numbers], relations[numbers])] = -np.inf
            totals = scores.softmax(1).cumsum_(1).numpy()
            for number, row, points in zip(numbers, totals, rng.random((len(numbers), _DRAWS)), strict=True):
                if row[-1] > 0:  # NaN if every entity is a known answer
                    tails = np.searchsorted(row, (points * row[-1]).astype(np.float32), side="right")
                    drawn += [(heads[number], relations[number], tail) for tail in tails if tail < len(row)]
        return as_triples(np.array(drawn, np.int32).reshape(-1, 3))

    def log_rates(self, triples: np.ndarray, measured: Features) -> np.ndarray:
        """log λ: how often each new triple is expected among the draws, as a tail or as a head."""
        known, graph = self._scorer.known, self._scorer.graph
        heads, relations, _ = both_directions(triples).T
        sizes = np.bincount(self._triples[:, 1], minlength=len(graph.relations))[base_relation(relations)]
        any_pairing = sizes * known.degrees[heads] / len(known)
        weights = (1 - _UNANSWERED_SHARE) * known.spans(heads, relations)[1] + _UNANSWERED_SHARE * any_pairing
        weights *= 1 + np.isin(base_relation(relations), graph.undirected)  # asked the same way from either direction
        chances = weights.reshape(2, -1).clip(min=1e-9) / (2 * len(self._triples))
        return np.log(_DRAWS * self._questions) + np.logaddexp(*(np.log(chances) + measured["log_share_of_new"]))


def _joined(parts: list[Features]) -> Features:
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
