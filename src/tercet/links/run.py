"""Everything that a training leaves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tercet.graph.forecasts import before
from tercet.graph.graph import Graph
from tercet.graph.holdouts import pooled
from tercet.graph.split import Split
from tercet.links.embedding.trained import Embedding
from tercet.links.evidence.source import Source
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.scorer import Scorer


@dataclass(frozen=True)
class Refit:
    """An embedding that has learned these held-out parts too, and a blend if one was fitted on them."""

    parts: tuple[str, ...]
    embedding: Embedding
    blend: Blend | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    """`embedding` never saw the split's holdouts, so it gives every figure. A `refit` gives the answers.

    `record` holds JSON values: the options, what was read, and what was measured and chosen.
    """

    split: Split
    embedding: Embedding
    refit: Refit | None = None
    sources: tuple[Source, ...] = ()
    blend: Blend | None = None
    calibration: Calibration | None = None
    measured_calibration: Calibration | None = None
    record: dict[str, Any]

    @cached_property
    def graph(self) -> Graph:
        """With the facts that the delivered model knows."""
        return self.split.graph if self.refit is None else pooled(self.split, self.refit.parts)

    def before(self, time: float) -> Run:
        """As it would be without the facts of that time and later, none of which it may have been fitted on."""
        return replace(self, split=replace(self.split, graph=before(self.split.graph, time)))

    @property
    def delivered(self) -> Embedding:
        return self.embedding if self.refit is None else self.refit.embedding

    @cached_property
    def scorer(self) -> Scorer:
        """The delivered model's."""
        if self.refit is None:
            return self.measured_scorer
        return Scorer(self.graph, self.refit.embedding.model, self.sources, self.refit.blend or self.blend)

    @cached_property
    def measured_scorer(self) -> Scorer:
        return Scorer(self.split.graph, self.embedding.model, self.sources, self.blend)
