"""Training one network under one choice of settings."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from tercet.nodes.network import Architecture, Features, Network
from tercet.nodes.objectives import Objective
from tercet.nodes.operators import Operator, Operators
from tercet.nodes.options import Layers, Reads
from tercet.optim.ensemble import ParameterEnsemble
from tercet.optim.kfac import KFAC

_PATIENCE, _CLEARLY_WORSE = 40, 1.05


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What training may see. It holds no test label."""

    nodes: int
    inputs: dict[Reads, Features]
    graph: Operators
    directed: bool
    objective: Objective
    train_rows: Tensor
    train_targets: Tensor
    valid_rows: Tensor
    valid_targets: Tensor


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of one network with nothing left open, but `averaging`: None takes the better on validation."""

    recipe: Literal["default", "paper"]
    reads: Reads
    layers: Layers
    depth: int
    hidden: int
    epochs: int
    optimizer: Literal["adam", "sgd"]
    learning_rate: float
    weight_decay: float
    output_decay: float  # of the second layer
    dropout: float
    damping: float | None  # None: no K-FAC
    gamma: float | None
    self_training: float
    averaging: Literal["ensemble", "last"] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """A trained network at its best checkpoint."""

    settings: Settings
    network: Network
    averaging: str
    epoch: int
    score: float  # the validation loss that checkpoints and settings are compared by
    scale: float  # the multiple of the outputs that gave it
    valid_output: Tensor
    history: list[dict[str, float]]


def train_network(problem: Problem, settings: Settings, on_epoch: Callable[[int], None] | None = None) -> Trial:
    """Draws from PyTorch's global generator. Raises FloatingPointError if no checkpoint is finite."""
    objective, paper = problem.objective, settings.recipe == "paper"
    network = _network(problem, settings)
    optimizer = _optimizer(network, settings)
    labelled = torch.zeros(problem.nodes, dtype=torch.bool, device=problem.train_rows.device)
    labelled[problem.train_rows] = True
    unlabelled = (~labelled).nonzero()[:, 0]
    kfac = _preconditioner(network, settings, labelled, objective)
    checkpoints = _Checkpoints(problem, settings, network)
    self_training = settings.self_training if len(unlabelled) else 0.0
    teacher: Tensor | None = None
    parameters = list(network.parameters())

    # Each forward pass measures the weights after `epoch` steps, and all but the last lead to one more.
    for epoch in range(settings.epochs + 1):
        output = network(problem.inputs[settings.reads], problem.graph)
        loss = objective.losses(output.index_select(0, problem.train_rows), problem.train_targets).mean()
        if not math.isfinite(train_loss := loss.item()):
            break
        clean_output = checkpoints.after_epoch(epoch, train_loss) if epoch else None
        if on_epoch is not None:
            on_epoch(epoch)
        if epoch == settings.epochs or checkpoints.overfitted:
            break

        weight = self_training * (epoch / settings.epochs) ** (1 if settings.gamma is None else settings.gamma)
        if weight and paper:
            guesses = output.index_select(0, unlabelled)
            loss = loss + weight * objective.losses(guesses, objective.likeliest(guesses.detach())).mean()
        elif weight:
            teacher = teacher if clean_output is None else objective.sharpened(clean_output)
            loss = loss if teacher is None else loss + weight * objective.disagreement(output, teacher)
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        if kfac is not None:
            kfac.step()
        optimizer.step()
    return checkpoints.best()


