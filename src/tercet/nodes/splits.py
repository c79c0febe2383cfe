"""Which labelled nodes train, which choose, and which only measure."""

from typing import Any

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID, NodeGraph

FEWEST_TO_HOLD_OUT = 25
_VALID_SHARE, _TEST_SHARE = 0.2, 0.1


def assign_split(graph: NodeGraph, labels: pd.Series, paper_split: int, seed: int) -> np.ndarray:
    """TRAIN, VALID, TEST or UNUSED for each node. Which nodes are tested never depends on a label's value."""
    labelled, random = labels.notna().to_numpy(), np.random.default_rng(seed)
    split = _stated_split(graph, paper_split)
    if split is None:
        split = np.where(labelled, TRAIN, UNUSED).astype(np.int8)
        if labelled.sum() >= FEWEST_TO_HOLD_OUT:
            split[random.choice(np.flatnonzero(labelled), round(_TEST_SHARE * labelled.sum()), replace=False)] = TEST
    split[~labelled] = UNUSED

    pool = random.permutation(np.flatnonzero(split == TRAIN))
    if not len(pool):
        raise InputError(f"no node to train on has a value for {graph.target!r}", graph.path)
    if not (split == VALID).any() and (split != UNUSED).sum() >= FEWEST_TO_HOLD_OUT:
        count = round(_VALID_SHARE * len(pool))
        if graph.task == "classification":  # each class keeps a node to learn from
            pool = pool[labels.iloc[pool].duplicated(keep="last").to_numpy()]
        split[pool[:count]] = VALID
    return split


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

    Ids do not show it, as any graph may count from 0. They must come with the same labels, far more often than chance.
    """
    positions = pd.Index(run_ids).astype(str).get_indexer(pd.Index(graph.ids).astype(str))
    shared = (positions >= 0) & np.isin(run_split[positions], (TRAIN, VALID))
    if graph.labels is not None:
        shared &= graph.labels.notna().to_numpy()
    if not shared.any():
        return shared
    given, learned = targets[shared], run_targets[positions[shared]]
    by_chance = np.isclose(given, np.random.default_rng(0).permutation(learned)).mean()
    return shared & (np.isclose(given, learned).mean() >= (1 + by_chance) / 2)
