"""Filtered ranking metrics of a scorer on some triples."""

from typing import Any

import numpy as np
import torch

from tercet.graph.arrays import run_starts
from tercet.graph.index import both_directions, forwards, index_near
from tercet.links.models import Model
from tercet.links.ranking import FilteredRanks, metrics
from tercet.links.scoring.scorer import Scorer
from tercet.links.shards import ALONE, Shards


def evaluate(
    scorer: Scorer, true_triples: np.ndarray, triples: np.ndarray, last: Model | None = None, shards: Shards = ALONE
) -> dict[str, Any]:
    """Both directions, filtered by every split and by the triples themselves. `last` is ranked too, if given.

    Under `shards`, each process ranks its share of the facts.
    """
    graph, facts = scorer.graph, both_directions(triples).astype(np.int64)
    true = index_near(graph, facts[:, 0], true_triples, triples)
    delivered, embedding, last_ranks = all_ranks = np.zeros((3, len(facts)))
    own = np.lexsort((facts[:, 0], facts[:, 1]))[shards.own(len(facts))]
    for numbers, rows, block in scorer.blocks_for(facts[own]):
        asked = own[numbers]
        contest = FilteredRanks(facts[asked], true, rows)
        delivered[asked] = ranks = contest.ranks(block.scores)
        embedding[asked] = ranks if block.embedding is block.scores else contest.ranks(block.embedding)
        if last is not None:
            last_ranks[asked] = contest.ranks(last.scores(*facts[own[block.questions], :2].T))
    all_ranks[:] = shards.sum_(torch.from_numpy(all_ranks).to(scorer.model.entities.device)).cpu().numpy()

    order = np.argsort(facts[:, 1] // 2, kind="stable")
    by_relation = [
        {"relation": graph.relations[facts[group[0], 1] // 2], "triples": len(group) // 2} | metrics(delivered[group])
        for group in np.split(order, run_starts(facts[order, 1] // 2)[1:])
    ]
    return {
        **metrics(delivered),
        "embedding": metrics(embedding),
        **({} if last is None else {"last_iterate": metrics(last_ranks)}),
        "triples": len(triples),
        "triples_with_unseen_entities": int((scorer.known.degrees[triples[:, ::2]] == 0).any(1).sum()),
        "triples_in_train": int(scorer.known.contains(*forwards(triples).T).sum()),
        "by_relation": sorted(by_relation, key=lambda row: -row["triples"]),
    }
