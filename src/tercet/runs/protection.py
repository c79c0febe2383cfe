"""The files that no output may replace: inputs, what a run was trained on, and the files of any run."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tercet.errors import DamagedRunError, InputError
from tercet.paths import PathLike, user_path
from tercet.runs.checksums import stamp_of_file
from tercet.runs.folder import MANIFEST, LaterFormatError, open_run

# These manifests do not list the files of the run: an unfinished one, a damaged one, and a version 1 node run's.
_RUN_FILES = (
    *(MANIFEST, "names.json", "record.json", "valid.tsv", "test.tsv"),
    *("model.json", "ids.json", "training.json", "predictions.csv"),
)


def fingerprints(*sources: Any) -> list[dict[str, Any]]:
    """What a run records of the files that it is trained on, to know them again. Other sources are passed over."""
    return [{"path": os.path.realpath(path), **stamp_of_file(path)} for path in _files_among(sources)]


def described_inputs(reading: Mapping[str, Any], options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """In place of `fingerprints`, what a version 1 link run says of its files: each one's path, columns and rows."""
    tables = [
        {key: file[key] for key in ("path", "columns", "unused_columns", "rows")} | {"encoding": options["encoding"]}
        for file in reading["files"]
        if file["path"]
    ]
    return tables + [{"path": options[key]} for key in ("labels", "false_facts") if options[key]]


def protect(
    out: PathLike | None,
    *inputs: Any,
    trained_on: Iterable[Mapping[str, Any]] = (),
    recognises: Callable[[Path], bool] | None = None,
) -> None:
    """Refuse an output that would lose something, or that has no folder to go into. Call it before long work.

    `trained_on` holds `fingerprints`. A run saved without them `recognises` its training files by what they say.
    """
    if out is None:
        return
    path = user_path(out)
    if path.is_dir():
        raise InputError("this is a folder: name a file", path)
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write here: there is no folder {path.parent}", path)
    if _belongs_to_a_run(Path(os.path.realpath(path))):
        raise InputError("this file belongs to a run, so it stays: name another", path)
    if not path.is_file():
        return
    if any(path.samefile(file) for file in _files_among(inputs)):
        raise InputError("this file is also an input, and writing it would lose that: name another", path)
    if any(_is_same(path, fingerprint) for fingerprint in trained_on) or (recognises and recognises(path)):
        raise InputError("the run was trained on this file, so it stays: name another", path)


def _files_among(sources: Iterable[Any]) -> list[Path]:
    paths = [user_path(source) for source in sources if isinstance(source, str | os.PathLike)]
    return [path for path in paths if path.is_file()]


def _is_same(path: Path, fingerprint: Mapping[str, Any]) -> bool:
    """Whether the file is where the training file was, or is that file moved, perhaps with rows added since."""
    if any(path.samefile(file) for file in _files_among([fingerprint["path"]])):
        return True
    if "xxh3" in fingerprint:
        size = fingerprint["size"]
        return 0 < size <= path.stat().st_size and stamp_of_file(path, size)["xxh3"] == fingerprint["xxh3"]
    if "rows" in fingerprint:
        return _reads_as(path, fingerprint)
    return path.name == Path(fingerprint["path"]).name


def _reads_as(path: Path, table: Mapping[str, Any]) -> bool:
    """A table of results has further columns, such as the score, so it is never taken for the facts."""
    from tercet.io.sources import read_triples

    try:
        found = read_triples(path, columns=table["columns"], encoding=table["encoding"]).reading
    except InputError:
        return False
    has_no_other = {*found["columns"], *found["unused_columns"]} <= {*table["columns"], *table["unused_columns"]}
    has_its_name = path.name == Path(table["path"]).name
    return has_no_other and (found["rows"] == table["rows"] or has_its_name)


def _belongs_to_a_run(path: Path) -> bool:
    try:
        manifest = open_run(path.parent, unfinished=True).manifest
    except DamagedRunError, LaterFormatError:
        manifest = {}
    except InputError:
        return False
    name = path.name.lower()  # macOS and Windows ignore the case
    if manifest.get("complete") and manifest["version"] > 1:
        return name == MANIFEST or name in manifest["files"]
    return name in _RUN_FILES or name.endswith(".safetensors")
