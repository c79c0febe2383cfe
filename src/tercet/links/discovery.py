"""The likeliest missing facts of a whole graph.

A probability takes two whole rows of scores, so the triples are screened first. Each question worth asking scores the
candidates that its sources propose and a bounded sample of the other entities. The answers that promise most then get
their probabilities, a batch at a time, until a batch no longer changes the list.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import first_occurrences, triple_keys
from tercet.graph.index import as_triples, base_relation, directed_id, is_backwards, reverse
from tercet.links.evidence.embedding_evidence import EmbeddingEvidence
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.evidence.timeline import Timeline
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.probabilities import probabilities
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import expected_missing, share_blocks
from tercet.links.suggestions import are_news
from tercet.progress import Progress

_WIDTH = 2048  # entities that the screening scores for a question, besides its candidates
_MOST_UNANSWERED = 20_000  # questions without a known answer
_MOST_QUESTIONS, _QUESTIONS_AT_ONCE = 1_000_000, 20_000
# Facts and entities that dense sources may pass over in any case, and at all.
_CHEAP_DENSE_WORK, _DENSE_WORK = 500_000_000, 20_000_000_000
_QUESTIONS_PER_ANSWER, _FEWEST_QUESTIONS = 6, 4_000
_LEAST_LOG_SHARE, _LEAST_CHANCE = -7.0, 0.01
_SHORTLIST_PER_ANSWER, _SHORTEST_LIST = 32, 8_000
_CHEAP_SCORES, _MOST_SCORES = 50_000_000, 4_000_000_000  # that the probabilities may take in any case, and at all
_SETTLED = 0.02  # a batch, as large as all before it, that changes less of the list than this is the last
_FEWEST_IN_BATCH = 2_000


@dataclass(frozen=True)
class Scope:
    relations: np.ndarray
    heads: np.ndarray
    tails: np.ndarray
    """Masks of the entities that may stand at each end."""
    seen_in_role: bool = False


class Discoveries(NamedTuple):
    triples: np.ndarray
    probabilities: np.ndarray


def discover(scorer: Scorer, calibration: Calibration, scope: Scope, top: int, progress: Progress) -> Discoveries:
    """Best first. An undirected edge comes once."""
    width = _WIDTH if calibration.width else scorer.known.entities
    cheap, affordable = (scores // (2 * width) for scores in (_CHEAP_SCORES, _MOST_SCORES))
    count = max(min(_SHORTLIST_PER_ANSWER * top + _SHORTEST_LIST, affordable), 3 * top, cheap)
    heads, relations, promise = _questions(scorer, scope)
    progress.say(f"screening the answers to {len(heads):,} questions")
    if scorer.is_dense:
        kept = _worth_a_pass(scorer, scope, heads, relations, promise, top)
        heads, relations, promise = heads[kept], relations[kept], promise[kept]
    shortlist = _screen(scorer, scope, heads, relations, promise, count)

    best = Discoveries(shortlist[:0], np.empty(0))
    done, size = 0, max(2 * top, min(_FEWEST_IN_BATCH, affordable // 2), cheap // 2)
    if len(shortlist) <= cheap:  # a second batch would ask the same questions again
        size = cheap
    while done < len(shortlist):
        batch = shortlist[done : done + size]
        chances = np.concatenate([best.probabilities, probabilities(scorer, calibration, batch)])
        order = np.argsort(-chances, kind="stable")[:top]
        order = order[chances[order] > 0]
        newcomers = np.count_nonzero(order >= len(best.triples))
        best = Discoveries(np.concatenate([best.triples, batch])[order], chances[order])
        done, size = done + len(batch), done + len(batch)
        if newcomers <= _SETTLED * top and len(order) == top:
            break
    return best


def _questions(scorer: Scorer, scope: Scope) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Heads, relations and the missing answers that each question promises, from the most down.

    A triple can be found from either end, so the questions that have a known answer reach nearly all likely ones.
    """
    known = scorer.known
    directed = np.unique(scorer.asked_as(np.concatenate([directed_id(scope.relations, way) for way in (False, True)])))
    parts = []
    for relation in directed.tolist():
        counts = known.role_counts(reverse(relation))
        allowed = scope.tails if is_backwards(relation) else scope.heads
        if base_relation(relation) in scorer.graph.undirected:
            allowed = scope.heads | scope.tails
        suited = counts > 0 if scope.seen_in_role else scorer.sorts.suited_to(relation)
        heads = np.flatnonzero(allowed & suited)
        heads = np.delete(heads, np.flatnonzero(counts[heads] == 0)[_MOST_UNANSWERED:])
        promise = expected_missing(counts[suited], counts[heads])
        if scorer.graph.forecast is not None:
            promise = scorer.knowledge.derived(Timeline).expected(heads, np.full(len(heads), relation))
        parts.append((heads, np.full(len(heads), relation), promise, counts[heads] == 0))
    heads, relations, promise, is_unanswered = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-promise, kind="stable")
    kept = np.delete(order, np.flatnonzero(is_unanswered[order])[_MOST_UNANSWERED:])[:_MOST_QUESTIONS]
    return heads[kept], relations[kept], promise[kept]


