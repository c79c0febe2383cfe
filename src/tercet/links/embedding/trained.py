"""A trained embedding, and the job that trains one with checkpoints and progress."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tercet.graph.split import TrainingSplit
from tercet.links.embedding.checkpoints import Checkpoints
from tercet.links.embedding.memory import require_memory
from tercet.links.embedding.progress import follow
from tercet.links.embedding.recipes import Settings
from tercet.links.embedding.trainer import Trainer
from tercet.links.models import Model, with_weights
from tercet.links.shards import ALONE, Shards
from tercet.progress import Progress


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
    """`model` is the ensemble and `last` the last iterate. Under torchrun, each process holds its own entities.

    `experience` has the mean of each row's squared gradients so far, which tells an update how settled the row is.
    """

    model: Model
    last: Model
    experience: dict[str, Tensor]
    members: list[Member]

    @staticmethod
    def of(trainer: Trainer) -> Embedding:
        experience = {name: trainer.optimizer.squares(name).mean(-1) for name in trainer.model.state_dict()}
        last = with_weights(trainer.settings.model, trainer.model.state_dict())
        return Embedding(trainer.delivered(), last, experience, [Member(trainer.settings, trainer.history)])

    @staticmethod
    def joined(parts: list[Embedding]) -> Embedding:
        """One wider embedding, whose scores are the mean of the parts'."""
        if len(parts) == 1:
            return parts[0]
        name = parts[0].members[0].settings.model
        model, last = (join_models(name, [getattr(part, which) for part in parts]) for which in ("model", "last"))
        experience = {key: torch.stack([part.experience[key] for part in parts]).mean(0) for key in parts[0].experience}
        return Embedding(model, last, experience, [member for part in parts for member in part.members])

    def collected(self, shards: Shards, entities: int) -> Embedding:
        """With all entities' rows in the first process."""

        def whole(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return tensors | {"entities": shards.collect(tensors["entities"], entities)}

        name = self.members[0].settings.model
        model = with_weights(name, whole(self.model.state_dict()))
        last = model if self.last is self.model else with_weights(name, whole(self.last.state_dict()))
        return Embedding(model, last, whole(self.experience), self.members)


def join_models(name: str, models: list[Model]) -> Model:
    entities = torch.cat([model.entities for model in models], 1)
    relations = torch.cat([model.relations for model in models], 1) / len(models)
    return with_weights(name, {"entities": entities, "relations": relations})


@dataclass(frozen=True)
class Job:
    device: torch.device
    progress: Progress
    shards: Shards = ALONE
    checkpoints: Checkpoints | None = None

    def train(
        self, stage: str, split: TrainingSplit, settings: Settings, prepare: Callable[[Trainer], None] | None = None
    ) -> Embedding:
        """Train to the end, from the stage's checkpoint if it has one. `prepare` may give the trainer another start."""
        require_memory(split.graph, settings, self.device, self.shards.count)
        trainer = Trainer(split, settings, self.device, self.shards)
        if prepare is not None:
            prepare(trainer)
        if self.checkpoints is not None:
            self.checkpoints.restore(stage, trainer)
        with follow(self.progress, stage.replace("_", " "), trainer) as on_step:
            while not trainer.finished:
                trainer.run_epoch(on_step)
                if self.checkpoints is not None:
                    self.checkpoints.save_if_due(stage, trainer)
        return Embedding.of(trainer)
