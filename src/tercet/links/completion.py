"""The best ways to fill the blank in triples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.index import directed_id, forwards, reverse
from tercet.links.evidence.knowledge import hide
from tercet.links.lookup import BLANK, HEAD, RELATION, TAIL
from tercet.links.ranking import at_columns, relation_runs, require_finite
from tercet.links.scoring.calibration import Calibration, ranks_answers
from tercet.links.scoring.probabilities import probabilities
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.sweep import Best, Sweep, Tile, tiled
from tercet.links.suggestions import are_implied, hide_blank_nodes, hide_implied

# A probability takes a row of scores from the answer's side, so only a shortlist by score gets one.
_SHORTLIST_FACTOR, _SHORTLIST_EXTRA, _SHORTLIST_SCORES = 1.5, 10, 1 << 17
_ANSWERS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Limits:
    top: int
    include_known: bool
    seen_in_role: bool
    allowed: dict[int, np.ndarray]  # for the parts that are limited, a mask over their ids
    as_hop: bool = False  # a query lists the stated facts itself, so just those are left out, recurring or not


class Completions(NamedTuple):
    questions: np.ndarray
    triples: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray


def complete(scorer: Scorer, calibration: Calibration | None, questions: np.ndarray, limits: Limits) -> Completions:
    """For (n, 3) ids with one BLANK each: the answers to each in turn, the likeliest first."""
    by_probability = ranks_answers(calibration)
    count = limits.top
    if by_probability:
        count = max(round(_SHORTLIST_FACTOR * count) + _SHORTLIST_EXTRA, cheap_shortlist(scorer.known.entities))
    size, parts = max(1, _ANSWERS_AT_ONCE // min(count, scorer.known.entities)), []
    for start in range(0, max(1, len(questions)), size):
        asked, triples, scores = _best_scores(scorer, questions[start : start + size], count, limits)
        chances = probabilities(scorer, calibration, triples)
        merit = np.nan_to_num(chances, nan=-1) if by_probability else scores
        order = np.lexsort((triples.sum(1), -scores, -merit, asked))
        order = order[np.arange(len(order)) - np.searchsorted(asked[order], asked[order]) < limits.top]
        parts.append((asked[order] + start, triples[order], scores[order], chances[order]))
    return Completions(*map(np.concatenate, zip(*parts, strict=True)))


def cheap_shortlist(entities: int) -> int:
    """So many answers to a question get a probability however few are asked for: on a small graph, all."""
    return _SHORTLIST_SCORES // entities


def _best_scores(
    scorer: Scorer, questions: np.ndarray, count: int, limits: Limits
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """So many answers to each question: their question's number, triple and score."""
    found = [(np.empty(0, np.int64), np.empty((0, 3), np.int64), np.empty(0, np.float32))]
    for part in (HEAD, RELATION, TAIL):
        numbers = np.flatnonzero(questions[:, part] == BLANK)
        search = _best_relations if part == RELATION else _best_entities
        for rows, best in search(scorer, questions[numbers], part, count, limits):
            places, answers, values = best.result()
            triples = questions[asked := numbers[rows][places]]
            triples[:, part] = answers
            found.append((asked, triples, values))
    asked, triples, values = map(np.concatenate, zip(*found, strict=True))
    return asked, triples, values


def _best_entities(
    scorer: Scorer, questions: np.ndarray, part: int, count: int, limits: Limits
) -> Iterator[tuple[np.ndarray, Best]]:
    given = questions[:, TAIL if part == HEAD else HEAD]
    relations = scorer.asked_as(directed_id(questions[:, RELATION], backwards=part == HEAD))
    for rows, tiles in tiled(scorer, given, relations):
        best = Best(len(rows), count)
        promising = tiles.above(best.floors) if isinstance(tiles, Sweep) else tiles
        for columns, scores in _within_limits(scorer, promising, given[rows], relations[rows], part, limits):
            best.add(scores, columns)
        yield rows, best


def _within_limits(
    scorer: Scorer, tiles: Iterable[Tile], given: np.ndarray, relations: np.ndarray, part: int, limits: Limits
) -> Iterator[tuple[np.ndarray | None, Tensor]]:
    """Each tile's columns and scores, with −∞ for what may not be listed."""
    knowledge = scorer.knowledge
    known = scorer.known.answers(given, relations) if limits.as_hop else knowledge.settled(given, relations)
    barred = [(slice(None), ~limits.allowed[part])] if part in limits.allowed else []
    if limits.seen_in_role:
        barred += [(run, scorer.known.role_counts(relation) == 0) for relation, run in relation_runs(relations)]
    for columns, scores, _ in tiles:
        if limits.as_hop or not limits.include_known:
            hide(scores, *known, columns)
        if not (limits.as_hop or limits.include_known):
            hide_implied(knowledge, scores, given, relations, columns)
        hide_blank_nodes(knowledge, scores, given, relations, columns)
        for run, is_barred in barred:
            scores[run, torch.from_numpy(at_columns(is_barred, columns))] = -torch.inf
        yield columns, scores


@torch.no_grad()
def _best_relations(
    scorer: Scorer, questions: np.ndarray, part: int, count: int, limits: Limits
) -> Iterator[tuple[np.ndarray, Best]]:
    """By the embedding's mean score of the two directions. The blend's scores do not compare across relations."""
    model, known = scorer.model, scorer.known
    relations = np.arange(len(scorer.graph.relations))
    for row, (head, _, tail) in enumerate(questions.tolist()):
        triples = np.stack([np.full_like(relations, head), relations, np.full_like(relations, tail)], axis=1)
        heads, directed, tails = forwards(triples).T
        scores = model(model.entities[heads], model.relations[directed]) @ model.entities[tail]
        scores = (scores + model(model.entities[tails], model.relations[reverse(directed)]) @ model.entities[head]) / 2
        require_finite(scores)
        left_out = ~(scorer.knowledge.admit(triples) & limits.allowed.get(part, True))
        if not limits.include_known:
            left_out |= known.contains(heads, directed, tails) & ~scorer.knowledge.recurs(directed)
            left_out |= are_implied(scorer.knowledge, triples)
        if limits.seen_in_role:
            left_out |= (known.spans(heads, directed)[1] == 0) | (known.spans(tails, reverse(directed))[1] == 0)
        scores[torch.from_numpy(left_out)] = -torch.inf
        best = Best(1, count)
        best.add(scores[None], None)
        yield np.array([row]), best
