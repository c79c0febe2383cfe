"""The one reader of tables, for triples, nodes and edges.

table = read_table("nodes.csv")                 # the header is required; titles above it are skipped
ids = table.text(table.position("id"))          # Arrow text, null where blank
ages = table.numbers(table.position("age"))     # float64, NaN where blank or not a number
raise table.error("a repeated id", row)         # names the file and that row's line

edges = read_table("edges.txt", header=lambda cells: "source" in cells, min_columns=2)
edges.header                                    # None if no row passed the test
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io.options import is_frame, is_path
from tercet.io.tables import frames, streams
from tercet.io.tables.delimited import DelimitedFile
from tercet.io.tables.dialects import SEPARATORS, Dialect
from tercet.io.tables.layout import (
    SAMPLE_ROWS,
    DataTest,
    HeaderTest,
    Layout,
    Piece,
    Shape,
    filled_width,
    find_layout,
    wrong_width,
)
from tercet.io.tables.numbers import parse_numbers
from tercet.paths import user_path

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
_NAMES_SHOWN = 20
_ADVICE = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "this is an archive: unpack it, and name the file or folder"),
    **dict.fromkeys((".json", ".jsonl", ".pkl", ".npy", ".npz", ".pt"), "save the table as CSV, TSV, Parquet or xlsx"),
}


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. Text has no spaces around it, a blank cell is null, and blank rows are gone."""

    columns: list[pa.ChunkedArray]
    """Text, except that Parquet files and DataFrames keep their numbers, booleans, dates and lists."""
    header: list[str] | None = None
    """One name per column ("" for an unnamed one), or None if the file has no header."""
    path: Path | None = None
    lines: np.ndarray | None = None
    """The line on which each row starts, from 1. None where there are no lines: Parquet and DataFrames."""
    format: str = "DataFrame"
    skipped: dict[str, int] = field(default_factory=dict)
    """Cause -> the number of rows left out for it."""
    notes: list[str] = field(default_factory=list)
    preamble: list[str] = field(default_factory=list)
    """The titles and comments above the table."""
    original_rows: np.ndarray | None = None
    """For a part of a table that has no lines, where each row stood."""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def line(self, row: int) -> int | None:
        return None if self.lines is None else int(self.lines[row])

    def error(self, cause: str, row: int | None = None) -> InputError:
        """The error to raise about the table, or about one of its rows (counted from 0)."""
        if row is not None and self.lines is None:
            cause = f"row {(row if self.original_rows is None else self.original_rows[row]) + 1}: {cause}"
        return InputError(cause, self.path, None if row is None else self.line(row))

    def only(self, kept: np.ndarray, cause: str | None = None) -> Table:
        """The rows of a mask. The others are counted under `cause`."""
        if kept.all():
            return self
        part = replace(self, columns=[column.filter(kept) for column in self.columns])
        if cause is not None:
            part = part.with_skipped(cause, len(self) - len(part))
        if self.lines is not None:
            return replace(part, lines=self.lines[kept])
        rows = np.flatnonzero(kept)
        return replace(part, original_rows=rows if self.original_rows is None else self.original_rows[rows])

    def with_skipped(self, cause: str, count: int = 1) -> Table:
        return replace(self, skipped=self.skipped | {cause: self.skipped.get(cause, 0) + count})

    def below_first_row(self) -> Table:
        """The table with its first row as the header."""
        lines = None if self.lines is None else self.lines[1:]
        return replace(self, columns=[column[1:] for column in self.columns], header=self.row(0), lines=lines)

    def sample(self, size: int) -> Table:
        """About so many rows, evenly spaced and in their order."""
        if (step := len(self) // size) < 2:
            return self
        # Taking from a whole column would first copy it into one piece.
        batches = pa.table(self.columns, names=list(map(str, range(len(self.columns))))).to_batches()
        sample = pa.Table.from_batches([batch.take(np.arange(0, len(batch), step)) for batch in batches])
        return Table(sample.columns, self.header, self.path, format=self.format)

    def row(self, row: int) -> list[str]:
        return [frames.cell_text(column[row].as_py()) if column[row].is_valid else "" for column in self.columns]

    def title(self, position: int) -> str:
        """What `column` finds it by: its name or, if it has none, its position."""
        return (self.header and self.header[position]) or str(position)

    def column(self, chosen: str | int) -> int:
        """The position of a column that the user gives by name, or by position from 0."""
        if not is_position(chosen):
            if self.header is None:
                raise self.error(f"no column {chosen!r}; the first row is {', '.join(self.row(0)[:_NAMES_SHOWN])}", 0)
            return self.position(str(chosen))
        if not 0 <= int(chosen) < len(self.columns):
            raise self.error(f"no column {chosen}: positions run from 0 to {len(self.columns) - 1}")
        return int(chosen)

    def find(self, name: str) -> int | None:
        """The position of the column with this name, exactly or else in any letter case."""
        for fold in (str, str.casefold):
            found = [at for at, given in enumerate(self.header or []) if fold(given) == fold(name)]
            if len(found) > 1:
                raise self.error(f"{len(found)} columns are named {name!r}")
            if found:
                return found[0]
        return None

    def position(self, name: str) -> int:
        """As `find`, but a missing column is an error."""
        if (found := self.find(name)) is None:
            if not self.header:
                raise self.error(f"no column {name!r}; there is no header")
            more = ", ..." if len(self.header) > _NAMES_SHOWN else ""
            raise self.error(f"no column {name!r}; the columns are {', '.join(self.header[:_NAMES_SHOWN])}{more}")
        return found

    def blank(self, position: int) -> np.ndarray:
        """bool per row."""
        return self.columns[position].is_null().to_numpy()

    def text(self, position: int) -> pa.ChunkedArray:
        """A column as text. Whole numbers have no ".0", so that ids match across files of different kinds."""
        if pa.types.is_nested(self.columns[position].type):
            raise self.error(f"column {self.title(position)!r} holds lists, where single values are needed")
        return frames.as_text(self.columns[position])

    def numbers(self, position: int) -> np.ndarray:
        """float64 per row: NaN where the cell is blank or is not a number, which `blank` tells apart.

        The column's own cells settle whether the decimal mark is a point or a comma. If they cannot
        (1,234 and nothing else), the rest of the file does, or the column is refused.
        """
        if frames.is_numeric(self.columns[position]):
            return self.columns[position].cast(pa.float64(), safe=False).to_numpy()
        text = self.text(position)
        with suppress(pa.ArrowInvalid):
            values = text.cast(pa.float64()).to_numpy()
            if self.format != "semicolon-separated" or not pc.any(pc.match_substring(text, ".")).as_py():
                return values
        point, comma = parse_numbers(text, "."), parse_numbers(text, ",")
        unread_point, unread_comma = np.isnan(point), np.isnan(comma)
        unclear = (point != comma) & ~unread_point & ~unread_comma
        if unread_point.sum() != unread_comma.sum() or not unclear.any():
            return point if unread_point.sum() <= unread_comma.sum() else comma
        row = int(unclear.argmax())
        cell = text[row].as_py()
        if self._decimal_mark is None and "," in cell and self.format != "semicolon-separated":
            cause = f"{cell} in column {self.title(position)!r} may be {point[row]:g} or {comma[row]:g}"
            raise self.error(f"{cause}: write numbers with a decimal point and no thousands separator", row)
        return comma if (self._decimal_mark or ("," if "," in cell else ".")) == "," else point

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark of the first rows' unmistakable fractions, such as 2,5 or 0.125, if they agree."""
        texts = (column[:SAMPLE_ROWS].drop_null() for column in self.columns if pa.types.is_string(column.type))
        fraction = re.compile(r"[-+]?(?:0([.,])\d+|\d+([.,])(?:\d\d?|\d{4,}))")
        found = (fraction.fullmatch(cell) for column in texts for cell in column.to_pylist())
        marks = {match[1] or match[2] for match in found if match}
        return marks.pop() if len(marks) == 1 else None


def is_position(column: str | int) -> bool:
    return isinstance(column, int) or bool(re.fullmatch(r"-?[0-9]+", column))


def read_table(
    source: Any,
    *,
    encoding: str | None = None,
    header: HeaderTest = True,
    min_columns: int = 1,
    pad: bool = False,
    is_data: DataTest | None = None,
) -> Table:
    """A table from a DataFrame or a path: delimited text (perhaps compressed), Parquet or a workbook.

    header: True if the file has one, False if not, or a test of a row's cells that passes for a header.
        Parquet files and DataFrames always have their own.
    min_columns: how many columns the caller needs. It guides the choice of separator and keeps blank columns at
        the right from being dropped; the caller still checks `len(table.columns)`, and that there are rows.
    pad: fill short rows with blanks. Otherwise they are refused, as any of their cells may be the missing one.
    is_data: given which of the file's first rows passed for a header, and those rows, whether it is data after all.
    """
    if is_frame(source):
        return _typed(frames.frame_columns(source), None, "DataFrame")
    if not is_path(source):
        raise InputError(f"a table must be a path or a DataFrame, got a {type(source).__name__}")
    path, shape = user_path(source), Shape(header, min_columns, pad, is_data)
    suffix = streams.format_suffix(path)
    if suffix in _ADVICE and path.is_file():
        raise InputError(f"cannot read {suffix} files as tables; {_ADVICE[suffix]}", path)
    if suffix in PARQUET_SUFFIXES:
        return _typed(frames.parquet_columns(path), path, "Parquet")
    if suffix in WORKBOOK_SUFFIXES:
        from tercet.io.tables.workbooks import sheet_rows

        rows, notes = sheet_rows(path, header)
        layout = find_layout([row for row in rows if filled_width(row[1])][:SAMPLE_ROWS], shape, path)
        return replace(_joined([layout.piece(rows, path)], layout, shape, path), format="workbook", notes=notes)
    file = DelimitedFile(path, encoding, shape)
    notes = ["double quotes were read as quoting"] if file.dialect == Dialect("\t", quoted=True) else []
    format = f"{SEPARATORS[file.dialect.separator]}-separated"
    return replace(_joined(file.pieces, file.layout, shape, path), format=format, notes=notes)


def _typed(named: frames.NamedColumns, path: Path | None, format: str) -> Table:
    table = Table([column for _, column in named], [name.strip() for name, _ in named], path, format=format)
    _check_cell_sizes(table)
    return table


def _joined(pieces: Sequence[Piece], layout: Layout, shape: Shape, path: Path) -> Table:
    columns = [pa.chunked_array([piece.columns[at] for piece in pieces], pa.string()) for at in range(layout.width)]
    lines = np.concatenate([piece.lines for piece in pieces])
    skipped = {"title": len(layout.titles), "blank": sum(piece.blank_rows for piece in pieces)}
    if all(column.null_count for column in columns):
        filled = reduce(pc.or_, (column.is_valid() for column in columns))
        skipped["blank"] += len(lines) - pc.sum(filled).as_py()
        columns, lines = [column.filter(filled) for column in columns], lines[filled.to_numpy()]
    if layout.header and len(layout.header) > 1 and len(repeats := _header_repeats(columns, layout.header)):
        skipped["repeated header"] = len(repeats)
        kept = np.delete(np.arange(len(lines)), repeats)
        columns, lines = [column.take(kept) for column in columns], lines[kept]
    width = len(layout.header) if layout.header else shape.min_columns
    while len(columns) > width and columns[-1].null_count == len(lines):
        columns.pop()
    skipped = {cause: count for cause, count in skipped.items() if count}
    table = Table(columns, layout.header, path, lines, skipped=skipped, preamble=layout.titles)
    if layout.header and len(columns) > width:
        raise table.error(wrong_width(len(columns), width), int(table.blank(-1).argmin()))
    _check_cell_sizes(table)
    return table


def _header_repeats(columns: list[pa.ChunkedArray], header: list[str]) -> np.ndarray:
    """The rows that equal the header, as joining files leaves them."""
    rows = None
    for column, name in zip(columns, header, strict=False):
        if name and (rows is None or len(rows)):
            same = pc.equal(column if rows is None else column.take(rows), name).fill_null(False).to_numpy()
            rows = np.flatnonzero(same) if rows is None else rows[same]
    return np.empty(0, dtype=int) if rows is None else rows


def _check_cell_sizes(table: Table) -> None:
    for column in table.columns:
        if pa.types.is_string(column.type) and column.nbytes > streams.MAX_CELL_BYTES:
            lengths = pc.binary_length(column)
            if (pc.max(lengths).as_py() or 0) > streams.MAX_CELL_BYTES:
                row = pc.index(lengths, pc.max(lengths)).as_py()
                raise table.error(f"a cell is longer than the limit of {streams.MAX_CELL_BYTES >> 20} MiB", row)
