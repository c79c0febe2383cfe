"""The leading singular vectors of the links between two sides: GF-CF's ideal low-pass filter (Shen et al. 2021)."""

import torch
from torch import Tensor

from tercet.devices import product
from tercet.sparse import SparseMatrix

_ROUNDS = 4
_JITTER = 1e-6  # lets a matrix of lower rank than was asked for through the factorisation


def leading_directions(links: SparseMatrix, rank: int) -> Tensor:
    """(columns, rank): an orthonormal basis near that of the leading right singular vectors, by subspace iteration."""
    basis = torch.randn(links.shape[1], rank, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    for _ in range(_ROUNDS):
        basis = links.T @ (links @ (links.T @ (links @ basis)))
        basis = _orthonormal(basis)
    return basis


def _orthonormal(basis: Tensor) -> Tensor:
    """By the Cholesky factor of its Gram matrix, which is several times as quick as QR."""
    gram = product(basis.T.contiguous(), basis).double()
    gram += _JITTER * gram.diagonal().max() * torch.eye(len(gram))
    return product(basis, torch.linalg.inv(torch.linalg.cholesky(gram)).T.float())
