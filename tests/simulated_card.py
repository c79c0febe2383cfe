"""A stand-in for a CUDA card. The CPU does the work, but a tensor is on the card or on the host, by CUDA's rules.

It shows that code puts its tensors where they must be. It says nothing of speed, or of CUDA's own kernels.
"""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import TorchDispatchMode

CARD = torch.device("cuda", 0)
_PLACE = {Tensor.device.__get__: CARD, Tensor.is_cpu.__get__: False, Tensor.is_cuda.__get__: True}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__"}


def _leaves(values):
    return [leaf for each in values for leaf in _leaves(each)] if isinstance(values, list | tuple) else [values]


def _tensors(values):
    return [each for each in _leaves(values) if isinstance(each, Tensor)]


def _holder(tensor):
    """Views share their storage, and so their place."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _is_on_card(tensor):
    return getattr(_holder(tensor), "is_on_card", False)


def _put_on_card(values):
    for tensor in _tensors(values):
        _holder(tensor).is_on_card = True
    return values


def _names_card(device):
    return torch.device(device).type == "cuda"


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_card = _names_card(device)
        return generator


class _BackwardPass(TorchDispatchMode):
    """Calls each of autograd's operations from Python, where the card sees it."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class SimulatedCard(TorchFunctionMode):
    """`fetched` has the shape of each tensor that came back to the host."""

    def __init__(self):
        super().__init__()
        self.fetched = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if isinstance(func, torch._ops.OpOverload):  # the backward pass's own
            return _put_on_card(func(*args, **kwargs))
        tensors = _tensors([*args, *kwargs.values()])
        reads_card = any(map(_is_on_card, tensors))
        if name in ("to", "cpu"):
            return self._moved(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if reads_card and func in _PLACE:
            return _PLACE[func]
        if reads_card and name in ("numpy", "__array__"):
            raise TypeError("can't convert a tensor on the card to NumPy")
        if reads_card and name == "backward":
            with _BackwardPass(), self:  # hooks run under both
                return redispatch_function(func, types, args, kwargs)

        is_placed = kwargs.get("device") is not None
        on_card = _names_card(kwargs["device"]) if is_placed else reads_card
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "is_on_card", False) != on_card:
            raise RuntimeError(f"{name}: the generator is on another device")
        if is_placed and (on_card or reads_card):
            result = func(*args, **kwargs | {"device": "cpu"})
            result = result.clone() if name == "as_tensor" and on_card != reads_card else result
        else:
            if reads_card:
                _refuse_mixing(name, args, tensors)
            result = func(*args, **kwargs)
        return _put_on_card(result) if on_card and name != "copy_" else result

    def _moved(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        was_on_card = _is_on_card(tensor)
        if args and isinstance(args[0], Tensor):
            on_card = _is_on_card(args[0])
        else:
            on_card = was_on_card if device is None else _names_card(device)
        if was_on_card and not on_card:
            self.fetched.append(tensor.shape)
        result = tensor.to(dtype or tensor.dtype, copy=copy or on_card != was_on_card)
        return _put_on_card(result) if on_card else result


def _refuse_mixing(name, args, tensors):
    """A number or an index may come from the host, and so may the source of a plain copy."""
    if name in _INDEXING:
        table, index, values = args[0], _leaves(args[1]), _tensors(args[2:])
        if not any(isinstance(each, Tensor | np.ndarray) for each in index):
            return
        if _is_on_card(table):
            tensors = values
    if name not in _MAY_MIX and any(each.dim() and not _is_on_card(each) for each in tensors):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")


@contextmanager
def simulated_card(free_bytes=8e9):
    with pytest.MonkeyPatch.context() as patch, SimulatedCard() as card:
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (free_bytes, free_bytes))
        patch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
        yield card
