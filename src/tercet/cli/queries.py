"""The query command, and the part of evaluate that ranks queries."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

import tercet
from tercet.cli.output import print_json, print_table, print_text
from tercet.cli.rows import Printed
from tercet.errors import InputError
from tercet.links.queries.options import QuerySetOptions, SearchOptions
from tercet.messages import note

_MOST_BYTES_READ = 1 << 20


def query(
    run: Positional[Path],
    text: Positional[str],
    output: Printed,
    search: Annotated[SearchOptions, arg(name="")],
    top: int | None = None,
    only: Literal["known", "predicted"] | None = None,
    device: str | None = None,
) -> None:
    """Answer a multi-hop question: first with what the known facts prove, then with what the model predicts.

    Args:
        run: The folder that `tercet train` wrote.
        text: The query, such as 'SELECT ?x WHERE { <aspirin> <treats> ?y . ?y <causes> ?x }', or - for standard input.
        top: The most answers to list. Unset, the query's LIMIT, or else 10.
        only: List just the known answers, or just the predicted ones.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    model = tercet.load(run, device)
    output.check(model)
    if text == "-":
        text = sys.stdin.buffer.read(_MOST_BYTES_READ).decode("utf-8-sig", "replace")
    frame = model.query(text, top, only=only, **asdict(search))
    known, listed = frame.attrs["known_answers"], int(frame["known"].sum())
    nested = output.json or output.format == "json" or (output.out and ".json" in output.out.suffixes)
    output.show(frame if nested else frame.drop(columns="steps"))
    if known > listed and only != "predicted":
        note(f"{listed:,} of {known:,} known answers are listed; --top lists more, --only predicted skips them")


def evaluate_queries(
    model: "tercet.LinkPredictor", folders: Sequence[Path], split: str, last: bool, options: QuerySetOptions, json: bool
) -> None:
    if len(folders) > 1:
        raise InputError(f"--queries takes one folder, or none to generate queries, got {len(folders)}")
    result = model.evaluate_queries(*folders, split=split, last=last, progress=sys.stderr.isatty(), **asdict(options))
    if json:
        print_json(result)
        return
    title = f"{result['queries']:,} {split} queries, {result['method']} method, beam {result['beam']:,}"
    _print_shapes(result, title)
    for part, title in (("embedding", "\nEmbedding alone"), ("last_iterate", "\nLast iterate")):
        if part in result:
            _print_shapes(result[part], title)
    if absent := result["shapes_without_queries"]:
        print_text(f"no query with a hard answer was found of shape {' '.join(absent)}")
    if split == "valid" and model.run.blend is not None:
        print_text("the blend was fitted on validation facts, so these figures are optimistic")


def _print_shapes(result: Mapping[str, Any], title: str) -> None:
    means = [{"shape": f"mean, {family}", **result[family]} for family in ("positive", "negation") if family in result]
    print_table([*result["by_shape"], *means], title)
