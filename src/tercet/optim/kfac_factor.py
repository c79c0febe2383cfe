"""One Kronecker factor, scale · RᵀR for a tall or wide matrix of rows R, and the cheapest solve against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.devices import product
from tercet.errors import TercetError
from tercet.sparse import SparseMatrix

type Rows = Tensor | scipy.sparse.csr_array

LARGEST_DIRECT_SPARSE = 1024  # above this on both sides, iterating over sparse rows beats inverting
_BLOCK_NUMBERS = 1 << 21
_MAX_ITERATIONS = 2000


class CurvatureError(TercetError, FloatingPointError):
    """A step that would have given NaN. The gradients and the weights are left as they were."""


class Factor:
    """Collects rows. Dense ones are folded into RᵀR as soon as that is the smaller form."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._rows: list[Rows] = []
        self._gram: Tensor | None = None

    def add(self, rows: Rows) -> None:
        self._rows.append(rows)
        width = rows.shape[1]
        can_fold = isinstance(rows, Tensor) or width <= LARGEST_DIRECT_SPARSE
        if self._gram is not None or (can_fold and sum(part.shape[0] for part in self._rows) >= width):
            for part in self._rows:
                gram = _gram(part, self._device)
                self._gram = gram if self._gram is None else self._gram + gram
            self._rows = []

    def gram(self) -> Tensor:
        """RᵀR."""
        return _gram(self._joined(), self._device) if self._gram is None else self._gram

    def last_column(self) -> Tensor:
        """That of RᵀR, without forming it."""
        if self._gram is not None:
            return self._gram[:, -1]
        rows = self._joined()
        if isinstance(rows, Tensor):
            return rows[:, -1] @ rows
        return torch.as_tensor(rows.T @ rows[:, [-1]].toarray()[:, 0], device=self._device)

    def quadratic(self, matrix: Tensor) -> Tensor:
        """‖R M‖², summed over the columns of M."""
        if self._gram is not None:
            matrix = matrix.to(self._gram)
            return (matrix * (self._gram @ matrix)).sum()
        rows = self._joined()
        outputs = product(rows, matrix) if isinstance(rows, Tensor) else SparseMatrix(rows, self._device) @ matrix
        return outputs.square().sum()

    def _joined(self) -> Rows:
        if len(self._rows) > 1:
            self._rows = [_stacked(self._rows, self._device)]
        return self._rows[0]

    def diagonal(self) -> Tensor:
        """That of RᵀR."""
        if self._gram is not None:
            return self._gram.diagonal()
        rows = self._joined()
        return torch.as_tensor((rows * rows).sum(0))

    def solver(self, scale: float, shift: float, dtype: torch.dtype, last_unit: float = 1.0) -> Solver:
        """Solves against scale · RᵀR + shift · I, where the last entry of the shift is divided by `last_unit`²."""
        if not self.diagonal().isfinite().all():
            raise FloatingPointError("a curvature factor is not finite")
        if self._gram is not None:
            gram = scale * self._gram
            gram[-1] *= last_unit
            gram[:, -1] *= last_unit
            return Solver(shift, None, _shifted_inverse(gram, shift).to(self._device, dtype), last_unit)
        rows = self._joined() * scale**0.5
        if isinstance(rows, Tensor):
            rows[:, -1] *= last_unit
        else:
            rows.data[rows.indices == rows.shape[1] - 1] *= last_unit
        held: Tensor | SparseMatrix
        if isinstance(rows, Tensor):
            inner, held = _gram(rows.T, self._device), rows.to(dtype)
        else:
            held = SparseMatrix(rows, self._device)
            if rows.shape[0] > LARGEST_DIRECT_SPARSE:
                return Solver(shift, held, None, last_unit)
            precise = rows.astype(np.float64)
            inner = torch.from_numpy((precise @ precise.T).toarray())
        return Solver(shift, held, _shifted_inverse(inner, shift).to(self._device, dtype), last_unit)


