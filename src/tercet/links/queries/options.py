"""What a user can choose about answering queries, and about measuring that."""

from dataclasses import dataclass
from typing import Literal

from tercet.options import Options, bounded


@dataclass(frozen=True, kw_only=True)
class BeamOptions(Options):
    method: Literal["default", "paper"] = "default"
    """default: known facts count as certain, and new ones by their chance. paper: the ensemble paper's beam search,
    on the model's scores alone."""
    beam: int | None = bounded(None, at_least=1)
    """The entities per variable from which new facts are predicted. Unset, 10 for the paper's method, and else 32, or
    more on a small graph. Known answers do not depend on it."""


@dataclass(frozen=True, kw_only=True)
class SearchOptions(BeamOptions):
    timeout: float = bounded(30.0, above=0, at_most=1_000_000)
    """The seconds after which a query is stopped."""


@dataclass(frozen=True, kw_only=True)
class QuerySetOptions(BeamOptions):
    shapes: tuple[str, ...] | None = None
    """The shapes of query to rank, such as 2p ip 2in. Unset, all 14."""
    per_shape: int | None = bounded(None, at_least=1, at_most=100_000)
    """The most queries of each shape. Unset, 500 are generated, or all of a folder's are read."""
    seed: int = bounded(0, at_least=0, below=2**63)
    """Fixes which queries are drawn."""
