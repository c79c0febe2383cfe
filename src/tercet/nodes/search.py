"""The two recipes: which networks to try. Only validation nodes decide."""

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

_FEATURES_ONLY: Change = {"layers": "own", "depth": 0}
_PROPAGATED: Change = {"layers": "own", "depth": 8}
_SEPARATE: Change = {"layers": "separate", "depth": 0}
_CONVOLUTION: Change = {"layers": "convolution", "depth": 0}
_REGULARISATION: list[Change] = [  # strongest first
    {"weight_decay": 0.06, "output_decay": 0.015, "dropout": 0.5},
    {"weight_decay": 0.015, "output_decay": 4e-3, "dropout": 0.5},
    {"weight_decay": 2e-3, "output_decay": 5e-4, "dropout": 0.5},
    {"weight_decay": 3e-4, "output_decay": 1e-4, "dropout": 0.5},
    {"weight_decay": 3e-5, "output_decay": 1e-5, "dropout": 0.25},
    {"weight_decay": 3e-6, "output_decay": 1e-6, "dropout": 0.0},
]
_LABELS_FOR_LESS_REGULARISATION = (300, 3000, 30_000)  # past each, the search starts a level further down
_LEVEL_FOR_IDS = 4  # a node's own weights get only that node's share of the gradient
_PAPER_DAMPINGS = (1.0, 0.1, 0.01, 1e-3, 1e-4)
_DEFAULT_DAMPINGS = (1.0, 0.01)
LARGE_GRAPH = 200_000  # nodes; from here on, only the kind of network is searched


class Search:
    """Trains each distinct choice of settings once. What the user has set overrides every choice."""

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

    def run(self) -> list[Trial]:
        if self._options.recipe == "paper":
            self._paper()
        else:
            self._default()
        if not self.trials:
            raise TercetError(f"training diverged ({self._failure}): lower the learning rate or raise the damping")
        return self.trials

    def _paper(self) -> None:
        decay = 5e-4 if self._options.optimizer == "adam" else 0.0
        start = self._settings(hidden=16, epochs=200, learning_rate=0.01, averaging="last", **_CONVOLUTION)
        start = replace(start, weight_decay=decay, output_decay=0.0, dropout=0.5)
        dampings = [None] if self._options.preconditioner == "none" else _PAPER_DAMPINGS
        self._best(start, [{"damping": damping} for damping in dampings])

    def _default(self) -> None:
        large = self._problem.nodes >= LARGE_GRAPH
        level = _LEVEL_FOR_IDS
        if "features" in self._problem.inputs:
            level = 1 + sum(len(self._problem.train_rows) > labels for labels in _LABELS_FOR_LESS_REGULARISATION)
        start = self._settings(hidden=64, epochs=100 if large else 200, learning_rate=0.03, **_PROPAGATED)
        start = replace(start, **_REGULARISATION[level])
        if self._options.preconditioner == "kfac":
            start = replace(start, damping=_DEFAULT_DAMPINGS[0])
        if large or not len(self._problem.valid_rows):
            self._best(start, [_PROPAGATED | {"depth": 3}, _SEPARATE, _FEATURES_ONLY])
            return

        # The network that ignores the edges is tuned in its own right, so that the result cannot fall far below it.
        if start.reads == "features":
            self._regularised(replace(start, **_FEATURES_ONLY), level)
        kinds = [_PROPAGATED, _SEPARATE, _CONVOLUTION]
        best = self._best(start, kinds)
        best = self._regularised(best, level)
        best = self._best(best, kinds)
        if len(self._problem.inputs) > 1:
            by_id = replace(start, reads="ids", **_REGULARISATION[_LEVEL_FOR_IDS])
            best = self._best(by_id, [_PROPAGATED, _SEPARATE, vars(best)])
        depths = (3, 8, 16) if best.depth else (0, 2)
        best = self._best(best, [{"depth": depth} for depth in depths])
        if self.trials:  # the network that ignores the edges may still lead
            best = min(self.trials, key=lambda trial: trial.score).settings
        if self._problem.objective.task == "classification":
            best = self._best(best, [{"self_training": weight} for weight in (0.0, 0.7, 2.0)])
        if self._options.preconditioner != "none":
            self._best(best, [{"damping": damping} for damping in _DEFAULT_DAMPINGS])

    def _settings(self, **chosen: Any) -> Settings:
        blank: Change = {field.name: None for field in fields(Settings)}
        blank |= {"reads": next(iter(self._problem.inputs)), "self_training": 0.0}
        return Settings(**blank | chosen)

    def _regularised(self, settings: Settings, level: int) -> Settings:
        """Walks from `level` towards less regularisation, or failing that towards more, while the loss falls."""
        best = self._best(settings, [{}])
        for ladder in (_REGULARISATION[level + 1 :], _REGULARISATION[:level][::-1]):
            start = best
            for change in ladder:
                best, before = self._best(best, [{}, change]), best
                if best == before:
                    break
            if best != start:
                break
        return best

    def _best(self, settings: Settings, changes: Iterable[Change]) -> Settings:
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
        training, stage = Training(self._problem, settings, seed), f"network_{earlier + 1}"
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
