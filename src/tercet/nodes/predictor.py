"""A trained node model, as users meet it."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.sources import read_source
from tercet.io.nodes.task import SPLITS, FeatureNames, NodeGraph
from tercet.io.options import NONE
from tercet.nodes.model import Inputs
from tercet.nodes.objectives import Classification
from tercet.nodes.run import Run, read_run, write_run
from tercet.nodes.splits import were_learned_from
from tercet.paths import PathLike
from tercet.public import ReadOnlyList, public
from tercet.runs.folder import claim_run, open_run

Split = Literal["train", "valid", "test"]


@public
def load(path: PathLike, device: str | None = None) -> "NodePredictor":
    """A saved node run. `device` is where it predicts for new graphs."""
    if device is not None:
        choose_device(device)
    return NodePredictor(read_run(open_run(path, "nodes")), device)


@public
class NodePredictor:
    """What `train` and `load` return. Without a graph as argument, a method speaks of the graph trained on.

    All that it hands out is a copy, or cannot be changed.
    """

    def __init__(self, run: Run, device: str | None = None) -> None:
        self.run, self.device = run, device

    def __repr__(self) -> str:
        return f"<NodePredictor: {self.task} of {self.target!r} on {len(self.run.ids):,} nodes>"

    @cached_property
    def ids(self) -> list[Any]:
        return ReadOnlyList(self.run.ids)

    @property
    def target(self) -> str:
        return self.run.record["target"]

    @property
    def task(self) -> str:
        return self.run.model.objective.task

    @property
    def classes(self) -> list[Any] | None:
        objective = self.run.model.objective
        return list(objective.classes) if isinstance(objective, Classification) else None

    @property
    def reading(self) -> dict[str, Any]:
        """Counts of nodes, edges, features and labels, and notes on what was set aside or assumed."""
        return deepcopy(self.run.record["reading"])

    @property
    def trials(self) -> pd.DataFrame:
        """Each network tried: its settings, best epoch, validation measures and `share` of the delivered blend."""
        return pd.DataFrame(self.run.record["trials"]).drop(columns="history")

    @property
    def chosen(self) -> dict[str, Any]:
        """The leading network's row of `trials`."""
        leading = self.run.record["trials"][self.run.record["leading"]]
        return {name: value for name, value in leading.items() if name != "history"}

    def history(self, trial: int | None = None) -> pd.DataFrame:
        """By epoch, the losses and measures of the last iterate and the ensemble; of the leading network by default."""
        record = self.run.record
        return pd.DataFrame(record["trials"][record["leading"] if trial is None else trial]["history"])

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """`evaluate` for each split that has nodes."""
        return self.run.metrics()

    @property
    def labels(self) -> pd.Series:
        """The true value of each node in a split, by id. A class that training never saw is missing."""
        values = self.run.model.objective.decode(self.run.targets)
        return pd.Series(values, pd.Index(self.run.ids, name="id"), name=self.target)

    def predict(self, nodes: Any = None, edges: Any = None, **reading: Any) -> pd.DataFrame:
        """Columns id, prediction and probability_CLASS for every node; for the graph trained on, also split.

        A new graph is given whole, as to `train`, and needs no labels. `reading` overrides the run's `GraphOptions`.
        """
        graph, model = self._read(nodes, edges, reading), self.run.model
        if graph is None:
            return self.run.predictions()
        return pd.DataFrame({"id": graph.ids, **model.objective.predictions(model.outputs(self._inputs(graph)))})

    def evaluate(
        self, nodes: Any = None, edges: Any = None, *, split: Split | None = None, **reading: Any
    ) -> dict[str, Any]:
        """Accuracy, macro F1, loss and measures by class; or RMSE, MAE and R².

        Of the test split unless told otherwise. In a new graph without splits, of every labelled node. Either way,
        nodes that the run was trained or validated on are left out, and counted as `left_out`.
        """
        if split not in (None, *SPLITS):
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        graph = self._read(nodes, edges, reading, target=self.target, task=self.task)
        if graph is None:
            return self.run.measure(split or "test")

        rows = np.zeros(len(graph.ids), bool) if graph.labels is None else graph.labels.notna().to_numpy()
        if graph.split is not None or split is not None:
            split = split or "test"
            rows = rows & (graph.split == SPLITS.index(split))
        if not rows.any():
            raise InputError(f"the graph has no labelled {f'{split} ' if split else ''}nodes to measure on", graph.path)
        model, counts = self.run.model, {}
        targets = model.objective.encode(graph.labels)
        if split in (None, "test"):
            learned = rows & were_learned_from(graph, targets, self.run.ids, self.run.targets, self.run.split)
            if learned.any():
                rows, counts = rows & ~learned, {"left_out": int(learned.sum())}
            if not rows.any():
                raise InputError("the run was trained on all of these labels, so they cannot measure it", graph.path)
        measures = model.objective.measure(model.outputs(self._inputs(graph))[rows], targets[rows])
        return {"split": split or "all", "nodes": int(rows.sum()), **counts, **measures}

    def embeddings(self, nodes: Any = None, edges: Any = None, **reading: Any) -> np.ndarray:
        """(nodes, hidden): each node's hidden representation in the leading network."""
        graph = self._read(nodes, edges, reading)
        return self.run.hidden.copy() if graph is None else self.run.model.representation(self._inputs(graph))

    def save(self, path: PathLike) -> None:
        """Write a run into a new or empty folder."""
        with claim_run(path, "nodes") as folder:
            write_run(self.run, folder)

    def _read(self, nodes: Any, edges: Any, reading: dict[str, Any], **defaults: Any) -> NodeGraph | None:
        """The graph that was given, if one was, read as the run's own was."""
        given, model = GraphOptions(**reading), self.run.model
        if nodes is None:
            if edges is not None:
                raise InputError("an edge table needs a node table beside it")
            given.refuse(*reading, because="no graph is given to read")
            return None
        options = GraphOptions(**self.run.record["columns"], directed=model.directed, **defaults)
        if not self.run.record["reading"]["weighted"]:
            options = replace(options, weight_column=NONE)
        names = model.encoder.names if model.encoder else FeatureNames([], [], 0)
        graph = read_source(nodes, edges, replace(options, **reading), names)
        if graph.edges.directed != model.directed:
            raise InputError(f"the run was trained on {'' if model.directed else 'un'}directed edges", graph.path)
        return graph

    def _inputs(self, graph: NodeGraph) -> Inputs:
        return self.run.model.inputs(graph, choose_device(self.device))
