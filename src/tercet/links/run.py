"""Everything that a training leaves, and its form in a run folder. docs/architecture.md describes the files."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Facts, Graph
from tercet.graph.split import Holdout, Split
from tercet.links.embedding.checkpoints import remove_stale_checkpoints
from tercet.links.embedding.recipes import Settings
from tercet.links.embedding.trained import Embedding, Member
from tercet.links.evidence.rules import Rules
from tercet.links.models import with_weights
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.scorer import Scorer
from tercet.runs.folder import MANIFEST, RunFolder

SPLITS = ("train", "valid", "test")
_NAMES, _FACTS, _WEIGHTS, _PATHS = "names.json", "facts.safetensors", "weights.safetensors", "paths.safetensors"
_RECORD = "record.json"


@dataclass(frozen=True)
class Run:
    """`record` holds JSON values: the options, what was read, and what was measured and chosen."""

    split: Split
    embedding: Embedding
    rules: Rules | None
    blend: Blend | None
    calibration: Calibration | None
    record: dict[str, Any]

    @property
    def graph(self) -> Graph:
        return self.split.graph

    def scorer(self) -> Scorer:
        return Scorer(self.graph, self.embedding.model, self.rules, self.blend)


def write_run(run: Run, folder: RunFolder) -> None:
    from tercet.io.writing.results import write_triples

    graph, embedding = run.graph, run.embedding
    if not (folder.path / MANIFEST).exists():
        folder.write_manifest()
    folder.write_json(_NAMES, {key: getattr(graph, key) for key in ("entities", "relations", "labels", "types")})
    folder.write_arrays(_FACTS, {split: run.split.part(split).triples for split in SPLITS})
    for split in run.split.holdout.parts if run.split.holdout else ():
        if len(held := run.split.part(split).triples):
            names = ((graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in held.tolist())
            write_triples(folder.file(f"{split}.tsv"), names)
    weights = {"model": embedding.model.state_dict(), "last": embedding.last.state_dict()}
    folder.write_arrays(_WEIGHTS, _flat(weights | {"experience": embedding.experience}))
    blend = None if run.blend is None else run.blend.state_dict()
    rules, calibration = (None if part is None else vars(part) for part in (run.rules, run.calibration))
    folder.write_arrays(_PATHS, _flat({"rules": rules, "blend": blend, "calibration": calibration}))
    members = [asdict(member) for member in embedding.members]
    folder.write_json(
        _RECORD,
        run.record
        | {
            "members": members,
            "reading": graph.reading | ({"held_out_by_seed": run.split.holdout.parts} if run.split.holdout else {}),
        },
    )
    folder.write_manifest(complete=True, checkpoints={})
    remove_stale_checkpoints(folder)


def read_run(folder: RunFolder, device: torch.device) -> Run:
    from safetensors.torch import load_file

    with folder.reading(_RECORD):
        record = folder.read_json(_RECORD)
        members = [Member(Settings(**member["settings"]), member["history"]) for member in record.pop("members")]
    with folder.reading(_NAMES):
        facts = {part: Facts(triples) for part, triples in folder.read_arrays(_FACTS).items()}
        graph = Graph(**folder.read_json(_NAMES), facts=facts["train"], reading=record.pop("reading"))
        parts = graph.reading.get("held_out_by_seed")
        split = Split(graph, facts["valid"], facts["test"], parts and Holdout("seed", tuple(parts), 0.1))
    with folder.reading(_WEIGHTS) as path:
        # Mapped rather than read, so the last iterate costs nothing until it is used.
        weights = _nested(load_file(path, str(device)))
        model, last = (with_weights(members[0].settings.model, weights[part]) for part in ("model", "last"))
        if (len(model.entities), len(model.relations)) != (len(graph.entities), 2 * len(graph.relations)):
            raise ValueError(f"its rows do not match {_NAMES}")
    with folder.reading(_PATHS):
        paths = _nested(folder.read_arrays(_PATHS))
        rules = Rules(**paths["rules"]) if "rules" in paths else None
        calibration = Calibration(**paths["calibration"]) if "calibration" in paths else None
        blend = Blend(2 * len(graph.relations)).requires_grad_(False) if "blend" in paths else None
        if blend is not None:
            blend.load_state_dict({name: torch.from_numpy(array) for name, array in paths["blend"].items()})
    return Run(split, Embedding(model, last, weights["experience"], members), rules, blend, calibration, record)


def _flat(groups: dict[str, Any]) -> dict[str, np.ndarray]:
    return {
        f"{group}.{name}": array.cpu().numpy() if isinstance(array, Tensor) else array
        for group, arrays in groups.items()
        for name, array in (arrays or {}).items()
    }


def _nested(arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = array
    return groups
