"""Adam on the weights of a `Calibration`. The networks' gradient is spelt out; autograd handles just the loss."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.links.evidence.source import Features
from tercet.links.scoring.descent import Descent

_NETWORKS, _HIDDEN = 3, 12
_STEPS, _RATE = 140, 0.05
_AVERAGED_STEPS = 40  # at that rate the loss has spikes, and a last step that met one would shift every probability
_LEAST_SCALE = 0.2  # or a feature that hardly differs between folds, such as the mean degree, would be magnified
_PULLS, _NETWORK_PULL = {"linear": 2.0, "bias": 0.1, "offsets": 10.0}, 4.0  # precisions of the Gaussian priors


def fit_weights(
    measured: Features,
    relations: np.ndarray,
    relation_count: int,
    start: Mapping[str, float],
    loss: Callable[[Tensor], Tensor],
) -> dict[str, Any]:
    """The mean of a few small models, each of which minimises `loss`, a sum over its logits.

    `start` names the features, each with the linear weight that it has on either side until the data says otherwise.
    """
    raw = np.stack([measured[name] for name in start], axis=-1)
    centre, scale = raw.mean((0, 1)), np.maximum(raw.std((0, 1)), _LEAST_SCALE)
    prior = np.array(list(start.values()))
    sides, base = (
        torch.from_numpy(values.astype(np.float32)) for values in ((raw - centre) / scale, raw.sum(0) @ prior)
    )
    fitted = _descend(sides, torch.from_numpy(relations).long(), relation_count, lambda logits: loss(base + logits))

    # The standardisation goes into the weights, and the networks side by side make one.
    linear = fitted["linear"].mean(0) / scale
    first = np.concatenate(fitted["hidden"], axis=1) / np.tile(scale, 2)[:, None]
    return {
        "linear": np.tile(linear + prior, (2, 1)),
        "bias": fitted["bias"].mean(0) - 2 * linear @ centre,
        "offsets": fitted["offsets"].mean(0),
        "hidden": first,
        "hidden_bias": fitted["hidden_bias"].ravel() - np.tile(centre, 2) @ first,
        "output": fitted["output"].ravel() / _NETWORKS,
    }


def _descend(
    sides: Tensor, relations: Tensor, relation_count: int, loss: Callable[[Tensor], Tensor]
) -> dict[str, np.ndarray]:
    """Each model's weights, averaged over the last steps, for sides of shape (2, n, features)."""
    generator, width = torch.Generator().manual_seed(0), sides.shape[2]
    hidden = torch.randn(_NETWORKS, 2 * width, _HIDDEN, generator=generator, dtype=torch.float32) / (2 * width) ** 0.5
    shapes = {"linear": width, "bias": 1, "offsets": relation_count, "hidden_bias": _HIDDEN, "output": _HIDDEN}
    named = {"hidden": hidden} | {name: hidden.new_zeros(_NETWORKS, size) for name, size in shapes.items()}
    descent = Descent(named, {name: _PULLS.get(name, _NETWORK_PULL) for name in named}, _RATE, 1)
    both_orders, summed = torch.cat([sides, sides.flip(0)], -1).flatten(0, 1).T.contiguous(), sides.sum(0)
    for step in range(_STEPS):
        descent.step(_gradients(named, both_orders, summed, relations, loss), counted=step >= _STEPS - _AVERAGED_STEPS)
    descent.finish()
    return {name: weight.double().numpy() for name, weight in named.items()}


def _gradients(
    weights: Mapping[str, Tensor],
    both_orders: Tensor,
    summed: Tensor,
    relations: Tensor,
    loss: Callable[[Tensor], Tensor],
) -> dict[str, Tensor]:
    """For the two sides' features in `both_orders`, (2 · features, 2 · n), and `summed`, (n, features)."""
    output = weights["output"][:, None]
    hidden = torch.addmm(weights["hidden_bias"].view(-1, 1), weights["hidden"].mT.flatten(0, 1), both_orders)
    hidden = hidden.mul_(2).sigmoid_().mul_(2).sub_(1).view(_NETWORKS, _HIDDEN, -1)  # tanh, whose own kernel is slower
    logits = (output @ hidden).view(_NETWORKS, 2, -1).sum(1).addmm_(weights["linear"], summed.T)
    logits += weights["offsets"].index_select(1, relations) + weights["bias"]
    (by_logit,) = torch.autograd.grad(loss(logits.requires_grad_()), logits)

    by_order = by_logit.repeat(1, 2)[:, None]
    by_output = by_order @ hidden.mT
    slopes = torch.addcmul(by_order, by_order, hidden.square_(), value=-1, out=hidden)  # tanh′ = 1 − tanh²
    return {
        "hidden": (slopes @ both_orders.T).mT * output,
        "linear": by_logit @ summed,
        "bias": by_logit.sum(1),
        "offsets": torch.zeros_like(weights["offsets"]).index_add_(1, relations, by_logit),
        "hidden_bias": slopes.sum(2) * weights["output"],
        "output": by_output,
    }
