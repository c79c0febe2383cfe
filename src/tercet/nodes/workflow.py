"""From a graph as the user gives it to a trained predictor."""

import json
from dataclasses import asdict, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from xxhash import xxh3_128

from tercet.devices import choose_device
from tercet.errors import InputError, UnknownOptionError
from tercet.io.inspection import describe_reading
from tercet.io.nodes.options import GraphOptions
from tercet.io.nodes.sources import read_source
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID, NodeGraph
from tercet.nodes.baselines import learned_baselines
from tercet.nodes.blending import Member, choose_blends
from tercet.nodes.checkpoints import Checkpoints
from tercet.nodes.files import source_files
from tercet.nodes.inputs.blocks import Inputs
from tercet.nodes.inputs.features import Encoder, has_features
from tercet.nodes.inputs.identity import Identity
from tercet.nodes.inputs.operators import typical_weight
from tercet.nodes.inputs.positions import spectral_positions
from tercet.nodes.inputs.relations import Links, Relations
from tercet.nodes.inputs.structure import Structure
from tercet.nodes.leaks import find_leaks, without_leaks
from tercet.nodes.model import Blends, Model
from tercet.nodes.objectives import Objective
from tercet.nodes.options import NodeOptions
from tercet.nodes.predictor import NodePredictor
from tercet.nodes.run import Run
from tercet.nodes.search import Search
from tercet.nodes.splits import assign_split
from tercet.nodes.storage import read_run, write_run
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
    graph = without_leaks(graph, leaks := find_leaks(graph, np.isin(split, (TRAIN, VALID))))
    objective = choose_objective(graph, graph.labels, split, chosen.log_target)
    if objective.task == "multilabel":
        chosen.refuse("gamma", because="K-FAC draws single classes or quantities for the unlabelled nodes")
    targets = objective.encode(graph.labels.where(pd.Series(split != UNUSED), axis=0))
    untrained = replace(_untrained_model(graph, objective, targets, split, chosen), leaks=leaks)
    notes = graph.notes + _notes(graph, untrained, split)
    record: dict[str, Any] = {
        "target": graph.target,
        "options": asdict(chosen),
        "columns": {name: getattr(reading, name) for name in ("id_column", "weight_column", "unlabelled", "columns")},
        "inputs": fingerprints(*source_files(nodes, edges)),
        "reading": graph.summary() | {"notes": notes},
    }
    shown = Progress(progress)
    shown.say("read {nodes:,} nodes, {labelled:,} of them labelled, and {edges:,} edges".format_map(record["reading"]))
    for text in filter(None, [describe_reading(graph.graph.reading), *notes]):
        shown.say(text)

    if out is None:
        return NodePredictor(_learn(graph, split, targets, untrained, chosen, record, shown, None), chosen.device)
    with claim_run(out, "nodes", resume=resume) as folder, resumable():
        begin(folder, asdict(reading) | asdict(chosen), _fingerprint(graph, split))
        if folder.manifest["complete"]:
            shown.say("the run is already complete")
            return NodePredictor(read_run(folder), chosen.device)
        run = _learn(graph, split, targets, untrained, chosen, record, shown, Checkpoints(folder))
        write_run(run, folder)
    return NodePredictor(run, chosen.device)


def _learn(
    graph: NodeGraph,
    split: np.ndarray,
    targets: np.ndarray,
    untrained: Model,
    options: NodeOptions,
    record: dict[str, Any],
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Run:
    device = choose_device(options.device)
    inputs = untrained.inputs(graph, device, is_own=True)
    # Only residual networks need these two, so they are fitted on first use.
    structure = cache(partial(Structure.fit, inputs.operators))
    positions = cache(partial(spectral_positions, inputs.operators, options.seed))
    blocks = {
        "structure": lambda: structure()[1],
        "positions": cache(lambda: torch.as_tensor(positions(), device=device)),
    }
    inputs = replace(inputs, blocks={**inputs.blocks, **blocks})

    problem = _problem(untrained, inputs, targets, split)
    trials = Search(problem, options, progress, checkpoints).run()
    blends = choose_blends(trials, problem, single=options.recipe == "paper")
    model = _with_networks(untrained, blends)
    read = {block for network in model.networks for block in network.blocks}
    model = replace(
        model,
        structure=structure()[0] if "structure" in read else None,
        positions=positions() if "positions" in read else None,
    )
    outputs = model.outputs(inputs)
    if (valid := split == VALID).any():
        model = replace(model, objective=model.objective.deciding_by(outputs[valid], targets[valid]))
    described = [_describe(trial, blends[0], problem) for trial in trials]
    return Run(
        model=model,
        ids=list(graph.ids),
        outputs=outputs,
        hidden=model.representation(inputs),
        baselines=learned_baselines(model, inputs),
        targets=targets,
        split=split,
        graph=graph,
        record=record | {"trials": described, "leading": trials.index(blends[0][0].trial)},
    )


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
    differing = [name for name, value in as_read.items() if getattr(reading, name) != value]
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


def _untrained_model(
    graph: NodeGraph, objective: Objective, targets: np.ndarray, split: np.ndarray, options: NodeOptions
) -> Model:
    encoder = None
    if options.reads in (None, "features"):
        encoder = Encoder.fit(graph, as_published=options.recipe == "paper", text_model=options.text_model)
        encoder = encoder if encoder.texts.columns or has_features(graph) else None
    else:
        options.refuse("text_model", because="the networks read no features")
    if options.reads == "features" and encoder is None:
        raise InputError("the networks are to read features, and the nodes have none that differ", graph.path)
    relations = graph.graph.relations if graph.typed else None
    return Model(
        objective=objective,
        train_rows=np.flatnonzero(split == TRAIN),
        train_targets=targets[split == TRAIN],
        directed=graph.edges.directed,
        unit_weight=typical_weight(graph.edges),
        relations=relations,
        encoder=encoder,
        identity=Identity.fit(graph),
        links=None if relations is None else Links.fit(Relations(graph.graph, relations, torch.device("cpu"))),
    )


def _with_networks(model: Model, blends: list[list[Member]]) -> Model:
    own, portable, blind = blends
    if model.encoder is None and portable != own:  # the structure alone was not enough, and would only mislead
        portable = []
    networks = list(dict.fromkeys(member.trial.network for member in own + portable + blind))
    places = (
        [(networks.index(each.trial.network), each.multiple) for each in blend] for blend in (own, portable, blind)
    )
    return replace(model, networks=networks, blends=Blends(*places))


def _problem(model: Model, inputs: Inputs, targets: np.ndarray, split: np.ndarray) -> Problem:
    targets, device = targets.astype(np.float32) if targets.dtype.kind == "f" else targets, inputs.operators.device
    train_rows, valid_rows = np.flatnonzero(split == TRAIN), np.flatnonzero(split == VALID)
    return Problem(
        nodes=len(split),
        inputs=inputs,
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
    notes = [f"left out what {leak.name!r} says of the target, which is the answer itself" for leak in model.leaks]
    if model.encoder is None:
        notes.append("no features were used: each node is known by its id and its edges")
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
