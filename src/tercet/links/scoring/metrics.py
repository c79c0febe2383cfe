"""Metrics of filtered ranks, with their confidence intervals."""

from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import run_starts
from tercet.links.ranking import by_fact

_CUTOFFS = (10, 20)
_Z = 1.96  # for 95%


class Ranks(NamedTuple):
    """One entry for each held-out answer. A rank counts the question's rivals only, and not its other answers."""

    ranks: np.ndarray
    questions: np.ndarray
    facts: np.ndarray
    """The number that an answer shares with the same fact asked the other way."""
    rivals: np.ndarray
    of_tail: np.ndarray
    relations: np.ndarray

    @staticmethod
    def joined(parts: list[Ranks]) -> Ranks:
        """Each part keeps its own questions and facts."""
        numbered = [
            part._replace(questions=part.questions * len(parts) + at, facts=part.facts * len(parts) + at)
            for at, part in enumerate(parts)
        ]
        return Ranks(*map(np.concatenate, zip(*numbered, strict=True)))

    def where(self, chosen: np.ndarray) -> Ranks:
        return Ranks(*(values[chosen] for values in self))


def summarise(ranks: Ranks) -> dict[str, float]:
    """MRR and Hits over all answers; the metrics of lists over the questions for tails, if there are any."""
    values = by_fact(ranks.ranks) | by_question(_listed(ranks))
    return {name: float(each.mean()) for name, each in values.items()}


def intervals(ranks: Ranks) -> dict[str, list[float]]:
    """The 95% interval of each metric of `summarise`."""
    found = {name: interval(values, ranks) for name, values in by_fact(ranks.ranks).items()}
    for name, values in by_question(_listed(ranks)).items():
        found[name] = _around(values.mean(), _variance(values, np.arange(len(values))))
    return {name: [max(low, 0.0), min(high, 1.0)] for name, (low, high) in found.items()}


def interval(values: np.ndarray, ranks: Ranks) -> list[float]:
    """Of a mean over answers. Those of one question go together, and so do the two of one fact."""
    groupings = ranks.questions, ranks.facts, np.arange(len(values))
    by_questions, by_facts, alone = (_variance(values, groups) for groups in groupings)
    return _around(values.mean(), max(by_questions + by_facts - alone, by_questions, by_facts))


def by_question(ranks: Ranks) -> dict[str, np.ndarray]:
    """Each question's metrics, for the one list of its held-out answers and rivals."""
    ranks = ranks.where(np.lexsort((ranks.ranks, ranks.questions)))
    starts = run_starts(ranks.questions)
    counts = np.diff(starts, append=len(ranks.ranks))
    ideal = np.arange(len(ranks.ranks)) - np.repeat(starts, counts) + 1
    places = ranks.ranks + ideal - 1

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.astype(np.float64), starts)

    def gain(positions: np.ndarray, cutoff: int) -> np.ndarray:
        return total((positions <= cutoff) / np.log2(1 + positions))

    return {
        **{f"recall@{cutoff}": total(places <= cutoff) / counts for cutoff in _CUTOFFS},
        **{f"ndcg@{cutoff}": gain(places, cutoff) / gain(ideal, cutoff) for cutoff in _CUTOFFS},
        "auc": total((1 - (ranks.ranks - 1) / ranks.rivals.clip(min=1)).clip(min=0)) / counts,
        "average_precision": total(ideal / places) / counts,
    }


def _listed(ranks: Ranks) -> Ranks:
    return ranks.where(ranks.of_tail) if ranks.of_tail.any() else ranks


def _variance(values: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean, where the groups are independent. One group says nothing of it."""
    count = np.count_nonzero(np.bincount(groups))
    if count < 2:
        return 1.0
    return float(np.square(np.bincount(groups, values - values.mean())).sum() / len(values) ** 2 * count / (count - 1))


def _around(mean: float, variance: float) -> list[float]:
    return [float(mean - _Z * variance**0.5), float(mean + _Z * variance**0.5)]
