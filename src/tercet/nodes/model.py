"""What training delivers, and all that is needed to predict on any graph: encoders and a sum of networks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.errors import InputError
from tercet.io.nodes.task import NodeGraph
from tercet.nodes.inputs.blocks import Block, Features, Inputs
from tercet.nodes.inputs.features import Encoder
from tercet.nodes.inputs.identity import Identity
from tercet.nodes.inputs.labels import FOLDS, KnownLabels
from tercet.nodes.inputs.operators import Operators
from tercet.nodes.inputs.positions import placed_positions
from tercet.nodes.inputs.relations import Links, Relations
from tercet.nodes.inputs.structure import Structure
from tercet.nodes.leaks import Leak
from tercet.nodes.network import Network
from tercet.nodes.objectives import Objective
from tercet.nodes.residual import ResidualNetwork

Blend = list[tuple[int, float]]  # (a network's place, the multiple of its output), the leading network first
AnyNetwork = Network | ResidualNetwork


class Blends(NamedTuple):
    own_graph: Blend
    other_graphs: Blend  # reads neither ids nor labels
    features_only: Blend  # a baseline


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """output = Σ multiple · network(inputs)."""

    objective: Objective
    train_rows: np.ndarray  # in the graph trained on
    train_targets: np.ndarray
    directed: bool
    unit_weight: float
    relations: list[str] | None = None
    leaks: list[Leak] = field(default_factory=list)
    encoder: Encoder | None = None
    identity: Identity | None = None
    structure: Structure | None = None
    links: Links | None = None
    positions: np.ndarray | None = None
    networks: list[AnyNetwork] = field(default_factory=list)
    blends: Blends = field(default_factory=lambda: Blends([], [], []))

    def inputs(self, graph: NodeGraph, device: torch.device, *, is_own: bool = False) -> Inputs:
        """`is_own`: the graph is known to be the one trained on, or a part of it."""
        operators = Operators(graph.edges, len(graph.ids), self.unit_weight, device)
        relations = None if self.relations is None else Relations(graph.graph, self.relations, device)
        blocks: dict[Block, Callable[[], Features]] = {}
        if self.encoder is not None:
            blocks["features"] = partial(self.encoder.encode, graph, device)
        if self.structure is not None:
            blocks["structure"] = partial(self.structure.encode, operators)
        if self.links is not None and relations is not None:
            blocks["links"] = partial(self.links.encode, relations)
        labels = None
        if self.identity is not None and (is_own or self.identity.recognises(graph)):
            places = self.identity.places(graph)
            labels = self._known_labels(places, len(self.identity.ids), device)
            blocks["ids"] = partial(self.identity.encode, graph, device)
            blocks["labels"] = partial(labels.spread, None, operators)
            if self.positions is not None:
                blocks["positions"] = partial(placed_positions, self.positions, places, operators)
        elif not self.blends.other_graphs:
            means = "their ids alone" if self.encoder is None else "the labels around them"
            cause = f"the run knows nodes by {means}, and this graph lacks most of the edges that it was trained on"
            raise InputError(cause, graph.path)
        return Inputs({name: cache(build) for name, build in blocks.items()}, operators, relations, labels)

    def blend_for(self, inputs: Inputs) -> Blend:
        return self.blends.own_graph if "ids" in inputs else self.blends.other_graphs

    @torch.no_grad()
    def outputs(self, inputs: Inputs, blend: Blend | None = None) -> np.ndarray:
        """(nodes, classes) logits, or (nodes, 1) standardised values."""
        parts = []
        for place, multiple in blend or self.blend_for(inputs):
            network = self.networks[place].to(inputs.operators.device)
            parts.append(multiple * _without_own_labels(network, network.blocks, inputs))
        return torch.stack(parts).sum(0).cpu().numpy()

    @torch.no_grad()
    def representation(self, inputs: Inputs) -> np.ndarray:
        network = self.networks[self.blend_for(inputs)[0][0]].to(inputs.operators.device)
        return _without_own_labels(network.representation, network.blocks, inputs).cpu().numpy()

    def _known_labels(self, places: np.ndarray, known: int, device: torch.device) -> KnownLabels:
        rows = np.full(known, -1)
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
        return KnownLabels.of(self.objective.as_inputs(self.train_targets), rows[self.train_rows], len(places), device)


def _without_own_labels(function: Callable[[Inputs], Tensor], blocks: tuple[Block, ...], inputs: Inputs) -> Tensor:
    values = function(inputs)
    if "labels" in blocks and (labels := inputs.labels) is not None:
        for fold in range(FOLDS):
            hidden = labels.folds == fold
            values[labels.rows[hidden]] = function(inputs.hiding(hidden))[labels.rows[hidden]]
    return values
