"""Judging known facts by models that never saw them."""

from dataclasses import replace
from typing import Any

import numpy as np

from tercet.graph.graph import Graph
from tercet.graph.holdouts import deal_folds, priorities
from tercet.graph.mirrors import mirror_families
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.job import Job
from tercet.links.lookup import Lookup
from tercet.links.run import Run
from tercet.links.scoring.probabilities import probabilities
from tercet.links.scoring.shares import measure
from tercet.links.type_errors import type_errors

_WIDTH = 4096  # entities scored for each fact besides its candidates, so that the time grows only with the facts
_FAIR_SHARE = 0.1
_LOWEST = -50.0  # for a fact that its fold rules out, whose share is 0


def most_doubtful(run: Run, lookup: Lookup, job: Job, folds: int, top: int | None) -> tuple[np.ndarray, dict[str, Any]]:
    """Known triples from the lowest score up, with their columns. A type error scores below every other fact."""
    graph = run.graph.with_facts(replace(run.graph.facts, times=None).distinct(run.graph.undirected))
    scores, chances = _judged(run, graph, job, folds)
    faults, reasons = type_errors(graph, lookup), _statistical_reasons(scores, graph)
    scores = scores.mean(0).clip(min=_LOWEST)
    lowest = np.delete(scores, list(faults)).min(initial=0)
    for fact, fault in faults.items():
        scores[fact], reasons[fact] = lowest - fault.gravity, fault.reason
    order = np.argsort(scores, kind="stable")[:top]
    values = {"score": scores[order], "probability": chances[order], "reason": reasons[order].tolist()}
    return graph.facts.triples[order], values


def _judged(run: Run, graph: Graph, job: Job, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """(2, facts): the tail's and the head's log share among the candidates that are not known answers. And each fact's
    probability if it were not in the data.

    An embedding remembers what it was trained on, so each fold is judged by a new one, trained on the other folds. A
    fact shares its fold with its mirror image, which would vouch for it.
    """
    judge, calibration = run.scorer, run.measured_calibration
    if graph.forecast is not None:  # its blend and probabilities are about the next step, not about what was so
        graph, judge, calibration = replace(graph, forecast=None), replace(judge, blend=None), None
    triples, settings = graph.facts.triples, run.embedding.members[0].repeated()
    fold_of = deal_folds(priorities(graph, mirror_families(graph), settings.seed, "doubts"), folds)
    shares, chances = np.empty((2, len(triples))), np.empty(len(triples))
    width = (calibration and calibration.width) or _WIDTH
    for fold in range(folds):
        judged = fold_of == fold
        others = graph.with_facts(graph.facts[~judged])
        model = job.train(f"fold {fold + 1} of {folds}", TrainingSplit(others), settings).model
        scorer = replace(judge, graph=others, model=model)
        measured = measure(scorer, triples[judged], width)
        shares[:, judged] = measured["log_share_of_new"]
        chances[judged] = probabilities(scorer, calibration, triples[judged], measured)
    return shares, chances


def _statistical_reasons(shares: np.ndarray, graph: Graph) -> np.ndarray:
    degrees = np.bincount(graph.facts.triples[:, ::2].ravel())[graph.facts.triples[:, ::2]]
    reasons = np.array(["the other facts point to other tails", "the other facts point to other heads"], object)
    reasons = reasons[shares.argmin(0)]
    reasons[shares.min(0) > np.log(_FAIR_SHARE)] = "the other facts support it"
    reasons[degrees[:, 1] == 1] = "no other fact names its tail"
    reasons[degrees[:, 0] == 1] = "no other fact names its head"
    return reasons
