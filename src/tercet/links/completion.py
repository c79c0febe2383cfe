"""The best ways to fill the blank in triples."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tercet.graph.index import forwards, reverse
from tercet.links.lookup import BLANK
from tercet.links.ranking import require_finite
from tercet.links.scoring.scorer import Scorer

HEAD, RELATION, TAIL = range(3)


@dataclass(frozen=True)
class Limits:
    top: int
    include_known: bool
    seen_in_role: bool
    allowed: dict[int, np.ndarray]  # for the parts that are limited, a mask over their ids


def complete(scorer: Scorer, questions: np.ndarray, limits: Limits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For (n, 3) ids with one BLANK each: each answer's question number, triple and score, best first."""
    found = [(np.empty(0, np.int64), np.empty((0, 3), np.int64), np.empty(0, np.float32))]
    for part in (HEAD, RELATION, TAIL):
        numbers = np.flatnonzero(questions[:, part] == BLANK)
        source = _relation_scores if part == RELATION else _entity_scores
        for rows, scores in source(scorer, questions[numbers], part, limits) if len(numbers) else ():
            if part in limits.allowed:
                scores[:, torch.from_numpy(~limits.allowed[part])] = -torch.inf
            values, answers = (best.cpu().numpy() for best in scores.topk(min(limits.top, scores.shape[1])))
            usable = values > -np.inf
            asked = numbers[rows][usable.nonzero()[0]]
            triples = questions[asked]
            triples[:, part] = answers[usable]
            found.append((asked, triples, values[usable]))
    asked, triples, values = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((triples.sum(1), -values, asked))
    return asked[order], triples[order], values[order]


def _entity_scores(
    scorer: Scorer, questions: np.ndarray, part: int, limits: Limits
) -> Iterator[tuple[np.ndarray, Tensor]]:
    given, relations = questions[:, 2 - part], 2 * questions[:, RELATION] + (part == HEAD)
    for rows, scores, _ in scorer.blocks(given, relations):
        if not limits.include_known:
            asked, known = scorer.known.answers(given[rows], relations[rows])
            scores[torch.from_numpy(asked), torch.from_numpy(known).long()] = -torch.inf
        for relation in np.unique(relations[rows]) if limits.seen_in_role else ():
            unseen = np.outer(relations[rows] == relation, scorer.known.role_counts(relation) == 0)
            scores[torch.from_numpy(unseen)] = -torch.inf
        yield rows, scores


@torch.no_grad()
def _relation_scores(
    scorer: Scorer, questions: np.ndarray, part: int, limits: Limits
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """The embedding's mean score of the two directions. The blend's scores do not compare across relations."""
    model, known = scorer.model, scorer.known
    relations = np.arange(known.directed_relations // 2)
    for row, (head, _, tail) in enumerate(questions.tolist()):
        triples = np.stack([np.full_like(relations, head), relations, np.full_like(relations, tail)], axis=1)
        heads, directed, tails = forwards(triples).T
        scores = model(model.entities[heads], model.relations[directed]) @ model.entities[tail]
        scores = (scores + model(model.entities[tails], model.relations[reverse(directed)]) @ model.entities[head]) / 2
        require_finite(scores)
        left_out = known.contains(heads, directed, tails) & (not limits.include_known)
        if limits.seen_in_role:
            left_out |= (known.spans(heads, directed)[1] == 0) | (known.spans(tails, reverse(directed))[1] == 0)
        scores[torch.from_numpy(left_out)] = -torch.inf
        yield np.array([row]), scores[None]
