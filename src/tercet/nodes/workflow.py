"""From a graph as the user gives it to a trained predictor."""

import json
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from xxhash import xxh3_128

from tercet.devices import choose_device
from tercet.errors import InputError, UnknownOptionError
from tercet.io.inspection import describe_reading
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.sources import read_source
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID, NodeGraph
from tercet.nodes.checkpoints import Checkpoints
from tercet.nodes.files import source_files
from tercet.nodes.leaks import find_leaks, without_leaks
from tercet.nodes.learning import learn, untrained_model
from tercet.nodes.model import Model
from tercet.nodes.options import NodeOptions
from tercet.nodes.predictor import NodePredictor
from tercet.nodes.splits import assign_split
from tercet.nodes.storage import read_run, write_run
from tercet.nodes.targets import choose_objective, with_task_settled
from tercet.paths import PathLike
from tercet.progress import Progress
from tercet.public import public
from tercet.runs.checkpoints import begin, resumable, resumed_options
from tercet.runs.folder import claim_run, has_run, open_run
from tercet.runs.protection import fingerprints

_KEPT_FOR_NEW_GRAPHS = ("id_column", "weight_column", "unlabelled", "columns", "ignore")


@public
def train(
    nodes: Any,
    edges: Any = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
    **options: Any,
) -> NodePredictor:
    """Learn a target from the nodes' features and the edges.

    The graph is given as to `read_graph`, or is its result. The options are the fields of `GraphOptions` and
    `NodeOptions`, which are also the command's. With `out`, the run and its checkpoints go to that folder, and `resume`
    continues one that was stopped.
    """
    if resume and out is None:
        raise InputError("resume needs the run's folder: give out")
    reading, chosen = _options(options)
    choose_device(chosen.device)  # refuses a bad one before any work
    if out is not None and has_run(out, resume=resume):
        earlier = open_run(out, "nodes", unfinished=True)
        reading, chosen = resumed_options(reading, earlier), resumed_options(chosen, earlier)
    if isinstance(nodes, NodeGraph):
        _refuse_another_reading(nodes, reading)
    graph, split = _labelled_graph(read_source(nodes, edges, reading), chosen)
    assert graph.labels is not None
    objective = choose_objective(graph, graph.labels, split, chosen.log_target)
    if objective.task == "multilabel":
        chosen.refuse("gamma", because="K-FAC draws single classes or quantities for the unlabelled nodes")
    targets = objective.encode(graph.labels.where(pd.Series(split != UNUSED), axis=0))
    leaks = find_leaks(graph, objective, targets, np.isin(split, (TRAIN, VALID)))
    graph = without_leaks(graph, leaks)
    untrained = replace(untrained_model(graph, objective, targets, split, chosen), leaks=leaks)
    notes = graph.notes + _notes(graph, untrained, split)
    record: dict[str, Any] = {
        "target": graph.target,
        "options": asdict(chosen),
        "columns": {name: getattr(reading, name) for name in _KEPT_FOR_NEW_GRAPHS},
        "inputs": fingerprints(*source_files(nodes, edges)),
        "reading": graph.summary() | {"notes": notes},
    }
    shown = Progress(progress)
    shown.say("read {nodes:,} nodes, {labelled:,} of them labelled, and {edges:,} edges".format_map(record["reading"]))
    for text in filter(None, [describe_reading(graph.graph.reading), *notes]):
        shown.say(text)

    if out is None:
        return NodePredictor(learn(graph, split, targets, untrained, chosen, record, shown, None), chosen.device)
    with claim_run(out, "nodes", resume=resume) as folder, resumable():
        begin(folder, asdict(reading) | asdict(chosen), _fingerprint(graph, split))
        if folder.manifest["complete"]:
            shown.say("the run is already complete")
            return NodePredictor(read_run(folder), chosen.device)
        run = learn(graph, split, targets, untrained, chosen, record, shown, Checkpoints(folder))
        write_run(run, folder)
    return NodePredictor(run, chosen.device)


def _options(given: dict[str, Any]) -> tuple[GraphOptions, NodeOptions]:
    reading, training = ({option.name for option in fields(kind)} for kind in (GraphOptions, NodeOptions))
    UnknownOptionError.check(given, reading | training)
    return (
        GraphOptions(**{name: given[name] for name in reading & given.keys()}),
        NodeOptions(**{name: given[name] for name in training & given.keys()}),
    )


def _refuse_another_reading(graph: NodeGraph, reading: GraphOptions) -> None:
    target = (graph.target,) if isinstance(graph.target, str) else graph.target
    as_read = {"target": target, "task": graph.task, "directed": graph.edges.directed}
    differing = [name for name, value in reading.stated().items() if as_read.get(name) != value]
    reading.refuse(*differing, because="the graph has been read with another; give it to read_graph")


def _labelled_graph(graph: NodeGraph, options: NodeOptions) -> tuple[NodeGraph, np.ndarray]:
    """The graph with its task settled, and each node's split."""
    if graph.labels is None:
        cause = "the graph has no y to learn" if graph.target else "name the column to learn as the target"
        raise InputError(cause, graph.path)
    split = assign_split(graph, options.paper_split, options.seed)
    settled = with_task_settled(graph, graph.labels, split)
    if settled is not graph:  # the same test nodes again, but which nodes may validate depends on the task
        split = assign_split(settled, options.paper_split, options.seed)
    return settled, split


def _fingerprint(graph: NodeGraph, split: np.ndarray) -> str:
    """Of all that a training reads, to tell whether a resumed one has the same."""
    assert graph.labels is not None
    columns = graph.attributes("category", "text")
    names = [graph.ids, graph.graph.relations, {name: column.texts for name, column in columns.items()}]
    digest = xxh3_128(json.dumps(names).encode() + pd.util.hash_pandas_object(graph.labels).to_numpy().tobytes())
    numbers: Any = graph.numbers
    arrays = [numbers.data, numbers.indices, numbers.indptr] if scipy.sparse.issparse(numbers) else [numbers]
    arrays += [split, graph.graph.facts.triples, graph.edges.weights]
    arrays += [array for column in columns.values() for array in (column.entities, column.values)]
    for array in arrays:
        if array is not None:
            digest.update(np.ravel(array, order="K").data)
    return digest.hexdigest()


def _notes(graph: NodeGraph, model: Model, split: np.ndarray) -> list[str]:
    notes = [f"left out what {leak.name!r} says of the target, which is the answer itself" for leak in model.leaks]
    if model.encoder is None:
        notes.append("no features were used: the networks learn from the edges and the labels")
    for name in graph.attributes("text"):
        if model.encoder is None or name not in model.encoder.texts.columns:
            notes.append(f"set aside column {name!r}: no words of it were used")
    if idle := int((graph.labelled & (split == UNUSED)).sum()):
        notes.append(f"labels outside every split were not used ({idle:,})")
    if VALID not in split:
        notes.append(
            "no validation nodes: trained one network with fixed settings, and its probabilities are uncalibrated"
        )
    if TEST not in split:
        notes.append("no test nodes: nothing measures the model on labels that it has not seen")
    return notes
