"""Rows to look up in a graph: triples to score, questions to answer and triples known to be false."""

from typing import Any, NamedTuple

import numpy as np

from tercet.graph.graph import Graph
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.statements import Keep, Purpose, read_statements
from tercet.io.options import FileOptions


class Rows(NamedTuple):
    """Every row of a source in its order, repeats included."""

    heads: list[Any]
    relations: list[Any]
    tails: list[Any]
    lines: list[int | None]
    """None where the source has no lines to give: RDF, Parquet, a DataFrame or a list."""
    times: np.ndarray | None
    """On the graph's clock, with NaN for a blank one."""
    reading: dict[str, Any]
    """The account of the source, for `describe_reading`."""


def read_rows(
    source: Any,
    options: FileOptions | None = None,
    like: Graph | None = None,
    blanks: bool = False,
    keep: Keep = "true",
) -> Rows:
    """Read as the data of the graph `like` was, or as plain triples.

    blanks: a cell that is empty or `?` gives None.
    keep: which rows to give, if a column marks them as true or false.
    """
    purpose = Purpose(learned=False, blanks=blanks, keep=keep)
    read = read_statements(source, options or FileOptions(), Precedent(like) if like else None, purpose)
    lines = [None] * len(read.heads) if read.lines is None else read.lines.tolist()
    relations = read.relations.dictionary_decode().to_pylist()
    return Rows(read.heads.to_pylist(), relations, read.tails.to_pylist(), lines, read.times, read.account)
