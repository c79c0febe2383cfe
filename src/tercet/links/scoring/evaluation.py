"""How a scorer ranks facts that it has not learned, beside cheap baselines."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.errors import InputError
from tercet.graph.arrays import run_starts, sample_rows
from tercet.graph.forecasts import step_by_step
from tercet.graph.graph import Facts
from tercet.graph.index import base_relation, both_directions, forwards, index_near, is_backwards
from tercet.graph.split import PARTS, Split
from tercet.links.models import Model
from tercet.links.ranking import FilteredRanks, Tally, blocks, metrics
from tercet.links.scoring.baselines import baselines
from tercet.links.scoring.metrics import Ranks, interval, intervals, summarise
from tercet.links.scoring.scorer import Askers, Scorer
from tercet.links.scoring.sweep import Sweep, sweeps
from tercet.links.shards import ALONE, Shards

_SAMPLE_SCORES, _FEWEST_SAMPLED = 20_000_000, 200  # the baselines rank so many questions: under a second's work
_SAMPLED_STEPS, _MOST_STEPS, _USUAL_FACTS = 30, 500, 200_000  # each step indexes the graph anew, so a larger has fewer

type _Cells = tuple[np.ndarray, np.ndarray]


class Exam:
    """Facts as questions in both directions.

    A question's other answers among the `true` triples are no rivals. Facts with times are events, which may happen
    again: there, only the answers of the same time are left out.
    """

    def __init__(self, scorer: Scorer, facts: Facts, true: np.ndarray) -> None:
        self.scorer, self._facts = scorer, both_directions(facts.triples).astype(np.int64)
        self._facts[:, 1] = scorer.asked_as(self._facts[:, 1])
        self._askers = Askers(self._facts, None if facts.times is None else np.tile(facts.times, 2))
        self.heads, self.relations = self._facts[self._askers.firsts, :2].T
        self._true = None
        if facts.times is None:
            self._true = index_near(scorer.graph, self.heads, true, scorer.graph.stated_by(facts))
        self._question_of = np.empty(len(self._facts), np.int64)
        numbers, questions = self._askers.of(np.arange(len(self)))
        self._question_of[numbers] = questions

    def __len__(self) -> int:
        return len(self.heads)

    def rank(self, questions: np.ndarray, scores: Tensor, into: np.ndarray) -> None:
        """Write the ranks of these questions' answers, from a row of scores for each."""
        numbers, rows, tails, true = self._answers(questions)
        into[numbers] = FilteredRanks(tails, true, rows).ranks(scores)

    def rank_by(self, scorer: Scorer, questions: np.ndarray) -> np.ndarray:
        """(2, facts): those ranks by a scorer's delivered scores, and by its embedding's."""
        ranks, asked = self.blank(2), (self.heads[questions], self.relations[questions])
        wanted = ranks[: 1 if scorer.blend is None else 2]
        if scorer.is_swept:
            for numbers, sweep in sweeps(scorer, *asked):
                self._rank_swept(questions[numbers], sweep, wanted)
        else:
            for numbers, *tables in scorer.blocks(*asked):
                for scores, into in zip(tables, wanted, strict=False):
                    self.rank(questions[numbers], scores, into)
        ranks[1] = wanted[-1]
        return ranks

    def _rank_swept(self, questions: np.ndarray, sweep: Sweep, into: np.ndarray) -> None:
        numbers, rows, tails, true = self._answers(questions)
        columns, places = np.unique(tails, return_inverse=True)
        tallies = [Tally(scores[rows, places], rows, true) for scores in sweep.at(columns)[1:][: len(into)]]
        for tile in sweep:
            for tally, scores in zip(tallies, tile[1:], strict=False):
                tally.add(scores, tile.first)
        into[:, numbers] = [tally.ranks() for tally in tallies]

    def _answers(self, questions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, _Cells]:
        """The numbers, rows and tails of the facts that answer these questions, and the cells that are no rivals."""
        numbers, rows = self._askers.of(questions)
        tails = self._facts[numbers, 2]
        if self._true is None:
            return numbers, rows, tails, (rows, tails)
        return numbers, rows, tails, self._true.answers(self.heads[questions], self.relations[questions])

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self._facts)))

    def result(self, ranks: np.ndarray, questions: np.ndarray) -> Ranks:
        """For the answers to these questions."""
        roles, asked = self.scorer.roles, self._question_of
        candidates = self.scorer.known.entities
        if roles is not None:
            candidates = (roles.fits @ np.bincount(roles.kinds.of_entity, minlength=roles.fits.shape[1]))[
                self.relations
            ]
        answers = np.bincount(asked) if self._true is None else self._true.spans(self.heads, self.relations)[1]
        facts, of_tail = np.arange(len(ranks)) % (len(ranks) // 2), is_backwards(self._facts[:, 1]) == 0
        rivals, relations = (candidates - answers)[asked], base_relation(self._facts[:, 1])
        return Ranks(ranks, asked, facts, rivals, of_tail, relations).where(np.isin(asked, questions))

    def blocks(self, questions: np.ndarray) -> Iterator[np.ndarray]:
        return (questions[block] for block in blocks(self.relations[questions], self.scorer.known.entities))


def evaluate(
    scorer: Scorer,
    split: Split,
    facts: Facts,
    last: Model | None = None,
    shards: Shards = ALONE,
    *,
    sampled: bool = False,
    of_training: bool = False,
) -> dict[str, Any]:
    """Metrics in both directions, filtered by the split's facts. `last` is ranked too, if given.

    Facts that the scorer has learned are counted and left out, unless they are `of_training`. With `sampled`, it ranks
    only the questions that the baselines do. Under `shards`, each process ranks its share of the questions.
    """
    graph, learned = scorer.graph, _learned(scorer, facts)
    counts = {
        "triples": len(facts),
        "triples_with_unseen_entities": int(scorer.known.strangers(facts.triples).any(1).sum()),
        "triples_in_train": int(learned.sum()),
    }
    if not of_training:
        if learned.all():
            raise InputError(f"the model has learned all {len(facts):,} of these facts, so they would measure nothing")
        facts = facts[~learned]
    sample_size = max(_FEWEST_SAMPLED, _SAMPLE_SCORES // len(graph.entities))
    exams: Iterable[tuple[Exam, float]]
    if graph.forecast is None or facts.times is None or of_training:
        exams = [(Exam(scorer, facts, np.concatenate([split.triples(*PARTS), graph.stated_by(graph.light)])), 1.0)]
    else:
        exams = _step_by_step(scorer, split, facts, _SAMPLED_STEPS if sampled else _MOST_STEPS)
    sittings = [_sit(exam, math.ceil(share * sample_size), sampled, last, shards) for exam, share in exams]
    if not sittings:
        raise InputError("no known fact is earlier than these, so there is nothing to forecast them from")
    ranked = {name: Ranks.joined([each[name] for each in sittings]) for name in sittings[0]}

    ranks, on_sample = ranked.pop("model"), ranked.pop("sample")
    result: dict[str, Any] = summarise(ranks) | {"intervals": intervals(ranks)}
    for direction, chosen in (("tails", ranks.of_tail), ("heads", ~ranks.of_tail)):
        if chosen.any():
            result[direction] = summarise(ranks.where(chosen))
    result |= {name: summarise(ranked.pop(name)) for name in ("embedding", "last_iterate") if name in ranked}
    result |= counts | {"questions": len(np.unique(ranks.questions))} | _beside_baselines(on_sample, ranked)
    return result | {"by_relation": _by_relation(graph.relations, ranks)}


def _step_by_step(scorer: Scorer, split: Split, facts: Facts, most: int) -> Iterator[tuple[Exam, float]]:
    """Each step is forecast from all earlier facts, held out or not. With it comes its share of the facts."""
    graph = scorer.graph
    whole = graph.with_facts(Facts.joined(graph.facts, split.valid, split.test, facts).distinct(graph.undirected))
    for earlier, asked in step_by_step(whole, facts, min(most, max(2, most * _USUAL_FACTS // len(whole.facts)))):
        then = replace(scorer, graph=earlier)
        yield Exam(then, asked, then.knowledge.settled_triples()), len(asked) / len(facts)


def _sit(exam: Exam, sample_size: int, sampled: bool, last: Model | None, shards: Shards) -> dict[str, Ranks]:
    """The ranks of the model and its parts; then, on a sample of the questions, the model's and each baseline's."""
    scorer, sample = exam.scorer, sample_rows(np.arange(len(exam)), sample_size, 0)
    asked = sample if sampled else np.arange(len(exam))
    own = asked[shards.own(len(asked))]
    delivered, embedding, last_ranks = all_ranks = exam.blank(3)
    all_ranks[:2] = exam.rank_by(scorer, own)
    if last is not None:
        last_ranks[:] = exam.rank_by(scorer.varied(model=last, sources=(), blend=None), own)[0]
    all_ranks[:] = shards.sum_(torch.from_numpy(all_ranks).to(scorer.model.entities.device)).cpu().numpy()

    ranked = {"model": exam.result(delivered, asked), "sample": exam.result(delivered, sample)}
    ranked["embedding"] = exam.result(embedding, asked)
    if last is not None:
        ranked["last_iterate"] = exam.result(last_ranks, asked)
    for name, baseline in baselines(scorer).items():
        (ranks,) = exam.blank(1)
        for numbers in exam.blocks(sample):
            questions = exam.heads[numbers], exam.relations[numbers]
            exam.rank(numbers, scorer.knowledge.restrict(torch.from_numpy(baseline(*questions)), *questions), ranks)
        ranked[name] = exam.result(ranks, sample)
    return ranked


def measures_anything(scorer: Scorer, facts: Facts) -> bool:
    return not _learned(scorer, facts).all()


def _learned(scorer: Scorer, facts: Facts) -> np.ndarray:
    known = scorer.known.contains(*forwards(facts.triples).T)
    times = scorer.graph.facts.times
    if facts.times is None or times is None:
        return known
    return known & (facts.times <= times.max())  # the same fact at a later time is another event


def _beside_baselines(model: Ranks, ranked: dict[str, Ranks]) -> dict[str, Any]:
    best = max(ranked, key=lambda name: np.mean(1 / ranked[name].ranks))
    leads = 1 / model.ranks - 1 / ranked[best].ranks
    low, high = interval(leads, model)
    standing = "better than" if low > 0 else "worse than" if high < 0 else "no better than"
    verdict = f"the model is {standing} the best baseline, {best.replace('_', ' ')}"
    return {
        "baselines": {name: summarise(ranks) | {"intervals": intervals(ranks)} for name, ranks in ranked.items()},
        "comparison": {
            "questions": len(np.unique(model.questions)),
            "model": summarise(model) | {"intervals": intervals(model)},
            "best_baseline": best,
            "lead": float(leads.mean()),
            "lead_interval": [low, high],
            "better": low > 0,
            "verdict": f"{verdict}: MRR {leads.mean():+.3f} (95% interval {low:+.3f} to {high:+.3f})",
        },
    }


def _by_relation(names: list[str], ranks: Ranks) -> list[dict[str, Any]]:
    relations = ranks.relations
    order = np.argsort(relations, kind="stable")
    rows = [
        {"relation": names[relations[group[0]]], "triples": len(np.unique(ranks.facts[group]))}
        | metrics(ranks.ranks[group])
        for group in np.split(order, run_starts(relations[order])[1:])
    ]
    return sorted(rows, key=lambda row: -row["triples"])
