"""Triples and questions that a user gives to a trained model: read as its own data was, and turned into ids."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import distinct_rows, occur_in
from tercet.graph.graph import Facts
from tercet.io.facts.triples import Rows, read_rows
from tercet.io.inspection import describe_reading
from tercet.io.options import FileOptions, is_path
from tercet.links.lookup import BLANK, Lookup
from tercet.progress import Progress

_EXPLAINED_PROBLEMS = 20


@dataclass(frozen=True)
class Given:
    rows: Rows
    ids: np.ndarray
    problems: dict[int, str]
    """Why each row that cannot be used cannot."""

    @property
    def usable(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.ids)), list(self.problems))

    def placed_problems(self) -> dict[int, str]:
        lines = self.rows.lines
        return {
            row: f"{f'line {lines[row]}' if lines[row] else f'row {row + 1}'}: {why}"
            for row, why in self.problems.items()
        }


def read_given(
    lookup: Lookup,
    source: Any,
    options: FileOptions,
    progress: Progress | None = None,
    keep: Literal["true", "false", "all"] = "all",
    *,
    questions: bool = False,
) -> Given:
    """`keep` chooses among rows that a column marks as true or false."""
    rows = read_rows(source, options, lookup.graph, blanks=questions, keep=keep)
    if progress is not None:
        progress.say(describe_reading(rows.reading))
    ids, problems = lookup.resolve(rows, _EXPLAINED_PROBLEMS)
    if questions:
        malformed = np.flatnonzero((ids == BLANK).sum(1) != 1).tolist()
        problems = dict.fromkeys(malformed, "give exactly two of head, relation and tail") | problems
    return Given(rows, ids, dict(sorted(problems.items())))


def read_whole(
    lookup: Lookup,
    source: Any,
    options: FileOptions,
    progress: Progress | None = None,
    keep: Literal["true", "false", "all"] = "all",
) -> Given:
    """An unknown name is refused with its line."""
    given = read_given(lookup, source, options, progress, keep)
    for row, problem in given.problems.items():
        raise InputError(problem, source if is_path(source) else None, given.rows.lines[row])
    return given


def read_facts(lookup: Lookup, source: Any, options: FileOptions, progress: Progress) -> Facts:
    """Distinct true facts, with their times if all have one."""
    given = read_whole(lookup, source, options, progress, "true")
    times = given.rows.times
    if times is not None and (lookup.graph.clock is None or np.isnan(times).any()):
        times = None
    return Facts(given.ids, times).distinct(lookup.graph.undirected)


def read_false(lookup: Lookup, source: Any, encoding: str | None, true: np.ndarray, progress: Progress) -> np.ndarray:
    """Distinct triples that the user says are false. One that is among the `true` is refused."""
    triples = distinct_rows(read_whole(lookup, source, FileOptions(encoding=encoding), progress, "false").ids)
    if len(clashes := triples[occur_in(triples, true)]):
        example = lookup.graph.named(clashes[:1])[0]
        raise InputError(f"{len(clashes):,} of the false triples are facts of the graph, such as {example}")
    return triples
