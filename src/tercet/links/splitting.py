"""Holding facts out by seed. A fact and its mirror image go together, since either gives the other away."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.errors import InputError
from tercet.graph.graph import Graph, distinct_rows, no_triples, triple_keys
from tercet.graph.names import Names
from tercet.io.inspection import find_mirrors
from tercet.links.options import TrainOptions

_NEVER = np.iinfo(np.uint64).max


def hold_out(graph: Graph, options: TrainOptions) -> Graph:
    """The graph with validation facts, if it had none, and test facts too if it had neither.

    Every entity and relation keeps a training fact.
    """
    if len(graph.valid):
        if options.holdout_relations:
            raise InputError("holdout_relations cannot apply: the data brings its own validation facts")
        return graph
    facts = graph.train
    tickets, eligible = _tickets(graph, options)
    size = min(int(options.holdout * eligible.sum()), options.holdout_limit)
    tickets[~eligible] = _NEVER
    # An entity's or relation's last ticket is never drawn.
    last_of_entity, last_of_relation = (np.zeros(len(n), np.uint64) for n in (graph.entities, graph.relations))
    for lasts, column in ((last_of_entity, 0), (last_of_relation, 1), (last_of_entity, 2)):
        np.maximum.at(lasts, facts[:, column], tickets)
    needed = (tickets == last_of_entity[facts[:, 0]]) | (tickets == last_of_entity[facts[:, 2]])
    tickets[needed | np.isin(tickets, last_of_relation)] = _NEVER

    splits = ["valid"] if len(graph.test) else ["valid", "test"]
    size = min(size, int((tickets != _NEVER).sum()) // len(splits))
    held: dict[str, Any] = {}
    for split in splits:
        drawn = tickets < np.partition(tickets, size)[size]
        held[split], facts, tickets = facts[drawn], facts[~drawn], tickets[~drawn]
    return replace(graph, train=facts, **held, reading=graph.reading | {"held_out_by_seed": splits})


def split_folds(graph: Graph, options: TrainOptions, count: int) -> Iterator[Graph]:
    """Graphs that each test on one fold of all the facts, so that every fact is tested once."""
    pooled = pool(graph)
    tickets, eligible = _tickets(pooled, options)
    groups = np.unique(tickets[eligible], return_inverse=True)[1]
    if not 2 <= count <= groups.max() + 1:
        raise InputError(f"folds must be from 2 to {groups.max() + 1:,} for this graph, got {count}")
    fold_of = np.full(len(tickets), -1)
    fold_of[eligible] = groups % count
    for fold in range(count):
        yield hold_out(
            replace(pooled, train=pooled.train[fold_of != fold], test=pooled.train[fold_of == fold]), options
        )


def pool(graph: Graph) -> Graph:
    """The graph with all of its facts in training."""
    facts = distinct_rows(np.concatenate([graph.train, graph.valid, graph.test]))
    return replace(graph, train=facts, valid=no_triples(), test=no_triples())


def with_mirrors_lent(graph: Graph) -> Graph:
    """For fitting and calibrating: one fact of every other mirrored pair in validation is moved to training.

    A split by seed never holds out the mirror image of a known fact. Fitted on that, a blend would learn that such
    images are false, when they are the surest predictions there are.
    """
    if "held_out_by_seed" not in graph.reading:
        return graph
    heads, _, tails = graph.valid.astype(np.int64).T
    pairs, turned = heads * len(graph.entities) + tails, tails * len(graph.entities) + heads
    mirrored = np.flatnonzero((heads < tails) & np.isin(pairs, turned))
    # Of the pairs that lend, half lend the fact that points one way and half the other.
    lent = np.isin(pairs, np.concatenate([pairs[mirrored[::4]], turned[mirrored[2::4]]]))
    if not lent.any():
        return graph
    return replace(graph, train=np.concatenate([graph.train, graph.valid[lent]]), valid=graph.valid[~lent])


def given_away(graph: Graph, new: np.ndarray) -> np.ndarray:
    """Facts held out by seed that are mirror images of new ones, and so would no longer test anything."""
    held = np.concatenate([graph.valid, graph.test])
    if "held_out_by_seed" not in graph.reading or not len(held):
        return no_triples()
    families = _families(graph)
    keys = triple_keys(np.concatenate([_by_family(held, families), _by_family(new[:, ::-1], families)]))
    return held[np.isin(keys[: len(held)], keys[len(held) :])]


def _by_family(triples: np.ndarray, families: np.ndarray) -> np.ndarray:
    return np.column_stack([triples[:, 0], families[triples[:, 1]], triples[:, 2]])


def _families(graph: Graph) -> np.ndarray:
    """For each relation, a number that it shares with those that mirror it."""
    families = np.arange(len(graph.relations))
    for relation, mirror, _ in find_mirrors(graph.train, len(graph.entities)):
        families[families == families[mirror]] = families[relation]
    return families


def _tickets(graph: Graph, options: TrainOptions) -> tuple[np.ndarray, np.ndarray]:
    """A random number for each fact, the same for its mirror image, and whether the fact may be held out."""
    heads, relations, tails = graph.train.T
    families = _families(graph)
    eligible = np.ones(len(families), bool)
    if options.holdout_relations:
        chosen = Names(graph.relations, graph.labels, "relation").ids(options.holdout_relations)
        eligible = np.isin(families, families[chosen])

    rng = np.random.default_rng([options.seed, 6])
    of_entity, of_family = (
        rng.integers(_NEVER, size=n, dtype=np.uint64) | 1 for n in (len(graph.entities), len(families))
    )
    tickets = of_entity[heads]
    tickets *= of_entity[tails]
    tickets *= of_family[families][relations]
    return tickets >> 1, eligible[relations]
