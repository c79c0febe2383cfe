"""K-FAC as a preconditioner for any optimizer, with the semi-supervised weighting of Izadi et al. 2020."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tercet.optim.hooks import Call, Hook, Watch, active_process_group
from tercet.optim.kfac_evidence import Evidence
from tercet.optim.kfac_factor import CurvatureError, Solver
from tercet.optim.kfac_labelled import LabelledPass, LabelledPasses, Likelihood
from tercet.optim.kfac_layers import Convolution, find_linear_maps, left_alone


class KFAC:
    """Replaces each linear layer's gradient by an approximate natural gradient.

        kfac = KFAC(module)
        loss.backward(); kfac.step(); optimizer.step()

    For a layer Z = X̃ W (X̃ ends in a column of ones if there is a bias), with row weights w and with G the gradient of
    Σ √wᵢ lossᵢ with respect to Z:

        V = X̃ᵀ diag(w) X̃ / Σw        U = Gᵀ G / Σw        ∇W ← (V + √ε I)⁻¹ ∇W (U + √ε I)⁻¹

    This is the empirical Fisher. The loss must be a mean over the labelled rows; under gradient accumulation, over
    those of all the backward passes since the last step.

    Args:
        damping: ε. Without it, the step is scale-free: V gains a tenth of its trace and U its mean eigenvalue u, and
            the result is multiplied by 10 √u. Then the units of the inputs and the loss do not change what a step does.
        refresh: steps between two estimates of V and U. Between them, the hooks do nothing.
        relative: with a damping, add √ε times each factor's mean eigenvalue.
        labelled: a boolean mask of the output rows that the loss reads. They have w = 1, the others w = λ(t). Loss
            terms on other rows stay out of U. A layer with another number of rows has w = 1 throughout.
        gamma, total_steps: λ(t) = (t / total_steps)^gamma after t steps; without gamma, λ = 0.
        likelihood: how an unlabelled row's label is drawn from the module's output: "softmax" for logits or
            log-probabilities under cross-entropy, "gaussian" (unit variance) for a loss of half the squared error.
        generator: draws those labels; by default PyTorch's global one. Its state is not part of `state_dict`.
    """

    def __init__(
        self,
        module: nn.Module,
        damping: float | None = None,
        *,
        refresh: int = 50,
        relative: bool = False,
        labelled: Tensor | None = None,
        gamma: float | None = None,
        total_steps: int | None = None,
        likelihood: Likelihood = "softmax",
        generator: torch.Generator | None = None,
    ) -> None:
        if damping is not None and not 0 < damping < math.inf:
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
        self.generator = generator
        self.steps = 0
        self._watches: dict[str, Watch[Evidence]] = {
            name: Watch(layer, self._observe, self._after_layer)
            for name, layer in find_linear_maps(module).items()
            if layer.weight.requires_grad and not isinstance(layer, Convolution)
        }
        if not self._watches:
            raise ValueError("the module has no trainable layer that KFAC supports, such as Linear or PyG's GCNConv")
        self._solvers: dict[str, list[Solver]] = {name: [] for name in self._watches}  # for V and U
        self._passes = LabelledPasses()
        self._handle = module.register_forward_hook(Hook(self._after_module))

    @property
    def left_alone(self) -> list[str]:
        """Trainable parameters whose gradients pass unchanged. After a step, also those of layers never called."""
        active = [watch.layer for name, watch in self._watches.items() if self._solvers[name] or not self.steps]
        return left_alone(self.module, active)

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
        self._passes.clear()
        evidence = {name: watch.take() for name, watch in self._watches.items()}
        ready = {
            name: self._precondition(name, evidence[name], loss_scale)
            for name, watch in self._watches.items()
            if watch.layer.weight.grad is not None and (self._solvers[name] or evidence[name])
        }
        if not ready:
            raise RuntimeError(
                "KFAC.step() has seen no gradients: create KFAC before the first forward pass, and call backward() "
                "before step()"
            )
        self.steps += 1
        for name, (solvers, gradient) in ready.items():
            self._solvers[name] = solvers
            self._watches[name].layer.set_gradient(gradient)
            # A factor of zeros, as below a layer that starts at zero, has no scale to be free of: look again.
            if (seen := evidence[name]) and (self.damping is not None or seen.gradients.diagonal().any()):
                self._watches[name].due = False
        if self.steps % self.refresh == 0:
            for watch in self._watches.values():
                watch.due = True

    def _precondition(self, name: str, evidence: Evidence | None, loss_scale: float) -> tuple[list[Solver], Tensor]:
        layer, solvers = self._watches[name].layer, self._solvers[name]
        try:
            gradient = layer.gradient()
            if evidence:
                solvers = evidence.solvers(loss_scale, self.damping, relative=self.relative)
            with torch.autocast(gradient.device.type, enabled=False):
                gradient = solvers[1].solve(solvers[0].solve(gradient).T).T
            if not math.isfinite(gradient.sum()):
                raise FloatingPointError("the gradient is not finite")
        except FloatingPointError as error:
            raise CurvatureError(f"K-FAC step {self.steps + 1}, layer {name or 'module'!r}: {error}") from None
        return solvers, gradient

    def _after_layer(self, call: Call, output: Tensor) -> None:
        if active_process_group() is not None:
            raise RuntimeError(
                "KFAC does not average its factors between processes, so the replicas of a DistributedDataParallel "
                "would drift apart: use tercet.NaturalGradient"
            )
        if self.labelled is not None:
            self._passes.add_call(call, output)

    def _after_module(self, module: nn.Module, _arguments: Any, output: Any) -> Any:
        if self.labelled is None or not any(watch.due for watch in self._watches.values()):
            return None
        this_pass = LabelledPass(self.labelled, self.unlabelled_weight, self.likelihood, self.generator)
        return self._passes.gated(module, output, this_pass)

    def _observe(self, watch: Watch[Evidence], call: Call, gradient: Tensor) -> None:
        layer, keep, weights = watch.layer, None, None
        shares: tuple[Tensor | None, ...] = (gradient,)
        loss_rows = call.rows
        total_weight: float = call.rows
        if self.labelled is not None:
            this_pass = self._passes.pass_of(call)
            labelled, unlabelled_weight = this_pass.labelled.to(gradient.device), this_pass.unlabelled_weight
            shares, loss_rows = this_pass.shares(call, gradient), int(labelled.sum())
            if shares[0] is None:
                return
            if call.rows == len(labelled):
                total_weight = loss_rows + unlabelled_weight * (call.rows - loss_rows)
                if unlabelled_weight:
                    weights = torch.full_like(labelled, unlabelled_weight, dtype=layer.dtype).masked_fill_(labelled, 1)
                else:
                    keep = labelled.nonzero()[:, 0]
        if watch.evidence is None:
            watch.evidence = Evidence(layer)
        gradients = [layer.output_rows(share).to(layer.dtype, copy=True) for share in shares if share is not None]
        watch.evidence.add(layer.design(call.inputs(keep), weights), gradients, loss_rows, total_weight)
        watch.evidence.inputs_are_learned |= call.inputs_are_learned

    def remove(self) -> None:
        """Take the hooks off the module."""
        self._handle.remove()
        for watch in self._watches.values():
            watch.remove()

    _SETTINGS = ("damping", "refresh", "relative", "labelled", "gamma", "total_steps", "likelihood", "steps")

    def state_dict(self) -> dict[str, Any]:
        """The settings, the step count and the inverted factors. Take it between a step and the next forward pass."""
        layers = {
            name: {"due": watch.due, "solvers": [solver.state_dict() for solver in self._solvers[name]]}
            for name, watch in self._watches.items()
        }
        return {name: getattr(self, name) for name in self._SETTINGS} | {"layers": layers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if differing := state["layers"].keys() ^ self._watches.keys():
            raise ValueError(f"the saved K-FAC state does not fit this module: {', '.join(sorted(differing))}")
        loaded = {}
        for name, watch in self._watches.items():
            layer, saved = watch.layer, state["layers"][name]["solvers"]
            loaded[name] = [Solver.from_state_dict(each, layer.weight.device, layer.dtype) for each in saved]
            if saved and tuple(solver.width for solver in loaded[name]) != layer.gradient().shape:
                raise ValueError(f"the saved K-FAC state does not fit this module: {name}")
        self._solvers = loaded
        for name, watch in self._watches.items():
            watch.take()
            watch.due = state["layers"][name]["due"]
        for name in self._SETTINGS:
            setattr(self, name, state[name])
