"""From a graph as the user gives it to a trained predictor."""

import json
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from xxhash import xxh3_128

from tercet.devices import choose_device
from tercet.errors import InputError, UnknownOptionError
from tercet.io.inspection import describe_reading
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.sources import read_source
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID, NodeGraph
from tercet.nodes.blending import Member, choose_blends
from tercet.nodes.checkpoints import Checkpoints
from tercet.nodes.features import Encoder, has_features
from tercet.nodes.files import source_files
from tercet.nodes.identity import Identity
from tercet.nodes.model import Inputs, Model
from tercet.nodes.objectives import Objective
from tercet.nodes.operators import typical_weight
from tercet.nodes.options import NodeOptions
from tercet.nodes.predictor import NodePredictor
from tercet.nodes.run import Run, read_run, write_run
from tercet.nodes.search import LARGE_GRAPH, Search
from tercet.nodes.splits import assign_split
from tercet.nodes.targets import choose_objective, with_task_settled
from tercet.nodes.trials import Problem, Trial
from tercet.paths import PathLike
from tercet.progress import Progress
from tercet.public import public
from tercet.runs.checkpoints import begin, resumable, resumed_options
from tercet.runs.folder import claim_run, has_run, open_run
from tercet.runs.protection import fingerprints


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
    objective = choose_objective(graph, graph.labels, split, chosen.log_target)
    untrained = _untrained_model(graph, objective, chosen)
    notes = graph.notes + _notes(graph, untrained, split)
    record: dict[str, Any] = {
        "target": graph.target,
        "options": asdict(chosen),
        "columns": {name: getattr(reading, name) for name in ("id_column", "weight_column", "unlabelled")},
        "inputs": fingerprints(*source_files(nodes, edges)),
        "reading": graph.summary() | {"notes": notes},
    }
    shown = Progress(progress)
    shown.say("read {nodes:,} nodes, {labelled:,} of them labelled, and {edges:,} edges".format_map(record["reading"]))
    for text in filter(None, [describe_reading(graph.graph.reading), *notes]):
        shown.say(text)

    if out is None:
        return NodePredictor(_learn(graph, split, untrained, chosen, record, shown, None), chosen.device)
    with claim_run(out, "nodes", resume=resume) as folder, resumable():
        begin(folder, asdict(reading) | asdict(chosen), _fingerprint(graph, split))
        if folder.manifest["complete"]:
            shown.say("the run is already complete")
            return NodePredictor(read_run(folder), chosen.device)
        run = _learn(graph, split, untrained, chosen, record, shown, Checkpoints(folder))
        write_run(run, folder)
    return NodePredictor(run, chosen.device)


