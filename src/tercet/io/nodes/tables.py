"""A graph from a table of nodes and a table of edges."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io import headers
from tercet.io.facts.account import account_of_roles
from tercet.io.nodes.columns import find_time_column, read_features, read_known_features
from tercet.io.nodes.edges import read_edges, without_ignored
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.targets import read_labels, read_split
from tercet.io.nodes.task import UNUSED, FeatureNames, NodeGraph, has_label
from tercet.io.options import NONE
from tercet.io.tables.table import Table, read_table
from tercet.io.tables.times import read_times

_TOTALS = ("total", "totals", "grand total", "sum")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")


def read_tables(nodes: Any, edges: Any, options: GraphOptions, like: FeatureNames | None = None) -> NodeGraph:
    """With `like`, exactly those columns are the features, and they are read as they were in training."""
    table = _node_table(nodes, options)
    notes = list(table.notes)
    targets = [_target_column(table, name) for name in options.target or ()]
    id_column = _id_column(table, options.id_column, targets, notes)
    ids = _read_ids(table, id_column)
    roles = {id_column: "id"} | dict.fromkeys(targets, "target")
    ignored = set(map(table.find, options.ignore))
    split = times = None
    if (split_column := table.find("split")) is not None and split_column not in {*roles, *ignored}:
        split, roles[split_column] = read_split(table, split_column), "split"
        if options.time != NONE:
            options.refuse("time", because="the node table has a split column")
    task, labels = read_labels(table, targets, options, split, notes) if targets else (None, None)
    if split is None and like is None and labels is not None:
        labelled = table.only(has_label(labels))
        if (time_column := find_time_column(labelled, options, {*roles, *ignored})) is not None:
            times, roles[time_column] = read_times(table, time_column).values, "time"
            notes.append(f"the nodes are split by {table.title(time_column)!r}, which is no feature; see --time none")

    positions = [] if like else [at for at in range(len(table.columns)) if at not in roles and at not in ignored]
    columns = read_features(table, positions, set(map(table.position, options.categorical)), notes)
    roles |= {at: attribute.type for at, attribute in columns.items()}

    graph, typed = read_edges(edges, ids, table.title(id_column), options, like, notes)
    last = len(ids) - 1
    if graph.entities[last].lower().rstrip(":") in _TOTALS and last not in graph.facts.triples[:, ::2]:
        raise table.error(f"{graph.entities[last]!r} has no edges and looks like a row of totals: remove it", last)
    graph, others = without_ignored(graph, options.ignore) if typed else (graph, options.ignore)
    for name in () if like else others:
        table.position(name)  # refuses what is no column either
    attributes = {table.title(at): attribute for at, attribute in columns.items()}
    from_edges = {name: attribute for name, attribute in graph.attributes.items() if name not in attributes}
    attributes = read_known_features(table, graph, like) if like else attributes | from_edges
    reading = graph.reading | {"files": [account_of_roles(table, roles), *graph.reading.get("files", [])]}
    unlisted = (0, len(graph.entities) - len(ids))
    return NodeGraph(
        graph=replace(graph, attributes=attributes, reading=reading),
        typed=typed,
        from_edges=tuple(from_edges),
        target=options.target[0] if options.target and len(targets) == 1 else options.target,
        task=task,
        task_is_guessed=options.task is None,
        labels=None if labels is None else labels.reindex(range(len(graph.entities))),
        split=None if split is None else np.pad(split, unlisted, constant_values=UNUSED),
        times=None if times is None else np.pad(times, unlisted, constant_values=np.nan),
        path=table.path,
        lines=table.lines,
        notes=notes,
    )


def _node_table(nodes: Any, options: GraphOptions) -> Table:
    if isinstance(nodes, pd.DataFrame) and options.id_column is None and not _names_its_ids(nodes):
        nodes = nodes.rename_axis("id")
    table = read_table(nodes, encoding=options.encoding)
    if table.lines is not None and _is_a_node(table.header or []):
        table = read_table(nodes, encoding=options.encoding, header=False)
        note = "the node table has no header, so its columns are named by their positions from 0"
        table = replace(table, header=list(map(str, range(len(table.columns)))), notes=[*table.notes, note])
    if not len(table):
        raise table.error("the node table has no rows")
    return table


def _is_a_node(header: list[str]) -> bool:
    """Features may be headed by numbers, but the ids are not, and no two columns are headed by the same."""
    numbers = [cell for cell in header if _NUMBER.fullmatch(cell)]
    counts_columns = header == list(map(str, range(len(header))))
    return not counts_columns and (header[0] in numbers or len(set(numbers)) < len(numbers))


def _names_its_ids(frame: pd.DataFrame) -> bool:
    """Whether a column or a named index holds the ids. Beside a default index, a first column of texts does, or
    one with a header such as `customer`.
    """
    if frame.index.names != [None] or headers.named(list(map(str, frame.columns)), headers.ENTITY_ID):
        return True
    first = frame.iloc[:, 0] if frame.shape[1] else pd.Series([], dtype=float)
    title = headers.title(str(first.name))
    names_things = pd.api.types.is_integer_dtype(first) and (title.is_id or title.word in headers.THINGS)
    holds_ids = names_things or pd.api.types.is_string_dtype(first)
    return pd.api.types.is_integer_dtype(frame.index) and holds_ids and first.is_unique


def _target_column(table: Table, name: str) -> int:
    try:
        return table.position(name)
    except InputError as error:
        header = table.skipped.get("title", 0) + 1  # its line, unless blank lines stand above the rows
        raise InputError(error.cause, error.path, header if table.line(0) == header + 1 else None) from None


def _id_column(table: Table, stated: str | None, targets: list[int], notes: list[str]) -> int:
    named = [table.position(stated)] if stated else headers.named(table.header or [], headers.ENTITY_ID)
    found = named[0] if named else 0
    if not named:
        notes.append(f"no column is named 'id': took the ids from the first, {table.title(0)!r}")
    if found in targets:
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
