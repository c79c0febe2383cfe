"""What training delivers, and all that is needed to predict on any graph: an encoder and a sum of networks."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from tercet.io.node_graph import NodeGraph
from tercet.nodes.features import Encoder
from tercet.nodes.network import Architecture, Features, Network
from tercet.nodes.objectives import Classification, Objective, Regression
from tercet.nodes.operators import Operators


@dataclass(frozen=True, kw_only=True)
class Model:
    """output = Σ multiple · network(features, graph). The first network is the leading one."""

    encoder: Encoder
    objective: Objective
    directed: bool
    unit_weight: float
    networks: list[Network]
    multiples: list[float]

    def inputs(self, graph: NodeGraph, device: torch.device) -> tuple[Features, Operators]:
        return self.encoder.encode(graph, device), Operators(graph.edges, len(graph.ids), self.unit_weight, device)

    @torch.no_grad()
    def outputs(self, features: Features, operators: Operators) -> np.ndarray:
        """(nodes, classes) logits, or (nodes, 1) standardised values."""
        members = zip(self.networks, self.multiples, strict=True)
        parts = [multiple * network.to(features.device)(features, operators) for network, multiple in members]
        return torch.stack(parts).sum(0).cpu().numpy()

    @torch.no_grad()
    def representation(self, features: Features, operators: Operators) -> np.ndarray:
        return self.networks[0].to(features.device).representation(features, operators).cpu().numpy()

    def description(self) -> dict[str, Any]:
        """Everything but the weights, as JSON."""
        return {
            "task": self.objective.task,
            "objective": asdict(self.objective),
            "directed": self.directed,
            "unit_weight": self.unit_weight,
            "architectures": [asdict(network.architecture) for network in self.networks],
            "multiples": self.multiples,
            "encoder": asdict(self.encoder),
        }

    def weights(self) -> dict[str, np.ndarray]:
        return {
            f"{number}.{name}": weight.cpu().numpy()
            for number, network in enumerate(self.networks)
            for name, weight in network.state_dict().items()
        }

    @classmethod
    def restore(cls, description: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> "Model":
        """Raises KeyError, TypeError or ValueError if the two do not describe a model."""
        with torch.random.fork_rng(devices=[]):  # building a network draws its initial weights
            networks = [Network(Architecture(**each)).eval() for each in description["architectures"]]
        for number, network in enumerate(networks):
            for name, weight in network.requires_grad_(False).named_parameters():
                if (saved := weights[f"{number}.{name}"]).shape != weight.shape:
                    raise ValueError(f"{number}.{name} has shape {saved.shape}")
                weight.copy_(torch.tensor(saved))
        objective = {"classification": Classification, "regression": Regression}[description["task"]]
        return cls(
            encoder=Encoder(**description["encoder"]),
            objective=objective(**description["objective"]),
            directed=description["directed"],
            unit_weight=description["unit_weight"],
            networks=networks,
            multiples=description["multiples"],
        )
