"""Which labelled nodes train, which choose, and which only measure."""

from typing import Any

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.io.nodes.task import FEWEST_TO_HOLD_OUT, TEST, TRAIN, UNUSED, VALID, NodeGraph

_VALID_SHARE, _TEST_SHARE = 0.2, 0.1


def assign_split(graph: NodeGraph, paper_split: int, seed: int) -> np.ndarray:
    """TRAIN, VALID, TEST or UNUSED for each node. Which nodes are tested never depends on a label's value."""
    labelled, random = graph.labelled, np.random.default_rng(seed)
    split = _stated_split(graph, paper_split)
    if split is None:
        split = np.where(labelled, TRAIN, UNUSED).astype(np.int8)
        if labelled.sum() >= FEWEST_TO_HOLD_OUT:
            pool, count = np.flatnonzero(labelled), round(_TEST_SHARE * labelled.sum())
            tested = random.choice(pool, count, replace=False) if graph.times is None else _latest(graph, pool, count)
            split[tested] = TEST
    split[~labelled] = UNUSED

    pool = random.permutation(np.flatnonzero(split == TRAIN))
    if not len(pool):
        raise InputError(f"no node to train on has a value for {graph.target!r}", graph.path)
    if not (split == VALID).any() and (split != UNUSED).sum() >= FEWEST_TO_HOLD_OUT:
        count = round(_VALID_SHARE * len(pool))
        split[_drawn(graph, pool, count) if graph.times is None else _latest(graph, pool, count)] = VALID
    return split


def _drawn(graph: NodeGraph, shuffled: np.ndarray, count: int) -> np.ndarray:
    """Each class gives its share, so that a rare one is validated too, and keeps a node to learn from."""
    if graph.task != "classification" or graph.labels is None:
        return shuffled[:count]
    classes = pd.Series(pd.factorize(graph.labels.iloc[shuffled])[0])
    spare = classes[classes.duplicated(keep="last")].sort_values(kind="stable").index
    count = min(count, len(spare))
    return shuffled[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]]


def _latest(graph: NodeGraph, pool: np.ndarray, count: int) -> np.ndarray:
    """About so many, since nodes of the same time stay together. One without a time is earliest."""
    assert graph.times is not None
    times = np.nan_to_num(graph.times[pool], nan=-np.inf)
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        raise InputError("the labelled nodes have too few different times to be split by: pass --time none", graph.path)
    from_there_on = counts[::-1].cumsum()[::-1]
    return pool[times >= distinct[1 + np.abs(from_there_on[1:] - count).argmin()]]


def _stated_split(graph: NodeGraph, paper_split: int) -> np.ndarray | None:
    if paper_split == 3:
        if len(graph.ids) <= 1000:
            raise InputError(f"split 3 holds out 1,000 nodes, and the graph has {len(graph.ids)}", graph.path)
        return np.repeat(np.array([TRAIN, VALID, TEST], np.int8), [len(graph.ids) - 1000, 500, 500])
    if graph.split is None or (graph.split == UNUSED).all():
        if paper_split == 2:
            raise InputError("split 2 keeps the graph's validation and test nodes, and it names none", graph.path)
        return None
    rest = TRAIN if paper_split == 2 or TRAIN not in graph.split else UNUSED
    return np.where(graph.split == UNUSED, rest, graph.split).astype(np.int8)


def were_learned_from(
    graph: NodeGraph, targets: np.ndarray, run_ids: list[Any], run_targets: np.ndarray, run_split: np.ndarray
) -> np.ndarray:
    """Which nodes of a graph a run was trained or validated on.

    Ids do not show it, as any graph may count from 0. They must come with far closer labels than by chance.
    """
    positions = pd.Index(run_ids).astype(str).get_indexer(pd.Index(graph.ids).astype(str))
    shared = (positions >= 0) & np.isin(run_split[positions], (TRAIN, VALID)) & graph.labelled
    if not shared.any():
        return shared
    given, learned = targets[shared], run_targets[positions[shared]]
    known = ~np.isnan(given + learned)
    shuffled = np.random.default_rng(0).permutation(learned)

    def distance(others: np.ndarray) -> float:
        differences = given != others if given.dtype.kind == "i" else np.abs(given - others)
        return np.nanmean(differences[known])

    return shared & bool(known.any() and distance(learned) <= distance(shuffled) / 2)
