"""A node training's state in its run folder: each finished network, and the current one between epochs."""

from dataclasses import asdict

from tercet.nodes.training import Training
from tercet.runs.checkpoints import Pace, checkpoint_names, commit, is_whole
from tercet.runs.folder import RunFolder
from tercet.runs.states import pack, unpack


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._pace = folder, Pace()

    def save_if_due(self, stage: str, training: Training) -> None:
        if not (training.finished or self._pace.is_due()):
            return
        with self._pace.writing():
            files = checkpoint_names(stage, training.passes)
            self._folder.write_arrays(files[0], pack(training.state()))
            commit(self._folder, stage, {"files": files, "settings": asdict(training.settings)})

    def restore(self, stage: str, training: Training) -> None:
        """Put the training where this stage's checkpoint stands. Without a whole one, the stage starts again."""
        entry = self._folder.manifest.get("checkpoints", {}).get(stage)
        # The search may take another turn if an earlier stage was done again on another device.
        if entry is not None and entry["settings"] == asdict(training.settings) and is_whole(self._folder, entry):
            training.restore(unpack(self._folder.read_arrays(entry["files"][0]), training.device))
