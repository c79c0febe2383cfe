"""A two-layer graph network whose outputs may then be propagated along the edges."""

import math
from dataclasses import dataclass

import scipy.sparse
import torch
from torch import Tensor, nn

from tercet.nodes.inputs.blocks import Block, Features, Inputs
from tercet.nodes.inputs.operators import Operator, Operators
from tercet.nodes.options import Reads
from tercet.optim.kfac_factor import Rows
from tercet.optim.kfac_layers import aggregated, select_rows


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """All that a saved network needs besides its weights."""

    reads: Reads
    inputs: int
    hidden: int
    outputs: int
    operators: tuple[Operator, ...]  # of both layers
    depth: int
    propagation: Operator


class GraphLayer(nn.Module):
    """Z = [P₁X, …, PₘX, 1] W for operators Pᵢ. With Ã alone it is a GCN layer; with "own" alone, a linear one."""

    def __init__(self, inputs: int, outputs: int, operators: tuple[Operator, ...]) -> None:
        super().__init__()
        self.operators = operators
        # Shaped as Linear's (outputs, inputs), but laid out so that the sparse product reads it without a copy.
        self.weight = nn.Parameter(torch.zeros(len(operators) * inputs, outputs).T)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Features, graph: Operators) -> Tensor:
        """(nodes, inputs) -> (nodes, outputs). Multiplies before it aggregates, so that a sparse X stays sparse."""
        blocks = self.weight.T.chunk(len(self.operators)) if len(self.operators) > 1 else [self.weight.T]
        terms = zip(self.operators, blocks, strict=True)
        total, *others = (x @ block if name == "own" else graph.get(name) @ (x @ block) for name, block in terms)
        for term in (*others, self.bias):
            total.add_(term)
        return total

    def kfac_inputs(self, x: Features, graph: Operators, *, rows: Tensor | None) -> Rows:
        """The given rows of [P₁X, …, PₘX]."""
        values = x.detach() if isinstance(x, Tensor) else x.host
        parts = [
            select_rows(values, rows) if name == "own" else aggregated(select_rows(graph.get(name).host, rows), values)
            for name in self.operators
        ]
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts, dim=1) if isinstance(x, Tensor) else scipy.sparse.hstack(parts, format="csr")


class Network(nn.Module):
    """output = mean over k = 0..depth of Pᵏ Z, where Z = second(relu(first(X))).

    In training, `dropout` hides hidden units, and `node_dropout` whole rows of Z before they are propagated.
    """

    def __init__(self, architecture: Architecture, dropout: float = 0.0, node_dropout: float = 0.0) -> None:
        super().__init__()
        self.architecture, self.dropout, self.node_dropout = architecture, dropout, node_dropout
        self.first = GraphLayer(architecture.inputs, architecture.hidden, architecture.operators)
        self.second = GraphLayer(architecture.hidden, architecture.outputs, architecture.operators)
        self.latest_hidden: Tensor | None = None  # before dropout, so that validation need not compute it again

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.architecture.reads,)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the weights, which are zero until then, on the CPU: every device gets the same start."""
        for layer in (self.first, self.second):
            layer.weight.T.copy_(nn.init.xavier_uniform_(torch.empty(layer.weight.T.shape), generator=generator))

    def forward(self, inputs: Inputs, generator: torch.Generator | None = None) -> Tensor:
        hidden = self._hidden(inputs)
        if self.training:
            self.latest_hidden = hidden.detach()
        return self.from_hidden(hidden, inputs.operators, generator)

    def from_hidden(self, hidden: Tensor, graph: Operators, generator: torch.Generator | None = None) -> Tensor:
        output = self.second(dropped(hidden, self.dropout if self.training else 0.0, generator), graph.onward)
        if self.training and self.node_dropout and self.architecture.depth:
            output = output * _dropout_mask((len(output), 1), self.node_dropout, output, generator)
        return self._propagated(output, graph)

    def representation(self, inputs: Inputs) -> Tensor:
        """(nodes, hidden): the hidden layer, propagated as the outputs are."""
        return self._propagated(self._hidden(inputs), inputs.operators)

    def _hidden(self, inputs: Inputs) -> Tensor:
        return self.first(inputs[self.architecture.reads], inputs.operators).relu_()

    def _propagated(self, start: Tensor, graph: Operators) -> Tensor:
        depth = self.architecture.depth
        if not depth:
            return start
        operator, total = graph.get(self.architecture.propagation, both_ways=True), start
        for _ in range(depth):
            total = (operator @ total).add_(start)
        return total / (depth + 1)


def dropped(values: Tensor, rate: float, generator: torch.Generator | None) -> Tensor:
    return values * _dropout_mask(values.shape, rate, values, generator) if rate else values


def _dropout_mask(shape: tuple[int, ...], rate: float, like: Tensor, generator: torch.Generator | None) -> Tensor:
    """One random byte for each entry. On a CPU, `torch.dropout` spends longer drawing than the layers take."""
    count, cut = math.prod(shape), round(rate * 256)
    words = torch.empty((count + 7) // 8, dtype=torch.int64, device=like.device)
    words.random_(-(2**63), None, generator=generator)
    return words.view(torch.uint8)[:count].view(shape).to(like.dtype).ge_(cut).mul_(256 / (256 - cut))
