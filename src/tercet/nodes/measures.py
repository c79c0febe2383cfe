"""What `evaluate` gives: measures, their confidence intervals, and the baselines beside them."""

import math
from typing import Any

import numpy as np
import pandas as pd

from tercet.nodes.objectives import Objective

_DRAWS = 200
_MOST_DRAWN, _FEWEST_NODES_DRAWN = 50_000, 500  # outputs in a draw; beyond that, nodes are sampled
_LEVEL = 0.95
_UNBOUNDED = ("loss", "rmse", "mae", "r2")


def measure(objective: Objective, output: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    return plain_measures(objective, output, targets) | objective.details(output, targets)


def plain_measures(objective: Objective, output: np.ndarray, targets: np.ndarray) -> dict[str, float | None]:
    """None where a measure is undefined, as AUC is among nodes of one class."""
    statistics = objective.statistics(output, targets, np.ones((1, len(targets))))
    return {name: float(value) if math.isfinite(value) else None for name, (value,) in statistics.items()}


def intervals(
    objective: Objective, output: np.ndarray, targets: np.ndarray, measures: dict[str, Any]
) -> dict[str, list[float]]:
    """By the Poisson bootstrap over nodes. The spread on a sample of m among n nodes is narrowed by √(m / n)."""
    random, nodes = np.random.default_rng(0), len(targets)
    count = min(nodes, max(_FEWEST_NODES_DRAWN, _MOST_DRAWN // objective.outputs))
    rows = np.sort(random.choice(nodes, count, replace=False))
    weights = random.poisson(size=(_DRAWS, count)).astype(np.float32)
    drawn = pd.DataFrame(objective.statistics(output[rows], targets[rows], weights))
    tails = (drawn.quantile([(1 - _LEVEL) / 2, (1 + _LEVEL) / 2]) - drawn.median()) * (count / nodes) ** 0.5
    found = {}
    for name, offsets in tails.dropna(axis=1).items():
        if measures[name] is None:
            continue
        low, high = measures[name] + offsets
        if name not in _UNBOUNDED:  # where no node is wrong, no draw has an error, but three in n still may be
            low, high = min(low, 1 - 3 / nodes), min(1.0, max(high, 3 / nodes))
        found[name] = [float(low), min(1.0, float(high))] if name == "r2" else [max(0.0, float(low)), float(high)]
    return found
