"""A graph as names and arrays of ids. Link tasks and node tasks read the same one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tercet.graph.arrays import distinct_rows, event_keys, first_occurrences, is_among, no_triples, triple_keys
from tercet.graph.attributes import Attribute
from tercet.graph.rdf import USUAL_PREFIXES, Rdf

Clock = Literal["date", "step"]


@dataclass(frozen=True, eq=False)
class Facts:
    """Parallel arrays, one entry for each fact. A triple occurs once, or with times once for each time."""

    triples: np.ndarray = field(default_factory=no_triples)
    """int32 (n, 3): head, relation and tail, as positions in a graph's lists of names."""
    times: np.ndarray | None = None
    """float64, finite: seconds since 1970 in UTC, or step numbers, as the graph's clock says."""
    weights: np.ndarray | None = None
    """float32, finite and not negative."""

    def __len__(self) -> int:
        return len(self.triples)

    def __getitem__(self, chosen: np.ndarray | slice) -> Facts:
        times = None if self.times is None else self.times[chosen]
        weights = None if self.weights is None else self.weights[chosen]
        return Facts(self.triples[chosen], times, weights)

    def distinct(self, undirected: tuple[int, ...] = ()) -> Facts:
        """The first occurrence of each triple or, with times, of each event, with the largest of its weights.

        In an `undirected` relation, a fact repeats its mirror image too.
        """
        triples = self.triples
        if undirected:
            turned = np.isin(triples[:, 1], undirected) & (triples[:, 0] > triples[:, 2])
            triples = np.where(turned[:, None], triples[:, ::-1], triples)
        keys = triple_keys(triples)
        if self.times is not None:
            keys = event_keys(keys, self.times)
        kept = first_occurrences(keys)
        if self.weights is None or isinstance(kept, slice):
            return self[kept]
        repeated = np.flatnonzero(is_among(keys, np.sort(keys[~kept])))
        groups = np.unique(keys[repeated], return_inverse=True)[1]
        largest = np.zeros(len(repeated), self.weights.dtype)
        np.maximum.at(largest, groups, self.weights[repeated])
        weights = self.weights.copy()
        weights[repeated] = largest[groups]
        return replace(self, weights=weights)[kept]

    @staticmethod
    def joined(*parts: Facts) -> Facts:
        """End to end. Beside dated facts an undated one is earliest, and beside weighted ones the default is 1."""
        triples = np.concatenate([part.triples for part in parts])
        times = weights = None
        if dated := [part.times for part in parts if part.times is not None]:
            earliest = min((column.min() for column in dated if len(column)), default=0.0)
            times = np.concatenate([_or_filled(part.times, len(part), earliest) for part in parts])
        if any(part.weights is not None for part in parts):
            weights = np.concatenate([_or_filled(part.weights, len(part), 1) for part in parts], dtype=np.float32)
        return Facts(triples, times, weights)


def _or_filled(column: np.ndarray | None, size: int, value: float) -> np.ndarray:
    return np.full(size, value, np.float64) if column is None else column


@dataclass(frozen=True, eq=False)
class Kinds:
    """Different sorts of thing, such as users and items, that never stand in for each other. Each entity has one."""

    names: list[str]
    of_entity: np.ndarray
    """int32 positions in `names`."""


@dataclass(frozen=True)
class Forecast:
    """Of a dated graph whose questions are about the step that follows its facts."""

    step: float
    """In seconds, or in step numbers."""
    once: tuple[int, ...]
    """The relations whose facts do not happen again."""
    fitted_until: float
    """The time of the last fact that anything was fitted on."""


@dataclass(frozen=True, eq=False)
class Graph:
    """A plain edge list is a graph with one relation. An entity need not have a fact."""

    entities: list[str] = field(repr=False)
    relations: list[str] = field(repr=False)
    facts: Facts = field(repr=False)
    undirected: tuple[int, ...] = ()
    """The relations whose facts hold both ways. `facts` has each such edge once, as it was written."""
    clock: Clock | None = None
    kinds: Kinds | None = field(default=None, repr=False)
    forecast: Forecast | None = None
    min_weight: float | None = None
    light: Facts = field(default_factory=Facts, repr=False)
    """The rows under `min_weight`, such as poor ratings. They are no facts, and no answers either."""
    attributes: dict[str, Attribute] = field(default_factory=dict, repr=False)
    labels: dict[str, str] = field(default_factory=dict, repr=False)
    """An entity's or relation's name -> its display label."""
    types: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """A type's name -> the names of its entities. Unlike kinds, types overlap, and limit answers only on request."""
    rdf: Rdf | None = field(default=None, repr=False)
    """None unless the graph was read from RDF."""
    reading: dict[str, Any] = field(default_factory=dict, repr=False)
    """What was read and skipped, as JSON values: `files` has one account per file, `notes` a list of remarks."""

    @cached_property
    def triples(self) -> np.ndarray:
        """All that the graph holds true."""
        return self.stated_by(self.facts)

    @property
    def prefixes(self) -> dict[str, str]:
        return USUAL_PREFIXES | ({} if self.rdf is None else self.rdf.prefixes)

    def stated_by(self, facts: Facts) -> np.ndarray:
        """The distinct triples that some facts over this graph's names state. An undirected edge states two."""
        triples = facts.triples
        if self.undirected:
            both_ways = triples[np.isin(triples[:, 1], self.undirected)]
            return distinct_rows(np.concatenate([triples, both_ways[:, ::-1]]))
        return triples if facts.times is None else distinct_rows(triples)

    def with_facts(self, facts: Facts) -> Graph:
        return replace(self, facts=facts)

    def named(self, triples: np.ndarray) -> list[tuple[str, str, str]]:
        return [(self.entities[h], self.relations[r], self.entities[t]) for h, r, t in triples.tolist()]
