"""What a header says about the roles of a table's columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from tercet.errors import InputError
from tercet.io import headers
from tercet.io.facts.by_values import are_supported, fitting_forms
from tercet.io.facts.form import Form, choices, form_of
from tercet.io.facts.values import FEW, Values
from tercet.io.tables.layout import is_title
from tercet.io.tables.table import Table

TRUE_WORDS = ("1", "1.0", "+1", "true", "t", "yes", "y")
FALSE_WORDS = ("0", "0.0", "-1", "-1.0", "false", "f", "no", "n")
CHOOSE = "choose the head, relation and tail columns, or the head and tail alone, with --columns"

_ANY_RELATION = (*headers.RELATION, *headers.PERHAPS_RELATION)
_ANY_MEASURE = (*headers.TIME, *headers.PERHAPS_TIME, *headers.WEIGHT, *headers.PERHAPS_WEIGHT)
_USUAL_HEADERS = ({"head", "relation", "tail"}, {"subject", "predicate", "object"}, {"node1", "label", "node2"})
_UNNAMED_FRAMES = (["", "0", "1", "2"], ["", "0", "1"])
_DIRECTIONS = ("directed", "undirected", "mixed", "mutual")
_MOST_CELLS = 1000  # of a row that are tried as header words


def is_header(cells: list[str], expected: Sequence[Collection[str]]) -> bool:
    """`expected` are sets of column names, in lower case, that the user gave or that earlier files had."""
    cells = cells[:_MOST_CELLS]
    if _is_expected(cells, expected) or cells in _UNNAMED_FRAMES:
        return True
    ends = headers.named_ends(cells)
    if ends == (0, 2) and len(cells) == 3:  # `start precedes end` is a fact
        return headers.title(cells[0]).reserved or bool(headers.named(cells, (*_ANY_RELATION, *_ANY_MEASURE), ends))
    return ends is not None or len(_id_columns(cells)) > 1


def _is_expected(cells: list[str], expected: Sequence[Collection[str]]) -> bool:
    folded = {cell.casefold().removeprefix("# ") for cell in cells}
    return any(names and len(folded.intersection(names)) >= min(2, len(names)) for names in expected)


def is_fact(at: int, rows: list[list[str]], expected: Sequence[Collection[str]] = ()) -> bool:
    """`node1 link node2` reads like a header, until other rows turn out to have the relation `link` too."""
    cells = rows[at][:_MOST_CELLS]
    words = {headers.title(cell).word for cell in cells}
    if cells in _UNNAMED_FRAMES or any(usual <= words for usual in _USUAL_HEADERS):
        return False
    is_below_titles = all(is_title(row, cells) for row in rows[:at])
    if is_below_titles and _is_expected(cells, [names for names in expected if len(names) > 1]):
        return False
    others = [row for row in rows if set(row) - {""} != set(cells) - {""}]
    ends = headers.named_ends(cells)
    if ends and any(_is_one_of_a_series(cells[end], [row[end] for row in others if end < len(row)]) for end in ends):
        return True
    if ends and (relations := headers.named(cells, _ANY_RELATION, ends)):
        return [ends[0], relations[0], ends[1]] == [0, 1, 2] and any(row[1:2] == [cells[1]] for row in others)
    if not is_below_titles:
        return True
    recurring = {cell for row in others for cell in row} & set(cells) - {""}
    if ends and not all(headers.title(cells[end]).word in {*headers.HEAD_WORDS, *headers.TAIL_WORDS} for end in ends):
        return bool(recurring) or (not others and len(cells) < 4)
    # Of plain words a graph may have one as a name, but hardly two.
    return len(recurring) >= (1 if any(len(cell) == 1 for cell in recurring) else 2)


def _is_one_of_a_series(cell: str, below: list[str]) -> bool:
    """As node1 is, above node7."""
    stem = cell.rstrip("0123456789")
    return stem != cell and any(re.fullmatch(rf"{re.escape(stem)}\d+", other) for other in below)


def _id_columns(header: Sequence[str]) -> list[int]:
    return [at for at, cell in enumerate(header) if headers.title(cell).is_id]


def form_by_header(table: Table, columns: list[Values], given: set[int], barred: set[str]) -> Form:
    """`given` columns have a role already, and no other column has one of the `barred` roles."""
    header = table.header or []
    if header in _UNNAMED_FRAMES:
        return Form(head=1, relation=2, tail=3) if len(header) == 4 else Form(head=1, tail=2)
    ends = headers.named_ends(header, given)
    if ends and len(header) > 3 and all(columns[end].is_date or columns[end].is_years for end in ends):
        ends = headers.named_ends(header, {*given, *ends})  # `from` and `to` are dates here
    if ends is None:
        return _by_elimination(table, columns, given, barred)
    form = _with_relation(table, columns, ends, given)
    for at in form.names:
        if header.count(header[at]) > 1:
            raise table.error(f"{header.count(header[at])} columns are named {header[at]!r}")
    return form


def _with_relation(table: Table, columns: list[Values], ends: tuple[int, int], given: set[int]) -> Form:
    header, form = table.header or [], Form(head=ends[0], tail=ends[1])
    relation = named_relation(header, columns, {*given, *ends})
    if relation is not None:
        if headers.title(header[relation]).word == "label" and is_truth(columns[relation]):
            readings = choices(table, [replace(form, truth=relation), replace(form, relation=relation)])
            raise table.error(f"column {header[relation]!r} may mark pairs as true or false: {readings}")
        return replace(form, relation=relation)
    others = [column for column in columns if column.position not in {*given, *ends} and header[column.position]]
    if len(others) != 1 or headers.named(header, (*_ANY_RELATION, *_ANY_MEASURE, *headers.NEGATED, "id"), ends):
        return form
    other = others[0]
    if not other.is_text and not (other.counts_up and ends[0] < other.position < ends[1]):
        return form
    if ends[0] < other.position < ends[1]:
        return replace(form, relation=other.position)
    if _is_one_for_each_row(other) or headers.title(header[other.position]).is_id:
        return form
    raise _may_be_relation(table, form, other.position)


def _may_be_relation(table: Table, pairs: Form, position: int) -> InputError:
    readings = choices(table, [replace(pairs, relation=position), pairs])
    return table.error(f"column {table.title(position)!r} may be the relation: {readings}")


def named_relation(header: Sequence[str], columns: list[Values], taken: Collection[int]) -> int | None:
    candidates = headers.named(header, _ANY_RELATION, taken)
    for at in candidates:
        column, title = columns[at], headers.title(header[at])
        if not column.count or column.is_within(*_DIRECTIONS):
            continue
        is_between_ends = at - 1 in taken and at + 1 in taken and column.is_text
        if (title.word in headers.RELATION or is_between_ends) and not title.is_id:
            return at
        if not (column.is_date or (column.is_measure and not column.is_whole) or _is_one_for_each_row(column)):
            return at
    return next(iter(headers.named(header, headers.RELATION, taken)), None)


def _is_one_for_each_row(column: Values) -> bool:
    return column.is_all_different and column.count > 2 * FEW


def _by_elimination(table: Table, columns: list[Values], given: set[int], barred: set[str]) -> Form:
    """The ends have no usual names, so they are what the other columns leave."""
    header = table.header or []
    first, second, *_ = (headers.title(cell).word for cell in header)
    if first == "id" and second in headers.ENTITY_LABEL and columns[1].is_all_different:
        raise table.error(f"this table seems to describe entities, as --labels does; if it holds links, {CHOOSE}")
    taken = given | {at for at, cell in enumerate(header) if _is_row_label(cell, columns[at], header)}
    found: list[int | None] = []
    for find in (named_relation, named_time, named_weight):
        found.append(find(header, columns, taken) if len(header) - len(taken) > 2 else None)
        taken |= {at for at in found if at is not None}
    relation, free = found[0], [column for column in columns if column.position not in taken]
    unexplained = table.error(f"no head and tail among {', '.join(header[:20])}: {CHOOSE}")
    if ends := _two_things(header, free):
        head, tail = (headers.title(header[end]).word for end in ends)
        if head in ("tail", "object") or {head, tail} & set(headers.RELATION):
            raise unexplained
        return Form(head=ends[0], relation=relation, tail=ends[1])
    if relation is None and len(free) == 3 and _names_an_end(header[free[1].position]):
        pairs = Form(head=free[0].position, tail=free[1].position)
        if _names_an_end(header[free[2].position]):
            raise unexplained
        raise _may_be_relation(table, pairs, free[2].position)
    if relation is None:
        forms = fitting_forms(free, barred)
    else:
        forms = [replace(form, relation=relation) for form in fitting_forms(free, barred | {"relation"})]
    if len(free) == 3 and [form.names for form in forms] == [[column.position for column in free]]:
        is_misplaced = headers.named(header, ("head", "subject", "tail", "object"), (forms[0].head, forms[0].tail))
        if is_misplaced or (len(_id_columns(header)) == 3 and free[1].count >= free[0].count):
            raise unexplained
        return forms[0]
    if not are_supported(forms, free) or len(_id_columns(header)) > 2:
        raise unexplained
    if len(free) == 3 and forms[-1].relation is None:  # two ends, and a number that no word explains
        return Form(head=forms[-1].head, tail=forms[-1].tail)
    forms = list(dict.fromkeys(form_of(form.names) for form in forms))
    raise table.error(f"the header does not name a head and a tail: {choices(table, forms)}")


def _two_things(header: Sequence[str], free: list[Values]) -> list[int] | None:
    """The two columns that must be the ends, if the others cannot be."""
    positions = [column.position for column in free]
    if len(free) == 2:
        return positions
    ids = [at for at in _id_columns(header) if at in positions]
    if len(ids) == 2 and (len(free) > 3 or ids != positions[::2]):
        return ids
    if len(free) == 3 and not free[2].is_text and _names_an_end(header[positions[1]]):
        return positions[:2]
    return None


def _names_an_end(cell: str) -> bool:
    word = headers.title(cell).word
    return len(word) > 1 and (word in headers.TAIL_WORDS or word in headers.THINGS)


def _is_row_label(cell: str, column: Values, header: Sequence[str]) -> bool:
    """An index that pandas wrote, or a number for each fact."""
    is_unnamed = not cell or cell.startswith("Unnamed: ")
    return len(header) > 2 and (is_unnamed or (len(header) > 3 and cell.lower() == "id" and column.is_row_number))


def named_time(header: Sequence[str], columns: list[Values], taken: Collection[int]) -> int | None:
    for at in headers.named(header, headers.TIME, taken):
        if columns[at].count and (columns[at].is_time or not _other_time(header, columns, {*taken, at})):
            return at
    for at in headers.named(header, headers.PERHAPS_TIME, taken):
        if columns[at].count and not columns[at].is_text:
            return at
    return _other_time(header, columns, taken)


def _other_time(header: Sequence[str], columns: list[Values], taken: Collection[int]) -> int | None:
    """Such as `created_at` or `start_date`. A `travel_time` holds no dates, and a `birth_date` is not the fact's."""
    for at, words in enumerate(headers.title(cell).words for cell in header):
        is_named = at not in taken and words and words[-1] in headers.TIME_ENDINGS
        if is_named and not {"birth", "release", "signup", "end"} & set(words) and columns[at].is_time:
            return at
    return None


