"""From a graph whose split and targets are settled to a run."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from tercet.devices import choose_device
from tercet.errors import InputError
from tercet.io.nodes.task import TRAIN, VALID, NodeGraph
from tercet.nodes.baselines import learned_baselines
from tercet.nodes.blending import Member, choose_blends
from tercet.nodes.checkpoints import Checkpoints
from tercet.nodes.inputs.blocks import Block, Features, Inputs
from tercet.nodes.inputs.features import Encoder, has_features
from tercet.nodes.inputs.identity import Identity
from tercet.nodes.inputs.operators import typical_weight
from tercet.nodes.inputs.positions import spectral_positions
from tercet.nodes.inputs.relations import Links, Relations
from tercet.nodes.inputs.structure import Structure
from tercet.nodes.model import Blends, Model
from tercet.nodes.objectives import Objective
from tercet.nodes.options import NodeOptions
from tercet.nodes.recipes import Recipes
from tercet.nodes.run import Run
from tercet.nodes.search import Search
from tercet.nodes.trials import Problem, Trial
from tercet.progress import Progress


def learn(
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
    blocks: dict[Block, Callable[[], Features]] = {
        "structure": lambda: structure()[1],
        "positions": cache(lambda: torch.as_tensor(positions(), device=device)),
    }
    inputs = replace(inputs, blocks={**inputs.blocks, **blocks})

    problem = _problem(untrained, inputs, targets, split)
    search = Search(problem, options, progress, checkpoints)
    recipes = Recipes(problem, options, search)
    {"default": recipes.default, "paper": recipes.paper}[options.recipe]()
    trials = search.results()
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


def untrained_model(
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
