"""A trial: one network under one choice of settings. What it is given, and what it gives."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from tercet.nodes.network import Architecture, Features, Network
from tercet.nodes.objectives import Objective
from tercet.nodes.operators import Operator, Operators
from tercet.nodes.options import Layers, Reads


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What training may see. It holds no test label."""

    nodes: int
    inputs: dict[Reads, Features]
    graph: Operators
    directed: bool
    objective: Objective
    train_rows: Tensor
    train_targets: Tensor
    valid_rows: Tensor
    valid_targets: Tensor

    @property
    def device(self) -> torch.device:
        return self.train_rows.device


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of one network with nothing left open, but `averaging`: None takes the better on validation."""

    recipe: Literal["default", "paper"]
    reads: Reads
    layers: Layers
    depth: int
    hidden: int
    epochs: int
    optimizer: Literal["adam", "sgd"]
    learning_rate: float
    weight_decay: float
    output_decay: float  # of the second layer
    dropout: float
    damping: float | None  # None: no K-FAC
    gamma: float | None
    self_training: float
    averaging: Literal["ensemble", "last"] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """A trained network at its best epoch."""

    settings: Settings
    network: Network
    averaging: str
    epoch: int
    score: float  # the validation loss that epochs and settings are compared by
    scale: float  # the multiple of the outputs that gave it
    valid_output: Tensor
    history: list[dict[str, float]]


def network_for(problem: Problem, settings: Settings) -> Network:
    """With weights of zero."""
    separate: tuple[Operator, ...] = ("own", "incoming", "outgoing") if problem.directed else ("own", "incoming")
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
