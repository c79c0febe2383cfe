"""Whatever a user names as a graph for a node task, read into one form."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from tercet.errors import InputError
from tercet.io.datasets.catalogue import NODE_DATASETS, dataset_name, fetch_dataset
from tercet.io.nodes.arrays import read_arrays, read_npz
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.tables import read_tables
from tercet.io.nodes.task import FeatureNames, NodeGraph
from tercet.io.options import is_frame, is_path
from tercet.io.tables.streams import open_bytes
from tercet.paths import user_path

_MOST_LISTED_FEATURES = 10_000_000


def read_graph(nodes: Any, edges: Any = None, **options: Any) -> NodeGraph:
    """A graph from a node table and an edge table, each a path or a DataFrame, or from one of:

    an .npz file, a PyG `Data`, a dictionary of arrays, a folder, a data set's name. The options are `GraphOptions`.
    """
    return read_source(nodes, edges, GraphOptions(**options))


def read_source(nodes: Any, edges: Any, options: GraphOptions, like: FeatureNames | None = None) -> NodeGraph:
    if isinstance(nodes, NodeGraph):
        return nodes
    if edges is not None:
        return read_tables(nodes, edges, options, like)
    if not is_path(nodes):
        if is_frame(nodes):
            raise InputError("a node table needs an edge table beside it")
        if not (isinstance(nodes, Mapping) or hasattr(nodes, "edge_index")):
            raise InputError(f"cannot read a graph from a {type(nodes).__name__}")
        return read_arrays(nodes, options)
    path = user_path(nodes)
    if not path.exists():
        if dataset_name(str(nodes)) not in NODE_DATASETS:
            raise InputError(f"no such file, folder or data set; the data sets are {', '.join(NODE_DATASETS)}", path)
        path = fetch_dataset(str(nodes))
    if path.is_dir():
        return _read_folder(path, options, like)
    if path.suffix.lower() != ".npz":
        raise InputError("a node table needs an edge table beside it", path)
    return read_npz(path, options)


def _read_folder(folder: Path, options: GraphOptions, like: FeatureNames | None) -> NodeGraph:
    """Tables named nodes and edges or, as MUSAE publishes its graphs, target and edges with features.json."""

    def table(stem: str) -> Path:
        found = sorted(folder.glob(f"{stem}.*"))
        if len(found) != 1:
            raise InputError(
                f"the folder must hold one table named {stem}, such as {stem}.csv; it has {len(found)}", folder
            )
        return found[0]

    listed = folder / "features.json"
    if not listed.is_file():
        return read_tables(table("nodes"), table("edges"), options, like)
    if like is None:
        options = replace(options, target=options.target or ("target",))
    graph = read_tables(table("target"), table("edges"), options, like)
    matrix = _listed_features(listed, graph.ids)
    if like is not None:  # a list of features does not say how many there are
        matrix.resize((len(graph.ids), like.width - len(like.numbers or [])))
    return replace(graph, matrix=matrix)


def _listed_features(path: Path, ids: list[str]) -> scipy.sparse.csr_array:
    """From {node id: the numbers of the features that it has}."""
    try:
        with open_bytes(path) as stream:
            listed = json.loads(stream.read())
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"not readable as JSON ({error})", path, getattr(error, "lineno", None)) from error
    if not isinstance(listed, dict):
        raise InputError("the file must map each node id to a list of feature numbers", path)
    if unknown := listed.keys() - set(ids):
        raise InputError(f"unknown node {min(unknown)!r}: the target table has no such id", path)
    for name, row in listed.items():
        if not (isinstance(row, list) and all(type(each) is int and 0 <= each < _MOST_LISTED_FEATURES for each in row)):
            raise InputError(f"node {name!r} must list whole numbers from 0 to {_MOST_LISTED_FEATURES:,}", path)
    rows = [sorted(set(listed.get(name, []))) for name in ids]
    features = np.array([feature for row in rows for feature in row], np.int32)
    parts = (np.ones(len(features), np.float32), features, np.cumsum([0, *map(len, rows)]))
    return scipy.sparse.csr_array(parts, shape=(len(ids), features.max(initial=-1) + 1))
