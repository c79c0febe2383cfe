"""Users' names as a graph's ids, and ids as named rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import distinct_rows
from tercet.graph.graph import Graph
from tercet.graph.index import forwards, index_near
from tercet.graph.names import Names
from tercet.io.options import FileOptions

if TYPE_CHECKING:
    from tercet.io.facts.triples import Rows

PARTS = ("head", "relation", "tail")
BLANK = -1


class Lookup:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.entities = Names(graph.entities, graph.labels, "entity")
        self.relations = Names(graph.relations, graph.labels, "relation")
        self._by_part = self.entities, self.relations, self.entities

    def triple(self, *names: str | None) -> list[int]:
        """The ids of (head, relation, tail), with BLANK for None."""
        return [BLANK if name is None else kind.id(name) for kind, name in zip(self._by_part, names, strict=True)]

    def triples(self, source: Any, blanks: bool = False, **reading: Any) -> np.ndarray:
        """(n, 3) ids of every row of a file, DataFrame or list. An unknown name is refused with its line."""
        from tercet.io.facts.triples import read_rows
        from tercet.io.tables.table import is_path

        rows = read_rows(source, FileOptions(**reading), self.graph, blanks)
        ids, problems = self.resolve(rows, explained=1)
        for row, problem in problems.items():
            raise InputError(problem, source if is_path(source) else None, rows.lines[row])
        return ids

    def resolve(self, rows: "Rows", explained: int) -> tuple[np.ndarray, dict[int, str]]:
        """The rows' ids, and the problem with each row that has an unknown name. So many get the nearest spellings."""
        ids, problems = np.zeros((len(rows.lines), 3), np.int64), {}
        for row, names in enumerate(zip(rows.heads, rows.relations, rows.tails, strict=True)):
            for part, (kind, name) in enumerate(zip(self._by_part, names, strict=True)):
                if (found := BLANK if name is None else kind.find(name)) is not None:
                    ids[row, part] = found
                    continue
                problems[row] = f"unknown {kind.kind} {name!r}"
                try:
                    if len(problems) <= explained:
                        kind.id(name)
                except InputError as error:
                    problems[row] = error.cause
                break
        return ids, problems

    def false_triples(self, source: Any, valid: np.ndarray, encoding: str | None = None) -> np.ndarray:
        """Distinct triples that the user says are false. One that the graph holds true is refused."""
        graph, triples = self.graph, distinct_rows(self.triples(source, encoding=encoding))
        clashes = triples[index_near(graph, triples[:, 0], graph.triples, valid).contains(*forwards(triples).T)]
        if len(clashes):
            example = tuple(column[0] for column in self.columns(clashes[:1]).values())[:3]
            raise InputError(f"{len(clashes):,} of the false triples are facts of the graph, such as {example}")
        return triples

    def columns(self, triples: np.ndarray) -> dict[str, list[str]]:
        """head, relation and tail by name, then a label column for each kind that has labels."""
        parts = list(zip(PARTS, self._by_part, triples.T.tolist(), strict=True))
        named = {part: [kind.names[at] for at in ids] for part, kind, ids in parts}
        if not self.graph.labels:
            return named
        return named | {f"{part}_label": [kind.label(at) for at in ids] for part, kind, ids in parts}

    def allowed(self, parts: set[int], candidates: Iterable[str] | None, type: str | None) -> dict[int, np.ndarray]:
        """For each part (0, 1 or 2) that is limited, a mask of the ids that are both candidates and of the type."""
        lists = [] if candidates is None else [[candidates] if isinstance(candidates, str) else list(candidates)]
        if type is not None:
            if not self.graph.types:
                raise InputError("the graph has no types: train with --labels, or from RDF that has rdf:type")
            if 1 in parts:
                raise InputError("a type limits entities, and the question asks for a relation")
            types = Names(list(self.graph.types), self.graph.labels, "type")
            lists.append(self.graph.types[types.names[types.id(type)]])
        kinds = {part: self._by_part[part] for part in parts if lists}
        return {
            part: np.all([np.isin(np.arange(len(kind)), kind.ids(names)) for names in lists], axis=0)
            for part, kind in kinds.items()
        }
