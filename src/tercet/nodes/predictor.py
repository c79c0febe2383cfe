"""A trained node model, as users meet it."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.graph.names import Names
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.sources import read_source
from tercet.io.nodes.task import SPLITS, FeatureNames, NodeGraph
from tercet.io.options import NONE
from tercet.nodes.baselines import learned_baselines
from tercet.nodes.explanation import Explanation
from tercet.nodes.inputs.blocks import Inputs
from tercet.nodes.inputs.relations import require_known_relations
from tercet.nodes.leaks import without_leaks
from tercet.nodes.objectives import Regression
from tercet.nodes.run import Run
from tercet.nodes.splits import were_learned_from
from tercet.nodes.storage import read_run, write_run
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
    def target(self) -> str | list[str]:
        target = self.run.record["target"]
        return target if isinstance(target, str) else list(target)

    @property
    def task(self) -> str:
        return self.run.model.objective.task

    @property
    def classes(self) -> list[Any] | None:
        objective = self.run.model.objective
        return None if isinstance(objective, Regression) else list(objective.classes)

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
        return pd.Series(
            values, pd.Index(self.run.ids, name="id"), name=self.target if isinstance(self.target, str) else None
        )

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
        """Accuracy, F1, AUC, average precision and loss, or RMSE, MAE and R²; with `intervals` and `baselines`.

        Of the test split unless told otherwise. In a new graph without splits, of every labelled node. Either way,
        nodes that the run was trained or validated on are left out, and counted as `left_out`.
        """
        if split not in (None, *SPLITS):
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        graph = self._read(nodes, edges, reading, target=self.target, task=self.task)
        if graph is None:
            return self.run.evaluate(split or "test")

        rows = graph.labelled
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
        inputs = self._inputs(graph)
        baselines = learned_baselines(model, inputs)
        return self.run.evaluation(split or "all", rows, model.outputs(inputs), baselines, targets) | counts

    def explain(
        self, id: Any, nodes: Any = None, edges: Any = None, *, top: int = 5, label: Any = None, **reading: Any
    ) -> pd.DataFrame:
        """The `top` features and neighbours of a node whose removal changes its prediction most.

        `effect` is the probability, or the predicted quantity, less its value `without` that one. `label` names another
        class than the predicted one.
        """
        if not (isinstance(top, Integral) and top >= 1):
            raise InputError(f"top must be a whole number of at least 1, got {top!r}")
        if (graph := self._read(nodes, edges, reading) or self.run.graph) is None:
            raise InputError("this run was saved without its graph: give the node and edge tables too")
        if label is not None and self.classes is None:
            raise InputError("label does not apply here: the run predicts a quantity")
        place = None if label is None else Names(list(map(str, self.classes or [])), kind="class").id(str(label))
        node = Names.within(graph.graph, graph.graph.entities, "node").id(str(id))
        return Explanation(self.run.model, graph, node, choose_device(self.device)).frame(top, place)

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
        names = model.encoder.names if model.encoder else FeatureNames()
        graph = read_source(
            nodes, edges, replace(options, **reading), replace(names, typed=model.relations is not None)
        )
        if graph.edges.directed != model.directed:
            raise InputError(f"the run was trained on {'' if model.directed else 'un'}directed edges", graph.path)
        if graph.typed != (model.relations is not None):
            raise InputError(
                f"the run was trained on edges {'without' if graph.typed else 'with'} relations", graph.path
            )
        if model.relations is not None:
            require_known_relations(graph, model.relations)
        return without_leaks(graph, model.leaks)

    def _inputs(self, graph: NodeGraph) -> Inputs:
        return self.run.model.inputs(graph, choose_device(self.device))
