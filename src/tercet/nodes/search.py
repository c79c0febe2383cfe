"""The two recipes: which networks to try. Only validation nodes decide."""

import math
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import partial
from typing import Any

from tercet.errors import TercetError
from tercet.nodes.checkpoints import Checkpoints
from tercet.nodes.options import NodeOptions, Reads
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
_DEFAULT_DAMPING = 1.0
_SELF_TRAINING = (2.0, 0.7)  # the second only if the first does not help
_FEWEST_LABELS_FOR_DEPTH = 200
_DEEPER = (8,)
_FEW_OUTPUTS = 16  # more need a wider network
_MOST_LABEL_ENTRIES = 50_000_000  # nodes times classes, for labels as inputs
_CLOSE = 1.15  # as a multiple of a validation loss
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
        problem, options = self._problem, self._options
        level = _LEVEL_FOR_IDS
        if self._first_input == "features":
            level = 1 + sum(len(problem.train_rows) > labels for labels in _LABELS_FOR_LESS_REGULARISATION)
        is_large = problem.nodes >= LARGE_GRAPH
        start = self._settings(hidden=64, epochs=200, learning_rate=0.03, **_PROPAGATED, **_REGULARISATION[level])
        if is_large:
            start = replace(start, epochs=60, hidden=32 if problem.objective.outputs <= _FEW_OUTPUTS else 64)
        if options.preconditioner == "kfac":
            start = replace(start, damping=_DEFAULT_DAMPING)
        is_typed = problem.inputs.relations is not None

        if options.layers == "residual" or options.neighbour_labels == "shown":
            self._residual_networks(is_large)
        elif not len(problem.valid_rows):
            self._residual_networks(is_large) if is_typed and self._may_go_deep else self._best(start, [{"depth": 3}])
        elif is_large:
            self._best(start, [_FEATURES_ONLY, {"depth": 3}] if start.reads == "features" else [{"depth": 3}])
            self._residual_networks(is_large) if self._may_go_deep else self._best(start, [_SEPARATE])
        else:
            # The network that ignores the edges is tuned in its own right, so that the result cannot fall far below it.
            if start.reads == "features":
                blind = self._regularised(replace(start, **_FEATURES_ONLY), level)
                self._best(blind, _REGULARISATION[max(0, level - 2) : level])
            self._best(start, [{}])
            if self._may_go_deep and (is_typed or len(problem.train_rows) >= _FEWEST_LABELS_FOR_DEPTH):
                self._residual_networks(is_large)
            self._two_layer_networks(start, level)

    def _two_layer_networks(self, start: Settings, level: int) -> None:
        kinds = [_PROPAGATED, _SEPARATE, _CONVOLUTION]
        best = self._best(start, kinds)
        if not self._is_close(best):
            return
        best = self._regularised(best, level)
        best = self._best(best, kinds)
        if start.reads == "features":
            by_id = replace(start, reads="ids", **_REGULARISATION[_LEVEL_FOR_IDS])
            best = self._best(by_id, [_PROPAGATED, _SEPARATE, vars(best)])
        self._best(best, [{"depth": depth} for depth in ((3, 8, 16) if best.depth else (0, 2))])
        if not self.trials or (best := self._leader.settings).layers == "residual":
            return
        if self._problem.objective.task == "classification":
            for weight in _SELF_TRAINING:
                if not best.self_training:
                    best = self._best(best, [{}, {"self_training": weight}])
        if self._options.preconditioner != "none":
            self._best(best, [{"damping": _DEFAULT_DAMPING}])

    def _residual_networks(self, is_large: bool) -> None:
        problem = self._problem
        start = self._settings(layers="residual", depth=2, hidden=32, epochs=40 if is_large else 200)
        start = replace(start, learning_rate=0.02, weight_decay=0.0, output_decay=0.0, dropout=0.2)
        start = replace(start, natural_gradient=self._options.preconditioner != "none")
        if len(problem.train_rows) > _LABELS_FOR_LESS_REGULARISATION[-1]:
            start = replace(start, dropout=0.0)
        if problem.objective.outputs > _FEW_OUTPUTS:
            start = replace(start, hidden=64)
        labels: Change = {"neighbour_labels": "shown"}
        if problem.nodes * problem.objective.outputs > _MOST_LABEL_ENTRIES:
            labels = {}
        if is_large or not len(problem.valid_rows):
            self._best(start, [labels | {"reads": "structure" if start.reads == "ids" else start.reads}])
            return
        by_structure = labels | {"reads": "structure"}
        best = self._best(start, [labels, {}, by_structure] if start.reads == "features" else [labels, by_structure])
        if self._score(self._best(start, [by_structure])) <= _CLOSE * self._score(best):  # features say little
            best = self._best(start, [vars(best), labels | {"reads": "ids"}])
        if not self._is_close(best):
            return
        for depth in _DEEPER:
            best, before = self._best(best, [{}, {"depth": depth, "dropout": 0.1}]), best
            if best == before:
                break
        if best.depth == start.depth:
            self._best(best, [{"depth": 1, "dropout": 0.5}, {"hidden": 2 * best.hidden, "dropout": 0.5}])

    @property
    def _may_go_deep(self) -> bool:
        """Not if the user has set what only two-layer networks have."""
        return {"layers", "optimizer", "damping", "gamma"}.isdisjoint(self._options.stated())

    @property
    def _first_input(self) -> Reads:
        return self._options.reads or ("features" if "features" in self._problem.inputs else "ids")

    @property
    def _leader(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.score)

    def _is_close(self, settings: Settings) -> bool:
        """Whether it is worth refining: no network of the other kind is far ahead."""
        is_deep = settings.layers == "residual"
        others = [other.score for other in self.trials if (other.settings.layers == "residual") != is_deep]
        return self._score(settings) <= _CLOSE * min(others, default=math.inf)

    def _score(self, settings: Settings) -> float:
        return math.inf if (trial := self._tried.get(settings)) is None else trial.score

    def _bar(self, settings: Settings) -> float:
        """The score to beat. The portable networks have a blend of their own, so they meet only each other."""
        if settings.ignores_edges:  # these are cheap, and all others are held against them
            return math.inf
        rivals = [trial for trial in self.trials if trial.settings.is_portable or not settings.is_portable]
        return min((trial.score for trial in rivals), default=math.inf)

    def _settings(self, **chosen: Any) -> Settings:
        blank: Change = {field.name: None for field in fields(Settings)}
        blank |= {"reads": self._first_input, "neighbour_labels": "hidden", "natural_gradient": False}
        return Settings(**blank | {"self_training": 0.0} | chosen)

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
