"""Which of the trained networks to deliver, and in what shares. Only validation nodes decide."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.nodes.trials import Problem, Trial

_PICKS = 6
_NEWCOMER_HANDICAP = 1.002  # on its loss, so that a network with nothing to add stays out


class Member(NamedTuple):
    trial: Trial
    share: float
    multiple: float  # of its output in the sum: the share times the calibrating scales


def choose_blends(trials: list[Trial], problem: Problem, *, single: bool) -> list[list[Member]]:
    """The blend to deliver, the best for an unrelated graph, and the best that ignores the edges. Two may be empty.

    These three ever narrower fields compete. A wider one must win clearly, since the best of many looks a little better
    than it is by luck alone.
    """
    if single or len(trials) == 1:
        best = min(trials, key=lambda trial: trial.score)
        members = [Member(best, 1.0, best.scale)]
        return [members, members if best.settings.is_portable else [], []]

    def winner(holder: list[Member], field: list[Trial], errors: float) -> list[Member]:
        challenger = _greedy_blend(field, problem)
        return challenger if not holder or _clearly_better(challenger, holder, problem, errors) else holder

    blind = _greedy_blend([trial for trial in trials if trial.settings.ignores_edges], problem, greedy=0)
    portable = winner(blind, [trial for trial in trials if trial.settings.is_portable], errors=2)
    return [winner(portable, trials, errors=2 if portable == blind else 1), portable, blind]


def _greedy_blend(trials: list[Trial], problem: Problem, greedy: int = _PICKS // 2) -> list[Member]:
    """Selection with replacement (Caruana et al. 2004), on the mean of calibrated outputs. The best network leads.

    It starts from the best few that validation cannot tell apart, since greed alone overfits a few nodes. Among
    networks as alike as those that ignore the edges, it does nothing else.
    """
    if not trials:
        return []
    trials = sorted(trials, key=lambda trial: trial.score)
    outputs = [trial.valid_output * trial.scale for trial in trials]
    close = trials[0].score * (1 + len(problem.valid_targets) ** -0.5)
    picks = [place for place, trial in enumerate(trials[: _PICKS - greedy]) if trial.score <= close]

    def calibrated(places: list[int]) -> tuple[float, float]:
        mean = torch.stack([outputs[place] for place in places]).mean(0)
        return problem.objective.calibrated(mean, problem.valid_targets)

    def loss_with(place: int) -> float:
        return calibrated([*picks, place])[0] * (1 if place in picks else _NEWCOMER_HANDICAP)

    for _ in range(greedy):
        picks.append(min(range(len(trials)), key=loss_with))
    scale = calibrated(picks)[1]
    shares = [(trials[place], count / len(picks)) for place, count in Counter(picks).items()]
    return [Member(trial, share, share * trial.scale * scale) for trial, share in shares]


def _clearly_better(blend: list[Member], other: list[Member], problem: Problem, errors: float) -> bool:
    """By so many standard errors of the nodes' paired losses."""

    def losses(members: list[Member]) -> Tensor:
        output = torch.stack([member.multiple * member.trial.valid_output for member in members]).sum(0)
        return problem.objective.judged(output, problem.valid_targets)

    gains = losses(other) - losses(blend)
    return bool(gains.mean() > errors * gains.std(correction=0) / len(gains) ** 0.5)
