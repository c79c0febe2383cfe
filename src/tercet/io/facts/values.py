"""What the values of a table's columns say about their roles.

The two ends draw on the same names, a relation has few values, and a weight or a time is numeric.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io.facts.form import Form
from tercet.io.tables.frames import is_numeric
from tercet.io.tables.numbers import is_gap
from tercet.io.tables.table import Table
from tercet.io.tables.times import holds_dates, number_notation

_SAMPLE_ROWS = 50_000
_FIRST_CELLS = 100
_MOST_COLUMNS = 12  # of a table whose values alone are asked
_YEARS = (1800, 2100)
_FEW = 10  # values, as on a scale of ratings
# Names that two columns must share before that is no accident. Small whole numbers coincide most easily.
_SHARED_NAMES, _SHARED_NUMBERS = 3, 5
_LIKENESS_OF_NUMBERS = 0.1
_CLEARLY = 1.5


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
        """Those of the filled cells, in order. None for anything else, and for codes such as 007."""
        if not self.count:
            return None
        if not is_numeric(self._column):
            start = self.names[:_FIRST_CELLS]
            written = start.filter(~is_gap(pa.chunked_array([start])))
            has_letters_or_zeros = pc.match_substring_regex(written, r"^0\d|^[^-+−.,\d]|[^-+−.,'’eE\d\pZ]")
            if not len(written) or pc.any(has_letters_or_zeros).as_py():
                return None
        with suppress(InputError):
            numbers = self._sample.numbers(self.position)
            numbers = numbers[~is_gap(self._sample.text(self.position))]
            return numbers if len(numbers) and np.isfinite(numbers).all() else None
        return np.array([0.5])  # 1,234 is a number either way, and reading it explains the doubt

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
        is_years = self.is_whole and _YEARS[0] <= self.numbers.min() and self.numbers.max() <= _YEARS[1]
        return is_years or number_notation(self.numbers) != "steps"

    @property
    def is_measure(self) -> bool:
        """Times, fractions and negative numbers, which seldom are names."""
        return self.is_time or (self.numbers is not None and (not self.is_whole or self.numbers.min() < 0))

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
        return self.numbers.min() in (0, 1) and self.numbers.max() <= 1.25 * self.count

    @property
    def is_all_different(self) -> bool:
        return self.count == len(self._sample) > 2 * _FEW

    def is_within(self, *words: str) -> bool:
        """Whether it has values, and each is one of these in any letter case."""
        return 0 < self.count <= len(words) and all(name.lower() in words for name in self.names.to_pylist())

    def shared(self, other: "Values") -> pa.Array:
        return self.names.filter(pc.is_in(self.names, other.names))

    def likeness(self, other: "Values") -> float:
        """Of the names in either column, the share that are in both."""
        shared = len(self.shared(other))
        return shared / max(self.count + other.count - shared, 1)


def column_values(table: Table) -> list[Values]:
    sample = table.sample(_SAMPLE_ROWS)
    return [Values(sample, at) for at in range(len(table.columns))]


def fitting_forms(columns: list[Values], barred: set[str], *, pairs_likely: bool = False) -> list[Form]:
    """Every way to read these columns that their values allow. `barred` are roles that none of them has."""
    if not 2 <= len(columns) <= _MOST_COLUMNS:
        return []
    if len(columns) == 2:
        return [Form(head=columns[0].position, tail=columns[1].position)]
    in_order = Form(head=columns[0].position, relation=columns[1].position, tail=columns[2].position)
    if len(columns) == 3 and "relation" not in barred:
        ends = _ends_against_the_order(*columns, pairs_likely=pairs_likely)
        if ends is None:
            return [in_order]
    else:
        ends = _likeliest_ends(columns, barred)
    form = Form(head=ends[0].position, tail=ends[1].position)
    forms = _with_roles(form, [column for column in columns if column not in ends], ends, barred)
    if len(columns) == 3 and "relation" not in barred and _order_fits_too(*columns):
        forms.append(in_order)
    return forms


def _ends_against_the_order(
    first: Values, middle: Values, last: Values, *, pairs_likely: bool
) -> tuple[Values, Values] | None:
    """The ends of three columns, or None if nothing speaks against head, relation and tail."""
    outer_likeness = first.likeness(last)
    for end, other in ((first, last), (last, first)):
        enough = 1 if other.is_measure and not end.is_measure else _SHARED_NUMBERS if end.is_whole else _SHARED_NAMES
        is_alike = len(end.shared(middle)) >= enough and end.likeness(middle) >= _CLEARLY * outer_likeness
        as_varied = middle.count >= (end.count / 4 if end.is_whole else end.count / 2)
        other_is_no_end = other.is_measure or (as_varied and not other.is_text) or other.count < middle.count
        if is_alike and other_is_no_end and (as_varied or other.count < middle.count):
            return (end, middle) if end is first else (middle, end)
    if middle.is_date or (middle.is_measure and not middle.is_whole):
        return first, last
    if middle.count >= _FEW and (outer_likeness < _LIKENESS_OF_NUMBERS or last.is_rising):
        as_varied = middle.count >= first.count / 2
        if last.count * 3 <= middle.count or (as_varied and (last.is_measure or last.is_rising)):
            return first, middle
    if pairs_likely and not last.is_text and middle.is_text == first.is_text and middle.count >= last.count:
        return first, middle
    return None


def _order_fits_too(first: Values, middle: Values, last: Values) -> bool:
    """Entities, their properties and the values of those look much like users, items and ratings."""
    if middle.is_text:
        return len(middle.shared(first)) == len(middle.shared(last)) == 0
    return middle.counts_up and last.is_whole and not last.is_time and first.likeness(last) >= 0.5


def _likeliest_ends(columns: list[Values], barred: set[str]) -> tuple[Values, Values]:
    names = [column for column in columns if column.is_text]
    if len(names) < 2:
        names = [column for column in columns if column.count and not column.is_measure]
    elif len(names) == 2 and names[1].count < names[0].count and not names[0].likeness(names[1]):
        names = [column for column in columns if column.count and not column.is_measure]  # one may be the relation
    if len(names) < 2:
        return columns[0], columns[1]
    first, second = max(combinations(names[:_MOST_COLUMNS], 2), key=lambda pair: _likeness_of_ends(*pair))
    if _likeness_of_ends(first, second):
        return first, second
    if len(names) > 2 and names[0].is_row_number:
        names = names[1:]
    if len(names) == 2 or "relation" in barred or (names[1].is_text and not names[2].is_text):
        return names[0], names[1]
    is_relation = names[1].count <= names[2].count and (names[1].is_text or names[1].counts_up)
    return names[0], names[2 if is_relation else 1]


def _likeness_of_ends(first: Values, second: Values) -> float:
    likeness = first.likeness(second)
    if first.is_text:
        return likeness
    return likeness if likeness >= _LIKENESS_OF_NUMBERS and max(first.count, second.count) > 2 else 0


def _with_roles(form: Form, others: list[Values], ends: tuple[Values, Values], barred: set[str]) -> list[Form]:
    """The form with each way to give the other columns their roles."""
    between = [column for column in others if form.head < column.position < form.tail and not column.is_measure]
    texts = [column for column in others if column.is_text]
    if "relation" not in barred and (between or texts):
        relations = between if len(between) == 1 else texts or between[:1]
        forms = [(replace(form, relation=column.position), column) for column in relations]
        return [
            found
            for form, relation in forms
            for found in with_measures(form, [column for column in others if column is not relation], barred)
        ]
    forms_found = with_measures(form, others, barred)
    if "relation" not in barred:
        dated = any(column.is_time for column in others)
        for column in others:
            # Ids of relations start at 0, or else come with entities that are ids too. Ratings start at 1.
            from_zero = column.counts_up and column.numbers is not None and column.numbers.min() == 0
            if column.count > 1 and (from_zero or (column.counts_up and ends[0].is_whole and not dated)):
                rest = [other for other in others if other is not column]
                if not column.is_row_number:
                    forms_found = with_measures(replace(form, relation=column.position), rest, barred) + forms_found
    return forms_found


def with_measures(form: Form, others: list[Values], barred: set[str]) -> list[Form]:
    """The form with each way to find a time, a weight and a mark of truth among these further columns."""
    possible = {column.position: _measures(column, form) for column in others}
    taken = barred | set(form.roles.values())
    for position, roles in sorted(possible.items(), key=lambda item: len(item[1])):
        possible[position] = [role for role in roles if role not in taken]
        if len(possible[position]) == 1:
            taken = taken | set(possible[position])
    possible = {position: roles for position, roles in possible.items() if roles}
    forms = []
    most = min(len(possible), len({role for roles in possible.values() for role in roles}))
    for chosen in product(*possible.values()):
        positions: dict = dict(zip(reversed(chosen), reversed(possible), strict=True))  # the first of a role wins
        if len(positions) == most:
            forms.append(replace(form, **positions))
    return list(dict.fromkeys(forms))


def _measures(column: Values, form: Form) -> list[str]:
    numbers = column.numbers
    if column.is_time:
        return ["time"]
    if numbers is None or column.is_row_number:
        return []
    if column.count == 1:
        return ["weight"] if numbers[0] > 0 and form.relation is None else []
    if form.relation is not None and (column.is_within("1", "-1") or column.is_within("1", "0")):
        return ["truth"]
    if numbers.min() < 0:
        return ["weight"]
    if column.is_rising and column.is_whole:  # events are written as they happen
        return ["time"] if column.count > _FEW or form.relation is not None else ["weight", "time"]
    if not column.is_whole:
        return ["weight", "time"] if column.is_rising and column.count > _FEW else ["weight"]
    is_scale = numbers.max() <= _FEW
    is_tally = np.mean(numbers == 1) > 0.25
    return ["weight"] if numbers.min() > 0 and (is_scale or is_tally) and form.relation is None else ["weight", "time"]
