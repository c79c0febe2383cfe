"""From one source's columns of names to a graph of its own."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.graph.graph import Facts, Graph
from tercet.io.entities.descriptions import Description
from tercet.io.facts.source import Document
from tercet.io.facts.statements import Statements


class Part(NamedTuple):
    """One source. Its facts still repeat, a blank time is NaN, and `graph.reading` is the account of this file."""

    graph: Graph
    kinds: list[str]
    descriptions: list[Description]
    document: Document | None


def numbered(read: Statements) -> Part:
    """Names are sorted, so that ids do not depend on the order of rows. This empties `read` to save memory."""
    triples = np.empty((len(read.heads), 3), dtype=np.int32)
    relations, ranks = _sorted(read.relations.dictionary)
    triples[:, 1] = ranks[read.relations.indices.to_numpy()]
    encoded = pc.dictionary_encode(pa.chunked_array(read.heads.chunks + read.tails.chunks, pa.string()))
    del read.heads, read.relations, read.tails
    entities, ranks = _sorted(encoded.chunks[-1].dictionary)
    codes = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
    triples[:, 0] = ranks[codes[: len(triples)].to_numpy()]
    triples[:, 2] = ranks[codes[len(triples) :].to_numpy()]
    del encoded, codes
    pa.default_memory_pool().release_unused()
    facts, undirected = _with_directions(Facts(triples, read.times, read.weights), read.both_ways, len(relations))
    graph = Graph(entities.to_pylist(), relations.to_pylist(), facts, undirected, read.clock, reading=read.account)
    return Part(graph, read.kinds, read.descriptions, read.document)


def _sorted(names: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The names in order, and the place that each has there."""
    order = pc.sort_indices(names).to_numpy()
    ranks = np.empty(len(names), dtype=np.int32)
    ranks[order] = np.arange(len(names))
    return names.take(order), ranks


def _with_directions(facts: Facts, both_ways: np.ndarray | bool, relations: int) -> tuple[Facts, tuple[int, ...]]:
    """A relation is undirected if all its facts are. In any other, an undirected edge becomes two facts."""
    if isinstance(both_ways, bool):
        return facts, tuple(range(relations)) if both_ways else ()
    is_directed = np.bincount(facts.triples[~both_ways, 1], minlength=relations) > 0
    mixed = facts[both_ways & is_directed[facts.triples[:, 1]]]
    mirrored = Facts(mixed.triples[:, ::-1], mixed.times, mixed.weights)
    return Facts.joined(facts, mirrored), tuple(np.flatnonzero(~is_directed).tolist())
