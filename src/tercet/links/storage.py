"""A link run as files, in today's version of the format. docs/runs.md describes them.

The keys here are the format. A class may rename a field, and only this file then has to follow.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.errors import InputError
from tercet.links.embedding.recipes import Settings
from tercet.links.embedding.trained import Embedding, Member
from tercet.links.evidence.catalogue import SOURCES
from tercet.links.models import Model, with_weights
from tercet.links.run import Refit, Run
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.mirror_images import MirrorImages
from tercet.runs.folder import MANIFEST, RunFolder
from tercet.runs.graphs import FACTS, read_split, write_split
from tercet.runs.migrations import migrated
from tercet.runs.tensors import MappedTensors

_MODEL, _RECORD, _PATHS = "model.json", "record.json", "paths.safetensors"
_WEIGHTS, _MEASURED, _LAST = "weights.safetensors", "measured.safetensors", "last.safetensors"


def _same(keys: str) -> dict[str, str]:
    return {key: key for key in keys.split()}


# Stored key -> field.
_SETTINGS = _same(
    "model dim epochs stops_early seed strategy negatives batch_size optimizer rate start_scale n3 steers_n3 "
    "relation_weight normalised bfloat16 ensemble ensemble_start growth trigger"
)
_BLEND = _same("linear hidden hidden_bias output own_linear own_hidden_bias own_output")
_CALIBRATION = _same("linear bias offsets hidden hidden_bias output")
_CALIBRATIONS = _same("calibration measured_calibration")
_MIRROR_IMAGES = _same("relations chances")


def write_run(run: Run, folder: RunFolder) -> None:
    if not (folder.path / MANIFEST).exists():
        folder.write_manifest()
    write_split(run.split, folder)
    _write_holdout_tables(run, folder)

    embedding, blend = run.embedding, run.blend
    paths: dict[str, dict[str, Any]] = {
        source.name: source.arrays() | source.digest(run.scorer.knowledge) for source in run.sources
    }
    model: dict[str, Any] = dict.fromkeys(("refit", "blend", *_CALIBRATIONS))
    model["members"] = [
        {"settings": _stored(each.settings, _SETTINGS), "history": each.history} for each in embedding.members
    ]
    model["sources"] = [source.name for source in run.sources]
    if run.refit is not None:
        model["refit"] = {"parts": run.refit.parts}
        folder.write_arrays(_MEASURED, _weights(embedding))
        if run.refit.blend is not None:
            paths["refit_blend"] = _stored(run.refit.blend, _BLEND)
    if blend is not None:
        model["blend"] = {"linear": blend.linear_features, "network": blend.network_features}
        paths["blend"] = _stored(blend, _BLEND)
    for key, calibration in _stored(run, _CALIBRATIONS).items():
        if calibration is not None:
            model[key] = _stored(calibration, _same("meaning missing features width"))
            paths[key] = _stored(calibration, _CALIBRATION)
            paths[key] |= {"newcomers": calibration.newcomers}
            paths["mirror_images"] = _stored(calibration.mirror_images, _MIRROR_IMAGES)
    folder.write_arrays(_WEIGHTS, _weights(run.delivered))
    folder.write_arrays(_LAST, _flat({"last": embedding.last.state_dict()}))
    folder.write_arrays(_PATHS, _flat(paths))
    folder.write_json(_MODEL, model)
    folder.write_json(_RECORD, run.record)
    folder.write_manifest(complete=True)


def read_run(folder: RunFolder, device: torch.device) -> Run:
    folder = migrated(folder)
    weights = folder.map_tensors(_WEIGHTS, ahead=True)
    folder.verify_ahead(FACTS)
    model, record, split = folder.read_json(_MODEL), folder.read_json(_RECORD), read_split(folder)
    paths, relations = _nested(folder.read_arrays(_PATHS)), len(split.graph.relations)
    if unknown := [name for name in model["sources"] if name not in SOURCES]:
        raise InputError(f"the run has evidence of the kind {unknown[0]!r}: upgrade tercet", folder.path)
    sources = tuple(SOURCES[name].restore(paths.get(name, {}), split.graph) for name in model["sources"])

    blend, refit_blend = (_blend(model["blend"], paths.get(key), relations) for key in ("blend", "refit_blend"))
    members = [Member(Settings(**_fields(each["settings"], _SETTINGS)), each["history"]) for each in model["members"]]
    last, refit = folder.map_tensors(_LAST), None
    if model["refit"]:
        refit = Refit(tuple(model["refit"]["parts"]), _StoredEmbedding(members, weights, None, device), refit_blend)
        weights = folder.map_tensors(_MEASURED)
    embedding = _StoredEmbedding(members, weights, last, device)
    return Run(
        split=split,
        embedding=embedding,
        refit=refit,
        sources=sources,
        blend=blend,
        calibration=_calibration(model, paths, "calibration"),
        measured_calibration=_calibration(model, paths, "measured_calibration"),
        record=record,
    )


def _blend(described: dict[str, Any] | None, arrays: dict[str, Any] | None, relations: int) -> Blend | None:
    if not described or arrays is None:
        return None
    blend = Blend(described["linear"], described["network"], 2 * relations).requires_grad_(False)
    blend.load_state_dict({field: torch.from_numpy(arrays[key]) for key, field in _BLEND.items()})
    return blend


def _calibration(model: dict[str, Any], paths: dict[str, dict[str, Any]], key: str) -> Calibration | None:
    if (described := model[key]) is None:
        return None
    return Calibration(
        meaning=described["meaning"],
        missing=described["missing"],
        features=tuple(described["features"]),
        width=described.get("width"),
        mirror_images=MirrorImages(**_fields(paths["mirror_images"], _MIRROR_IMAGES)),
        newcomers=paths[key].get("newcomers", np.empty(0)),
        **_fields(paths[key], _CALIBRATION),
    )


class _StoredEmbedding(Embedding):
    """A table is checked, and moved to the device, when it is first used: `predict` needs one of the three."""

    def __init__(
        self, members: list[Member], weights: MappedTensors, last: MappedTensors | None, device: torch.device
    ) -> None:
        self.members, self._weights, self._last, self._device = members, weights, last, device

    @cached_property
    def model(self) -> Model:  # type: ignore[override]
        return self._model(self._weights, "model")

    @cached_property
    def last(self) -> Model:  # type: ignore[override]
        return self.model if self._last is None else self._model(self._last, "last")

    @cached_property
    def experience(self) -> dict[str, Tensor]:  # type: ignore[override]
        return self._group(self._weights, "experience")

    def _model(self, file: MappedTensors, group: str) -> Model:
        return with_weights(self.members[0].settings.model, self._group(file, group))

    def _group(self, file: MappedTensors, group: str) -> dict[str, Tensor]:
        return {name: tensor.to(self._device) for name, tensor in _nested(file.get())[group].items()}


def _weights(embedding: Embedding) -> dict[str, np.ndarray]:
    return _flat({"model": embedding.model.state_dict(), "experience": embedding.experience})


def _write_holdout_tables(run: Run, folder: RunFolder) -> None:
    """For people."""
    from tercet.io.facts.account import time_text
    from tercet.io.writing.results import write_triples

    graph, holdout = run.split.graph, run.split.holdout
    if holdout is None:
        return
    for part in holdout.parts:
        held, times = run.split.part(part), None
        if held.times is not None and graph.clock is not None:
            times = [time_text(time, graph.clock) for time in held.times.tolist()]
        if len(held):
            write_triples(folder.file(f"{part}.tsv"), graph.named(held.triples), times)


def _stored(value: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(value, field) for key, field in keys.items()}


def _fields(stored: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {field: stored[key] for key, field in keys.items()}


def _flat(groups: Mapping[str, Mapping[str, Any]]) -> dict[str, np.ndarray]:
    return {
        f"{group}.{name}": array.detach().cpu().numpy() if isinstance(array, Tensor) else array
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }


def _nested(arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = array
    return groups
