"""A dated graph as a run of steps: how long a step is, what recurs, and what was known before a time."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import sample_rows
from tercet.graph.graph import Clock, Facts, Forecast, Graph

_DAY = 86_400
_UNITS = {"w": 7 * _DAY, "d": _DAY, "h": 3600, "min": 60, "s": 1}
_UNIT_WORDS = {"week": "w", "day": "d", "hour": "h", "minute": "min", "second": "s"}
_USUAL_SPANS = (1, 60, 3600, _DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY)
_MOST_STEPS, _MOST_SHORT_STEPS, _FEWEST_STEPS = 2000, 500, 30  # short ones are under a day
_FIRST_MONDAY = 4 * _DAY
_REPEATING_SHARE, _ENOUGH_EVENTS = 0.02, 20


def read_step(text: str, clock: Clock) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) *([a-z]*)", text.strip().lower())
    if match and float(match[1]) > 0:
        unit = _UNIT_WORDS.get(match[2].removesuffix("s"), match[2])
        if (clock == "step" and not unit) or (clock == "date" and unit in _UNITS):
            return float(match[1]) * _UNITS.get(unit, 1)
    wanted = "a number, as the times are" if clock == "step" else "a span such as 30min, 6h, 1d or 2w"
    raise InputError(f"step must be {wanted}, got {text!r}")


def step_text(step: float, clock: Clock | None) -> str:
    if clock != "date":
        return f"{step:g}"
    unit = next((unit for unit, seconds in _UNITS.items() if step % seconds == 0), "s")
    return f"{step / _UNITS[unit]:g}{unit}"


def usual_step(times: np.ndarray, clock: Clock) -> float:
    """The shortest round span that is no finer than the times are, and does not cut them into too many steps."""
    moments = np.unique(times)
    resolution, whole = np.quantile(np.diff(moments), 0.1), moments[-1] - moments[0]
    spans = _USUAL_SPANS if clock == "date" else np.outer(10.0 ** np.arange(-6, 16), [1, 2, 5]).ravel().tolist()
    for span in spans:
        most = _MOST_SHORT_STEPS if clock == "date" and span < _DAY else _MOST_STEPS
        if span >= 0.9 * resolution and whole / span <= min(most, max(_FEWEST_STEPS, 2 * len(times))):
            return float(span)
    return float(spans[-1])


def step_numbers(times: np.ndarray, step: float) -> np.ndarray:
    """Days start at midnight UTC, and weeks on Monday."""
    start = _FIRST_MONDAY if step % _UNITS["w"] == 0 else 0
    return np.floor((times - start) / step + 1e-9)


def forecast_of(graph: Graph, step: float, fitted_until: float) -> Forecast:
    """A relation recurs if some of its facts happen in several steps. One with few facts goes by the whole graph."""
    assert graph.facts.times is not None
    events = Facts(graph.facts.triples, step_numbers(graph.facts.times, step)).distinct(graph.undirected)
    firsts = Facts(events.triples).distinct(graph.undirected)
    counts, distinct = (np.bincount(each.triples[:, 1], minlength=len(graph.relations)) for each in (events, firsts))
    repeats = counts - distinct
    graph_recurs = repeats.sum() >= _REPEATING_SHARE * counts.sum()
    recurs = (repeats > _REPEATING_SHARE * counts) | ((counts < _ENOUGH_EVENTS) & graph_recurs)
    return Forecast(step, tuple(np.flatnonzero(~recurs).tolist()), fitted_until)


def before(graph: Graph, time: float) -> Graph:
    """With just the rows that are earlier."""
    facts, light = (rows if rows.times is None else rows[rows.times < time] for rows in (graph.facts, graph.light))
    return replace(graph, facts=facts, light=light)


def step_by_step(graph: Graph, asked: Facts, most: int, *, quiet_too: bool = False) -> Iterator[tuple[Graph, Facts]]:
    """Up to so many of the steps that the `asked` facts span: the graph as it stood, and the step's distinct triples.

    The graph must hold all that is to count as history, the asked facts too.
    """
    assert graph.forecast is not None
    assert asked.times is not None
    numbers = step_numbers(asked.times, graph.forecast.step)
    busy = steps = np.unique(numbers)
    if quiet_too:
        count = int(busy[-1] - busy[0]) + 1
        steps = busy[0] + np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    for number in sample_rows(steps, most, 0):
        earlier = before(graph, asked.times[numbers >= number].min())
        if len(earlier.facts):
            yield earlier, Facts(asked.triples[numbers == number]).distinct(graph.undirected)
