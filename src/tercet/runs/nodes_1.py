"""Node runs of version 1. They have no checksums, so their files are held against each other."""

import math
from typing import Any

import numpy as np

from tercet.runs.folder import MANIFEST, RunFolder

_SPLIT_CODES = {"train": 0, "valid": 1, "test": 2}
_ENCODER_ARRAYS = {
    "words": ("word_columns", np.int64),
    "word_weights": ("word_weights", np.float64),
    "measures": ("measure_columns", np.int64),
    "means": ("means", np.float64),
    "deviations": ("deviations", np.float64),
    "blanks": ("blank_flags", np.int64),
}


def migrate(folder: RunFolder) -> dict[str, Any]:
    """Version 2 groups model.json by subject, and moves its long lists of numbers in with the weights."""
    ids, record, model = (folder.read_json(name) for name in ("ids.json", "training.json", "model.json"))
    nodes, weights = folder.read_arrays("nodes.safetensors"), folder.read_arrays("weights.safetensors")
    with folder.reading(MANIFEST):
        target, task, metrics = (folder.manifest[key] for key in ("target", "task", "metrics"))
    with folder.reading("training.json"):
        _require(record["target"] == target, f"its target is not that of {MANIFEST}")
        leading, count = record["trials"][record["leading"]], record["reading"]["nodes"]
        _require("columns" in record, "it does not say how the tables were read")
    with folder.reading("model.json"):
        _require(model["task"] == task, f"its task is not that of {MANIFEST}")
        description, inputs = _description(model), _input_arrays(model)
        shape = model["architectures"][model["blend"][0][0]]
        agrees = all(shape[key] == leading[key] for key in ("reads", "hidden", "depth"))
        _require(agrees, "its leading network is not that of training.json")
    with folder.reading("ids.json"):
        _require(isinstance(ids, list) and len(ids) == count, "it does not list the nodes that training.json counts")
        known = model["identity"]
        _require(not known or known["ids"] == list(map(str, ids)), "its ids are not those of model.json")
    with folder.reading("weights.safetensors"):
        _check_weights(weights, model["architectures"])
    with folder.reading("nodes.safetensors"):
        rows = {len(nodes[name]) for name in ("output", "hidden", "target", "split")}
        _require(rows == {count}, "it does not have one row for each id")
        for split, measures in metrics.items():
            _check_outputs(nodes, split, measures, model["objective"])
    return {
        "model.json": description,
        "weights.safetensors": inputs | {f"networks.{name}": array for name, array in weights.items()},
        "ids.json": ids,
        "nodes.safetensors": nodes,
        "training.json": record,
    }


def _description(model: dict[str, Any]) -> dict[str, Any]:
    inputs = {}
    if encoder := model["encoder"]:
        kept = {key: encoder[key] for key in ("number_names", "word_power", "word_norm", "column_scale")}
        inputs["features"] = kept | {"categories": encoder["levels"]}
        inputs["features"] |= {"dates": [], "from_edges": [], "texts": [], "text_model": None}
    if identity := model["identity"]:
        inputs["ids"] = {key: identity[key] for key in ("degree_mean", "degree_deviation")}
    return {
        "target": {"task": model["task"], "lean": 0.0, **model["objective"]},
        "edges": {"directed": model["directed"], "unit_weight": model["unit_weight"], "relations": None, "leaks": []},
        "inputs": inputs,
        "networks": [
            {key: shape[key] for key in ("reads", "operators", "depth", "propagation")}
            for shape in model["architectures"]
        ],
        "blends": {
            new: [{"network": network, "multiple": multiple} for network, multiple in model[old]]
            for old, new in (("blend", "own_graph"), ("portable_blend", "other_graphs"))
        }
        | {"features_only": []},
    }


def _input_arrays(model: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    if encoder := model["encoder"]:
        arrays |= {f"features.{new}": np.array(encoder[old], dtype) for old, (new, dtype) in _ENCODER_ARRAYS.items()}
    if identity := model["identity"]:
        arrays["ids.sample_edges"] = np.array(identity["witnesses"], np.int64)
    return arrays


def _check_weights(weights: dict[str, np.ndarray], architectures: list[dict[str, Any]]) -> None:
    shapes: dict[str, tuple[int, ...]] = {}
    for number, shape in enumerate(architectures):
        for layer, inputs, outputs in (("first", "inputs", "hidden"), ("second", "hidden", "outputs")):
            shapes[f"{number}.{layer}.weight"] = (shape[outputs], len(shape["operators"]) * shape[inputs])
            shapes[f"{number}.{layer}.bias"] = (shape[outputs],)
    _require({name: array.shape for name, array in weights.items()} == shapes, "its shapes are not those of model.json")
    for name, array in weights.items():
        _require(np.isfinite(array).all(), f"{name} is not finite")
        _require(name.endswith("bias") or array.any(), f"{name} is all zeros")


def _check_outputs(nodes: dict[str, np.ndarray], split: str, measures: dict[str, Any], scale: dict[str, Any]) -> None:
    """The manifest has each split's error, which the stored outputs must give again."""
    rows = nodes["split"] == _SPLIT_CODES[split]
    _require(rows.sum() == measures["nodes"], f"its {split} nodes are not those that {MANIFEST} counts")
    outputs, targets = nodes["output"][rows], nodes["target"][rows]
    if "rmse" in measures:
        found, recorded = np.sqrt(np.mean((outputs[:, 0] - targets) ** 2)) * scale["deviation"], measures["rmse"]
    elif (seen := np.flatnonzero(targets >= 0)).size:
        losses = np.logaddexp.reduce(outputs[seen].astype(np.float64), axis=1) - outputs[seen, targets[seen]]
        found, recorded = losses.mean(), measures["loss"]
    else:
        return
    _require(math.isclose(found, recorded, rel_tol=1e-3, abs_tol=1e-5), f"its {split} error is not that of {MANIFEST}")


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
