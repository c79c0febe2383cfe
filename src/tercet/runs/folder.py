"""Run folders: safetensors and plain text under a versioned manifest, each file written whole or not at all."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from tercet.errors import InputError, TercetError

FORMAT_VERSION = 1
MANIFEST = "run.json"
_LOCK = ".tercet-lock"
_PARTIAL = ".tercet-partial"

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A scratch path beside `path` that replaces it once the block ends well, and is removed if it does not."""
    path = Path(path)
    _refuse_part_of_a_run(path)
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    try:
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # some writers swap in a private file of their own
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        raise TercetError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _refuse_part_of_a_run(path: Path) -> None:
    try:
        files = open_run(path.parent).manifest.get("files", [])
    except InputError:
        return
    if path.name in files:
        raise InputError("this file belongs to a finished run, so it stays: name another", path)


class RunFolder:
    """A folder whose `run.json` names its kind and format, and says `complete` only once every file is in place."""

    def __init__(self, path: PathLike, manifest: dict[str, Any]) -> None:
        self.path = Path(path)
        self.manifest = manifest
        self.written: set[Path] = set()

    def file(self, name: str) -> Path:
        """Where to write a file of the run."""
        self.written.add(self.path / name)
        return self.path / name

    def write_json(self, name: str, value: Any) -> None:
        with atomic_path(self.file(name)) as partial:
            partial.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with atomic_path(self.file(name)) as partial:
            save_file({key: np.require(array, requirements="C") for key, array in arrays.items()}, partial)

    def write_manifest(self, **entries: Any) -> None:
        """Add entries to the manifest. `complete=True` is a run's last write, after which its files never change."""
        if entries.get("complete"):
            entries["files"] = sorted({MANIFEST, *(file.name for file in self.written)})
        self.write_json(MANIFEST, self.manifest | entries)
        self.manifest |= entries

    def read_json(self, name: str) -> Any:
        with self.reading(name) as path:
            return json.loads(path.read_text(encoding="utf-8-sig"))

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        with self.reading(name) as path:
            return load_file(path)

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """The path of a file of the run. Whatever shows it to be missing or damaged becomes one clear error."""
        try:
            yield self.path / name
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"this file of the run is missing or damaged ({error})", self.path / name) from error


def open_run(path: PathLike, kind: str | None = None, *, unfinished: bool = False) -> RunFolder:
    """An existing run, of the given kind ("links" or "nodes") if one is named."""
    folder = RunFolder(path, {})
    if not (folder.path / MANIFEST).is_file():
        cause = f"not a run folder: it has no {MANIFEST}" if folder.path.exists() else "no such run folder"
        raise InputError(cause, path)
    manifest = folder.read_json(MANIFEST)
    if not isinstance(manifest, dict) or manifest.get("format") != "tercet":
        raise InputError(f"not a run folder: tercet did not write its {MANIFEST}", path)
    if manifest.get("version") != FORMAT_VERSION:
        cause = f"the run has format version {manifest.get('version')}, and this tercet reads {FORMAT_VERSION}"
        raise InputError(f"{cause}: upgrade tercet", path)
    if kind is not None and manifest.get("kind") != kind:
        raise InputError(f"this run predicts {manifest.get('kind')}, and the command is for {kind}", path)
    if not (unfinished or manifest.get("complete")):
        raise InputError(f"this run is unfinished: {_way_on(manifest)}", path)
    folder.manifest = manifest
    return folder


def _way_on(manifest: dict[str, Any]) -> str:
    """Only a training that recorded its options can resume."""
    return "repeat its training command with --resume" if "options" in manifest else "delete it and write it again"


def has_run(path: PathLike, *, resume: bool = False) -> bool:
    """Whether there is a run to resume. Refuses a path that is taken, so call it before any long work."""
    path = Path(path)
    if path.exists() and not path.is_dir():
        raise InputError("a file is in the way: name a new or empty folder", path)
    if not path.exists() or all(entry.name.endswith((_LOCK, _PARTIAL)) for entry in path.iterdir()):
        return False
    if not (path / MANIFEST).is_file():
        raise InputError("the folder is not empty: name a new or empty one", path)
    if not resume:
        manifest = open_run(path, unfinished=True).manifest
        hint = "" if manifest.get("complete") else f", or {_way_on(manifest)}"
        raise InputError(f"the folder already holds a run: name a new or empty one{hint}", path)
    return True


@contextmanager
def claim_run(path: PathLike, kind: str, *, resume: bool = False) -> Iterator[RunFolder]:
    """Sole use of a new or empty folder or, with `resume`, of an earlier run. The caller writes the manifest first."""
    from filelock import FileLock, Timeout  # slow to import, and readers do without it

    path = Path(path)
    has_run(path, resume=resume)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError("another process is writing this run", path) from None
    except OSError as error:
        raise TercetError(f"cannot write {path}: {error.strerror}") from error
    try:
        with lock:
            if has_run(path, resume=resume):
                yield open_run(path, kind, unfinished=True)
                return
            folder = RunFolder(path, {"format": "tercet", "version": FORMAT_VERSION, "kind": kind, "complete": False})
            try:
                yield folder
            except BaseException as error:
                stopped_training = "options" in folder.manifest and not isinstance(error, TercetError)
                # With nothing to resume, leave the way free for a new try.
                if not (stopped_training or folder.manifest.get("checkpoints") or folder.manifest["complete"]):
                    for file in folder.written:
                        file.unlink(missing_ok=True)
                raise
    finally:
        (path / _LOCK).unlink(missing_ok=True)
