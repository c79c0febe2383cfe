"""What training delivers, and all that is needed to predict on any graph: encoders and a sum of networks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tercet.errors import InputError
from tercet.io.nodes.task import NodeGraph
from tercet.nodes.features import Encoder
from tercet.nodes.identity import Identity
from tercet.nodes.network import Features, Network
from tercet.nodes.objectives import Objective
from tercet.nodes.operators import Operators
from tercet.nodes.options import Reads

Blend = list[tuple[int, float]]  # (a network's place, the multiple of its output), the leading network first


class Inputs(NamedTuple):
    by_kind: dict[Reads, Features]
    operators: Operators


@dataclass(frozen=True, kw_only=True)
class Model:
    """output = Σ multiple · network(inputs, graph). An unrelated graph gets `portable_blend`, which reads no ids."""

    encoder: Encoder | None
    identity: Identity | None
    objective: Objective
    directed: bool
    unit_weight: float
    networks: list[Network]
    blend: Blend
    portable_blend: Blend

    def inputs(self, graph: NodeGraph, device: torch.device) -> Inputs:
        by_kind: dict[Reads, Features] = {}
        if self.encoder is not None:
            by_kind["features"] = self.encoder.encode(graph, device)
        if self.identity is not None and self.identity.recognises(graph):
            by_kind["ids"] = self.identity.encode(graph, device)
        if not by_kind:
            cause = (
                "the run knows nodes by their ids alone, and this graph does not have the edges that it was trained on"
            )
            raise InputError(cause, graph.path)
        return Inputs(by_kind, Operators(graph.edges, len(graph.ids), self.unit_weight, device))

    @torch.no_grad()
    def outputs(self, inputs: Inputs) -> np.ndarray:
        """(nodes, classes) logits, or (nodes, 1) standardised values."""
        parts = [multiple * network(x, inputs.operators) for network, x, multiple in self._members(inputs)]
        return torch.stack(parts).sum(0).cpu().numpy()

    @torch.no_grad()
    def representation(self, inputs: Inputs) -> np.ndarray:
        network, x, _ = self._members(inputs)[0]
        return network.representation(x, inputs.operators).cpu().numpy()

    def _members(self, inputs: Inputs) -> list[tuple[Network, Features, float]]:
        members = []
        for place, multiple in self.blend if "ids" in inputs.by_kind else self.portable_blend:
            x = inputs.by_kind[self.networks[place].architecture.reads]
            members.append((self.networks[place].to(x.device), x, multiple))
        return members
