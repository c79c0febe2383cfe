"""PyTorch as it starts, whatever the calling program has set. Every change here holds for one thread only."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FLOAT_FACTORIES: set[Any] = {torch.empty, torch.zeros, torch.ones, torch.eye, torch.rand, torch.randn, torch.linspace}
_CONVERSIONS = (Tensor.double, Tensor.half, Tensor.bfloat16)


@contextmanager
def usual_settings() -> Iterator[None]:
    """Gradients on, no inference mode, no autocast, and new tensors in float32 on the CPU."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda", "xpu"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        # These two put Python in front of every operation, so they are entered only where they are needed.
        if torch.empty(0).device.type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if torch.empty(0).dtype != torch.float32:
            stack.enter_context(_Float32ByDefault())
        yield


class _Float32ByDefault(TorchFunctionMode):
    """The default dtype belongs to the whole process, so setting it back would change the caller's other threads."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FLOAT_FACTORIES and kwargs.get("dtype") is None and "out" not in kwargs:
            return func(*args, **kwargs | {"dtype": torch.float32})
        result = func(*args, **kwargs)
        # Such as `torch.tensor(0.5)` and `counts / total`, whose precision nothing but the default has chosen.
        has_default = isinstance(result, Tensor) and result.dtype == torch.get_default_dtype()
        if has_default and func not in _CONVERSIONS and not any(map(_has_precision, (*args, *kwargs.values()))):
            return result.float()
        return result


def _has_precision(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return any(map(_has_precision, argument))
    if isinstance(argument, Tensor):
        return argument.is_floating_point() or argument.is_complex()
    return isinstance(argument, torch.dtype | np.ndarray)
