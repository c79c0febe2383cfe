"""From the shares of a triple's tail and head to its one probability."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tercet.links.evidence.source import Features
from tercet.links.scoring.mirror_images import MirrorImages

Meaning = Literal["missing", "forecast", "verified", "even"]

WEIGHTS = ("linear", "bias", "offsets", "hidden", "hidden_bias", "output")
# Held-out facts hide among missing ones, so they cannot tell odds of 20 from 200. However sure a triple looks,
# it is taken to be false this often, which keeps its odds under about 14 where a tenth of the facts are missing.
_DOUBT = 0.008


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """logit = Σ_side linear[side] · x[side] + bias + offsets[relation] + network(x[0], x[1]) + network(x[1], x[0])"""

    meaning: Meaning
    missing: float | None
    features: tuple[str, ...]
    width: int | None = None
    """If the shares are estimated, from how many entities."""
    linear: np.ndarray
    """(2, features)."""
    bias: np.ndarray
    offsets: np.ndarray
    hidden: np.ndarray
    """(2 · features, units)."""
    hidden_bias: np.ndarray
    output: np.ndarray
    mirror_images: MirrorImages = field(default_factory=MirrorImages.none)
    newcomers: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The weights for an entity that has attributes but no facts, if any could be fitted."""

    def logits(self, measured: Features, relations: np.ndarray) -> Tensor:
        sides = torch.from_numpy(np.stack([measured[name] for name in self.features], axis=-1))
        weights = {name: torch.from_numpy(getattr(self, name)).double() for name in WEIGHTS}
        hidden = (torch.cat([sides, sides.flip(0)], -1) @ weights["hidden"]).add_(weights["hidden_bias"]).tanh_()
        by_side = hidden @ weights["output"] + torch.linalg.vecdot(sides, weights["linear"][:, None])
        return by_side.sum(0) + weights["bias"] + weights["offsets"][torch.from_numpy(relations).long()]

    def probability(self, measured: Features, relations: np.ndarray) -> np.ndarray:
        chances = self.logits(measured, relations).sigmoid().numpy()
        if self.missing is None:
            return chances
        return chances / (1 + chances * _DOUBT * (1 - self.missing) / self.missing)

    def with_relations(self, count: int) -> Calibration:
        return replace(self, offsets=np.pad(self.offsets, (0, count - len(self.offsets))))

    def __str__(self) -> str:
        if self.meaning == "missing":
            absent = f"{100 * (self.missing or 0):.3g}% of the true facts are absent at random"
            return f"probability: the chance that a triple which is not in the data is true, if {absent}"
        if self.meaning == "forecast":
            return "probability: the chance that a fact happens within the step after the last known fact"
        false = "like the verified false triples" if self.meaning == "verified" else "made by swapping a head or tail"
        return f"probability: the chance that a triple is true, if drawn from equally many facts and false ones {false}"


def ranks_answers(calibration: Calibration | None) -> bool:
    """Whether answers are listed by probability. The even odds of format version 1 were not made for it."""
    return calibration is not None and calibration.meaning != "even"
