"""The features of a node table, and its time."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tercet.errors import InputError
from tercet.graph.attributes import Attribute, AttributeType
from tercet.graph.graph import Graph
from tercet.io import headers
from tercet.io.entities.columns import from_numbers, numbers_if_any, read_numbers, read_texts
from tercet.io.entities.descriptions import is_named
from tercet.io.facts.values import column_values
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.targets import note_lookalikes
from tercet.io.nodes.task import FEWEST_TO_HOLD_OUT, FeatureNames
from tercet.io.options import NONE
from tercet.io.tables.table import Table
from tercet.io.tables.times import holds_dates, read_times

_NEARLY_ALL = 0.95
_BEGINNINGS = {"created", "signup", "joined", "registered", "opened", "start", "first", "published"}
_OTHER_DATES = {"birth", "born", "end", "last", "updated", "modified", "expiry", "expires", "due", "closed"}


def find_time_column(labelled: Table, options: GraphOptions, taken: set[int | None]) -> int | None:
    """A column that says when the labelled nodes appeared: nearly all have a time, and no time has most of them."""
    if options.time is not None:
        return None if options.time == NONE else labelled.position(options.time)
    if len(labelled) < FEWEST_TO_HOLD_OUT:
        return None
    taken, found = taken | set(map(labelled.position, options.categorical)), []
    for column, title in zip(column_values(labelled), map(headers.title, labelled.header or []), strict=False):
        if column.position in taken or not title.words or not _OTHER_DATES.isdisjoint(title.words):
            continue
        is_headed = title.word in (*headers.TIME, "timestep")
        may_be_headed = title.words[-1] in (*headers.TIME_ENDINGS, *headers.PERHAPS_TIME)
        if not (((is_headed or may_be_headed) and column.is_time) or (is_headed and column.is_whole)):
            continue
        counts = labelled.text(column.position).to_pandas().value_counts()
        if counts.sum() >= _NEARLY_ALL * len(labelled) and len(counts) > 2 and 2 * counts.max() <= len(labelled):
            found.append((not is_headed, _BEGINNINGS.isdisjoint(title.words), column.position))
    return min(found)[-1] if found else None


def read_features(table: Table, positions: list[int], categorical: set[int], notes: list[str]) -> dict[int, Attribute]:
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
    name = table.title(position)
    if not is_category and holds_dates(table, position):
        try:
            return _read_as(table, position, "date")
        except InputError as doubt:
            notes.append(f"column {name!r} was read as text: {doubt.cause.partition(': write')[0]}")
    elif not is_category:
        numbers = numbers_if_any(table, position, advice="mend it, or name the column as categorical")
        if numbers is not None:
            return from_numbers(numbers, nodes)
    texts = read_texts(table.text(position), nodes)
    if texts.type == "text" and not is_category:
        return texts
    note_lookalikes(name, texts.texts, notes)
    return replace(texts, type="category")


def read_known_features(table: Table, edges: Graph, like: FeatureNames) -> dict[str, Attribute]:
    """The table must have its columns. An attribute that the edges no longer give is blank."""
    attributes = {}
    for name, type in like.types.items():
        if name not in like.from_edges:
            attributes[name] = _read_as(table, table.position(name), type)
        elif (found := edges.attributes.get(name)) is None:
            attributes[name] = Attribute(type, np.empty(0, np.int32), np.empty(0, np.int32))
        elif bool(found.texts) == (type in ("category", "text")):
            attributes[name] = replace(found, type=type)
        else:
            raise InputError(f"the run was trained with {name!r} as a {type}, and here it is a {found.type}")
    return attributes


def _read_as(table: Table, position: int, type: AttributeType) -> Attribute:
    nodes = np.arange(len(table), dtype=np.int32)
    if type == "number":
        return from_numbers(read_numbers(table, position), nodes)
    if type == "date":
        return from_numbers(read_times(table, position).values, nodes, dates=True)
    return replace(read_texts(table.text(position), nodes), type=type)
