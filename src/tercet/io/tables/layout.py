"""Where a table lies among the rows of a file: titles, then a header, then rows of one width."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError

MAX_COLUMNS = 250_000
SAMPLE_ROWS = 200
COMMENT_SIGNS = ("#", "%")
_WIDEST_TITLE = 2  # cells, as in "Exported, 4 March"
# Python's white space, and the byte-order mark that joining files leaves at the start of a line.
SPACES = "".join(char for char in map(chr, range(0x3001)) if char.isspace()) + "\ufeff"

Row = tuple[int, list[str]]  # (line, cells)
HeaderTest = bool | Callable[[list[str]], bool]
DataTest = Callable[[int, list[list[str]]], bool]


class NoRows(InputError):
    """A source that is readable, and holds nothing."""


class Piece(NamedTuple):
    """Consecutive rows of a table, with the line of each and the number of blank ones already dropped."""

    columns: list[pa.Array]
    lines: np.ndarray
    blank_rows: int = 0


@dataclass(frozen=True)
class Shape:
    """What the caller expects of a table; `read_table` explains the fields."""

    header: HeaderTest = True
    min_columns: int = 1
    pad: bool = False
    is_data: DataTest | None = None


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    titles: list[str]
    """The text of each row above the header or the data."""
    first_line: int
    """Rows that start above this line are titles, the header or blank."""
    width: int
    fewest_cells: int

    def piece(self, rows: Iterable[Row], path: Path) -> Piece:
        """Rows as columns of text. A row may differ in width only by blank cells at its end."""
        kept, lines, blank_rows = [], [], 0
        for line, cells in rows:
            if line < self.first_line:
                continue
            if len(cells) != self.width:
                filled = filled_width(cells)
                if not filled:
                    blank_rows += 1
                    continue
                if filled > self.width or len(cells) < self.fewest_cells:
                    needed = max(self.fewest_cells, len(self.header or []))
                    raise InputError(wrong_width(max(filled, min(len(cells), needed)), needed), path, line)
                cells = (cells + [""] * self.width)[: self.width]
            kept.append(cells)
            lines.append(line)
        columns = zip(*kept, strict=True) if kept else [()] * self.width
        texts = [clean_text(pa.array(column, pa.string())) for column in columns]
        return Piece(texts, np.array(lines, dtype=np.int32), blank_rows)


def wrong_width(found: int, needed: int) -> str:
    hint = "; if a name holds the separator, put it in double quotes" if found > needed else ""
    columns = "column" if found == 1 else "columns"
    verb = "is" if needed == 1 else "are"
    return f"{found} {columns} where {needed} {verb} needed{hint}"


def clean_text(column: pa.Array) -> pa.Array:
    """Without the spaces around each cell, and with null for a blank one."""
    column = pc.utf8_trim(column, SPACES)
    lengths = pc.binary_length(column)
    if pc.min(lengths).as_py() == 0:
        column = pc.if_else(lengths.cast(pa.bool_()), column, pa.nulls(len(column), column.type))
    return column


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip(SPACES)), 0)


def commonest(values: Iterable[int]) -> int:
    return Counter(values).most_common(1)[0][0]


def find_layout(sample: list[Row], shape: Shape, path: Path) -> Layout:
    """The layout that the first rows show. `sample` holds no blank rows."""
    if not sample:
        raise NoRows("the file is empty", path)
    for line, cells in sample:
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"the row has more columns than the limit of {MAX_COLUMNS:,}", path, line)
    rows = [[cell.strip(SPACES) for cell in cells] for _, cells in sample]
    lines = [line for line, _ in sample]
    at = _header_row(rows, shape)
    return _without_header(rows, lines, shape) if at is None else _below_header(rows, lines, at, shape, path)


def _below_header(rows: list[list[str]], lines: list[int], at: int, shape: Shape, path: Path) -> Layout:
    header = rows[at][: filled_width(rows[at])]
    if is_comment(header):
        header[0] = header[0][1:].lstrip()
    if shape.header is not True and not all(is_title(row, header) for row in rows[:at]):
        cause = "this line looks like a header, but lines above it look like data: remove one or the other"
        raise InputError(cause, path, lines[at])
    width = max(len(header), commonest(map(len, rows[at:])))
    return Layout(header, _texts(rows[:at]), lines[at] + 1, width, 1 if shape.pad else len(header))


def _without_header(rows: list[list[str]], lines: list[int], shape: Shape) -> Layout:
    start = _first_data_row(rows, lines, shape)
    data = rows[start:]
    width = commonest(map(len, data))
    if shape.pad:
        width = max(width, shape.min_columns, *map(filled_width, data))
    elif any(len(row) == shape.min_columns > width for row in data):
        width = shape.min_columns
    filled = max(filled_width(row) for row in data if len(row) <= width)
    fewest = 1 if shape.pad else min(width, max(filled, shape.min_columns))
    return Layout(None, _texts(rows[:start]), lines[start], width, fewest)


def _texts(rows: list[list[str]]) -> list[str]:
    return [" ".join(row).strip() for row in rows]


def _first_data_row(rows: list[list[str]], lines: list[int], shape: Shape) -> int:
    """Below comments, a count of rows, or single cells and a blank line. Another single cell may be a broken row."""
    single = next((index for index, row in enumerate(rows) if _count_filled(row) > 1), 0)
    if single and shape.min_columns > 1:
        is_count = single == 1 and rows[0][0].isdecimal() and not shape.pad
        if is_count or lines[single] > lines[single - 1] + 1:
            return single
    return next((index for index, row in enumerate(rows) if not is_comment(row, len(rows[-1]))), 0)


def header_candidates(rows: list[list[str]]) -> list[int]:
    """The rows that could be a header. A comment can, as in SNAP's files, if it has a cell for each column."""
    widths = {filled_width(row) for row in rows if not is_comment(row)}
    return [at for at, row in enumerate(rows) if not is_comment(row) or filled_width(row) in widths]


def _header_row(rows: list[list[str]], shape: Shape) -> int | None:
    if callable(shape.header):
        for at in header_candidates(rows):
            if shape.header(rows[at]) and not (shape.is_data and shape.is_data(at, rows)):
                return at
        return None
    if not shape.header:
        return None
    # A header names all columns, except perhaps an index at the left; a title fills few of them.
    width = commonest(map(len, reversed(rows)))
    filled = max(_count_filled(row) for row in rows if len(row) == width)
    enough = min(filled, max(2, filled // 2 + 1))
    for index, row in enumerate(rows):
        spans_table = len(row) >= width or filled_width(row) >= filled
        if _count_filled(row) >= enough and (spans_table or len(row) > 2) and not is_comment(row, width):
            return index
    return 0


def _count_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def is_title(row: list[str], header: list[str]) -> bool:
    """Whether a row above this header is anything but data."""
    narrow = _count_filled(row) <= max(1, min(_WIDEST_TITLE, _count_filled(header) - 1))
    return narrow or row[0].startswith(COMMENT_SIGNS)


def is_comment(row: list[str], width: int | None = None) -> bool:
    """`#tidepools` may be a name, so a comment needs a space after its sign or another width than the table's."""
    return row[0].startswith(COMMENT_SIGNS) and (row[0][1:2] == " " or width not in (None, len(row)))
