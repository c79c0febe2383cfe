"""The edges of a node task: facts with relations, as `train` reads them, or else plain pairs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.graph import Facts, Graph
from tercet.graph.names import Names, last_part
from tercet.graph.rdf import prefixed
from tercet.io import headers
from tercet.io.entities.columns import read_texts
from tercet.io.facts.finding import find_form
from tercet.io.facts.opening import open_source
from tercet.io.facts.source import Source
from tercet.io.facts.values import column_values
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.pairs import read_pairs
from tercet.io.nodes.targets import note_lookalikes
from tercet.io.nodes.task import FeatureNames
from tercet.io.options import NONE, ReadOptions, is_path
from tercet.io.sources import is_collection, read_split

_LABEL = "label"  # the attribute that holds the entities' display labels


def read_edges(
    data: Any, ids: pa.Array, id_title: str, options: GraphOptions, like: FeatureNames | None, notes: list[str]
) -> tuple[Graph, bool]:
    """A graph whose first entities are these nodes, and whether it has relations."""
    if isinstance(data, list | tuple) and len(data) == 1 and is_path(data[0]):
        data = data[0]
    reading = ReadOptions(columns=options.columns, encoding=options.encoding, weight=options.weight_column)
    if not is_collection(data):
        source = open_source(data, reading)
        if not (like.typed if like else _has_relations(source, ids, reading)):
            return read_pairs(source, ids, options, notes), False
    try:
        split = read_split(data, replace(reading, time=NONE if options.time == NONE else None))
    except InputError as error:
        raise InputError(error.cause.replace("--weight ", "--weight-column "), error.path, error.line) from None
    graph = split.graph
    notes += graph.reading["notes"]
    note_lookalikes("relation", tuple(graph.relations), notes)
    graph = graph.with_facts(_links(Facts.joined(graph.facts, split.valid, split.test), graph.undirected, notes))
    names = ids.to_pylist()
    return _nodes_first(graph, names, _find(graph, names, id_title, notes), notes), True


def _has_relations(source: Source, ids: pa.Array, reading: ReadOptions) -> bool:
    if reading.columns:
        return len(reading.columns) == 3
    if source.form is not None:
        return source.form.relation is not None
    if len(source.table.columns) < 3 or not len(source.table):
        return False
    try:
        table, form = find_form(source, reading, None, learned=False)
    except InputError:  # the reader of pairs knows the nodes, so it has fewer doubts
        return False
    if form.relation is None:
        return False
    relations = column_values(table)[form.relation]
    return 2 * pc.sum(pc.is_in(relations.names, ids), min_count=0).as_py() <= relations.count


def _links(facts: Facts, undirected: tuple[int, ...], notes: list[str]) -> Facts:
    """Each link once and with a direction, without times, self-loops and weights of 0."""
    facts = replace(facts, times=None)
    mirrored = facts[np.isin(facts.triples[:, 1], undirected)]
    facts = Facts.joined(facts, replace(mirrored, triples=mirrored.triples[:, ::-1])).distinct()
    kept = facts.triples[:, 0] != facts.triples[:, 2]
    kept = kept if facts.weights is None else kept & (facts.weights > 0)
    if not kept.all():
        notes.append(f"left out self-loops and edges of weight 0 ({int((~kept).sum()):,})")
    return facts[kept]


def _nodes_first(graph: Graph, ids: list[str], found: np.ndarray, notes: list[str]) -> Graph:
    """Renumbered: the table's nodes under their own ids, then the entities that only the edges name."""
    if (found < 0).all():
        cause = f"no id of the node table, such as {ids[0]!r}, is among the edges' names, such as {graph.entities[0]!r}"
        raise InputError(cause)
    if absent := int((found < 0).sum()):
        notes.append(f"some nodes have no edges ({absent:,}), such as {ids[found.argmin()]!r}")
    others = np.setdiff1d(np.arange(len(graph.entities)), found)
    if len(others):
        notes.append(f"nodes that only the edges name are unlabelled ({len(others):,})")
    places = np.empty(len(graph.entities), np.int32)
    places[found[found >= 0]], places[others] = np.flatnonzero(found >= 0), len(ids) + np.arange(len(others))
    heads, relations, tails = graph.facts.triples.T
    attributes = {name: replace(each, entities=places[each.entities]) for name, each in graph.attributes.items()}
    labels = [graph.labels.get(name) for name in graph.entities]
    if any(labels) and _LABEL not in map(last_part, attributes):
        attributes[_LABEL] = read_texts(pa.chunked_array([labels], pa.string()), places)
    return Graph(
        entities=ids + [graph.entities[at] for at in others],
        relations=graph.relations,
        facts=replace(graph.facts, triples=np.stack([places[heads], relations, places[tails]], axis=1)),
        attributes=attributes,
        rdf=graph.rdf and replace(graph.rdf, literals=None),
        reading=graph.reading,
    )


def _find(graph: Graph, ids: list[str], id_title: str, notes: list[str]) -> np.ndarray:
    """Each id's entity, or −1. Where names have kinds, bare ids are of the kind that heads them, or that knows them."""
    names = Names.within(replace(graph, labels={}), graph.entities, "node")

    def found(prefix: str) -> np.ndarray:
        return np.array([-1 if (at := names.find(prefix + id)) is None else at for id in ids])

    kinds = graph.kinds.names if graph.kinds and ":" not in ids[0] else []
    kinds = [kind for kind in kinds if kind.casefold() == headers.title(id_title).thing] or kinds
    counts = {kind: int((found(f"{kind}:") >= 0).sum()) for kind in kinds}
    kinds = [kind for kind in kinds if 2 * counts[kind] > max(counts.values())]
    if len(kinds) > 1:
        cause = f"the node {ids[0]!r} may be {kinds[0]}:{ids[0]} or {kinds[1]}:{ids[0]}"
        raise InputError(f"{cause}: write the ids in full, or head their column {kinds[0]}_id or {kinds[1]}_id")
    if kinds:
        notes.append(f"the node table's ids were taken for those of the kind {kinds[0]!r}")
    best = found(f"{kinds[0]}:" if kinds else "")
    entities, repeats = np.unique(best[best >= 0], return_counts=True)
    if (repeats > 1).any():
        raise InputError(f"two ids of the node table both name {graph.entities[entities[repeats.argmax()]]!r}")
    return best


def without_ignored(graph: Graph, ignored: tuple[str, ...]) -> tuple[Graph, tuple[str, ...]]:
    """The graph without these relations and attributes, and the names that are of neither."""
    names = (*graph.relations, *graph.attributes)
    spellings = {name: {name, last_part(name), prefixed(name, graph.prefixes)} for name in names}
    dropped = {name for name in names if not spellings[name].isdisjoint(ignored)}
    relations = [at for at, name in enumerate(graph.relations) if name in dropped]
    graph = replace(
        graph,
        facts=graph.facts[~np.isin(graph.facts.triples[:, 1], relations)],
        attributes={name: each for name, each in graph.attributes.items() if name not in dropped},
    )
    return graph, tuple(name for name in ignored if not any(name in each for each in spellings.values()))
