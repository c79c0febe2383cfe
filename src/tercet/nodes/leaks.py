"""Edges and attributes that state the target itself, as an RDF file often does. A network would only copy them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tercet.graph.attributes import Attribute
from tercet.graph.graph import Graph
from tercet.graph.names import last_part
from tercet.io.facts.by_header import FALSE_WORDS, TRUE_WORDS
from tercet.io.nodes.task import NodeGraph

_MOST, _NEARLY_ALL = 0.5, 0.95
_AS_NUMBERS = dict.fromkeys(TRUE_WORDS, "1") | dict.fromkeys(FALSE_WORDS, "0")


class Leak(NamedTuple):
    """The facts of a relation that end in one of `ends`, in lower case; or without `ends`, all its facts or values."""

    name: str
    ends: list[str] | None = None


def find_leaks(graph: NodeGraph, visible: np.ndarray) -> list[Leak]:
    """Those named as the target is, and those that spell out the labels of the `visible` nodes."""
    if not graph.typed or graph.labels is None:
        return []
    targets = {_plain(name) for name in ([graph.target] if isinstance(graph.target, str) else graph.target or ())}
    facts, attributes = graph.graph, {name: graph.graph.attributes[name] for name in graph.from_edges}
    leaks = [Leak(name) for name in (*facts.relations, *attributes) if _plain(name) in targets]
    if isinstance(graph.labels, pd.DataFrame):
        return leaks
    labels = graph.labels[visible].map(_plain)
    classes = sorted(set(labels))
    leaks += [Leak(name) for name, column in attributes.items() if _restates(_values(column), labels)]
    if graph.task != "regression":
        names = pd.Series(map(_plain, facts.entities))
        for name, ends in _ends_by_relation(facts, names, names.isin(classes).to_numpy()).items():
            if _restates(ends, labels):
                leaks.append(Leak(name, classes))
    return list({leak.name: leak for leak in reversed(leaks)}.values())


def without_leaks(graph: NodeGraph, leaks: list[Leak]) -> NodeGraph:
    if not leaks:
        return graph
    facts, named = graph.graph.facts, dict(leaks)
    names, dropped = pd.Series(map(_plain, graph.graph.entities)), np.zeros(len(facts), bool)
    for number, relation in enumerate(graph.graph.relations):
        if relation in named:
            is_end = np.ones(len(names), bool) if named[relation] is None else names.isin(named[relation]).to_numpy()
            dropped |= (facts.triples[:, 1] == number) & is_end[facts.triples[:, ::2]].any(1)
    gone = named.keys() & set(graph.from_edges)
    attributes = {name: column for name, column in graph.graph.attributes.items() if name not in gone}
    from_edges = tuple(name for name in graph.from_edges if name not in gone)
    return replace(
        graph, graph=replace(graph.graph, facts=facts[~dropped], attributes=attributes), from_edges=from_edges
    )


def _ends_by_relation(graph: Graph, names: pd.Series, is_class: np.ndarray) -> dict[str, pd.Series]:
    """For each relation, the names of classes that it links a node to, either way, by node."""
    triples = np.concatenate([graph.facts.triples, graph.facts.triples[:, ::-1]])
    nodes, relations, ends = triples[is_class[triples[:, 2]]].T
    found = pd.Series(names.to_numpy()[ends], nodes).groupby(relations)
    return {graph.relations[relation]: ends for relation, ends in found}


def _values(column: Attribute) -> pd.Series:
    written = np.array(column.texts, dtype=object)[column.values] if column.texts else column.values
    return pd.Series(written, column.entities)


def _restates(values: pd.Series, labels: pd.Series) -> bool:
    values = values[values.index.isin(labels.index)].map(_plain)
    agrees = pd.Series(values.to_numpy() == labels[values.index].to_numpy(), values.index).groupby(level=0).all()
    return len(agrees) >= _MOST * len(labels) and agrees.mean() >= _NEARLY_ALL and values.nunique() > 1


def _plain(value: object) -> str:
    text = f"{value:.12g}" if isinstance(value, float) else last_part(str(value)).casefold()
    return _AS_NUMBERS.get(text, text)
