"""Holding the probabilities of top answers, which are what people act on, against held-out facts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import occur_in, sample_rows
from tercet.graph.forecasts import step_by_step
from tercet.graph.holdouts import pooled
from tercet.links.completion import Limits, complete
from tercet.links.lookup import BLANK, HEAD, TAIL
from tercet.links.run import Run

_TOP, _SCORES, _FEWEST_QUESTIONS, _MOST_QUESTIONS = 5, 15_000_000, 50, 2_000


class Check(NamedTuple):
    questions: int
    probabilities: np.ndarray
    found: np.ndarray


def check_top_answers(run: Run, part: str) -> Check | None:
    """With the model that never saw the holdouts. The questions come from training facts, as one that only a held-out
    fact supplies would give its answer away."""
    split, calibration, scorer = run.split, run.measured_calibration, run.measured_scorer
    held, known = split.triples(part), split.graph.triples
    if calibration is None or not len(held):
        return None
    if calibration.meaning == "forecast":  # of one of the part's steps
        for earlier, facts in step_by_step(pooled(split), split.part(part), 1):
            scorer, held, known = replace(scorer, graph=earlier), earlier.stated_by(facts), earlier.triples
    if split.holdout is not None and split.holdout.relations is not None:
        known = known[np.isin(known[:, 1], split.holdout.relations)]
    count = int(np.clip(_SCORES // len(split.graph.entities), _FEWEST_QUESTIONS, _MOST_QUESTIONS))
    questions = sample_rows(known, count, 0).astype(np.int64)
    questions[::2, TAIL] = questions[1::2, HEAD] = BLANK
    questions = np.unique(questions, axis=0)
    answers = complete(scorer, calibration, questions, Limits(_TOP, False, False, {}))
    usable = ~np.isnan(answers.probabilities)
    if part == "test" and calibration.meaning != "forecast":
        usable &= ~occur_in(answers.triples, split.triples("valid"))
    chances = answers.probabilities[usable]
    if calibration.missing is not None:
        # As in fitting: the chance of being one of the held-out facts, which hide among the missing ones.
        share = len(held) / (len(held) + len(known))
        if split.holdout is not None and part in split.holdout.parts:
            share = split.holdout.test_share if part == "test" else split.holdout.valid_share
        missing = calibration.missing / (1 - calibration.missing)
        chances = share * chances / (missing + share * chances)
    return Check(len(questions), chances, occur_in(answers.triples[usable], held)) if len(chances) else None
