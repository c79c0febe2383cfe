"""A knowledge graph as names and arrays of ids."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


def no_triples() -> np.ndarray:
    return np.empty((0, 3), dtype=np.int32)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each split is int32 (n, 3): distinct rows of head, relation and tail, as positions in the lists of names."""

    entities: list[str] = field(repr=False)
    relations: list[str] = field(repr=False)
    train: np.ndarray
    valid: np.ndarray = field(default_factory=no_triples)
    test: np.ndarray = field(default_factory=no_triples)
    labels: dict[str, str] = field(default_factory=dict, repr=False)
    """An entity's or relation's name -> its display label."""
    types: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """A type's name -> the names of its entities."""
    reading: dict[str, Any] = field(default_factory=dict)
    """What was read and skipped, as JSON values: `files` has one account per file, `notes` a list of remarks."""


def pair_keys(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """One int64 per pair of ids, where `second` is below `size`."""
    keys = first.astype(np.int64)
    keys *= size
    keys += second
    return keys


def triple_keys(ids: np.ndarray) -> np.ndarray:
    """One int64 per row of (n, 3) ids, equal just where the rows are. Keys of different calls do not compare."""
    heads, relations, tails = (int(column.max(initial=0)) + 1 for column in ids.T)
    keys = pair_keys(ids[:, 0], ids[:, 2], tails)
    if heads * tails * relations >= 2**63:
        keys = np.unique(keys, return_inverse=True)[1]
    keys *= relations
    keys += ids[:, 1]
    return keys


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For each value, whether the sorted array holds it."""
    if not len(ordered):
        return np.zeros(len(values), dtype=bool)
    return ordered.take(np.searchsorted(ordered, values), mode="clip") == values


def distinct_rows(ids: np.ndarray) -> np.ndarray:
    """The first occurrence of each row, in their order."""
    keys = triple_keys(ids)
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return ids
    del ordered
    # The stable sort that finds first occurrences is ten times as slow, so only the repeated rows get it.
    drop = is_among(keys, repeated)
    suspects = np.flatnonzero(drop)
    drop[suspects[np.unique(keys[suspects], return_index=True)[1]]] = False
    return ids[~drop]
