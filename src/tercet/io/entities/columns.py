"""What a column about entities holds: numbers, dates, categories or text."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.arrays import first_occurrences, pair_keys
from tercet.graph.attributes import Attribute
from tercet.io.tables.numbers import is_gap
from tercet.io.tables.table import Table
from tercet.io.tables.times import holds_dates, read_times

FEW_LEVELS = 20
_LARGEST = float(np.finfo(np.float32).max)
_FIRST_CELLS = 1000
_LIST_MARK = "|"  # as in MovieLens's genres and KGX's categories


def read_numbers(table: Table, position: int, advice: str = "") -> np.ndarray:
    """float64 with NaN for a gap. Anything else that is not a number is refused."""
    values = table.numbers(position)
    if (row := _first_stray(table, position, values)) is not None:
        raise _not_a_number(table, position, row, advice)
    return _within_range(table, position, values)


def numbers_if_any(table: Table, position: int, advice: str = "") -> np.ndarray | None:
    """As `read_numbers`, but None for a column of texts or codes."""
    column = table.columns[position]
    if pa.types.is_string(column.type) and pc.any(pc.match_substring_regex(column[:_FIRST_CELLS], r"^0\d+$")).as_py():
        return None  # leading zeros mark codes, such as postcodes
    values = table.numbers(position)
    read = values[~np.isnan(values)]
    if not len(read) and column.null_count < len(column):
        return None
    if (row := _first_stray(table, position, values)) is not None:
        # Levels such as 1, 2, 3, "4+" repeat; a slip among measurements does not.
        strays = len(values) - len(read) - is_gap(table.text(position)).sum()
        if strays > len(read) / 2 or len(np.unique(read)) <= min(FEW_LEVELS, len(read) / 2):
            return None
        raise _not_a_number(table, position, row, advice)
    return _within_range(table, position, values)


def _first_stray(table: Table, position: int, values: np.ndarray) -> int | None:
    unread = np.isnan(values)
    if unread.sum() == table.columns[position].null_count:
        return None
    stray = unread & ~is_gap(table.text(position))
    return int(stray.argmax()) if stray.any() else None


def _not_a_number(table: Table, position: int, row: int, advice: str) -> InputError:
    cause = f"{table.row(row)[position]!r} in column {table.title(position)!r} is not a number"
    return table.error(f"{cause}: {advice}" if advice else cause, row)


def _within_range(table: Table, position: int, values: np.ndarray) -> np.ndarray:
    if (huge := np.abs(values) > _LARGEST).any():
        row = int(huge.argmax())
        what = "an infinite" if np.isinf(values[row]) else "too large a"
        raise table.error(f"column {table.title(position)!r} holds {what} value", row)
    return values


def composed(texts: pa.Array) -> pa.Array:
    """With each accented letter as one character, however the program that saved it wrote it."""
    return pa.array([text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()], pa.string())


def positions_among(names: pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """−1 for a name that is not known, however its accents are stored."""
    positions = pc.index_in(names, known)
    if positions.null_count and not all(pc.all(pc.string_is_ascii(texts)).as_py() for texts in (names, known)):
        written = pc.unique(names)
        found = pc.index_in(composed(written), composed(known))
        positions = pc.coalesce(positions, found.take(pc.index_in(names, written)))
    return positions.fill_null(-1).to_numpy()


def read_texts(texts: pa.ChunkedArray, entities: np.ndarray) -> Attribute:
    """A category, or text if too few entities share a value, as with names and descriptions."""
    written = pc.unique(texts).drop_null()
    spelled = composed(written)
    levels = pc.unique(spelled).sort()
    filled = texts.is_valid().to_numpy()
    codes = pc.index_in(spelled, levels).take(pc.index_in(texts.drop_null(), written)).to_numpy().astype(np.int32)
    is_mostly_distinct = len(levels) == len(codes) > 3 or len(levels) > max(10, len(codes) / 2)
    return Attribute("text" if is_mostly_distinct else "category", entities[filled], codes, tuple(levels.to_pylist()))


def from_numbers(values: np.ndarray, entities: np.ndarray, *, dates: bool = False) -> Attribute:
    filled = ~np.isnan(values) if np.isnan(values).any() else slice(None)  # whole columns share their `entities`
    return Attribute("date" if dates else "number", entities[filled], values[filled])


def read_attribute(table: Table, position: int, entities: np.ndarray, notes: list[str]) -> Attribute | None:
    """Row i describes entities[i]. None for a column that is blank, or that holds lists of anything but text."""
    column = table.columns[position]
    if column.null_count == len(column):
        return None
    if pa.types.is_nested(column.type):
        is_texts = getattr(column.type, "value_type", None) in (pa.string(), pa.large_string())
        return _each_once(_from_lists(column, entities)) if is_texts else None
    try:
        if holds_dates(table, position):
            return _each_once(from_numbers(read_times(table, position).values, entities, dates=True))
        if (numbers := _numbers_without_slips(table, position, notes)) is not None:
            return _each_once(from_numbers(numbers, entities))
    except InputError as doubt:
        notes.append(f"column {table.title(position)!r} was read as text: {doubt.cause.partition(': write')[0]}")
    texts = table.text(position)
    if pc.any(pc.match_substring(texts, _LIST_MARK)).as_py():
        listed = _from_lists(pc.split_pattern(texts, _LIST_MARK), entities)
        if listed.type == "category":
            return _each_once(listed)
    return _each_once(read_texts(texts, entities))


def _numbers_without_slips(table: Table, position: int, notes: list[str]) -> np.ndarray | None:
    try:
        return numbers_if_any(table, position)
    except InputError as slip:
        values = table.numbers(position)
        place = "" if slip.line is None else f"line {slip.line}: "
        notes.append(f"{place}{slip.cause}; such cells count as blank")
        return np.where(np.abs(values) <= _LARGEST, values, np.nan)


def _from_lists(lists: pa.ChunkedArray, entities: np.ndarray) -> Attribute:
    owners = np.repeat(entities, pc.list_value_length(lists).fill_null(0).to_numpy())
    return read_texts(pc.utf8_trim_whitespace(pc.list_flatten(lists).cast(pa.string())), owners)


def _each_once(attribute: Attribute) -> Attribute:
    """An entity with a row for each of its types repeats its other values."""
    values = np.unique(attribute.values, return_inverse=True)[1]
    kept = first_occurrences(pair_keys(attribute.entities, values, len(values)))
    return Attribute(attribute.type, attribute.entities[kept], attribute.values[kept], attribute.texts)
