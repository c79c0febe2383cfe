"""Training one network under one choice of settings."""

import math
from typing import Any

import torch
from torch import Tensor

from tercet.nodes.model import AnyNetwork
from tercet.nodes.objectives import Objective
from tercet.nodes.optimizers import optimizer_for
from tercet.nodes.residual import ResidualNetwork
from tercet.nodes.selection import Selection
from tercet.nodes.trials import Problem, Settings, network_for
from tercet.optim.kfac import KFAC

_HIDDEN_SHARE = 0.4  # of the training labels, in a pass of a network that reads them; its loss is on just those


class Training:
    """Pass by pass over the whole graph. A pass measures the weights so far, and all but the last then take a step."""

    def __init__(self, problem: Problem, settings: Settings, seed: int, bar: float = math.inf) -> None:
        """It stops early once it has no hope of a validation loss under `bar`."""
        problem = problem.narrowed(settings)
        self.settings, self.device = settings, problem.device
        self.passes, self.finished = 0, False
        self._problem, self._bar = problem, bar
        self._network = network_for(problem, settings)
        self._generator = torch.Generator().manual_seed(seed)
        self._network.initialise(self._generator)
        if isinstance(self._network, ResidualNetwork):
            self._network.last.bias.data.copy_(torch.from_numpy(problem.objective.prior))
        if self.device.type != "cpu":
            self._generator = torch.Generator(self.device).manual_seed(seed)
        self._parameters = list(self._network.parameters())
        self._optimizer = optimizer_for(self._network, settings)
        labelled = torch.zeros(problem.nodes, dtype=torch.bool, device=self.device)
        labelled[problem.train_rows] = True
        self._unlabelled = (~labelled).nonzero()[:, 0]
        self._label_generator = torch.Generator(self.device)
        self._kfac = _preconditioner(self._network, settings, labelled, problem.objective, self._label_generator)
        self._teacher: Tensor | None = None  # the sharpened predictions of the epoch last measured
        self.selection = Selection(problem, settings, self._network)

    def run_pass(self) -> None:
        problem, epoch = self._problem, self.passes
        self.passes += 1
        self._seed_labels()
        inputs, rows, targets = problem.inputs, problem.train_rows, problem.train_targets
        if "labels" in self._network.blocks:
            hidden = torch.randperm(len(rows), generator=self._generator, device=self.device) < _HIDDEN_SHARE * len(
                rows
            )
            inputs, rows, targets = inputs.hiding(hidden), rows[hidden], targets[hidden]
        output = self._network(inputs, self._generator)
        loss = problem.objective.losses(output.index_select(0, rows), targets).mean()
        if not math.isfinite(train_loss := loss.item()):
            self.finished = True
            return
        clean_output = self.selection.after_epoch(epoch, train_loss) if epoch else None
        if epoch == self.settings.epochs or self.selection.should_stop(self._bar):
            self.finished = True
            return

        if (on_unlabelled := self._self_training_loss(epoch, output, clean_output)) is not None:
            loss = loss + on_unlabelled
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        if self._kfac is not None:
            self._kfac.step()
        self._optimizer.step()

    def state(self) -> dict[str, Any]:
        """All that `restore` needs to go on exactly as this training would."""
        selection = self.selection.state(finished=self.finished)
        state: dict[str, Any] = {"passes": self.passes, "finished": self.finished, "selection": selection}
        if self.finished:
            return state
        return state | {
            "weights": self._parameters,
            "optimizer": list(self._optimizer.state_dict()["state"].items()),
            "kfac": self._kfac and self._kfac.state_dict(),
            "teacher": self._teacher,
            "generators": {self.device.type: self._generator.get_state()},
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        self.passes, self.finished = state["passes"], state["finished"]
        self.selection.restore(state["selection"])
        if self.finished:
            return
        for parameter, weight in zip(self._parameters, state["weights"], strict=True):
            parameter.copy_(weight)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": dict(state["optimizer"])})
        if self._kfac is not None:
            self._kfac.load_state_dict(state["kfac"])
        self._teacher = state["teacher"]
        if self.device.type in state["generators"]:  # another kind of device draws other numbers anyway
            self._generator.set_state(state["generators"][self.device.type].cpu())

    def _self_training_loss(self, epoch: int, output: Tensor, clean_output: Tensor | None) -> Tensor | None:
        settings, objective = self.settings, self._problem.objective
        ramp = (epoch / settings.epochs) ** (1 if settings.gamma is None else settings.gamma)
        weight = settings.self_training * ramp
        if not (weight and len(self._unlabelled)):
            return None
        if settings.recipe == "paper":
            guesses = output.index_select(0, self._unlabelled)
            return weight * objective.losses(guesses, objective.likeliest(guesses.detach())).mean()
        if clean_output is not None:
            self._teacher = objective.sharpened(clean_output)
        return None if self._teacher is None else weight * objective.disagreement(output, self._teacher)

    def _seed_labels(self) -> None:
        """With gamma, K-FAC draws labels. A seed for each pass leaves a checkpoint just one generator to keep."""
        if self._kfac is not None and self.settings.gamma is not None:
            seed = torch.randint(2**62, (), generator=self._generator, device=self.device)
            self._label_generator.manual_seed(int(seed))


def _preconditioner(
    network: AnyNetwork, settings: Settings, labelled: Tensor, objective: Objective, generator: torch.Generator
) -> KFAC | None:
    if settings.damping is None:
        return None
    return KFAC(
        network,
        settings.damping,
        labelled=labelled,
        gamma=settings.gamma,
        total_steps=settings.epochs,
        likelihood=objective.likelihood,
        generator=generator,
    )
