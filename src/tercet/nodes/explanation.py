"""Why a node has its prediction: the features and neighbours whose removal changes it most.

Gradients draw up a shortlist. Each entry is then really removed, and the model run again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tercet.graph.names import last_part
from tercet.io.nodes.task import NodeGraph
from tercet.nodes.inputs.blocks import Described, Features, Inputs
from tercet.nodes.model import Model
from tercet.nodes.objectives import Classification, Regression

_TRIED_PER_SHOWN = 2


@dataclass(frozen=True, eq=False)
class _Altered:
    """A block with `change` added to one node's row, and then every row multiplied by its gate."""

    block: Features
    node: int
    change: Tensor
    gates: Tensor | float = 1.0

    def __matmul__(self, weights: Tensor) -> Tensor:
        place = torch.tensor([self.node], device=weights.device)
        return (self.block @ weights).index_add(0, place, self.change @ weights) * self.gates


class _Removal(NamedTuple):
    kind: str
    name: Any
    value: str
    output: Tensor  # of the node, without it


class Explanation:
    def __init__(self, model: Model, graph: NodeGraph, node: int, device: torch.device) -> None:
        self._model, self._graph, self._node, self._device = model, graph, node, device
        self._inputs = model.inputs(graph, device)
        self._blend = model.blend_for(self._inputs)
        self._blocks = {block for place, _ in self._blend for block in model.networks[place].blocks}

    def frame(self, top: int, label: int | None) -> pd.DataFrame:
        """`label` is the place of the class to explain, in place of the one predicted."""
        objective, output = self._model.objective, self._output(self._without_own_label(self._inputs))
        if label is None and isinstance(objective, Classification):
            label = int(objective.decisions(output[None].cpu().numpy())[0])
        label = int(output.argmax()) if label is None else label
        by_column, by_node = self._gradients(label)
        count = top * _TRIED_PER_SHOWN
        removals = [*self._without_features(by_column, count), *self._without_neighbours(by_node, count)]

        outputs = torch.stack([output, *(removal.output for removal in removals)]).cpu().numpy()
        explained = None if isinstance(objective, Regression) else objective.classes[label]
        whole, *without = objective.predictions(outputs)[
            "prediction" if explained is None else f"probability_{explained}"
        ]
        frame = pd.DataFrame([removal[:3] for removal in removals], columns=["kind", "name", "value"])
        about = {"prediction": whole} if explained is None else {"label": explained, "probability": whole}
        frame = frame.assign(**about, without=np.array(without), effect=whole - np.array(without))
        # Equal outputs give an effect of exactly 0: the model does not read that.
        frame = frame[frame["effect"] != 0].sort_values("effect", key=abs, ascending=False, kind="stable")
        return frame.groupby("kind").head(top).reset_index(drop=True)

    def _output(self, inputs: Inputs) -> Tensor:
        networks = self._model.networks
        parts = [multiple * networks[place].to(self._device)(inputs)[self._node] for place, multiple in self._blend]
        return torch.stack(parts).sum(0)

    def _without_own_label(self, inputs: Inputs) -> Inputs:
        labels = inputs.labels
        if "labels" not in self._blocks or labels is None or self._node not in labels.rows:
            return inputs
        return inputs.hiding(labels.folds == labels.folds[labels.rows == self._node])

    def _gradients(self, label: int) -> tuple[Tensor, Tensor]:
        """Of the label's output: by each column of the node's features, and by a factor on all inputs of each node."""
        inputs = self._without_own_label(self._inputs)
        gates = torch.ones(len(self._graph.ids), 1, device=self._device, requires_grad=True)
        changes = {
            block: gates.new_zeros(1, inputs[block].shape[1], requires_grad=True) for block in sorted(self._blocks)
        }
        for block, change in changes.items():
            inputs = self._altered(inputs, block, change, gates)
        with torch.enable_grad():
            output = self._output(inputs)
            is_class = isinstance(self._model.objective, Classification)
            (output.log_softmax(0) if is_class else output)[label].backward()
        assert gates.grad is not None
        by_column = changes["features"].grad if "features" in changes else None
        return gates.new_empty(0) if by_column is None else by_column[0], gates.grad[:, 0]

    def _altered(self, inputs: Inputs, block: Any, change: Tensor, gates: Tensor | float = 1.0) -> Inputs:
        altered: Any = _Altered(inputs[block], self._node, change, gates)
        return inputs.replacing(block, altered)

    def _without_features(self, gradient: Tensor, count: int) -> Iterator[_Removal]:
        if self._model.encoder is None or "features" not in self._blocks:
            return
        inputs, block = self._without_own_label(self._inputs), self._inputs["features"]
        row = block[self._node] if isinstance(block, Tensor) else gradient.new_tensor(block.host[self._node].toarray())

        def forecast(feature: Described) -> float:
            return abs(float(row[feature.columns] @ gradient[feature.columns]))

        for feature in sorted(self._model.encoder.describe(self._graph, self._node), key=forecast, reverse=True)[
            :count
        ]:
            change = torch.zeros_like(row)
            change[feature.columns] = -row[feature.columns]
            output = self._output(self._altered(inputs, "features", change[None]))
            yield _Removal("feature", feature.name, feature.value, output)

    def _without_neighbours(self, gradient: Tensor, count: int) -> Iterator[_Removal]:
        graph, facts = self._graph, self._graph.graph.facts
        own = np.flatnonzero((facts.triples[:, ::2] == self._node).any(1))
        ends = facts.triples[own, ::2].sum(1, dtype=np.int64) - self._node
        neighbours = np.unique(ends)
        for neighbour in neighbours[np.argsort(-gradient.abs().cpu().numpy()[neighbours], kind="stable")[:count]]:
            cut = own[ends == neighbour]
            smaller = replace(graph, graph=graph.graph.with_facts(facts[np.delete(np.arange(len(facts)), cut)]))
            inputs = self._model.inputs(smaller, self._device, is_own="ids" in self._inputs)
            if "features" in self._blocks:
                inputs = inputs.replacing("features", self._inputs["features"])
            output = self._output(self._without_own_label(inputs))
            yield _Removal("neighbour", graph.ids[neighbour], self._about(neighbour, facts.triples[cut]), output)

    def _about(self, neighbour: int, triples: np.ndarray) -> str:
        """How it is linked, and its training label if the model goes by labels."""
        graph, model, parts = self._graph, self._model, []
        for head, relation, _ in triples.tolist() if graph.edges.directed else []:
            name = last_part(graph.graph.relations[relation]) if graph.typed else "edge"
            parts.append(f"{name} to it" if head == self._node else f"{name} from it")
        if not self._blocks.isdisjoint(("ids", "positions", "labels")):
            for label in model.objective.decode(model.train_targets[model.train_rows == self._places[neighbour]]):
                parts.append(f"labelled {label:g}" if isinstance(label, float) else f"labelled {label!r}")
        return ", ".join(parts)

    @cached_property
    def _places(self) -> np.ndarray:
        assert self._model.identity is not None
        return self._model.identity.places(self._graph)
