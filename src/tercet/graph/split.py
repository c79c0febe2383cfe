"""A graph with the facts that are held out of it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tercet.graph.graph import Facts, Graph

PARTS = ("train", "valid", "test")


@dataclass(frozen=True)
class Holdout:
    """How tercet held facts out of the training file itself."""

    by: Literal["seed", "time", "user"]
    parts: tuple[str, ...]
    """Of "valid" and "test"; the user supplied any other."""
    valid_share: float
    """The chance that a fact had of being drawn for validation, before those that training needs were put back."""
    test_share: float = 0.0
    relations: tuple[int, ...] | None = None
    """The only ones drawn from, if there was such a limit."""


@dataclass(frozen=True, eq=False)
class TrainingSplit:
    """All that training, mining, blending and calibration receive. No test fact can be reached from it."""

    graph: Graph
    """With the training facts."""
    valid: Facts = field(default_factory=Facts)
    holdout: Holdout | None = None


@dataclass(frozen=True, eq=False)
class Split:
    graph: Graph
    """With the training facts, and the names of all parts."""
    valid: Facts = field(default_factory=Facts)
    test: Facts = field(default_factory=Facts)
    holdout: Holdout | None = None

    def for_training(self) -> TrainingSplit:
        return TrainingSplit(self.graph, self.valid, self.holdout)

    def part(self, name: str) -> Facts:
        return {"train": self.graph.facts, "valid": self.valid, "test": self.test}[name]

    def triples(self, *parts: str) -> np.ndarray:
        """The triples that these parts state, one part after the other."""
        stated = [self.graph.triples if part == "train" else self.graph.stated_by(self.part(part)) for part in parts]
        return np.concatenate(stated) if len(stated) > 1 else stated[0]
