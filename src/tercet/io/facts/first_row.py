"""Whether the first row of a file without a known header is a header in other words."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io import headers
from tercet.io.facts.by_values import fitting_forms
from tercet.io.facts.form import Form
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.values import column_values
from tercet.io.options import NONE, FileOptions
from tercet.io.tables.table import Table

FindForm = Callable[[Table], Form]

_FACTS_PER_RELATION = 10
_FEWEST_PAIRS, _ROWS_PER_LONE_PAIR = 6, 20
_ROWS_COMPARED = 1000
_NUMBER_OR_DATE = r"^[-+]?[.,]?\d[-+.,:/ eETZ\d]*$"


def may_be_header(table: Table) -> bool:
    """Whether the first row is words, or pandas' 0, 1, 2 above words, of which none occurs again."""
    if table.header is not None or table.lines is None or len(table) < 2:
        return False
    cells = [cell for cell in table.row(0) if cell]
    if len(cells) < 2 or not (all(any(map(str.isalpha, cell)) for cell in cells) or _counts_columns(table)):
        return False
    words = pa.array(cells)
    for part in (slice(1, _ROWS_COMPARED), slice(_ROWS_COMPARED, None)):  # the start settles most files
        if any(pc.any(pc.is_in(column[part], words)).as_py() for column in table.columns):
            return False
    return True


def _counts_columns(table: Table) -> bool:
    has_no_numbers = not pc.any(pc.utf8_is_decimal(table.columns[0][1:_ROWS_COMPARED])).as_py()
    return table.row(0) == list(map(str, range(len(table.columns)))) and has_no_numbers


def count_signs(table: Table) -> int:
    """The columns whose first cell is a usual word, or has no digit where every other cell has one."""
    signs = 0
    for cell, column in zip(table.row(0), table.columns, strict=True):
        signs += headers.is_known(cell) or bool(cell and not _has_digit(cell) and _all_below_match(column, r"\d"))
    return signs


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _all_below_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column[1:_ROWS_COMPARED], pattern)).as_py())


def settled(table: Table, options: FileOptions, find_form: FindForm, *, learned: bool) -> Table:
    """The table with that row as its header, or as it is and with a note on weak signs. Strong ones are refused."""
    if options.columns and len(options.columns) == 3 and len(table.columns) > 3:
        return table  # positions make an unknown first row a fact
    if _counts_columns(table):
        return table if options.columns else replace(table.below_first_row(), header=None).with_skipped("title")
    if _is_surely_header(table, options):
        return table.below_first_row()
    if len(table) < 3 or not learned:
        return table
    form = find_form(table)
    if form.relation is None and all(_has_digit(table.row(0)[end]) for end in form.names):
        return table
    is_doubtful = _has_header_words(table, form) or _stands_out(table, form)
    if is_doubtful and options.columns is None:
        raise _refusal(table, form, find_form)
    relations = 1 if form.relation is None else pc.count_distinct(table.text(form.relation)).as_py()
    if is_doubtful or (2 * relations <= len(table) + 1 and not all(map(_has_digit, table.row(0)[::2]))):
        note = f"line {table.line(0)} was read as a fact; if it is a header, {_if_header(table, find_form)}"
        return replace(table, notes=[*table.notes, note])
    return table


def settled_by_known_names(table: Table, like: Precedent, find_form: FindForm, *, learned: bool) -> Table:
    """As `settled`, for a file that continues a graph and may be too small to show anything itself."""
    cells = set(table.row(0))
    if not (cells.isdisjoint(like.relations.to_pylist()) and cells.isdisjoint(like.graph.entities)):
        return table
    if count_signs(table) > 1:
        return table.below_first_row()
    if not learned:
        return table
    form = find_form(table)
    if form.relation is not None:
        is_odd_one_out = pc.all(pc.is_in(table.text(form.relation)[1:], like.relations)).as_py()
    else:
        has_known_end = pc.or_(*(pc.is_in(table.text(end)[1:], like.bare_entities) for end in form.names))
        is_odd_one_out = bool(like.headers) and pc.all(has_known_end).as_py() and not any(map(_has_digit, cells))
    if is_odd_one_out:
        raise _refusal(table, form, find_form)
    return table


def _is_surely_header(table: Table, options: FileOptions) -> bool:
    """Three columns of names need more proof, since a fact such as `mira age 31` mixes words and numbers."""
    cells = table.row(0)
    is_above_numbers = any(_all_below_match(column, _NUMBER_OR_DATE) for column in table.columns)
    if not _reads_as_triples(replace(table.below_first_row(), header=None), options):
        return is_above_numbers or count_signs(table) > 1
    return options.columns is None and is_above_numbers and sum(map(headers.is_known, cells)) > 1


def _reads_as_triples(table: Table, options: FileOptions) -> bool:
    if options.columns:
        return len(options.columns) == 3
    if len(table.columns) != 3 or options.relation or {options.time, options.weight} - {None, NONE}:
        return False
    columns = column_values(table)
    return columns[1].is_text and fitting_forms(columns, set()) == [Form(head=0, relation=1, tail=2)]


def _has_header_words(table: Table, form: Form) -> bool:
    cells = [cell for at, cell in enumerate(table.row(0)) if at in form.names and len(cell) > 1]
    words = {headers.title(cell).word for cell in cells}
    roles_named = sum(
        not words.isdisjoint(known) for known in (headers.HEAD_WORDS, headers.TAIL_WORDS, headers.PERHAPS_RELATION)
    )
    return roles_named > 1 or not words.isdisjoint(headers.RELATION) or sum(map(headers.is_known, cells)) > 1


def _stands_out(table: Table, form: Form) -> bool:
    """Whether hardly another row is like the first: with a relation used once, or with two names used once."""
    if form.relation is not None:
        counts = pc.value_counts(table.text(form.relation)).field("counts").to_numpy()
        return (counts == 1).sum() == 1 and len(table) >= _FACTS_PER_RELATION * len(counts)
    if len(table) < _FEWEST_PAIRS:
        return False
    heads, tails = table.text(form.head), table.text(form.tail)
    counts = pc.value_counts(pa.chunked_array(heads.chunks + tails.chunks))
    once = counts.field("values").filter(pc.equal(counts.field("counts"), 1))
    lone_pairs = pc.sum(pc.and_(pc.is_in(heads, once), pc.is_in(tails, once))).as_py()
    return (lone_pairs - 1) * _ROWS_PER_LONE_PAIR < len(table)


def _if_header(table: Table, find_form: FindForm) -> str:
    headed = table.below_first_row()
    try:
        return f"pass {find_form(headed).as_options(headed)}"
    except InputError as doubt:
        return doubt.cause


def _refusal(table: Table, form: Form, find_form: FindForm) -> InputError:
    cause = f"this row ({', '.join(table.row(0)[:20])}) looks like a header, as none of its names occurs again"
    fixes = f"if it is one, {_if_header(table, find_form)}; if it is a fact, pass {form.as_options(table)}"
    return table.error(f"{cause}; {fixes}", 0)
