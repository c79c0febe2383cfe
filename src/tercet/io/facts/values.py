"""What a column of a table holds."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io.tables.frames import is_numeric
from tercet.io.tables.numbers import is_gap
from tercet.io.tables.table import Table
from tercet.io.tables.times import holds_dates, number_notation

_SAMPLE_ROWS = 50_000
_FIRST_CELLS = 100
_SLIPS = 3
_YEARS = (1800, 2100)
FEW = 10  # values, as on a scale of ratings


class Values:
    """What one column holds, judged by a sample of the rows."""

    def __init__(self, sample: Table, position: int) -> None:
        self._sample, self.position = sample, position
        self._column = sample.columns[position]

    @cached_property
    def names(self) -> pa.Array:
        if pa.types.is_nested(self._column.type):
            return pa.array([], pa.string())
        return pc.unique(self._sample.text(self.position)).drop_null()

    @property
    def count(self) -> int:
        return len(self.names)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The column's numbers, in order, if all but a few slips are numbers. None for codes such as 007 too."""
        if not self.count or not (is_numeric(self._column) or self._starts_with_numbers()):
            return None
        try:
            numbers = self._sample.numbers(self.position)[~is_gap(self._sample.text(self.position))]
        except InputError:
            return np.array([0.5])  # 1,234 is a number either way, and reading it explains the doubt
        read = numbers[np.isfinite(numbers)]
        slips = len(numbers) - len(read)
        return read if len(read) and slips <= min(len(read) / 3, max(_SLIPS, len(read) / 100)) else None

    def _starts_with_numbers(self) -> bool:
        start = self.names[:_FIRST_CELLS]
        written = start.filter(~is_gap(pa.chunked_array([start])))
        words = pc.sum(pc.match_substring_regex(written, r"[^-+−.,'’eE\d\pZ]")).as_py() or 0
        return words <= _SLIPS and not pc.any(pc.match_substring_regex(written, r"^0\d")).as_py()

    @cached_property
    def is_date(self) -> bool:
        return holds_dates(self._sample, self.position)

    @property
    def is_whole(self) -> bool:
        return self.numbers is not None and not (self.numbers % 1).any()

    @property
    def is_text(self) -> bool:
        return self.numbers is None and not self.is_date and self.count > 0

    @cached_property
    def is_time(self) -> bool:
        """Dates, timestamps or years, which need no header to be known."""
        if self.numbers is None:
            return self.is_date
        return self.is_years or number_notation(self.numbers) != "steps"

    @property
    def is_years(self) -> bool:
        return self.numbers is not None and self.is_whole and _YEARS[0] <= self.least <= self.numbers.max() <= _YEARS[1]

    @property
    def least(self) -> float:
        return np.nan if self.numbers is None else float(self.numbers.min())

    @property
    def has_digits(self) -> bool:
        """In every name, as ids have."""
        return bool(pc.all(pc.match_substring_regex(self.names, r"\d")).as_py())

    @property
    def is_measure(self) -> bool:
        """Times, fractions and negative numbers, which seldom are names."""
        return self.is_time or (self.numbers is not None and (not self.is_whole or self.least < 0))

    @property
    def is_rising(self) -> bool:
        return self.numbers is not None and self.count > 2 and not (np.diff(self.numbers) < 0).any()

    @property
    def is_row_number(self) -> bool:
        return self.is_whole and self.is_rising and self.count == len(self._sample) and self.position == 0

    @property
    def counts_up(self) -> bool:
        """From 0 or 1 and with few gaps, as ids that were given out in order."""
        if self.numbers is None or not self.is_whole:
            return False
        return self.least in (0, 1) and self.numbers.max() <= 1.25 * self.count

    @property
    def is_all_different(self) -> bool:
        return self.count == len(self._sample)

    def is_within(self, *words: str) -> bool:
        """Whether it has values, and each is one of these in any letter case."""
        return 0 < self.count <= len(words) and all(name.lower() in words for name in self.names.to_pylist())

    def is_copy_of(self, other: Values) -> bool:
        return self._column.equals(other._column)

    def shared(self, other: Values) -> pa.Array:
        return self.names.filter(pc.is_in(self.names, other.names))

    def likeness(self, other: Values) -> float:
        """Of the names in either column, the share that are in both."""
        shared = len(self.shared(other))
        return shared / max(self.count + other.count - shared, 1)


def column_values(table: Table) -> list[Values]:
    sample = table.sample(_SAMPLE_ROWS)
    return [Values(sample, at) for at in range(len(table.columns))]
