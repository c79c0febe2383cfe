"""Columns of dates, timestamps or step numbers."""

from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.graph.graph import Clock
from tercet.io.tables.frames import is_dated, is_numeric
from tercet.io.tables.numbers import is_gap
from tercet.io.tables.table import Table

Notation = Literal[
    "dates", "day first", "month first", "yyyymmdd", "spreadsheet days", "steps",
    "seconds", "milliseconds", "microseconds", "nanoseconds",
]  # fmt: skip

_UNITS: dict[Notation, float] = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_UNIX_SECONDS = (3e8, 4.2e9)  # 1979 to 2103. Smaller numbers are as likely to be counts or ids.
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 and 2100, as a spreadsheet counts days
_DAY = 86_400
_COMPACT_DATES = (18000101, 21991231)
_YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-./]) ?(?P<second>\d\d?)[-./] ?(?P<year>\d{4}|\d\d)(?P<rest>(?:[ ,T].*)?)$"
_YEAR_FIRST = r"^\d{4}(?:-\d\d$|[-./]\d\d?[-./]\d\d?(?:$|[ T]))"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_NAMED = rf"(?i)^(?:[a-z]{{3,9}},? )?(?:\d\d?\w*\.?[ -])?{_MONTH}[ ,-].*\d\d"
_DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|(?:{_MONTH_NAMED})"
_FIRST_CELLS = 100
_NEARLY_ALL = 0.9
_CENTURY_TURNS = 69  # as in POSIX: 68 is 2068, and 69 is 1969


class Times(NamedTuple):
    values: np.ndarray
    """float64 seconds since 1970 in UTC, or step numbers. NaN where the cell is blank."""
    notation: Notation


def clock_of(notation: Notation) -> Clock:
    return "step" if notation == "steps" else "date"


def holds_dates(table: Table, position: int) -> bool:
    """Whether nearly all of the column is written as dates."""
    column = table.columns[position]
    if not pa.types.is_string(column.type):
        return is_dated(column)
    return _starts_with_dates(column) and _share_of_dates(column) > _NEARLY_ALL


def _starts_with_dates(text: pa.ChunkedArray) -> bool:
    return _share_of_dates(text.drop_null()[:_FIRST_CELLS]) > 0


def _share_of_dates(text: pa.ChunkedArray) -> float:
    return pc.mean(pc.match_substring_regex(text.filter(~is_gap(text)), _DATE)).as_py() or 0


