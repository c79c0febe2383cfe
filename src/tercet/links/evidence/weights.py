"""Weights as evidence: walks that favour heavy facts, and walks that start along the rows that were too light."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
from torch import Tensor

from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Masses, Source, fits_dense, stepped
from tercet.links.options import TrainOptions
from tercet.sparse import SparseMatrix

_FLOOR, _PROPOSED = 1e-5, 30
_UNSEEN_ROWS = 3  # of the usual weight, in each entity's mean
_WALKS = ("heavy2", "heavy3", "light2", "light3")


class WeightEvidence(Source):
    """A weight counts by its quantile within its relation, so that ratings and amounts serve alike."""

    name, dense = "weights", True
    network = {f"weights.{name}": 0.3 for name in _WALKS} | {"weights.mean": 3.0, "weights.light_share": 3.0}

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        varies = graph.facts.weights is not None and (np.ptp(graph.facts.weights) > 0 or len(graph.light) > 0)
        return cls() if varies and fits_dense(graph) else None

    def examine(self, inquiry: Inquiry) -> Findings:
        weighed, heads = inquiry.knowledge.derived(_weigh), inquiry.questions.heads
        tables = {}
        for name, first in (("heavy", weighed.links.host), ("light", weighed.light)):
            tables[f"{name}2"] = stepped(first[heads], weighed.links, inquiry.device)
            tables[f"{name}3"] = weighed.links @ tables[f"{name}2"]
        proposals = inquiry.best((tables["heavy2"] + tables["heavy3"]).T, _PROPOSED)
        return _Weighed(proposals, {f"weights.{name}": (table, _FLOOR) for name, table in tables.items()}, weighed)


class _Weights(NamedTuple):
    links: SparseMatrix
    light: scipy.sparse.csr_array
    means: np.ndarray
    light_shares: np.ndarray


class _Weighed(Masses):
    def __init__(self, proposals: Proposals, tables: dict[str, tuple[Tensor, float]], weighed: _Weights) -> None:
        super().__init__(proposals, tables)
        self._weighed = weighed

    def features(self, cells: Cells) -> Features:
        own = {"weights.mean": self._weighed.means, "weights.light_share": self._weighed.light_shares}
        return super().features(cells) | {name: values[cells.entities] for name, values in own.items()}


def _weigh(knowledge: Knowledge) -> _Weights:
    graph, known = knowledge.graph, knowledge.known
    assert graph.facts.weights is not None
    rows, positions = knowledge.occurrences
    quantiles = _quantiles(graph.facts.weights, graph.facts.triples[:, 1])[rows]
    weights = np.bincount(positions, quantiles, len(known)) / np.bincount(positions, minlength=len(known))
    means = np.bincount(known.tails, weights - 0.5, known.entities) / (known.degrees + _UNSEEN_ROWS)

    ends = graph.light.triples[:, ::2]
    heads, tails = np.concatenate([ends, ends[:, ::-1]]).T
    counts = np.bincount(heads, minlength=known.entities)
    totals = counts + known.degrees
    values = (counts[heads] * totals[tails]).astype(np.float32) ** -0.5
    light = scipy.sparse.csr_array((values, (heads, tails)), (known.entities,) * 2)
    return _Weights(knowledge.weighted_links(weights**2), light, means, counts / (totals + _UNSEEN_ROWS))


def _quantiles(weights: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """In (0, 1). Equal weights share the middle of their span."""
    keys = relations.astype(np.int64) << 32 | np.abs(weights).view(np.int32)  # such bits sort as the numbers do
    _, levels, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sizes = np.bincount(relations)
    return ((np.cumsum(counts) - counts / 2)[levels] - (np.cumsum(sizes) - sizes)[relations]) / sizes[relations]
