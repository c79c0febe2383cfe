"""Inputs that know a node by its id, so that a network can learn from the edges and the labels alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse
import torch

from tercet.io.nodes.task import NodeGraph
from tercet.sparse import SparseMatrix

_SAMPLE_EDGES = 1000


@dataclass(frozen=True, kw_only=True)
class Identity:
    """One column for each node of the graph trained on, and one for the standardised log degree.

    A new node has only its degree, and gets the rest from its neighbours.
    """

    ids: list[str]
    degree_mean: float
    degree_deviation: float
    sample_edges: list[list[int]]  # (2, some edges), as positions in `ids`

    @classmethod
    def fit(cls, graph: NodeGraph) -> Identity:
        degrees, pairs = _log_degrees(graph), graph.edges.pairs
        return cls(
            ids=[str(name) for name in graph.ids],
            degree_mean=float(degrees.mean()),
            degree_deviation=float(degrees.std()) or 1.0,
            sample_edges=pairs[:, :: pairs.shape[1] // _SAMPLE_EDGES + 1].tolist(),
        )

    def recognises(self, graph: NodeGraph) -> bool:
        """Whether this is a version of the graph trained on. Ids do not show it: any graph may count from 0."""
        places = self.places(graph)
        sample_edges = np.array(self.sample_edges, np.int64)
        sample_edges = sample_edges[:, np.isin(sample_edges, places).all(0)]
        if not sample_edges.size:
            return not self.sample_edges[0] and bool((places >= 0).any())
        return bool(np.isin(_keys(sample_edges), _keys(places[graph.edges.pairs])).mean() >= 0.5)

    def encode(self, graph: NodeGraph, device: torch.device) -> SparseMatrix:
        places = self.places(graph)
        known = np.flatnonzero(places >= 0)
        own = scipy.sparse.csr_array((np.ones(len(known)), (known, places[known])), (len(places), len(self.ids)))
        degrees = scipy.sparse.csr_array((_log_degrees(graph)[:, None] - self.degree_mean) / self.degree_deviation)
        return SparseMatrix(scipy.sparse.hstack([own, degrees], "csr", np.float32), device)

    def places(self, graph: NodeGraph) -> np.ndarray:
        """Where each node stands in `ids`, or −1."""
        return pd.Index(self.ids).get_indexer([str(name) for name in graph.ids]).astype(np.int64)


def _log_degrees(graph: NodeGraph) -> np.ndarray:
    return np.log1p(np.bincount(graph.edges.pairs.ravel(), minlength=len(graph.ids)))


def _keys(pairs: np.ndarray) -> np.ndarray:
    return pairs.min(0) << 32 | pairs.max(0)
