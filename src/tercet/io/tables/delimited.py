"""Delimited text to columns, a block of lines at a time.

A regular block (one row a line, one width, tidy quotes) goes through Arrow's parser. Any other goes through
`Dialect.rows`, which defines the format and knows the line of every row.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tercet.errors import InputError
from tercet.io.tables import streams
from tercet.io.tables.dialects import BadQuote, Dialect, find_separator, tabs_are_quoted
from tercet.io.tables.layout import Layout, NoRows, Piece, Row, Shape, clean_text, find_layout

_EXCEL_HINT = re.compile(rb'"?sep=([\t,;|])"?[\t,;| ]*(?=[\r\n])')
_FIRST_LINES = re.compile(rb"(?:\s*+[^\r\n]++){1,20}")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_MOVIELENS_ROW = re.compile(rb"\s*\d+::[^\t\r\n]+::[^\t\r\n]*(?:[\r\n]|\Z)")
_NETWORKX_ROW = re.compile(  # two nodes and a Python dictionary, below any comments
    rb"(?:\s*+#[^\r\n]*+)*+\s*+[^ ,;|\t\r\n]++(?P<separator>[ ,;|])[^ ,;|\t\r\n]++(?P=separator)\{['}]"
)
_SAMPLE_BYTES = 2**18
_WIDE = 16


class DelimitedFile:
    """Reads the file on creation, into `pieces`."""

    def __init__(self, path: Path, encoding: str | None, shape: Shape) -> None:
        self.path = path
        self._blocks: Iterator[bytes] = streams.text_blocks(path, encoding)
        self._line = 1
        self._quoting_settled = False
        try:
            self._look_at_start(shape)
            self.pieces = list(self._pieces())
        except BadQuote as bad:
            cause = "a cell opens with a double quote that does not close at its end"
            raise InputError(f'{cause}; write "Live" album as """Live"" album"', path, bad.line) from None

    def _look_at_start(self, shape: Shape) -> None:
        block = b""
        while not block.strip():
            self._line += streams.count_lines(block)
            if not (block := next(self._blocks, b"")):
                raise NoRows("the file is empty", self.path)
        if named := _EXCEL_HINT.match(block):
            block = block[named.end() :]
        block += next(self._blocks, b"")  # a short last line, or the rest of a very wide start
        if tabbed := _tabbing(block):
            block, self._blocks = tabbed(block), map(tabbed, self._blocks)
        lines = _FIRST_LINES.match(block)
        start = block[: block.find(b"\n", max(_SAMPLE_BYTES, lines.end() if lines else 0)) + 1 or None].decode()
        separator = named[1].decode() if named else find_separator(start, shape, streams.format_suffix(self.path))
        self.dialect = Dialect(separator, quoted=separator != "\t")
        if '"' in start:
            self._settle_quoting(block, None)
        self._blocks = chain([block], self._blocks)
        if not (sample := self.dialect.sample(start, self._line)):
            list(self.dialect.rows(start, self._line))  # raises if a quote is the reason
        self.layout: Layout = find_layout(sample, shape, self.path)

    def _settle_quoting(self, block: bytes, width: int | None) -> None:
        """The first quote of a tab-separated file raises a question that takes the whole rest to answer."""
        if self.dialect.separator == "\t" and not self._quoting_settled:
            rest = list(self._blocks)
            self.dialect = Dialect("\t", tabs_are_quoted([block, *rest], width))
            self._blocks, self._quoting_settled = (rest.pop(0) for _ in range(len(rest))), True

    def _pieces(self) -> Iterator[Piece]:
        block, line = next(self._blocks), self._line
        while block:
            if b'"' in block:
                self._settle_quoting(block, self.layout.width)
            block, line = self._below_header(block, line)
            if line >= self.layout.first_line and (columns := regular_columns(block, self.dialect, self.layout.width)):
                yield Piece(columns, np.arange(line, line + len(columns[0]), dtype=np.int32))
                block, line = next(self._blocks, b""), line + len(columns[0])
                continue
            text, rows = block.decode(), list[Row]()
            try:
                rows.extend(self.dialect.rows(text, line))
                block, line = next(self._blocks, b""), line + streams.count_lines(block)
            except BadQuote as bad:
                may_close = bad.open and len(text) - bad.offset <= 2 * streams.MAX_CELL_BYTES
                if not (may_close and (block := next(self._blocks, b""))):
                    self.layout.piece(rows, self.path)  # a fault in an earlier row comes first
                    raise
                block, line = text[bad.offset :].encode() + block, bad.line
            yield self.layout.piece(rows, self.path)

    def _below_header(self, block: bytes, line: int) -> tuple[bytes, int]:
        """Drop the lines above the data, if the block has them all."""
        offset = 0
        for _ in range(line, self.layout.first_line):
            match = _LINE.match(block, offset)
            if not match or not match[0] or (self.dialect.quoted and match[0].count(b'"') % 2):
                return block, line  # a header that spans lines is left to `Dialect.rows`
            offset = match.end()
        return block[offset:], max(line, self.layout.first_line)


def _tabbing(start: bytes) -> Callable[[bytes], bytes] | None:
    """For the two common formats that no single separator splits, what rewrites their lines with tabs."""
    if _MOVIELENS_ROW.match(start):
        return lambda block: block.replace(b"::", b"\t")
    if row := _NETWORKX_ROW.match(start):
        ends = re.compile(rb"(?m)^([^%b\r\n]+)[%b]([^%b\r\n]+)[%b](?=\{)" % ((row["separator"],) * 4))
        return partial(ends.sub, rb"\1\t\2\t")
    return None


def regular_columns(block: bytes, dialect: Dialect, width: int) -> list[pa.Array] | None:
    """The block's columns if each of its lines is blank or one row of that width, else None."""
    separator, quoted = dialect.separator, dialect.quoted and b'"' in block
    if quoted and not dialect.all_cells_match(block, rf'"(?:[^"\r\n]|"")*"|[^"{separator}\r\n]*'):
        return None
    if separator == " " and b"\t" in block:
        if quoted:
            return None
        block = block.replace(b"\t", b" ")
    if width > _WIDE and streams.count_lines(block) * width > 2 * len(block):  # Arrow gives blank lines every cell
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quoted and '"', ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [clean_text(column.combine_chunks()) for column in table.columns]
    if separator == " " and any(column.null_count for column in columns):  # a run of spaces is one separator
        return None
    return columns
