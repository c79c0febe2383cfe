"""The classic measures of how near two entities are, over all relations and either way. They take many passes."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Graph
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Masses, as_table, stepped
from tercet.links.evidence.walks import SteppedSource, is_sparse
from tercet.links.options import TrainOptions
from tercet.sparse import SparseMatrix

_MOST_ENTITIES, _MOST_FACTS = 10_000, 100_000
_DAMPINGS = {"short": 0.5, "long": 0.95}
_STEPS, _SPARSE_STEPS = 8, 24
_FLOORS = {"short": 1e-8, "long": 1e-8, "allocation": 0.01, "common": 1.0, "paths": 1.0}
_PROPOSED = 60
_REACH, _REACH_UNIT = "nearness.reach", 0.3


def fits_nearness(graph: Graph) -> bool:
    return len(graph.entities) <= _MOST_ENTITIES and len(graph.facts) <= _MOST_FACTS and graph.forecast is None


class NearnessEvidence(SteppedSource):
    """short, long: PageRank from the head, over walks of two steps or more, under each damping.
    common, allocation: the shared neighbours, counted, and each by one over its degree.
    paths: those of three steps.
    company, head_company: the mean degree of the candidate's neighbours, and of the head's.
    reach: `long` again, as a linear feature, so that it orders the entities that no source proposes too.
    """

    name, dense, presumed = "nearness", True, True
    linear = (_REACH,)
    network = dict.fromkeys((f"nearness.{name}" for name in (*_FLOORS, "company", "head_company")), 0.3)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        if not fits_nearness(graph):
            return None
        return cls(_SPARSE_STEPS if is_sparse(graph) else _STEPS)

    def examine(self, inquiry: Inquiry) -> Findings:
        links, heads, device = inquiry.knowledge.links, inquiry.questions.heads, inquiry.device
        neighbours = inquiry.knowledge.derived(_neighbours)
        mass = as_table(links.host[heads], device)
        tables = {name: torch.zeros_like(mass) for name in _DAMPINGS}
        for step in range(2, self._steps + 1):
            mass = links @ mass
            for name, damping in _DAMPINGS.items():
                tables[name].add_(mass, alpha=damping**step)
        first = neighbours.matrix.host[heads]
        tables["common"] = stepped(first, neighbours.matrix, device)
        tables["allocation"] = stepped(first.multiply(1 / neighbours.counts).tocsr(), neighbours.matrix, device)
        tables["paths"] = neighbours.matrix @ tables["common"]
        proposals = inquiry.best(tables["long"].T.clone(), _PROPOSED)
        return _Near(proposals, tables, neighbours.company, heads)


class _Neighbours(NamedTuple):
    matrix: SparseMatrix
    counts: np.ndarray
    company: np.ndarray


class _Near(Masses):
    def __init__(self, proposals: Proposals, tables: dict[str, Tensor], company: np.ndarray, heads: np.ndarray) -> None:
        super().__init__(proposals, {f"nearness.{name}": (table, _FLOORS[name]) for name, table in tables.items()})
        self._long, self._company, self._heads = tables["long"], company, heads

    def features(self, cells: Cells) -> Features:
        features = super().features(cells)
        return features | {
            _REACH: _REACH_UNIT * features["nearness.long"],
            "nearness.company": self._company[cells.entities],
            "nearness.head_company": self._company[self._heads[cells.questions]],
        }

    def linear_rows(self) -> dict[str, Tensor]:
        return {_REACH: (self._long.T / _FLOORS["long"]).log1p_().mul_(_REACH_UNIT)}


def _neighbours(knowledge: Knowledge) -> _Neighbours:
    matrix = knowledge.adjacency()
    counts = matrix.sum(1).clip(min=1)
    return _Neighbours(SparseMatrix(matrix), counts, np.log1p(matrix @ counts / counts))
