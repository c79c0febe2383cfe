"""The validation MRR that steers a training: a fixed sample of facts, ranked among a capped set of entities."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tercet.devices import product
from tercet.graph.graph import Graph
from tercet.graph.index import both_directions, index_near
from tercet.links.models import Model
from tercet.links.ranking import Contest, blocks, require_finite
from tercet.links.shards import ALONE, Shards

MAX_FACTS, MAX_CANDIDATES = 2_000, 50_000


def sample_rows(rows: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """All rows, or a seeded choice of `limit` of them in their order."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), limit, replace=False))]


class Validator:
    """Reports filter by every split, as `evaluate` does. The figures that steer training never see a test fact."""

    def __init__(self, graph: Graph, seed: int, shards: Shards = ALONE) -> None:
        self._entities, self._shards = len(graph.entities), shards
        self.triples = sample_rows(graph.valid, MAX_FACTS, seed)
        self._facts = facts = both_directions(self.triples).astype(np.int64)
        candidates = np.union1d(sample_rows(np.arange(self._entities), MAX_CANDIDATES, seed), facts[:, 2])
        self.candidates = len(candidates)
        own = shards.own(self._entities)
        columns = candidates[(candidates >= own.start) & (candidates < own.stop)]
        self._rows = torch.from_numpy(columns - own.start)
        self._blocks = blocks(facts[:, 1], self.candidates)

        trained = np.zeros(self._entities, bool)
        trained[graph.train[:, 0]] = trained[graph.train[:, 2]] = True
        self._learnable = torch.from_numpy(trained[facts[:, 0]] & trained[facts[:, 2]])

        def contests(*splits: np.ndarray) -> list[Contest]:
            true = index_near(graph, facts[:, 0], *splits)
            return [Contest(facts[block], true, None, columns, shards) for block in self._blocks]

        self._reported = contests(graph.train, graph.valid, graph.test)
        self._blind = contests(graph.train, graph.valid)

    def ranks(self, model: Model) -> np.ndarray:
        """For reports."""
        pairs = zip(self._reported, self._scores(model), strict=True)
        return np.concatenate([contest.ranks(scores) for contest, scores in pairs])

    def check(self, model: Model) -> dict[str, float]:
        """`mrr` for reports, `blind_mrr` for choices, and `timidity`.

        Timidity is the share by which one Newton step on the validation loss would scale all scores up. A model that
        is held back too much is timid; one that has learnt its facts by heart is not.
        """
        sums = np.zeros(4)
        for block, reported, blind, scores in zip(
            self._blocks, self._reported, self._blind, self._scores(model), strict=True
        ):
            sums[:2] += [np.sum(1 / contest.ranks(scores)) for contest in (reported, blind)]
            rows = self._learnable[block].nonzero()[:: max(1, len(self._facts) // 1000), 0]
            margins = blind.margins(scores)[rows].clamp_(-40, 40)
            odds = margins.exp()
            moments = torch.stack([odds.sum(1), odds.mul_(margins).sum(1), odds.mul_(margins).sum(1)])
            total, first, second = self._shards.sum_(moments).double()
            total += 1  # the fact's own tail, whose margin is 0
            sums[2:] += [-float((first / total).sum()), float((second / total - (first / total) ** 2).sum())]
        mrr, blind_mrr = sums[:2] / len(self._facts)
        return {"mrr": float(mrr), "blind_mrr": float(blind_mrr), "timidity": float(sums[2] / max(sums[3], 1e-9))}

    @torch.no_grad()
    def _scores(self, model: Model) -> Iterator[Tensor]:
        table = model.entities if self.candidates == self._entities else model.entities[self._rows]
        heads, relations, _ = torch.from_numpy(self._facts).T
        head_rows = self._shards.fetch(model.entities, heads, self._entities)
        for block in self._blocks:
            yield require_finite(product(model(head_rows[block], model.relations[relations[block]]), table.T))
