"""The training labels as an input. No node is ever predicted with its own label shown."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tercet.nodes.inputs.operators import Operators

FOLDS = 4  # the training nodes' own predictions come from hiding one of these at a time
_HOPS = 2
_LEAST_MASS = 0.02  # so that one far label does not speak for a whole neighbourhood


@dataclass(frozen=True, eq=False)
class KnownLabels:
    nodes: int
    rows: Tensor
    values: Tensor  # (rows, outputs + 1): centred labels, and a 1 that says that there is one
    folds: Tensor

    @classmethod
    def of(cls, centred: np.ndarray, places: np.ndarray, nodes: int, device: torch.device) -> KnownLabels:
        """`places` has the node of each training label, or −1 if this graph lacks it."""
        present = np.flatnonzero(places >= 0)
        values = np.column_stack([centred[present], np.ones(len(present))]).astype(np.float32)
        folds = np.random.default_rng(0).permutation(len(places))[present] % FOLDS
        return cls(nodes, *(torch.as_tensor(array, device=device) for array in (places[present], values, folds)))

    def placed(self, hidden: Tensor | None) -> Tensor:
        """(nodes, outputs + 1), with zeros where no label is shown."""
        shown = slice(None) if hidden is None else ~hidden
        return self.values.new_zeros(self.nodes, self.values.shape[1]).index_copy_(
            0, self.rows[shown], self.values[shown]
        )

    def spread(self, hidden: Tensor | None, operators: Operators) -> Tensor:
        """Each node's own label, and the mean of those one and two steps away."""
        operator, parts = operators.get("incoming", both_ways=True), [reached := self.placed(hidden)]
        for _ in range(_HOPS):
            reached = operator @ reached
            parts.append(reached[:, :-1] / (reached[:, -1:] + _LEAST_MASS))
        return torch.cat(parts, dim=1)
