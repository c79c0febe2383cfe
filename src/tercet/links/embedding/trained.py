"""A trained embedding."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tercet.links.embedding.recipes import Settings
from tercet.links.models import Model, with_weights


@dataclass(frozen=True)
class Member:
    """One training: how it was set up and how it went."""

    settings: Settings
    history: list[dict[str, Any]]

    def repeated(self) -> Settings:
        """Settings that do the same again without validation facts to steer by."""
        epochs = max((entry["epoch"] for entry in self.history if entry.get("kept")), default=len(self.history))
        n3 = sum(entry["n3"] for entry in self.history[:epochs]) / epochs
        settings = replace(self.settings, epochs=epochs, stops_early=False, n3=n3, steers_n3=False)
        if settings.ensemble != "triggered":
            return settings
        triggers = (entry["epoch"] for entry in self.history if entry["valid_loss"] - entry["loss"] > settings.trigger)
        start = next(triggers, len(self.history) + 1)
        return replace(settings, ensemble="uniform", ensemble_start=max(start, settings.ensemble_start))


@dataclass(eq=False)
class Embedding:
    """`model` is the ensemble and `last` the last iterate.

    `experience` has the mean of each row's squared gradients so far, which tells an update how settled the row is.
    """

    model: Model
    last: Model
    experience: dict[str, Tensor]
    members: list[Member]

    @staticmethod
    def joined(parts: list[Embedding]) -> Embedding:
        """One wider embedding, whose scores are the mean of the parts'."""
        if len(parts) == 1:
            return parts[0]
        name = parts[0].members[0].settings.model
        model, last = (join_models(name, [getattr(part, which) for part in parts]) for which in ("model", "last"))
        experience = {key: torch.stack([part.experience[key] for part in parts]).mean(0) for key in parts[0].experience}
        return Embedding(model, last, experience, [member for part in parts for member in part.members])


def join_models(name: str, models: list[Model]) -> Model:
    entities = torch.cat([model.entities for model in models], 1)
    relations = torch.cat([model.relations for model in models], 1) / len(models)
    return with_weights(name, {"entities": entities, "relations": relations})
