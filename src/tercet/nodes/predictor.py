"""A trained node model with its graph's results, and its run folder.

run.json              kind, target, task and the measures of each split
model.json            the encoder, the classes or the target's scale, and each network's architecture
weights.safetensors   the networks' weights
ids.json              the nodes' ids, in the order of the arrays
nodes.safetensors     each node's output, hidden representation, encoded target and split
training.json         the options, what was read, and each network tried with its curve
predictions.csv       for people; never read back
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.io.entities.node_graph import SPLITS, FeatureNames, NodeGraph
from tercet.io.entities.node_options import GraphOptions
from tercet.io.entities.node_sources import read_source
from tercet.io.writing.results import write_frame
from tercet.nodes.model import Model
from tercet.nodes.objectives import Classification
from tercet.nodes.splits import FEWEST_TO_HOLD_OUT
from tercet.runs.folder import PathLike, claim_run, open_run

Split = Literal["train", "valid", "test"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NodePredictor:
    """What `train` and `load` return. Without a graph as argument, a method speaks of the graph trained on."""

    model: Model
    ids: list[Any]
    arrays: dict[str, np.ndarray]
    record: dict[str, Any]
    device: str | None = None

    def __repr__(self) -> str:
        return f"<NodePredictor: {self.task} of {self.target!r} on {len(self.ids):,} nodes>"

    @property
    def target(self) -> str:
        return self.record["target"]

    @property
    def task(self) -> str:
        return self.model.objective.task

    @property
    def classes(self) -> list[Any] | None:
        return self.model.objective.classes if isinstance(self.model.objective, Classification) else None

    @property
    def reading(self) -> dict[str, Any]:
        """Counts of nodes, edges, features and labels, and notes on what was set aside or assumed."""
        return self.record["reading"]

    @property
    def trials(self) -> pd.DataFrame:
        """Each network tried: its settings, best epoch, validation measures and `share` of the delivered blend."""
        return pd.DataFrame(self.record["trials"]).drop(columns="history")

    @property
    def chosen(self) -> dict[str, Any]:
        """The leading network's row of `trials`."""
        return {
            name: value for name, value in self.record["trials"][self.record["leading"]].items() if name != "history"
        }

    def history(self, trial: int | None = None) -> pd.DataFrame:
        """By epoch, the losses and measures of the last iterate and the ensemble; of the leading network by default."""
        return pd.DataFrame(self.record["trials"][self.record["leading"] if trial is None else trial]["history"])

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """`evaluate` for each split that has nodes."""
        return {name: self._measure_split(name) for code, name in enumerate(SPLITS) if code in self.arrays["split"]}

    @property
    def labels(self) -> pd.Series:
        """The true value of each node in a split, by id. A class that training never saw is missing."""
        values = self.model.objective.decode(self.arrays["target"])
        return pd.Series(values, pd.Index(self.ids, name="id"), name=self.target)

    def predict(self, nodes: Any = None, edges: Any = None, **reading: Any) -> pd.DataFrame:
        """Columns id, prediction and probability_CLASS for every node; for the graph trained on, also split.

        A new graph is given whole, as to `train`, and needs no labels. `reading` overrides the run's `GraphOptions`.
        """
        if nodes is None:
            split = np.array([*SPLITS, None])[self.arrays["split"]]
            return pd.DataFrame(
                {"id": self.ids, **self.model.objective.predictions(self.arrays["output"]), "split": split}
            )
        graph = self._read(nodes, edges, reading)
        return pd.DataFrame({"id": graph.ids, **self.model.objective.predictions(self._outputs(graph))})

    def evaluate(
        self, nodes: Any = None, edges: Any = None, *, split: Split | None = None, **reading: Any
    ) -> dict[str, Any]:
        """Accuracy, macro F1, loss and measures by class; or RMSE, MAE and R².

        Of the test split unless told otherwise. In a new graph without splits, of every labelled node.
        """
        if split not in (None, *SPLITS):
            raise InputError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
        if nodes is None:
            return self._measure_split(split or "test")
        graph = self._read(nodes, edges, {"target": self.target, "task": self.task} | reading)
        rows = np.zeros(len(graph.ids), bool) if graph.labels is None else graph.labels.notna().to_numpy()
        if graph.split is not None or split is not None:
            split = split or "test"
            rows = rows & (graph.split == SPLITS.index(split))
        if not rows.any():
            raise InputError(f"the graph has no labelled {f'{split} ' if split else ''}nodes to measure on", graph.path)
        return self._measure(split or "all", self._outputs(graph), self.model.objective.encode(graph.labels), rows)

    def embeddings(self, nodes: Any = None, edges: Any = None, **reading: Any) -> np.ndarray:
        """(nodes, hidden): each node's hidden representation in the leading network."""
        if nodes is None:
            return self.arrays["hidden"]
        graph = self._read(nodes, edges, reading)
        return self.model.representation(self.model.inputs(graph, choose_device(self.device)))

    def save(self, path: PathLike) -> None:
        """Write a run into a new or empty folder."""
        with claim_run(path, "nodes") as run:
            run.write_manifest(target=self.target, task=self.task)
            run.write_json("model.json", self.model.description())
            run.write_arrays("weights.safetensors", self.model.weights())
            run.write_json("ids.json", self.ids)
            run.write_arrays("nodes.safetensors", self.arrays)
            run.write_json("training.json", self.record)
            write_frame(self.predict(), run.path / "predictions.csv")
            run.write_manifest(metrics=self.metrics, complete=True)

    def _measure_split(self, split: str) -> dict[str, Any]:
        rows = self.arrays["split"] == SPLITS.index(split)
        if not rows.any():
            hint = f"give a split column, or at least {FEWEST_TO_HOLD_OUT} labelled nodes without one"
            raise InputError(f"the run has no labelled {split} nodes: {hint}")
        return self._measure(split, self.arrays["output"], self.arrays["target"], rows)

    def _measure(self, split: str, outputs: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        return {"split": split, "nodes": int(rows.sum()), **self.model.objective.measure(outputs[rows], targets[rows])}

    def _read(self, nodes: Any, edges: Any, reading: dict[str, Any]) -> NodeGraph:
        options = GraphOptions(**self.record["columns"], directed=self.model.directed)
        encoder = self.model.encoder
        names = encoder.names if encoder else FeatureNames([], [], 0)
        graph = read_source(nodes, edges, replace(options, **reading), names)
        if graph.edges.directed != self.model.directed:
            raise InputError(f"the run was trained on {'' if self.model.directed else 'un'}directed edges", graph.path)
        return graph

    def _outputs(self, graph: NodeGraph) -> np.ndarray:
        return self.model.outputs(self.model.inputs(graph, choose_device(self.device)))


def load(path: PathLike, device: str | None = None) -> NodePredictor:
    """A saved node run. `device` is where it predicts for new graphs."""
    run = open_run(path, "nodes")
    description, weights = run.read_json("model.json"), run.read_arrays("weights.safetensors")
    with run.reading("model.json"):
        model = Model.restore(description, weights)
    ids, arrays, record = (
        run.read_json("ids.json"),
        run.read_arrays("nodes.safetensors"),
        run.read_json("training.json"),
    )
    with run.reading("nodes.safetensors"):
        if {len(arrays[name]) for name in ("output", "hidden", "target", "split")} != {len(ids)}:
            raise ValueError("it does not have one row for each id")
    with run.reading("training.json"):
        if missing := {"target", "columns", "reading", "trials", "leading"} - set(record):
            raise KeyError(min(missing))
    return NodePredictor(model=model, ids=ids, arrays=arrays, record=record, device=device)
