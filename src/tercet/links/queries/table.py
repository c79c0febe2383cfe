"""Answers as the table that users get."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pyoxigraph import Literal

from tercet.graph.graph import Graph
from tercet.graph.rdf import XSD, prefixed
from tercet.io.terms import name_of, read_terms

Step = dict[str, Any]
_RESERVED = ("score", "known", "chain", "steps")
_READERS: dict[str, Callable[[str], Any]] = {
    f"{XSD}integer": int,
    f"{XSD}boolean": {"true": True, "false": False}.__getitem__,
    **{XSD + name: float for name in ("decimal", "double", "float")},
}


def column_names(selected: Sequence[str], others: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The column of each selected variable, and of each other one, which shows only beside a single `answer`."""

    def column(variable: str, reserved: Sequence[str]) -> str:
        return "?" * (variable in reserved or variable.endswith("_label")) + variable

    if len(selected) != 1:
        return {name: column(name, _RESERVED) for name in selected}, {}
    return {selected[0]: "answer"}, {
        name: column(name, ("answer", *_RESERVED)) for name in others if name not in selected
    }


def step(graph: Graph, fact: Sequence[int], known: bool, score: float, against: bool = False) -> Step:
    head, relation, tail = fact
    names = {"head": graph.entities[head], "relation": graph.relations[relation], "tail": graph.entities[tail]}
    return names | {"known": known, "score": score, "against": against}


def answer_frame(
    graph: Graph,
    first: Mapping[str, Sequence[Any]],
    scores: np.ndarray,
    further: Mapping[str, Sequence[Any]],
    steps: list[list[Step]],
) -> pd.DataFrame:
    """A cell is a name, a Literal or None."""
    cells = {**first, **further}
    named = [column for column, values in cells.items() if not _are_literals(values)]
    columns = {**dict.fromkeys(first), "score": scores, "known": scores == 1}
    columns |= {column: _column(values) for column, values in cells.items()}
    columns |= {"chain": [_text(graph, chain) for chain in steps], "steps": steps}
    if graph.labels:
        for column in named:
            labels = [graph.labels.get(cell, cell) if isinstance(cell, str) else cell for cell in cells[column]]
            columns[f"{column}_label"] = _column(labels)
    frame = pd.DataFrame(columns)
    frame.attrs |= {"names": named, "prefixes": graph.prefixes}
    return frame


def cells_of(texts: Sequence[str | None], names: Mapping[str, str]) -> list[Any]:
    """From terms as N-Triples writes them. `names` has the graph's own."""
    distinct = [text for text in dict.fromkeys(texts) if text is not None and text not in names]
    terms = (term if type(term) is Literal else name_of(term) for term in read_terms(distinct))
    cells: dict[str, Any] = dict(zip(distinct, terms, strict=True))
    return [None if text is None else names.get(text) or cells[text] for text in texts]


def _are_literals(cells: Sequence[Any]) -> bool:
    return set(map(type, cells)) - {type(None)} == {Literal}


def _column(cells: Sequence[Any]) -> Any:
    """Numbers or booleans if all are, and else text."""
    if _are_literals(cells):
        with suppress(KeyError, ValueError, OverflowError):
            values = [None if cell is None else _READERS[cell.datatype.value](cell.value) for cell in cells]
            kinds = set(map(type, values)) - {type(None)}
            if kinds in ({int}, {bool}):
                return pd.array(values, "Int64" if kinds == {int} else "boolean")
            if bool not in kinds:
                return np.array(values, np.float64)
    return [cell.value if type(cell) is Literal else cell for cell in cells]


def _text(graph: Graph, steps: list[Step]) -> str:
    prefixes = graph.prefixes

    def written(step: Step) -> str:
        names = (step[part] for part in ("head", "relation", "tail"))
        head, relation, tail = (graph.labels.get(name) or prefixed(name, prefixes) for name in names)
        mark = "known" if step["known"] else f"predicted {step['score']:.2g}"
        return f"{head} -[{relation}]-> {tail} ({mark})"

    support, objections = (", ".join(written(s) for s in steps if s["against"] == side) for side in (False, True))
    return f"{support}; unless {objections}" if objections else support
