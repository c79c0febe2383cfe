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
from tercet.links.models import Model
from tercet.links.ranking import FilteredRanks, blocks, keep_to_kinds, require_finite
from tercet.links.shards import ALONE, Shards

MAX_FACTS, MAX_CANDIDATES = 2_000, 50_000
_FACTS_FOR_CONFIDENCE = 1000


class Validator:
    """Ranks are filtered by training and validation facts, and by any that are `also_true`."""

    def __init__(
        self, split: TrainingSplit, seed: int, shards: Shards = ALONE, also_true: np.ndarray | None = None
    ) -> None:
        graph, valid = split.graph, split.graph.stated_by(split.valid)
        self._entities, self._shards = len(graph.entities), shards
        new = valid[~occur_in(valid, graph.triples)]  # an event that recurs would reward learning by heart
        self.triples = sample_rows(new if len(new) else valid, MAX_FACTS, seed)
        self._facts = facts = both_directions(self.triples).astype(np.int64)
        candidates = np.union1d(sample_rows(np.arange(self._entities), MAX_CANDIDATES, seed), facts[:, 2])
        self.candidates = len(candidates)
        own = shards.own(self._entities)
        self._columns = candidates[(candidates >= own.start) & (candidates < own.stop)]
        self._rows = torch.from_numpy(self._columns - own.start)
        self._blocks = blocks(facts[:, 1], self.candidates)
        self._roles = Roles.of(graph, valid)

        trained = np.zeros(self._entities, bool)
        trained[graph.triples[:, 0]] = trained[graph.triples[:, 2]] = True
        self._learnable = torch.from_numpy(trained[facts[:, 0]] & trained[facts[:, 2]])
        true = index_near(graph, facts[:, 0], graph.triples, valid, valid[:0] if also_true is None else also_true)
        self._filters = [FilteredRanks.of(facts[block], true, self._columns, shards) for block in self._blocks]

    def ranks(self, model: Model) -> np.ndarray:
        pairs = zip(self._filters, self._scores(model), strict=True)
        return np.concatenate([filtered.ranks(scores) for filtered, scores in pairs])

    def check(self, model: Model) -> dict[str, float]:
        """`mrr`, and `underconfidence`: the share by which one Newton step on the loss would scale all scores up.

        A model that is held back too much is underconfident; one that has learnt its facts by heart is not.
        """
        reciprocal_ranks = slope = curvature = 0.0
        for block, filtered, scores in zip(self._blocks, self._filters, self._scores(model), strict=True):
            reciprocal_ranks += float(np.sum(1 / filtered.ranks(scores)))
            rows = self._learnable[block].nonzero()[:: max(1, len(self._facts) // _FACTS_FOR_CONFIDENCE), 0]
            margins = filtered.margins(scores)[rows].clamp_(-40, 40)
            odds = margins.exp()
            moments = torch.stack([odds.sum(1), odds.mul_(margins).sum(1), odds.mul_(margins).sum(1)])
            total, first, second = self._shards.sum_(moments).double()
            total += 1  # the fact's own tail, whose margin is 0
            slope -= float((first / total).sum())
            curvature += float((second / total - (first / total) ** 2).sum())
        return {"mrr": reciprocal_ranks / len(self._facts), "underconfidence": slope / max(curvature, 1e-9)}

    @torch.no_grad()
    def _scores(self, model: Model) -> Iterator[Tensor]:
        table = model.entities if self.candidates == self._entities else model.entities[self._rows]
        heads, relations, _ = torch.from_numpy(self._facts).T
        head_rows = self._shards.fetch(model.entities, heads, self._entities)
        for block in self._blocks:
            scores = require_finite(product(model(head_rows[block], model.relations[relations[block]]), table.T))
            yield keep_to_kinds(scores, self._roles, self._facts[block, 1], self._columns)
