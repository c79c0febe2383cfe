"""The step of the parameters that have no factors: PyTorch's Adam."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

# Chosen on validation scores of GAT on three graphs.
_PLAIN_RATE_FROM = 256  # entries
_HIGHEST_RATE = 30.0  # in units of lr


def attention_rates(root: nn.Module) -> dict[Tensor, float]:
    """In units of lr, for the vectors that PyG's attention layers hold beside their linear layers.

    Adam moves every entry by about its rate, so a short vector changes little. At the plain rate, the linear layers
    have fitted the labels before attention has left its random start.
    """
    pyg: Any = sys.modules.get("torch_geometric.nn")  # a module that holds PyG's layers has imported it already
    rates: dict[Tensor, float] = {}
    for module in root.modules():
        own = dict(module.named_parameters(recurse=False))
        if pyg and isinstance(module, pyg.MessagePassing) and any(name.startswith("att") for name in own):
            for vector in own.values():
                if not nn.parameter.is_lazy(vector) and 0 < vector.numel() < _PLAIN_RATE_FROM:
                    rates[vector] = min(_HIGHEST_RATE, _PLAIN_RATE_FROM / vector.numel())
    return rates


def adam_step(
    parameters: list[Any], states: list[dict[str, Any]], lr: float, betas: tuple[float, float], epsilon: float
) -> None:
    for parameter, state in zip(parameters, states, strict=True):
        if not state:
            zeros = torch.zeros_like(parameter)
            state.update(step=torch.zeros((), device="cpu"), exp_avg=zeros, exp_avg_sq=zeros.clone())
    smallest = max(torch.finfo(dtype).tiny for dtype in {parameter.dtype for parameter in parameters})
    adam(
        parameters,
        [parameter.grad.to_dense() for parameter in parameters],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [state["step"] for state in states],
        foreach=True,
        has_complex=any(parameter.is_complex() for parameter in parameters),
        amsgrad=False,
        beta1=betas[0],
        beta2=betas[1],
        lr=lr,
        weight_decay=0.0,
        eps=max(epsilon, smallest),
        maximize=False,
    )
