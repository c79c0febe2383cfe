"""The sparse matrices by which a node reads its neighbours."""

from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse
import torch

from tercet.io.nodes.task import Edges
from tercet.sparse import SparseMatrix

Operator = Literal["own", "convolution", "average", "incoming", "outgoing"]


class Operators:
    """One graph's operators, each built on first use. With A[target, source] = weight and D its row sums:

    convolution   Ã = (D + I)^-½ (A + I) (D + I)^-½, from Kipf and Welling 2017
    average       (D + I)⁻¹ (A + I), which keeps a constant signal constant
    incoming      D⁻¹ A, the mean over the nodes that point here; on an undirected graph, over all neighbours
    outgoing      the same for Aᵀ
    """

    def __init__(self, edges: Edges, nodes: int, unit_weight: float, device: torch.device) -> None:
        source, target = edges.pairs
        weights = np.ones(len(source)) if edges.weights is None else edges.weights / unit_weight
        matrix = scipy.sparse.csr_array((weights.astype(np.float32), (target, source)), shape=(nodes, nodes))
        self.directed, self.device = edges.directed, device
        self._adjacency = matrix if edges.directed else matrix + matrix.T
        self._built: dict[tuple[Operator, bool], SparseMatrix] = {}

    @cached_property
    def symmetric(self) -> scipy.sparse.csr_array:
        """A, without directions."""
        return self._adjacency.maximum(self._adjacency.T) if self.directed else self._adjacency

    @property
    def onward(self) -> Operators:
        """For the layer after the one that these serve."""
        return self

    def get(self, name: Operator, *, both_ways: bool = False) -> SparseMatrix:
        """With `both_ways`, edges are read without their direction."""
        key = (name, both_ways and self.directed)
        if key not in self._built:
            adjacency = self.symmetric if both_ways else self._adjacency
            self._built[key] = matrix = SparseMatrix(_normalised(adjacency, name), self.device)
            if name == "convolution" and (both_ways or not self.directed):
                matrix.T = matrix
        return self._built[key]


class Narrowed(Operators):
    """The convolutions of two layers, cut down to what some nodes' outputs depend on. `sources` are the nodes read."""

    def __init__(self, whole: Operators, rows: np.ndarray, onward: Operators | None = None) -> None:
        matrix = whole.get("convolution").host[rows]
        self.directed, self.device, self._onward = whole.directed, whole.device, onward or self
        self.sources = np.unique(matrix.indices)
        self._built = {("convolution", False): SparseMatrix(matrix[:, self.sources], self.device)}

    @classmethod
    def to(cls, whole: Operators, rows: np.ndarray) -> Narrowed:
        second = cls(whole, rows)
        return cls(whole, second.sources, second)

    @property
    def onward(self) -> Operators:
        return self._onward


def typical_weight(edges: Edges) -> float:
    """The weight that counts as much as a node's link to itself, so that the weights' unit does not matter."""
    return 1.0 if edges.weights is None or not len(edges.weights) else float(edges.weights.mean(dtype=np.float64))


def _normalised(adjacency: scipy.sparse.csr_array, name: Operator) -> scipy.sparse.csr_array:
    if name == "outgoing":
        adjacency = adjacency.T.tocsr()
    elif name in ("convolution", "average"):
        adjacency = adjacency + scipy.sparse.eye_array(adjacency.shape[0], dtype=np.float32, format="csr")
    degrees = adjacency.sum(1).clip(np.finfo(np.float32).tiny)
    rows = np.repeat(degrees, np.diff(adjacency.indptr))
    divisor = np.sqrt(rows * degrees[adjacency.indices]) if name == "convolution" else rows
    return scipy.sparse.csr_array((adjacency.data / divisor, adjacency.indices, adjacency.indptr), adjacency.shape)
