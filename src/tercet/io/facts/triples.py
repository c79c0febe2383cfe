"""Facts from a file, a DataFrame or a list, as names and ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.graph.arrays import distinct_rows
from tercet.graph.graph import Graph
from tercet.io.facts import rdf
from tercet.io.facts.roles import ROLES, doubt_first_row, find_columns, is_fact, is_header
from tercet.io.options import Columns, FileOptions, three_columns
from tercet.io.tables.frames import python_column
from tercet.io.tables.layout import NoRows
from tercet.io.tables.table import Table, is_frame, is_path, read_table

_ROWS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Triples:
    """Distinct facts in the order of the source. Iterating gives (head, relation, tail) names."""

    entities: list[str]
    """Sorted, as are the relations, so that ids do not depend on the order of rows."""
    relations: list[str]
    ids: np.ndarray
    """int32 (n, 3)."""
    reading: dict[str, Any]
    """JSON values: path, format, header, columns, unused_columns, rows, triples, duplicates, skipped and notes."""
    labels: dict[str, str] = field(default_factory=dict)
    types: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[tuple[str, str, str]]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            for head, relation, tail in self.ids[start : start + _ROWS_AT_ONCE].tolist():
                yield self.entities[head], self.relations[relation], self.entities[tail]

    def __repr__(self) -> str:
        return f"<{len(self):,} triples of {len(self.entities):,} entities and {len(self.relations):,} relations>"

    @property
    def duplicates(self) -> int:
        return self.reading["duplicates"]

    @property
    def skipped_literals(self) -> int:
        return self.reading["skipped"].get(rdf.LITERAL, 0)


class Rows(NamedTuple):
    """Every row of a source in its order, repeats included."""

    heads: list[Any]
    relations: list[Any]
    tails: list[Any]
    lines: list[int | None]
    """None where the source has no lines to give: RDF, Parquet, a DataFrame or a list."""


def read_triples(source: Any, columns: Columns = None, encoding: str | None = None) -> Triples:
    """The distinct facts of a path, a DataFrame or an iterable of (head, relation, tail).

    columns: the head, relation and tail columns, as header names or positions from 0.
    encoding: that of a text file which is not UTF-8.
    """
    return read_part(source, columns, encoding, main=True)


def read_part(source: Any, columns: Columns, encoding: str | None, *, main: bool) -> Triples:
    """As `read_triples`. Only a `main` file is large enough to show whether its first row is out of place."""
    table, positions, described = _read_source(source, columns, encoding)
    texts = _names(table, positions, blanks=False)
    notes = table.notes + (doubt_first_row(table, positions, refuse=columns is None) if main else [])
    titles = [name or str(at) for at, name in enumerate(table.header or [""] * len(table.columns))]
    reading: dict[str, Any] = {
        "path": None if table.path is None else str(table.path),
        "format": table.format,
        "header": table.header is not None,
        "columns": [titles[at] for at in positions],
        "unused_columns": [title for at, title in enumerate(titles) if at not in positions],
        "rows": len(table),
        "skipped": table.skipped,
        "notes": notes,
    }
    ids = np.empty((len(table), 3), dtype=np.int32)
    del table
    relations = _number(texts.pop(1).chunks, [ids[:, 1]])
    entities = _number(texts.pop(0).chunks + texts.pop().chunks, [ids[:, 0], ids[:, 2]])
    pa.default_memory_pool().release_unused()
    ids = distinct_rows(ids)
    reading |= {"triples": len(ids), "duplicates": reading["rows"] - len(ids)}
    return Triples(entities.to_pylist(), relations.to_pylist(), ids, reading, described.labels, described.types)


def read_rows(source: Any, options: FileOptions | None = None, like: Graph | None = None, blanks: bool = False) -> Rows:
    """Every row, for files to score or to answer. With `blanks`, a cell that is empty or `?` gives None."""
    options = options or FileOptions()
    table, positions, _ = _read_source(source, options.columns, options.encoding, pad=blanks)
    heads, relations, tails = (column.to_pylist() for column in _names(table, positions, blanks))
    return Rows(heads, relations, tails, [None] * len(table) if table.lines is None else table.lines.tolist())


def _read_source(
    source: Any, columns: Columns, encoding: str | None, pad: bool = False
) -> tuple[Table, list[int], rdf.Descriptions]:
    chosen, described = three_columns(columns), rdf.Descriptions()
    if is_path(source) and rdf.is_rdf(Path(source)):
        (table, described), chosen = rdf.read_rdf(Path(source).expanduser(), encoding), None
    elif is_path(source) or is_frame(source):
        header = partial(is_header, chosen=chosen)
        table = read_table(source, encoding=encoding, header=header, min_columns=3, pad=pad, is_data=is_fact)
    else:
        table = _list_table(source, chosen)
    if not len(table):
        cause = "no triples below the header" if table.header and table.lines is not None else "no triples"
        if literals := table.skipped.get(rdf.LITERAL):
            cause += f": all {literals:,} statements have a literal as their object"
        raise NoRows(cause, table.path)
    return table, find_columns(table, chosen), described


def _list_table(source: Any, chosen: Sequence[str | int] | None) -> Table:
    if not isinstance(source, Iterable) or isinstance(source, bytes | Mapping):
        raise InputError(f"triples must be a path, a DataFrame or a list of triples, got a {type(source).__name__}")
    rows = source.tolist() if hasattr(source, "tolist") else list(source)
    width = len(rows[0]) if chosen and rows and hasattr(rows[0], "__len__") else 3
    for number, row in enumerate(rows, 1):
        if isinstance(row, str | bytes | Mapping | Set) or not hasattr(row, "__len__") or len(row) != width:
            raise InputError(f"row {number}: a triple is (head, relation, tail), got {row!r:.200}")
    if isinstance(source, Set):
        rows.sort(key=repr)  # a set's order changes from one process to the next
    columns = [python_column(column, str(at)) for at, column in enumerate(zip(*rows, strict=True))]
    return Table(columns, format="list")


def _names(table: Table, positions: list[int], blanks: bool) -> list[pa.ChunkedArray]:
    texts = [table.text(at) for at in positions]
    if blanks:
        return [pc.if_else(pc.equal(column, "?"), None, column) for column in texts]
    gaps = [(int(table.blank(at).argmax()), role) for role, at in enumerate(positions) if texts[role].null_count]
    if gaps:
        row, role = min(gaps)
        raise table.error(f"the {ROLES[role]} cell is empty", row)
    return texts


def _number(chunks: list[pa.Array], targets: list[np.ndarray]) -> pa.Array:
    """The sorted distinct names. Each cell's position among them goes into `targets`, one after the other."""
    encoded = pc.dictionary_encode(pa.chunked_array(chunks, pa.string()))
    chunks.clear()
    names = encoded.chunks[-1].dictionary
    order = pc.sort_indices(names).to_numpy()
    ranks = np.empty(len(names), dtype=np.int32)
    ranks[order] = np.arange(len(names))
    codes = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
    for at, target in enumerate(targets):
        target[:] = ranks[codes.slice(at * len(target), len(target)).to_numpy()]
    return names.take(order)
