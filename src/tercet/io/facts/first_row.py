"""Whether the first row of a file without a known header is a header in other words."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io import headers
from tercet.io.facts.form import Form
from tercet.io.tables.table import Table

_FACTS_PER_RELATION = 10
_ROWS_TO_STAND_OUT = 20
_ROWS_COMPARED = 1000


def may_be_header(table: Table) -> bool:
    """Whether the first row is words, of which none occurs again."""
    if table.header is not None or table.lines is None or len(table) < 2:
        return False
    cells = [cell for cell in table.row(0) if cell]
    if len(cells) < 2 or not all(any(map(str.isalpha, cell)) for cell in cells):
        return False
    words = pa.array(cells)
    for part in (slice(1, _ROWS_COMPARED), slice(_ROWS_COMPARED, None)):  # the start settles most files
        if any(pc.any(pc.is_in(column[part], words)).as_py() for column in table.columns):
            return False
    return True


def count_signs(table: Table) -> int:
    """The columns whose first cell is a usual word, or has no digit where every other cell has one."""
    signs = 0
    for cell, column in zip(table.row(0), table.columns, strict=True):
        all_have_digits = pc.all(pc.match_substring_regex(column[1:_ROWS_COMPARED], r"\d")).as_py()
        signs += headers.is_known(cell) or bool(cell and all_have_digits and not any(map(str.isdigit, cell)))
    return signs


def has_word_above_numbers(table: Table) -> bool:
    return any(
        cell and pc.all(pc.match_substring_regex(column[1:_ROWS_COMPARED], r"^[-+]?[.,]?\d[-+.,:/ eETZ\d]*$")).as_py()
        for cell, column in zip(table.row(0), table.columns, strict=True)
    )


def stands_out(table: Table, form: Form) -> bool:
    """Whether the first row is the only one of its sort: with a relation used once, or with two names used once."""
    if form.relation is not None:
        counts = pc.value_counts(table.text(form.relation)).field("counts").to_numpy()
        return (counts == 1).sum() == 1 and len(table) >= _FACTS_PER_RELATION * len(counts)
    if len(table) < _ROWS_TO_STAND_OUT:
        return False
    ends = [table.text(form.head), table.text(form.tail)]
    counts = pc.value_counts(pa.chunked_array(ends[0].chunks + ends[1].chunks))
    once = counts.field("values").filter(pc.equal(counts.field("counts"), 1))
    return len(once) * _FACTS_PER_RELATION <= len(counts) + 2 * _FACTS_PER_RELATION


def has_header_words(table: Table, form: Form) -> bool:
    cells = [cell for at, cell in enumerate(table.row(0)) if at in form.names and len(cell) > 1]
    words = [headers.title(cell).word for cell in cells]
    roles = (headers.HEAD_WORDS, headers.TAIL_WORDS, headers.PERHAPS_RELATION)
    return sum(any(word in known for word in words) for known in roles) > 1 or bool(set(words) & set(headers.RELATION))


def as_header(table: Table, find_form: Callable[[Table], Form]) -> str:
    """The options that read the first row as a header, as far as they can be told."""
    headed = table.below_first_row()
    with suppress(InputError):
        return f"pass {find_form(headed).as_options(headed)}"
    return "name its columns with --columns"


def refusal(table: Table, form: Form, if_header: str) -> InputError:
    cause = f"this row ({', '.join(table.row(0)[:20])}) looks like a header, as none of its names occurs again"
    return table.error(f"{cause}; if it is one, {if_header}; if it is a fact, pass {form.as_options(table)}", 0)