def number_notation(numbers: np.ndarray) -> Notation:
    """What a column of numbers counts, by their size. A 0 among timestamps stands for an unknown time."""
    known = numbers[(numbers != 0) & ~np.isnan(numbers)]
    if not len(known):
        return "steps"
    least, median, most = known.min(), np.median(known[:: len(known) // 1000 + 1]), known.max()
    for notation, unit in _UNITS.items():
        if _UNIX_SECONDS[0] <= median / unit and most / unit <= _UNIX_SECONDS[1] and least * 1000 > most:
            return notation
    if _COMPACT_DATES[0] <= least and most <= _COMPACT_DATES[1] and not np.isnan(_compact_dates(known)).any():
        return "yyyymmdd"
    return "steps"


def read_times(table: Table, position: int, usual: Notation | None = None) -> Times:
    """`usual` is the notation of earlier files, which settles what this column's own cells leave open."""
    column = table.columns[position]
    if is_dated(column):
        return Times(_seconds(column), "dates")
    if is_numeric(column) or not _starts_with_dates(table.text(position)):
        times = _from_numbers(table.numbers(position), usual, is_headed_date="date" in table.title(position).lower())
    else:
        times = _from_text(table, position, usual)
    unread = ~np.isfinite(times.values)
    if unread.sum() > column.null_count and (stray := unread & ~is_gap(table.text(position))).any():
        row = int(stray.argmax())
        cause = f"{table.row(row)[position]!r} in column {table.title(position)!r} is not a time"
        raise table.error(f"{cause} like the others: write dates as 2024-03-31, or pass --time none", row)
    return times


def _from_numbers(numbers: np.ndarray, usual: Notation | None, *, is_headed_date: bool) -> Times:
    notation = usual if usual == "steps" else number_notation(numbers)
    if notation == "steps" and usual in _UNITS:
        notation = usual
    if notation == "steps" != usual and (is_headed_date or usual == "spreadsheet days"):
        known = numbers[~np.isnan(numbers)]
        if len(known) and _SPREADSHEET_DAYS[0] <= known.min() and known.max() <= _SPREADSHEET_DAYS[1]:
            return Times((numbers - _SPREADSHEET_DAYS[0]) * _DAY, "spreadsheet days")
    if notation == "yyyymmdd":
        return Times(_compact_dates(numbers), notation)
    return Times(numbers / _UNITS.get(notation, 1), notation)


def _compact_dates(numbers: np.ndarray) -> np.ndarray:
    import pandas as pd

    distinct, places = np.unique(numbers, return_inverse=True)
    dates = pd.to_datetime([f"{number:.10g}" for number in distinct], format="%Y%m%d", errors="coerce")
    return _seconds(pa.chunked_array([pa.array(dates)]))[places]


def _seconds(column: pa.ChunkedArray) -> np.ndarray:
    zone = getattr(column.type, "tz", None)
    microseconds = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return microseconds.cast(pa.float64(), safe=False).to_numpy() / 1e6


def _from_text(table: Table, position: int, usual: Notation | None) -> Times:
    text = table.text(position)
    if (seconds := _from_iso(text)) is not None:
        return Times(seconds, "dates")
    encoded = pc.dictionary_encode(text, null_encoding="encode").combine_chunks()
    distinct = pc.replace_substring(encoded.dictionary, " UTC", "")
    parts = pc.extract_regex(distinct, _YEAR_LAST)
    notation: Notation = "dates"
    written = pc.if_else(pc.match_substring_regex(distinct, _DATE), distinct, None)
    if parts.null_count < len(parts):
        notation = _order(table, position, parts.drop_null(), usual)
        written = pc.coalesce(_year_first(parts, notation), written)
    seconds = _from_iso(pa.chunked_array([written]))
    return Times((_parsed(written) if seconds is None else seconds)[encoded.indices.to_numpy()], notation)


def _from_iso(text: pa.ChunkedArray) -> np.ndarray | None:
    """Seconds, if all is strict ISO 8601 with no offsets or with one in every cell."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text[:_FIRST_CELLS].cast(pa.timestamp("us", zone))  # a whole column is slow to fail
            return _seconds(text.cast(pa.timestamp("us", zone)))
    return None


def _order(table: Table, position: int, parts: pa.StructArray, usual: Notation | None) -> Notation:
    """Which of 01/02/2024 is the month."""
    first, second = (pc.struct_field(parts, name).cast(pa.int8()).to_numpy() for name in ("first", "second"))
    if first.max() > 12 or pc.struct_field(parts, "mark")[0].as_py() == ".":
        return "day first"
    if second.max() > 12:
        return "month first"
    if usual in ("day first", "month first"):
        return usual
    if (first == second).all():
        return "day first"
    example = next(cell for cell in parts.to_pylist() if int(cell["first"]) != int(cell["second"]))
    cell = example["mark"].join([example["first"], example["second"], example["year"]])
    row = max(pc.index(pc.starts_with(table.text(position), cell), True).as_py(), 0)
    cause = f"{cell} in column {table.title(position)!r} may have the day or the month first"
    raise table.error(f"{cause}: write dates as 2024-03-31, or pass --time none", row)


def _year_first(parts: pa.StructArray, notation: Notation) -> pa.Array:
    first, second, year, rest = (pc.struct_field(parts, name) for name in ("first", "second", "year", "rest"))
    day, month = (first, second) if notation == "day first" else (second, first)
    century = pc.if_else(pc.less(year.cast(pa.int16()), _CENTURY_TURNS), "20", "19")
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), pc.binary_join_element_wise(century, year, ""), year)
    date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), "-")
    return pc.binary_join_element_wise(date, rest, "")


def _parsed(written: pa.Array) -> np.ndarray:
    """Seconds for dates that have the year first or the month's name, and NaN for anything else."""
    import pandas as pd

    def parsed(texts: pd.Series, format: str) -> np.ndarray:
        return _seconds(pa.chunked_array([pa.array(pd.to_datetime(texts, format=format, utc=True, errors="coerce"))]))

    texts = pd.Series(written.to_pylist(), dtype=object)
    seconds = parsed(texts, "ISO8601").copy()
    # pandas' lenient parser would read 2024-31-03 as a date, so it gets only what has a word in it.
    is_wordy = pc.match_substring_regex(written, "[A-Za-z]{2}|, ").fill_null(False).to_numpy(zero_copy_only=False)
    if (unread := is_wordy & np.isnan(seconds)).any():
        # It is slow too, so the format of the first cell goes before it.
        morning = texts[unread].iloc[0].replace("PM", "AM").replace(" 12:", " 11:")  # it cannot guess from 1:05 PM
        format = pd.tseries.api.guess_datetime_format(morning)
        if format is not None and "%Y-%d" not in format:
            seconds[unread] = parsed(texts[unread], format)
    if (unread := is_wordy & np.isnan(seconds)).any():
        seconds[unread] = parsed(texts[unread], "mixed")
    return seconds
