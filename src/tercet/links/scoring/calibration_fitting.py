"""Fitting probabilities on held-out facts: against missing facts and false ones mixed, or against verified false ones.

Let p be the chance that an unknown triple is true when a mass M of true facts is missing, in shares of the data's
facts. To a scorer that also lacks V held-out facts and T unmarked others, all of these look alike, so the odds that a
candidate is one of the V are

    V · o / (M + (M + T) · o),  where o = p / (1 − p).

Candidates are drawn at a known rate λ, mostly from the top answers. Telling held-out facts from those draws is then a
logistic regression whose odds are the above over λ (noise-contrastive estimation, Gutmann and Hyvärinen 2010). In a
forecast nothing is missing: the odds that a candidate happens in the step are just o.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tercet.graph.index import forwards
from tercet.links.evidence.history import LATELY
from tercet.links.evidence.timeline import RATES
from tercet.links.options import TrainOptions
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.calibration_descent import fit_weights
from tercet.links.scoring.calibration_examples import Examples, Sample
from tercet.links.scoring.exercises import Exercise
from tercet.links.scoring.mirror_images import MirrorImages
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import measure, sample_width
from tercet.seeds import stream

FEWEST_EXAMPLES, _MOST_EXAMPLES = 30, 4_000
_SCORES = 400_000_000  # that the default may work out: a few seconds
_ROWS_PER_EXAMPLE = 7
_FEWEST_QUESTIONS = 1_000
_MOST_COMPARED = 3_000
# A triple that was drawn by luck looks worse to another model. To make up for all of that would overstate the rest.
_LOWEST_SHIFT, _HIGHEST_SHIFT = -3.0, 1.0

_READ = ("embedding", "log_share", "log_best_share", "log_known", "log_fan_out", "log_degree", "vouched")
_MISSING_START = {"log_share_of_new": 0.3, "log_promise": 0.3} | dict.fromkeys(_READ, 0.0)
# The one row's shares already weigh these, and a second guess at them would only disturb its order.
_ONE_SIDED_START = {
    name: weight for name, weight in _MISSING_START.items() if name not in ("embedding", "log_degree", "vouched")
}
# Counts of all time only grow, and would drift from the steps that were fitted on, so a forecast reads none.
_FORECAST_START = dict.fromkeys(("log_best_share", *RATES, *LATELY), 0.0) | {
    "log_share_of_new": 0.5,
    "log_question_rate_8": 0.5,
}
_VERIFIED_START = dict.fromkeys(_MISSING_START, 0.0)


class Calibrator:
    """Samples the exercises once, for the scorer that has seen none of them and for the one that has learned them."""

    def __init__(self, exercises: Sequence[Exercise], options: TrainOptions) -> None:
        graph, rng = exercises[0].scorer.graph, stream(options.seed, "calibration")
        self._missing, self._relations = options.missing, len(graph.relations)
        self._forecasts, self._samples = graph.forecast is not None, list[Sample]()
        self._width = sample_width(exercises[0].scorer)
        self._start = _ONE_SIDED_START if exercises[0].scorer.is_one_sided else _MISSING_START
        total = sum(len(exercise.triples) for exercise in exercises)
        if total < FEWEST_EXAMPLES:
            return
        affordable = options.evidence_effort * _SCORES / (_ROWS_PER_EXAMPLE * len(graph.entities))
        kept = min(1.0, max(300, min(affordable, _MOST_EXAMPLES * options.evidence_effort**0.3)) / total)
        questions_per_fact = max(kept * total, min(_FEWEST_QUESTIONS, affordable)) / total
        used = [exercise for exercise in exercises if len(exercise.triples) or self._forecasts]
        self._images = MirrorImages.of(graph, options.missing) if used[0].draw.by == "seed" else MirrorImages.none()
        for exercise in used:
            # How busy a step will be is part of the forecast, so it must not sway the draws.
            facts = total / len(used) if self._forecasts else len(exercise.triples)
            questions = max(1, round(questions_per_fact * facts))
            self._samples.append(Sample(exercise, self._images, kept, questions, rng))

    def fit(self) -> Calibration | None:
        """None if too few facts are held out."""
        return self._fit(Examples.joined([sample.examples for sample in self._samples])) if self._samples else None

    def refit(self, fitted: Calibration, scorer: Scorer, test: np.ndarray) -> Calibration:
        """For a scorer that has learned the first exercise's facts and the `test` triples. It gives no figure, so
        those triples can teach its probabilities too."""
        first, *folds = self._samples
        if len(test):
            examples = Examples.joined([first.with_hidden(test), *(fold.without_hidden(test) for fold in folds)])
            fitted = self._fit(examples) or fitted
        return replace(fitted, bias=fitted.bias + _shift(fitted, first.examples, scorer))

    def _fit(self, examples: Examples) -> Calibration | None:
        measured, triples, held, log_rates, hidden_share = examples
        if min(held.sum(), (~held).sum()) < FEWEST_EXAMPLES:
            return None
        signs = torch.from_numpy(np.where(held, -1, 1).astype(np.float32))
        if self._forecasts:
            offsets = torch.from_numpy(log_rates.astype(np.float32))
            weights = fit_weights(
                measured,
                triples[:, 1],
                self._relations,
                _FORECAST_START,
                lambda logits: softplus(signs * (logits + offsets)).sum(),
            )
            return Calibration(
                meaning="forecast", missing=None, features=tuple(_FORECAST_START), width=self._width, **weights
            )
        missing = self._missing / (1 - self._missing)
        ceilings = torch.from_numpy((log_rates - np.log(missing + hidden_share)).astype(np.float32))
        shifts = torch.from_numpy(np.log(missing + hidden_share).astype(np.float32))

        def loss(logits: Tensor) -> Tensor:  # these leave log M out, so that their start suits any M
            return softplus(signs * (ceilings - softplus(-logits - shifts))).sum()

        weights = fit_weights(measured, triples[:, 1], self._relations, self._start, loss)
        weights["bias"] += np.log(missing)
        features = tuple(self._start)
        return Calibration(
            meaning="missing",
            missing=self._missing,
            features=features,
            width=self._width,
            mirror_images=self._images,
            **weights,
        )


def _shift(fitted: Calibration, examples: Examples, refitted: Scorer) -> float:
    """With more facts known, the same features mean another chance. But a drawn triple that is still unknown is as
    likely as it was, on average, so this shift of the logits keeps the sum of their probabilities."""
    is_unknown = ~refitted.known.contains(*forwards(examples.triples).T)
    drawn = examples.where(np.flatnonzero(is_unknown & ~examples.held)[:_MOST_COMPARED])
    if len(drawn.triples) < FEWEST_EXAMPLES:
        return 0.0
    before = fitted.logits(drawn.measured, drawn.triples[:, 1])
    after = fitted.logits(measure(refitted, drawn.triples, fitted.width), drawn.triples[:, 1])
    shifts = np.linspace(_LOWEST_SHIFT, _HIGHEST_SHIFT, 41)
    totals = (after + torch.from_numpy(shifts)[:, None]).sigmoid().sum(1).numpy()
    return float(np.interp(float(before.sigmoid().sum()), totals, shifts))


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

    measured = measure(scorer, triples, width := sample_width(scorer))
    weights = fit_weights(measured, triples[:, 1], len(scorer.graph.relations), _VERIFIED_START, loss)
    return Calibration(meaning="verified", missing=None, features=tuple(_VERIFIED_START), width=width, **weights)
