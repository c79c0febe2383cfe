"""Missing links, multi-hop answers and node labels from a graph, by name."""

from typing import TYPE_CHECKING

from tercet.errors import InputError, TercetError
from tercet.lazy import lazy_names

if TYPE_CHECKING:
    from tercet import nodes
    from tercet.io.inspection import inspect
    from tercet.io.sources import read_triples
    from tercet.links.predictor import LinkPredictor, load
    from tercet.links.workflow import cross_validate, train
    from tercet.optim.ensemble import ParameterEnsemble
    from tercet.optim.kfac import KFAC
    from tercet.optim.natural_gradient import NaturalGradient
    from tercet.report.writing import write_report

__all__ = [
    "KFAC",
    "InputError",
    "LinkPredictor",
    "NaturalGradient",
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

_HOMES = {
    "KFAC": "tercet.optim.kfac",
    "LinkPredictor": "tercet.links.predictor",
    "NaturalGradient": "tercet.optim.natural_gradient",
    "ParameterEnsemble": "tercet.optim.ensemble",
    "cross_validate": "tercet.links.workflow",
    "inspect": "tercet.io.inspection",
    "load": "tercet.links.predictor",
    "nodes": "tercet.nodes",
    "read_triples": "tercet.io.sources",
    "train": "tercet.links.workflow",
    "write_report": "tercet.report.writing",
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
