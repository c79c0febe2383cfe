"""A table's form, from the user's options, the graph that it continues, its header and its values, in that order."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow.compute as pc

from tercet.io import headers
from tercet.io.facts import first_row
from tercet.io.facts.by_header import CHOOSE, form_by_header, is_supported, with_named_roles
from tercet.io.facts.form import Form, choices, form_of
from tercet.io.facts.kinds import implied_kinds
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.source import Source
from tercet.io.facts.values import Values, column_values, fitting_forms, with_measures
from tercet.io.options import NONE, FileOptions
from tercet.io.tables.layout import wrong_width
from tercet.io.tables.table import Table


def find_form(source: Source, options: FileOptions, like: Precedent | None, *, learned: bool) -> tuple[Table, Form]:
    """The table, with its header if it turns out to have one, and its form.

    learned: the rows become facts, so a first row that may be a header is not let through.
    """
    table = source.table
    if len(table.columns) < 2:
        raise table.error(wrong_width(len(table.columns), 2), 0 if table.lines is not None else None)
    if source.form is None and first_row.may_be_header(table):
        table = _with_first_row_settled(source, options, like, learned)
    columns = column_values(table)
    form = _column_roles(table, source, columns, options, like)
    form = replace(form, undirected=options.undirected or source.undirected)
    if form.relation is None:
        form = replace(form, relation_name=options.relation or (like.relation_of_pairs(table) if like else None))
    if options.kinds is not None:
        return table, form if options.kinds == (NONE,) else replace(form, kinds=(options.kinds[0], options.kinds[1]))
    if like is not None:
        return table, form
    if source.kinds or source.form:
        return table, replace(form, kinds=source.kinds)
    return table, replace(form, kinds=implied_kinds(table, form, columns, chosen=options.columns is not None))


def _column_roles(
    table: Table, source: Source, columns: list[Values], options: FileOptions, like: Precedent | None
) -> Form:
    asked = {role: column for role in ("time", "weight") if (column := getattr(options, role)) is not None}
    given: dict = {role: table.column(column) for role, column in asked.items() if column != NONE}
    barred = {*asked, *(like.barred if like else ())}
    if options.columns and source.takes_columns:
        form = form_of([table.column(column) for column in options.columns])
    elif source.form is not None:
        form = source.form
    elif table.header is not None:
        form = (like and like.form_by_header(table)) or form_by_header(table, columns, set(given.values()), barred)
    elif like is not None:
        form = like.form_by_names(table, columns)
    else:
        free = [column for column in columns if column.position not in given.values()]
        form = _by_values(table, source, columns, free, options, barred)
    if len({*form.names, *given.values()}) < len(form.names) + len(given):
        raise table.error("one column has two roles: check --columns, --time and --weight")
    released: dict = {role: None for at, role in form.roles.items() if role in asked or at in given.values()}
    form = replace(form, **released | given)
    if table.header is not None:
        return with_named_roles(form, table.header, columns, barred)
    if options.columns:  # any further column is used only if its values leave no doubt
        forms = with_measures(form, [column for column in columns if column.position not in form.roles], barred)
        return forms[0] if len(forms) == 1 else form
    return form


def _by_values(
    table: Table, source: Source, columns: list[Values], free: list[Values], options: FileOptions, barred: set[str]
) -> Form:
    first = table.row(0)
    if len(first) > 3 and first[1].startswith("<") and first[-1] == ".":
        raise table.error("this looks like N-Triples: give the file the extension .nt", 0)
    barred = barred | ({"relation"} if options.relation else set())
    forms = fitting_forms(free, barred, pairs_likely=options.kinds not in (None, (NONE,)))
    if options.kinds and len(forms) > 1:
        forms = [form for form in forms if form.relation is None] or forms
    if source.is_counted and "relation" not in barred and [column.is_whole for column in free] == [True] * 3:
        forms = [Form(head=0, tail=1, relation=2)]  # as OpenKE writes them
    is_whole_table = len(forms) == 1 and not any(c.is_text for c in free if c.position not in forms[0].roles)
    if is_whole_table and forms[0].names == sorted(forms[0].names):
        return forms[0]
    if len(free) == 3 and len(forms) == 1 and forms[0].relation is not None:
        cause = f"column {forms[0].relation}, counted from 0, looks like the relation"
        raise table.error(f"{cause}; to read it so, pass {forms[0].as_options(table)}", 0)
    cause = f"{len(columns)} columns and no known header ({', '.join(first[:8])})"
    if forms and len(forms) <= 4 and (len(free) == 3 or all(is_supported(form, columns) for form in forms)):
        raise table.error(f"{cause}: {choices(table, forms)}", 0)
    raise table.error(f"{cause}: {CHOOSE}", 0)


def _with_first_row_settled(source: Source, options: FileOptions, like: Precedent | None, learned: bool) -> Table:
    """The table with that row as its header, or as it is and with a note on weak signs. Strong ones are refused."""
    table = source.table
    signs = first_row.count_signs(table)

    def roles(table: Table) -> Form:
        return _column_roles(table, source, column_values(table), options, like)

    if like is not None:
        return _settled_by_known_names(table, roles, like, signs, learned and options.columns is None)
    below = replace(table.below_first_row(), header=None)
    is_triples = len(table.columns) == 3 and (
        len(options.columns) == 3 if options.columns else _reads_as_triples(below, options)
    )
    if not is_triples and options.columns and len(options.columns) == 3:
        return table  # positions make an unknown first row a fact
    if not is_triples and (signs > 1 or first_row.has_word_above_numbers(table)):
        return table.below_first_row()
    if (
        options.columns is None
        and sum(map(headers.is_known, table.row(0))) > 1
        and first_row.has_word_above_numbers(table)
    ):
        return table.below_first_row()
    if len(table) < 3 or not learned:
        return table
    form = roles(table)
    if_header = first_row.as_header(table, roles)
    is_doubtful = first_row.has_header_words(table, form) or first_row.stands_out(table, form) or signs == 3
    if is_doubtful and options.columns is None:
        raise first_row.refusal(table, form, if_header)
    if (
        is_doubtful
        or form.relation is None
        or 2 * pc.count_distinct(table.text(form.relation)).as_py() <= len(table) + 1
    ):
        note = f"line {table.line(0)} was read as a fact; if it is a header, {if_header}"
        return replace(table, notes=[*table.notes, note])
    return table


def _reads_as_triples(table: Table, options: FileOptions) -> bool:
    if options.relation or {options.time, options.weight} - {None, NONE}:
        return False
    columns = column_values(table)
    return columns[1].is_text and fitting_forms(columns, set()) == [Form(head=0, relation=1, tail=2)]


def _settled_by_known_names(
    table: Table, roles: Callable[[Table], Form], like: Precedent, signs: int, learned: bool
) -> Table:
    cells = set(table.row(0))
    if cells & {*like.relations.to_pylist()} or not cells.isdisjoint(like.graph.entities):
        return table
    if signs > 1:
        return table.below_first_row()
    if not learned:
        return table
    form = roles(table)
    if form.relation is not None and pc.all(pc.is_in(table.text(form.relation)[1:], like.relations)).as_py():
        raise first_row.refusal(table, form, first_row.as_header(table, roles))
    return table
