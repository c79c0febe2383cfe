"""The failures that tercet explains to its user in one line."""

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches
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


class UnknownOptionError(InputError, TypeError):
    """A keyword that a call does not take. It is a TypeError too, as Python's own refusal would be."""

    def __init__(self, option: str, known: Iterable[str]) -> None:
        self.option, self.known = option, sorted(set(known) - {"self"})
        nearest = get_close_matches(option, self.known, n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"the options are {', '.join(self.known) or 'none'}"
        super().__init__(f"no option {option!r}; {hint}")
        self.args = (option, self.known)  # from which pickle builds it again

    @classmethod
    def check(cls, given: Iterable[str], known: Iterable[str]) -> None:
        known = list(known)
        for option in given:
            if option not in known:
                raise cls(option, known)


class DamagedRunError(InputError):
    """A file of a run that is not as it was written. `cause` says how that shows."""

    def __str__(self) -> str:
        advice = "restore it from a copy, or train again into a new folder"
        return f"{self.path}: this file of the run is missing or damaged ({self.cause}); {advice}"


def is_lack_of_memory(error: BaseException) -> bool:
    """PyTorch and safetensors report it as other errors, in the words of their allocator or of the system."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    words = "out of memory|can(not|'t) allocate memory|not enough memory|paging file is too small"
    return not isinstance(error, TercetError) and bool(re.search(words, str(error), re.IGNORECASE))
