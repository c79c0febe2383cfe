"""A training's state in its run folder, between epochs.

Each process writes a file of its own rows. Only then does the manifest point to the new files and the old ones go, so
a kill at any moment leaves one whole checkpoint. Any number of processes can read it.
"""

from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from tercet.links.embedding.partition import Partition
from tercet.links.embedding.trainer import Trainer
from tercet.links.shards import Shards
from tercet.messages import note
from tercet.runs.checkpoints import Pace, checkpoint_names, commit, is_whole
from tercet.runs.folder import RunFolder


class Checkpoints:
    """One checkpoint for each stage, such as a trial or the refit, that the run has begun."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self._pace = folder, Pace()

    def save_if_due(self, stage: str, trainer: Trainer) -> None:
        # A finished stage is worth keeping sooner, as it spares a resume all of its work.
        is_due = self._pace.is_due() or (trainer.finished and self._pace.is_far_off())
        if trainer.partition.shards.from_leader(is_due):
            with self._pace.writing():
                self._save(stage, trainer)

    def _save(self, stage: str, trainer: Trainer) -> None:
        shards = trainer.partition.shards
        ensemble = trainer.ensemble.state_dict()
        tensors = _tensors(trainer, ensemble.pop("average"))
        files = checkpoint_names(stage, len(trainer.history), shards.count)
        own = {name: tensor for name, tensor in tensors.items() if shards.leads or _is_sharded(name)}
        self.folder.write_arrays(files[shards.rank], {name: tensor.cpu().numpy() for name, tensor in own.items()})
        shards.to_leader()  # which so waits for every file
        if shards.leads:
            commit(self.folder, stage, {"files": files, "history": list(trainer.history), "ensemble": ensemble})

    def restore(self, stage: str, trainer: Trainer) -> None:
        """Put the trainer where this stage's checkpoint stands. Without a whole one, the stage starts again."""
        entry, own = self.folder.manifest.get("checkpoints", {}).get(stage), trainer.partition
        if entry is None:
            return
        members = trainer.ensemble.tensors() if entry["ensemble"]["members"] else {}
        average = {name: torch.zeros_like(tensor) for name, tensor in members.items()}
        targets = _tensors(trainer, average)
        if not own.shards.from_leader(own.shards.leads and self._fits(entry, targets)):
            return
        for rank, file in enumerate(entry["files"]):
            saved = Partition(own.entities, Shards(rank, len(entry["files"])))
            with safe_open(self.folder.path / file, "pt") as part:
                for name, tensor in targets.items():
                    if _is_sharded(name):
                        _copy_rows(part.get_tensor(name), saved, tensor, own)
                    elif rank == 0:
                        tensor.copy_(part.get_tensor(name))
        trainer.ensemble.load_state_dict(entry["ensemble"] | {"average": average})
        trainer.history[:] = entry["history"]

    def _fits(self, entry: dict[str, Any], targets: dict[str, Tensor]) -> bool:
        """Says so if it does not."""
        if not is_whole(self.folder, entry):
            return False
        with self.folder.reading(entry["files"][0]) as path, safe_open(path, "pt") as part:
            widths = {name: tuple(part.get_slice(name).get_shape()[1:]) for name in part.offset_keys()}
        if all(widths.get(name) == tensor.shape[1:] for name, tensor in targets.items()):
            return True
        note(f"{path} is from a version of tercet with other settings, so its stage of the training starts again")
        return False


def _copy_rows(source: Tensor, saved: Partition, target: Tensor, own: Partition) -> None:
    for ids in own.id_blocks():
        in_source, source_rows = saved.at_home(ids)
        wanted, target_rows = own.at_home(ids[in_source])
        target[target_rows] = source[source_rows[wanted]].to(target.device)


def _tensors(trainer: Trainer, average: dict[str, Tensor]) -> dict[str, Tensor]:
    groups = {"model": trainer.model.state_dict(), "kept": trainer.kept, "optimizer": trainer.optimizer.state}
    groups["average"] = average
    return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


def _is_sharded(name: str) -> bool:
    return name.endswith(".entities")
