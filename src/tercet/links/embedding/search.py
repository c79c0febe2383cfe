"""The best recipe's search: vary one setting at a time while the work lasts, then join the trials that help."""

from dataclasses import replace
from itertools import cycle
from typing import Any

from tercet.graph.split import TrainingSplit
from tercet.links.embedding.job import Job
from tercet.links.embedding.recipes import Settings, epoch_work, search_work
from tercet.links.embedding.trained import Embedding, join_models
from tercet.links.embedding.validation import Validator
from tercet.links.options import TrainOptions

_VARIATIONS = (
    ("relation_weight", 3),
    ("rate", 1 / 2),
    ("relation_weight", 1 / 3),
    ("n3", 2),
    ("n3", 1 / 2),
    ("rate", 2),
)
_MOST_TRIALS = _MOST_JOINED = 8
_CLEARLY_WORSE = 0.98
_COLLAPSED = 0.25  # too strong a penalty leaves scores near 0, which would do no harm, but widen the model for nothing


def search(
    job: Job, split: TrainingSplit, settings: Settings, options: TrainOptions
) -> tuple[Embedding, list[dict[str, Any]]]:
    """The joined embedding, and an account of each trial."""
    validator = Validator(split, settings.seed)
    variations = cycle([pair for pair in _VARIATIONS if getattr(options, pair[0]) is None] or [("rate", 1)])
    trials: list[Embedding] = []
    scores: list[float] = []
    left = options.effort * search_work(split.graph)
    while len(trials) < _MOST_TRIALS * max(1, options.effort):
        trials.append(job.train(f"trial_{len(trials) + 1}", split, settings))
        scores.append(validator.check(trials[-1].model)["mrr"])
        spent = len(trials[-1].members[0].history) * epoch_work(settings, split.graph)
        if (left := left - spent) < spent:
            break
        leader = trials[scores.index(max(scores))].members[0]
        name, factor = next(variations)
        settings = replace(leader.settings, seed=(options.seed + len(trials)) % 2**63)
        if name == "n3":
            settings = replace(settings, n3=leader.history[-1]["n3"], steers_n3=False)
        varied: dict[str, Any] = {name: getattr(settings, name) * factor}
        settings = replace(settings, **varied)

    # Averaging rarely hurts, and a small validation set is noisy: a trial stays out only if it clearly does harm.
    chosen, *others = sorted(range(len(trials)), key=lambda trial: -scores[trial])
    kept, best = [chosen], scores[chosen]
    for trial in others:
        if trials[0].model.joinable and len(kept) < _MOST_JOINED and scores[trial] >= _COLLAPSED * scores[chosen]:
            joined = join_models(settings.model, [trials[member].model for member in (*kept, trial)])
            if (score := validator.check(joined)["mrr"]) > best * _CLEARLY_WORSE:
                kept, best = [*kept, trial], max(best, score)
    accounts = [
        {name: getattr(trial.members[0].settings, name) for name, _ in _VARIATIONS}
        | {"mrr": scores[number], "joined": number in kept}
        for number, trial in enumerate(trials)
    ]
    return Embedding.joined([trials[trial] for trial in kept]), accounts
