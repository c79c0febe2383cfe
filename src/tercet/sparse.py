"""A constant sparse matrix with a fast, differentiable product."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor


class SparseMatrix:
    """A CSR matrix on a device. `host` is the same matrix in SciPy, for slicing and sparse-by-sparse products.

    A row of `matrix @ dense` is a weighted sum of rows of `dense`, which is what `embedding_bag` computes. On a CPU its
    kernel is several times as fast as those of `torch.sparse` and SciPy.
    """

    def __init__(self, matrix: Any, device: torch.device | str = "cpu") -> None:
        self.host = scipy.sparse.csr_array(matrix)
        self.device = torch.device(device)
        self.shape: tuple[int, int] = self.host.shape
        index = np.int32 if max(self.host.nnz, *self.shape) < 2**31 else np.int64
        self._starts = torch.as_tensor(self.host.indptr.astype(index, copy=False), device=device)
        self._columns = torch.as_tensor(self.host.indices.astype(index, copy=False), device=device)
        self._values = torch.as_tensor(self.host.data, device=device)
        self._copies: dict[torch.device, SparseMatrix] = {}

    @cached_property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self.host.T, self.device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        """On the device of `dense`, where a copy of the matrix then stays."""
        if dense.device != self._values.device:
            if dense.device not in self._copies:
                self._copies[dense.device] = SparseMatrix(self.host, dense.device)
            return self._copies[dense.device] @ dense
        if dense.requires_grad and torch.is_grad_enabled():
            return _Product.apply(self, dense)
        return self._times(dense)

    def _times(self, dense: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self._columns,
            dense.detach().contiguous(),
            self._starts,
            mode="sum",
            per_sample_weights=self._values.to(dense.dtype),
            include_last_offset=True,
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix._times(dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.T @ gradient
