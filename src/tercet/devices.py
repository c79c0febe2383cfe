"""Which device to use, and its fastest matrix product."""

import os
from functools import cache

import torch
from torch import Tensor

from tercet.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if it works here; with no name, a CUDA card if there is one, else the CPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # torchrun gives each process its own card
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.zeros(1, dtype=torch.float64, device=device).item()  # ranks are summed in float64
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(f"device {str(name)!r} is not available here: {str(error).splitlines()[0][:200]}") from None
    return torch.device("cpu") if device.type == "cpu" else device  # not every library knows "cpu:0"


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions of its own, bfloat16 is emulated and many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _has_onednn() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, outside autograd.

    PyTorch sends float32 to MKL, which uses half of an AMD core's width. oneDNN uses all of it on every x86 CPU, but
    has a set-up cost that a small product does not repay.
    """
    if left.is_cpu and left.dtype == torch.float32 and len(left) * right.numel() >= 1 << 19 and _has_onednn():
        if not (right.is_contiguous() or right.T.is_contiguous()):
            right = right.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right