def _worth_a_pass(
    scorer: Scorer, scope: Scope, heads: np.ndarray, relations: np.ndarray, promise: np.ndarray, top: int
) -> np.ndarray:
    """A dense source passes over the whole graph for each question, so the embedding and rules choose among them."""
    known = scorer.known
    size = len(known) + 4 * known.entities
    count = min(max(_QUESTIONS_PER_ANSWER * top + _FEWEST_QUESTIONS, _CHEAP_DENSE_WORK // size), _DENSE_WORK // size)
    if len(heads) <= count:
        return np.arange(len(heads))
    rules = [source for source in scorer.sources if isinstance(source, RuleEvidence)]
    blend = Blend.of([*rules, EmbeddingEvidence(lead=False)], known.directed_relations).requires_grad_(False)
    quick, chances = scorer.varied(sources=rules, blend=blend), np.zeros(len(heads))
    for numbers, shares in share_blocks(quick, heads, relations, _WIDTH):
        answers = shares.above(np.full(len(numbers), _LEAST_LOG_SHARE))
        asked = numbers[answers.rows]
        _, is_open = _within(scorer, scope, np.stack([heads[asked], relations[asked], answers.entities], axis=1))
        np.maximum.at(chances, asked, is_open * np.maximum(np.exp(shares.log_share_of_new(answers)), answers.chances))
    return np.sort(np.argsort(-promise * (chances + _LEAST_CHANCE), kind="stable")[:count])


def _screen(
    scorer: Scorer, scope: Scope, heads: np.ndarray, relations: np.ndarray, promise: np.ndarray, count: int
) -> np.ndarray:
    """Up to so many new triples, by their merit: their question's promise times their share of its new answers."""
    shortlist, log_promise = _Shortlist(count), np.log(promise)
    for start in range(0, len(heads), _QUESTIONS_AT_ONCE):
        shortlist.trim()
        asked = start + np.flatnonzero(log_promise[start : start + _QUESTIONS_AT_ONCE] > shortlist.floor)
        for numbers, shares in share_blocks(scorer, heads[asked], relations[asked], _WIDTH):
            answers = shares.above(shortlist.floor - log_promise[asked[numbers]])
            questions = asked[numbers][answers.rows]
            directed = np.stack([heads[questions], relations[questions], answers.entities], axis=1)
            found, within = _within(scorer, scope, directed)
            shortlist.add(found[within], (shares.log_share_of_new(answers) + log_promise[questions])[within])
    return shortlist.trim()


class _Shortlist:
    """The distinct triples of the highest merit. Once it is full, one under the `floor` cannot enter."""

    def __init__(self, count: int) -> None:
        self._count, self.floor = count, -np.inf
        self._triples, self._merits = [np.empty((0, 3), np.int64)], [np.empty(0)]

    def add(self, triples: np.ndarray, merits: np.ndarray) -> None:
        self._triples.append(triples)
        self._merits.append(merits)
        if sum(map(len, self._merits)) > 3 * self._count:
            self.trim()

    def trim(self) -> np.ndarray:
        triples, merits = np.concatenate(self._triples), np.concatenate(self._merits)
        order = np.argsort(-merits, kind="stable")[: 2 * self._count]  # a triple is found at most twice
        order = order[first_occurrences(triple_keys(triples[order]))][: self._count]
        self._triples, self._merits = [triples[order]], [merits[order]]
        if len(order) == self._count:
            self.floor = merits[order[-1]]
        return triples[order]


def _within(scorer: Scorer, scope: Scope, directed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The triples of directed facts, and whether each is in scope. An undirected edge is turned one fixed way."""
    known, triples = scorer.known, as_triples(directed)

    def fits(candidates: np.ndarray) -> np.ndarray:
        return scope.heads[candidates[:, 0]] & scope.tails[candidates[:, 2]]

    turned = triples[:, ::-1]
    is_better_turned = fits(turned) & (~fits(triples) | (turned[:, 0] < triples[:, 0]))
    triples = np.where((np.isin(triples[:, 1], scorer.graph.undirected) & is_better_turned)[:, None], turned, triples)
    within = fits(triples) & (known.degrees[directed[:, 2]] > 0) & are_news(scorer.knowledge, triples)
    if scope.seen_in_role:
        within &= known.spans(directed[:, 2], reverse(directed[:, 1]))[1] > 0
    return triples, within