class _Checkpoints:
    """Measures the last iterate and the parameter ensemble on the validation nodes, and keeps the best of either.

    The paper recipe compares plain losses at every epoch. The default compares calibrated ones at every fifth, since
    self-training and strong weight decay change a network's confidence more than its answers.
    """

    def __init__(self, problem: Problem, settings: Settings, network: Network) -> None:
        self._problem, self._settings, self._network = problem, settings, network
        self._probe = copy.deepcopy(network).eval().requires_grad_(False)
        self._ensemble = None if settings.averaging == "last" else ParameterEnsemble(network, power=2)
        self._history: list[dict[str, float]] = []
        self._best: dict[str, Any] = {"score": math.inf}
        self._best_weights: list[Tensor] = []
        self._live: list[Tensor] = list(network.parameters())
        self._probed: list[Tensor] = list(self._probe.parameters())
        self._start = time.perf_counter()
        self._latest_score = math.nan

    @property
    def overfitted(self) -> bool:
        """Long past the best checkpoint and well above its loss. The paper recipe always runs to its end."""
        if self._settings.recipe == "paper" or not self._best_weights:
            return False
        waited = self._history[-1]["epoch"] - self._best["epoch"]
        return waited >= _PATIENCE and self._latest_score > _CLEARLY_WORSE * self._best["score"]

    @torch.no_grad()
    def after_epoch(self, epoch: int, train_loss: float) -> Tensor | None:
        """The last iterate's output without dropout, at an epoch that is measured."""
        if self._ensemble is not None:
            self._ensemble.update()
        if self._settings.recipe != "paper" and epoch % 5 and epoch != self._settings.epochs:
            return None
        row = {"epoch": epoch, "train_loss": train_loss}
        output = self._measure("last", self._live, row, self._network.latest_hidden)
        if self._ensemble is not None:
            self._measure("ensemble", list(self._ensemble.tensors().values()), row)
        self._history.append(row | {"seconds": time.perf_counter() - self._start})
        return output

    def _measure(
        self, averaging: str, weights: list[Tensor], row: dict[str, Any], hidden: Tensor | None = None
    ) -> Tensor:
        problem, objective = self._problem, self._problem.objective
        torch._foreach_copy_(self._probed, weights)
        if hidden is None:
            output = self._probe(problem.inputs[self._settings.reads], problem.graph)
        else:
            output = self._probe.from_hidden(hidden, problem.graph)
        valid_output = output.index_select(0, problem.valid_rows)
        score, scale = math.nan, 1.0
        if len(valid_output):
            fit = objective.fit(valid_output, problem.valid_targets)
            prefix = "valid" if averaging == "last" else "ensemble_valid"
            if math.isfinite(score := fit["loss"]):
                row |= {f"{prefix}_{name}": value for name, value in fit.items()}
                if self._settings.recipe != "paper":
                    score, scale = objective.calibrated(valid_output, problem.valid_targets)
            better, self._latest_score = score < self._best["score"], score
        else:
            better = bool(output.isfinite().all())
        if better and self._settings.averaging in (None, averaging):
            self._best_weights = [each.clone() for each in weights]
            self._best = {"score": score, "scale": scale, "valid_output": valid_output}
            self._best |= {"averaging": averaging, "epoch": row["epoch"]}
        return output

    def best(self) -> Trial:
        if not self._best_weights:
            raise FloatingPointError("the loss is not finite")
        torch._foreach_copy_(self._probed, self._best_weights)
        return Trial(settings=self._settings, network=self._probe, history=self._history, **self._best)


def _network(problem: Problem, settings: Settings) -> Network:
    separate: tuple[Operator, ...] = ("own", "incoming", "outgoing") if problem.directed else ("own", "incoming")
    classifies = problem.objective.task == "classification"
    architecture = Architecture(
        reads=settings.reads,
        inputs=int(problem.inputs[settings.reads].shape[1]),
        hidden=settings.hidden,
        outputs=problem.objective.outputs,
        operators=separate if settings.layers == "separate" else (settings.layers,),
        depth=settings.depth,
        propagation="convolution" if classifies else "average",
    )
    return Network(architecture, settings.dropout, settings.dropout if classifies else 0).to(problem.train_rows.device)


def _optimizer(network: Network, settings: Settings) -> torch.optim.Optimizer:
    groups = [
        {"params": network.first.parameters(), "weight_decay": settings.weight_decay},
        {"params": network.second.parameters(), "weight_decay": settings.output_decay},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9)
    return torch.optim.Adam(groups, settings.learning_rate, fused=True)


def _preconditioner(network: Network, settings: Settings, labelled: Tensor, objective: Objective) -> KFAC | None:
    if settings.damping is None:
        return None
    return KFAC(
        network,
        settings.damping,
        labelled=labelled,
        gamma=settings.gamma,
        total_steps=settings.epochs,
        likelihood=objective.likelihood,
    )
