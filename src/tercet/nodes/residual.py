"""A deep residual network with normalisation, which may read structure, relations and neighbours' labels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from tercet.nodes.inputs.blocks import Block, Inputs
from tercet.nodes.inputs.operators import Operator
from tercet.nodes.network import GraphLayer, dropped

_MEMORISABLE = ("features", "positions", "links")  # the blocks by which a network can tell single nodes apart


@dataclass(frozen=True, kw_only=True)
class ResidualArchitecture:
    widths: dict[Block, int]
    hidden: int
    outputs: int
    depth: int
    operators: tuple[Operator, ...]
    channels: int  # of a graph with relations, which then take the operators' place; else 0


class ResidualNetwork(nn.Module):
    """H = Σ X W over the blocks; then `depth` times H += relu([Z, gathered Z] W), with Z = H normalised by rows."""

    def __init__(self, architecture: ResidualArchitecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.architecture, self.dropout, hidden = architecture, dropout, architecture.hidden
        self.readers = nn.ModuleDict({name: _linear(width, hidden) for name, width in architecture.widths.items()})
        self.layers = nn.ModuleList(
            _linear(2 * hidden, hidden) if architecture.channels else GraphLayer(hidden, hidden, architecture.operators)
            for _ in range(architecture.depth)
        )
        shape = architecture.depth, architecture.channels, hidden
        self.gates = nn.Parameter(torch.zeros(shape)) if all(shape) else None
        self.last = _linear(hidden, architecture.outputs)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(self.architecture.widths)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """On the CPU, so that every device gets the same start."""
        for layer in self.modules():
            if isinstance(layer, GraphLayer):
                bound = layer.weight.shape[1] ** -0.5
                layer.weight.copy_(torch.empty(layer.weight.shape).uniform_(-bound, bound, generator=generator))
        if self.gates is not None:  # random signs keep the relations apart from the first step on
            self.gates.copy_(torch.randn(self.gates.shape, generator=generator).sign())

    def forward(self, inputs: Inputs, generator: torch.Generator | None = None) -> Tensor:
        return self.last(self.representation(inputs, generator), inputs.operators)

    def representation(self, inputs: Inputs, generator: torch.Generator | None = None) -> Tensor:
        graph, rate = inputs.operators, self.dropout if self.training else 0.0
        first, *others = (
            dropped(self.readers[block](inputs[block], graph), rate if block in _MEMORISABLE else 0.0, generator)
            for block in self.blocks
        )
        hidden = sum(others, first)
        for number, layer in enumerate(self.layers):
            values = layer_norm(hidden, hidden.shape[1:])
            if self.gates is not None and inputs.relations is not None:
                values = torch.cat([values, inputs.relations.gather(values, self.gates[number])], dim=1)
            hidden = hidden + dropped(layer(values, graph).relu(), rate, generator)
        return layer_norm(hidden, hidden.shape[1:])


def _linear(inputs: int, outputs: int) -> GraphLayer:
    return GraphLayer(inputs, outputs, ("own",))
