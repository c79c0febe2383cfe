"""Everything that a node training leaves."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.io.nodes.task import FEWEST_TO_HOLD_OUT, SPLITS, NodeGraph
from tercet.nodes.baselines import constant_baseline
from tercet.nodes.measures import intervals, measure, plain_measures
from tercet.nodes.model import Model


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run:
    """The arrays have a row for each id. `record` holds JSON values: the options, what was read and what was tried."""

    model: Model
    ids: list[Any]
    outputs: np.ndarray
    hidden: np.ndarray
    baselines: dict[str, np.ndarray]  # their outputs
    targets: np.ndarray  # as the objective encodes them
    split: np.ndarray
    graph: NodeGraph | None  # version 1 did not keep it
    record: dict[str, Any]

    def predictions(self) -> pd.DataFrame:
        split = np.array([*SPLITS, None])[self.split]
        return pd.DataFrame({"id": self.ids, **self.model.objective.predictions(self.outputs), "split": split})

    def metrics(self) -> dict[str, dict[str, Any]]:
        return {name: self.evaluate(name) for name in self.splits}

    @property
    def splits(self) -> list[str]:
        return [name for code, name in enumerate(SPLITS) if code in self.split]

    def evaluate(self, split: str) -> dict[str, Any]:
        if split not in self._evaluations:
            rows = self.split == SPLITS.index(split)
            if not rows.any():
                hint = f"give a split column, or at least {FEWEST_TO_HOLD_OUT} labelled nodes without one"
                raise InputError(f"the run has no labelled {split} nodes: {hint}")
            self._evaluations[split] = self.evaluation(split, rows, self.outputs, self.baselines, self.targets)
        return deepcopy(self._evaluations[split])

    @cached_property
    def _evaluations(self) -> dict[str, dict[str, Any]]:
        return {}

    def evaluation(
        self, split: str, rows: np.ndarray, outputs: np.ndarray, baselines: dict[str, np.ndarray], targets: np.ndarray
    ) -> dict[str, Any]:
        """Of some rows of any graph. On training nodes, the baselines that were given their labels say nothing."""
        objective, outputs, targets = self.model.objective, outputs[rows], targets[rows]
        rivals = constant_baseline(objective, len(targets))
        rivals |= {name: output[rows] for name, output in baselines.items() if split != "train"}
        measures = measure(objective, outputs, targets)
        return {
            "split": split,
            "nodes": len(targets),
            **measures,
            "intervals": intervals(objective, outputs, targets, measures),
            "baselines": {name: plain_measures(objective, output, targets) for name, output in rivals.items()},
        }
