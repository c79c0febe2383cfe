"""What a network has to beat: the commonest class, the features alone, and label propagation."""

import numpy as np
import torch

from tercet.nodes.inputs.blocks import Inputs
from tercet.nodes.model import Model
from tercet.nodes.objectives import Objective

_STEPS, _DAMPING = 10, 0.8
_DOUBT = 0.02  # the share of a propagated label that goes to the prior


def constant_baseline(objective: Objective, nodes: int) -> dict[str, np.ndarray]:
    return {"mean" if objective.task == "regression" else "commonest class": np.tile(objective.prior, (nodes, 1))}


def learned_baselines(model: Model, inputs: Inputs) -> dict[str, np.ndarray]:
    """Outputs for every node, of those that the model and the graph allow."""
    outputs = {}
    if model.blends.features_only:
        outputs["features only"] = model.outputs(inputs, model.blends.features_only)
    if inputs.labels is not None:
        outputs["label propagation"] = model.objective.from_shares(_propagated_labels(inputs))
    return outputs


def _propagated_labels(inputs: Inputs) -> np.ndarray:
    """As in Zhou et al. 2004, and divided by the mass that arrives."""
    assert inputs.labels is not None
    operator = inputs.operators.get("convolution", both_ways=True)
    spread = start = inputs.labels.placed(None)
    for _ in range(_STEPS):
        spread = torch.add(start, operator @ spread, alpha=_DAMPING)
    return ((1 - _DOUBT) * spread[:, :-1] / spread[:, -1:].clamp_min(1e-30)).cpu().numpy()
