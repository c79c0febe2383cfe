"""The step of the parameters that have no factors: PyTorch's Adam."""

from typing import Any

import torch
from torch.optim.adam import adam


def adam_step(
    parameters: list[Any], states: list[dict[str, Any]], lr: float, betas: tuple[float, float], epsilon: float
) -> None:
    if not parameters:
        return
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
