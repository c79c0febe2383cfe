"""Facts that a scorer has not seen, on which the blend and the probabilities are fitted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tercet.graph.arrays import occur_in
from tercet.graph.forecasts import step_by_step
from tercet.graph.graph import Facts, Graph
from tercet.graph.holdouts import HoldoutRule, draw_folds, hold_out, with_mirrors_lent
from tercet.graph.mirrors import find_mirrors
from tercet.graph.split import Holdout, Split, TrainingSplit
from tercet.links.models import Model
from tercet.links.scoring.scorer import Scorer

FEWEST_FACTS = 100
"""With fewer validation facts than this, a small graph also exercises on folds of its training facts."""
_SMALL_GRAPH = 10_000  # facts: up to here, a fold's training takes a second or two
_FOLD_SHARE, _MOST_FOLDS, _FOLD_FACTS = 0.125, 4, 400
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
        is_open = (then.known.degrees[triples[:, ::2]] > 0).all(1) & ~occur_in(
            triples, then.knowledge.settled_triples()
        )
        exercises.append(Exercise(then, triples[is_open], graph.stated_by(facts), Holdout("time", ("valid",), 1.0)))
    return exercises or [validation_exercise(scorer, TrainingSplit(graph))]


def with_folds(scorer: Scorer, split: TrainingSplit, seed: int, train: Callable[[int, Graph], Model]) -> list[Exercise]:
    """The validation exercises, and folds where they are too small. `train` makes a model of a fold's other facts."""
    exercises, graph = validation_exercises(scorer, split), split.graph
    if sum(len(each.triples) for each in exercises) >= FEWEST_FACTS or len(graph.facts) > _SMALL_GRAPH:
        return exercises
    if graph.forecast is not None:
        rule = HoldoutRule(share=_LATEST_SHARE, limit=_FOLD_FACTS, seed=seed, step=graph.forecast.step)
        fold = hold_out(Split(graph, test=graph.facts), rule).for_training()  # with test facts, it draws just one part
        if len(fold.valid) < FEWEST_FACTS / 2:
            return exercises
        return exercises + validation_exercises(replace(scorer, model=train(1, fold.graph)), fold)
    (validation,) = exercises
    count = min(_MOST_FOLDS, math.ceil(_FOLD_FACTS / (_FOLD_SHARE * len(graph.facts))))
    masks, shares = draw_folds(graph, _FOLD_SHARE, count, seed)
    if (total := sum(int(mask.sum()) for mask in masks)) + len(validation.triples) < FEWEST_FACTS:
        return [validation]

    folds, trained_share = [], 1 - validation.draw.valid_share - validation.draw.test_share
    for number, (mask, share) in enumerate(zip(masks, shares, strict=True), 1):
        others, held = graph.with_facts(graph.facts[~mask]), Facts(graph.facts.triples[mask]).distinct()
        draw = Holdout("seed", ("valid",), share * trained_share, validation.draw.test_share)
        true = np.concatenate([graph.stated_by(held), validation.true])
        folds.append(Exercise(replace(scorer, graph=others, model=train(number, others)), held.triples, true, draw))
    # Validation facts show what the user will ask, so the few of them count as much as all of the folds.
    weight = max(1, round(total / max(1, len(validation.triples))))
    return [replace(validation, weight=weight), *folds]
