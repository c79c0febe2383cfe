"""How delimited text is split into cells, and which of those ways a file uses."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tercet.io.tables.layout import (
    COMMENT_SIGNS,
    SAMPLE_ROWS,
    SPACES,
    Row,
    Shape,
    commonest,
    filled_width,
    header_candidates,
)
from tercet.io.tables.streams import count_lines

SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_OPEN_QUOTE = re.compile(r'[ \t]*"(?:[^"]++|"")*+\Z')
# Unlike those of "Osei, Kofi", "2,5" and "1,000,000"
_BARE_COMMA = re.compile(r",(?! )(?:(?<!\d,)|(?!\d)|(?!\d{3},)\d+,\d)")
_QUOTED_ROW = re.compile(rb'"[^"\t\r\n]*"(?:\t"[^"\t\r\n]*")+[\r\n]')
_OTHER_THAN_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_HEADER_WITHIN = 20


class BadQuote(Exception):
    """A quoted cell without a proper end, in the row at `line` and `offset`. More text might close it if `open`."""

    def __init__(self, line: int, offset: int, open: bool) -> None:
        self.line, self.offset, self.open = line, offset, open


@dataclass(frozen=True)
class Dialect:
    """RFC 4180, except that spaces may surround a quoted cell and a run of spaces is one separator."""

    separator: str
    quoted: bool

    def rows(self, text: str, line: int = 1) -> Iterator[Row]:
        """Each row, blank ones included, with the line on which it starts."""
        offset = 0
        while offset < len(text) and (match := _LINE.match(text, offset)):
            if not (self.quoted and '"' in match[1]):
                yield (
                    line,
                    re.findall(r"[^ \t]+", match[1]) if self.separator == " " else match[1].split(self.separator),
                )
                line, offset = line + 1, match.end()
                continue
            cells, end, more = [], offset, True
            while more:
                if not (cell := self._cell.match(text, end)):
                    raise BadQuote(line, offset, bool(_OPEN_QUOTE.match(text, end)))
                cells.append(cell["plain"] if cell["quoted"] is None else cell["quoted"].replace('""', '"'))
                end, more = cell.end(), cell["gap"] is not None
            yield line, cells
            line, offset = line + count_lines(text[offset:end].encode()), end

    def sample(self, text: str, line: int = 1) -> list[Row]:
        """The first rows that are not blank, as far as they can be read."""
        rows: list[Row] = []
        with suppress(BadQuote):
            rows.extend(islice((row for row in self.rows(text, line) if filled_width(row[1])), SAMPLE_ROWS))
        if self.separator == " ":
            for _, cells in rows:
                if cells[0] in COMMENT_SIGNS:  # the sign is no column of its own
                    cells[:2] = [f"{cells[0]} {''.join(cells[1:2]) or '-'}"]
        return rows

    def all_cells_match(self, text: bytes, cell: str) -> bool:
        pattern = rf"\A(?:(?:{cell})[{self.separator}\r\n])*(?:{cell})\z"
        return pc.match_substring_regex(pa.array([text], pa.large_binary()), pattern)[0].as_py()

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        gap = " \t" if self.separator == " " else self.separator
        before = " *+" if self.separator == "\t" else "[ \t]*+"
        after = "" if self.separator == " " else before
        return re.compile(
            rf'{before}(?:"(?P<quoted>(?:[^"]++|"")*+)"{after}'
            rf'|(?P<plain>(?:"[^"{gap}\r\n]*+")?(?!")[^{gap}\r\n]*+))'  # such as 12" single, or "Weird" Al
            rf"(?:(?P<gap>[{gap}])|\r\n?|\n|\Z)"
        )


class _Merit(NamedTuple):
    """The signs for a separator, strongest first."""

    known_header: bool
    trust: int
    wide_enough: bool
    share_alike: float
    separates: bool
    """False for commas that all look like part of a name or a number."""
    holds_triples: bool
    suits_extension: bool


def find_separator(text: str, shape: Shape, suffix: str) -> str:
    """The separator of a file that starts with this text."""
    merits = {separator: _merit(separator, text, shape, suffix) for separator in SEPARATORS}
    ranked = [(merit, separator) for separator, merit in merits.items() if merit]
    return max(ranked)[1] if ranked else _usual_separator(suffix)


def _usual_separator(suffix: str) -> str:
    return "\t" if suffix in (".tsv", ".tab") else ","


def _merit(separator: str, text: str, shape: Shape, suffix: str) -> _Merit | None:
    """None if the separator is out of the question."""
    dialect = Dialect(separator, separator != "\t" or ('"' in text and tabs_are_quoted([text.encode()], None)))
    rows = [[cell.strip(SPACES) for cell in cells] for _, cells in dialect.sample(text)]
    if not rows:
        return None
    known_header = _has_known_header(rows, shape)
    widths = [len(cells) for cells in rows if not cells[0].startswith(COMMENT_SIGNS)] or list(map(len, rows))
    if len(widths) > 1 and len(rows[0]) == 1 and rows[0][0].isdecimal():  # a count of the rows
        del widths[0]
    width = commonest(reversed(widths))
    wide_enough, alike = width >= max(shape.min_columns, 2), widths.count(width) / len(widths)
    if separator == " ":  # names hold spaces so often that any other separator comes first
        regular = wide_enough and (alike > 0.5 if shape.min_columns > 1 else alike == 1)
        regular &= not any("\n" in cell for cell in rows[0])  # a stray quote has swallowed lines
        return _Merit(False, 0, wide_enough, alike, True, width > 2, False) if regular or known_header else None
    if not known_header and width == 1 and widths[0] == 1:
        return None
    if not wide_enough and min(widths) == 1:
        trust = -1  # such as the commas of Paris,_Texas in a file with spaces between its cells
    elif separator == "," and width == 2 and not _OTHER_THAN_DECIMAL_COMMA.search(text):
        trust = -1  # "mira tobin 0,5"
    elif separator == "\t" and wide_enough and not (suffix == ".csv" and (width == 2 or _is_quoted_csv(text))):
        trust = 2  # names hardly ever hold tabs
    else:
        trust = 1
    separates = separator != "," or bool(_BARE_COMMA.search(text))
    return _Merit(known_header, trust, wide_enough, alike, separates, width > 2, separator == _usual_separator(suffix))


def _is_quoted_csv(text: str) -> bool:
    return '"' in text and Dialect(",", True).all_cells_match(text.encode(), r'"(?:[^"]|"")*"|[^",\r\n]*')


def _has_known_header(rows: list[list[str]], shape: Shape) -> bool:
    if not callable(shape.header):
        return False
    return any(len(rows[at]) > 1 and shape.header(rows[at]) for at in header_candidates(rows)[:_HEADER_WITHIN])


def tabs_are_quoted(blocks: Iterable[bytes], width: int | None) -> bool:
    """TSV has no quoting, but spreadsheets, R and Python's csv module use it there anyway.

    Quotes count as quoting only if every one of them stands where such a program would put it.
    """
    text = b"".join(block for block in blocks if b'"' in block)
    plain, quoted = Dialect("\t", False), Dialect("\t", True)
    where_needed = r'"[^"]*(?:[\t\r\n,;]|"")(?:[^"]|"")*"|[^"\t\r\n]*'
    around_all_text = r'"(?:[^"]|"")*"|[-+.,:/\deE ]*|NA|TRUE|FALSE|True|False'
    if not (quoted.all_cells_match(text, where_needed) or quoted.all_cells_match(text, around_all_text)):
        return False
    if _QUOTED_ROW.match(text) or quoted.all_cells_match(text, r'"(?:[^"\t\r\n]|"")*"|[^"\t\r\n]*'):
        return True
    # Two stray quotes can pass for one long cell. If the lines make a regular table as they are, they are its rows.
    width = width or next((len(cells) for _, cells in quoted.sample(text.decode())), 0)
    return not all(len(cells) == width for _, cells in plain.rows(text.decode()) if filled_width(cells))
