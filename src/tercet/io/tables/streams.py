"""Files as bytes and as text: unpacked, decoded and held to the limits."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tercet.errors import InputError
from tercet.paths import user_path

MAX_CELL_BYTES = 2**20
MAX_LINE_BYTES = 2**24
FREELY_UNPACKED_BYTES = 2**28
MAX_UNPACKING_RATIO = 200
BLOCK_BYTES = 2**22

_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_READ_AHEAD = 2**18
_GZIP_MAGIC = b"\x1f\x8b"
_WIDE_TEXT = re.compile(rb"(?:[^\0]\0){6}|(?:\0[^\0]){6}")


def format_suffix(path: Path) -> str:
    """The extension that names the format: ".tsv" for both a.TSV and a.tsv.gz."""
    return Path(unpacked_name(path)).suffix


def unpacked_name(path: Path) -> str:
    return _unpacked(path).name.lower()


def bare_name(path: Path) -> str:
    """Without its extensions: "Friends" for Friends.tsv.gz."""
    return _unpacked(path).stem


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path


def check_unpacked_size(path: Path, size: int) -> None:
    """Refuse a small file that would fill the memory."""
    if size > FREELY_UNPACKED_BYTES and size > MAX_UNPACKING_RATIO * user_path(path).stat().st_size:
        limit = f"{FREELY_UNPACKED_BYTES >> 20} MiB and {MAX_UNPACKING_RATIO} times its size"
        raise InputError(f"the file unpacks to more than the limit of {limit}; if that is right, unpack it first", path)


class _Unpacked(io.RawIOBase):
    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream, self._path, self._size = stream, path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        self._size += len(data)
        check_unpacked_size(self._path, self._size)
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's contents, unpacked. A file that is missing, unreadable or damaged raises InputError."""
    try:
        with user_path(path).open("rb") as file:
            suffix = path.suffix.lower()
            # Browsers unpack a .gz and keep its name, so the first bytes decide.
            if file.peek(2).startswith(_GZIP_MAGIC):
                suffix = ".gz"
            elif suffix == ".gz" or suffix not in _UNPACKERS:
                yield file
                return
            with _UNPACKERS[suffix](file) as stream:
                if file.seekable():
                    _skim(stream, file, path)
                yield io.BufferedReader(_Unpacked(stream, path), 2**16)
    except FileNotFoundError:
        raise InputError("no such file", path) from None
    except IsADirectoryError:
        raise InputError("this is a folder, and a file is needed", path) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"cannot read the file: {cause}", path) from error


def _skim(stream: IO[bytes], packed: IO[bytes], path: Path) -> None:
    """Unpack without keeping anything for as long as the ratio looks excessive, so that a refusal comes early."""
    size = 0
    while packed.tell() <= size // MAX_UNPACKING_RATIO + _READ_AHEAD and (data := stream.read(2**20)):
        size += len(data)
        check_unpacked_size(path, size)
    stream.seek(0)


def count_lines(text: bytes) -> int:
    """The number of line ends: LF, CRLF or CR."""
    return text.count(b"\n") + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)


def text_blocks(path: Path, encoding: str | None = None) -> Iterator[bytes]:
    """The file's text as UTF-8 without a byte-order mark, in blocks of whole lines."""
    try:
        b"\n".decode(encoding or "utf-8", "replace")
    except LookupError, ValueError:
        raise InputError(f"unknown encoding {encoding!r}; common ones are utf-8, cp1252 and utf-16") from None
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
    line, rest = 1, b""
    with open_bytes(path) as stream:
        while True:
            data = stream.read(BLOCK_BYTES)
            try:
                text = rest + decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += count_lines(rest + error.object[: error.start].decode(error.encoding, "replace").encode())
                raise _wrong_encoding(path, encoding, line) from None
            if line == 1:
                text = text.removeprefix(codecs.BOM_UTF8)
                if _WIDE_TEXT.match(text):  # valid UTF-8, but every other byte is zero
                    raise _wrong_encoding(path, encoding, line)
            # A last CR may be half of a CRLF, so it waits for the next block.
            end = (text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1) if data else len(text)
            block, rest = text[:end], text[end:]
            if block:
                yield block
            line += count_lines(block)
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB", path, line)
            if not data:
                return


def read_text(path: Path, encoding: str | None = None) -> bytes:
    return b"".join(text_blocks(path, encoding))


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The lines that are not blank, without the spaces around them."""
    lines = (line.decode().strip() for block in text_blocks(path, encoding) for line in block.splitlines())
    return [line for line in lines if line]


def _wrong_encoding(path: Path, encoding: str | None, line: int) -> InputError:
    hint = "name its encoding with --encoding (Windows programs write cp1252 or utf-16)"
    return InputError(f"the file is not {encoding or 'UTF-8'} text: {hint}", path, line)
