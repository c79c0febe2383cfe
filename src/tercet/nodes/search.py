"""The networks that a recipe asks for: each is trained once, and dropped early if it cannot catch up."""

import math
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import partial
from typing import Any

from tercet.errors import TercetError
from tercet.nodes.checkpoints import Checkpoints
from tercet.nodes.options import NodeOptions
from tercet.nodes.training import Training
from tercet.nodes.trials import Problem, Settings, Trial
from tercet.progress import Progress

Change = dict[str, Any]


class Search:
    """What the user has set overrides every choice."""

    def __init__(
        self, problem: Problem, options: NodeOptions, progress: Progress, checkpoints: Checkpoints | None
    ) -> None:
        self._problem, self._options = problem, options
        self._progress, self._checkpoints = progress, checkpoints
        stated = {field.name: getattr(options, field.name, None) for field in fields(Settings)}
        self._stated = {name: value for name, value in stated.items() if value is not None}
        self._tried: dict[Settings, Trial | None] = {}
        self._failure = ""

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self._tried.values() if trial is not None]

    def results(self) -> list[Trial]:
        if not self.trials:
            raise TercetError(f"training diverged ({self._failure}): lower the learning rate or raise the damping")
        return self.trials

    def score(self, settings: Settings) -> float:
        return math.inf if (trial := self._tried.get(settings)) is None else trial.score

    def _bar(self, settings: Settings) -> float:
        """The score to beat. The portable networks have a blend of their own, so they meet only each other."""
        if settings.ignores_edges:  # these are cheap, and all others are held against them
            return math.inf
        rivals = [trial for trial in self.trials if trial.settings.is_portable or not settings.is_portable]
        return min((trial.score for trial in rivals), default=math.inf)

    def best(self, settings: Settings, changes: Iterable[Change]) -> Settings:
        """The changed settings that do best. Without validation nodes, the first."""
        choices = [replace(settings, **change | self._stated) for change in changes]
        if not len(self._problem.valid_rows):
            choices = choices[:1]
        trials = [trial for choice in choices if (trial := self._trial(choice)) is not None]
        return min(trials, key=lambda trial: trial.score).settings if trials else choices[0]

    def _trial(self, settings: Settings) -> Trial | None:
        if settings not in self._tried:
            try:
                self._tried[settings] = self._train(len(self._tried), settings)
            except FloatingPointError as error:
                self._tried[settings], self._failure = None, str(error)
        return self._tried[settings]

    def _train(self, earlier: int, settings: Settings) -> Trial:
        # The paper's variants share their dropout, to compare like with like. A CPU reads only a seed's low 32 bits.
        seed = self._options.seed + (0 if settings.recipe == "paper" else earlier << 32)
        training, stage = Training(self._problem, settings, seed, self._bar(settings)), f"network_{earlier + 1}"
        if self._checkpoints is not None:
            self._checkpoints.restore(stage, training)
        describe = partial(_state, stage.replace("_", " "), training)
        passes, stops_early = settings.epochs + 1, settings.recipe != "paper"
        with self._progress.steps(passes, describe, done=training.passes, may_stop_early=stops_early) as step:
            while not training.finished:
                training.run_pass()
                step()
                if self._checkpoints is not None and training.selection.has_result:
                    self._checkpoints.save_if_due(stage, training)
        return training.selection.best()


def _state(title: str, training: Training) -> str:
    text = f"{title}: epoch {max(training.passes - 1, 0)}/{training.settings.epochs}"
    if history := training.selection.history:
        text += f", loss {history[-1]['train_loss']:.4g}"
        if "valid_loss" in history[-1]:
            text += f", validation loss {history[-1]['valid_loss']:.4g}"
    return text
