"""From a graph as the user gives it to a trained predictor."""

from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.io.entities.node_graph import TEST, TRAIN, UNUSED, VALID, NodeGraph
from tercet.io.entities.node_options import GraphOptions
from tercet.io.entities.node_sources import read_source
from tercet.nodes.blending import Member, choose_blends
from tercet.nodes.features import Encoder, has_features
from tercet.nodes.identity import Identity
from tercet.nodes.model import Inputs, Model
from tercet.nodes.objectives import Classification, Objective, Regression
from tercet.nodes.operators import typical_weight
from tercet.nodes.options import NodeOptions
from tercet.nodes.predictor import NodePredictor
from tercet.nodes.search import LARGE_GRAPH, Search
from tercet.nodes.splits import assign_split
from tercet.nodes.training import Problem, Trial

_READING = {field.name for field in fields(GraphOptions)}


def train(nodes: Any, edges: Any = None, *, progress: bool = False, **options: Any) -> NodePredictor:
    """Learn a target from the nodes' features and the edges.

    The graph is given as to `read_graph`, or is its result. The options are the fields of `GraphOptions` and
    `NodeOptions`, which are also the command's. `progress` shows a bar if standard error is a terminal.
    """
    if unknown := options.keys() - _READING - {field.name for field in fields(NodeOptions)}:
        raise InputError(f"no option {min(unknown)!r}")
    reading = GraphOptions(**{name: value for name, value in options.items() if name in _READING})
    chosen = NodeOptions(**{name: value for name, value in options.items() if name not in _READING})
    device = choose_device(chosen.device)
    graph = read_source(nodes, edges, reading)
    if graph.labels is None:
        cause = "the graph has no y to learn" if graph.target else "name the column to learn as the target"
        raise InputError(cause, graph.path)

    split = assign_split(graph, graph.labels, chosen.paper_split, chosen.seed)
    objective = _objective(graph, graph.labels, split, chosen.log_target)
    targets = objective.encode(graph.labels.where(split != UNUSED))
    untrained = _untrained_model(graph, objective, chosen)
    inputs = untrained.inputs(graph, device)
    problem = _problem(untrained, inputs, targets, split, device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
        trials = Search(problem, chosen, progress).run()
    members, portable = choose_blends(trials, problem, single=chosen.recipe == "paper")
    model = _with_networks(untrained, members, portable)

    arrays = {
        "output": model.outputs(inputs),
        "hidden": model.representation(inputs),
        "target": targets,
        "split": split,
    }
    record = {
        "target": graph.target,
        "options": asdict(chosen),
        "columns": {"id_column": reading.id_column, "weight_column": reading.weight_column},
        "reading": graph.summary() | {"notes": graph.notes + _notes(graph, model, split)},
        "trials": [_describe(trial, members, problem) for trial in trials],
        "leading": trials.index(members[0].trial),
    }
    return NodePredictor(model=model, ids=graph.ids, arrays=arrays, record=record, device=chosen.device)


def _objective(graph: NodeGraph, labels: pd.Series, split: np.ndarray, log_target: bool) -> Objective:
    if graph.task == "regression":
        if log_target and (negative := (labels < 0).to_numpy()).any():
            cause = f"log_target needs targets of at least 0, and node {graph.ids[negative.argmax()]!r} has a lower one"
            raise InputError(cause, graph.path, graph.line(int(negative.argmax())))
        return Regression.of(labels[split == TRAIN], log_target)
    if log_target:
        raise InputError(f"log_target is for regression, and {graph.target!r} was read as classes", graph.path)
    taught = labels[split == TRAIN].unique().tolist()
    if len(taught) < 2:
        cause = f"the training nodes have a single class, {taught[0]!r}, in {graph.target!r}; at least two are needed"
        raise InputError(cause, graph.path, graph.line(int((split == TRAIN).argmax())))
    classes = sorted(labels[np.isin(split, (TRAIN, VALID))].unique().tolist())
    if len(classes) > max(50, np.isin(split, (TRAIN, VALID)).sum() * 0.9):
        cause = f"nearly every node has a value of its own in {graph.target!r}, such as {classes[0]!r}"
        raise InputError(f"{cause}: they are neither classes nor numbers", graph.path)
    return Classification(classes)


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
