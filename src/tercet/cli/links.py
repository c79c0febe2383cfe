"""The commands that ask a link predictor about facts: predict, discover, score, explain and doubts."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, arg

import tercet
from tercet.cli.output import print_text, show_frame
from tercet.cli.rows import Printed
from tercet.errors import InputError
from tercet.io.options import FileOptions, TableOptions
from tercet.messages import note

if TYPE_CHECKING:
    import pandas as pd

_PROBLEMS_SHOWN = 20

Reading = Annotated[FileOptions, arg(name="")]


def predict(
    run: Positional[Path],
    reading: Annotated[TableOptions, arg(name="")],
    output: Printed,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    top: int = 10,
    questions: Path | None = None,
    include_known: bool = False,
    candidates: tuple[str, ...] | None = None,
    candidates_file: Path | None = None,
    type: str | None = None,
    seen_in_role: bool = False,
    at: str | None = None,
    device: str | None = None,
) -> None:
    """Complete a fact of which two parts are given.

    Args:
        run: The folder that `tercet train` wrote.
        head: The head's name or label.
        relation: The relation's name or label.
        tail: The tail's name or label.
        top: Answers for each question.
        questions: A file with one question a row, the missing part empty or `?`.
        include_known: Also list facts that the model knows.
        candidates: Choose among these names only.
        candidates_file: Choose among the names in this file, one a line.
        type: Choose among entities of this type.
        seen_in_role: Choose among those that already occur in this role of the relation.
        at: Forecast the step from this time on, by earlier facts only. Unset, the step after the last fact.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    model = tercet.load(run, device, output.language)
    output.check(model, questions, candidates_file)
    options = asdict(reading)
    if questions is None and candidates_file is not None:
        del options["encoding"]  # it has a use, though not for the model
    limits: dict[str, Any] = {"type": type, "seen_in_role": seen_in_role, "include_known": include_known}
    limits["candidates"] = _candidates(candidates, candidates_file, reading.encoding)
    frame = model.predict(head, relation, tail, top=top, questions=questions, at=at, progress=True, **limits, **options)
    _note_problems(frame, questions, "answered")
    output.show(frame)


def discover(
    run: Positional[Path],
    output: Printed,
    relation: str | None = None,
    top: int = 100,
    candidates: tuple[str, ...] | None = None,
    candidates_file: Path | None = None,
    type: str | None = None,
    head_type: str | None = None,
    seen_in_role: bool = False,
    at: str | None = None,
    device: str | None = None,
) -> None:
    """List the likeliest missing facts of the whole graph, each with its probability and reason.

    Args:
        run: The folder that `tercet train` wrote.
        relation: Only facts of this relation.
        top: The number of facts to list.
        candidates: Choose the tails among these names only.
        candidates_file: Choose the tails among the names in this file, one a line.
        type: Choose the tails among entities of this type.
        head_type: Choose the heads among entities of this type.
        seen_in_role: Choose among entities that already occur in their role of the relation.
        at: Forecast the step from this time on, by earlier facts only. Unset, the step after the last fact.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    model = tercet.load(run, device, output.language)
    output.check(model, candidates_file)
    limits: dict[str, Any] = {"type": type, "head_type": head_type, "seen_in_role": seen_in_role}
    limits["candidates"] = _candidates(candidates, candidates_file, None)
    output.show(model.discover(relation, top, at=at, progress=True, **limits))


def score(
    run: Positional[Path],
    file: Positional[Path],
    reading: Reading,
    output: Printed,
    false_facts: Path | None = None,
    device: str | None = None,
) -> None:
    """Give the score and probability of each triple in a file.

    Args:
        run: The folder that `tercet train` wrote.
        file: The triples to score.
        false_facts: Triples verified to be false, against which to calibrate the probabilities.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    model = tercet.load(run, device, output.language)
    output.check(model, file, false_facts)
    if false_facts is not None:
        model = model.calibrated(false_facts, reading.encoding, progress=True)
    frame = model.score(file, progress=True, **asdict(reading))
    _note_problems(frame, file, "scored")
    output.show(frame)


def explain(
    run: Positional[Path],
    head: Positional[str],
    relation: Positional[str],
    tail: Positional[str],
    top: int = 10,
    at: str | None = None,
    json: bool = False,
) -> None:
    """Show the reasons for a triple, such as the chains of known facts that support it.

    Args:
        run: The folder that `tercet train` wrote.
        head: The head's name or label.
        relation: The relation's name or label.
        tail: The tail's name or label.
        top: The most reasons to show.
        at: By the facts before this time only.
        json: Print one JSON list.
    """
    chains = tercet.load(run, "cpu").as_of(at).explain(head, relation, tail, top)
    if json:
        show_frame(chains, "json")
    elif len(chains):
        show_frame(chains[["confidence", "support", "chain"]])
    if not len(chains):
        (note if json else print_text)("no chain of known facts supports this triple under the run's rules")


def doubts(run: Positional[Path], output: Printed, top: int = 20, folds: int = 5, device: str | None = None) -> None:
    """List the known facts that are most likely to be errors. Each is judged by a model trained without it.

    Args:
        run: The folder that `tercet train` wrote.
        top: The number of facts to list.
        folds: The number of models to train, each without its share of the facts.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    model = tercet.load(run, device, output.language)
    output.check(model)
    output.show(model.doubts(top, folds, progress=True))


def _candidates(names: tuple[str, ...] | None, file: Path | None, encoding: str | None) -> tuple[str, ...] | None:
    if file is None:
        return names
    from tercet.io.tables.streams import read_lines

    return (*(names or ()), *read_lines(file, encoding))


def _note_problems(frame: pd.DataFrame, file: Path | None, verb: str) -> None:
    if "problem" not in frame:
        return
    unusable = frame["score"].isna()
    problems = frame["problem"][unusable].tolist()
    if unusable.all():
        raise InputError(f"no row can be {verb}; {problems[0]}", file)
    for problem in problems[:_PROBLEMS_SHOWN]:
        note(f"{file}, {problem}")
    if problems:
        note(f"rows that were not {verb}: {len(problems):,}; the column `problem` says why")
    for problem in frame["problem"][~unusable].dropna().unique()[:_PROBLEMS_SHOWN]:
        note(problem)
