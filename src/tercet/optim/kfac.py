"""K-FAC as a preconditioner for any optimizer, with the semi-supervised weighting of Izadi et al. 2020."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from tercet.errors import TercetError
from tercet.optim.kfac_factor import Factor, Rows, Solver
from tercet.optim.kfac_layers import Hook, LazyRows, LinearMap, find_linear_maps


class CurvatureError(TercetError, FloatingPointError):
    """A step that would have given NaN. The gradients are left as they were."""


class KFAC:
    """Replaces each linear layer's gradient by an approximate natural gradient.

        kfac = KFAC(module, damping=0.1)
        loss.backward(); kfac.step(); optimizer.step()

    For a layer Z = X̃ W (X̃ ends in a column of ones if there is a bias), with row weights w and with G the gradient of
    Σ √wᵢ lossᵢ with respect to Z:

        V = X̃ᵀ diag(w) X̃ / Σw        U = Gᵀ G / Σw        ∇W ← (V + √ε I)⁻¹ ∇W (U + √ε I)⁻¹

    This is the empirical Fisher. The loss must be a mean over the labelled rows; under gradient accumulation, over
    those of all the backward passes since the last step.

    Args:
        damping: ε.
        refresh: steps between two estimates of V and U. Between them, the hooks do nothing.
        relative: add √ε times each factor's mean eigenvalue, which makes ε independent of the inputs' scale.
        labelled: a boolean mask of the output rows that the loss reads. They have w = 1, the others w = λ(t). Loss
            terms on other rows stay out of U. A layer with another number of rows has w = 1 throughout.
        gamma, total_steps: λ(t) = (t / total_steps)^gamma after t steps; without gamma, λ = 0.
        likelihood: how an unlabelled row's label is drawn from the module's output: "softmax" for logits or
            log-probabilities under cross-entropy, "gaussian" (unit variance) for a loss of half the squared error.
    """

    def __init__(
        self,
        module: nn.Module,
        damping: float = 0.1,
        *,
        refresh: int = 50,
        relative: bool = False,
        labelled: Tensor | None = None,
        gamma: float | None = None,
        total_steps: int | None = None,
        likelihood: Literal["softmax", "gaussian"] = "softmax",
    ) -> None:
        if not 0 < damping < math.inf:
            raise ValueError(f"damping must be finite and above 0, got {damping}")
        if not refresh >= 1:
            raise ValueError(f"refresh must be at least 1, got {refresh}")
        if labelled is not None and not (labelled.dtype == torch.bool and labelled.dim() == 1 and labelled.any()):
            raise ValueError("labelled must be a one-dimensional boolean mask with at least one row set")
        if gamma is not None and not (0 <= gamma < math.inf and labelled is not None and (total_steps or 0) > 0):
            raise ValueError("gamma must be finite and at least 0, and needs labelled and total_steps")
        if likelihood not in ("softmax", "gaussian"):
            raise ValueError(f"likelihood must be 'softmax' or 'gaussian', got {likelihood!r}")
        self.module, self.damping, self.refresh, self.relative = module, damping, refresh, relative
        self.labelled, self.gamma, self.total_steps, self.likelihood = labelled, gamma, total_steps, likelihood
        self.steps = 0
        self._blocks = {name: _Block(layer) for name, layer in find_linear_maps(module).items()}
        if not self._blocks:
            raise ValueError("the module has no trainable layer that KFAC supports, such as Linear or PyG's GCNConv")
        self._block_of = {block.layer.module: block for block in self._blocks.values()}
        self._calls: list[_Call] = []  # of the forward pass under way
        self._handles = [handle for block in self._blocks.values() for handle in block.layer.handles]
        self._handles += [
            layer.register_forward_hook(Hook(self._after_layer), with_kwargs=True) for layer in self._block_of
        ]
        self._handles.append(module.register_forward_hook(Hook(self._after_module)))

    @property
    def left_alone(self) -> list[str]:
        """Trainable parameters whose gradients pass unchanged. After a step, also those of layers never called."""
        active = [block for block in self._blocks.values() if block.solvers or not self.steps]
        handled = {parameter for block in active for parameter in block.layer.parameters}
        return [name for name, each in self.module.named_parameters() if each.requires_grad and each not in handled]

    @property
    def unlabelled_weight(self) -> float:
        """λ(t) for the coming step."""
        if self.gamma is None or self.total_steps is None:
            return 0.0
        return min(1.0, self.steps / self.total_steps) ** self.gamma

    @torch.no_grad()
    def step(self, loss_scale: float = 1.0) -> None:
        """Precondition the gradients in place. `loss_scale`: what the mean loss was multiplied by before `backward`."""
        if not 0 < loss_scale < math.inf:
            raise ValueError(f"loss_scale must be finite and above 0, got {loss_scale}")
        ready = {}
        try:
            for name, block in self._blocks.items():
                if block.layer.weight.grad is not None and (block.solvers or block.evidence):
                    ready[block] = self._precondition(name, block, loss_scale)
        finally:
            self._calls = []
            for block in self._blocks.values():
                block.evidence = None
        if not ready:
            raise RuntimeError(
                "KFAC.step() has seen no gradients: create KFAC before the forward pass and call backward() before "
                "step(). With `labelled`, call the module itself rather than its forward method."
            )
        self.steps += 1
        for block, (solvers, gradient) in ready.items():
            block.due &= solvers is block.solvers
            block.solvers = solvers
            block.layer.set_gradient(gradient)
        if self.steps % self.refresh == 0:
            for block in self._blocks.values():
                block.due = True

    def _precondition(self, name: str, block: "_Block", loss_scale: float) -> tuple[list[Solver], Tensor]:
        try:
            gradient, solvers = block.layer.gradient(), block.solvers
            if block.evidence:
                solvers = block.evidence.solvers(loss_scale, self.damping**0.5, gradient.dtype, self.relative)
            gradient = solvers[1].solve(solvers[0].solve(gradient).T).T
            if not math.isfinite(gradient.sum()):
                raise FloatingPointError("the gradient is not finite")
        except FloatingPointError as error:
            raise CurvatureError(f"K-FAC step {self.steps + 1}, layer {name or 'module'!r}: {error}") from None
        return solvers, gradient

    def _after_layer(
        self, layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], output: Tensor
    ) -> Any:
        block = self._block_of.get(layer)
        if block is None or not (block.due and output.requires_grad):
            return None
        if output._base is not None:
            output = output.clone()  # an in-place activation would cut a view's hook out of the graph
        call = _Call(block, block.layer.inputs(arguments, keywords), output.shape[:-1].numel())
        if self.labelled is None:
            output.register_hook(partial(self._observe, call))
        else:
            call.edge = get_gradient_edge(output)
            self._calls.append(call)
        return output

    def _after_module(self, _module: nn.Module, _arguments: Any, output: Any) -> Any:
        calls, self._calls = self._calls, []
        if not calls or self.labelled is None:
            return None
        if not isinstance(output, Tensor) or output.shape[:1] != self.labelled.shape:
            raise ValueError(f"with `labelled`, the module must return one tensor with {len(self.labelled)} rows")
        labelled = self.labelled.to(output.device)
        probe = partial(self._probe, calls, get_gradient_edge(output), labelled, self._drawn_gradient(output.detach()))
        output = output.clone()  # so that the probe runs before the graph below it is used and freed
        output.register_hook(probe)
        return output

    def _drawn_gradient(self, output: Tensor) -> Tensor | None:
        """√λ ∂lossᵢ/∂outputᵢ for a label drawn from the module's own prediction."""
        if not self.unlabelled_weight:
            return None
        if self.likelihood == "gaussian":
            return torch.randn_like(output) * self.unlabelled_weight**0.5
        if output.dim() != 2 or output.shape[1] < 2:
            raise ValueError(
                "the softmax likelihood needs an output of shape (rows, classes); for least squares use 'gaussian'"
            )
        chances = output.softmax(1)
        drawn = torch.multinomial(chances.nan_to_num(1.0), 1)  # a NaN is reported by step()
        return (chances - torch.zeros_like(chances).scatter_(1, drawn, 1.0)) * self.unlabelled_weight**0.5

    def _probe(
        self, calls: list["_Call"], output: GradientEdge, labelled: Tensor, drawn: Tensor | None, gradient: Tensor
    ) -> None:
        """Send the labelled rows' share of the loss gradient, and the drawn labels', back to each layer."""

        def sent_back(rows: Tensor, values: Tensor) -> tuple[Tensor | None, ...]:
            values = torch.where(rows.view(-1, *[1] * (values.dim() - 1)), values, 0)
            edges: Any = [call.edge for call in calls]
            return torch.autograd.grad([output], edges, [values], retain_graph=True, allow_unused=True)

        real = sent_back(labelled, gradient)
        imagined = [None] * len(calls) if drawn is None else sent_back(~labelled, drawn)
        for call, real_part, imagined_part in zip(calls, real, imagined, strict=True):
            if real_part is not None:
                self._observe(call, real_part, imagined_part, labelled)

    @torch.no_grad()
    def _observe(
        self, call: "_Call", real: Tensor, imagined: Tensor | None = None, labelled: Tensor | None = None
    ) -> None:
        layer, keep, weights = call.block.layer, None, None
        loss_rows = call.rows if labelled is None else int(labelled.sum())
        total_weight: float = call.rows
        if labelled is not None and call.rows == len(labelled):
            total_weight = loss_rows + self.unlabelled_weight * (call.rows - loss_rows)
            if self.unlabelled_weight:
                weights = torch.full_like(labelled, self.unlabelled_weight, dtype=layer.dtype).masked_fill_(labelled, 1)
            else:
                keep = labelled.nonzero()[:, 0]
        if not call.rows:
            return
        if call.block.evidence is None:
            call.block.evidence = _Evidence(Factor(real.device), Factor(real.device))
        parts = [
            part.reshape(call.rows, -1).to(layer.dtype, copy=True) for part in (real, imagined) if part is not None
        ]
        inputs = layer.design(call.inputs(keep), weights)
        call.block.evidence.add(inputs, parts, loss_rows, total_weight)

    def remove(self) -> None:
        """Take the hooks off the module."""
        for handle in self._handles:
            handle.remove()

    _SETTINGS = ("damping", "refresh", "relative", "labelled", "gamma", "total_steps", "likelihood", "steps")

    def state_dict(self) -> dict[str, Any]:
        """The settings, the step count and the inverted factors. Take it between a step and the next forward pass."""
        layers = {
            name: {"due": block.due, "solvers": [solver.state_dict() for solver in block.solvers]}
            for name, block in self._blocks.items()
        }
        return {name: getattr(self, name) for name in self._SETTINGS} | {"layers": layers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if differing := state["layers"].keys() ^ self._blocks.keys():
            raise ValueError(f"the saved K-FAC state does not fit this module: {', '.join(sorted(differing))}")
        loaded = {}
        for name, block in self._blocks.items():
            layer, saved = block.layer, state["layers"][name]["solvers"]
            loaded[name] = [Solver.from_state_dict(each, layer.weight.device, layer.dtype) for each in saved]
            if saved and tuple(solver.width for solver in loaded[name]) != layer.gradient().shape:
                raise ValueError(f"the saved K-FAC state does not fit this module: {name}")
        for name, block in self._blocks.items():
            block.solvers, block.due, block.evidence = loaded[name], state["layers"][name]["due"], None
        for name in self._SETTINGS:
            setattr(self, name, state[name])


@dataclass
class _Evidence:
    """What the backward passes since the last step showed of one layer."""

    inputs: Factor
    gradients: Factor
    loss_rows: int = 0
    total_weight: float = 0.0
    mixed: list[list[Tensor]] = field(default_factory=list)

    def add(self, inputs: Rows, gradients: list[Tensor], loss_rows: int, total_weight: float) -> None:
        self.inputs.add(inputs)
        self.loss_rows += loss_rows
        self.total_weight += total_weight
        if len(gradients) == 1:
            self.gradients.add(gradients[0])
        else:  # the real part's scale is known only once the last pass is in
            self.mixed.append(gradients)

    def solvers(self, loss_scale: float, shift: float, dtype: torch.dtype, relative: bool) -> list[Solver]:
        undo_mean = self.loss_rows / loss_scale
        for real, imagined in self.mixed:
            self.gradients.add(real + imagined / undo_mean)
        return [
            self.inputs.solver(1 / self.total_weight, shift, dtype, relative=relative),
            self.gradients.solver(undo_mean**2 / self.total_weight, shift, dtype, relative=relative),
        ]


@dataclass(eq=False)
class _Block:
    layer: LinearMap
    due: bool = True
    evidence: _Evidence | None = None
    solvers: list[Solver] = field(default_factory=list)  # for V and U


@dataclass
class _Call:
    block: _Block
    inputs: LazyRows
    rows: int
    edge: GradientEdge | None = None
