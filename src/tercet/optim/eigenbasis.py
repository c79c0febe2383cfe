"""One layer's step: Adam in the eigenbasis of its Kronecker factors, sized by what it does to the layer's outputs.

With V = Qᵥ Λᵥ Qᵥᵀ and U = Qᵤ Λᵤ Qᵤᵀ, as in EKFAC (George et al. 2018) and SOAP (Vyas et al. 2024):

    G = Qᵤᵀ (∇W − ∇b cᵀ) Qᵥ                  c: the inputs' centre
    m ← β₁ m + (1 − β₁) G        v ← β₂ v + (1 − β₂) G²
    n = β₁ m + (1 − β₁) G                    Nesterov's look ahead, as in NAdam (Dozat 2016)
    p = (1 − s) v̂ + s · (its row's mean)     s = 1 / (1 + (256 / d)² + ρ² / 2), for d inputs and ρ ≤ 1 rows to each
    D = Qᵤ [n̂ / (√p + δ √mean v̂)] Qᵥᵀ       hats: Adam's correction for the start at zero
    W ← W − lr · size · D        b ← b + lr · size · D c

Nothing here has a unit but `size`, which is measured, so the scales of the loss and of the inputs do not matter.
"""

import math
from typing import Any

import torch
from torch import Tensor

from tercet.devices import product
from tercet.optim.kfac_layers import LinearMap
from tercet.optim.samples import Sample

WIDEST_BASIS = 384  # a wider side keeps its own axes

# Chosen on validation scores, over the tasks of the race and others with few labels.
_OUTPUT_STEP = 15.0  # the change of the network's outputs, in units of lr, that all layers share
_DAMPING = 0.1  # δ
_HALF_POOLED_WIDTH = 256  # with a v of its own for each of many inputs, a layer memorises its labels
_ROWS_AGAINST_POOLING = 0.5  # unless it has many rows too
_ENOUGH_ROWS_PER_INPUT = 0.4
_SLOWEST_PACE = 0.1
_NEW_SHARE = 0.2  # of a new estimate in a running one
_LONGEST_GAP = 20  # steps between two estimates

_CENTRING = 0.9  # c as a share of the mean; all of it would leave constant inputs with no size at all
_SMALLEST_HIDDEN = 0.03  # hidden units may start near zero, but are about this large after one step
_TIE_BREAK = 1e-4  # a ramp on the diagonal, so that rounding does not choose the basis among equal eigenvalues


