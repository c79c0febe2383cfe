"""Adam on a few small tensors with Gaussian priors, ending at a weighted mean of its steps."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tercet.links.embedding.optimizer import RowOptimizer


class Descent:
    """It changes the `weights` in place. `pulls` has the precision of each one's prior."""

    def __init__(self, weights: Mapping[str, Tensor], pulls: Mapping[str, float], rate: float, batch: int) -> None:
        self._weights, self._vector = weights, parameters_to_vector(weights.values())
        vector_to_parameters(self._vector, weights.values())  # they are now views of it, so a step is one update
        self._pulls = parameters_to_vector(torch.full_like(weight, pulls[name]) for name, weight in weights.items())
        self._optimizer = RowOptimizer({"all": self._vector}, "adam", rate, batch)
        self._mean, self._steps, self._counted = self._vector.clone(), 0, 0

    def step(self, gradients: Mapping[str, Tensor], *, data_share: float = 1.0, counted: int) -> None:
        """For gradients of a loss summed over that share of the data. The mean counts the result so many times."""
        gradient = torch.cat([gradients[name].flatten() for name in self._weights])
        self._optimizer.step("all", gradient.addcmul_(self._pulls, self._vector, value=data_share), self._steps)
        self._steps, self._counted = self._steps + 1, self._counted + counted
        if counted:
            self._mean.lerp_(self._vector, counted / self._counted)

    def finish(self) -> None:
        self._vector.copy_(self._mean)
        for weight in self._weights.values():
            weight.data = weight.clone()  # tensors that share memory cannot be saved