def named_weight(header: Sequence[str], columns: list[Values], taken: Collection[int]) -> int | None:
    for at in headers.named(header, headers.WEIGHT, taken):
        if columns[at].count:
            return at
    endings = [words[-1] if words else "" for words in (headers.title(cell).words for cell in header)]
    for at in headers.named(header, headers.PERHAPS_WEIGHT, taken) + headers.named(
        endings, headers.PERHAPS_WEIGHT, taken
    ):
        numbers = columns[at].numbers
        # A negative score is a low one. It does not say, as a negative weight does, that the link is hostile.
        if numbers is not None and (numbers.min() >= 0 or endings[at] in (*headers.WEIGHT, "sign")):
            return at
    return None


def with_named_roles(
    form: Form, header: Sequence[str], columns: list[Values], barred: set[str], weight_titles: list[str] | None = None
) -> Form:
    """The form with the further columns that the header explains.

    weight_titles: those of a graph's earlier files. Beside them, the `score` of a prediction is no weight.
    """
    if form.time is None and "time" not in barred:
        form = replace(form, time=named_time(header, columns, form.roles))
    if form.weight is None and "weight" not in barred:
        weight = named_weight(header, columns, form.roles)
        if weight_titles is not None:
            words = [headers.title(name).word for name in weight_titles]
            weight = next(iter(headers.named(header, [*words, *headers.WEIGHT], form.roles)), None)
        form = replace(form, weight=weight)
    truths = [at for at in headers.named(header, headers.TRUTH, form.roles) if is_truth(columns[at])]
    directions = [at for at in headers.named(header, ("type",), form.roles) if columns[at].is_within(*_DIRECTIONS)]
    negations = headers.named(header, headers.NEGATED, form.roles)
    truth, direction, negated = (next(iter(found), None) for found in (truths, directions, negations))
    return replace(form, truth=truth, direction=direction, negated=negated)


def is_truth(column: Values) -> bool:
    return column.is_within(*TRUE_WORDS, *FALSE_WORDS) and not column.is_within(*TRUE_WORDS)