@dataclass(frozen=True)
class Solver:
    """x = (RᵀR + sI)⁻¹ b in one of three forms, by what is held:

    inverse         (RᵀR + sI)⁻¹ itself, when R is tall
    rows, inverse   R and (RRᵀ + sI)⁻¹, when R is wide: x = (b − Rᵀ (RRᵀ + sI)⁻¹ R b) / s, by Woodbury's identity
    rows            R alone, when it is sparse and large both ways: conjugate gradients

    R's last column may have been multiplied by `last_unit`, so as to give it a shift of its own.
    """

    shift: float
    rows: Tensor | SparseMatrix | None = None
    inverse: Tensor | None = None
    last_unit: float = 1.0

    def solve(self, target: Tensor) -> Tensor:
        """(width, k) -> (width, k)."""
        if self.last_unit == 1:
            return self._solve(target)
        units = target.new_ones(len(target), 1)
        units[-1] = self.last_unit
        return self._solve(target * units) * units

    def _solve(self, target: Tensor) -> Tensor:
        if self.rows is None:
            assert self.inverse is not None
            return product(target.T.contiguous(), self.inverse).T
        if self.inverse is not None:
            return (target - self.rows.T @ (self.inverse @ (self.rows @ target))) / self.shift
        return self._iterate(self.rows, target.contiguous())

    @cached_property
    def _diagonal(self) -> Tensor:
        assert isinstance(self.rows, SparseMatrix)
        rows = self.rows.host
        squares = np.bincount(rows.indices, rows.data**2, rows.shape[1]).astype(rows.dtype)
        return torch.as_tensor(squares + self.shift, device=self.rows.device)[:, None]

    def _iterate(self, rows: Tensor | SparseMatrix, target: Tensor) -> Tensor:
        """Conjugate gradients on each column, preconditioned by the diagonal."""
        limits = torch.finfo(target.dtype)
        size = target.abs().amax(0).clamp_min(limits.tiny)  # keeps squares of small gradients from underflowing
        diagonal = self._diagonal.to(target.dtype)
        solution, residual = torch.zeros_like(target), target / size
        direction = residual / diagonal
        error = (residual * direction).sum(0)
        goal = error * limits.eps**1.25
        for _ in range(_MAX_ITERATIONS):
            if not (error > goal).any():
                return solution * size
            image = (rows.T @ (rows @ direction)).add_(direction, alpha=self.shift)
            length = error / (direction * image).sum(0).clamp_min(limits.tiny)
            solution.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            scaled = residual / diagonal
            previous, error = error, (residual * scaled).sum(0)
            direction = scaled.addcmul_(direction, error / previous.clamp_min(limits.tiny))
        raise FloatingPointError("the solve did not converge: raise the damping or scale the inputs")

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that `torch.load` accepts it with `weights_only`."""
        rows: Any = self.rows
        if isinstance(rows, SparseMatrix):
            parts = [torch.from_numpy(part) for part in (rows.host.data, rows.host.indices, rows.host.indptr)]
            rows = {"csr": parts, "shape": [int(side) for side in rows.shape]}
        return {"shift": self.shift, "rows": rows, "inverse": self.inverse, "last_unit": self.last_unit}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], device: torch.device, dtype: torch.dtype) -> Solver:
        rows, inverse = state["rows"], state["inverse"]
        if isinstance(rows, Mapping):
            parts = tuple(part.cpu().numpy() for part in rows["csr"])
            rows = SparseMatrix(scipy.sparse.csr_array(parts, shape=tuple(rows["shape"])), device)
        elif rows is not None:
            rows = rows.to(device, dtype)
        inverse = None if inverse is None else inverse.to(device, dtype)
        return cls(state["shift"], rows, inverse, state.get("last_unit", 1.0))

    @property
    def width(self) -> int:
        held = self.inverse if self.rows is None else self.rows
        assert held is not None
        return held.shape[1]


def _stacked(parts: list[Rows], device: torch.device) -> Rows:
    if all(isinstance(part, Tensor) for part in parts):
        return torch.cat(parts)
    blocks = [scipy.sparse.csr_array(part.cpu().numpy() if isinstance(part, Tensor) else part) for part in parts]
    return scipy.sparse.vstack(blocks, format="csr")


def _gram(rows: Rows, device: torch.device) -> Tensor:
    """RᵀR in float64, where rounding cannot make it indefinite, a block of rows at a time."""
    device = torch.device("cpu") if device.type == "mps" else device  # which has no float64
    count, width = rows.shape
    gram = torch.zeros(width, width, dtype=torch.float64, device=device)
    step = max(256, _BLOCK_NUMBERS // width)
    for start in range(0, count, step):
        block = rows[start : start + step]
        block = (block if isinstance(block, Tensor) else torch.from_numpy(block.toarray())).to(device).double()
        gram.addmm_(block.T, block)
    return gram


def _shifted_inverse(gram: Tensor, shift: float) -> Tensor:
    gram.diagonal().add_(shift)
    root, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise FloatingPointError("a curvature factor is singular: raise the damping or scale the inputs")
    return torch.cholesky_inverse(root)
