"""The leading singular vectors of the links between two sides: GF-CF's ideal low-pass filter (Shen et al. 2021)."""

import torch
from torch import Tensor

from tercet.devices import product
from tercet.sparse import SparseMatrix

_ROUNDS = 4
_JITTER = 1e-11  # lets a matrix of lower rank than was asked for through the factorisation


def leading_directions(links: SparseMatrix, rank: int) -> Tensor:
    """(columns, rank): an orthonormal basis near that of the leading right singular vectors, by subspace iteration."""
    basis = torch.randn(links.shape[1], rank, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    for _ in range(_ROUNDS):
        basis = _orthonormal(links.T @ (links @ (links.T @ (links @ basis))))
    return basis


def _orthonormal(basis: Tensor) -> Tensor:
    """By the Cholesky factor of its Gram matrix, which is several times as quick as QR."""
    exact = basis.double()  # a dense graph's singular values fall too fast for float32
    gram = exact.T @ exact
    gram.diagonal().add_(_JITTER * gram.trace())
    return product(basis, torch.linalg.inv(torch.linalg.cholesky(gram)).T.float())
