"""Facts that a scorer has not seen, on which the blend and the probabilities are fitted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tercet.graph.arrays import occur_in
from tercet.graph.forecasts import step_by_step
from tercet.graph.graph import Facts, Graph
from tercet.graph.holdouts import HoldoutRule, draw_folds, hold_out, pooled, priorities, with_mirrors_lent
from tercet.graph.mirrors import find_mirrors, mirror_families
from tercet.graph.split import Holdout, Split, TrainingSplit
from tercet.links.evidence.nearness import fits_nearness
from tercet.links.evidence.source import fits_dense
from tercet.links.models import Model
from tercet.links.options import TrainOptions
from tercet.links.scoring.scorer import Scorer

FEWEST_FACTS = 100
"""That a blend can be fitted on."""
_ENOUGH_FACTS = 3000  # a graph of one relation, whose embedding is cheap, gets up to so many from folds
_FOLD_WORK = 1.1e11  # multiply-adds that training their embeddings may take: some 15 seconds
_SMALL_GRAPH = 10_000  # facts: up to here, the folds that a blend cannot do without take a second or two each
_FOLD_SHARE, _MOST_FOLDS, _FOLD_FACTS = 0.125, 7, 400
_EVEN_FOLDS, _EVEN_FACTS = 10, 4000  # folds that train no embedding, and the facts at which they stop
_MOST_WEIGHT = 8
_OFTEN_MIRRORED = 0.5
_LATEST_SHARE = 0.4  # of a dated graph's training facts: its one fold
_FEWEST_STEPS, _MOST_STEPS, _INDEXED_FACTS = 2, 30, 3_000_000  # each step indexes the graph anew


@dataclass(frozen=True)
class Exercise:
    scorer: Scorer
    triples: np.ndarray
    """Distinct, and new to the scorer."""
    true: np.ndarray
    """All triples that the scorer does not know and that are no wrong answers."""
    draw: Holdout
    """Of the data's facts, the share that `triples` stand for, and the share that is hidden beside `true`."""
    weight: int = 1
    askers: np.ndarray | None = None
    """If not all, the entities whose questions are asked."""
    tests_embedding: bool = True
    """False if the scorer's embedding has learned the triples, so that nothing fitted on them may read it."""

    def asks(self, facts: np.ndarray) -> np.ndarray:
        """A mask over directed facts."""
        return np.ones(len(facts), bool) if self.askers is None else np.isin(facts[:, 0], self.askers)

    def with_mirrors_lent(self) -> Exercise:
        lent = with_mirrors_lent(TrainingSplit(self.scorer.graph, Facts(self.triples), self.draw))
        if lent.graph is self.scorer.graph:
            return self
        # The draw could not take the absent image of a training fact, so that is no wrong answer either.
        triples, entities = self.scorer.graph.triples, len(lent.graph.entities)
        images = [
            np.insert(triples[triples[:, 1] == relation][:, ::-2], 1, mirror, axis=1)
            for relation, mirror, _ in find_mirrors(triples, entities, _OFTEN_MIRRORED)
        ]
        scorer = replace(self.scorer, graph=lent.graph)
        return replace(self, scorer=scorer, triples=lent.valid.triples, true=np.concatenate([self.true, *images]))


def validation_exercise(scorer: Scorer, split: TrainingSplit) -> Exercise:
    graph, draw = split.graph, split.holdout
    triples = Facts(split.valid.triples).distinct().triples
    if draw is None:
        draw = Holdout("user", (), len(split.valid) / (len(split.valid) + len(graph.facts)))
    return Exercise(scorer, triples[~occur_in(triples, graph.triples)], graph.stated_by(split.valid), draw)


