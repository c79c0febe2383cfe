"""A node task as read: the graph, and what is to be learned of its nodes. Nothing is scaled or filled."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from tercet.graph.arrays import pair_keys, run_starts
from tercet.graph.attributes import Attribute, AttributeType
from tercet.graph.graph import Facts, Graph
from tercet.io.facts.form import DEFAULT_RELATION
from tercet.io.nodes.options import Task

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST, UNUSED = 0, 1, 2, -1
FEWEST_TO_HOLD_OUT = 25  # labelled nodes
LABEL_SEPARATORS = "|;,"  # between the labels in one cell

type Matrix = np.ndarray | scipy.sparse.csr_array
# Classes, numbers or listed labels; or a column of 1 and 0 for each of several targets. Missing where not known.
type Labels = pd.Series | pd.DataFrame


class Edges(NamedTuple):
    pairs: np.ndarray  # (2, edges): source and target
    weights: np.ndarray | None
    directed: bool


@dataclass(frozen=True, kw_only=True)
class FeatureNames:
    """What a run was trained on, which a new graph must have too."""

    numbers: list[str] | None = field(default_factory=list)
    width: int = 0  # of the numbers, with those that have no name
    dates: list[str] = field(default_factory=list)  # among the numbers
    categories: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    from_edges: list[str] = field(default_factory=list)  # of all these, the ones that the node table did not give
    typed: bool = False

    @property
    def types(self) -> dict[str, AttributeType]:
        names: dict[AttributeType, list[str]] = {"number": self.numbers or [], "date": self.dates}
        names |= {"category": self.categories, "text": self.texts}
        return {name: type for type in names for name in names[type]}


@dataclass(frozen=True, kw_only=True)
class NodeGraph:
    graph: Graph
    """Its entities are the nodes, in the order given, and its attributes the other columns of their table."""
    typed: bool = False  # the edges have relations, and may name further nodes and attributes
    from_edges: tuple[str, ...] = ()  # those attributes
    matrix: Matrix | None = None  # (nodes, columns): features that have no names
    numbered: bool = False  # the nodes are known by their positions, as in arrays
    target: str | tuple[str, ...] | None = None
    task: Task | None = None
    task_is_guessed: bool = False  # from a table's values
    labels: Labels | None = None
    split: np.ndarray | None = None  # TRAIN, VALID, TEST or UNUSED for each node
    times: np.ndarray | None = None  # by which to split, with NaN for a blank
    path: Path | None = None
    lines: np.ndarray | None = None  # where each node stands in the file
    notes: list[str] = field(default_factory=list)  # what was set aside or assumed

    @cached_property
    def ids(self) -> list[Any]:
        return list(range(len(self.graph.entities))) if self.numbered else self.graph.entities

    @cached_property
    def labelled(self) -> np.ndarray:
        if self.labels is None:
            return np.zeros(len(self.ids), bool)
        return has_label(self.labels)

    @property
    def edges(self) -> Edges:
        facts = self.graph.facts
        return Edges(facts.triples[:, ::2].T, facts.weights, not self.graph.undirected)

    @property
    def number_names(self) -> list[str] | None:
        return None if self.numbered else list(self.attributes("number", "date"))

    @cached_property
    def numbers(self) -> Matrix:
        """(nodes, columns): each numeric attribute's mean value, with NaN for a blank, and then the matrix."""
        attributes = self.attributes("number", "date")
        if not attributes and self.matrix is not None:
            return self.matrix
        columns = np.full((len(attributes), len(self.graph.entities)), np.nan)
        for column, attribute in zip(columns, attributes.values(), strict=True):
            counts = np.bincount(attribute.entities, minlength=len(column))
            np.divide(np.bincount(attribute.entities, attribute.values, len(column)), counts, column, where=counts > 0)
        if self.matrix is None:
            return columns.T
        return scipy.sparse.hstack([scipy.sparse.csr_array(columns.T), self.matrix], "csr")

    @cached_property
    def categories(self) -> dict[str, pd.Categorical]:
        nodes = len(self.graph.entities)
        return {name: as_categorical(attribute, nodes) for name, attribute in self.attributes("category").items()}

    def attributes(self, *types: AttributeType) -> dict[str, Attribute]:
        return {name: attribute for name, attribute in self.graph.attributes.items() if attribute.type in types}

    def line(self, node: int) -> int | None:
        return None if self.lines is None else int(self.lines[node])

    def summary(self) -> dict[str, Any]:
        return {
            "source": None if self.path is None else self.path.name,
            "nodes": len(self.ids),
            "edges": len(self.graph.facts),
            "relations": len(self.graph.relations) if self.typed else 0,
            "directed": self.edges.directed,
            "weighted": self.edges.weights is not None,
            "numeric_features": int(self.numbers.shape[1]),
            "categorical_features": len(self.categories),
            "text_features": len(self.attributes("text")),
            "labelled": int(self.labelled.sum()),
            "files": self.graph.reading.get("files", []),
            "notes": list(self.notes),
        }


def has_label(labels: Labels) -> np.ndarray:
    return labels.notna().to_numpy().reshape(len(labels), -1).any(1)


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
