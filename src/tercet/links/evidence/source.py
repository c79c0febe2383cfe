"""What a source of evidence is: it fits itself on known facts, and gives named features for candidate answers.

A new source is one file with a subclass of `Source`, and a line in `catalogue.py`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tercet.graph.graph import Graph
from tercet.graph.index import FactIndex
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions

Features = dict[str, np.ndarray]


class Questions(NamedTuple):
    """A block of (head, directed relation), sorted by relation. Question q and entity e make cell q · entities + e."""

    heads: np.ndarray
    relations: np.ndarray


@dataclass(frozen=True)
class Cells:
    """Candidate answers to a block of questions, grouped by question."""

    ids: np.ndarray
    questions: np.ndarray
    entities: np.ndarray
    known: np.ndarray
    """Whether each is a known fact. Its features must then be those that it would have if it were new."""


class Findings:
    """What a source found for one block of questions. None of it depends on a held-out answer."""

    cells: np.ndarray
    """Sorted and distinct: the candidates that it proposes, which are all whose features are not `background`."""
    chances: np.ndarray | None = None
    """A rough chance for each of them, if the source vouches for them. The blend's network scores just those."""

    def features(self, cells: Cells) -> Features:
        """One value for each cell, by name."""
        raise NotImplementedError

    def background(self, relation: int, entities: np.ndarray | slice) -> Features:
        """The linear features of entities that no source proposes. One that is left out is 0."""
        return {}


class Source:
    """Holds what it has learned but no facts, so that it serves any graph over the same relations."""

    name: ClassVar[str]
    linear: ClassVar[tuple[str, ...]] = ()
    """The features that the blend weighs by relation."""
    network: ClassVar[dict[str, float]] = {}
    """The features that the blend's network reads, each with the factor that brings it to about unit size."""

    @classmethod
    def fit(cls, graph: Graph, known: FactIndex, options: TrainOptions) -> Self:
        return cls()

    def examine(self, known: FactIndex, questions: Questions) -> Findings:
        raise NotImplementedError

    def reasons(self, known: FactIndex, lookup: Lookup, triple: list[int], top: int) -> list[dict[str, Any]]:
        """Rows for `explain`, the strongest first, in the user's names."""
        return []

    def arrays(self) -> dict[str, np.ndarray]:
        """What a run saves."""
        return {}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], relations: int) -> Self:
        return cls()
