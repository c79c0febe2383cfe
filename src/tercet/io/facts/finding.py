"""A table's form, from the user's options, the graph that it continues, its header and its values, in that order."""

from dataclasses import replace
from typing import Any

from tercet.io.facts import first_row
from tercet.io.facts.by_header import CHOOSE, form_by_header, with_named_roles
from tercet.io.facts.by_values import are_supported, fitting_forms, with_measures
from tercet.io.facts.form import Form, choices, form_of
from tercet.io.facts.kinds import implied_kinds
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.source import Source
from tercet.io.facts.values import Values, column_values
from tercet.io.options import NONE, FileOptions
from tercet.io.tables.layout import wrong_width
from tercet.io.tables.table import Table


def find_form(source: Source, options: FileOptions, like: Precedent | None, *, learned: bool) -> tuple[Table, Form]:
    """The table, with its header if it turns out to have one, and its form.

    learned: the rows become facts, so a first row that may be a header is not let through.
    """
    if len(source.table.columns) < 2:
        raise source.table.error(wrong_width(len(source.table.columns), 2), 0)
    table = _with_first_row_settled(source, options, like, learned)
    columns = column_values(table)
    form = _column_roles(replace(source, table=table), columns, options, like)
    form = replace(form, undirected=options.undirected or source.undirected)
    if form.relation is None:
        form = replace(form, relation_name=options.relation or (like.relation_of_pairs(table) if like else None))
    if options.kinds == (NONE,):
        return table, replace(form, one_kind=True)
    if options.kinds is not None:
        return table, replace(form, kinds=(options.kinds[0], options.kinds[1]))
    if like is not None:
        return table, form
    if source.form is not None:
        return table, replace(form, kinds=source.kinds)
    return table, replace(form, kinds=implied_kinds(table, form, columns, chosen=options.columns is not None))


def _with_first_row_settled(source: Source, options: FileOptions, like: Precedent | None, learned: bool) -> Table:
    def roles(table: Table) -> Form:
        return _column_roles(replace(source, table=table), column_values(table), options, like)

    if source.form is not None or not first_row.may_be_header(source.table):
        return source.table
    if like is None:
        return first_row.settled(source.table, options, roles, learned=learned)
    return first_row.settled_by_known_names(source.table, like, roles, learned=learned and options.columns is None)


def _column_roles(source: Source, columns: list[Values], options: FileOptions, like: Precedent | None) -> Form:
    table = source.table
    asked = {role: column for role in ("time", "weight") if (column := getattr(options, role)) is not None}
    given: dict[str, Any] = {role: table.column(column) for role, column in asked.items() if column != NONE}
    barred = {*asked, *(like.barred if like else ())}
    if options.columns and source.takes_columns:
        form = form_of([table.column(column) for column in options.columns])
    elif source.form is not None:
        form = source.form
    elif table.header is not None:
        form = (like and like.form_by_header(table, columns)) or form_by_header(
            table, columns, set(given.values()), barred
        )
    elif like is not None:
        form = like.form_by_names(table, columns)
    else:
        form = _by_values(
            source, [column for column in columns if column.position not in given.values()], options, barred
        )
    if len({*form.names, *given.values()}) < len(form.names) + len(given):
        raise table.error("one column has two roles: check --columns, --time and --weight")
    overruled: dict[str, Any] = {
        role: None for at, role in form.roles.items() if role in barred or at in given.values()
    }
    form = replace(form, **overruled | given)
    if table.header is not None:
        return with_named_roles(form, table.header, columns, barred, like.weight_titles if like else None)
    if options.columns:  # a further column is used only if its values leave no doubt
        forms = with_measures(form, [column for column in columns if column.position not in form.roles], barred)
        return forms[0] if len(forms) == 1 else form
    return form


def _by_values(source: Source, columns: list[Values], options: FileOptions, barred: set[str]) -> Form:
    table, first = source.table, source.table.row(0)
    if len(first) > 3 and first[1].startswith("<") and first[-1] == ".":
        raise table.error("this looks like N-Triples: give the file the extension .nt", 0)
    has_kinds = options.kinds not in (None, (NONE,))
    forms = fitting_forms(columns, barred | ({"relation"} if options.relation else set()), pairs_likely=has_kinds)
    if has_kinds:
        forms = [form for form in forms if form.relation is None] or forms
    if source.is_counted and not options.relation and [column.is_whole for column in columns] == [True] * 3:
        forms = [Form(head=0, tail=1, relation=2)]  # as OpenKE writes them
    if len(forms) == 1:
        form = forms[0]
        leaves_out_names = any(column.is_text and column.position not in form.roles for column in columns)
        if form.names == sorted(form.names) and not leaves_out_names:
            return form
        if len(columns) == 3 and form.relation is not None:
            cause = f"column {form.relation}, counted from 0, looks like the relation"
            raise table.error(f"{cause}; to read it so, pass {form.as_options(table)}", 0)
    advice = choices(table, forms) if forms and (len(columns) == 3 or are_supported(forms, columns)) else CHOOSE
    raise table.error(f"{len(first)} columns and no known header ({', '.join(first[:8])}): {advice}", 0)
