"""Missing links, multi-hop answers and node labels from a graph, by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tercet.errors import InputError, TercetError

if TYPE_CHECKING:
    from tercet import nodes
    from tercet.io.facts.triples import read_triples
    from tercet.io.inspection import inspect
    from tercet.links.predictor import LinkPredictor, load
    from tercet.links.workflow import cross_validate, train
    from tercet.optim.ensemble import ParameterEnsemble
    from tercet.optim.kfac import KFAC
    from tercet.report.writing import write_report

__all__ = [
    "KFAC",
    "InputError",
    "LinkPredictor",
    "ParameterEnsemble",
    "TercetError",
    "cross_validate",
    "inspect",
    "load",
    "nodes",
    "read_triples",
    "train",
    "write_report",
]

# Imported on first use, so that `tercet --help` and the readers start without PyTorch.
_HOMES = {
    "KFAC": "tercet.optim.kfac",
    "LinkPredictor": "tercet.links.predictor",
    "ParameterEnsemble": "tercet.optim.ensemble",
    "cross_validate": "tercet.links.workflow",
    "inspect": "tercet.io.inspection",
    "load": "tercet.links.predictor",
    "read_triples": "tercet.io.facts.triples",
    "train": "tercet.links.workflow",
    "write_report": "tercet.report.writing",
}


def __getattr__(name: str) -> Any:
    if name == "nodes":
        return import_module("tercet.nodes")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'tercet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
