"""The two recipes: which networks to try, and in what order. Only validation nodes decide."""

import math
from dataclasses import fields, replace
from typing import Any

from tercet.nodes.options import NodeOptions
from tercet.nodes.search import Change, Search
from tercet.nodes.trials import Problem, Settings

_FEATURES_ONLY: Change = {"layers": "own", "depth": 0}
_PROPAGATED: Change = {"layers": "own", "depth": 8}
_LESS_PROPAGATED: Change = {"layers": "own", "depth": 3}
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
_FEW_OUTPUTS = 16  # more need a wider network
_MOST_LABEL_ENTRIES = 50_000_000  # nodes times classes, for labels as inputs
_CLOSE = 1.15  # as a multiple of a validation loss
_LARGE_GRAPH = 200_000  # nodes; from here on, only the kind of network is searched


class Recipes:
    def __init__(self, problem: Problem, options: NodeOptions, search: Search) -> None:
        self._problem, self._options, self._search, self._best = problem, options, search, search.best
        self._reads = options.reads or ("features" if "features" in problem.inputs else "ids")
        self._is_large = problem.nodes >= _LARGE_GRAPH
        self._slim_width = 32 if problem.objective.outputs <= _FEW_OUTPUTS else 64
        self._level = _LEVEL_FOR_IDS
        if self._reads == "features":
            self._level = 1 + sum(len(problem.train_rows) > labels for labels in _LABELS_FOR_LESS_REGULARISATION)

    def paper(self) -> None:
        decay = 5e-4 if self._options.optimizer == "adam" else 0.0
        start = self._settings(hidden=16, epochs=200, learning_rate=0.01, averaging="last", **_CONVOLUTION)
        start = replace(start, weight_decay=decay, output_decay=0.0, dropout=0.5)
        dampings = [None] if self._options.preconditioner == "none" else _PAPER_DAMPINGS
        self._best(start, [{"damping": damping} for damping in dampings])

    def default(self) -> None:
        problem, options, level = self._problem, self._options, self._level
        start = self._settings(hidden=64, epochs=200, learning_rate=0.03, **_PROPAGATED, **_REGULARISATION[level])
        if options.preconditioner == "kfac":
            start = replace(start, damping=_DEFAULT_DAMPING)
        # Not if the user has set what only two-layer networks have.
        may_go_deep = {"layers", "optimizer", "damping", "gamma"}.isdisjoint(options.stated())
        needs_depth, validates = may_go_deep and problem.inputs.relations is not None, bool(len(problem.valid_rows))

        if options.layers == "residual" or options.neighbour_labels == "shown" or (needs_depth and not validates):
            self._residual_networks()
        elif not validates:
            self._best(start, [_LESS_PROPAGATED])
        elif self._is_large:
            kinds = [_FEATURES_ONLY, _LESS_PROPAGATED] if self._reads == "features" else [_LESS_PROPAGATED]
            self._best(
                replace(start, epochs=60, hidden=self._slim_width), kinds if may_go_deep else [*kinds, _SEPARATE]
            )
            if may_go_deep:
                self._residual_networks()
        else:
            # The network that ignores the edges is tuned in its own right, so that the result cannot fall far below it.
            if self._reads == "features":
                blind = self._regularised(replace(start, **_FEATURES_ONLY))
                self._best(blind, _REGULARISATION[max(0, level - 2) : level])
            self._best(start, [{}])
            if needs_depth or (may_go_deep and len(problem.train_rows) >= _FEWEST_LABELS_FOR_DEPTH):
                self._residual_networks()
            self._two_layer_networks(start)

    def _two_layer_networks(self, start: Settings) -> None:
        kinds = [_PROPAGATED, _SEPARATE, _CONVOLUTION]
        best = self._best(start, kinds)
        if not self._is_close(best):
            return
        best = self._best(self._regularised(best), kinds)
        if self._reads == "features":
            by_id = replace(start, reads="ids", **_REGULARISATION[_LEVEL_FOR_IDS])
            best = self._best(by_id, [_PROPAGATED, _SEPARATE, vars(best)])
        best = self._best(best, [{"depth": depth} for depth in ((3, 8, 16) if best.depth else (0, 2))])
        best = min((trial.settings for trial in self._search.trials), key=self._search.score, default=best)
        if best.layers == "residual":
            return
        if self._problem.objective.task == "classification":
            for weight in _SELF_TRAINING:
                if not best.self_training:
                    best = self._best(best, [{}, {"self_training": weight}])
        if self._options.preconditioner != "none":
            self._best(best, [{"damping": _DEFAULT_DAMPING}])

    def _residual_networks(self) -> None:
        problem, score = self._problem, self._search.score
        start = self._settings(
            layers="residual",
            depth=2,
            hidden=self._slim_width,
            epochs=40 if self._is_large else 200,
            natural_gradient=self._options.preconditioner != "none",
            learning_rate=0.02,
            weight_decay=0.0,
            output_decay=0.0,
            dropout=0.0 if len(problem.train_rows) > _LABELS_FOR_LESS_REGULARISATION[-1] else 0.2,
        )
        has_room = problem.nodes * problem.objective.outputs <= _MOST_LABEL_ENTRIES
        labels: Change = {"neighbour_labels": "shown"} if has_room else {}
        by_structure = labels | {"reads": "structure"}
        if self._is_large or not len(problem.valid_rows):
            self._best(start, [by_structure if self._reads == "ids" else labels])
            return
        best = self._best(start, [labels, {}, by_structure] if self._reads == "features" else [labels, by_structure])
        features_say_little = score(self._best(start, [by_structure])) <= _CLOSE * score(best)
        if features_say_little:
            best = self._best(start, [vars(best), labels | {"reads": "ids"}])
        if self._is_close(best) and self._best(best, [{}, {"depth": 8, "dropout": 0.1}]) == best:
            self._best(best, [{"depth": 1, "dropout": 0.5}, {"hidden": 2 * best.hidden, "dropout": 0.5}])

    def _is_close(self, settings: Settings) -> bool:
        """Whether it is worth refining: no network of the other kind is far ahead."""
        is_deep = settings.layers == "residual"
        others = [trial.score for trial in self._search.trials if (trial.settings.layers == "residual") != is_deep]
        return self._search.score(settings) <= _CLOSE * min(others, default=math.inf)

    def _settings(self, **chosen: Any) -> Settings:
        blank: Change = {field.name: None for field in fields(Settings)}
        blank |= {"reads": self._reads, "neighbour_labels": "hidden", "natural_gradient": False, "self_training": 0.0}
        return Settings(**blank | chosen)

    def _regularised(self, settings: Settings) -> Settings:
        """Walks towards less regularisation, or failing that towards more, while the loss falls."""
        best = self._best(settings, [{}])
        for ladder in (_REGULARISATION[self._level + 1 :], _REGULARISATION[: self._level][::-1]):
            start = best
            for change in ladder:
                best, before = self._best(best, [{}, change]), best
                if best == before:
                    break
            if best != start:
                break
        return best
