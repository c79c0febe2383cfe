"""A trial: one network under one choice of settings. What it is given, and what it gives."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from tercet.nodes.inputs.blocks import Block, Inputs
from tercet.nodes.inputs.operators import Narrowed, Operator
from tercet.nodes.model import AnyNetwork
from tercet.nodes.network import Architecture, Network
from tercet.nodes.objectives import Objective
from tercet.nodes.options import Layers, Reads
from tercet.nodes.residual import ResidualArchitecture, ResidualNetwork
from tercet.sparse import SparseMatrix


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What training may see. It holds no test label."""

    nodes: int
    inputs: Inputs
    objective: Objective
    train_rows: Tensor
    train_targets: Tensor
    valid_rows: Tensor
    valid_targets: Tensor

    @property
    def device(self) -> torch.device:
        return self.train_rows.device

    def narrowed(self, settings: Settings) -> Problem:
        """Cut down to the labelled nodes and what reaches them, if these settings need no other node's output."""
        is_plain = not (settings.depth or settings.self_training) and settings.gamma is None
        is_gcn = settings.layers == "convolution" and settings.damping is None  # K-FAC needs equal rows in all layers
        if not (is_plain and (is_gcn or settings.layers == "own")):
            return self
        rows = read = torch.cat([self.train_rows, self.valid_rows]).cpu().numpy()
        inputs, values = self.inputs, self.inputs[settings.reads]
        if is_gcn:
            operators = Narrowed.to(inputs.operators, rows)
            inputs, read = replace(inputs, operators=operators), operators.sources
        part = values[read] if isinstance(values, Tensor) else SparseMatrix(values.host[read], self.device)
        train_rows, valid_rows = torch.arange(len(rows), device=self.device).tensor_split([len(self.train_rows)])
        inputs = inputs.replacing(settings.reads, part)
        return replace(self, nodes=len(rows), inputs=inputs, train_rows=train_rows, valid_rows=valid_rows)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of one network with nothing left open, but `averaging`: None takes the better on validation."""

    recipe: Literal["default", "paper"]
    reads: Reads
    neighbour_labels: Literal["shown", "hidden"]
    layers: Layers
    depth: int
    hidden: int
    epochs: int
    optimizer: Literal["adam", "sgd"]
    learning_rate: float
    weight_decay: float
    output_decay: float  # of the second layer
    dropout: float
    natural_gradient: bool  # of a residual network
    damping: float | None  # None: no K-FAC
    gamma: float | None
    self_training: float
    averaging: Literal["ensemble", "last"] | None

    @property
    def ignores_edges(self) -> bool:
        return (self.reads, self.layers, self.depth) == ("features", "own", 0)

    @property
    def is_portable(self) -> bool:
        """Whether it can predict for an unrelated graph."""
        return self.reads != "ids" and self.neighbour_labels == "hidden"


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """A trained network at its best epoch."""

    settings: Settings
    network: AnyNetwork
    averaging: str
    epoch: int
    score: float  # the validation loss that epochs and settings are compared by
    scale: float  # the multiple of the outputs that gave it
    valid_output: Tensor
    history: list[dict[str, float]]


def network_for(problem: Problem, settings: Settings) -> AnyNetwork:
    """With weights of zero."""
    directed = problem.inputs.operators.directed
    separate: tuple[Operator, ...] = ("own", "incoming", "outgoing") if directed else ("own", "incoming")
    if settings.layers == "residual":
        return ResidualNetwork(_residual(problem, settings, separate), settings.dropout).to(problem.device)
    classifies = problem.objective.task == "classification"
    architecture = Architecture(
        reads=settings.reads,
        inputs=int(problem.inputs[settings.reads].shape[1]),
        hidden=settings.hidden,
        outputs=problem.objective.outputs,
        operators=separate if settings.layers == "separate" else (settings.layers,),
        depth=settings.depth,
        propagation="convolution" if classifies else "average",
    )
    return Network(architecture, settings.dropout, settings.dropout if classifies else 0).to(problem.device)


def _residual(problem: Problem, settings: Settings, operators: tuple[Operator, ...]) -> ResidualArchitecture:
    inputs = problem.inputs
    read: dict[Block, bool] = {
        "structure": True,
        "links": "links" in inputs,
        "features": settings.reads == "features",
        "positions": settings.reads == "ids",
        "labels": settings.neighbour_labels == "shown",
    }
    return ResidualArchitecture(
        widths={block: int(inputs[block].shape[1]) for block, is_read in read.items() if is_read},
        hidden=settings.hidden,
        outputs=problem.objective.outputs,
        depth=settings.depth,
        operators=operators,
        channels=0 if inputs.relations is None else inputs.relations.channel_count,
    )
