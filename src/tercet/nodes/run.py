"""Everything that a node training leaves, and its form in a run folder. docs/runs.md describes the files.

Each stored name is written out here, so renaming a field of a class changes nothing in users' runs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from tercet.errors import InputError
from tercet.io.nodes.task import SPLITS
from tercet.io.writing.results import write_frame
from tercet.nodes.features import Encoder
from tercet.nodes.identity import Identity
from tercet.nodes.model import Model
from tercet.nodes.network import Architecture, Network
from tercet.nodes.objectives import Classification, Objective, Regression
from tercet.nodes.splits import FEWEST_TO_HOLD_OUT
from tercet.runs.folder import RunFolder
from tercet.runs.migrations import migrated

_MODEL, _WEIGHTS, _RECORD = "model.json", "weights.safetensors", "training.json"
_IDS, _NODES, _PREDICTIONS = "ids.json", "nodes.safetensors", "predictions.csv"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run:
    """The arrays have a row for each id. `record` holds JSON values: the options, what was read and what was tried."""

    model: Model
    ids: list[Any]
    outputs: np.ndarray
    hidden: np.ndarray
    targets: np.ndarray  # as the objective encodes them
    split: np.ndarray
    record: dict[str, Any]

    def predictions(self) -> pd.DataFrame:
        split = np.array([*SPLITS, None])[self.split]
        return pd.DataFrame({"id": self.ids, **self.model.objective.predictions(self.outputs), "split": split})

    def metrics(self) -> dict[str, dict[str, Any]]:
        return {name: self.measure(name) for code, name in enumerate(SPLITS) if code in self.split}

    def measure(self, split: str) -> dict[str, Any]:
        rows = self.split == SPLITS.index(split)
        if not rows.any():
            hint = f"give a split column, or at least {FEWEST_TO_HOLD_OUT} labelled nodes without one"
            raise InputError(f"the run has no labelled {split} nodes: {hint}")
        measures = self.model.objective.measure(self.outputs[rows], self.targets[rows])
        return {"split": split, "nodes": int(rows.sum()), **measures}


def write_run(run: Run, folder: RunFolder) -> None:
    folder.write_manifest(target=run.record["target"], task=run.model.objective.task)
    folder.write_json(_MODEL, _description(run.model))
    folder.write_arrays(_WEIGHTS, _weights(run.model))
    folder.write_json(_IDS, run.ids)
    arrays = {"output": run.outputs, "hidden": run.hidden, "target": run.targets, "split": run.split}
    folder.write_arrays(_NODES, arrays)
    folder.write_json(_RECORD, run.record)
    write_frame(run.predictions(), folder.file(_PREDICTIONS))
    folder.write_manifest(metrics=run.metrics(), complete=True)


def read_run(folder: RunFolder) -> Run:
    folder = migrated(folder)
    folder.verify_ahead(_NODES, _WEIGHTS)
    ids, record, description = (folder.read_json(name) for name in (_IDS, _RECORD, _MODEL))
    arrays, weights = folder.read_arrays(_NODES), folder.read_arrays(_WEIGHTS)
    with folder.reading(_MODEL):
        model = _model(description, weights, ids)
    return Run(
        model=model,
        ids=ids,
        outputs=arrays["output"],
        hidden=arrays["hidden"],
        targets=arrays["target"],
        split=arrays["split"],
        record=record,
    )


def _description(model: Model) -> dict[str, Any]:
    objective, encoder, identity = model.objective, model.encoder, model.identity
    target: dict[str, Any]
    if isinstance(objective, Classification):
        target = {"task": "classification", "classes": objective.classes}
    else:
        target = {"task": "regression", "mean": objective.mean, "deviation": objective.deviation, "log": objective.log}
    inputs: dict[str, Any] = {}
    if encoder is not None:
        inputs["features"] = {
            "number_names": encoder.number_names,
            "word_power": encoder.word_power,
            "word_norm": encoder.word_norm,
            "categories": encoder.levels,
            "column_scale": encoder.column_scale,
        }
    if identity is not None:
        inputs["ids"] = {"degree_mean": identity.degree_mean, "degree_deviation": identity.degree_deviation}
    networks = [
        {"reads": shape.reads, "operators": shape.operators, "depth": shape.depth, "propagation": shape.propagation}
        for shape in (network.architecture for network in model.networks)
    ]
    blends = {
        name: [{"network": network, "multiple": multiple} for network, multiple in blend]
        for name, blend in (("own_graph", model.blend), ("other_graphs", model.portable_blend))
    }
    edges = {"directed": model.directed, "unit_weight": model.unit_weight}
    return {"target": target, "edges": edges, "inputs": inputs, "networks": networks, "blends": blends}


def _weights(model: Model) -> dict[str, np.ndarray]:
    arrays = {
        name: parameter.cpu().numpy()
        for number, network in enumerate(model.networks)
        for name, parameter in _parameters(number, network).items()
    }
    if (encoder := model.encoder) is not None:
        arrays["features.word_columns"] = np.array(encoder.words, np.int64)
        arrays["features.word_weights"] = np.array(encoder.word_weights, np.float64)
        arrays["features.measure_columns"] = np.array(encoder.measures, np.int64)
        arrays["features.means"] = np.array(encoder.means, np.float64)
        arrays["features.deviations"] = np.array(encoder.deviations, np.float64)
        arrays["features.blank_flags"] = np.array(encoder.blanks, np.int64)
    if model.identity is not None:
        arrays["ids.sample_edges"] = np.array(model.identity.sample_edges, np.int64)
    return arrays


def _parameters(number: int, network: Network) -> dict[str, torch.Tensor]:
    return {
        f"networks.{number}.{name}.{kind}": parameter
        for name, layer in (("first", network.first), ("second", network.second))
        for kind, parameter in (("weight", layer.weight), ("bias", layer.bias))
    }


def _model(description: Mapping[str, Any], weights: Mapping[str, np.ndarray], ids: list[Any]) -> Model:
    inputs = description["inputs"]
    blends = {
        name: [(member["network"], member["multiple"]) for member in blend]
        for name, blend in description["blends"].items()
    }
    return Model(
        encoder=_encoder(inputs["features"], weights) if "features" in inputs else None,
        identity=_identity(inputs["ids"], weights, ids) if "ids" in inputs else None,
        objective=_objective(description["target"]),
        directed=description["edges"]["directed"],
        unit_weight=description["edges"]["unit_weight"],
        networks=[_network(number, each, weights) for number, each in enumerate(description["networks"])],
        blend=blends["own_graph"],
        portable_blend=blends["other_graphs"],
    )


def _objective(target: Mapping[str, Any]) -> Objective:
    if target["task"] == "classification":
        return Classification(target["classes"])
    return Regression(target["mean"], target["deviation"], target["log"])


def _encoder(stored: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Encoder:
    return Encoder(
        number_names=stored["number_names"],
        words=weights["features.word_columns"].tolist(),
        word_power=stored["word_power"],
        word_weights=weights["features.word_weights"].tolist(),
        word_norm=stored["word_norm"],
        measures=weights["features.measure_columns"].tolist(),
        means=weights["features.means"].tolist(),
        deviations=weights["features.deviations"].tolist(),
        blanks=weights["features.blank_flags"].tolist(),
        levels=stored["categories"],
        column_scale=stored["column_scale"],
    )


def _identity(stored: Mapping[str, Any], weights: Mapping[str, np.ndarray], ids: list[Any]) -> Identity:
    return Identity(
        ids=[str(name) for name in ids],
        degree_mean=stored["degree_mean"],
        degree_deviation=stored["degree_deviation"],
        sample_edges=weights["ids.sample_edges"].tolist(),
    )


def _network(number: int, stored: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Network:
    hidden, first_width = weights[f"networks.{number}.first.weight"].shape
    architecture = Architecture(
        reads=stored["reads"],
        inputs=first_width // len(stored["operators"]),
        hidden=hidden,
        outputs=len(weights[f"networks.{number}.second.bias"]),
        operators=tuple(stored["operators"]),
        depth=stored["depth"],
        propagation=stored["propagation"],
    )
    network = Network(architecture).eval().requires_grad_(False)
    for name, parameter in _parameters(number, network).items():
        parameter.copy_(torch.tensor(weights[name]))
    return network
