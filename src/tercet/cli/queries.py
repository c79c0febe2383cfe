"""The query command."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

import tercet
from tercet.cli.rows import Printed
from tercet.links.queries.options import SearchOptions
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
    """Answer a SPARQL query: first with what the known facts prove, then with what the model predicts.

    Args:
        run: The folder that `tercet train` wrote.
        text: The query, such as 'SELECT ?x WHERE { <aspirin> <treats> ?y . ?y <causes> ?x }', or - for standard input.
        top: The most answers to list. Unset, the query's LIMIT, or else 10; for CONSTRUCT, all known triples too.
        only: List just the known answers, or just the predicted ones.
        device: cpu, cuda and so on. Unset, the best one present.
    """
    model = tercet.load(run, device, output.language)
    output.check(model)
    if text == "-":
        text = sys.stdin.buffer.read(_MOST_BYTES_READ).decode("utf-8-sig", "replace")
    frame = model.query(text, top, only=only, **asdict(search))
    known, listed = frame.attrs["known_answers"], int(frame["known"].sum())
    nested = output.json or output.format == "json" or (output.out and ".json" in output.out.suffixes)
    output.show(frame if nested else frame.drop(columns="steps"))
    for remark in frame.attrs["notes"]:
        note(remark)
    if known > listed and only != "predicted":
        note(f"{listed:,} of {known:,} known answers are listed; --top lists more, --only predicted skips them")
