"""Checksums against accidents, not against forgery: XXH3 runs at the speed of memory, several times that of SHA-256."""

import mmap
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

from xxhash import xxh3_64_hexdigest


class Stamp(TypedDict):
    size: int
    xxh3: str


def stamp_of_bytes(content: bytes | mmap.mmap) -> Stamp:
    return {"size": len(content), "xxh3": xxh3_64_hexdigest(content)}


def stamp_of_file(path: Path, size: int = 0) -> Stamp:
    """Of the whole file, or its first `size` bytes. It is hashed in one call, during which other threads run."""
    if not path.stat().st_size:  # an empty file cannot be mapped
        return stamp_of_bytes(b"")
    with path.open("rb") as file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
        return stamp_of_bytes(content)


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
