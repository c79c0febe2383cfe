"""Checksums against accidents, not against forgery: XXH3 runs at the speed of memory, several times that of SHA-256."""

import mmap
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
