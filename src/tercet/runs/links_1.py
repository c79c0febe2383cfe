"""Link runs of format version 1. They have no checksums, so their files are held against each other."""

from typing import Any

import numpy as np

from tercet.runs.folder import RunFolder
from tercet.runs.graphs import facts_fingerprint
from tercet.runs.protection import described_inputs

_PARTS = ("train", "valid", "test")
_ROWS_CHECKED = 4096

# Version 1 knew these by position.
_LINEAR = (
    "embedding.score",
    *(f"counts.{name}" for name in ("as_tail", "is_tail", "as_head", "degree", "has_facts")),
    *(f"ties.{name}" for name in ("self", "same_way", "other_way")),
)
_LOGGED = ("best", "second", "noisy_or", "best_local", "total_local", "paths", "path_share", "count")
_NETWORK = {
    **{f"rules.log_{name}": 0.4 for name in _LOGGED},
    **{"rules.best": 3.0, "rules.direct": 1.0, "embedding.score": 0.25, "embedding.lead": 0.25},
    **{f"counts.{name}": 0.25 for name in ("answers", "head_degree", "degree", "as_tail")},
}
_CALIBRATED = ("embedding", "log_share", "log_share_of_new", "log_known")
_RENAMED = {"timidity": "underconfidence"}


def migrate(folder: RunFolder) -> dict[str, Any]:
    with folder.reading("record.json"):
        record = folder.read_json("record.json")
        reading, options, members = record.pop("reading"), record["options"], record.pop("members")
        for member in members:
            member["history"] = _renamed(member["history"])
        width = sum(member["settings"]["dim"] for member in members)
        if "history_before_refit" in record:
            record["history_before_refit"] = _renamed(record["history_before_refit"])
        for trial in record.get("trials", []):
            trial["mrr"] = trial.pop("blind_mrr")
        record["inputs"] = described_inputs(reading, options)
        record["options"] = options | {"refit": options["refit"] or None}
    with folder.reading("names.json"):
        names = folder.read_json("names.json")
        entities, relations = len(names["entities"]), len(names["relations"])
    facts = _checked_facts(folder, names, "before_refit" in record)
    weights = _checked_weights(folder, entities, relations, width)
    paths = _checked_paths(folder, relations)

    holdout = None
    if parts := reading.pop("held_out_by_seed", None):
        total = sum(map(len, facts.values()))
        shares = {f"{part}_share": len(facts[part]) / total if part in parts else 0.0 for part in ("valid", "test")}
        holdout = {"by": "seed", "parts": parts, "relations": None, **shares}
    names |= {"kinds": None, "undirected": [], "clock": None, "attributes": [], "holdout": holdout, "reading": reading}
    model: dict[str, Any] = {"members": members, "refit": None, "blend": None, "calibration": None}
    model["sources"] = ["counts", "rules"] if "rules.bodies" in paths else []
    if "blend.linear" in paths:
        model["blend"] = {"linear": _LINEAR, "network": _NETWORK}
    if "calibration.weights" in paths:
        meaning = "verified" if options["false_facts"] else "even"
        model["calibration"] = {"meaning": meaning, "missing": None, "features": _CALIBRATED}
        fitted = paths.pop("calibration.weights")
        paths |= {"calibration.linear": fitted[:-1].reshape(-1, 2).T.copy(), "calibration.bias": fitted[-1:]}
        paths["calibration.hidden"] = np.zeros((2 * len(_CALIBRATED), 0))
        paths["calibration.hidden_bias"] = paths["calibration.output"] = np.zeros(0)
        paths |= {"mirror_images.relations": np.zeros((0, 2), np.int64), "mirror_images.chances": np.zeros(0)}
    model["measured_calibration"] = model["calibration"]
    paths |= {f"measured_{key}": array for key, array in paths.items() if key.startswith("calibration.")}
    return {
        "names.json": names,
        "model.json": model,
        "record.json": record,
        "facts.safetensors": facts,
        "paths.safetensors": paths,
        "weights.safetensors": {key: tensor for key, tensor in weights.items() if not key.startswith("last.")},
        "last.safetensors": {key: tensor for key, tensor in weights.items() if key.startswith("last.")},
    }


def _renamed(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{_RENAMED.get(key, key): value for key, value in entry.items()} for entry in history]


def _checked_facts(folder: RunFolder, names: dict[str, Any], refitted: bool) -> dict[str, np.ndarray]:
    with folder.reading("facts.safetensors"):
        facts = folder.read_arrays("facts.safetensors")
        sizes = len(names["entities"]), len(names["relations"]), len(names["entities"])
        for triples in (facts[part] for part in _PARTS):
            if len(triples) and (triples.min() < 0 or (triples.max(0) >= sizes).any()):
                raise ValueError("it has ids that names.json lacks")
            if np.count_nonzero(~triples.any(1)) > 1:
                raise ValueError("some of its facts are zeroed")
        if "data" in folder.manifest and not refitted:
            found = facts_fingerprint(names["entities"], names["relations"], [facts[part] for part in _PARTS])
            if found != folder.manifest["data"]:
                raise ValueError("it or names.json is not what the run was trained on")
    return facts


def _checked_weights(folder: RunFolder, entities: int, relations: int, width: int) -> dict[str, Any]:
    weights = folder.map_tensors("weights.safetensors").get()
    with folder.reading("weights.safetensors"):
        for table, rows in (("entities", entities), ("relations", 2 * relations)):
            for tensor in (weights[f"{iterate}.{table}"] for iterate in ("model", "last")):
                if len(tensor) != rows or (table == "entities" and tensor.shape[1] != width):
                    raise ValueError("its tables do not match names.json and record.json")
                if not (tensor[:: 1 + rows // _ROWS_CHECKED].any(1).all() and tensor[-1].any()):
                    raise ValueError("some of its rows are zeroed")  # training leaves none at zero
    return weights


def _checked_paths(folder: RunFolder, relations: int) -> dict[str, np.ndarray]:
    with folder.reading("paths.safetensors"):
        paths = folder.read_arrays("paths.safetensors")
        for name in ("blend.linear", "blend.hidden", "calibration.weights"):
            if name in paths and not paths[name].any():
                raise ValueError(f"{name} is zeroed")
        for name, rows in (("blend.own_linear", 2 * relations), ("calibration.offsets", relations)):
            if name in paths and len(paths[name]) != rows:
                raise ValueError("it does not match names.json")
        if "rules.bodies" in paths:
            if ((paths["rules.support"] < 1) | (paths["rules.pairs"] < paths["rules.support"])).any():
                raise ValueError("some of its rules are zeroed")
            if max(paths["rules.bodies"].max(initial=0), paths["rules.relations"].max(initial=0)) >= 2 * relations:
                raise ValueError("it does not match names.json")
    return paths
