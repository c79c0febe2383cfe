"""Delimited text: finds the separator, then splits blocks of lines into columns.

A regular block (one row a line, one width, tidy quotes) goes through Arrow's parser. Any other goes through
`Dialect.rows`, which defines the format and knows the line of every row.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tercet.errors import InputError
from tercet.io import streams
from tercet.io.layout import SAMPLE_ROWS, Layout, Piece, Row, Shape, clean_text, commonest, filled_width, find_layout

SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}
_SAMPLE_BYTES = 2**18
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_EXCEL_HINT = re.compile(rb'"?sep=([\t,;|])"?[\t,;| ]*(?=[\r\n])')
_COMMA_BETWEEN_CELLS = re.compile(r",(?! )(?:(?<!\d,)|(?!\d))")


class _BadQuote(Exception):
    """A quoted cell without a proper end, in the row at `line` and `offset`. More text might close it if `open`."""

    def __init__(self, line: int, offset: int, open: bool) -> None:
        self.line, self.offset, self.open = line, offset, open


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool

    def rows(self, text: str, line: int = 1) -> Iterator[Row]:
        """Each row, blank ones included, with the line on which it starts."""
        gap, pad = (" \t", "") if self.separator == " " else (self.separator, " \t".replace(self.separator, ""))
        lead, trail = (r"[ \t]*+", r"(?=[ \t\r\n]|\Z)") if self.separator == " " else (f"[{pad}]*+", f"[{pad}]*+")
        cell_pattern = re.compile(
            rf'{lead}(?:"((?:[^"]++|"")*+)"{trail}'  # a quoted cell
            rf'|((?:"[^"{gap}\r\n]*+"|(?!"))[^{gap}\r\n]*+))'  # plain text, such as 12" single or "Weird" Al
            rf"(?:([{gap}])|\r\n?|\n|\Z)"
        )
        offset = 0
        while offset < len(text) and (match := _LINE.match(text, offset)):
            if self.quoted and '"' in match[1]:
                cells, end = [], offset
                while True:
                    if not (cell := cell_pattern.match(text, end)):
                        raise _BadQuote(line, offset, bool(re.compile(r'\s*"(?:[^"]++|"")*+\Z').match(text, end)))
                    cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
                    end = cell.end()
                    if cell[3] is None:
                        break
                yield line, cells
                line, offset = line + streams.count_lines(text[offset:end].encode()), end
            else:
                yield line, re.findall(r"[^ \t]+", match[1]) if self.separator == " " else match[1].split(gap)
                line, offset = line + 1, match.end()

    def sample(self, text: str) -> list[Row]:
        """The first rows that are not blank, as far as they can be read."""
        rows: list[Row] = []
        with suppress(_BadQuote):
            rows.extend(islice((row for row in self.rows(text) if filled_width(row[1])), SAMPLE_ROWS))
        return rows

    def regular_columns(self, block: bytes, width: int) -> list[pa.Array] | None:
        """The block's columns if each of its lines is one row of that width, else None."""
        quoted = self.quoted and b'"' in block
        if quoted and not _all_cells_match(block, self.separator, rf'"(?:[^"\r\n]|"")*"|[^"{self.separator}\r\n]*'):
            return None
        if self.separator == " " and b"\t" in block:
            return None
        names = list(map(str, range(width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=quoted and '"', ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        columns = [clean_text(column.combine_chunks()) for column in table.columns]
        if self.separator == " " and any(column.null_count for column in columns):  # a run of spaces is one gap
            return None
        return columns


def read_delimited(path: Path, encoding: str | None, shape: Shape) -> tuple[Dialect, Layout, list[Piece]]:
    blocks = deque(streams.text_blocks(path, encoding))
    named = _EXCEL_HINT.match(blocks[0]) if blocks else None
    if named:
        blocks[0] = blocks[0][named.end() :]
    start = _start_of(blocks)
    separator = named[1].decode() if named else _find_separator(start, shape, streams.format_suffix(path))
    dialect = Dialect(separator, separator != "\t" or _tabs_are_quoted(blocks, start))
    try:
        sample = dialect.sample(start) or [row for row in dialect.rows(start) if filled_width(row[1])]
        layout = find_layout(sample, shape, path)
        return dialect, layout, list(_pieces(blocks, dialect, layout, path))
    except _BadQuote as bad:
        cause = "a cell opens with a double quote that does not close at its end"
        raise InputError(
            f'{cause}; write a quote within a name twice, as in """Live"" album"', path, bad.line
        ) from None


def _pieces(blocks: deque[bytes], dialect: Dialect, layout: Layout, path: Path) -> Iterator[Piece]:
    """Uses the blocks up as it goes, so that the file is not in memory twice."""
    line = 1
    while blocks:
        block = blocks.popleft()
        while line < layout.first_line and block:
            end = re.search(rb"\r\n?|\n|\Z", block)
            if dialect.quoted and end and block.count(b'"', 0, end.end()) % 2:
                break  # a title or header that may span lines
            block, line = block[end.end() if end else 0 :], line + 1
        columns = dialect.regular_columns(block, layout.width) if block and line >= layout.first_line else None
        if columns is not None:
            yield columns, np.arange(line, line + len(columns[0]), dtype=np.int32)
            line += len(columns[0])
            continue
        text, rows = block.decode(), list[Row]()
        try:
            rows.extend(dialect.rows(text, line))
            line += streams.count_lines(block)
        except _BadQuote as bad:
            if not (bad.open and blocks and len(text) - bad.offset <= 2 * streams.MAX_CELL_BYTES):
                layout.piece(rows, path)  # an earlier fault comes first
                raise
            blocks[0], line = text[bad.offset :].encode() + blocks[0], bad.line
        yield layout.piece(rows, path)


def _start_of(blocks: deque[bytes]) -> str:
    """Whole lines from the start of the text: enough to judge it by, even if it is very wide."""
    start = b""
    for block in blocks:
        if len(start) >= _SAMPLE_BYTES and start.strip():
            break
        start += block
    enough = re.compile(rb"(?:\s*+[^\r\n]++){20}").match(start)
    return start[: start.find(b"\n", max(_SAMPLE_BYTES, enough.end() if enough else len(start))) + 1 or None].decode()


def _find_separator(text: str, shape: Shape, suffix: str) -> str:
    """The separator that yields a known header, else the one that splits most rows alike."""
    usual = "\t" if suffix in (".tsv", ".tab") else ","
    merits = {}
    for separator in SEPARATORS:
        rows = [cells for _, cells in Dialect(separator, separator != "\t").sample(text)]
        rows = [cells for cells in rows if not cells[0].startswith("#")] or rows
        if not rows:
            continue
        widths = list(map(len, rows))
        width = commonest(reversed(widths))
        known = callable(shape.header) and any(
            len(cells) > 1 and shape.header([cell.strip() for cell in cells]) for cells in rows[:20]
        )
        if known or 2 * sum(count > 1 for count in widths) > len(widths) or (separator == usual and widths[0] > 1):
            wide_enough = width >= max(shape.min_columns, 2)
            alike = widths.count(width) / len(widths)
            # Names hold spaces often and tabs hardly ever, which outweighs how alike the rows are.
            trust = {" ": 0, "\t": 2 if wide_enough and not (suffix == ".csv" and '"' in text) else 1}.get(separator, 1)
            habit = int(separator == usual)
            if separator == "," and not _COMMA_BETWEEN_CELLS.search(text):  # only as in "Osei, Kofi" and "2,5"
                habit = -1
            if trust and not wide_enough and min(widths) == 1:
                trust = -1
            if separator != " " or known or (wide_enough and (alike > 0.5 if shape.min_columns > 1 else alike == 1)):
                merits[separator] = (known and separator != " ", trust, wide_enough, alike, habit)
    return max(merits, key=merits.__getitem__, default=usual)


def _tabs_are_quoted(blocks: deque[bytes], start: str) -> bool:
    """TSV has no quoting, but spreadsheets, R and Python's csv module use it there anyway.

    Quotes count as quoting only if all of them stand just where such a program would put them.
    """
    text = b"".join(block for block in blocks if b'"' in block)
    if not text:
        return False
    where_needed = r'"[^"]*(?:[\t\r\n,;]|"")(?:[^"]|"")*"|[^"\t\r\n]*'
    around_all_text = r'"(?:[^"]|"")*"|[-+.,:/\deE ]*|NA|TRUE|FALSE|True|False'
    if not any(_all_cells_match(text, "\t", cell) for cell in (where_needed, around_all_text)):
        return False
    # Two stray quotes can pass for one long cell. If the lines make a regular table as they are, they are rows.
    plain, quoted = (Dialect("\t", flag) for flag in (False, True))
    if re.search(rb'\A(?:[^"]*+"[^"\t\r\n]*+")*+[^"]*+\Z', text):
        return True
    widths = {len(cells) for _, cells in plain.rows(text.decode()) if filled_width(cells)}
    return len(widths) > 1 or widths != {len(cells) for _, cells in quoted.sample(start)[:1]}


def _all_cells_match(text: bytes, separator: str, cell: str) -> bool:
    pattern = rf"\A(?:(?:{cell})[{separator}\r\n])*(?:{cell})\z"
    return pc.match_substring_regex(pa.array([text], pa.large_binary()), pattern)[0].as_py()
