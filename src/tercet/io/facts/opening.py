"""Any one source of facts as a table."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.arrays import spread
from tercet.io import headers
from tercet.io.entities.columns import read_numbers
from tercet.io.entities.descriptions import Description
from tercet.io.facts import networks, rdf
from tercet.io.facts.by_header import is_fact, is_header
from tercet.io.facts.form import Form
from tercet.io.facts.source import Source
from tercet.io.options import NONE, FileOptions, is_frame, is_path
from tercet.io.tables import streams
from tercet.io.tables.frames import python_column
from tercet.io.tables.layout import SPACES, NoRows, clean_text, wrong_width
from tercet.io.tables.table import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, Table, is_position, read_table
from tercet.io.tables.times import holds_dates
from tercet.paths import user_path

_TEXT_SUFFIXES = ("", ".txt", ".tsv", ".tab", ".csv", ".triples", ".edgelist", ".edges", ".dat", ".sif", ".adjlist")
SUFFIXES = (*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *rdf.FORMATS, *networks.FORMATS)
_KONECT = re.compile(r"%\s*(sym|asym|bip)\b")
_CLOCK_TIME = re.compile(r"\d\d?:\d\d[-+:.\dZ]*")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")  # how NumPy 2 prints a number


def open_source(
    source: Any, options: FileOptions, known_headers: Sequence[Collection[str]] = (), *, pad: bool = False
) -> Source:
    """known_headers: the column names of earlier files, in lower case. pad: fill short rows with blanks."""
    named = [str(column) for column in (*(options.columns or ()), options.time, options.weight) if column is not None]
    named = [column.casefold() for column in named if column != NONE and not is_position(column)]
    expected = [set(named), *known_headers]
    header, is_data = partial(is_header, expected=expected), partial(is_fact, expected=expected)
    suffix = streams.format_suffix(Path(source)) if is_path(source) else None
    if suffix in rdf.FORMATS:
        return rdf.read_rdf(user_path(source), options.encoding)
    if suffix in networks.FORMATS:
        return networks.read_file(user_path(source), options.encoding)
    if suffix in (".sif", ".adjlist"):
        return _adjacency_lists(user_path(source), options.encoding, header, has_relation=suffix == ".sif")
    if not (is_path(source) or is_frame(source)):
        return networks.from_object(source) or Source(_list_table(source, any_width=options.columns is not None))
    table = read_table(source, encoding=options.encoding, header=header, min_columns=2, pad=pad, is_data=is_data)
    if table.header is not None and table.lines is None and headers.is_placeholder(table.header) and not named:
        table = replace(table, header=None)
    if pad and table.header is None and len(table.columns) == 2:  # every question may lack its tail
        table = replace(table, columns=[*table.columns, pa.chunked_array([pa.nulls(len(table), pa.string())])])
    if table.header is None and _holds_dictionaries(table):
        return _with_edge_data(table)
    return _with_node_rows(table) or _as_matrix(table) or _as_announced(_with_clock_times_joined(table))


def require_rows(table: Table) -> None:
    if len(table):
        return
    cause = "no triples below the header" if table.header and table.lines is not None else "no triples"
    if literals := table.skipped.get(rdf.LITERAL):
        cause += f": all {literals:,} statements have a literal as their object"
    raise NoRows(cause, table.path)


def _list_table(source: Any, any_width: bool) -> Table:
    if not isinstance(source, Iterable) or isinstance(source, bytes | Mapping):
        sources = "a path, a DataFrame, a graph, a sparse matrix or a list of triples or pairs"
        raise InputError(f"triples must be {sources}, got a {type(source).__name__}")
    rows = source.tolist() if hasattr(source, "tolist") else list(source)
    width = len(rows[0]) if rows and hasattr(rows[0], "__len__") else 3
    if not any_width and not 2 <= width <= 5:  # a triple with a time and a weight
        width = 3
    for number, row in enumerate(rows, 1):
        if isinstance(row, str | bytes | Mapping | Set) or not hasattr(row, "__len__") or len(row) != width:
            shape = {2: "a pair is (head, tail)", 3: "a triple is (head, relation, tail)"}.get(width)
            raise InputError(f"row {number}: {shape or f'the first row has {width} parts'}, got {row!r:.200}")
    if isinstance(source, Set):
        rows.sort(key=repr)  # a set's order changes from one process to the next
    if rows and width == 3 and isinstance(rows[0][2], Mapping):
        return networks.edge_table(rows, "list")
    columns = [python_column(column, str(at)) for at, column in enumerate(zip(*rows, strict=True))]
    return Table(columns, format="list")


def _as_announced(table: Table) -> Source:
    """With what the lines above the table say: KONECT's and SNAP's comments, or a count of the rows."""
    first = table.preamble[0] if table.preamble else ""
    if (konect := _KONECT.match(first)) and table.header is None:
        width = len(table.columns)
        form = Form(head=0, tail=1, weight=2 if width > 2 else None, time=3 if width > 3 else None)
        kinds = ("left", "right") if konect[1] == "bip" else None
        return Source(table, form, undirected=konect[1] == "sym", kinds=kinds)
    is_counted = first.isdecimal() and table.header is None and table.line(0) == 2
    if is_counted and int(first) != len(table):
        cause = f"{wrong_width(1, len(table.columns))}; if this is the number of rows, there are {len(table):,}"
        raise InputError(cause, table.path, 1)
    undirected = any(line.lower().startswith("# undirected graph") for line in table.preamble)
    return Source(table, undirected=undirected, is_counted=is_counted)


def _with_clock_times_joined(table: Table) -> Table:
    """Where spaces separate cells, 2024-03-31 12:30 has fallen into two."""
    if table.format != "space-separated" or table.header is not None or not len(table):
        return table
    for at, cell in enumerate(table.row(0)):
        if at > 0 and _CLOCK_TIME.fullmatch(cell) and holds_dates(table, at - 1):
            joined = pc.binary_join_element_wise(*table.columns[at - 1 : at + 1], " ")
            return replace(table, columns=[*table.columns[: at - 1], joined, *table.columns[at + 1 :]])
    return table


def _as_matrix(table: Table) -> Source | None:
    """An adjacency matrix, which has the same names along its top and down its left."""
    if table.header is not None or table.lines is None or not 2 < len(table) == len(table.columns):
        return None
    names, body = table.row(0)[1:], table.below_first_row()
    if table.row(0)[0] or names != body.text(0).to_pylist():
        return None
    weights = np.nan_to_num(np.stack([read_numbers(body, at) for at in range(1, len(table.columns))], axis=1))
    rows, columns = weights.nonzero()
    cells = [body.columns[0].take(rows), body.columns[0].take(columns), pa.chunked_array([weights[rows, columns]])]
    edges = Table(cells, ["row", "column", "weight"], table.path, table.lines[rows + 1], "adjacency matrix")
    return Source(edges, Form(head=0, tail=1))


def _holds_dictionaries(table: Table) -> bool:
    """As NetworkX writes an edge's data."""
    if len(table.columns) != 3 or not len(table) or not table.row(0)[2].startswith(("{}", "{'")):
        return False
    return pc.all(pc.starts_with(table.text(2), "{"), skip_nulls=False).as_py() is True


