"""A node run in its folder. docs/runs.md describes the files.

Each stored name is written out here and in `stored_model`, so renaming a field changes nothing in users' runs.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from tercet.graph.split import Split
from tercet.io.nodes.task import TRAIN, NodeGraph
from tercet.io.writing.results import write_frame
from tercet.nodes.model import Model
from tercet.nodes.run import Run
from tercet.nodes.stored_model import model_arrays, model_description, stored_model
from tercet.runs.folder import RunFolder
from tercet.runs.graphs import NAMES, read_split, write_split
from tercet.runs.migrations import migrated

_MODEL, _WEIGHTS, _RECORD = "model.json", "weights.safetensors", "training.json"
_IDS, _NODES, _PREDICTIONS, _MATRIX = "ids.json", "nodes.safetensors", "predictions.csv", "matrix.safetensors"
_BASELINE = "baseline."


def write_run(run: Run, folder: RunFolder) -> None:
    folder.write_manifest(target=run.record["target"], task=run.model.objective.task)
    folder.write_json(_MODEL, model_description(run.model))
    folder.write_arrays(_WEIGHTS, model_arrays(run.model))
    folder.write_json(_IDS, run.ids)
    arrays = {"output": run.outputs, "hidden": run.hidden, "target": run.targets, "split": run.split}
    folder.write_arrays(_NODES, arrays | {_BASELINE + name: output for name, output in run.baselines.items()})
    if run.graph is not None:
        write_split(Split(replace(run.graph.graph, reading={"files": []})), folder)
        if run.graph.matrix is not None:
            folder.write_arrays(_MATRIX, _matrix_arrays(run.graph.matrix))
    folder.write_json(_RECORD, run.record)
    write_frame(run.predictions(), folder.file(_PREDICTIONS))
    folder.write_manifest(metrics=run.metrics(), complete=True)


def read_run(folder: RunFolder) -> Run:
    folder = migrated(folder)
    folder.verify_ahead(_NODES, _WEIGHTS)
    ids, record, description = (folder.read_json(name) for name in (_IDS, _RECORD, _MODEL))
    arrays, weights = folder.read_arrays(_NODES), folder.read_arrays(_WEIGHTS)
    train_rows = np.flatnonzero(arrays["split"] == TRAIN)
    with folder.reading(_MODEL):
        model = stored_model(description, weights, ids, train_rows, arrays["target"][train_rows])
    return Run(
        model=model,
        ids=ids,
        outputs=arrays["output"],
        hidden=arrays["hidden"],
        baselines={name.removeprefix(_BASELINE): arrays[name] for name in sorted(arrays) if name.startswith(_BASELINE)},
        targets=arrays["target"],
        split=arrays["split"],
        graph=_graph(folder, model, ids) if folder.has(NAMES) else None,
        record=record,
    )


def _matrix_arrays(matrix: Any) -> dict[str, np.ndarray]:
    if not scipy.sparse.issparse(matrix):
        return {"dense": matrix}
    return {"values": matrix.data, "columns": matrix.indices, "starts": matrix.indptr, "shape": np.array(matrix.shape)}


def _graph(folder: RunFolder, model: Model, ids: list[Any]) -> NodeGraph:
    arrays = folder.read_arrays(_MATRIX) if folder.has(_MATRIX) else {}
    matrix = arrays.get("dense")
    if "values" in arrays:
        matrix = scipy.sparse.csr_array((arrays["values"], arrays["columns"], arrays["starts"]), tuple(arrays["shape"]))
    return NodeGraph(
        graph=read_split(folder).graph,
        typed=model.relations is not None,
        matrix=matrix,
        numbered=isinstance(ids[0], int),
    )