class Eigenbasis:
    """A view of a layer's entry in `Optimizer.state`, which holds only tensors and numbers."""

    def __init__(self, layer: LinearMap, state: dict[str, Any]) -> None:
        self._layer, self._state = layer, state
        self._outputs, self._inputs = len(layer.weight), layer.weight.numel() // len(layer.weight)

    def refresh(self, sample: Sample) -> None:
        """Blend new factors into the running ones, and carry m and v over to their eigenbasis."""
        state, inputs = self._state, self._inputs
        if "estimates" not in state:
            zeros = self._layer.weight.new_zeros(self._outputs, inputs, dtype=self._layer.dtype)
            state.clear()  # of any steps that Adam took before
            state.update(step=0, estimates=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
        state["estimates"] += 1
        state["next_estimate"] = state["step"] + min(_LONGEST_GAP, 1 + (state["step"] + 1) // 2)
        # The most so far, since rows that are already fitted lose their weight, but are still evidence.
        state["rows_per_input"] = min(1.0, max(state.get("rows_per_input", 0.0), sample.effective_rows() / inputs))
        state["reads_data"] = not sample.inputs_are_learned
        if state["estimates"] <= 2:
            state["has_one_batch"] = math.isclose(
                sample.glimpse, state.setdefault("glimpse", sample.glimpse), rel_tol=1e-5
            )

        like = state["exp_avg"]
        squares = sample.input_squares()[:inputs]
        mean = torch.zeros_like(squares) if self._layer.bias is None else sample.input_mean().to(squares)
        centred_away = mean * (1 - (1 - _CENTRING) ** 2) ** 0.5
        self._blend("centre", (_CENTRING * mean).to(like))
        self._blend("trace", max(0.0, float((squares - centred_away.square()).sum())))
        if inputs <= WIDEST_BASIS:
            factor = sample.input_factor()[:inputs, :inputs]
            factor = factor - torch.outer(centred_away, centred_away).to(factor)
            if (change := self._new_basis("input", factor.to(like))) is not None:
                state["exp_avg"] = product(state["exp_avg"], change)
                state["exp_avg_sq"] = product(state["exp_avg_sq"], change.square())
        if self._outputs <= WIDEST_BASIS:
            factor = sample.gradient_factor()
            if (change := self._new_basis("output", factor.to(like))) is not None:
                state["exp_avg"] = product(change.T, state["exp_avg"])
                state["exp_avg_sq"] = product(change.T.square(), state["exp_avg_sq"])

    def _blend(self, name: str, value: Any) -> Any:
        share = max(_NEW_SHARE, 1 / self._state["estimates"])
        self._state[name] = (1 - share) * self._state.get(name, value) + share * value
        return self._state[name]

    def _new_basis(self, side: str, factor: Tensor) -> Tensor | None:
        """Returns the change from the old basis, if there was one."""
        factor = self._blend(f"{side}_factor", factor)
        factor = factor / factor.diagonal().mean().clamp_min(torch.finfo(factor.dtype).tiny)
        factor.diagonal().add_(torch.linspace(0, _TIE_BREAK, len(factor), dtype=factor.dtype, device=factor.device))
        old, new = self._state.get(f"{side}_basis"), torch.linalg.eigh(factor).eigenvectors.contiguous()
        self._state[f"{side}_basis"] = new
        return None if old is None else product(old.T, new)

    def step(
        self, lr: float, betas: tuple[float, float], bias: Tensor | None, sample: Sample | None, share: float
    ) -> None:
        """`bias` is the layer's, if it is being trained. A `sample` renews the size, for the layer's `output_share`."""
        state, weight, dtype = self._state, self._layer.weight, self._layer.dtype
        assert weight.grad is not None
        gradient = weight.grad.reshape(self._outputs, self._inputs).to(dtype)
        if bias is not None and bias.grad is not None:
            gradient = torch.addr(gradient, bias.grad.to(dtype), state["centre"], alpha=-1)
        state["step"] += 1
        direction = self._direction(gradient, *betas)
        bias_direction = direction.new_zeros(self._outputs) if bias is None else -(direction @ state["centre"])
        if sample is not None:
            self._measure(direction, bias_direction, sample, share)
        rate = lr * state["size"] * (1 - betas[1] ** state["step"]) ** 0.5 / (1 - betas[0] ** (state["step"] + 1))
        weight.sub_(direction.view(weight.shape), alpha=rate)
        if bias is not None:
            bias.sub_(bias_direction, alpha=rate)

    def _direction(self, gradient: Tensor, beta1: float, beta2: float) -> Tensor:
        """D, but for the correction of n and v."""
        state = self._state
        left, right = state.get("output_basis"), state.get("input_basis")
        if left is not None:
            gradient = product(left.T, gradient)
        if right is not None:
            gradient = product(gradient, right)
        momentum = state["exp_avg"].lerp_(gradient, 1 - beta1)
        squares = state["exp_avg_sq"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        row_means = squares.mean(1, keepdim=True)
        own_odds = (_HALF_POOLED_WIDTH / self._inputs) ** 2 + _ROWS_AGAINST_POOLING * state["rows_per_input"] ** 2
        pooled = squares.lerp(row_means, 1 / (1 + own_odds))
        damping = row_means.mean().sqrt_().clamp_min_(torch.finfo(squares.dtype).tiny ** 0.5)
        direction = gradient.lerp(momentum, beta1).div_(pooled.sqrt_().add_(damping, alpha=_DAMPING))
        if left is not None:
            direction = product(left, direction)
        return direction if right is None else product(direction, right.T)

    def _measure(self, direction: Tensor, bias_direction: Tensor, sample: Sample, share: float) -> None:
        """The gain is the change of an output for a step whose entries are about 1. A random one has √trace V."""
        length = root_mean_square(direction)
        gain = self._blend("gain", sample.output_size(direction, bias_direction) / length if length else 0.0)
        gain = max(gain, self._state["trace"] ** 0.5)
        if sample.inputs_are_learned:
            gain = max(gain, _SMALLEST_HIDDEN * self._inputs**0.5)
        size = _OUTPUT_STEP * share / gain if gain else 0.0
        # Where outputs are very large, steps keep up with the weights.
        self._state["size"] = max(size, root_mean_square(self._layer.weight.to(self._layer.dtype)))


def output_share(states: list[dict[str, Any]]) -> float:
    """Each layer's share of the change of the network's outputs, from the states of all that take a step.

    Data with far more columns than rows can be fitted to any labels. At full pace that takes a few steps, and fits the
    noise of their gradients too, so a network goes slower if it reads nothing else, and the same rows at every step.
    """
    readers = [state for state in states if state.get("reads_data")]
    rows_per_input = max((state["rows_per_input"] if state["has_one_batch"] else 1.0 for state in readers), default=1.0)
    pace = min(1.0, max(_SLOWEST_PACE, rows_per_input / _ENOUGH_ROWS_PER_INPUT))
    return pace / max(1, len(states)) ** 0.5  # independent changes add up in their squares


def root_mean_square(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) / values.numel() ** 0.5
