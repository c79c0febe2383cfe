"""Which epoch of a network to keep, and whether as the last iterate or as the parameter ensemble."""

import math
import time
from typing import Any

import torch
from torch import Tensor

from tercet.nodes.model import AnyNetwork
from tercet.nodes.network import Network
from tercet.nodes.stopping import has_settled, is_weak
from tercet.nodes.trials import Problem, Settings, Trial, network_for
from tercet.optim.ensemble import ParameterEnsemble

_MEASURE_EVERY = 5  # epochs


class Selection:
    """Measures the last iterate and the parameter ensemble on the validation nodes, and keeps the best of either.

    The paper recipe compares plain losses at every epoch. The default compares calibrated ones at every fifth, since
    self-training and strong weight decay change a network's confidence more than its answers.
    """

    def __init__(self, problem: Problem, settings: Settings, network: AnyNetwork) -> None:
        self.history: list[dict[str, float]] = []
        self._problem, self._settings, self._network = problem, settings, network
        self._probe = network_for(problem, settings).eval().requires_grad_(False)
        self._ensemble = None if settings.averaging == "last" else ParameterEnsemble(network, power=2)
        self._best: dict[str, Any] = {"score": math.inf}
        self._best_weights: list[Tensor] = []
        self._live: list[Tensor] = list(network.parameters())
        self._probed: list[Tensor] = list(self._probe.parameters())
        self._start = time.perf_counter()
        self._lowest: dict[int, float] = {}  # by epoch, the best score so far

    @property
    def has_result(self) -> bool:
        return bool(self._best_weights)

    def should_stop(self, bar: float) -> bool:
        """`bar` is the score to beat. The paper recipe runs to its end, and self-training gains late."""
        if self._settings.recipe == "paper" or self._settings.self_training or not self._lowest:
            return False
        return is_weak(self._lowest, bar) or has_settled(self._lowest)

    @torch.no_grad()
    def after_epoch(self, epoch: int, train_loss: float) -> Tensor | None:
        """The last iterate's output without dropout, at an epoch that is measured."""
        if self._ensemble is not None:
            self._ensemble.update()
        if self._settings.recipe != "paper" and epoch % _MEASURE_EVERY and epoch != self._settings.epochs:
            return None
        row = {"epoch": epoch, "train_loss": train_loss}
        hidden = self._network.latest_hidden if isinstance(self._network, Network) else None
        output = self._measure("last", self._live, row, hidden)
        if self._ensemble is not None:
            self._measure("ensemble", list(self._ensemble.tensors().values()), row)
        if math.isfinite(self._best["score"]):
            self._lowest[epoch] = self._best["score"]
        self.history.append(row | {"seconds": time.perf_counter() - self._start})
        return output

    def best(self) -> Trial:
        """Raises FloatingPointError if no epoch was finite."""
        if not self.has_result:
            raise FloatingPointError("the loss is not finite")
        torch._foreach_copy_(self._probed, self._best_weights)
        return Trial(settings=self._settings, network=self._probe, history=self.history, **self._best)

    def state(self, *, finished: bool) -> dict[str, Any]:
        state: dict[str, Any] = {"history": self.history, "best": self._best, "best_weights": self._best_weights}
        state["lowest"] = list(self._lowest.items())
        if self._ensemble is not None and not finished:
            state["ensemble"] = self._ensemble.state_dict()
        return state

    def restore(self, state: dict[str, Any]) -> None:
        self.history, self._best, self._best_weights = state["history"], state["best"], state["best_weights"]
        self._lowest = dict(state["lowest"])
        self._start -= self.history[-1]["seconds"]
        if self._ensemble is not None and "ensemble" in state:
            self._ensemble.load_state_dict(state["ensemble"])

    def _measure(
        self, averaging: str, weights: list[Tensor], row: dict[str, Any], hidden: Tensor | None = None
    ) -> Tensor:
        """The output under these weights. Adds their validation measures to `row`, and keeps them if they lead."""
        problem, objective = self._problem, self._problem.objective
        torch._foreach_copy_(self._probed, weights)
        if hidden is not None and isinstance(self._probe, Network):
            output = self._probe.from_hidden(hidden, problem.inputs.operators)
        else:
            output = self._probe(problem.inputs)
        valid_output = output.index_select(0, problem.valid_rows)
        score, scale = math.nan, 1.0
        if len(valid_output):
            fit = objective.fit(valid_output, problem.valid_targets)
            score = fit["loss"]
            if math.isfinite(score):
                prefix = "valid" if averaging == "last" else "ensemble_valid"
                row |= {f"{prefix}_{name}": value for name, value in fit.items()}
                if self._settings.recipe != "paper":
                    score, scale = objective.calibrated(valid_output, problem.valid_targets)
            leads = score < self._best["score"]
        else:
            leads = bool(output.isfinite().all())
        if leads and self._settings.averaging in (None, averaging):
            self._best_weights = [each.clone() for each in weights]
            self._best = {"score": score, "scale": scale, "valid_output": valid_output}
            self._best |= {"averaging": averaging, "epoch": row["epoch"]}
        return output
