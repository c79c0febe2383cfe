"""The roles of a table's columns, by their values alone.

The two ends draw on the same names, a relation has few values, and a weight or a time is numeric.
"""

from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from tercet.io.facts.form import Form
from tercet.io.facts.values import FEW, Values

_MOST_COLUMNS = 12
# Names that two columns must share before that is no accident. Small whole numbers coincide most easily.
_SHARED_NAMES, _SHARED_NUMBERS = 2, 5
_LIKENESS_OF_NUMBERS = 0.1
_CLEARLY = 1.5
_ONES_IN_A_TALLY = 0.25

Ends = tuple[Values, Values]


def fitting_forms(columns: list[Values], barred: set[str], *, pairs_likely: bool = False) -> list[Form]:
    """Every way to read these columns that their values allow. `barred` are roles that none of them has."""
    if not 2 <= len(columns) <= _MOST_COLUMNS:
        return []
    if len(columns) != 3 or "relation" in barred:
        return _with_roles(_likeliest_ends(columns, barred), columns, barred)
    first, middle, last = columns
    in_order = Form(head=first.position, relation=middle.position, tail=last.position)
    ends = _ends_against_the_order(first, middle, last, pairs_likely)
    if ends is None:
        return [in_order]
    forms = _with_roles(ends, columns, barred)
    return [*forms, in_order] if _order_fits_too(first, middle, last) else forms


def are_supported(forms: list[Form], columns: list[Values]) -> bool:
    """Whether these values speak for the forms, and not merely allow them, so that a message may suggest them."""
    at = {column.position: column for column in columns}
    for form in forms:
        head, tail = at[form.head], at[form.tail]
        if head.is_copy_of(tail) or any(column.is_text and column.position not in form.roles for column in columns):
            return False
        if len(columns) > len(form.names) + sum(column.is_measure for column in columns) and not _are_alike(head, tail):
            return False
        if form.relation in at and at[form.relation].count >= max(head.count, tail.count) and len(columns) > 3:
            return False
    return bool(forms)


def _ends_against_the_order(first: Values, middle: Values, last: Values, pairs_likely: bool) -> Ends | None:
    """The ends of three columns, or None if nothing speaks against head, relation and tail."""
    if _takes_the_place_of(last, middle, beside=first):
        return first, middle
    if _takes_the_place_of(first, middle, beside=last):
        return middle, last
    if middle.is_whole and last.is_measure and not first.is_measure:
        return first, middle
    if middle.is_whole and first.is_time and not last.is_measure:
        return middle, last
    if middle.is_date or (middle.is_measure and not middle.is_whole):
        return first, last
    if _is_too_varied_for_a_relation(first, middle, last):
        return first, middle
    if pairs_likely and not last.is_text and middle.is_text == first.is_text and middle.count >= last.count:
        return first, middle
    return None


def _takes_the_place_of(other: Values, middle: Values, *, beside: Values) -> bool:
    """Whether the middle column draws on the names of the end `beside` it, clearly more than the `other` end does."""
    is_number_beside_names = beside.is_text and not other.is_text and middle.count > 1
    enough = 1 if is_number_beside_names else _SHARED_NUMBERS if beside.is_whole else _SHARED_NAMES
    if len(beside.shared(middle)) < enough or beside.likeness(middle) < _CLEARLY * beside.likeness(other):
        return False
    is_as_varied = middle.count >= beside.count / (4 if beside.is_whole else 2)
    return other.count < middle.count or (is_as_varied and not other.is_text)


def _is_too_varied_for_a_relation(first: Values, middle: Values, last: Values) -> bool:
    """For ends that share no names, such as users and items."""
    if first.likeness(last) >= _LIKENESS_OF_NUMBERS and not last.is_rising and 3 * last.count > first.count:
        return False
    if middle.count < FEW:
        return last.is_measure and middle.is_all_different and first.is_all_different and middle.count > 2
    is_as_varied = middle.count >= first.count / 2
    return 3 * last.count <= middle.count or (is_as_varied and (last.is_measure or last.is_rising))


def _order_fits_too(first: Values, middle: Values, last: Values) -> bool:
    """Entities, their properties and the values of those look much like users, items and ratings."""
    if middle.is_text:
        is_apart = len(middle.shared(first)) == len(middle.shared(last)) == 0
        return is_apart and not (last.is_text and middle.has_digits and not last.has_digits)
    return middle.counts_up and last.is_whole and not last.is_time and first.likeness(last) >= 0.5


