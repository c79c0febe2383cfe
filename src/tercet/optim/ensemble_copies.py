"""Copying a module in the middle of its training, and recomputing the copy's batch-norm statistics."""

import copy
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map


def detached_copy[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """A deep copy, even of a module that holds computed tensors, such as a pruned weight or a kept activation."""
    lazy: list[Any] = [each for each in module.buffers() if _is_lazy(each)]
    memo = {id(each): type(each)(device=each.device, dtype=each.dtype) for each in lazy}
    with _DetachWhenCopied():
        return copy.deepcopy(module, memo)


def _is_lazy(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.UninitializedBuffer)  # which, unlike a lazy parameter, cannot copy itself


class _DetachWhenCopied(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def recompute_batch_norm(module: nn.Module, batches: Iterable[Any]) -> None:
    # update_bn would pass on only the first item of a tuple, so each batch goes inside one.
    torch.optim.swa_utils.update_bn(((batch,) for batch in batches), _Feeder(module))


class _Feeder(nn.Module):
    """Turns a batch into the arguments of a module's `forward`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.training = module, module.training
        self._device = next((each.device for each in module.parameters()), None)
        self._names, self._required = _argument_names(module)

    def forward(self, batch: Any) -> Any:
        arguments, keywords = tree_map(self._moved, self._arguments(batch))
        given = len(arguments) + len(keywords)
        if given < len(self._required):
            raise ValueError(
                f"the module needs the arguments {', '.join(self._required)}: "
                "give each batch as a tuple of them, or as a dictionary with those keys"
            )
        return self.module(*arguments, **keywords)

    def _arguments(self, batch: Any) -> tuple[list[Any], dict[str, Any]]:
        if isinstance(batch, tuple | list):
            # The rest, as in a loader's (inputs, targets), is not for the module.
            return list(batch[: len(self._names) if len(self._required) > 1 else 1]), {}
        keys = set(batch.keys()) if hasattr(batch, "keys") else set()  # a dictionary, or PyG's Data
        if keys.issuperset(self._required) and keys.intersection(self._names):
            return [], {name: batch[name] for name in self._names if name in keys}
        return [batch], {}

    def _moved(self, value: Any) -> Any:
        return value.to(self._device) if self._device is not None and hasattr(value, "to") else value


def _argument_names(module: Any) -> tuple[list[str], list[str]]:
    """All of them, and those without a default. Wrappers take `*args`, so it looks inside them."""
    if hasattr(module, "_orig_mod"):  # torch.compile
        return _argument_names(module._orig_mod)
    if isinstance(module, DistributedDataParallel | nn.DataParallel):
        return _argument_names(module.module)
    if declared := getattr(getattr(module, "signature", None), "param_dict", None):  # PyG's Sequential
        return list(declared), list(declared)
    parameters = inspect.signature(module.forward, annotation_format=Format.FORWARDREF).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each.name for each in named], [each.name for each in named if each.default is each.empty]
