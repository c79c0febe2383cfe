"""Judging known facts by models that never saw them."""

import numpy as np

from tercet.graph.graph import Facts
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.trained import Job
from tercet.links.run import Run
from tercet.links.scoring.calibration import plausibility
from tercet.links.scoring.scorer import Scorer


def judge_known_facts(run: Run, job: Job, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each training fact's score, low for a doubtful one, and its probability (NaN if the run has no calibration).

    An embedding remembers what it was trained on, so each fold is judged by a new one, trained on the other folds. The
    score is the mean of the tail's and the head's log share among the candidates that are not known answers.
    """
    facts, settings = run.graph.triples, run.embedding.members[0].repeated()
    fold_of = np.random.default_rng([settings.seed, 8]).permutation(len(facts)) % folds
    scores, probabilities = np.full((2, len(facts)), np.nan)
    for fold in range(folds):
        judged = fold_of == fold
        graph = run.graph.with_facts(Facts(facts[~judged]))
        scorer = Scorer(
            graph, job.train(f"fold {fold + 1} of {folds}", TrainingSplit(graph), settings).model, run.rules, run.blend
        )
        measured = plausibility(scorer, facts[judged])
        scores[judged] = measured.log_share_of_new.mean(0)
        if run.calibration is not None:
            probabilities[judged] = run.calibration.probability(measured, facts[judged])
    return scores, probabilities