def _likeliest_ends(columns: list[Values], barred: set[str]) -> Ends:
    names = [column for column in columns if column.count and not column.is_measure]
    texts = [column for column in names if column.is_text]
    if len(texts) > 2 or (len(texts) == 2 and (texts[1].count >= texts[0].count or _are_alike(*texts))):
        names = texts  # of two, the less varied might have been the relation
    if len(columns) == 2 or len(names) < 2:
        return columns[0], columns[1]
    if alike := [pair for pair in combinations(names, 2) if _are_alike(*pair)]:
        return max(alike, key=lambda pair: pair[0].likeness(pair[1]))
    if len(names) > 2 and names[0].is_row_number:
        names = names[1:]
    if len(names) == 2 or "relation" in barred or (names[1].is_text and not names[2].is_text):
        return names[0], names[1]
    is_relation = names[1].count <= names[2].count and (names[1].is_text or names[1].counts_up)
    return names[0], names[2 if is_relation else 1]


def _are_alike(first: Values, second: Values) -> bool:
    """Whether they draw on the same names without being copies."""
    if first.is_copy_of(second):
        return False
    if first.is_text:
        return len(first.shared(second)) > 0
    return first.likeness(second) >= _LIKENESS_OF_NUMBERS and len(first.shared(second)) > 2


def _with_roles(ends: Ends, columns: list[Values], barred: set[str]) -> list[Form]:
    """The forms with these ends: one for each way to give the other columns their roles."""
    pairs, others = Form(head=ends[0].position, tail=ends[1].position), [at for at in columns if at not in ends]

    def with_relation(relations: list[Values]) -> list[Form]:
        forms = []
        for relation in relations:
            rest = [column for column in others if column is not relation]
            forms += with_measures(replace(pairs, relation=relation.position), rest, barred)
        return forms

    if "relation" in barred:
        return with_measures(pairs, others, barred)
    between = [column for column in others if pairs.head < column.position < pairs.tail and not column.is_measure]
    texts = [column for column in others if column.is_text]
    if between or texts:
        return with_relation(between if len(between) == 1 else texts or between)
    # Ids of relations start at 0, or else come with entities that are ids too. Ratings start at 1.
    may_start_at_one = ends[0].is_whole and not any(column.is_time for column in others)
    numbered = [column for column in others if column.counts_up and column.count > 1 and not column.is_row_number]
    relations = [column for column in numbered if may_start_at_one or column.least == 0]
    return with_relation(relations) + with_measures(pairs, others, barred)


def with_measures(form: Form, others: list[Values], barred: set[str]) -> list[Form]:
    """The form with each way to find a time, a weight and a mark of truth among these further columns."""
    possible = {column.position: _measures(column, form) for column in others}
    taken = barred | set(form.roles.values())
    for position, roles in sorted(possible.items(), key=lambda item: len(item[1])):  # the surest choose first
        possible[position] = [role for role in roles if role not in taken]
        if len(possible[position]) == 1:
            taken = taken | set(possible[position])
    possible = {position: roles for position, roles in possible.items() if roles}
    most = min(len(possible), len({role for roles in possible.values() for role in roles}))
    forms = []
    for chosen in product(*possible.values()):
        positions: dict[str, Any] = {}
        for role, position in zip(chosen, possible, strict=True):
            positions.setdefault(role, position)
        if len(positions) == most:
            forms.append(replace(form, **positions))
    return list(dict.fromkeys(forms))


def _measures(column: Values, form: Form) -> list[str]:
    """The roles that a further column may have."""
    numbers, is_pairs = column.numbers, form.relation is None
    if column.is_time:
        return ["time"]
    if numbers is None or column.is_row_number:
        return []
    if column.count == 1:
        return ["weight"] if is_pairs and column.least > 0 else []
    if not is_pairs and column.is_within("0", "1") and not (np.diff(numbers) < 0).any():
        return ["time"]
    if not is_pairs and (column.is_within("1", "-1") or column.is_within("1", "0")):
        return ["truth"]
    if column.least < 0:
        return ["weight"]
    if not column.is_whole:
        return ["weight", "time"] if column.is_rising and column.count > FEW else ["weight"]
    if column.is_rising and (column.count > FEW or not is_pairs):  # events are written as they happen
        return ["time"]
    is_rating_or_tally = numbers.max() <= FEW or np.mean(numbers == 1) > _ONES_IN_A_TALLY
    is_sorted_by_chance = not column.is_rising or len(numbers) < FEW
    return (
        ["weight"]
        if is_pairs and column.least > 0 and is_rating_or_tally and is_sorted_by_chance
        else ["weight", "time"]
    )
