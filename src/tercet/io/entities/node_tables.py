"""A graph from a table of nodes and a table of edges."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.names import Names
from tercet.io.entities import node_columns as columns
from tercet.io.entities.node_graph import Edges, FeatureNames, NodeGraph, distinct_edges
from tercet.io.entities.node_options import GraphOptions
from tercet.io.tables.table import Table, read_table

_ID_NAMES = ("id", "node", "node_id", "node id", "nodeid")
_TOTALS = ("total", "totals", "grand total", "sum")
_END_NAMES = [  # of an edge's source and target, without case, spaces or underscores
    *[(f"source{suffix}", f"target{suffix}") for suffix in ("", "id", "node")],
    *[(f"from{suffix}", f"to{suffix}") for suffix in ("", "id", "node", "nodeid")],
    *[(f"{prefix}1", f"{prefix}2") for prefix in ("id", "node")],
    *[("src", "dst"), ("source", "destination"), ("head", "tail"), ("start", "end"), ("u", "v")],
]


def read_tables(nodes: Any, edges: Any, options: GraphOptions, like: FeatureNames | None = None) -> NodeGraph:
    """With `like`, exactly those columns are the features, and they are read as they were in training."""
    if isinstance(nodes, pd.DataFrame) and options.id_column is None and not _names_its_ids(nodes):
        nodes = nodes.rename_axis("id")
    table = read_table(nodes, encoding=options.encoding)
    if not len(table):
        raise table.error("the node table has no rows")
    notes = list(table.notes)
    target = None if options.target is None else _target_column(table, options.target)
    id_column = _id_column(table, options.id_column, target, notes)
    ids = _read_ids(table, id_column)
    roles = {id_column, target, *map(table.position, options.ignore)}
    split = None
    if (split_column := table.find("split")) is not None and split_column not in roles:
        split = columns.read_split(table, split_column)
    task, labels = (None, None) if target is None else columns.read_target(table, target, options.task, split, notes)

    if like is None:
        features = [position for position in range(len(table.columns)) if position not in {*roles, split_column}]
        numbers, categories = _read_features(table, features, set(map(table.position, options.categorical)), notes)
    else:
        numbers = {
            name: columns.read_numbers(table, table.position(name), required=True) for name in like.numbers or []
        }
        categories = {name: columns.read_categories(table, table.position(name)) for name in like.categories}
    links = _read_edges(edges, ids, options, notes)
    if ids[-1].as_py().lower().rstrip(":") in _TOTALS and len(ids) - 1 not in links.pairs:
        raise table.error(f"{ids[-1].as_py()!r} has no edges and looks like a row of totals: remove it", len(ids) - 1)
    return NodeGraph(
        ids=ids.to_pylist(),
        edges=links,
        numbers=np.array(list(numbers.values())).reshape(len(numbers), len(table)).T,
        number_names=list(numbers),
        categories=categories,
        target=options.target,
        task=task,
        task_is_guessed=options.task is None,
        labels=labels,
        split=split,
        path=table.path,
        lines=table.lines,
        notes=notes,
    )


def _names_its_ids(frame: pd.DataFrame) -> bool:
    """Whether a column or a named index holds the ids. A first column of texts does, beside a default index."""
    if frame.index.names != [None] or any(str(name).lower() in _ID_NAMES for name in frame.columns):
        return True
    first = frame.iloc[:, 0] if frame.shape[1] else pd.Series([], dtype=float)
    return pd.api.types.is_integer_dtype(frame.index) and pd.api.types.is_string_dtype(first) and first.is_unique


def _target_column(table: Table, name: str) -> int:
    try:
        return table.position(name)
    except InputError as error:
        header = table.skipped.get("title", 0) + 1  # its line, unless blank lines stand above the rows
        raise InputError(error.cause, error.path, header if table.line(0) == header + 1 else None) from None


def _id_column(table: Table, stated: str | None, target: int | None, notes: list[str]) -> int:
    found = (
        table.position(stated) if stated else next((at for at in map(table.find, _ID_NAMES) if at is not None), None)
    )
    if found is None:
        found = 0
        notes.append(f"no column is named 'id': took the ids from the first, {(table.header or [''])[0]!r}")
    if found == target:
        raise table.error("the target column holds the ids: name another target or another id column")
    return found


def _read_ids(table: Table, position: int) -> pa.Array:
    ids = table.text(position).combine_chunks()
    if ids.null_count:
        raise table.error("a node has no id", int(table.blank(position).argmax()))
    first = pc.index_in(ids, ids).to_numpy()
    if (repeated := first != np.arange(len(ids))).any():
        row = int(repeated.argmax())
        earlier = f"line {table.line(first[row])}" if table.lines is not None else f"row {first[row] + 1}"
        raise table.error(f"repeated id {ids[row].as_py()!r}, first given in {earlier}", row)
    return ids


def _read_features(
    table: Table, positions: list[int], categorical: set[int], notes: list[str]
) -> tuple[dict[str, Any], dict[str, pd.Categorical]]:
    numbers: dict[str, Any] = {}
    categories: dict[str, pd.Categorical] = {}
    for position in positions:
        name, column = (table.header or [])[position], table.columns[position]
        if name in numbers or name in categories:
            raise table.error(f"two columns are named {name!r}")
        if not name or re.fullmatch(r"Unnamed: \d+", name):
            notes.append(f"set aside column {position + 1}: it has no name")
        elif column.null_count == len(table):
            notes.append(f"set aside column {name!r}: it is blank")
        elif pa.types.is_nested(column.type):
            raise table.error(f"column {name!r} holds lists: give each number a column of its own, or ignore it")
        elif position not in categorical and (values := columns.read_numbers(table, position)) is not None:
            numbers[name] = values
        elif (
            not columns.is_mostly_distinct(levels := columns.read_categories(table, position))
            or position in categorical
        ):
            categories[name] = levels
            columns.note_lookalikes(name, levels, notes)
        else:
            notes.append(
                f"set aside column {name!r}: its texts are mostly distinct, such as {levels.categories[0][:40]!r}"
            )
    return numbers, categories


def _read_edges(source: Any, ids: pa.Array, options: GraphOptions, notes: list[str]) -> Edges:
    table = read_table(source, encoding=options.encoding, header=lambda cells: bool(_named_ends(cells)), min_columns=2)
    if table.header is None and len(table) and _is_header([column[0].as_py() for column in table.columns], ids):
        table = read_table(source, encoding=options.encoding, min_columns=2)
    if len(table.columns) < 2:
        raise table.error("an edge table needs two columns of node ids")
    notes += table.notes
    named = [position for position, name in enumerate(table.header or []) if name]
    ends = _named_ends(table.header or []) or (named[:2] if len(named) > 1 else [0, 1])
    if table.header and not _named_ends(table.header):
        notes.append(f"read the edges as going from {table.header[ends[0]]!r} to {table.header[ends[1]]!r}")

    pairs = np.stack([_positions(table.text(end), ids) for end in ends])
    if (unknown := (pairs < 0).any(0)).any():
        row = int(unknown.argmax())
        raise _unknown_node(table, row, table.text(ends[int(pairs[:, row].argmin())])[row].as_py(), ids)

    if options.weight_column:
        weight: int | None = table.position(options.weight_column)
    else:
        weight = table.find("weight") if table.header else 2 if len(table.columns) == 3 else None
    if unused := [table.header[at] for at in named if table.header and at not in (*ends, weight)]:
        notes.append(
            f"set aside the edge columns {', '.join(map(repr, unused))}; name one as the weight column to use it"
        )
    if not len(table):
        notes.append("the edge table has no rows")
    return distinct_edges(pairs, None if weight is None else _read_weights(table, weight), options.directed, notes)


def _positions(names: pa.ChunkedArray, ids: pa.Array) -> np.ndarray:
    """−1 for a name that is no id, however its accents are stored."""
    positions = pc.index_in(names, ids)
    if positions.null_count:
        written = pc.unique(names)
        found = pc.index_in(columns.composed(written), columns.composed(ids))
        positions = pc.coalesce(positions, found.take(pc.index_in(names, written)))
    return positions.fill_null(-1).to_numpy()


def _named_ends(cells: list[str]) -> list[int]:
    plain = [re.sub(r"[ _#]", "", cell.lower()) for cell in cells]
    return next(([plain.index(name) for name in pair] for pair in _END_NAMES if set(pair) <= set(plain)), [])


def _is_header(cells: list[str | None], ids: pa.Array) -> bool:
    """A first row that names no node and holds no number."""
    words = [cell for cell in cells if cell]
    names_a_node = pc.any(pc.is_in(ids, pa.array(words, pa.string()))).as_py()
    return not names_a_node and not any(re.fullmatch(r"[-+\d.,]+", word) for word in words)


def _unknown_node(table: Table, row: int, name: str | None, ids: pa.Array) -> InputError:
    if name is None:
        return table.error("an edge lacks one of its two nodes", row)
    nearest = Names(ids.to_pylist()).nearest(name)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return table.error(f"unknown node {name!r}: the node table has no such id{hint}", row)


def _read_weights(table: Table, position: int) -> np.ndarray:
    weights = columns.read_numbers(table, position, required=True)
    assert weights is not None
    if (refused := ~(weights >= 0)).any():
        row = int(refused.argmax())
        raise table.error(
            "an edge has no weight" if np.isnan(weights[row]) else f"negative edge weight {weights[row]:g}", row
        )
    return weights
