"""A graph from arrays named as in PyG: an .npz file, a `Data` object or a dictionary."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from tercet.errors import InputError
from tercet.io.nodes.options import GraphOptions, Task
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID, Labels, NodeGraph, simple_graph
from tercet.io.tables.streams import check_unpacked_size

_MASKS = {"train_mask": TRAIN, "val_mask": VALID, "test_mask": TEST}
_CSR_PARTS = ("x_data", "x_indices", "x_indptr")
_NAMES = ("x", *_CSR_PARTS, "x_shape", "edge_index", "edge_weight", "y", "num_nodes", *_MASKS)


def read_npz(path: Path, options: GraphOptions) -> NodeGraph:
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name] for name in _NAMES if name in file}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"not a readable .npz file ({getattr(error, 'strerror', None) or error})", path) from error
    return read_arrays(arrays, options, path)


def read_arrays(source: Any, options: GraphOptions, path: Path | None = None) -> NodeGraph:
    """Nodes are numbered from 0. A class of −1 or a NaN in `y` marks an unlabelled node."""
    given = {name: source.get(name) if isinstance(source, Mapping) else getattr(source, name, None) for name in _NAMES}
    try:
        return _graph({name: _as_array(value) for name, value in given.items() if value is not None}, options, path)
    except (ValueError, TypeError) as error:  # ours, and what NumPy and SciPy say of a malformed array
        raise InputError(str(error), path) from error


def _as_array(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value if scipy.sparse.issparse(value) else np.asarray(value)
    value = value.detach().cpu()
    value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    if "sparse" not in str(value.layout):
        return value.numpy()
    entries = value.to_sparse().coalesce()
    return scipy.sparse.csr_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=value.shape)


def _graph(arrays: dict[str, Any], options: GraphOptions, path: Path | None) -> NodeGraph:
    pairs = arrays.get("edge_index")
    if pairs is None or pairs.ndim != 2 or len(pairs) != 2 or (pairs.size and pairs.dtype.kind not in "iu"):
        raise ValueError("the graph needs an edge_index of whole numbers, with shape (2, edges)")
    numbers = _features(arrays)
    nodes = numbers.shape[0]
    if (unknown := (pairs < 0) | (pairs >= nodes)).any():
        edge = int(unknown.any(0).argmax())
        raise ValueError(f"edge {edge} names the unknown node {pairs[:, edge][unknown[:, edge]][0]}; there are {nodes}")
    weights = arrays.get("edge_weight")
    if weights is not None:
        in_range = (weights >= 0) & (weights <= np.finfo(np.float32).max)
        if weights.shape != pairs.shape[1:] or not in_range.all():
            raise ValueError("edge_weight must hold one finite number of at least 0 for each edge")

    task, labels = _labels(arrays["y"], nodes, options.task) if "y" in arrays else (None, None)
    notes: list[str] = []
    return NodeGraph(
        graph=simple_graph(list(map(str, range(nodes))), pairs, weights, options.directed, notes),
        matrix=numbers,
        numbered=True,
        target="y",
        task=task,
        labels=labels,
        split=_split(arrays, nodes),
        path=path,
        notes=notes,
    )


def _split(arrays: dict[str, Any], nodes: int) -> np.ndarray | None:
    masks = {name: arrays[name] for name in _MASKS if name in arrays}
    split = np.full(nodes, UNUSED, np.int8)
    for name, mask in masks.items():
        if mask.shape != (nodes,) or not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{name} must be a boolean mask of shape ({nodes},), got shape {mask.shape}")
        if (split[mask != 0] != UNUSED).any():
            raise ValueError(f"{name} overlaps another mask")
        split[mask != 0] = _MASKS[name]
    return split if masks else None


def _features(arrays: dict[str, Any]) -> Any:
    if "x_data" in arrays:
        if missing := {*_CSR_PARTS, "x_shape"} - arrays.keys():
            raise ValueError(f"sparse features need the array {min(missing)}")
        numbers = scipy.sparse.csr_array(tuple(arrays[name] for name in _CSR_PARTS), shape=tuple(arrays["x_shape"]))
        numbers.check_format()
    elif "x" in arrays:
        numbers = arrays["x"][:, None] if arrays["x"].ndim == 1 else arrays["x"]
    elif "num_nodes" in arrays or "y" in arrays:
        numbers = np.empty((len(arrays["y"]) if "y" in arrays else int(arrays["num_nodes"]), 0))
    else:
        raise ValueError("the graph needs x, y or num_nodes")
    if numbers.ndim != 2 or numbers.dtype.kind not in "biuf" or not numbers.shape[0]:
        raise ValueError(f"x must hold numbers, with shape (nodes, features), got {numbers.dtype} {numbers.shape}")
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32, copy=False)
    if sparse := scipy.sparse.issparse(numbers):
        numbers = scipy.sparse.csr_array(numbers, copy=True)
        numbers.sum_duplicates()
        numbers.eliminate_zeros()
    if np.isinf(numbers.data if sparse else numbers).any():
        node, feature = (int(places[0]) for places in (abs(numbers) == np.inf).nonzero())
        raise ValueError(f"feature {feature} of node {node} is infinite")
    return numbers


def _labels(y: Any, nodes: int, task: Task | None) -> tuple[Task, Labels]:
    if y.shape[:1] != (nodes,) or y.ndim > 2 or not y.size:
        raise ValueError(
            f"y must hold a target, or a row of labels, for each of the {nodes} nodes, got shape {y.shape}"
        )
    if y.ndim == 2 and (y.shape[1] > 1 or task == "multilabel"):
        return "multilabel", _several_labels(y.toarray() if scipy.sparse.issparse(y) else y, task)
    if task == "multilabel":
        raise ValueError(f"for several labels y must have shape (nodes, labels), got {y.shape}")
    labels = pd.Series(y.ravel())
    if (task or ("regression" if y.dtype.kind == "f" else "classification")) == "regression":
        if np.isinf(labels := labels.astype(np.float64)).any():
            raise ValueError(f"the target of node {np.isinf(labels).argmax()} is infinite")
        return "regression", labels
    if y.dtype.kind not in "biuf":
        return "classification", labels.astype(object).mask(labels == "")
    if y.dtype.kind == "f" and (labels.dropna() % 1 != 0).any():
        raise ValueError("the classes in y must be whole numbers or texts")
    labels = labels.astype("Int64")
    return "classification", labels if set(labels.dropna().unique()) == {-1, 1} else labels.mask(labels == -1)


def _several_labels(y: np.ndarray, task: Task | None) -> pd.DataFrame:
    labels = pd.DataFrame(y.astype(np.float32))
    if task == "regression" or not labels.fillna(0).isin((-1, 0, 1)).all(axis=None):
        raise ValueError("a y of shape (nodes, labels) must hold 1 for yes, 0 for no, and −1 or NaN where unknown")
    return labels.mask(labels == -1) if (y == 0).any() else labels.clip(lower=0)
