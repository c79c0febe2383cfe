"""What takes a network's steps."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from tercet.nodes.model import AnyNetwork
from tercet.nodes.residual import ResidualNetwork
from tercet.nodes.trials import Settings
from tercet.optim.natural_gradient import NaturalGradient

Group = dict[str, Any]


class FusedAdam:
    """`torch.optim.Adam`'s step. That class takes seconds to import its compiler, and a sixth of a small epoch."""

    def __init__(self, groups: list[Group], rate: float) -> None:
        self._groups, self._rate = groups, rate
        self._state = {number: _moments(group["params"]) for number, group in enumerate(groups)}

    @torch.no_grad()
    def step(self) -> None:
        for number, group in enumerate(self._groups):
            means, squares, steps = self._state[number]
            adam(
                group["params"], [each.grad for each in group["params"]], means, squares, [], steps,
                fused=True, lr=self._rate, weight_decay=group["weight_decay"],
                beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._state = saved["state"]


def _moments(parameters: list[Tensor]) -> list[list[Tensor]]:
    means, squares = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    return [means, squares, [each.new_zeros(()) for each in parameters]]


def optimizer_for(network: AnyNetwork, settings: Settings) -> torch.optim.Optimizer | FusedAdam:
    first = list((network.readers if isinstance(network, ResidualNetwork) else network.first).parameters())
    others = [each for each in network.parameters() if not any(each is other for other in first)]
    groups: list[Group] = [
        {"params": first, "weight_decay": settings.weight_decay},
        {"params": others, "weight_decay": settings.output_decay},
    ]
    if settings.natural_gradient:
        return NaturalGradient(network, settings.learning_rate, params=groups)
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9)
    return FusedAdam(groups, settings.learning_rate)
