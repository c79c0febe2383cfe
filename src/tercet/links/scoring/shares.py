"""How an answer stands among the answers to its question: the features from which probabilities are made."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tercet.devices import picked
from tercet.graph.arrays import find, is_among
from tercet.graph.index import FactIndex, reverse
from tercet.links.evidence.embedding_evidence import SCORE
from tercet.links.evidence.history import LATELY
from tercet.links.evidence.inquiry import Questions
from tercet.links.evidence.knowledge import Knowledge, hide
from tercet.links.evidence.source import Features
from tercet.links.evidence.timeline import Timeline
from tercet.links.ranking import relation_runs
from tercet.links.scoring.scorer import Askers, Evidence, Scorer

FEATURES = (
    "score",
    "embedding",
    "log_share",
    "log_share_of_new",
    "log_best_share",
    "log_known",
    "log_promise",
    "log_fan_out",
    "log_degree",
    "vouched",
)
_SAMPLE_WIDTH = 512
_FEW_TAILS, _REMEMBERED_SAMPLES = 4, 256
LOWEST = np.float32(-1e4)  # stands for the score −∞ of an entity of the wrong kind, so that differences are defined
LOWEST_LOG_ODDS = -60.0  # beside the best answer; under it, exponentials would be denormal, and slow


class Answers(NamedTuple):
    """Some cells of a block."""

    rows: np.ndarray
    entities: np.ndarray
    scores: np.ndarray
    embedding: np.ndarray
    chances: np.ndarray
    known: np.ndarray
    counted: np.ndarray
    """How many times each is in the sum over its question's new answers: other than 0 or 1 only in a sample."""


