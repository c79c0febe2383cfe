"""The table that --labels names."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tercet.graph.graph import Graph, Kinds
from tercet.graph.merging import with_entities
from tercet.io import headers
from tercet.io.entities.columns import composed
from tercet.io.entities.descriptions import Describer, Description, is_named
from tercet.io.facts import first_row
from tercet.io.facts.account import account_of_roles
from tercet.io.tables.layout import is_title
from tercet.io.tables.table import Table, read_table


def read_labels(graph: Graph, source: Any, encoding: str | None) -> tuple[Describer, dict[str, Any]]:
    """A describer that has been told what the table says, and an account of it.

    An id may have a row for each of its types. One that has attributes becomes an entity, if it was none.
    """
    table = read_table(source, encoding=encoding, header=_is_header, min_columns=2, is_data=_is_data)
    if table.header is not None and headers.is_placeholder(table.header):
        table = replace(table, header=None)
    if _starts_with_header(table, graph):
        table = table.below_first_row()
    description = _described(table, graph)
    if table.columns[description.id].null_count:
        raise table.error("the id cell is empty", int(table.blank(description.id).argmax()))
    describer = Describer(graph)
    positions = describer.positions(description)
    if (positions < 0).all():
        raise table.error("none of the ids is an entity or relation of the graph")
    if newcomers := _newcomers(description, positions < 0, graph.kinds):
        describer = Describer(with_entities(graph, [*graph.entities, *newcomers]))
        positions = describer.positions(description)
    _refuse_second_labels(description, positions)
    describer.add(description, positions)
    roles = {description.id: "id", description.label: "label", description.type: "type"}
    named = {at: role for at, role in roles.items() if at is not None} | dict.fromkeys(
        description.attributes, "attribute"
    )
    counts = {"unknown_ids": int((positions < 0).sum()), "new_entities": len(newcomers)}
    return describer, account_of_roles(table, named) | counts


def _newcomers(description: Description, is_unknown: np.ndarray, kinds: Kinds | None) -> list[str]:
    """The names of the unknown ids that have attributes. Where entities have kinds, the table must say which."""
    table = description.table
    rows = np.flatnonzero(is_unknown & np.any([~table.blank(at) for at in description.attributes], axis=0))
    names = composed(table.text(description.id).take(rows)).to_pylist()
    if kinds is None:
        return sorted(set(names))
    spelled = {kind.lower(): kind for kind in kinds.names}
    types = [None] * len(rows) if description.type is None else table.text(description.type).take(rows).to_pylist()
    found = set()
    for name, type in zip(names, types, strict=True):
        if name.partition(":")[0] in kinds.names:
            found.add(name)
        elif kind := spelled.get((description.kind or "").lower()) or spelled.get((type or "").lower()):
            found.add(f"{kind}:{name}")
    return sorted(found)


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and headers.id_column(cells) is not None


def _is_data(at: int, rows: list[list[str]]) -> bool:
    return not all(is_title(row, rows[at]) for row in rows[:at])


def _starts_with_header(table: Table, graph: Graph) -> bool:
    if not first_row.may_be_header(table) or table.row(0)[0] in graph.entities + graph.relations:
        return False
    return len(table.columns) > 3 or first_row.count_signs(table) > 0


def _described(table: Table, graph: Graph) -> Description:
    width = len(table.columns)
    if width < 2 or (table.header is None and width > 3):
        raise table.error("a table of labels needs a header, with id and any of label, type and further columns")
    if table.header is None:
        return Description(table, 0, 1, 2 if width == 3 else None)
    kind_of_title = {
        headers.title(title).word: kind
        for file in graph.reading["files"]
        if file["header"] and file["kinds"]
        for title, kind in zip((file["columns"][0], file["columns"][-1]), file["kinds"], strict=True)
    }
    ids = [*headers.named(table.header, list(kind_of_title)), headers.id_column(table.header)]
    ids += [at for at, name in enumerate(table.header) if is_named(name)]
    id = next((at for at in ids if at is not None), 0)
    title = headers.title(table.header[id])
    return replace(Description.by_header(table, id), kind=title.id_space or kind_of_title.get(title.word, title.thing))


def _refuse_second_labels(description: Description, positions: np.ndarray) -> None:
    if description.label is None:
        return
    table = description.table
    labels = table.text(description.label)
    rows = np.flatnonzero((positions >= 0) & ~table.blank(description.label))
    _, firsts, groups = np.unique(positions[rows], return_index=True, return_inverse=True)
    earlier = rows[firsts[groups]]
    differs = pc.not_equal(labels.take(rows), labels.take(earlier)).to_numpy()
    if differs.any():
        row, first = int(rows[differs.argmax()]), int(earlier[differs.argmax()])
        name = table.row(row)[description.id]
        raise table.error(f"{name!r} has two labels, {labels[first].as_py()!r} and {labels[row].as_py()!r}", row)
