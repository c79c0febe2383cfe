"""From the data as it was read to the split that is trained on: light rows, the step of forecasts, and holdouts."""

import re
from dataclasses import replace

import numpy as np

from tercet.errors import InputError
from tercet.graph.forecasts import forecast_of, read_step, step_numbers, step_text, usual_step
from tercet.graph.graph import Facts, Graph
from tercet.graph.holdouts import HoldoutRule, hold_out
from tercet.graph.split import Split
from tercet.links.options import TrainOptions

_RATING = re.compile("rating|stars", re.IGNORECASE)
_MOST_RATING_LEVELS = 21


def split_for_training(whole: Split, options: TrainOptions) -> Split:
    if len(whole.valid) and options.holdout:  # a holdout of 0 asks for what happens anyway
        options.refuse("holdout", "holdout_limit", because="the data brings its own validation facts")
    whole = without_light_rows(whole, options)
    step = _step(whole, options)
    split = hold_out(whole, replace(holdout_rule(options), step=step))
    if step is None:
        return split
    options.refuse("missing", because="a dated graph's probabilities are those of happening within the next step")
    fitted = [split.part(part).times for part in dict.fromkeys(("train", "valid", *learned_parts(split, options)))]
    latest = max(float(times.max()) for times in fitted if times is not None and len(times))
    return replace(split, graph=replace(split.graph, forecast=forecast_of(split.graph, step, latest)))


def holdout_rule(options: TrainOptions) -> HoldoutRule:
    return HoldoutRule(
        share=options.holdout, limit=options.holdout_limit, seed=options.seed, relations=options.holdout_relations
    )


def learned_parts(split: Split, options: TrainOptions) -> tuple[str, ...]:
    """The held-out parts that the delivered model learns: by default, those that tercet itself held out."""
    if options.refit is None:
        wanted = () if split.holdout is None else split.holdout.parts
    else:
        wanted = ("valid", "test") if options.refit else ()
    return tuple(part for part in wanted if len(split.part(part)))


def without_light_rows(split: Split, options: TrainOptions) -> Split:
    graph = split.graph
    if graph.facts.weights is None:
        options.refuse("min_weight", because="the data has no weights")
        return split
    least = _middle_rating(graph) if options.min_weight is None else options.min_weight
    if not least:
        return split
    is_light = is_lighter(graph.facts, least, graph.facts)
    if is_light.all():
        raise InputError(f"min_weight is {least:g}, and the heaviest row weighs {graph.facts.weights.max():g}")
    graph = replace(graph, facts=graph.facts[~is_light], light=graph.facts[is_light], min_weight=least)
    valid, test = (rows[~is_lighter(rows, least, split.graph.facts)] for rows in (split.valid, split.test))
    return replace(split, graph=graph, valid=valid, test=test)


def is_lighter(rows: Facts, least: float, training: Facts) -> np.ndarray:
    """A relation whose `training` rows all weigh 1 had no weights of its own, and is kept whole beside one that has.

    A relation that has no training rows goes by these.
    """
    if rows.weights is None:
        return np.zeros(len(rows), bool)
    relations = rows.triples[:, 1]
    deciding = Facts.joined(training, rows[~np.isin(relations, training.triples[:, 1])])
    weighted = np.unique(deciding.triples[deciding.weights != 1, 1])
    return (rows.weights < np.float32(least)) & (np.isin(relations, weighted) | (len(weighted) == 0))


def _middle_rating(graph: Graph) -> float | None:
    """Of a column of ratings: half way from the lowest possible one, taken to be 1 at most, to the highest."""
    titles = [title for file in graph.reading["files"] for title, role in file.get("roles", []) if role == "weight"]
    assert graph.facts.weights is not None
    levels = np.unique(graph.facts.weights)
    if not any(map(_RATING.search, titles)) or not 1 < len(levels) <= _MOST_RATING_LEVELS:
        return None
    return float(min(levels[0], 1) + levels[-1]) / 2


def _step(split: Split, options: TrainOptions) -> float | None:
    """None unless the graph is dated, and any holdouts that it brings come after its facts."""
    times, clock = split.graph.facts.times, split.graph.clock
    if times is None or clock is None or times.min() == times.max():
        options.refuse("step", because="the facts have no times that differ")
        return None
    if any(part.times is not None and (part.times < times.max()).any() for part in (split.valid, split.test)):
        options.refuse("step", because="some held-out facts are earlier than training facts, so they are no forecast")
        return None
    if options.step is None:
        return usual_step(times, clock)
    step = read_step(options.step, clock)
    if len(np.unique(step_numbers(times, step))) < 3:
        raise InputError(f"the facts fall into fewer than three steps of {step_text(step, clock)}: give a shorter step")
    return step
