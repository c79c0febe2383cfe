"""The citation graphs."""

from pathlib import Path
from typing import Any

import tercet

CITATION_GRAPHS = ("cora", "citeseer", "pubmed")


def read_citation_graph(data: Path | None, name: str) -> Any:
    """From DATA/NAME.npz, or by name."""
    return tercet.nodes.read_graph(name if data is None else data / f"{name}.npz")
