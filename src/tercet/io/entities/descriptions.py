"""Tables that describe entities, and the labels, types and attributes that they give a graph."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.graph.attributes import Attribute
from tercet.graph.graph import Graph
from tercet.io import headers
from tercet.io.entities.columns import positions_among, read_attribute
from tercet.io.tables.table import Table


@dataclass(frozen=True, eq=False)
class Description:
    """A table with a row for each entity, or several, and the positions of its columns."""

    table: Table
    id: int = 0
    label: int | None = None
    type: int | None = None
    attributes: list[int] = field(default_factory=list)
    kind: str | None = None
    """Of all its entities, if their ids do not say."""

    @staticmethod
    def by_header(table: Table, id: int, ignored: Collection[int] = ()) -> Description:
        header = table.header or []
        types = headers.named(header, headers.ENTITY_TYPE, {id, *ignored})
        labels = headers.named(header, headers.ENTITY_LABEL, {id, *ignored})
        # What graph databases call a label, as in `~label` and `:LABEL`, is a type.
        reserved = [
            at for at in labels if headers.title(header[at]).reserved and headers.title(header[at]).word == "label"
        ]
        label = next((at for at in labels if at not in reserved), None)
        type = next(iter(reserved + types), None)
        further = [at for at, name in enumerate(header) if at not in {id, label, type, *ignored} and is_named(name)]
        return Description(table, id, label, type, further)


def is_named(title: str) -> bool:
    return bool(title) and not re.fullmatch(r"Unnamed: \d+", title)


class Describer:
    """Gathers what descriptions say about the names of one graph. The first label of a name stays."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = graph.entities + graph.relations
        self._known = pa.array(self._names, pa.string())
        self._labels: dict[str, str] = {}
        self._members: dict[str, dict[str, None]] = {}
        self._spellings: dict[str, str] = {}  # of types, however their accents are stored
        self._attributes: dict[str, list[tuple[Table, np.ndarray]]] = {}
        self._notes: list[str] = []

    def positions(self, description: Description) -> np.ndarray:
        """For each row, the position of its id among the entities and then the relations, or −1."""
        table, kinds = description.table, self._graph.kinds
        ids = table.text(description.id)
        found = positions_among(ids, self._known)
        if kinds is None or (found >= 0).all():
            return found
        by_kind = np.stack(
            [positions_among(pc.binary_join_element_wise(kind, ids, ":"), self._known) for kind in kinds.names]
        )
        if description.kind in kinds.names:
            return np.where(found >= 0, found, by_kind[kinds.names.index(description.kind)])
        if description.type is not None:
            folded = pa.array([kind.lower() for kind in kinds.names])
            stated = pc.index_in(pc.utf8_lower(table.text(description.type)), folded).fill_null(-1).to_numpy()
            by_kind[(stated >= 0) & (stated != np.arange(len(by_kind))[:, None])] = -1
        if (unclear := (found < 0) & ((by_kind >= 0).sum(0) > 1)).any():
            row = int(unclear.argmax())
            first, second = (self._names[at] for at in by_kind[:, row][by_kind[:, row] >= 0][:2])
            column = f"{first.partition(':')[0]}_id"
            fixes = f"write it in full, or name the id column after its kind, as in {column}"
            raise table.error(f"the id {ids[row].as_py()!r} may be {first} or {second}: {fixes}", row)
        return np.where(found >= 0, found, by_kind.max(0))

    def add(self, description: Description, positions: np.ndarray | None = None) -> None:
        positions = self.positions(description) if positions is None else positions
        table = description.table
        if description.label is not None:
            for name, label in self._pairs(positions, table.text(description.label)):
                self._labels.setdefault(name, label)
        is_entity = (positions >= 0) & (positions < len(self._graph.entities))
        table, entities = table.only(is_entity), positions[is_entity].astype(np.int32)
        if description.type is not None:
            is_listed = headers.title(table.title(description.type)).reserved  # ":Person:Actor" or "Person;Actor"
            for name, types in self._pairs(entities, table.text(description.type)):
                for type in filter(None, re.split("[:;]", types) if is_listed else [types]):
                    spelling = self._spellings.setdefault(normalize("NFC", type), type)
                    self._members.setdefault(spelling, {})[name] = None
        for at in description.attributes:
            column = replace(table, columns=[table.columns[at]], header=[table.title(at)])
            self._attributes.setdefault(headers.without_data_type(table.title(at)), []).append((column, entities))

    def _pairs(self, positions: np.ndarray, texts: pa.ChunkedArray) -> Iterable[tuple[str, str]]:
        rows = zip(positions.tolist(), texts.to_pylist(), strict=True)
        return ((self._names[at], text) for at, text in rows if at >= 0 and text is not None)

    def graph(self) -> Graph:
        attributes = {name: found for name in self._attributes if (found := self._attribute(name)) is not None}
        reading = self._graph.reading | {"notes": self._graph.reading.get("notes", []) + self._notes}
        types = {type: list(names) for type, names in self._members.items()}
        return replace(self._graph, labels=self._labels, types=types, attributes=attributes, reading=reading)

    def _attribute(self, name: str) -> Attribute | None:
        tables, entities = zip(*self._attributes[name], strict=True)
        table = tables[0]
        if len(tables) > 1:
            chunks = [chunk for part in tables for chunk in part.text(0).chunks]
            table = Table([pa.chunked_array(chunks, pa.string())], [name], format=table.format)
        return read_attribute(table, 0, np.concatenate(entities), self._notes)
