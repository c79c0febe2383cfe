"""Judging known facts by models that never saw them."""

from dataclasses import replace

import numpy as np

from tercet.graph.holdouts import deal_folds, priorities
from tercet.graph.mirrors import mirror_families
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.trained import Job
from tercet.links.run import Run
from tercet.links.scoring.probabilities import probabilities
from tercet.links.scoring.shares import measure

_WIDTH = 4096  # entities scored for each fact besides its candidates, so that the time grows only with the facts


def judge_known_facts(run: Run, job: Job, folds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The known triples, each one's score, low for a doubtful one, and its probability if it were not in the data.

    An embedding remembers what it was trained on, so each fold is judged by a new one, trained on the other folds. A
    fact shares its fold with its mirror image, which would vouch for it. The score is the mean of the tail's and the
    head's log share among the candidates that are not known answers.
    """
    graph, judge, calibration = run.graph, run.scorer, run.measured_calibration
    if graph.forecast is not None:  # its blend and probabilities are about the next step, not about what was so
        graph, judge, calibration = replace(graph, forecast=None), replace(judge, blend=None), None
    graph = graph.with_facts(replace(graph.facts, times=None).distinct(graph.undirected))
    triples, settings = graph.facts.triples, run.embedding.members[0].repeated()
    fold_of = deal_folds(priorities(graph, mirror_families(graph), settings.seed, "doubts"), folds)
    scores, chances = np.empty((2, len(triples)))
    for fold in range(folds):
        judged = fold_of == fold
        others = graph.with_facts(graph.facts[~judged])
        model = job.train(f"fold {fold + 1} of {folds}", TrainingSplit(others), settings).model
        scorer = replace(judge, graph=others, model=model)
        measured = measure(scorer, triples[judged], _WIDTH)
        scores[judged] = measured["log_share_of_new"].mean(0)
        chances[judged] = probabilities(scorer, calibration, triples[judged], measured)
    return triples, scores, chances
