"""Printing. Names come from users' files, so they reach a terminal as text, never as control codes or markup."""

import io
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tercet.errors import InputError, TercetError
from tercet.messages import cell_text, is_number, note, printable

if TYPE_CHECKING:
    import pandas as pd

Format = Literal["table", "json", "csv", "nt", "ttl", "trig"]


def output_format(format: Format, json: bool, out: Path | None) -> Format:
    """The one format that --format and --json ask for. Call it before any work: it refuses a bad name for --out."""
    from tercet.io.writing.results import frame_format

    if json and format not in ("table", "json"):
        raise InputError(f"--json contradicts --format {format}: give one of them")
    format = "json" if json else format
    if out is not None:
        frame_format(out, None if format == "table" else format)
    return format


def print_text(text: str) -> None:
    _write(printable(text) + "\n")


def print_json(value: Any) -> None:
    from tercet.io.writing.results import json_text

    _write(json_text(value) + "\n", utf8=True)


def print_table(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> None:
    """Aligned columns, one line a row and never cut short. Numbers go to the right."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [_column(str(name), [row.get(name) for row in rows]) for name in names]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)] or ["(no rows)"]
    if title:
        lines.insert(0, printable(title))
    _write("\n".join(lines) + "\n")


def _column(name: str, values: list[Any]) -> list[str]:
    """The heading, a rule and the values, all equally wide on a terminal."""
    from rich.cells import cell_len

    cells = [printable(text, keep="") for text in (name, *map(cell_text, values))]
    width = max(map(cell_len, cells))
    cells.insert(1, "-" * width)
    if all(map(is_number, values)):
        return [" " * (width - cell_len(cell)) + cell for cell in cells]
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def show_frame(frame: pd.DataFrame, format: Format = "table", out: Path | None = None) -> None:
    """Print the frame, or write it to `out`, where the format "table" leaves the choice to the extension."""
    from tercet.io.writing.results import dump_frame, records, write_frame

    if out is not None:
        write_frame(frame, out, None if format == "table" else format)
        note(f"wrote {len(frame):,} {'row' if len(frame) == 1 else 'rows'} to {out}")
    elif format == "table":
        print_table(records(frame))
    else:
        text = io.StringIO()
        dump_frame(frame, text, format)
        _write(printable(text.getvalue()) if sys.stdout.isatty() else text.getvalue(), utf8=True)


def _write(text: str, *, utf8: bool = False) -> None:
    """Data for other programs is UTF-8 whatever the locale; text for people escapes what the terminal lacks."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.write(text)
        return
    rest = memoryview(text.encode("utf-8" if utf8 else sys.stdout.encoding, "backslashreplace"))
    # Python's unbuffered text layer drops what a full disk does not take, and its buffer fails again at exit.
    raw: Any = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    try:
        sys.stdout.flush()
        while rest:
            rest = rest[raw.write(rest) or 0 :]  # None: a pipe that does not block is full for now
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TercetError(f"cannot write to standard output: {error.strerror}") from error