class Columns(NamedTuple):
    """A sorted sample of the entities. Each stands for e^log_weight of them."""

    entities: np.ndarray
    log_weights: np.ndarray

    @staticmethod
    def of(known: FactIndex, relation: int, width: int) -> Columns | None:
        """Half are the relation's commonest tails, and half an even sample of the rest. None if all entities fit."""
        if known.entities <= width:
            return None
        is_common = np.zeros(known.entities, bool)
        is_common[np.argpartition(-known.role_counts(relation), width // 2)[: width // 2]] = True
        rest = np.flatnonzero(~is_common)
        drawn = np.random.default_rng(relation).choice(rest, width - width // 2, replace=False)
        entities = np.sort(np.concatenate([np.flatnonzero(is_common), drawn]))
        return Columns(entities, np.where(is_common[entities], 0, np.log(len(rest) / len(drawn))).astype(np.float32))

    def weights(self, entities: np.ndarray) -> np.ndarray:
        """0 for an entity that is not in the sample."""
        return np.append(np.exp(self.log_weights), np.float32(0))[find(self.entities, entities)]


def _samples(knowledge: Knowledge) -> Callable[[int, int], Columns | None]:
    return lru_cache(_REMEMBERED_SAMPLES)(partial(Columns.of, knowledge.known))


class Shares:
    """The softmax of each question of a block. With `columns`, the entities that no source proposes are estimated."""

    def __init__(self, scorer: Scorer, evidence: Evidence, columns: Columns | None) -> None:
        self._known, self.questions, self._columns = scorer.known, evidence.inquiry.questions, columns
        scored = scorer.score(evidence)
        cells, self._others, self._embedding = scored.cells, scored.of_columns, evidence.inquiry.embedding_scores
        self._lately = {name: scored.features[name] for name in LATELY if name in scored.features}
        self._ids, scores = cells.ids, scored.of_cells.clip(min=LOWEST)
        # A cell that is here only because it was asked about must leave the sums as they are for the others.
        is_own, counted = np.ones(len(scores), bool), (~cells.known).astype(np.float32)
        if columns is not None:
            is_own = np.any([cells.known, *(is_among(cells.ids, found.cells) for found in evidence.findings)], 0)
            counted[~is_own] = columns.weights(cells.entities[~is_own])
        self.cells = Answers(
            cells.questions, cells.entities, scores, scored.features[SCORE], evidence.chances, cells.known, counted
        )
        hide(self._others, cells.questions[is_own], cells.entities[is_own], evidence.inquiry.rows.columns)

        new = is_own & ~cells.known
        self._best = self._others.amax(1).clamp_(min=float(LOWEST)).cpu().numpy()
        np.maximum.at(self._best, cells.questions[new], scores[new])
        gaps = (self._others - self._others.new_tensor(self._best)[:, None]).clamp_(min=LOWEST_LOG_ODDS)
        if columns is not None:
            gaps += gaps.new_tensor(columns.log_weights)
        odds = np.exp((scores - self._best[cells.questions]).astype(np.float64).clip(max=-10 * LOWEST_LOG_ODDS))
        new_mass = gaps.exp_().sum(1).cpu().numpy() + np.bincount(cells.questions, odds * new, len(gaps))
        self._log_new = self._best + np.log(new_mass)
        self._log_all = self._best + np.log(new_mass + np.bincount(cells.questions, odds * cells.known, len(gaps)))
        self.answer_counts = scorer.known.spans(*self.questions)[1]

    def at(self, rows: np.ndarray, entities: np.ndarray) -> Answers:
        """Cells that were among the block's candidates."""
        places = np.searchsorted(self._ids, rows * self._known.entities + entities)
        return Answers(*(values[places] for values in self.cells))

    def lately(self, rows: np.ndarray, entities: np.ndarray) -> Features:
        """Of such cells, in a forecast that reads the history."""
        places = np.searchsorted(self._ids, rows * self._known.entities + entities)
        return {name: values[places] for name, values in self._lately.items()}

    def above(self, least_log_shares: np.ndarray) -> Answers:
        """The new answers whose share of their question's new ones passes its limit."""
        limits = (self._log_new + least_log_shares).astype(np.float32)
        chosen = np.flatnonzero(~self.cells.known & (self.cells.scores > limits[self.cells.rows]))
        passes = self._others > self._others.new_tensor(limits)[:, None]
        rows, places = np.divmod(np.flatnonzero(passes.cpu().numpy()), self._others.shape[1])
        entities = places if self._columns is None else self._columns.entities[places]
        scores, embedding = picked(self._others, rows, places), picked(self._embedding, rows, places)
        zeros = np.zeros(len(rows), np.float32)
        counted = zeros + 1 if self._columns is None else self._columns.weights(entities)
        others = rows, entities, scores, embedding, zeros, np.zeros(len(rows), bool), counted
        return Answers(*(np.concatenate([own[chosen], more]) for own, more in zip(self.cells, others, strict=True)))

    def log_share_of_new(self, answers: Answers) -> np.ndarray:
        """Among the new answers to the question, and itself."""
        return _log_share(answers.scores, self._log_new[answers.rows], answers.counted)

    def features(self, answers: Answers) -> Features:
        """A known answer gets those that it would have if it were new."""
        rows, scores, known = answers.rows, answers.scores.astype(np.float64), answers.known
        log_share_of_new = self.log_share_of_new(answers)
        others = self.answer_counts[rows] - known
        fan_out = np.empty(len(self.answer_counts))
        for relation, run in relation_runs(self.questions.relations):
            counts = self._known.role_counts(reverse(relation))
            fan_out[run] = (counts.sum() + 1) / (np.count_nonzero(counts) + 1)
        return {
            "score": scores,
            "embedding": answers.embedding,
            "log_share": _log_share(scores, self._log_all[rows], answers.counted + known),
            "log_share_of_new": log_share_of_new,
            "log_best_share": log_share_of_new + (self._best[rows] - scores).clip(min=0),
            "log_known": np.log1p(others),
            "log_promise": self.log_promise(rows, others),
            "log_fan_out": np.log(fan_out)[rows],
            "log_degree": np.log1p(self._known.degrees[answers.entities] - known),
            "vouched": np.sqrt(answers.chances),
        }

    def log_promise(self, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Of these questions, if they had so many known answers."""
        promise = np.empty(len(rows))
        for relation, run in relation_runs(self.questions.relations):
            asked = (rows >= run.start) & (rows < run.stop)
            promise[asked] = expected_missing(self._known.role_counts(reverse(relation)), counts[asked])
        return np.log(promise)


def _log_share(scores: np.ndarray, log_totals: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Of each score in its total, once that has it just once in place of so many times."""
    gaps = scores - log_totals
    with np.errstate(divide="ignore"):
        log_others = np.log1p(-np.minimum(counted * np.exp(gaps.clip(max=0)), 1))
    return np.where(counted == 1, gaps, gaps - np.logaddexp(log_others, gaps))


def expected_missing(all_counts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Good and Turing's estimate: a head with c tails lacks in proportion to (c + 1) · heads[c + 1] / heads[c].

    So a head that has its one birthplace lacks none, and one that has no birthplace may well lack it. `all_counts` has
    every entity's number of tails in the relation.
    """
    few, heads = np.arange(_FEW_TAILS), np.bincount(all_counts, minlength=_FEW_TAILS + 1)
    # Where heads are scarce, the added halves pull the estimate towards the count itself.
    estimates = (few + 1) * (heads[few + 1] + 0.5) / (heads[few] + 0.5 * (few + 1) / few.clip(min=0.1))
    return np.where(counts < _FEW_TAILS, estimates.take(counts, mode="clip"), counts).astype(np.float32)


def share_blocks(
    scorer: Scorer, heads: np.ndarray, relations: np.ndarray, width: int | None = None, also: Askers | None = None
) -> Iterator[tuple[np.ndarray, Shares]]:
    """Some of the questions, by number, with their shares, until all are done.

    `width` bounds the entities that are scored densely. `also` has answers that are to be among the candidates.
    """
    heads, relations, entities = heads.astype(np.int64), scorer.asked_as(relations), scorer.known.entities
    order, width = np.argsort(relations, kind="stable"), None if scorer.is_dense else width
    groups = (
        [slice(None)] if width is None or entities <= width else [run for _, run in relation_runs(relations[order])]
    )
    samples = scorer.knowledge.derived(_samples)
    for group in groups:
        numbers = order[group]
        columns = None if width is None or not len(numbers) else samples(relations[numbers[0]], width)
        sampled = None if columns is None else columns.entities
        plan = scorer.plan(heads[numbers], relations[numbers], None if columns is None else width)
        planned = [numbers[block] for block in plan]
        wanted = None if also is None else [also.cells(block, entities) for block in planned]
        gathered = scorer.gather([Questions(heads[block], relations[block]) for block in planned], wanted, sampled)
        for block, evidence in zip(planned, gathered, strict=True):
            yield block, Shares(scorer, evidence, columns)


def sample_width(scorer: Scorer) -> int | None:
    """With which probabilities are made. On a wide graph, two whole rows for each would take most of the time."""
    return _SAMPLE_WIDTH if scorer.is_swept else None


def measure(scorer: Scorer, triples: np.ndarray, width: int | None = None) -> Features:
    """Each feature as (2, n): of the tail given the head, then of the head given the tail (see `Scorer.sides`)."""
    facts = scorer.sides(triples).astype(np.int64)
    facts[:, 1] = scorer.asked_as(facts[:, 1])
    askers, measured = Askers(facts), {name: np.zeros(len(facts)) for name in FEATURES + LATELY}
    heads, relations, _ = facts[askers.firsts].T
    for questions, shares in share_blocks(scorer, heads, relations, width, askers):
        numbers, rows = askers.of(questions)
        cells = rows, facts[numbers, 2]
        for name, values in (shares.features(shares.at(*cells)) | shares.lately(*cells)).items():
            measured[name][numbers] = values
    if scorer.graph.forecast is not None:
        measured |= scorer.knowledge.derived(Timeline).log_rates(facts[:, 0], facts[:, 1])
    return {name: values.reshape(2, len(triples)) for name, values in measured.items()}
