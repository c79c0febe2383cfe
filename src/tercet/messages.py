"""Text for people. Names come from users' files, so they never reach a terminal as control codes."""

import sys


def printable(text: str, keep: str = "\n") -> str:
    """The text with its control characters, other than those to keep, written as escapes."""
    if text.isprintable():
        return text
    keep += "\xa0\u3000\u200c\u200d"  # spaces and joiners that ordinary writing needs
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def note(text: str) -> None:
    """A message on standard error."""
    print(printable(text), file=sys.stderr, flush=True)
