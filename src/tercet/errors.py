"""The failures that tercet explains to its user in one line."""

from os import PathLike
from pathlib import Path


class TercetError(Exception):
    """A job that cannot go on, for a reason that the message names."""


class InputError(TercetError, ValueError):
    """Refused input. `path` and `line` (counted from 1) say where, if it came from a file."""

    def __init__(self, cause: str, path: str | PathLike[str] | None = None, line: int | None = None) -> None:
        super().__init__(cause, path, line)
        self.cause = cause
        self.path = None if path is None else Path(path)
        self.line = line

    def __str__(self) -> str:
        place = [] if self.path is None else [str(self.path)]
        if self.line is not None:
            place.append(f"line {self.line}")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause
