"""Entities that have attributes but no facts. Others play their part, to fit the blend and the probabilities on."""

import math
from dataclasses import replace

import numpy as np

from tercet.graph.arrays import occur_in
from tercet.graph.graph import Facts
from tercet.graph.index import as_triples, both_directions
from tercet.graph.split import Holdout, TrainingSplit
from tercet.links.evidence.source import Features
from tercet.links.models import with_weights
from tercet.links.scoring.exercises import Exercise
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import share_blocks
from tercet.seeds import stream

_SHARE, _MOST, _FACTS_EACH = 0.1, 500, 8
_QUESTIONS, _LEAST_LOG_SHARE, _FEWEST_FOUND = 1000, -6.0, 20
_MOST_SURE = 0.95


def newcomer_exercise(scorer: Scorer, split: TrainingSplit, seed: int) -> Exercise | None:
    """Some entities lose their facts and their rows, and ask. None if the graph has no newcomers."""
    graph, degrees, rng = split.graph, scorer.known.degrees, stream(seed, "newcomers")
    described = scorer.knowledge.described
    newcomers, others = np.flatnonzero(described & (degrees == 0)), np.flatnonzero(described & (degrees > 0))
    if not len(newcomers) or not len(others):
        return None
    askers = rng.permutation(others)[: min(_MOST, math.ceil(_SHARE * len(others)))]
    is_asker = np.isin(graph.facts.triples[:, ::2], askers)
    hidden, rest = graph.facts[is_asker.any(1)], graph.with_facts(graph.facts[~is_asker.any(1)])
    triples = Facts(graph.facts.triples[is_asker.sum(1) == 1]).distinct(graph.undirected).triples
    if not len(rest.facts):
        return None
    # A hub would crowd out the others, and newcomers are seldom hubs.
    own = np.where(np.isin(triples[:, 0], askers), triples[:, 0], triples[:, 2])
    triples = triples[rng.random(len(triples)) * degrees[own] < _FACTS_EACH]
    if not len(triples):
        return None
    weights = scorer.model.state_dict()
    rows = weights["entities"].clone()
    rows[askers] = rows[rng.choice(newcomers, len(askers))]
    model = with_weights(type(scorer.model).__name__.lower(), weights | {"entities": rows})
    true = np.concatenate([graph.stated_by(hidden), graph.stated_by(split.valid)])
    return Exercise(replace(scorer, graph=rest, model=model), triples, true, Holdout("seed", (), 0.0), askers=askers)


def fit_newcomers(exercise: Exercise, seed: int) -> np.ndarray:
    """The weights of `newcomer_chances`, from the likelier answers to the askers. Empty if too few are right."""
    assert exercise.askers is not None
    scorer, rng = exercise.scorer, stream(seed, "newcomers", 1)
    facts = both_directions(exercise.triples)
    # Drawn apart, since nothing says which relations a newcomer has answers in.
    drawn = rng.choice(exercise.askers, _QUESTIONS), rng.choice(facts[exercise.asks(facts), 1], _QUESTIONS)
    questions = np.unique(np.column_stack(drawn), axis=0)
    inputs, found = [], []
    for numbers, shares in share_blocks(scorer, *questions.T):
        answers = shares.above(np.full(len(numbers), _LEAST_LOG_SHARE))
        inputs.append(_inputs(shares.features(answers)))
        found.append(np.column_stack([questions[numbers][answers.rows], answers.entities]))
    is_true = occur_in(as_triples(np.concatenate(found)), exercise.true)
    if min(is_true.sum(), (~is_true).sum()) < _FEWEST_FOUND:
        return np.empty(0)
    from scipy.optimize import minimize
    from scipy.special import expit

    rows, signs = np.concatenate(inputs), np.where(is_true, -1, 1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (rows @ weights)
        return np.logaddexp(0, margins).sum() + weights @ weights / 2, rows.T @ (signs * expit(margins)) + weights

    return minimize(loss, np.zeros(rows.shape[1]), jac=True).x


def newcomer_chances(weights: np.ndarray, measured: Features) -> np.ndarray:
    """From the features of the side on which the newcomer asks."""
    return np.exp(-np.logaddexp(0, -_inputs(measured) @ weights)).clip(max=_MOST_SURE)


def _inputs(measured: Features) -> np.ndarray:
    columns = [measured[name] for name in ("log_share_of_new", "log_best_share", "log_fan_out")]
    return np.stack([*columns, np.ones(len(columns[0]))], axis=1)
