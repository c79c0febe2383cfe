"""Display labels and types from a table of ids."""

from collections.abc import Container
from typing import Any

from tercet.io.facts.rdf import Descriptions
from tercet.io.facts.roles import header_word
from tercet.io.tables.table import read_table

_WORDS = (
    ("id", "entity", "entityid", "node", "nodeid", "identifier", "iri", "uri", "key", "code", "relation", "name"),
    ("label", "name", "title", "displayname", "entityname", "nodename"),
    ("type", "kind", "class", "category", "entitytype", "nodetype"),
)


def read_labels(source: Any, encoding: str | None, names: Container[str]) -> tuple[Descriptions, dict[str, Any]]:
    """What the table says about `names`, and an account of its rows. An id may have a row for each of its types."""
    table = read_table(source, encoding=encoding, header=lambda cells: _positions(cells) is not None, min_columns=2)
    width = len(table.columns)
    positions = _positions(table.header) if table.header else [0, 1, 2 if width == 3 else None]
    if positions is None or (table.header is None and width not in (2, 3)):
        raise table.error("a table of labels needs the header id, label, type (one of the last two may be absent)")
    ids, labels, types = ([None] * len(table) if at is None else table.text(at).to_pylist() for at in positions)
    described, members, unknown = Descriptions(), dict[str, dict[str, None]](), 0
    for row, (name, label, kind) in enumerate(zip(ids, labels, types, strict=True)):
        if name is None:
            raise table.error("the id cell is empty", row)
        if name not in names:
            unknown += 1
            continue
        if label is not None and described.labels.setdefault(name, label) != label:
            raise table.error(f"{name!r} has two labels, {described.labels[name]!r} and {label!r}", row)
        if kind is not None:
            members.setdefault(kind, {})[name] = None
    if unknown == len(table):
        raise table.error("none of the ids is an entity or relation of the graph")
    described.types = {kind: list(found) for kind, found in members.items()}
    return described, {"path": str(table.path), "rows": len(table), "unknown_ids": unknown}


def _positions(cells: list[str]) -> list[int | None] | None:
    """Those of id, label and type, or None if the cells are not such a header."""
    words, positions = list(map(header_word, cells)), list[int | None]()
    for known in _WORDS:
        found = (words.index(word) for word in known if word in words)
        positions.append(next((at for at in found if at not in positions), None))
    return None if positions[0] is None or positions[1:] == [None, None] else positions