def _learn(
    graph: NodeGraph,
    split: np.ndarray,
    untrained: Model,
    options: NodeOptions,
    record: dict[str, Any],
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Run:
    assert graph.labels is not None
    device = choose_device(options.device)
    targets = untrained.objective.encode(graph.labels.where(split != UNUSED))
    inputs = untrained.inputs(graph, device)
    problem = _problem(untrained, inputs, targets, split, device)
    trials = Search(problem, options, progress, checkpoints).run()
    members, portable = choose_blends(trials, problem, single=options.recipe == "paper")
    model = _with_networks(untrained, members, portable)
    described = [_describe(trial, members, problem) for trial in trials]
    return Run(
        model=model,
        ids=list(graph.ids),
        outputs=model.outputs(inputs),
        hidden=model.representation(inputs),
        targets=targets,
        split=split,
        record=record | {"trials": described, "leading": trials.index(members[0].trial)},
    )


def _options(given: dict[str, Any]) -> tuple[GraphOptions, NodeOptions]:
    reading, training = ({option.name for option in fields(kind)} for kind in (GraphOptions, NodeOptions))
    UnknownOptionError.check(given, reading | training)
    return (
        GraphOptions(**{name: given[name] for name in reading & given.keys()}),
        NodeOptions(**{name: given[name] for name in training & given.keys()}),
    )


def _refuse_another_reading(graph: NodeGraph, reading: GraphOptions) -> None:
    as_read = {"target": graph.target, "task": graph.task, "directed": graph.edges.directed}
    differing = [name for name, value in as_read.items() if getattr(reading, name) != value]
    reading.refuse(*differing, because="the graph has been read with another; give it to read_graph")


def _labelled_graph(graph: NodeGraph, options: NodeOptions) -> tuple[NodeGraph, np.ndarray]:
    """The graph with its task settled, and each node's split."""
    if graph.labels is None:
        cause = "the graph has no y to learn" if graph.target else "name the column to learn as the target"
        raise InputError(cause, graph.path)
    split = assign_split(graph, graph.labels, options.paper_split, options.seed)
    settled = with_task_settled(graph, graph.labels, split)
    if settled is not graph:  # the same test nodes again, but which nodes may validate depends on the task
        split = assign_split(settled, settled.labels, options.paper_split, options.seed)
    return settled, split


def _fingerprint(graph: NodeGraph, split: np.ndarray) -> str:
    """Of all that a training reads, to tell whether a resumed one has the same."""
    assert graph.labels is not None
    levels = {name: list(column.categories) for name, column in graph.categories.items()}
    digest = xxh3_128(json.dumps([graph.ids, graph.labels.tolist(), levels], default=str).encode())
    numbers: Any = graph.numbers
    arrays = [numbers.data, numbers.indices, numbers.indptr] if scipy.sparse.issparse(numbers) else [numbers]
    arrays += [split, graph.edges.pairs, graph.edges.weights, *(column.codes for column in graph.categories.values())]
    for array in arrays:
        if array is not None:
            digest.update(np.ravel(array, order="K").data)
    return digest.hexdigest()


def _untrained_model(graph: NodeGraph, objective: Objective, options: NodeOptions) -> Model:
    reads = options.reads if has_features(graph) else options.reads or "ids"
    if reads == "features" and not has_features(graph):
        raise InputError("the networks are to read features, and the nodes have none that differ", graph.path)
    if reads is None and (options.recipe == "paper" or len(graph.ids) >= LARGE_GRAPH):
        reads = "features"
    return Model(
        encoder=None if reads == "ids" else Encoder.fit(graph, as_published=options.recipe == "paper"),
        identity=None if reads == "features" else Identity.fit(graph),
        objective=objective,
        directed=graph.edges.directed,
        unit_weight=typical_weight(graph.edges),
        networks=[],
        blend=[],
        portable_blend=[],
    )


def _with_networks(model: Model, members: list[Member], portable: list[Member]) -> Model:
    networks = list(dict.fromkeys(member.trial.network for member in members + portable))
    reads_ids = any(network.architecture.reads == "ids" for network in networks)
    return replace(
        model,
        identity=model.identity if reads_ids else None,
        networks=networks,
        blend=[(networks.index(member.trial.network), member.multiple) for member in members],
        portable_blend=[(networks.index(member.trial.network), member.multiple) for member in portable],
    )


def _problem(model: Model, inputs: Inputs, targets: np.ndarray, split: np.ndarray, device: torch.device) -> Problem:
    targets = targets.astype(np.float32) if targets.dtype.kind == "f" else targets
    train_rows, valid_rows = np.flatnonzero(split == TRAIN), np.flatnonzero(split == VALID)
    return Problem(
        nodes=len(split),
        inputs=inputs.by_kind,
        graph=inputs.operators,
        directed=model.directed,
        objective=model.objective,
        train_rows=torch.as_tensor(train_rows, device=device),
        train_targets=torch.as_tensor(targets[train_rows], device=device),
        valid_rows=torch.as_tensor(valid_rows, device=device),
        valid_targets=torch.as_tensor(targets[valid_rows], device=device),
    )


def _describe(trial: Trial, members: list[Member], problem: Problem) -> dict[str, Any]:
    row = asdict(trial.settings) | {"averaging": trial.averaging, "epoch": trial.epoch}
    if len(problem.valid_rows):
        fit = problem.objective.fit(trial.valid_output, problem.valid_targets) | {"loss": trial.score}
        row |= {f"valid_{name}": value for name, value in fit.items()}
    share = sum(member.share for member in members if member.trial is trial)
    return row | {"share": float(share), "history": trial.history}


def _notes(graph: NodeGraph, model: Model, split: np.ndarray) -> list[str]:
    notes = []
    if model.encoder is None:
        notes.append("no features were used: each node is known by its id and its degree")
    if graph.labels is not None and (idle := int((graph.labels.notna() & (split == UNUSED)).sum())):
        notes.append(f"labels outside every split were not used ({idle:,})")
    if VALID not in split:
        notes.append(
            "no validation nodes: trained one network with fixed settings, and its probabilities are uncalibrated"
        )
    if TEST not in split:
        notes.append("no test nodes: nothing measures the model on labels that it has not seen")
    return notes
