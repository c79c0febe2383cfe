"""A graph for a node task, as read: names, arrays and nothing scaled or filled."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from tercet.io.entities.node_options import Task

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST, UNUSED = 0, 1, 2, -1


@dataclass(frozen=True)
class Edges:
    """Distinct pairs without self-loops. An undirected edge appears once."""

    pairs: np.ndarray  # (2, edges): source and target, as positions in `ids`
    weights: np.ndarray | None
    directed: bool


@dataclass(frozen=True)
class FeatureNames:
    """The columns that a run was trained on, which a new node table must have too."""

    numbers: list[str] | None
    categories: list[str]
    width: int  # of the numbers, with those that have no name


@dataclass(frozen=True, kw_only=True)
class NodeGraph:
    ids: list[Any]
    edges: Edges
    numbers: np.ndarray | scipy.sparse.csr_array  # (nodes, columns); NaN is a blank cell
    number_names: list[str] | None = None  # a matrix's columns have none
    categories: dict[str, pd.Categorical] = field(default_factory=dict)
    target: str | None = None
    task: Task | None = None
    task_is_guessed: bool = False  # from a table's values
    labels: pd.Series | None = None  # classes or numbers, missing where a node is unlabelled
    split: np.ndarray | None = None  # TRAIN, VALID, TEST or UNUSED for each node
    path: Path | None = None
    lines: np.ndarray | None = None  # where each node stands in the file
    notes: list[str] = field(default_factory=list)  # what was set aside or assumed

    def line(self, node: int) -> int | None:
        return None if self.lines is None else int(self.lines[node])

    def summary(self) -> dict[str, Any]:
        return {
            "source": None if self.path is None else self.path.name,
            "nodes": len(self.ids),
            "edges": self.edges.pairs.shape[1],
            "directed": self.edges.directed,
            "weighted": self.edges.weights is not None,
            "numeric_features": int(self.numbers.shape[1]),
            "categorical_features": len(self.categories),
            "labelled": 0 if self.labels is None else int(self.labels.notna().sum()),
            "notes": list(self.notes),
        }


def distinct_edges(pairs: np.ndarray, weights: np.ndarray | None, directed: bool, notes: list[str]) -> Edges:
    """Drops self-loops and edges of weight 0. A repeated edge counts once, with its largest weight."""
    source, target = pairs.astype(np.int64) if directed else np.sort(pairs, axis=0).astype(np.int64)
    keep = source != target
    if loops := int((~keep).sum()):
        notes.append(f"left out self-loops ({loops:,}): every node already sees its own features")
    if weights is not None:
        if zeros := int((keep & (weights == 0)).sum()):
            notes.append(f"left out edges of weight 0 ({zeros:,})")
        keep &= weights != 0
    keys = (source << 32 | target)[keep]
    if weights is None:
        keys.sort()
    else:
        order = np.lexsort((-weights[keep], keys))
        keys, weights = keys[order], weights[keep][order]
    first = np.diff(keys, prepend=-1) != 0
    if weights is not None:
        if (~first[1:] & (np.diff(weights) != 0)).any():
            notes.append("some edges are repeated with different weights: kept the largest")
        weights = weights[first]
    keys = keys[first]
    return Edges(np.stack([keys >> 32, keys & 0xFFFFFFFF]).astype(np.int32), weights, directed)
