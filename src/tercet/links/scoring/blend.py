"""The delivered score, as one function of named features:

score(h, r, t) = weights[r] · linear features + network(network features, r), where a source vouches for t
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tercet.links.evidence.embedding_evidence import SCORE
from tercet.links.evidence.source import Features, Source

_HIDDEN = 32


class Inputs(NamedTuple):
    linear: Tensor
    """(..., cells, linear features)."""
    network: Tensor
    """(..., cells, network features)."""
    vouched: Tensor
    """(..., cells)."""


class Blend(nn.Module):
    """Each relation's own numbers are held near zero, so a rare relation goes by the shared ones.

    It starts as the embedding's score alone, if it reads that.
    """

    def __init__(self, linear: Sequence[str], network: Mapping[str, float], directed_relations: int) -> None:
        super().__init__()
        self.linear_features, self.network_features = list(linear), dict(network)
        start = torch.randn(len(network), _HIDDEN, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        self.linear = nn.Parameter(start.new_tensor([name == SCORE for name in linear]))
        self.hidden = nn.Parameter(start / len(network) ** 0.5)
        self.hidden_bias = nn.Parameter(start.new_zeros(_HIDDEN))
        self.output = nn.Parameter(start.new_zeros(_HIDDEN))
        self.own_linear = nn.Parameter(start.new_zeros(directed_relations, len(linear)))
        self.own_hidden_bias = nn.Parameter(start.new_zeros(directed_relations, _HIDDEN))
        self.own_output = nn.Parameter(start.new_zeros(directed_relations, _HIDDEN))

    @staticmethod
    def of(sources: Iterable[Source], directed_relations: int) -> Blend:
        sources = list(sources)
        linear = [name for source in sources for name in source.linear]
        network = {name: scale for source in sources for name, scale in source.network.items()}
        return Blend(linear, network, directed_relations)

    @property
    def reads_embedding(self) -> bool:
        return SCORE in self.linear_features

    def forward(self, inputs: Inputs, relations: Tensor | int) -> Tensor:
        """For relations of shape (...), the scores (..., cells)."""
        hidden_bias = (self.hidden_bias + self.own_hidden_bias[relations]).unsqueeze(-2)
        hidden = (inputs.network @ self.hidden).add_(hidden_bias).relu_()
        bonus = _weighted(hidden, self.output + self.own_output[relations])
        return _weighted(inputs.linear, self.weights(relations)) + inputs.vouched * bonus

    def weights(self, relations: Tensor | int) -> Tensor:
        """(..., linear features). Where no source vouches, these alone give the score."""
        return self.linear + self.own_linear[relations]

    def weights_by_name(self, relation: int) -> dict[str, np.float32]:
        return dict(zip(self.linear_features, self.weights(relation).detach().numpy(), strict=True))

    def inputs(self, features: Features, vouched: np.ndarray) -> Inputs:
        linear = np.stack([features[name] for name in self.linear_features], dtype=np.float32)
        network = np.empty((len(self.network_features), len(vouched)), np.float32)
        for row, (name, scale) in zip(network, self.network_features.items(), strict=True):
            np.multiply(features[name], scale, out=row)
        return Inputs(torch.from_numpy(linear).T, torch.from_numpy(network).T, torch.from_numpy(vouched))

    def with_relations(self, directed_relations: int) -> Blend:
        """A copy in which further relations go by the shared numbers."""
        wider = Blend(self.linear_features, self.network_features, directed_relations).requires_grad_(False)
        for weight, old in zip(wider.parameters(), self.parameters(), strict=True):
            weight[: len(old)] = old
        return wider


def _weighted(features: Tensor, weights: Tensor) -> Tensor:
    """(..., cells, n), (..., n) -> (..., cells). A batch of products so small is slower than elementwise work."""
    return features @ weights if weights.dim() == 1 else (features * weights.unsqueeze(-2)).sum(-1)
