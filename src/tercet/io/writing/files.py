"""Files that appear whole or not at all."""

import gzip
import io
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from tercet.errors import TercetError
from tercet.paths import PathLike, user_path

SCRATCH_SUFFIX = ".tercet-partial"
_NAME_IN_SCRATCH = 48  # characters, so that a scratch name fits a file system's 255 bytes
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"))  # /dev/stdout may lead to a file that the shell has open


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A scratch path whose content becomes that of `path` once the block ends well. It is removed either way."""
    path = user_path(path)
    try:
        is_stream = path.exists() and (not path.is_file() or path.parent in _DESCRIPTOR_FOLDERS)
        with _pouring_into(path) if is_stream else _replacing(Path(os.path.realpath(path))) as scratch:
            yield scratch
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TercetError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def binary_file(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all, gzipped if its name says so."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        if is_gzip_name(path):
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield cast(IO[bytes], packed)
        else:
            yield file


@contextmanager
def text_file(path: PathLike) -> Iterator[IO[str]]:
    """As `binary_file`, in UTF-8 and with the same line ends on every platform."""
    with binary_file(path) as file, io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        yield text


def is_gzip_name(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def format_suffix(path: PathLike) -> str:
    """The extension that names the format: `.csv` for `a.CSV.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Each writer has a scratch file of its own, so of two writers the later one wins, whole."""
    scratch = path.with_name(f".{path.name[:_NAME_IN_SCRATCH]}.{secrets.token_hex(6)}{SCRATCH_SUFFIX}")
    earlier = path.stat() if path.exists() else None
    scratch.touch(0o600 if earlier else 0o666, exist_ok=False)
    try:
        wanted = earlier or scratch.stat()  # noted now, as some libraries swap in a private file of their own
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        _copy_access(wanted, scratch)
        scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def _copy_access(source: os.stat_result, path: Path) -> None:
    """As far as this user and this file system allow."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, source.st_gid)
            os.chown(path, source.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(source.st_mode))


@contextmanager
def _pouring_into(stream: Path) -> Iterator[Path]:
    """A pipe or a device stays what it is, and is given the finished content."""
    with stream.open("ab") as target, tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "content")
        yield scratch
        with scratch.open("rb") as content:
            shutil.copyfileobj(content, target)
