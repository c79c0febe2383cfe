"""Node classification and regression with graph networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tercet.io.entities.node_sources import read_graph
    from tercet.nodes.predictor import NodePredictor, load
    from tercet.nodes.workflow import train

__all__ = ["NodePredictor", "load", "read_graph", "train"]

# Imported on first use, so that `tercet nodes train --help` starts without PyTorch.
_HOMES = {
    "NodePredictor": "tercet.nodes.predictor",
    "load": "tercet.nodes.predictor",
    "read_graph": "tercet.io.entities.node_sources",
    "train": "tercet.nodes.workflow",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'tercet.nodes' has no attribute {name!r}")
