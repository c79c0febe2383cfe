"""A node task as read: the graph, and what is to be learned of its nodes. Nothing is scaled or filled."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from tercet.graph.arrays import pair_keys, run_starts
from tercet.graph.attributes import Attribute
from tercet.graph.graph import Facts, Graph
from tercet.io.facts.form import DEFAULT_RELATION
from tercet.io.nodes.options import Task

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST, UNUSED = 0, 1, 2, -1

type Matrix = np.ndarray | scipy.sparse.csr_array


class Edges(NamedTuple):
    """A graph's facts without their relation."""

    pairs: np.ndarray  # (2, edges): source and target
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
    graph: Graph
    """Its entities are the nodes, in the order given, and its attributes the other columns of their table."""
    matrix: Matrix | None = None  # (nodes, columns): features that have no names
    numbered: bool = False  # the nodes are known by their positions, as in arrays
    target: str | None = None
    task: Task | None = None
    task_is_guessed: bool = False  # from a table's values
    labels: pd.Series | None = None  # classes or numbers, missing where a node is unlabelled
    split: np.ndarray | None = None  # TRAIN, VALID, TEST or UNUSED for each node
    path: Path | None = None
    lines: np.ndarray | None = None  # where each node stands in the file
    notes: list[str] = field(default_factory=list)  # what was set aside or assumed

    @cached_property
    def ids(self) -> list[Any]:
        return list(range(len(self.graph.entities))) if self.numbered else self.graph.entities

    @property
    def edges(self) -> Edges:
        facts = self.graph.facts
        return Edges(facts.triples[:, ::2].T, facts.weights, not self.graph.undirected)

    @property
    def number_names(self) -> list[str] | None:
        return None if self.numbered else list(self._attributes("number"))

    @cached_property
    def numbers(self) -> Matrix:
        """(nodes, columns): the numeric attributes, with NaN for a blank cell, and then the matrix."""
        attributes = self._attributes("number")
        if not attributes and self.matrix is not None:
            return self.matrix
        columns = np.full((len(attributes), len(self.graph.entities)), np.nan)
        for column, attribute in zip(columns, attributes.values(), strict=True):
            column[attribute.entities] = attribute.values
        if self.matrix is None:
            return columns.T
        return scipy.sparse.hstack([scipy.sparse.csr_array(columns.T), self.matrix], "csr")

    @cached_property
    def categories(self) -> dict[str, pd.Categorical]:
        nodes = len(self.graph.entities)
        return {name: as_categorical(attribute, nodes) for name, attribute in self._attributes("category").items()}

    def _attributes(self, type: str) -> dict[str, Attribute]:
        return {name: attribute for name, attribute in self.graph.attributes.items() if attribute.type == type}

    def line(self, node: int) -> int | None:
        return None if self.lines is None else int(self.lines[node])

    def summary(self) -> dict[str, Any]:
        return {
            "source": None if self.path is None else self.path.name,
            "nodes": len(self.ids),
            "edges": len(self.graph.facts),
            "directed": self.edges.directed,
            "weighted": self.edges.weights is not None,
            "numeric_features": int(self.numbers.shape[1]),
            "categorical_features": len(self.categories),
            "labelled": 0 if self.labels is None else int(self.labels.notna().sum()),
            "files": self.graph.reading.get("files", []),
            "notes": list(self.notes),
        }


def as_categorical(attribute: Attribute, nodes: int) -> pd.Categorical:
    codes = np.full(nodes, -1)
    codes[attribute.entities] = attribute.values
    return pd.Categorical.from_codes(codes, pd.Index(attribute.texts, dtype=object))


def simple_graph(
    ids: list[str], pairs: np.ndarray, weights: np.ndarray | None, directed: bool, notes: list[str]
) -> Graph:
    """One relation in sorted order, without self-loops and edges of weight 0. A repeat keeps its largest weight."""
    source, target = pairs if directed else np.sort(pairs, axis=0)
    kept = source != target
    if loops := int((~kept).sum()):
        notes.append(f"left out self-loops ({loops:,}): every node already sees its own features")
    if weights is not None:
        if zeros := int((kept & (weights == 0)).sum()):
            notes.append(f"left out edges of weight 0 ({zeros:,})")
        kept &= weights != 0
    keys = pair_keys(source[kept], target[kept].astype(np.int64), len(ids))
    if weights is None:
        keys.sort()
        starts = run_starts(keys)
    else:
        order = np.argsort(keys)
        keys, repeated = keys[order], weights[kept][order].astype(np.float32)
        starts = run_starts(keys)
        weights = np.maximum.reduceat(repeated, starts)
        if (weights != np.minimum.reduceat(repeated, starts)).any():
            notes.append("some edges are repeated with different weights: kept the largest")
    triples = np.zeros((len(starts), 3), np.int32)
    triples[:, 0], triples[:, 2] = np.divmod(keys[starts], len(ids))
    return Graph(ids, [DEFAULT_RELATION], Facts(triples, weights=weights), undirected=() if directed else (0,))
