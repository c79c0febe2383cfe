"""Several sources as one graph, with one numbering of their names."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import is_normalized, normalize

import numpy as np
import pyarrow as pa

from tercet.errors import InputError
from tercet.graph.graph import Facts, Graph, Kinds
from tercet.graph.split import Split
from tercet.io.entities.descriptions import Describer
from tercet.io.entities.languages import is_spoken
from tercet.io.facts.numbering import Part, numbered
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.prefixes import kind_positions
from tercet.io.facts.rdf import joined_documents
from tercet.io.facts.statements import Purpose, read_statements, undated_note
from tercet.io.labels import read_labels
from tercet.io.options import NONE, FileOptions, ReadOptions
from tercet.io.tables.layout import NoRows
from tercet.io.tables.streams import bare_name

Files = Sequence[tuple[str, Any]]  # (split, source), with those for training first


def read_files(files: Files, options: ReadOptions, notes: Sequence[str] = (), *, join_twins: bool = True) -> Split:
    """Held-out files are read as the training files were."""
    notes = list(notes)
    training = _training_parts([source for split, source in files if split == "train"], options)
    if options.relation is not None and not any(part.graph.reading["relation"] for part in training):
        head, relation, tail = training[0].graph.reading["columns"]
        fix = f"to use --relation in its place, choose the ends alone with --columns {shlex.join([head, tail])}"
        raise InputError(f"the relation is in column {relation}: {fix}", training[0].graph.reading["path"])
    parts = [("train", part) for part in training]
    held_out = [(split, source) for split, source in files if split != "train"]
    like = Precedent(_as_precedent(training[0])) if held_out else None
    for split, source in held_out:
        try:
            parts.append((split, numbered(read_statements(source, options, like, Purpose()))))
        except NoRows:
            notes.append(f"{source} holds no triples")
    merged = merge(parts, notes, join_twins=join_twins)
    return replace(merged, graph=described(merged.graph, parts, options))


def _training_parts(sources: list[Any], options: FileOptions) -> list[Part]:
    if len(sources) == 1:
        return [numbered(read_statements(sources[0], options, None, Purpose()))]

    def read(source: Any, kinds: tuple[str, ...]) -> Part:
        purpose = Purpose(default_relation=bare_name(Path(source)), kinds=kinds)
        return numbered(read_statements(source, options, None, purpose))

    stated = () if options.kinds in (None, (NONE,)) else tuple(options.kinds or ())
    parts = [read(source, stated) for source in sources]
    if kinds := tuple({kind for part in parts for kind in part.kinds}):
        # Beside userId, movieId a header user1, user2 turns out to name a kind too.
        parts = [part if part.kinds else read(source, kinds) for part, source in zip(parts, sources, strict=True)]
    return parts


def _as_precedent(part: Part) -> Graph:
    return replace(part.graph, kinds=_kinds(part.graph.entities, [part], None), reading={"files": [part.graph.reading]})


def merge(
    parts: Sequence[tuple[str, Part]], notes: list[str], *, like: Graph | None = None, join_twins: bool = True
) -> Split:
    """One graph of distinct facts from each (split, part). `like` is a graph that it will be added to."""
    graphs = [part.graph for _, part in parts]
    entities, entity_ids, entity_twins = _union([graph.entities for graph in graphs], join_twins)
    relations, relation_ids, relation_twins = _union([graph.relations for graph in graphs], join_twins)
    if twins := entity_twins + relation_twins:
        notes = [*notes, f"names joined with their twins in another Unicode form: {twins:,}"]
    undirected = tuple(
        sorted({int(ids[at]) for graph, ids in zip(graphs, relation_ids, strict=True) for at in graph.undirected})
    )
    clocks = {graph.clock for graph in graphs} - {None}
    if len(clocks) > 1:
        raise InputError("some files have dates and some step numbers: write them alike, or pass --time none")
    earliest = _earliest([graph.facts for graph in [*graphs, like] if graph is not None])
    is_weighted = any(graph.facts.weights is not None for graph in graphs)

    by_split: dict[str, list[Facts]] = {"train": [], "valid": [], "test": []}
    accounts = []
    for (split, (graph, *_)), entity, relation in zip(parts, entity_ids, relation_ids, strict=True):
        facts = graph.facts
        if len(parts) > 1 or twins:
            heads, middles, tails = facts.triples.T
            facts = replace(facts, triples=np.stack([entity[heads], relation[middles], entity[tails]], axis=1))
        facts = _filled(facts, earliest if clocks else None, is_weighted).distinct(undirected)
        by_split[split].append(facts)
        counts = {"triples": len(facts), "duplicates": len(graph.facts) - len(facts)}
        accounts.append({"split": split, **graph.reading, **counts})
        if clocks and graph.clock is None:
            accounts[-1]["notes"] = [*graph.reading["notes"], undated_note(len(graph.facts))]
    train, valid, test = (_together(facts, undirected) for facts in by_split.values())
    kinds = _kinds(entities, [part for _, part in parts], like)
    reading = {"files": accounts, "notes": notes}
    graph = Graph(entities, relations, train, undirected, next(iter(clocks), None), kinds, reading=reading)
    return Split(graph, valid, test)


def _earliest(all_facts: list[Facts]) -> float:
    return min((np.nanmin(facts.times) for facts in all_facts if facts.times is not None and len(facts)), default=0)


def _filled(facts: Facts, earliest: float | None, is_weighted: bool) -> Facts:
    """With a time and a weight for every fact, if any fact of the graph has one."""
    if earliest is not None:
        times = np.full(len(facts), np.nan) if facts.times is None else facts.times
        facts = replace(facts, times=np.nan_to_num(times, nan=earliest))
    if is_weighted and facts.weights is None:
        facts = replace(facts, weights=np.ones(len(facts), np.float32))
    return facts


def _together(parts: list[Facts], undirected: tuple[int, ...]) -> Facts:
    if len(parts) > 1:
        return Facts.joined(*parts).distinct(undirected)
    return parts[0] if parts else Facts()


def _union(lists: list[list[str]], join_twins: bool) -> tuple[list[str], list[np.ndarray], int]:
    """The names of all these sorted lists, sorted; each list as positions among them; and how many twins were joined.

    An accent can be stored in two ways that look the same. Where a name occurs in both, the composed one stays.
    """
    names = lists[0] if len(lists) == 1 else sorted(dict.fromkeys(chain.from_iterable(lists)))
    twins = {name: normalize("NFC", name) for name in names if not is_normalized("NFC", name)} if join_twins else {}
    if len(lists) == 1 and not twins:
        return names, [np.arange(len(names), dtype=np.int32)], 0
    present = set(names)
    twins = {name: composed for name, composed in twins.items() if composed in present}
    names = [name for name in names if name not in twins]
    position = {name: at for at, name in enumerate(names)}
    position |= {name: position[composed] for name, composed in twins.items()}
    return names, [np.fromiter(map(position.__getitem__, part), np.int32, len(part)) for part in lists], len(twins)


def _kinds(entities: list[str], parts: list[Part], like: Graph | None) -> Kinds | None:
    names = sorted({kind for part in parts for kind in part.kinds})
    if not names:
        return None
    of_entity = kind_positions(pa.array(entities, pa.string()), names)
    if like is not None and like.kinds is not None and like.labels and (of_entity < 0).any():
        labelled = {like.labels.get(name): name.partition(":")[0] for name in like.entities}
        for at in np.flatnonzero(of_entity < 0):
            of_entity[at] = names.index(labelled[entities[at]]) if entities[at] in labelled else -1
    if (of_entity < 0).any():
        name = entities[int(of_entity.argmin())]
        path = next(part.graph.reading["path"] for part in parts if name in part.graph.entities)
        fixes = f"write it in full, as in {names[0]}:{name}, or name the columns as in {names[0]}_id, {names[-1]}_id"
        raise InputError(f"nothing says which kind of thing {name!r} is ({', '.join(names[:10])}): {fixes}", path)
    used, of_entity = np.unique(of_entity, return_inverse=True)
    return Kinds([names[at] for at in used], of_entity.astype(np.int32))


def described(graph: Graph, parts: Sequence[tuple[str, Part]], options: ReadOptions) -> Graph:
    """The graph with the labels, types and attributes that --labels and the sources themselves give."""
    documents = [part.document for _, part in parts if part.document is not None]
    if not documents:
        options.refuse("language", because="only the labels of RDF files have languages")
    if options.labels is None and not any(part.descriptions for _, part in parts):
        return graph
    describer, account = Describer(graph), dict[str, Any]()
    if options.labels is not None:
        table = getattr(options.labels, "frame", options.labels)
        describer, account["labels"] = read_labels(graph, table, options.encoding)
    for split, part in parts:
        for description in part.descriptions:
            # A type in a held-out file is a fact to predict, so such a file gives labels only.
            describer.add(description if split == "train" else replace(description, type=None, attributes=[]))
    rdf = None
    if documents:
        rdf, labels = joined_documents(documents, options.language)
        describer.add(labels)
    graph = describer.graph()
    if options.language and not any(is_spoken(options.language, each.labels) for each in documents):
        account["notes"] = [*graph.reading["notes"], f"no label is in the language {options.language}"]
    return replace(graph, rdf=rdf, reading=graph.reading | account)
