"""What the checkpoints of every kind of training share. A stage, such as a trial or the refit, has one at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from tercet.errors import DamagedRunError, InputError
from tercet.messages import note
from tercet.options import Options
from tercet.runs.folder import RunFolder

_WAIT_PER_WRITE, _LEAST_WAIT = 40, 1.0  # keeps writing to a fortieth of the time


class Pace:
    """When the next checkpoint is due. The first is due at once."""

    def __init__(self) -> None:
        self._due = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def is_far_off(self) -> bool:
        return self._due - time.monotonic() > _LEAST_WAIT

    @contextmanager
    def writing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._due = now + max(_LEAST_WAIT, _WAIT_PER_WRITE * (now - started))


def begin(folder: RunFolder, options: dict[str, Any], fingerprint: str) -> None:
    """Record what a new training starts from, or hold a resumed one to it."""
    if "data" not in folder.manifest:
        folder.write_manifest(options=options, data=fingerprint)
    elif folder.manifest["data"] != fingerprint:
        raise InputError("the run was started on other facts, so it cannot resume with these", folder.path)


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


def resumed_options[OptionsT: Options](given: OptionsT, folder: RunFolder) -> OptionsT:
    """The options that the run began with. Any that are given again must agree, except where it runs."""
    if "options" not in folder.manifest:
        raise InputError("this run was saved or updated, not trained here, so there is nothing to resume", folder.path)
    names = {option.name for option in fields(given)}
    stored = {name: value for name, value in folder.manifest["options"].items() if name in names}
    if "device" in names:
        stored["device"] = vars(given)["device"]
    saved = type(given)(**stored)
    for name, value in given.stated().items():
        if value != (began := getattr(saved, name)):
            cause = f"the run began with {name} {'unset' if began is None else began}, so it cannot resume with {value}"
            raise InputError(cause, folder.path)
    return type(given)(**stored | given.stated())  # equal to `saved`, which has only the name of a DataFrame


@contextmanager
def resumable() -> Iterator[None]:
    """Around a training that keeps checkpoints: an interruption then says how to go on."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("the same command with --resume continues from the last checkpoint")
        raise
