"""The rows from which `NaturalGradient` estimates a layer's two Kronecker factors."""

from typing import Any

import torch
from torch import Tensor

from tercet.optim.hooks import Call
from tercet.optim.kfac_factor import Factor
from tercet.optim.kfac_layers import LinearMap

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_NUMBERS_SAMPLED = 1 << 18  # a wide layer gives fewer rows
_FEWEST_ROWS = 512
_GLIMPSED_ROWS = 32


class Sample:
    """V = Σ wᵢ xᵢxᵢᵀ / Σ wᵢ and U = Σ gᵢgᵢᵀ, for inputs xᵢ, output gradients gᵢ and weights wᵢ = ‖gᵢ‖.

    The weights leave out the rows that the loss never reads, so a graph with few labels needs no mask. Where inputs and
    gradients are independent, V ⊗ U is the layer's block of the empirical Fisher, up to a constant.

    With a process `group`, each sum runs over all its processes, and all of them must make the same calls.
    """

    def __init__(self, layer: LinearMap) -> None:
        self.layer = layer
        self.group: Any = None
        self.inputs_are_learned = False
        self.glimpse = 0.0
        """In the first two turns, a number that tells one batch of data from another."""
        self._inputs, self._gradients = Factor(layer.weight.device), Factor(layer.weight.device)
        self._total_weight = 0.0
        self._squared_weights = 0.0  # of all the rows, drawn or not

    def add(self, call: Call, gradient: Tensor, max_rows: int | None, turn: int) -> None:
        """Takes all the rows, or at most `max_rows` with chances in proportion to w. `turn` varies the draw."""
        gradients = self.layer.output_rows(gradient).to(self.layer.dtype)
        norms = torch.linalg.vector_norm(gradients, dim=1)
        self._squared_weights += float(norms.cpu().double().square().sum())
        keep, weights = None, norms
        if max_rows is not None:
            count = min(max_rows, max(_FEWEST_ROWS, _NUMBERS_SAMPLED // self.layer.weight[0].numel()))
            if len(norms) > count:
                keep, weights = _systematic_sample(norms, count, turn * _GOLDEN_RATIO % 1)
                gradients = gradients[keep] * (weights / norms[keep]).nan_to_num(0, 0).sqrt()[:, None]
        self._add(call.inputs(keep), gradients.clone(), weights)
        self.inputs_are_learned |= call.inputs_are_learned
        if turn <= 2 and not call.inputs_are_learned:
            rows = call.inputs(torch.arange(0, len(norms), 1 + len(norms) // _GLIMPSED_ROWS, device=norms.device))
            (glimpsed := Factor(norms.device)).add(self.layer.design(rows, None))
            squares = glimpsed.diagonal().cpu().double()
            self.glimpse += float(squares @ torch.arange(1, 1 + len(squares), dtype=torch.float64, device="cpu"))

    def _add(self, inputs: Any, gradients: Tensor, weights: Tensor) -> None:
        self._inputs.add(self.layer.design(inputs, weights))
        self._gradients.add(gradients)
        self._total_weight += float(weights.sum())

    def close(self, group: Any) -> bool:
        """Ends the adding. Whether there is anything to learn from: some gradient, and only finite numbers."""
        weight = self.layer.weight.detach()
        if not self._total_weight:  # this process saw nothing, and still has its part in each sum
            nothing = weight.new_zeros(1, dtype=self.layer.dtype)
            self._add(nothing.expand(1, weight[0].numel()), nothing.expand(1, len(weight)), nothing)
        self.group = group
        traces = [float(factor.diagonal().sum()) for factor in (self._inputs, self._gradients)]
        own = [self._total_weight, self._squared_weights, self.glimpse, self.inputs_are_learned, *traces]
        totals = self._summed(torch.tensor(own, dtype=torch.float64))
        self._total_weight, self._squared_weights, self.glimpse, learned, *_ = totals.tolist()
        self.inputs_are_learned = bool(learned)
        return self._squared_weights > 0 and bool(totals.isfinite().all())

    def effective_rows(self) -> float:
        """(Σ wᵢ)² / Σ wᵢ²: as many rows of equal weight would tell as much (Kish's effective sample size)."""
        return self._total_weight**2 / self._squared_weights

    def input_factor(self) -> Tensor:
        """V, with a last row and column for the bias if there is one."""
        return self._summed(self._inputs.gram()) / self._total_weight

    def gradient_factor(self) -> Tensor:
        """U, scaled to a trace of 1."""
        gram = self._summed(self._gradients.gram())
        return gram / gram.trace()

    def input_squares(self) -> Tensor:
        """V's diagonal."""
        return self._summed(self._inputs.diagonal()) / self._total_weight

    def input_mean(self) -> Tensor:
        """Σ wᵢ xᵢ / Σ wᵢ, which is V's last column. Only a layer with a bias has that."""
        return self._summed(self._inputs.last_column())[:-1] / self._total_weight

    def output_size(self, weight: Tensor, bias: Tensor) -> float:
        """The root mean square of the outputs, were these the layer's weight (outputs, inputs) and bias."""
        matrix = weight if self.layer.bias is None else torch.cat([weight, bias[:, None]], dim=1)
        return (
            float(self._summed(self._inputs.quadratic(matrix.T)).clamp_min(0) / self._total_weight / len(weight)) ** 0.5
        )

    def _summed(self, values: Tensor) -> Tensor:
        if self.group is None:
            return values
        values = values.to(self.layer.weight.device, torch.float64, copy=True).contiguous()
        torch.distributed.all_reduce(values, group=self.group)
        return values


def _systematic_sample(weights: Tensor, count: int, offset: float) -> tuple[Tensor, Tensor]:
    """The rows under `count` evenly spaced points of the cumulated weights, and the weight that each stands for."""
    cumulated = weights.cpu().cumsum(0, dtype=torch.float64)
    spacing = cumulated[-1] / count
    points = (torch.arange(count, dtype=torch.float64, device="cpu") + offset) * spacing
    rows = torch.searchsorted(cumulated, points, right=True).clamp_max(len(weights) - 1)
    rows, repeats = rows.unique_consecutive(return_counts=True)
    return rows.to(weights.device), (repeats * spacing).to(weights)
