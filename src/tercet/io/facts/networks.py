"""Graphs of other libraries, and the files that those libraries read: NetworkX, PyG and SciPy."""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tercet.errors import InputError
from tercet.io.entities.descriptions import Description
from tercet.io.facts.by_header import named_relation
from tercet.io.facts.form import DEFAULT_RELATION, Form
from tercet.io.facts.source import Source
from tercet.io.facts.values import column_values
from tercet.io.tables import streams
from tercet.io.tables.frames import python_column
from tercet.io.tables.table import Table
from tercet.io.tables.xml import checked_xml

FORMATS = {".graphml": "GraphML", ".gexf": "GEXF", ".gml": "GML", ".mtx": "Matrix Market"}
UNLINKED = "node without a link"
_PAIR = Form(head=0, tail=1)


def read_file(path: Path, encoding: str | None) -> Source:
    format, text = FORMATS[streams.format_suffix(path)], streams.read_text(path, encoding)
    if format in ("GraphML", "GEXF"):
        text = checked_xml(text, path)
    try:
        source = _matrix_market(text) if format == "Matrix Market" else _from_networkx(_parsed(text, format))
    except InputError as error:
        raise InputError(error.cause, path) from None
    except Exception as error:  # NetworkX's parsers raise nearly anything on a file that they do not expect
        raise InputError(f"not valid {format}: {error}", path) from error
    return replace(source, table=replace(source.table, path=path, format=format))


def _parsed(text: bytes, format: str) -> Any:
    import networkx as nx

    if format == "GraphML":
        return nx.read_graphml(io.BytesIO(text), force_multigraph=True, edge_key_type=_no_key)
    if format == "GEXF":
        return nx.read_gexf(io.BytesIO(text))
    # NetworkX refuses repeated edges unless the file announces them, and other programs do not.
    gml = text.decode()
    if not re.search(r"\bmultigraph\s", gml):
        gml = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", gml, count=1)
    graph = nx.parse_gml(gml, label=None)
    labels = nx.get_node_attributes(graph, "label")
    if len(set(labels.values())) < len(graph):
        return graph
    for _, data in graph.nodes(data=True):
        del data["label"]
    return nx.relabel_nodes(graph, labels)  # GML's ids are mere numbers


def _no_key(edge_id: str) -> None:
    """An edge's id in a file says nothing of its relation, as its key in a program's graph may."""


def from_object(source: Any) -> Source | None:
    """None for anything but these libraries' graphs. A library that is not imported made no object."""
    if (nx := sys.modules.get("networkx")) and isinstance(source, nx.Graph):
        return _from_networkx(source)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(source):
        return _from_matrix(source, first=0)
    if hasattr(source, "edge_stores"):
        return _from_pyg(source)
    return None


def data_columns(dictionaries: Sequence[Mapping[Any, Any]]) -> dict[str, pa.ChunkedArray]:
    """A column for each key that holds plain values, such as a weight, and none for a layout or a colour."""
    keys = dict.fromkeys(key for data in dictionaries for key, value in data.items() if not isinstance(value, Mapping))
    columns = {str(key): python_column([data.get(key) for data in dictionaries], str(key)) for key in keys}
    return {f"{name} (data)" if name in ("source", "target") else name: column for name, column in columns.items()}


def _names(nodes: Iterable[Any]) -> pa.ChunkedArray:
    return python_column([str(node) if isinstance(node, tuple | frozenset) else node for node in nodes], "nodes")


def edge_table(edges: Sequence[Sequence[Any]], format: str) -> Table:
    """From (source, target, data)."""
    data = data_columns([edge[2] for edge in edges])
    columns = [_names(edge[0] for edge in edges), _names(edge[1] for edge in edges), *data.values()]
    return Table(columns, ["source", "target", *data], format=format)


def edge_source(table: Table) -> Source:
    """For a table of source, target and the edges' data, in which an edge need not have a relation."""
    relation = named_relation(table.header or [], column_values(table), (0, 1))
    if relation is not None:
        columns = list(table.columns)
        columns[relation] = table.text(relation).fill_null(DEFAULT_RELATION)
        table = replace(table, columns=columns)
    return Source(table, replace(_PAIR, relation=relation))


