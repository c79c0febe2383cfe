"""All that the networks may read of one graph, in blocks that are built on first use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from torch import Tensor

from tercet.nodes.inputs.labels import KnownLabels
from tercet.nodes.inputs.operators import Operators
from tercet.nodes.inputs.relations import Relations
from tercet.sparse import SparseMatrix

type Features = Tensor | SparseMatrix
Block = Literal["features", "ids", "structure", "links", "positions", "labels"]


class Described(NamedTuple):
    """A feature of one node in the user's words, and its columns in the block."""

    name: str
    value: str
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Inputs:
    blocks: Mapping[Block, Callable[[], Features]]  # each keeps what it has built
    operators: Operators
    relations: Relations | None = None
    labels: KnownLabels | None = None

    def __getitem__(self, block: Block) -> Features:
        return self.blocks[block]()

    def __contains__(self, block: Block) -> bool:
        return block in self.blocks

    def replacing(self, block: Block, values: Features) -> Inputs:
        return replace(self, blocks={**self.blocks, block: lambda: values})

    def hiding(self, hidden: Tensor) -> Inputs:
        """Without some of the known labels, given as a mask over them."""
        assert self.labels is not None
        return self.replacing("labels", self.labels.spread(hidden, self.operators))
