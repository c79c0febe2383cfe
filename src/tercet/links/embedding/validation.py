"""The validation MRR that steers a training: a fixed sample of facts, ranked among a capped set of entities."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tercet.devices import product
from tercet.graph.arrays import occur_in, sample_rows
from tercet.graph.index import both_directions, index_near
from tercet.graph.roles import Roles
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.partition import Partition
from tercet.links.models import Model
from tercet.links.ranking import FilteredRanks, blocks, keep_to_kinds, require_finite

MAX_FACTS, MAX_CANDIDATES = 2_000, 50_000
_SAMPLED_CANDIDATES = 20_000  # of a graph that has more
_FACTS_FOR_CONFIDENCE, _FEWEST_NEW = 1000, 20


class Validator:
    """Ranks are filtered by training and validation facts, and by any that are `also_true`.

    With a `partition`, the model has one process's entities, and the processes share the questions.
    """

    def __init__(self, split: TrainingSplit, seed: int, also_true: np.ndarray | None = None) -> None:
        graph, valid = split.graph, split.graph.stated_by(split.valid)
        self._entities = entities = len(graph.entities)
        new = valid[~occur_in(valid, graph.triples)]  # an event that recurs would reward learning by heart
        self.triples = sample_rows(new if len(new) >= _FEWEST_NEW else valid, MAX_FACTS, seed)
        self._facts = facts = both_directions(self.triples).astype(np.int64)
        drawn = sample_rows(np.arange(entities), entities if entities <= MAX_CANDIDATES else _SAMPLED_CANDIDATES, seed)
        self._columns = np.union1d(drawn, facts[:, 2])  # which has each head too
        self.candidates = len(self._columns)
        self._roles = Roles.of(graph, valid)

        trained = np.zeros(entities, bool)
        trained[graph.triples[:, 0]] = trained[graph.triples[:, 2]] = True
        self._learnable = torch.from_numpy(trained[facts[:, 0]] & trained[facts[:, 2]])
        self._true = index_near(graph, facts[:, 0], graph.triples, valid, valid[:0] if also_true is None else also_true)
        self._blocks = blocks(facts[:, 1], self.candidates, answers=self._true.spans(facts[:, 0], facts[:, 1])[1])

    def ranks(self, model: Model, partition: Partition | None = None) -> np.ndarray:
        partition, ranks = partition or Partition(self._entities), np.zeros(len(self._facts))
        for block, filtered, scores in self._scores(model, partition):
            ranks[block] = filtered.ranks(scores)
        return partition.shards.sum_(torch.from_numpy(ranks).to(model.entities.device)).cpu().numpy()

    def check(self, model: Model, partition: Partition | None = None) -> dict[str, float]:
        """`mrr`, and `underconfidence`: the share by which one Newton step on the loss would scale all scores up.

        A model that is held back too much is underconfident; one that has learnt its facts by heart is not.
        """
        partition, sums = partition or Partition(self._entities), model.entities.new_zeros(3, dtype=torch.float64)
        for block, filtered, scores in self._scores(model, partition):
            sums[0] += np.sum(1 / filtered.ranks(scores))
            rows = self._learnable[block].nonzero()[:: max(1, len(self._facts) // _FACTS_FOR_CONFIDENCE), 0]
            margins = filtered.margins(scores, rows).clamp_(-40, 40)
            odds = margins.exp()
            moments = torch.stack([odds.sum(1), odds.mul_(margins).sum(1), odds.mul_(margins).sum(1)])
            total, first, second = moments.double()
            total += 1  # the fact's own tail, whose margin is 0
            sums[1] -= (first / total).sum()
            sums[2] += (second / total - (first / total) ** 2).sum()
        reciprocal_ranks, slope, curvature = partition.shards.sum_(sums).tolist()
        return {"mrr": reciprocal_ranks / len(self._facts), "underconfidence": slope / max(curvature, 1e-9)}

    @torch.no_grad()
    def _scores(self, model: Model, partition: Partition) -> Iterator[tuple[np.ndarray, FilteredRanks, Tensor]]:
        table, own = partition.fetch(model.entities, self._columns), partition.shards.own(len(self._blocks))
        heads, relations = np.searchsorted(self._columns, self._facts[:, 0]), self._facts[:, 1]
        for block in self._blocks[own]:
            scores = require_finite(product(model(table[heads[block]], model.relations[relations[block]]), table.T))
            filtered = FilteredRanks.of(self._facts[block], self._true, self._columns)
            yield block, filtered, keep_to_kinds(scores, self._roles, relations[block], self._columns)
