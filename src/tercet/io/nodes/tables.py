"""A graph from a table of nodes and a table of edges."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.attributes import Attribute
from tercet.io import headers
from tercet.io.entities.columns import from_numbers, numbers_if_any, read_numbers, read_texts
from tercet.io.entities.descriptions import is_named
from tercet.io.facts.account import account_of_roles
from tercet.io.nodes.edges import read_edges
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.targets import note_lookalikes, read_split, read_target
from tercet.io.nodes.task import FeatureNames, NodeGraph
from tercet.io.tables.table import Table, read_table

_TOTALS = ("total", "totals", "grand total", "sum")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")


def read_tables(nodes: Any, edges: Any, options: GraphOptions, like: FeatureNames | None = None) -> NodeGraph:
    """With `like`, exactly those columns are the features, and they are read as they were in training."""
    table = _node_table(nodes, options)
    notes = list(table.notes)
    target = None if options.target is None else _target_column(table, options.target)
    id_column = _id_column(table, options.id_column, target, notes)
    ids = _read_ids(table, id_column)
    roles = {id_column: "id"} | ({} if target is None else {target: "target"})
    ignored = set(map(table.position, options.ignore))
    split = None
    if (split_column := table.find("split")) is not None and split_column not in {*roles, *ignored}:
        split, roles[split_column] = read_split(table, split_column), "split"
    task, labels = (None, None) if target is None else read_target(table, target, options, split, notes)

    if like is None:
        features = [at for at in range(len(table.columns)) if at not in roles and at not in ignored]
        attributes = _read_features(table, features, set(map(table.position, options.categorical)), notes)
    else:
        attributes = _read_known_features(table, like)
    roles |= {at: attribute.type for at, attribute in attributes.items() if attribute.type != "text"}
    graph = read_edges(edges, ids, options, notes)
    last = len(ids) - 1
    if graph.entities[last].lower().rstrip(":") in _TOTALS and last not in graph.facts.triples[:, ::2]:
        raise table.error(f"{graph.entities[last]!r} has no edges and looks like a row of totals: remove it", last)
    names = list(map(table.title, attributes)) if like is None else [*(like.numbers or []), *like.categories]
    reading = {"files": [account_of_roles(table, roles), *graph.reading.get("files", [])]}
    return NodeGraph(
        graph=replace(graph, attributes=dict(zip(names, attributes.values(), strict=True)), reading=reading),
        target=options.target,
        task=task,
        task_is_guessed=options.task is None,
        labels=labels,
        split=split,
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
    """Whether a column or a named index holds the ids. A first column of texts does, beside a default index."""
    if frame.index.names != [None] or headers.named(list(map(str, frame.columns)), headers.ENTITY_ID):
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
    named = [table.position(stated)] if stated else headers.named(table.header or [], headers.ENTITY_ID)
    found = named[0] if named else 0
    if not named:
        notes.append(f"no column is named 'id': took the ids from the first, {table.title(0)!r}")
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


def _read_features(table: Table, positions: list[int], categorical: set[int], notes: list[str]) -> dict[int, Attribute]:
    nodes = np.arange(len(table), dtype=np.int32)
    attributes: dict[int, Attribute] = {}
    seen = set()
    for position in positions:
        name, column = (table.header or [])[position], table.columns[position]
        if name in seen:
            raise table.error(f"two columns are named {name!r}")
        if not is_named(name):
            notes.append(f"set aside column {position + 1}: it has no name")
        elif column.null_count == len(table):
            notes.append(f"set aside column {name!r}: it is blank")
        elif pa.types.is_nested(column.type):
            raise table.error(f"column {name!r} holds lists: give each number a column of its own, or ignore it")
        else:
            attributes[position] = _read_feature(table, position, nodes, position in categorical, notes)
            seen.add(name)
    return attributes


def _read_feature(table: Table, position: int, nodes: np.ndarray, is_category: bool, notes: list[str]) -> Attribute:
    if not is_category:
        numbers = numbers_if_any(table, position, advice="mend it, or name the column as categorical")
        if numbers is not None:
            return from_numbers(numbers, nodes)
    name, texts = table.title(position), read_texts(table.text(position), nodes)
    if texts.type == "text" and not is_category:
        notes.append(f"set aside column {name!r}: its texts are mostly distinct, such as {texts.texts[0][:40]!r}")
        return texts
    note_lookalikes(name, texts.texts, notes)
    return replace(texts, type="category")


def _read_known_features(table: Table, like: FeatureNames) -> dict[int, Attribute]:
    nodes = np.arange(len(table), dtype=np.int32)
    numbers = {at: from_numbers(read_numbers(table, at), nodes) for at in map(table.position, like.numbers or [])}
    texts = {at: read_texts(table.text(at), nodes) for at in map(table.position, like.categories)}
    return numbers | {at: replace(attribute, type="category") for at, attribute in texts.items()}
