"""Running a training to its end, with checkpoints and progress, in one process or several.

The first process holds the data and runs the program as a lone one would. The others only `serve` its trainings.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Facts
from tercet.graph.split import Split, TrainingSplit
from tercet.links.embedding.checkpoints import Checkpoints
from tercet.links.embedding.course import Course, Start
from tercet.links.embedding.memory import for_training, require_memory
from tercet.links.embedding.progress import follow
from tercet.links.embedding.recipes import Settings
from tercet.links.embedding.trained import Embedding, Member
from tercet.links.embedding.trainer import Trainer
from tercet.links.models import with_weights
from tercet.links.shards import ALONE, Shards
from tercet.progress import Progress
from tercet.runs.folder import RunFolder


@dataclass
class Job:
    device: torch.device
    progress: Progress
    shards: Shards = ALONE
    checkpoints: Checkpoints | None = None

    def train(self, stage: str, split: TrainingSplit, settings: Settings, start: Start | None = None) -> Embedding:
        """From the stage's checkpoint, if it has one."""
        processes = self.processes(settings)
        require_memory(for_training(split.graph, settings, self.device, processes), self.device)
        with self._borrowed(self.shards if processes > 1 else ALONE) as shards:
            folder = self.checkpoints and (self.checkpoints.folder.path, self.checkpoints.folder.manifest)
            shards.from_leader((stage, settings, folder, start is not None))
            trainer = Trainer(Course.of(split, settings, shards), settings, self.device)
            if start is not None:
                trainer.take_over(start)
            return self._finish(stage, trainer)

    def serve(self) -> None:
        """In a process other than the first, until that dismisses it."""
        while (order := self.shards.from_leader()) is not None:
            stage, settings, folder, has_start = order
            self.checkpoints = folder and Checkpoints(RunFolder(*folder))
            trainer = Trainer(Course.received(settings, self.shards), settings, self.device)
            if has_start:
                trainer.take_over(None)
            self._finish(stage, trainer)
            del trainer

    def dismiss(self) -> None:
        """Let the other processes end. Any further training is this one's alone."""
        shards, self.shards = self.shards, ALONE
        shards.from_leader(None)

    def processes(self, settings: Settings) -> int:
        """That share such a training."""
        return self.shards.count if settings.is_sampled and settings.ensemble != "triggered" else 1

    def with_facts_on_disk(self, split: Split) -> Split:
        """So that the first of several processes needs no more memory than the others."""
        facts = split.graph.facts
        columns = (each if each is None else self._mapped([each]) for each in (facts.times, facts.weights))
        return replace(split, graph=split.graph.with_facts(Facts(self._mapped([facts.triples]), *columns)))

    @contextmanager
    def _borrowed(self, shards: Shards) -> Iterator[Shards]:
        """After a failure in the midst of a training, the others are not listening, so they cannot be dismissed."""
        try:
            yield shards
        except BaseException:
            if shards.count > 1:
                self.shards = ALONE
            raise

    def _finish(self, stage: str, trainer: Trainer) -> Embedding:
        """Only the first process's embedding has the entities."""
        if self.checkpoints is not None:
            self.checkpoints.restore(stage, trainer)
        with follow(self.progress, stage.replace("_", " "), trainer) as on_step:
            while not trainer.finished:
                trainer.run_epoch(on_step)
                if self.checkpoints is not None:
                    self.checkpoints.save_if_due(stage, trainer)

        def whole(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            table, partition = tensors["entities"], trainer.partition
            if partition.parts > 1:
                table = torch.from_numpy(self._mapped(partition.gathered(table), table[:0].cpu().numpy()))
            return tensors | {"entities": table.to(self.device)}

        last = trainer.model.state_dict()
        model, iterate = (with_weights(trainer.settings.model, whole(each)) for each in (trainer.delivered(), last))
        experience = whole({name: trainer.optimizer.squares(name).mean(-1) for name in last})
        return Embedding(model, iterate, experience, [Member(trainer.settings, trainer.history)])

    def _mapped(self, blocks: Iterable[np.ndarray], empty: np.ndarray | None = None) -> np.ndarray:
        """The blocks end to end, in a nameless file. It is in the run's folder, as /tmp may be held in memory."""
        with TemporaryFile(dir=self.checkpoints.folder.path if self.checkpoints else None) as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block).data)
            if not file.tell() and empty is not None:
                return empty
            file.flush()
            return np.asarray(np.memmap(file, block.dtype, "c")).reshape(-1, *block.shape[1:])
