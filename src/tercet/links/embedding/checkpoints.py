"""A training's state in its run folder, between epochs.

Each process writes a file of its own rows. Only then does the manifest point to the new files and the old ones go, so
a kill at any moment leaves one whole checkpoint. Any number of processes can read it.
"""

import torch
from safetensors import safe_open
from torch import Tensor

from tercet.links.embedding.trainer import Trainer
from tercet.links.shards import Shards
from tercet.runs.checkpoints import Pace, checkpoint_names, commit, is_whole
from tercet.runs.folder import RunFolder


class Checkpoints:
    """One checkpoint for each stage, such as a trial or the refit, that the run has begun."""

    def __init__(self, folder: RunFolder, shards: Shards) -> None:
        self._folder, self._shards = folder, shards
        self._pace = Pace()

    def save_if_due(self, stage: str, trainer: Trainer) -> None:
        # A finished stage is worth keeping sooner, as it spares a resume all of its work.
        if self._shards.from_leader(self._pace.is_due() or (trainer.finished and self._pace.is_far_off())):
            with self._pace.writing():
                self._save(stage, trainer)

    def _save(self, stage: str, trainer: Trainer) -> None:
        shards = self._shards
        ensemble = trainer.ensemble.state_dict()
        tensors = _tensors(trainer, ensemble.pop("average"))
        files = checkpoint_names(stage, len(trainer.history), shards.count)
        own = {name: tensor for name, tensor in tensors.items() if shards.leads or _is_sharded(name)}
        self._folder.write_arrays(files[shards.rank], {name: tensor.cpu().numpy() for name, tensor in own.items()})
        shards.from_leader(None)
        if shards.leads:
            commit(self._folder, stage, {"files": files, "history": list(trainer.history), "ensemble": ensemble})
        shards.from_leader(None)

    def restore(self, stage: str, trainer: Trainer) -> None:
        """Put the trainer where this stage's checkpoint stands. Without a whole one, the stage starts again."""
        entry = self._folder.manifest.get("checkpoints", {}).get(stage)
        if entry is None or not self._shards.from_leader(self._shards.leads and is_whole(self._folder, entry)):
            return
        members = trainer.ensemble.tensors() if entry["ensemble"]["members"] else {}
        average = {name: torch.empty_like(tensor) for name, tensor in members.items()}
        targets = _tensors(trainer, average)
        own = self._shards.own(trainer.entities)
        for rank, file in enumerate(entry["files"]):
            saved = Shards(rank, len(entry["files"])).own(trainer.entities)
            start, stop = max(own.start, saved.start), min(own.stop, saved.stop)
            if start >= stop and rank > 0:
                continue
            with self._folder.reading(file) as path, safe_open(path, "pt") as part:
                for name, tensor in targets.items():
                    if _is_sharded(name) and start < stop:
                        rows = part.get_slice(name)[start - saved.start : stop - saved.start]
                        tensor[start - own.start : stop - own.start] = rows
                    elif not _is_sharded(name) and rank == 0:
                        tensor.copy_(part.get_tensor(name))
        trainer.ensemble.load_state_dict(entry["ensemble"] | {"average": average})
        trainer.history[:] = entry["history"]


def _tensors(trainer: Trainer, average: dict[str, Tensor]) -> dict[str, Tensor]:
    groups = {"model": trainer.model.state_dict(), "kept": trainer.kept, "optimizer": trainer.optimizer.state}
    groups["average"] = average
    return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


def _is_sharded(name: str) -> bool:
    return name.endswith(".entities")
