"""Checksums against accidents, not against forgery: XXH3 runs at the speed of memory, several times that of SHA-256."""

import mmap
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

from xxhash import xxh3_64, xxh3_64_hexdigest

_PIECE = 1 << 26  # bytes mapped at once: few calls, during which other threads run, and little memory


class Stamp(TypedDict):
    size: int
    xxh3: str


def stamp_of_bytes(content: bytes) -> Stamp:
    return {"size": len(content), "xxh3": xxh3_64_hexdigest(content)}


def stamp_of_file(path: Path, size: int = 0) -> Stamp:
    """Of the whole file, or its first `size` bytes."""
    size, digest = size or path.stat().st_size, xxh3_64()
    with path.open("rb") as file:
        for start in range(0, size, _PIECE):
            with mmap.mmap(file.fileno(), min(_PIECE, size - start), access=mmap.ACCESS_READ, offset=start) as piece:
                digest.update(piece)
    return {"size": size, "xxh3": digest.hexdigest()}


def difference(found: Stamp, expected: Stamp) -> str | None:
    """How a file differs from its entry in the manifest, if it does."""
    if found["size"] != expected["size"]:
        return f"it has {found['size']:,} bytes, and run.json says {expected['size']:,}"
    return None if found == expected else "its checksum is not the one in run.json: it was changed, or is another run's"


def in_background(stamp: Callable[[], Stamp]) -> Future[Stamp] | None:
    """None where no thread can start."""
    thread = ThreadPoolExecutor(1)
    try:
        return thread.submit(stamp)
    except RuntimeError:
        return None
    finally:
        thread.shutdown(wait=False)
