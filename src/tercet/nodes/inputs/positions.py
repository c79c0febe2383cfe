"""Where a node lies in the graph trained on: the leading eigenvectors of its normalised adjacency matrix."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.nodes.inputs.operators import Operators
from tercet.sparse import SparseMatrix

_MOST_VECTORS, _NODES_PER_VECTOR = 256, 32
_ROUNDS, _DEGREE = 4, 8


def spectral_positions(operators: Operators, seed: int) -> np.ndarray:
    """(nodes, vectors) in rows of length 1, by subspace iteration with Chebyshev polynomials (Zhou and Saad 2007)."""
    adjacency = operators.symmetric
    degrees = adjacency.sum(1)
    scale = scipy.sparse.diags_array((degrees + 1) ** -0.5)  # so that small components do not take the lead
    matrix = SparseMatrix((scale @ adjacency @ scale).astype(np.float32), operators.device)
    count = max(1, min(_MOST_VECTORS, len(degrees) // _NODES_PER_VECTOR))
    spare = count // 8 + 2  # the last vectors lie at the filter's edge, where they converge slowly
    start = torch.randn(len(degrees), count + spare, generator=torch.Generator().manual_seed(seed))
    vectors, lowest = start.to(operators.device), 0.0
    for _ in range(_ROUNDS):
        vectors = torch.linalg.qr(_filtered(matrix, vectors, lowest)).Q
        values, rotation = torch.linalg.eigh(vectors.T @ (matrix @ vectors))
        vectors, lowest = vectors @ rotation, max(0.0, float(values[0]))
    return torch.nn.functional.normalize(vectors[:, -count:], dim=1, eps=1e-4).cpu().numpy()


def _filtered(matrix: SparseMatrix, vectors: Tensor, lowest: float) -> Tensor:
    """Eigenvalues up to `lowest` are kept small, and those above it grow."""
    centre, radius = (lowest - 1) / 2, (lowest + 1) / 2
    before, current = vectors, (matrix @ vectors - centre * vectors) / radius
    for _ in range(_DEGREE - 1):
        before, current = current, (matrix @ current).sub_(current, alpha=centre).mul_(2 / radius).sub_(before)
    return current


def placed_positions(positions: np.ndarray, places: np.ndarray, operators: Operators) -> Tensor:
    """For another version of the graph. A new node lies where its known neighbours do."""
    is_known = torch.as_tensor(places[:, None] >= 0, device=operators.device)
    known = torch.as_tensor(positions[places], device=operators.device) * is_known
    around = torch.nn.functional.normalize(operators.get("incoming", both_ways=True) @ known, dim=1)
    return known.where(is_known, around)
