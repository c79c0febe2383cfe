"""Adagrad and Adam on just the rows that a step touched."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam


class RowOptimizer:
    """PyTorch's update rules, applied to gathered rows, so that a step's cost does not grow with the table.

    Gradients are sums over a batch. Adam's ε is scaled by the batch size, and so acts as it does on a mean. Under
    Adagrad, a table that is named in `by_row` has just the mean square of each row, which starts at the given value.
    """

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        kind: str,
        rate: float,
        batch_size: int,
        by_row: Mapping[str, float] | None = None,
    ) -> None:
        self._parameters, self._kind, self._rate, self._batch_size = parameters, kind, rate, batch_size
        self._moments = ("squares",) if kind == "adagrad" else ("means", "squares")
        self._by_row = by_row if by_row and kind == "adagrad" else {}
        self.state = {
            f"{moment}.{name}": parameter.new_full((len(parameter), 1), self._by_row[name])
            if name in self._by_row
            else torch.zeros_like(parameter)
            for name, parameter in parameters.items()
            for moment in self._moments
        }

    def squares(self, name: str) -> Tensor:
        return self.state[f"squares.{name}"]

    @torch.no_grad()
    def step(self, name: str, gradient: Tensor, steps_done: int, rows: Tensor | None = None) -> None:
        """Update a parameter, or its distinct `rows`. The gradient may be overwritten."""
        if name in self._by_row:
            self._step_by_row(self._parameters[name], self.squares(name), gradient, rows)
            return
        tables = [self._parameters[name], *(self.state[f"{moment}.{name}"] for moment in self._moments)]
        parts = tables if rows is None else [table.index_select(0, rows) for table in tables]
        # The fused kernels assume, without checking, that a gradient is laid out like its parameter.
        arguments = [[tensor] for tensor in (parts[0], gradient.contiguous(), *parts[1:])]
        steps, fused = [torch.tensor(float(steps_done))], gradient.is_cpu
        if self._kind == "adagrad":
            weights, gradients, squares = arguments
            adagrad(
                weights, gradients, squares, steps,
                fused=fused, lr=self._rate, eps=1e-10, weight_decay=0, lr_decay=0, maximize=False,
            )  # fmt: skip
        else:
            weights, gradients, means, squares = arguments
            adam(
                weights, gradients, means, squares, [], steps,
                fused=fused, lr=self._rate, eps=1e-8 * self._batch_size, beta1=0.9, beta2=0.999,
                weight_decay=0, amsgrad=False, maximize=False,
            )  # fmt: skip
        if rows is not None:
            for table, part in zip(tables, parts, strict=True):
                table.index_copy_(0, rows, part)

    def _step_by_row(self, table: Tensor, squares: Tensor, gradient: Tensor, rows: Tensor | None) -> None:
        rows = torch.arange(len(table), device=table.device) if rows is None else rows
        sums = torch.linalg.vector_norm(gradient, dim=1, keepdim=True).square_().div_(table.shape[1])
        squares[rows] = sums.add_(squares[rows])
        table.index_add_(0, rows, gradient.mul_(sums.add_(1e-20).rsqrt_().mul_(-self._rate)))
