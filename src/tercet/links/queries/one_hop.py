"""One hop from a named entity is a question for `predict`, so its answers get their probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.graph.index import base_relation, is_backwards
from tercet.links.completion import Limits, complete
from tercet.links.lookup import BLANK, HEAD, TAIL
from tercet.links.queries.atoms import MOST_PREDICTED
from tercet.links.queries.options import BeamOptions
from tercet.links.queries.tree import Entity, Node, Step
from tercet.links.scoring.calibration import Calibration, ranks_answers
from tercet.links.scoring.scorer import Scorer


def goes_by_probability(tree: Node, calibration: Calibration | None, options: BeamOptions) -> bool:
    is_one_hop = isinstance(tree, Step) and isinstance(tree.source, Entity)
    return is_one_hop and options.method != "paper" and ranks_answers(calibration)


def likeliest(scorer: Scorer, calibration: Calibration | None, trees: Sequence[Any], count: int) -> np.ndarray:
    """(queries, entities): the probabilities of so many new answers to each, and 0 elsewhere."""
    anchors, relations = np.array([(tree.source.id, tree.relation) for tree in trees]).T
    questions = np.stack([anchors, base_relation(relations), np.full_like(anchors, BLANK)], axis=1)
    backwards = is_backwards(relations).astype(bool)
    questions[backwards] = questions[backwards, ::-1]
    best = complete(scorer, calibration, questions, Limits(count, False, False, {}, as_hop=True))
    answers = np.where(backwards[best.questions], best.triples[:, HEAD], best.triples[:, TAIL])
    values = np.zeros((len(trees), scorer.known.entities))
    values[best.questions, answers] = np.nan_to_num(best.probabilities).clip(max=MOST_PREDICTED)
    return values
