"""What a user would try in five lines. Each gives (questions, entities) scores from the known facts alone."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from tercet.graph.arrays import find, pair_keys
from tercet.graph.index import FactIndex, both_directions
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.scoring.scorer import Scorer

Baseline = Callable[[np.ndarray, np.ndarray], np.ndarray]


def baselines(scorer: Scorer) -> dict[str, Baseline]:
    found = {"popularity": _popularity(scorer.known), "common_neighbours": _common_neighbours(scorer.knowledge)}
    if scorer.graph.facts.times is not None:
        found["recurrence"] = _recurrence(scorer)
    return found


def _popularity(known: FactIndex) -> Baseline:
    """How often the entity answers the relation."""
    return lambda _, relations: np.stack([known.role_counts(relation) for relation in relations], dtype=np.float32)


def _common_neighbours(knowledge: Knowledge) -> Baseline:
    """How many entities are linked to both, by any relation and either way.

    A user and an item have none, so between two sides it is summed over the head's own items.
    """
    links, has_two_sides = knowledge.adjacency(), knowledge.has_two_sides

    def scores(heads: np.ndarray, _: np.ndarray) -> np.ndarray:
        paths = links[heads] @ links
        counts = (paths @ links if has_two_sides else paths).toarray()
        counts[np.arange(len(heads)), heads] = 0
        return counts

    return scores


def _recurrence(scorer: Scorer) -> Baseline:
    """How often and how lately the same fact happened. Popularity orders the facts that never did."""
    facts, known = scorer.graph.facts, scorer.known
    assert facts.times is not None
    moments, places = np.unique(facts.times, return_inverse=True)
    # Ages count in hundredths of the moments, so that they mean the same for days and for seconds.
    weights = np.tile(1 / (1 + 100 * (1 - (places + 1) / len(moments))), 2)
    events = both_directions(facts.triples)
    events[:, 1] = scorer.asked_as(events[:, 1])
    asked, rows = np.unique(pair_keys(events[:, 0], events[:, 1], known.directed_relations), return_inverse=True)
    past = scipy.sparse.csr_array((weights, (rows, events[:, 2])), (len(asked) + 1, known.entities), np.float32)
    popularity = _popularity(known)

    def scores(heads: np.ndarray, relations: np.ndarray) -> np.ndarray:
        popular = popularity(heads, relations)
        again = past[find(asked, pair_keys(heads, relations, known.directed_relations))].toarray()  # -1 is empty
        return np.where(again > 0, 1 + again, popular / (1 + popular.max()))

    return scores
