"""What the checkpoints of every kind of training share. A stage, such as a trial or the refit, has one at a time."""

from typing import Any

from tercet.errors import DamagedRunError
from tercet.messages import note
from tercet.runs.folder import RunFolder


def checkpoint_names(stage: str, epoch: int, parts: int = 1) -> list[str]:
    return [f"checkpoint-{stage}-epoch-{epoch}-part-{part + 1}-of-{parts}.safetensors" for part in range(parts)]


def commit(folder: RunFolder, stage: str, entry: dict[str, Any]) -> None:
    """Make the entry's `files`, whichever process wrote them, the stage's checkpoint in place of the one before."""
    for name in entry["files"]:
        folder.file(name)
    folder.write_manifest(checkpoints=folder.manifest.get("checkpoints", {}) | {stage: entry})


def is_whole(folder: RunFolder, entry: dict[str, Any]) -> bool:
    """Says so if it is not. Training is seeded, so doing a stage again costs time but changes no result."""
    try:
        for name in entry["files"]:
            folder.verified(name)
    except DamagedRunError as error:
        note(f"{error.path} is missing or damaged, so its stage of the training starts again")
        return False
    return True
