"""Text for people. Names come from users' files, so they never reach a terminal as control codes."""

import sys
from numbers import Integral, Real
from typing import Any


def printable(text: str, keep: str = "\n") -> str:
    """The text with its control characters, other than those to keep, written as escapes."""
    if text.isprintable():
        return text
    keep += "\xa0\u3000\u200c\u200d"  # spaces and joiners that ordinary writing needs
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def note(text: str) -> None:
    """A message on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def cell_text(value: Any) -> str:
    """A value as a table shows it."""
    if hasattr(value, "item"):
        value = value.item()
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 5e-5 else f"{value:.4f}"
    return str(value)


def is_number(value: Any) -> bool:
    """Whether a value, or its absence, belongs in a column that is aligned to the right."""
    return value is None or (isinstance(value, Real) and not isinstance(value, bool))
