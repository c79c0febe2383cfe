"""An optimizer that needs no settings: natural gradient for linear layers and convolutions, Adam for the rest."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import ParamsT

from tercet.optim.adam import adam_step, attention_rates
from tercet.optim.eigenbasis import Eigenbasis, output_share
from tercet.optim.hooks import Call, Watch, active_process_group
from tercet.optim.kfac_factor import CurvatureError
from tercet.optim.kfac_layers import LinearMap, find_linear_maps, left_alone
from tercet.optim.random_start import note_random_start, rescale_if_far_too_large, shrink_random_start
from tercet.optim.samples import Sample

Group = dict[str, Any]

_ADAM_BETAS = (0.9, 0.999)
_LAYER_BETAS = (0.9, 0.99)
_RELATIVE_EPSILON = 1e-6  # Adam's ε, as a share of the root mean square of the gradients that Adam gets


class NaturalGradient(torch.optim.Optimizer):
    """Adam in the eigenbasis of each layer's Kronecker factors, with steps sized by their effect on its outputs.

        optimizer = NaturalGradient(module)
        loss.backward(); optimizer.step()

    `Linear`, `Conv1d`, `Conv2d` and PyG's convolutions have factors; `tercet.optim.eigenbasis` states their step. Every
    other parameter takes AdamW's (`tercet.optim.adam`).
    A parameter group may set `lr`, `weight_decay`, `betas` (AdamW's) and `layer_betas`.

    Args:
        lr: scales every step. It is Adam's rate for the parameters without factors, but for the short vectors of
            PyG's attention layers, which take up to 30 times that.
        weight_decay: each step first multiplies a parameter by 1 − lr · weight_decay.
        params: the parameters or groups of them to train, as for any optimizer; by default all of the module's.
        max_rows: the most rows of a pass from which a layer's factors are estimated; None for all.
    """

    def __init__(
        self,
        module: nn.Module,
        lr: float = 0.01,
        weight_decay: float = 0.0,
        *,
        params: ParamsT | None = None,
        max_rows: int | None = 2048,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError("NaturalGradient watches layers, so it takes the module itself; parameters go in `params`")
        for name, value in (("lr", lr), ("weight_decay", weight_decay)):
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, got {value}")
        if max_rows is not None and not max_rows >= 1:
            raise ValueError(f"max_rows must be at least 1, or None for all, got {max_rows}")
        self.module, self.max_rows = module, max_rows
        self._layers: dict[Tensor, LinearMap] = {layer.weight: layer for layer in find_linear_maps(module).values()}
        self._relative_rates = attention_rates(module)
        self._watches: dict[Tensor, Watch[Sample]] = {}
        wrappers = (each for each in module.modules() if isinstance(each, DistributedDataParallel))
        self._process_group = next((wrapper.process_group for wrapper in wrappers), None)
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": _ADAM_BETAS, "layer_betas": _LAYER_BETAS}
        super().__init__(module.parameters() if params is None else params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for parameter in self.param_groups[-1]["params"]:
            if parameter in self._layers:
                self._watches[parameter] = Watch(self._layers[parameter], self._observe, self._after_layer)

    @property
    def left_alone(self) -> list[str]:
        """Trainable parameters outside the layers with factors. After a step, also those of layers never called."""
        watches = [watch for weight, watch in self._watches.items() if self._has_factors(weight) or not self.state]
        return left_alone(self.module, [watch.layer for watch in watches])

    def _has_factors(self, parameter: Tensor) -> bool:
        return "estimates" in self.state.get(parameter, ())

    def _after_layer(self, _call: Call, _output: Tensor) -> None:
        self._process_group = active_process_group() or self._process_group

    def _observe(self, watch: Watch[Sample], call: Call, gradient: Tensor) -> None:
        if watch.evidence is None:
            watch.evidence = Sample(watch.layer)
        turn = 1 + self.state.get(watch.layer.weight, {}).get("estimates", 0)
        watch.evidence.add(call, gradient, self.max_rows, turn)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Raises a FloatingPointError, and changes nothing, if a gradient is not finite."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        evidence = {weight: watch.take() for weight, watch in self._watches.items()}
        groups = {each: group for group in self.param_groups for each in group["params"] if each.grad is not None}
        if groups:
            with torch.no_grad(), torch.autocast(next(iter(groups)).device.type, enabled=False):
                self._step(groups, evidence)
        return loss

    def _step(self, groups: dict[Tensor, Group], evidence: dict[Tensor, Sample | None]) -> None:
        """`groups` holds each parameter that has a gradient."""
        norms = self._finite_gradient_norms(list(groups))
        # A layer at rate 0, as when a warm-up begins, starts once its rate is above that.
        weights = [each for each in self._watches if each in groups and (groups[each]["lr"] or self._has_factors(each))]
        if weights and not self.state and not any(evidence.values()):
            warnings.warn(
                "NaturalGradient saw no backward pass through its layers, so they take Adam's step: create it before "
                "the module's first forward pass, and get the gradients from backward()",
                stacklevel=4,
            )
        samples = self._usable_samples(weights, evidence)
        starting = [sample for weight, sample in samples.items() if not self._has_factors(weight)]
        rescaled = [rescale_if_far_too_large(sample) for sample in starting]
        if any(rescaled):
            return
        for weight, sample in samples.items():
            Eigenbasis(sample.layer, self.state[weight]).refresh(sample)
        for sample in starting:
            note_random_start(self.state[sample.layer.weight], sample)

        for parameter, group in groups.items():
            if group["weight_decay"]:
                self._decay(parameter, 1 - group["lr"] * group["weight_decay"])
        share = output_share([self.state.get(weight, {}) for weight in weights])
        for weight in filter(self._has_factors, weights):
            self._layer_step(weight, groups, samples.get(weight), share)
        self._other_steps({each: norm for each, norm in norms.items() if not self._has_factors(each)})

    def _layer_step(self, weight: Tensor, groups: dict[Tensor, Group], sample: Sample | None, share: float) -> None:
        layer, state, lr = self._layers[weight], self.state[weight], float(groups[weight]["lr"])
        bias_is_trained = layer.bias is not None and layer.bias in groups and groups[layer.bias]["lr"] > 0
        bias = layer.bias if bias_is_trained else None
        Eigenbasis(layer, state).step(lr, groups[weight]["layer_betas"], bias, sample, share)
        shrink_random_start(state, weight, lr)
        self._watches[weight].due = _is_due(state)

    def _other_steps(self, norms: dict[Tensor, float]) -> None:
        entries = sum(parameter.numel() for parameter in norms)
        epsilon = _RELATIVE_EPSILON * math.hypot(*norms.values()) / max(1, entries) ** 0.5
        for group in self.param_groups:
            by_rate = defaultdict(list)
            for parameter in group["params"]:
                if parameter in norms:
                    by_rate[float(group["lr"]) * self._relative_rates.get(parameter, 1.0)].append(parameter)
            for lr, parameters in by_rate.items():
                adam_step(parameters, [self.state[each] for each in parameters], lr, group["betas"], epsilon)

    def _finite_gradient_norms(self, parameters: list[Any]) -> dict[Tensor, float]:
        gradients = [each.grad.coalesce().values() if each.grad.is_sparse else each.grad for each in parameters]
        norms = torch._foreach_norm([each.float() if each.itemsize < 4 else each for each in gradients])
        found = dict(zip(parameters, torch.stack([norm.to(norms[0].device) for norm in norms]).tolist(), strict=True))
        for parameter, norm in found.items():
            if not math.isfinite(norm):
                name = next((name for name, each in self.module.named_parameters() if each is parameter), "a parameter")
                raise CurvatureError(f"the gradient of {name} is not finite, so no step was taken")
        return found

    def _usable_samples(self, weights: list[Tensor], evidence: dict[Tensor, Sample | None]) -> dict[Tensor, Sample]:
        """Of the layers whose factors are due. Every process has a part in each, even if it never called that layer."""
        due = [weight for weight in weights if self._watches[weight].due]
        samples = {weight: evidence[weight] or Sample(self._layers[weight]) for weight in due}
        return {weight: sample for weight, sample in samples.items() if sample.close(self._process_group)}

    def _decay(self, parameter: Tensor, kept: float) -> None:
        parameter.mul_(kept)
        if "start" in (state := self.state.get(parameter, {})):
            state["start"].mul_(kept)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved_ids = [index for group in state_dict["param_groups"] for index in group["params"]]
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        saved = {each: state_dict["state"].get(index, {}) for each, index in zip(parameters, saved_ids, strict=False)}
        for parameter, state in saved.items():
            fits = "estimates" not in state or parameter in self._watches
            if state and not (fits and state["exp_avg"].shape in (parameter.shape, _as_matrix(parameter))):
                raise ValueError("the saved state does not fit this module's parameters")
        super().load_state_dict(state_dict)
        for weight, watch in self._watches.items():
            if self._has_factors(weight):  # PyTorch has rounded the state to the weight's type, which may be narrow
                for name, value in saved[weight].items():
                    if isinstance(value, Tensor):
                        self.state[weight][name] = value.to(weight.device, watch.layer.dtype, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"module": self.module, "max_rows": self.max_rows}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Ends `load_state_dict` too. A copy or a pickle brings its own module, which is hooked anew."""
        if "module" in state:
            groups = [dict(group) for group in state["param_groups"]]
            NaturalGradient.__init__(self, state["module"], params=groups, max_rows=state["max_rows"])
        super().__setstate__(state)
        for weight, watch in self._watches.items():
            watch.take()
            watch.due = not self._has_factors(weight) or _is_due(self.state[weight])

    def remove(self) -> None:
        """Take the hooks off the module."""
        for watch in self._watches.values():
            watch.remove()


def _is_due(state: dict[str, Any]) -> bool:
    return state["step"] >= state["next_estimate"]


def _as_matrix(parameter: Tensor) -> tuple[int, ...]:
    return (*parameter.shape[:1], parameter.shape[1:].numel())
