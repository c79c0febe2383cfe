"""Run folders: safetensors and plain text under a versioned manifest, which has the checksum of every file."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from tercet.errors import DamagedRunError, InputError, TercetError, is_lack_of_memory
from tercet.io.writing.files import SCRATCH_SUFFIX, atomic_path
from tercet.paths import PathLike, user_path
from tercet.runs.checksums import Stamp, difference, in_background, stamp_of_bytes, stamp_of_file
from tercet.runs.locks import LOCK, refuse_if_in_use, sole_use

if TYPE_CHECKING:
    from tercet.runs.tensors import MappedTensors

FORMAT_VERSION = 2
MANIFEST = "run.json"
_CHECKPOINT = re.compile(r"checkpoint-\w+-epoch-\d+-part-\d+-of-\d+\.safetensors")


class LaterFormatError(InputError):
    """A run that a newer tercet wrote."""


class RunFolder:
    """A folder whose `run.json` names its kind and format, and says `complete` only once every file is in place.

    No reading method gives anything from a file that differs from its entry in the manifest.
    """

    def __init__(self, path: PathLike, manifest: dict[str, Any]) -> None:
        self.path = user_path(path)
        self.manifest = manifest
        self.written: set[str] = set()
        self.migrated: dict[str, Any] = {}  # for an older run: files as today's version has them, by name
        self._unrecorded: set[str] = set()
        self._verified: set[str] = set()
        self._stamps_ahead: dict[str, Future[Stamp] | None] = {}

    @property
    def version(self) -> int:
        return self.manifest["version"]

    def file(self, name: str) -> Path:
        """Where to write a file of the run. The next manifest records it."""
        self.written.add(name)
        self._unrecorded.add(name)
        return self.path / name

    def write_json(self, name: str, value: Any) -> None:
        _write_json(self.file(name), value)

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with atomic_path(self.file(name)) as scratch:
            try:
                save_file({key: np.require(array, requirements="C") for key, array in arrays.items()}, scratch)
            except SafetensorError as error:  # such as a full disk
                raise OSError(str(error)) from error

    def write_manifest(self, **entries: Any) -> None:
        """Add entries to the manifest, and record the files written since the last call.

        `checkpoints` maps each stage to an entry that lists its `files`. Those no longer listed are then deleted.
        `complete=True` is a run's last write: it drops the checkpoints, and the other files never change again.
        """
        manifest = self.manifest | entries
        if manifest["complete"]:
            manifest["checkpoints"] = {}
        current = {name for entry in manifest.get("checkpoints", {}).values() for name in entry["files"]}

        def is_stale(name: str) -> bool:
            return bool(_CHECKPOINT.fullmatch(name)) and name not in current

        files = manifest.get("files", {}) | {name: stamp_of_file(self.path / name) for name in self._unrecorded}
        manifest["files"] = {name: files[name] for name in sorted(files) if not is_stale(name)}
        self.written.add(MANIFEST)
        _write_json(self.path / MANIFEST, manifest | {"xxh3": _checksum(manifest)})
        self.manifest = manifest
        self._unrecorded.clear()
        for path in self.path.iterdir():
            if is_stale(path.name):
                with suppress(OSError):  # Windows keeps a file that another program has open
                    path.unlink()

    def has(self, name: str) -> bool:
        """Whether the run was written with this file."""
        return name in self.migrated or name in self.manifest.get("files", ())

    def read_json(self, name: str) -> Any:
        if name in self.migrated:
            return self.migrated[name]
        with self._explaining(name):
            content = (self.path / name).read_bytes().removeprefix(codecs.BOM_UTF8)
            if b"\r" in content:  # git on Windows changes line ends, which does JSON no harm
                content = content.replace(b"\r\n", b"\n")
            if name != MANIFEST and self.version > 1:
                self._compare(name, stamp_of_bytes(content))
            return json.loads(content.decode())

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        if name in self.migrated:
            return self.migrated[name]
        with self.reading(name) as path:
            return load_file(path)

    def map_tensors(self, name: str, *, ahead: bool = False) -> MappedTensors:
        """The file is checked when its tensors are first asked for or, with `ahead`, from now on in another thread."""
        import torch

        from tercet.runs.tensors import MappedTensors

        if name in self.migrated:
            return MappedTensors({key: torch.as_tensor(each) for key, each in self.migrated[name].items()}, self.path)
        with self._explaining(name):
            expected = self.manifest["files"][name] if self.version > 1 else None
            return MappedTensors.open(self.path / name, expected, ahead)

    def verify_ahead(self, *names: str) -> None:
        """For `read_arrays`: hash large files in other threads while this one reads the others."""
        if self.version > 1:
            self._stamps_ahead |= {name: in_background(partial(stamp_of_file, self.path / name)) for name in names}

    def verified(self, name: str) -> Path:
        """The path of a file that is as it was written. Version 1 has no checksums to tell."""
        if self.version > 1 and name not in self._verified:
            with self._explaining(name):
                ahead = self._stamps_ahead.pop(name, None)
                self._compare(name, ahead.result() if ahead else stamp_of_file(self.path / name))
        return self.path / name

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """The verified path of a file. A ValueError or LookupError in the block says that its content is wrong."""
        with self._explaining(name):
            yield self.path / name if name.endswith(".json") else self.verified(name)  # `read_json` verifies JSON

    def _compare(self, name: str, found: Stamp) -> None:
        if how := difference(found, self.manifest["files"][name]):
            raise DamagedRunError(how, self.path / name)
        self._verified.add(name)

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        """Tells damage from faults of the machine. PyTorch reports a device's as RuntimeError, which passes."""
        path = self.path / name
        try:
            yield
        except TercetError:
            raise
        except FileNotFoundError as error:
            raise DamagedRunError("it is not there", path) from error
        except (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
            if is_lack_of_memory(error):
                raise MemoryError(f"too little memory to open {path}") from error
            if isinstance(error, RuntimeError):
                raise
            if isinstance(error, OSError):
                raise TercetError(f"cannot read {path}: {error.strerror or error}") from error
            raise DamagedRunError(f"it lacks {error}" if isinstance(error, KeyError) else str(error), path) from error


def open_run(path: PathLike, kind: str | None = None, *, unfinished: bool = False) -> RunFolder:
    """An existing run, of the given kind ("links" or "nodes") if one is named."""
    folder = RunFolder(path, {})
    if not (folder.path / MANIFEST).is_file():
        cause = f"not a run folder: it has no {MANIFEST}" if folder.path.exists() else "no such run folder"
        raise InputError(cause, path)
    manifest = folder.read_json(MANIFEST)
    if not isinstance(manifest, dict) or manifest.get("format") != "tercet":
        raise InputError(f"not a run folder: tercet did not write its {MANIFEST}", path)
    if manifest.get("version") not in range(1, FORMAT_VERSION + 1):
        cause = f"the run has format version {manifest.get('version')}, and this tercet reads up to {FORMAT_VERSION}"
        raise LaterFormatError(f"{cause}: upgrade tercet", path)
    checksum = manifest.pop("xxh3", None)
    if (checksum or manifest["version"] > 1) and checksum != _checksum(manifest):
        raise DamagedRunError("it does not match its own checksum", folder.path / MANIFEST)
    if kind is not None and manifest.get("kind") != kind:
        raise InputError(f"this run predicts {manifest.get('kind')}, and the command is for {kind}", path)
    if not (unfinished or manifest.get("complete")):
        refuse_if_in_use(folder.path)
        raise InputError(f"this run is unfinished: {_way_on(manifest)}", path)
    folder.manifest = manifest
    return folder


def has_run(path: PathLike, *, resume: bool = False) -> bool:
    """Whether there is a run to resume. Refuses a path that is taken, so call it before any long work."""
    path = user_path(path)
    refuse_if_in_use(path)
    return _has_run(path, resume)


@contextmanager
def claim_run(path: PathLike, kind: str, *, resume: bool = False) -> Iterator[RunFolder]:
    """Sole use of a new or empty folder or, with `resume`, of an earlier run. The caller writes the manifest first."""
    path = user_path(path)
    has_run(path, resume=resume)
    with sole_use(path):
        resumed = _has_run(path, resume)  # again, now that nobody else can change the answer
        for scratch in path.glob(f".*{SCRATCH_SUFFIX}"):  # left by a process that was killed
            scratch.unlink()
        if resumed:
            folder = open_run(path, kind, unfinished=True)
            if folder.version == 1 and not folder.manifest["complete"]:
                _adopt_checkpoints(folder)
        else:
            folder = RunFolder(path, {"format": "tercet", "version": FORMAT_VERSION, "kind": kind, "complete": False})
        try:
            yield folder
        except BaseException as error:
            stopped_training = "options" in folder.manifest and not isinstance(error, TercetError)
            # With nothing to resume, leave the way free for a new try.
            if not (resumed or stopped_training or folder.manifest.get("checkpoints") or folder.manifest["complete"]):
                for name in folder.written:
                    (path / name).unlink(missing_ok=True)
            raise


def _has_run(path: Path, resume: bool) -> bool:
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError("a file is in the way: name a new or empty folder", nearest)
    if not path.exists() or all(entry.name.endswith((LOCK, SCRATCH_SUFFIX)) for entry in path.iterdir()):
        return False
    if not (path / MANIFEST).is_file():
        raise InputError("the folder is not empty: name a new or empty one", path)
    if not resume:
        manifest = open_run(path, unfinished=True).manifest
        hint = "" if manifest.get("complete") else f", or {_way_on(manifest)}"
        raise InputError(f"the folder already holds a run: name a new or empty one{hint}", path)
    return True


def _way_on(manifest: dict[str, Any]) -> str:
    """Only a training that recorded its options can resume."""
    return "repeat its training command with --resume" if "options" in manifest else "delete it and write it again"


def _adopt_checkpoints(folder: RunFolder) -> None:
    """Carry an unfinished version 1 run on in today's version, recording each checkpoint file that looks whole."""
    files = {}
    for entry in folder.manifest.get("checkpoints", {}).values():
        for epoch in entry["history"]:
            if "timidity" in epoch:
                epoch["underconfidence"], epoch["mrr"] = epoch.pop("timidity"), epoch.pop("blind_mrr")
        for name in entry["files"] if len(entry["files"]) == 1 else ():  # several processes' rows had another order
            with suppress(DamagedRunError):
                weights = folder.read_arrays(name).get("model.entities")
                if weights is not None and weights.any(axis=1).all():  # training leaves no row at zero
                    files[name] = stamp_of_file(folder.path / name)
    # This reaches the disk with the next manifest, so a resume that is refused changes nothing.
    folder.manifest |= {"version": FORMAT_VERSION, "files": files}


def _write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    with atomic_path(path) as scratch:
        scratch.write_bytes(text.encode(errors="backslashreplace"))  # a path may hold bytes that are not text


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the values rather than the text, whose layout an editor may change."""
    return stamp_of_bytes(json.dumps(manifest).encode())["xxh3"]
