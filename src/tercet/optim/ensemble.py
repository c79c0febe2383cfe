"""The Polyak parameter ensemble: a running weighted average of a module's parameters."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.prune import BasePruningMethod

from tercet.optim.ensemble_copies import detached_copy, recompute_batch_norm


class ParameterEnsemble[ModuleT: nn.Module]:
    """Θ = Σ αᵢ Θᵢ over the calls of `update`, kept as `total += w; average += (w / total) * (Θ − average)`.

    The first `start` updates have no weight. With `trigger`, nor has any up to and including the first whose validation
    loss exceeds its training loss by more than `trigger`. The k-th update after those has weight growthᵏ · k^power:

        uniform               ParameterEnsemble(module, start=200)
        exponential           ParameterEnsemble(module, start=200, growth=1.1)
        validation-triggered  ParameterEnsemble(module, trigger=0.05)
        polynomial            ParameterEnsemble(module, power=2)

    Averages are held in float32 or wider. Floating-point buffers, such as batch-norm statistics, are averaged too;
    masks, and integer, sparse and non-persistent buffers, follow the live module.
    """

    def __init__(
        self, module: ModuleT, start: int = 0, growth: float = 1.0, *, power: float = 0.0, trigger: float | None = None
    ) -> None:
        if not start >= 0:
            raise ValueError(f"start must be at least 0, got {start}")
        if not 0 < growth < math.inf:
            raise ValueError(f"growth must be finite and above 0, got {growth}")
        if not 0 <= power < math.inf:
            raise ValueError(f"power must be finite and at least 0, got {power}")
        if trigger is not None and not math.isfinite(trigger):
            raise ValueError(f"trigger must be finite, got {trigger}")
        self.module = module
        self.start, self.growth, self.power, self.trigger = start, growth, power, trigger
        self.updates = 0
        self.members = 0  # updates with a positive weight
        self._triggered = trigger is None
        self._total_over_weight = 0.0  # unlike the weight itself, this cannot overflow under growth
        self._average: dict[str, Tensor] = {}

    @torch.no_grad()
    def update(self, *, train_loss: float | None = None, valid_loss: float | None = None) -> None:
        """Take the module's present parameters into the average. Only the triggered schedule reads the losses."""
        counts = self._triggered and self.updates >= self.start
        if self.trigger is not None and not self._triggered:
            if train_loss is None or valid_loss is None:
                raise ValueError("the validation-triggered schedule needs update(train_loss=..., valid_loss=...)")
            self._triggered = bool(valid_loss - train_loss > self.trigger)
        self.updates += 1
        if not counts:
            return

        self.members += 1
        previous_over_weight = ((self.members - 1) / self.members) ** self.power / self.growth
        self._total_over_weight = 1 + self._total_over_weight * previous_over_weight
        share = 1 / self._total_over_weight
        for name, live in self._live().items():
            if name not in self._average:
                self._average[name] = live.detach().to(_wide(live.dtype), copy=True)
                continue
            average = self._average[name] = self._average[name].to(live.device)
            # A constant may hold infinities, which interpolate to NaN.
            if not live.requires_grad and torch.equal(average, live):
                continue
            average.lerp_(live.to(average.dtype), share)

    def tensors(self) -> dict[str, Tensor]:
        """The averaged tensors by name, not copied. Until an update has weight, they are the live ones."""
        return {name: self._average.get(name, live.detach()) for name, live in self._live().items()}

    @torch.no_grad()
    def averaged(self, batches: Iterable[Any] | None = None) -> ModuleT:
        """A new module that holds the average. With `batches`, its batch-norm statistics are recomputed on them.

        A batch is the module's one argument, a tuple that starts with its arguments, or a dictionary of them by name.
        """
        module, averages = detached_copy(self.module), self.tensors()
        for name, target in _averageable(module).items():
            target.copy_(averages[name])
        for layer in module.modules():
            for hook in layer._forward_pre_hooks.values():
                if isinstance(hook, BasePruningMethod):
                    hook(layer, None)  # or `layer.weight` would show the live weight until the first call
        if batches is not None:
            recompute_batch_norm(module, batches)
        return module

    def _live(self) -> dict[str, Tensor]:
        """The live tensors. Pruning renames `weight` to `weight_orig`, and `prune.remove` back: the averages follow."""
        live = _averageable(self.module)
        for name in self._average.keys() - live.keys():
            average, unpruned = self._average.pop(name), name.removesuffix("_orig")
            if name + "_orig" in live:
                self._average[name + "_orig"] = average
            elif unpruned in live:
                self._average[unpruned] = average * (live[unpruned] != 0).to(average.device)
        return live

    _SCALARS = ("start", "growth", "power", "trigger", "updates", "members", "_triggered", "_total_over_weight")

    def state_dict(self) -> dict[str, Any]:
        """The schedule, its position and the averages. As in PyTorch, the tensors are not copies."""
        self._live()
        return {name.lstrip("_"): getattr(self, name) for name in self._SCALARS} | {"average": dict(self._average)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        live = _averageable(self.module)
        # Release 0.1 saved averages of masks too.
        saved = {name: each for name, each in state["average"].items() if name in live or not _is_mask(name)}
        shapes = [{name: tensor.shape for name, tensor in tensors.items()} for tensors in (live, saved)]
        if saved and shapes[0] != shapes[1]:
            differing = sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()})
            raise ValueError(f"the saved ensemble does not fit this module: {', '.join(differing)}")
        for name in self._SCALARS:
            setattr(self, name, state[name.lstrip("_")])
        self._average = {
            name: average.to(live[name].device, _wide(live[name].dtype), copy=True) for name, average in saved.items()
        }


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _is_mask(buffer_name: str) -> bool:
    return buffer_name.endswith("mask")


def _averageable(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and persistent buffers that hold dense real or complex numbers. A tied tensor appears once."""
    state = module.state_dict(keep_vars=True)
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in state and not _is_mask(name)}
    # Until a lazy layer has run, even its tensors of known shape may hold anything.
    lazy_layers = {_owner(name) for name, tensor in state.items() if is_lazy(tensor)}
    return {
        name: tensor
        for name, tensor in (dict(module.named_parameters()) | buffers).items()
        if _owner(name) not in lazy_layers
        and (tensor.is_floating_point() or tensor.is_complex())
        and tensor.layout == torch.strided
    }


def _owner(name: str) -> str:
    return name.rpartition(".")[0]
