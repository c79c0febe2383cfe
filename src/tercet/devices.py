"""Which device to use, and its fastest matrix product."""

import os
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tercet.errors import InputError
from tercet.messages import note

_LEAST_ONEDNN_WORK = 1 << 19  # multiply-adds


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if it works here; with no name, a CUDA card if one works, else the CPU."""
    if name is not None:
        return _working_device(name)
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        return _working_device("cuda")
    except InputError as error:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:  # the job's other processes may have cards, and wait for this one
            raise
        _say_once(f"using the CPU: {error}")
        return torch.device("cpu")


def _working_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        if device == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # torchrun gives each process its own card
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        # A card that this build has no kernels for can still allocate and copy. Ranks are summed in float64.
        torch.ones(2, dtype=torch.float64, device=device).sum().item()
    except (RuntimeError, AssertionError, ImportError, TypeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"device {str(name)!r} is not available here: {cause}") from None
    return torch.device("cpu") if device.type == "cpu" else device  # not every library knows "cpu:0"


@cache
def _say_once(text: str) -> None:
    note(text)


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions of its own, bfloat16 is emulated and many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _has_onednn() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def picked(table: Tensor, *index: np.ndarray) -> np.ndarray:
    """`table[index]`, on the host. NumPy indexes faster than PyTorch, but cannot reach a card."""
    return table.numpy()[index] if table.is_cpu else table[_beside(table, index)].cpu().numpy()


def put(table: Tensor, index: tuple[np.ndarray, ...], values: np.ndarray | float) -> None:
    """`table[index] = values`, likewise."""
    if table.is_cpu:
        table.numpy()[index] = values
    else:
        table[_beside(table, index)] = table.new_tensor(values)


def _beside(table: Tensor, index: tuple[np.ndarray, ...]) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(each, device=table.device) for each in index)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias` for two matrices, outside autograd.

    PyTorch sends float32 to MKL, which uses half of an AMD core's width. oneDNN uses all of it on every x86 CPU, but
    has a set-up cost that a small product does not repay.
    """
    is_large = len(left) * right.numel() >= _LEAST_ONEDNN_WORK
    if left.is_cpu and left.dtype == torch.float32 and is_large and _has_onednn_product():
        if not (right.is_contiguous() or right.T.is_contiguous()):
            right = right.contiguous()
        return _onednn_product(left, right, bias)
    return left @ right if bias is None else torch.addmm(bias, left, right)


def _onednn_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")


@cache
def _has_onednn_product() -> bool:
    """The operator is private, so a build may lack it and a version may change it: it must give a known product."""
    if not _has_onednn():
        return False
    left, right = (torch.arange(6, dtype=torch.float32, device="cpu").view(shape) for shape in ((2, 3), (3, 2)))
    try:
        layouts, bias = (right, right.T.contiguous().T), right[1]
        is_plain = all(_onednn_product(left, each).equal(left @ right) for each in layouts)
        return is_plain and _onednn_product(left, right, bias).equal(left @ right + bias)
    except AttributeError, RuntimeError, TypeError:
        return False
