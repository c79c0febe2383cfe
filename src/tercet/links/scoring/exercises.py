"""Facts that a scorer has not seen, on which the blend and the probabilities are fitted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tercet.graph.arrays import occur_in
from tercet.graph.graph import Facts, Graph
from tercet.graph.holdouts import draw_folds, with_mirrors_lent
from tercet.graph.split import Holdout, TrainingSplit
from tercet.links.models import Model
from tercet.links.scoring.scorer import Scorer

FEWEST_FACTS = 100
"""With fewer validation facts than this, a small graph also exercises on folds of its training facts."""
_SMALL_GRAPH = 10_000  # facts: up to here, a fold's training takes a second or two
_FOLD_SHARE, _MOST_FOLDS, _FOLD_FACTS = 0.125, 4, 400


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

    def with_mirrors_lent(self) -> Exercise:
        lent = with_mirrors_lent(TrainingSplit(self.scorer.graph, Facts(self.triples), self.draw))
        if lent.graph is self.scorer.graph:
            return self
        return replace(self, scorer=replace(self.scorer, graph=lent.graph), triples=lent.valid.triples)


def validation_exercise(scorer: Scorer, split: TrainingSplit) -> Exercise:
    graph, draw = split.graph, split.holdout
    triples = Facts(split.valid.triples).distinct().triples
    if draw is None:
        draw = Holdout("user", (), len(split.valid) / (len(split.valid) + len(graph.facts)))
    return Exercise(scorer, triples[~occur_in(triples, graph.triples)], graph.stated_by(split.valid), draw)


def with_folds(validation: Exercise, seed: int, train: Callable[[int, Graph], Model]) -> list[Exercise]:
    """The validation exercise, and folds where it is too small. `train` makes a model of a fold's other facts."""
    scorer, graph = validation.scorer, validation.scorer.graph
    if len(validation.triples) >= FEWEST_FACTS or len(graph.facts) > _SMALL_GRAPH:
        return [validation]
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
