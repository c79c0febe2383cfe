"""The commands that use a link predictor: evaluate, predict, score, explain and doubts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, arg

import tercet
from tercet.cli.output import Format, print_json, print_table, print_text, show_frame
from tercet.errors import InputError
from tercet.io.options import FileOptions, TableOptions
from tercet.links.queries.options import QuerySetOptions
from tercet.messages import note

if TYPE_CHECKING:
    import pandas as pd

_METRICS = ("mrr", "hits@1", "hits@3", "hits@10")
_PROBLEMS_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class Output:
    format: Format = "table"
    """How to print the rows."""
    json: bool = False
    """Short for --format json."""
    out: Path | None = None
    """Write the rows to this file: .csv, .tsv, .json, .parquet or .nt."""

    def check(self, *inputs: Path | None) -> None:
        """Refuse a bad file name, or that of an input, before any work."""
        from tercet.io.writing.results import frame_format, refuse_input_as_output

        if self.out is not None and self.format == "table" and not self.json:
            frame_format(self.out)
        refuse_input_as_output(self.out, *inputs)

    def show(self, frame: "pd.DataFrame") -> None:
        format = "json" if self.json else self.format
        if format == "table" and self.out is None:  # people read labels; programs get names and labels
            labelled = [column for column in frame if f"{column}_label" in frame]
            frame = frame.assign(**{column: frame[f"{column}_label"].fillna(frame[column]) for column in labelled})
            frame = frame.drop(columns=[f"{column}_label" for column in labelled])
        show_frame(frame, format, self.out)


Printed = Annotated[Output, arg(name="")]
Reading = Annotated[FileOptions, arg(name="")]


def print_metrics(rows: Mapping[str, Mapping[str, Any]], title: str) -> None:
    print_table([{"": name} | {metric: row[metric] for metric in _METRICS} for name, row in rows.items()], title)


def evaluate(
    run: Positional[Path],
    reading: Reading,
    query_set: Annotated[QuerySetOptions, arg(name="")],
    split: Literal["train", "valid", "test"] = "test",
    triples: Path | None = None,
    queries: tuple[Path, ...] | None = None,
    by_relation: bool = False,
    last: bool = False,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Rank held-out facts: filtered MRR and Hits, in both directions.

    Args:
        run: The folder that `tercet train` wrote.
        split: The facts to rank.
        triples: A file of facts to rank in place of a split.
        queries: Rank multi-hop queries: generated from the split, or read from this folder in BetaE's format.
        by_relation: Also print each relation's metrics. JSON always has them.
        last: Also rank with the last iterate, for comparison with the ensemble.
        device: cpu, cuda and so on. Unset, the best one present.
        json: Print one JSON object.
    """
    if queries is not None and (triples is not None or by_relation):
        raise InputError("--triples and --by-relation apply to single facts, not to --queries")
    if queries is None and query_set != QuerySetOptions():
        raise InputError("--method, --beam, --shapes, --per-shape and --seed apply only to --queries")
    if queries is not None:
        from tercet.cli.queries import evaluate_queries

        evaluate_queries(tercet.load(run, device), queries, split, last, query_set, json)
        return
    from tercet.devices import choose_device
    from tercet.links.shards import join_job

    with join_job(choose_device(device)) as shards:
        model = tercet.load(run, device)
        result = model.evaluate(split, triples, last, shards=shards, **asdict(reading))
    if not shards.leads:
        return
    if json:
        print_json(result)
        return
    rows = {"delivered": result, "embedding alone": result["embedding"]}
    rows |= {"its last iterate": result["last_iterate"]} if last else {}
    print_metrics(rows, f"{result['triples']:,} {result['split'] or 'given'} facts")
    if by_relation:
        print_table(result["by_relation"], "\nBy relation")
    if unseen := result["triples_with_unseen_entities"]:
        print_text(f"{unseen:,} of the facts name an entity that never occurs in training; they are counted")
    if result["triples_in_train"] and result["split"] != "train":
        print_text(f"{result['triples_in_train']:,} of the facts also occur in training")
    if result["split"] == "valid" and model.run.blend is not None:
        print_text("the blend was fitted on validation facts, so the delivered figures are optimistic")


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
        include_known: Also list facts that the model was trained on.
        candidates: Choose among these names only.
        candidates_file: Choose among the names in this file, one a line.
        type: Choose among entities of this type.
        seen_in_role: Choose among those that already occur in this role of the relation.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    output.check(questions, candidates_file)
    if candidates_file is not None:
        from tercet.io.tables.streams import read_lines

        candidates = (*(candidates or ()), *read_lines(candidates_file, reading.encoding))
    limits: dict[str, Any] = {"candidates": candidates, "type": type, "seen_in_role": seen_in_role}
    model = tercet.load(run, device)
    frame = model.predict(
        head, relation, tail, top=top, questions=questions, include_known=include_known, **limits, **asdict(reading)
    )
    _note_if_uncalibrated(model)
    output.show(frame)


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
        false_facts: Triples verified to be false, to calibrate against in place of corrupted facts.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    output.check(file, false_facts)
    model = tercet.load(run, device)
    if false_facts is not None:
        model = model.calibrated(false_facts, reading.encoding)
    frame = model.score(file, **asdict(reading))
    problems = frame["problem"].dropna().tolist() if "problem" in frame else []
    if len(problems) == len(frame):
        raise InputError(f"no row can be scored; {problems[0]}", file)
    for problem in problems[:_PROBLEMS_SHOWN]:
        note(f"{file}, {problem}")
    if problems:
        note(f"{len(problems):,} of {len(frame):,} rows were not scored; the column `problem` says why")
    _note_if_uncalibrated(model)
    output.show(frame)


def explain(
    run: Positional[Path],
    head: Positional[str],
    relation: Positional[str],
    tail: Positional[str],
    top: int = 10,
    json: bool = False,
) -> None:
    """Show the chains of known facts that support a triple.

    Args:
        run: The folder that `tercet train` wrote.
        head: The head's name or label.
        relation: The relation's name or label.
        tail: The tail's name or label.
        top: The most chains to show.
        json: Print one JSON list.
    """
    chains = tercet.load(run, "cpu").explain(head, relation, tail, top)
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
    output.check()
    output.show(tercet.load(run, device).doubts(top, folds, progress=True))


def _note_if_uncalibrated(model: "tercet.LinkPredictor") -> None:
    if model.run.calibration is None:
        note("the graph is too small to calibrate, so there are no probabilities")
