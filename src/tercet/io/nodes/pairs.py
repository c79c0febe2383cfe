"""Plain pairs between the nodes of a table, through the reader of facts."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.graph import Graph
from tercet.graph.names import Names
from tercet.io import headers
from tercet.io.entities.columns import positions_among, read_numbers
from tercet.io.entities.descriptions import is_named
from tercet.io.facts.account import account_of
from tercet.io.facts.by_header import with_named_roles
from tercet.io.facts.form import DEFAULT_RELATION, Form
from tercet.io.facts.source import Source
from tercet.io.facts.statements import kept_rows
from tercet.io.facts.values import Values, column_values
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.task import simple_graph
from tercet.io.options import NONE
from tercet.io.tables.table import Table

_ADVICE = "mend it, or pass --weight-column none"


def read_pairs(source: Source, ids: pa.Array, options: GraphOptions, notes: list[str]) -> Graph:
    """A graph of these nodes. Relations and times are not read."""
    table = source.table
    if table.header is None and table.lines is not None and len(table) and _is_header(table.row(0), ids):
        table = table.below_first_row()
    names = ids.to_pylist()
    if not len(table):
        notes.append("the edge table has no rows")
        return simple_graph(names, np.empty((2, 0), np.int32), None, options.directed, notes)
    if len(table.columns) < 2:
        raise table.error("an edge table needs two columns of node ids")
    notes += table.notes
    form = _form(table, source.form, ids, options)
    table = kept_rows(table, form, "true")

    pairs = np.stack([positions_among(table.text(end), ids) for end in form.names])
    if (unknown := (pairs < 0).any(0)).any():
        row = int(unknown.argmax())
        raise _unknown_node(table, row, table.row(row)[form.names[int(pairs[:, row].argmin())]], names)
    weights = None if form.weight is None else _read_weights(table, form.weight)
    first: dict[str, Any] = {"head": names[pairs[0, 0]], "relation": DEFAULT_RELATION, "tail": names[pairs[1, 0]]}
    if weights is not None:
        first["weight"] = float(weights[0])
    account = account_of(table, form) | {"first_fact": first, "undirected": not options.directed}
    return replace(simple_graph(names, pairs, weights, options.directed, notes), reading={"files": [account]})


def _is_header(cells: list[str], ids: pa.Array) -> bool:
    """A first row that names no node and holds no number."""
    words = [cell for cell in cells if cell]
    names_a_node = pc.any(pc.is_in(ids, pa.array(words, pa.string()))).as_py()
    return not names_a_node and not any(re.fullmatch(r"[-+\d.,]+", word) for word in words)


def _form(table: Table, stated: Form | None, ids: pa.Array, options: GraphOptions) -> Form:
    columns = column_values(table)
    weight = None if options.weight_column in (None, NONE) else table.column(str(options.weight_column))
    if options.columns:
        head, tail = table.column(options.columns[0]), table.column(options.columns[-1])
    elif stated is not None:
        head, tail = stated.head, stated.tail
    else:
        head, tail = headers.named_ends(table.header or [], [weight]) or _ends_by_ids(table, columns, ids, weight)
    form = Form(head=head, tail=tail, weight=weight)
    if table.header is not None:
        form = with_named_roles(form, table.header, columns, {"time", "weight"} if options.weight_column else {"time"})
        return replace(form, direction=None)
    if options.weight_column is not None:
        return form
    if stated is not None:
        return replace(form, weight=stated.weight)
    others = [column for column in columns if column.position not in form.names]
    is_weight = len(others) == 1 and others[0].numbers is not None and not others[0].is_time
    return replace(form, weight=others[0].position) if is_weight else form


def _ends_by_ids(table: Table, columns: list[Values], ids: pa.Array, weight: int | None) -> tuple[int, int]:
    """The first two columns that mostly hold ids of nodes, else the first two, whose names are then refused."""
    header = table.header or []
    taken = {weight, *(at for at, name in enumerate(header) if not is_named(name))}
    taken |= {*headers.named(header, (*headers.WEIGHT, *headers.TIME, "id", "edgeid", "index"))}
    free = [column for column in columns if column.position not in taken]
    free = free if len(free) > 1 else columns
    if len(free) > 2:
        known = [column for column in free if 2 * pc.sum(pc.is_in(ids, column.names)).as_py() > column.count]
        free = known if len(known) > 1 else free
    return free[0].position, free[1].position


def _unknown_node(table: Table, row: int, name: str, names: list[str]) -> InputError:
    if not name:
        return table.error("an edge lacks one of its two nodes", row)
    nearest = Names(names).nearest(name)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return table.error(f"unknown node {name!r}: the node table has no such id{hint}", row)


def _read_weights(table: Table, position: int) -> np.ndarray:
    weights = read_numbers(table, position, _ADVICE)
    if (refused := ~(weights >= 0)).any():
        row = int(refused.argmax())
        cause = "an edge has no weight" if np.isnan(weights[row]) else f"negative edge weight {weights[row]:g}"
        raise table.error(f"{cause}: {_ADVICE}", row)
    return weights