def validation_exercises(scorer: Scorer, split: TrainingSplit) -> list[Exercise]:
    """One or, for forecasts, one for each step, whose scorer knows the validation facts before it too."""
    graph = split.graph
    if graph.forecast is None or not len(split.valid):
        return [validation_exercise(scorer, split)]
    whole, exercises = graph.with_facts(Facts.joined(graph.facts, split.valid)), []
    most = min(_MOST_STEPS, max(_FEWEST_STEPS, _INDEXED_FACTS // len(graph.facts)))
    for earlier, facts in step_by_step(whole, split.valid, most, quiet_too=True):
        then, triples = replace(scorer, graph=earlier), facts.triples
        is_open = ~(then.known.strangers(triples).any(1) | occur_in(triples, then.knowledge.settled_triples()))
        exercises.append(Exercise(then, triples[is_open], graph.stated_by(facts), Holdout("time", ("valid",), 1.0)))
    return exercises or [validation_exercise(scorer, TrainingSplit(graph))]


def with_folds(
    scorer: Scorer, split: TrainingSplit, options: TrainOptions, train: Callable[[int, Graph], Model], work: float
) -> list[Exercise]:
    """The validation exercises, and folds where they are too small.

    `train` makes a model of a fold's other facts, in so much `work`.
    """
    exercises, graph = validation_exercises(scorer, split), split.graph
    held_out = sum(len(each.triples) for each in exercises)
    if graph.forecast is None:
        is_plain = len(graph.relations) == len(graph.undirected) == 1 and fits_nearness(graph)
        is_even = is_plain and 0 < held_out < _ENOUGH_FACTS
        count = _fold_count(graph, held_out, int(options.evidence_effort * _FOLD_WORK / work))
        if not (is_even or count):
            return exercises
        # Drawn from the validation facts too, their graphs are about as dense as the training graph.
        whole = replace(scorer, graph=pooled(Split(graph, split.valid), ["valid"]))
        test_share = exercises[0].draw.test_share
        if is_even:
            return _joined(exercises[0], even_folds(whole, options, test_share))
        return _joined(exercises[0], _trained_folds(whole, count, options.seed, test_share, train, held_out))
    if held_out >= FEWEST_FACTS or len(graph.facts) > _SMALL_GRAPH:
        return exercises
    rule = HoldoutRule(share=_LATEST_SHARE, limit=_FOLD_FACTS, seed=options.seed, step=graph.forecast.step)
    fold = hold_out(Split(graph, test=graph.facts), rule).for_training()  # with test facts, it draws just one part
    if len(fold.valid) < FEWEST_FACTS / 2:
        return exercises
    return exercises + validation_exercises(replace(scorer, model=train(1, fold.graph)), fold)


def _fold_count(graph: Graph, held_out: int, affordable: int) -> int:
    def folds_for(facts: int) -> int:
        return max(0, math.ceil(facts / (_FOLD_SHARE * len(graph.facts))))

    count = min(folds_for(_ENOUGH_FACTS - held_out), affordable) if held_out and len(graph.relations) == 1 else 0
    if held_out < FEWEST_FACTS and (len(graph.facts) <= _SMALL_GRAPH or (held_out and fits_dense(graph))):
        count = max(count, folds_for(_FOLD_FACTS))
    return min(count, _MOST_FOLDS)


def even_folds(scorer: Scorer, options: TrainOptions, test_share: float = 0.0) -> list[Exercise]:
    """For a small plain graph, where neighbourhoods rank better without an embedding, so that no fold trains one.

    Any fact may fall in them. To spare each entity's last one would thin the graph's core more than missing facts do.
    """
    graph = scorer.graph
    wanted = math.ceil(options.evidence_effort * _EVEN_FACTS * _EVEN_FOLDS / len(graph.facts))
    places = np.unique(priorities(graph, mirror_families(graph), options.seed, "folds"), return_inverse=True)[1]
    folds = []
    for number in range(min(wanted, _EVEN_FOLDS)):
        fold = _fold(scorer, places % _EVEN_FOLDS == number, 1 / _EVEN_FOLDS, test_share)
        is_open = ~fold.scorer.known.strangers(fold.triples).any(1)
        folds.append(replace(fold, triples=fold.triples[is_open], tests_embedding=False))
    return folds


def _trained_folds(
    scorer: Scorer, count: int, seed: int, test_share: float, train: Callable[[int, Graph], Model], held_out: int
) -> list[Exercise]:
    graph = scorer.graph
    masks, shares = draw_folds(graph, min(_FOLD_SHARE, _ENOUGH_FACTS / len(graph.facts)), count, seed)
    if sum(int(mask.sum()) for mask in masks) + held_out < FEWEST_FACTS:
        return []
    folds = [_fold(scorer, mask, share, test_share) for mask, share in zip(masks, shares, strict=True)]
    for number, fold in enumerate(folds, 1):
        fold.scorer.model = train(number, fold.scorer.graph)
    return folds


def _fold(scorer: Scorer, mask: np.ndarray, share: float, test_share: float) -> Exercise:
    graph = scorer.graph
    others, held = graph.with_facts(graph.facts[~mask]), Facts(graph.facts.triples[mask]).distinct()
    draw = Holdout("seed", ("valid",), share * (1 - test_share), test_share)
    return Exercise(replace(scorer, graph=others), held.triples, graph.stated_by(held), draw)


def _joined(validation: Exercise, folds: list[Exercise]) -> list[Exercise]:
    if validation.draw.by == "user" or validation.draw.relations is not None:
        # Such validation facts show what the user will ask, so they count about as much as all of the folds.
        ratio = sum(len(fold.triples) for fold in folds) / max(1, len(validation.triples))
        validation = replace(validation, weight=min(max(1, round(ratio)), _MOST_WEIGHT))
    return [validation, *folds]
