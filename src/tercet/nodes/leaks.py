"""Edges and columns that state the target itself, as an RDF file or a date of churn does. A network would copy them."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tercet.graph.attributes import Attribute
from tercet.graph.graph import Graph
from tercet.graph.names import last_part
from tercet.io.facts.by_header import FALSE_WORDS, TRUE_WORDS
from tercet.io.nodes.task import NodeGraph
from tercet.nodes.objectives import Classification, Objective, Regression

_MOST, _NEARLY_ALL, _FEWEST_NODES = 0.5, 0.95, 3
_AS_NUMBERS = dict.fromkeys(TRUE_WORDS, "1") | dict.fromkeys(FALSE_WORDS, "0")


class Leak(NamedTuple):
    """The facts of a relation that end in one of `ends`, as plain words; or without `ends`, all its facts or values."""

    name: str
    ends: list[str] | None = None


def find_leaks(graph: NodeGraph, objective: Objective, targets: np.ndarray, visible: np.ndarray) -> list[Leak]:
    """Only the labels of the `visible` nodes are read."""
    names = {_plain(name) for name in ([graph.target] if isinstance(graph.target, str) else graph.target or ())}
    # Of a table's columns, numbers and categories are the user's own choice of features.
    columns = graph.attributes("date", "text") | {name: graph.graph.attributes[name] for name in graph.from_edges}
    relations = graph.graph.relations if graph.typed else []
    values = [name for name in graph.from_edges if columns[name].type != "text"]
    leaks = {name: Leak(name) for name in (*relations, *values) if _plain(name) in names}
    if isinstance(objective, Regression):
        copies = [name for name in values if _copies(columns[name], objective.decode(targets), visible)]
        return list((leaks | {name: Leak(name) for name in copies}).values())
    if not (columns or relations):
        return []

    has = targets[:, None] == np.arange(objective.outputs) if isinstance(objective, Classification) else targets == 1
    holders = {_plain(label): flags & visible for label, flags in zip(objective.classes, has.T, strict=True)}
    if holders.keys() == {"0", "1"}:  # `is_fraud` is 1 for what is a Fraud
        holders |= dict.fromkeys(names, holders["1"])
    for name, column in columns.items():
        if _is_filled_by_label(column, holders, visible) or (name in values and _spells(column, holders, visible)):
            leaks[name] = Leak(name)
    for name in _relations_to_labels(graph.graph, holders, visible) if graph.typed else ():
        leaks.setdefault(name, Leak(name, sorted(holders)))
    return list(leaks.values())


def without_leaks(graph: NodeGraph, leaks: list[Leak]) -> NodeGraph:
    if not leaks:
        return graph
    facts, named = graph.graph.facts, dict(leaks)
    names, dropped = pd.Series(map(_plain, graph.graph.entities)), np.zeros(len(facts), bool)
    for number, relation in enumerate(graph.graph.relations if graph.typed else ()):
        if relation in named:
            is_end = np.ones(len(names), bool) if named[relation] is None else names.isin(named[relation]).to_numpy()
            dropped |= (facts.triples[:, 1] == number) & is_end[facts.triples[:, ::2]].any(1)
    gone = {leak.name for leak in leaks if leak.ends is None}
    attributes = {name: column for name, column in graph.graph.attributes.items() if name not in gone}
    kept = replace(graph.graph, facts=facts[~dropped], attributes=attributes)
    return replace(graph, graph=kept, from_edges=tuple(name for name in graph.from_edges if name not in gone))


def _marks(nodes: np.ndarray, holders: np.ndarray, visible: np.ndarray, cover: float = _MOST) -> bool:
    """Whether nearly all of these nodes have a label, and they cover that share of the nodes that do."""
    nodes = np.unique(nodes[visible[nodes]])
    return holders[nodes].sum() >= max(_FEWEST_NODES, _NEARLY_ALL * len(nodes), cover * holders.sum())


def _is_filled_by_label(column: Attribute, holders: dict[str, np.ndarray], visible: np.ndarray) -> bool:
    """As a date of churn is. Of a label that nearly all nodes have, a full column says nothing."""
    blanks = np.setdiff1d(np.flatnonzero(visible), column.entities)
    return any(
        _marks(column.entities, flags, visible, _NEARLY_ALL) and _marks(blanks, visible & ~flags, visible, _NEARLY_ALL)
        for flags in holders.values()
    )


def _spells(column: Attribute, holders: dict[str, np.ndarray], visible: np.ndarray) -> bool:
    """A value has a label's name. A 1 or a 0 may be that of a mere good feature, so it must cover the label whole."""
    distinct, places = np.unique(column.values, return_inverse=True)
    words = [_plain(column.texts[value] if column.texts else value) for value in distinct.tolist()]
    return any(
        _marks(column.entities[places == at], holders[word], visible, 1.0 if word.isdigit() else _MOST)
        for at, word in enumerate(words)
        if word in holders
    )


def _copies(column: Attribute, values: np.ndarray, visible: np.ndarray) -> bool:
    return not column.texts and (
        np.isclose(column.values, values[column.entities])[visible[column.entities]].sum() > _MOST * visible.sum()
    )


def _relations_to_labels(graph: Graph, holders: dict[str, np.ndarray], visible: np.ndarray) -> list[str]:
    names = pd.Series(map(_plain, graph.entities))
    triples = np.concatenate([graph.facts.triples, graph.facts.triples[:, ::-1]])
    nodes, relations, ends = triples[names.isin(holders).to_numpy()[triples[:, 2]]].T
    groups = pd.Series(nodes).groupby([relations, names.to_numpy()[ends]])
    return [graph.relations[at] for (at, end), linked in groups if _marks(linked.to_numpy(), holders[end], visible)]


def _plain(value: object) -> str:
    """Alike for `is_fraud`, `ex:isFraud` and `Fraud`, and for `true`, `yes` and 1.0."""
    if isinstance(value, float):
        return f"{value:.12g}"
    text = re.sub(r"^(?:[Ii]s|[Hh]as)(?:[ _-]|(?=[A-Z]))", "", last_part(str(value))).casefold()
    return _AS_NUMBERS.get(text) or re.sub(r"[\W_]", "", text) or text
