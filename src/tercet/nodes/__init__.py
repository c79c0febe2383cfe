"""Node classification and regression with graph networks."""

from typing import TYPE_CHECKING

from tercet.lazy import lazy_names

if TYPE_CHECKING:
    from tercet.io.nodes.sources import read_graph
    from tercet.nodes.predictor import NodePredictor, load
    from tercet.nodes.workflow import train

__all__ = ["NodePredictor", "load", "read_graph", "train"]

_HOMES = {
    "NodePredictor": "tercet.nodes.predictor",
    "load": "tercet.nodes.predictor",
    "read_graph": "tercet.io.nodes.sources",
    "train": "tercet.nodes.workflow",
}
__getattr__ = lazy_names(__name__, _HOMES)