def _with_edge_data(table: Table) -> Source:
    written = pc.unique(table.text(2))
    dictionaries = []
    for text in written.to_pylist():
        try:
            dictionaries.append(dict(ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text))))
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            row = pc.index(table.text(2), text).as_py()
            raise table.error(f"an edge's data must be a dictionary of plain values, got {text:.200}", row) from None
    data = networks.data_columns(dictionaries)
    rows = pc.index_in(table.text(2), written)
    columns = [*table.columns[:2], *(column.take(rows) for column in data.values())]
    return networks.edge_source(replace(table, columns=columns, header=["source", "target", *data], format="NetworkX"))


def _with_node_rows(table: Table) -> Source | None:
    """Neo4j exports nodes and edges as one table, in which a node's row has an id and no ends."""
    header = table.header or []
    ends = headers.named_ends(header)
    if ends is None or not table.columns[ends[0]].null_count or not (ids := headers.named(header, ["id"], ends)):
        return None
    is_node = table.blank(ends[0]) & table.blank(ends[1]) & ~table.blank(ids[0])
    edges = table.only(~is_node, "node")
    if not is_node.any() or edges.columns[ids[0]].null_count < len(edges):
        return None
    nodes = table.only(is_node)
    blank = [at for at, column in enumerate(nodes.columns) if column.null_count == len(nodes)]
    return Source(edges, descriptions=[Description.by_header(nodes, ids[0], blank)])


def _adjacency_lists(path: Path, encoding: str | None, is_header: partial[bool], *, has_relation: bool) -> Source:
    """A head with all its tails on one line: Cytoscape's SIF, or without the relation NetworkX's adjacency list."""
    text = streams.read_text(path, encoding)
    lines = pc.utf8_trim(pc.split_pattern_regex(pa.array([text], pa.large_string()), r"\r\n?|\n").flatten(), SPACES)
    filled = pc.invert(pc.match_substring_regex(lines, "^(?:# |$)" if has_relation else "^(?:#|$)"))
    numbers, lines = np.flatnonzero(filled).astype(np.int32) + 1, lines.filter(filled)
    cells = pc.split_pattern_regex(lines, r"\t+" if b"\t" in text else " +")  # Cytoscape's rule
    if len(cells) and (is_header(first := cells[0].as_py()) and not is_fact(0, cells[:200].to_pylist())):
        return Source(read_table(path, encoding=encoding, header=first.__eq__, min_columns=2))
    fixed = 2 if has_relation else 1
    starts, widths = cells.offsets.to_numpy()[:-1], pc.list_value_length(cells).to_numpy()
    if has_relation and (widths == 2).any():
        raise InputError(wrong_width(2, 3), path, int(numbers[(widths == 2).argmax()]))
    owners, tails = spread(starts + fixed, np.maximum(widths - fixed, 0))
    places = [starts[owners], starts[owners] + 1, tails] if has_relation else [starts[owners], tails]
    columns = [pa.chunked_array([clean_text(cells.values.take(at).cast(pa.string()))]) for at in places]
    skipped = {networks.UNLINKED: lone} if (lone := int((widths == 1).sum())) else {}
    table = Table(columns, None, path, numbers[owners], "SIF" if has_relation else "adjacency list", skipped)
    return Source(table, Form(head=0, relation=1, tail=2) if has_relation else Form(head=0, tail=1))