def _from_networkx(graph: Any) -> Source:
    edges = list(graph.edges(data=True))
    if graph.is_multigraph():  # a key that is a word names the relation, unless it is the edge's id
        for at, (source, target, key, data) in enumerate(graph.edges(keys=True, data=True)):
            if isinstance(key, str) and "id" not in data:
                edges[at] = (source, target, {"edge": key, **data})
    table = edge_table(edges, "NetworkX")
    if unlinked := sum(degree == 0 for _, degree in graph.degree):
        table = replace(table, skipped={UNLINKED: unlinked})
    data = data_columns([data for _, data in graph.nodes(data=True)])
    nodes = Description.by_header(Table([_names(graph), *data.values()], ["", *data]), id=0)
    return replace(edge_source(table), descriptions=[nodes], undirected=not graph.is_directed())


def _matrix_market(text: bytes) -> Source:
    import scipy.io
    import scipy.sparse

    rows, columns, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(text))
    if (entries if layout == "coordinate" else rows * columns // 2) > len(text):
        raise InputError(f"the file announces {entries:,} entries, and is too short for them")
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(text), spmatrix=False))
    if symmetry == "symmetric":
        matrix = scipy.sparse.tril(matrix)  # the half that the file holds
    source = _from_matrix(matrix, first=1, weighted=field != "pattern")
    return replace(source, undirected=symmetry == "symmetric")


def _from_matrix(matrix: Any, first: int, weighted: bool = True) -> Source:
    """Rows are heads and columns are tails, numbered from `first`."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(f"a matrix must have two dimensions and real entries, got {matrix.dtype} {matrix.shape}")
    entries = matrix.tocoo()
    filled = entries.data != 0
    columns = {"row": entries.row[filled] + first, "column": entries.col[filled] + first}
    if weighted and (entries.data[filled] != 1).any():
        columns["weight"] = entries.data[filled].astype(np.float64)
    table = _of_arrays(columns, "sparse matrix")
    return Source(table, _PAIR, kinds=None if matrix.shape[0] == matrix.shape[1] else ("row", "column"))


def _of_arrays(arrays: dict[str, np.ndarray], format: str) -> Table:
    return Table([python_column(array, name) for name, array in arrays.items()], list(arrays), format=format)


def _from_pyg(data: Any) -> Source:
    """A node is named by its number and, in a `HeteroData`, its type: `author:7`."""
    if not hasattr(data, "edge_types"):
        edges = _edge_arrays(data, "the graph")
        if "edge_type" in data:
            edges["relation"] = data["edge_type"].cpu().numpy()
        return edge_source(_of_arrays(edges, "PyG"))
    uses = Counter(relation for _, relation, _ in data.edge_types)
    parts = []
    for types in data.edge_types:
        edges = _edge_arrays(data[types], str(types))
        for end, kind in (("source", types[0]), ("target", types[2])):
            edges[end] = np.char.add(f"{kind}:", edges[end].astype(str))
        edges["relation"] = np.full(len(edges["source"]), types[1] if uses[types[1]] == 1 else "_".join(types))
        parts.append(pa.table(edges))
    if not parts:
        raise InputError("the graph has no edges")
    joined = pa.concat_tables(parts, promote_options="permissive")
    table = Table(joined.columns, joined.column_names, format="PyG")
    return replace(edge_source(table), kinds_in_names=tuple({kind for types in data.edge_types for kind in types[::2]}))


def _edge_arrays(store: Any, name: str) -> dict[str, np.ndarray]:
    if "edge_index" not in store:
        raise InputError(f"{name} has no edge_index")
    edges = dict(zip(("source", "target"), store["edge_index"].cpu().numpy(), strict=True))
    for column, keys in (("weight", ("edge_weight", "weight", "rating")), ("time", ("edge_time", "time"))):
        for key in keys:
            if key in store and store[key].shape == edges["source"].shape:
                edges.setdefault(column, store[key].detach().cpu().double().numpy())
    return edges
