"""What the edges alone say of a node, in any graph: its degree, its neighbours', its PageRank and its triangles."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.nodes.inputs.operators import Operators

_MOST_WEDGES = 100_000_000  # paths of two edges, beyond which triangles are not counted
_WEDGES_AT_ONCE = 10_000_000
_RANK_STEPS, _RANK_DAMPING = 10, 0.85
_CLIP = 6.0  # standard deviations


@dataclass(frozen=True, kw_only=True)
class Structure:
    means: list[float]
    deviations: list[float]
    triangles: bool

    @classmethod
    def fit(cls, operators: Operators) -> tuple[Structure, Tensor]:
        """With the graph's own block."""
        triangles = bool(np.square(np.diff(operators.symmetric.indptr), dtype=np.int64).sum() <= _MOST_WEDGES)
        values = _measures(operators, triangles)
        deviations = values.std(0, correction=0).clamp_min(1e-3)
        structure = cls(means=values.mean(0).tolist(), deviations=deviations.tolist(), triangles=triangles)
        return structure, structure._standardised(values)

    def encode(self, operators: Operators) -> Tensor:
        return self._standardised(_measures(operators, self.triangles))

    def _standardised(self, values: Tensor) -> Tensor:
        return ((values - values.new_tensor(self.means)) / values.new_tensor(self.deviations)).clamp_(-_CLIP, _CLIP)


def _measures(operators: Operators, with_triangles: bool) -> Tensor:
    def column(values: np.ndarray) -> Tensor:
        return torch.as_tensor(values[:, None], dtype=torch.float32, device=operators.device)

    adjacency, mean = operators.symmetric, operators.get("incoming", both_ways=True)
    strength = column(adjacency.sum(1))
    degree = strength.log1p()
    around = mean @ degree
    rank = torch.ones_like(degree)
    for _ in range(_RANK_STEPS):  # A D⁻¹ r = D (D⁻¹ A) D⁻¹ r, which needs no transpose
        rank = 1 - _RANK_DAMPING + _RANK_DAMPING * strength * (mean @ (rank / strength.clamp_min(1e-30)))
    spread = (mean @ degree.square() - around.square()).clamp_min(1e-2).sqrt()  # the floor hides rounding
    degrees = np.log1p(adjacency.sum(1))
    extremes = [column(_over_neighbours(reduce, degrees, adjacency)) for reduce in (np.minimum, np.maximum)]
    columns = [degree, around, spread, mean @ around, *extremes, rank.log()]
    if operators.directed:
        columns += [column(np.diff(operators.get(way).host.indptr)).log1p() for way in ("incoming", "outgoing")]
    if with_triangles:
        (closed, reach), neighbours = map(column, _two_steps(adjacency)), column(np.diff(adjacency.indptr))
        columns += [reach.log1p(), closed.log1p(), closed / (neighbours * (neighbours - 1)).clamp_min(1)]
    return torch.cat(columns, dim=1)


def _over_neighbours(reduce: np.ufunc, values: np.ndarray, adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """0 for a node without any."""
    result, linked = np.zeros_like(values), np.flatnonzero(np.diff(adjacency.indptr))
    result[linked] = reduce.reduceat(values[adjacency.indices], adjacency.indptr[linked])
    return result


def _two_steps(adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """(2, nodes): twice each node's triangles, and the number of nodes that two steps lead to."""
    links = (adjacency != 0).astype(np.float32)
    work = (links @ np.diff(links.indptr)).cumsum() // _WEDGES_AT_ONCE
    blocks = np.split(np.arange(len(work)), np.flatnonzero(np.diff(work)) + 1)
    walks = ((links[rows], links[rows] @ links) for rows in blocks)
    return np.hstack([[two.multiply(one).sum(1), np.diff(two.indptr)] for one, two in walks])
