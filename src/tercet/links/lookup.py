"""Users' names as a graph's ids, and ids as named rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tercet.errors import InputError
from tercet.graph.graph import Graph
from tercet.graph.index import directed_id
from tercet.graph.names import Names
from tercet.graph.roles import Roles

if TYPE_CHECKING:
    from tercet.io.facts.triples import Rows

PARTS = ("head", "relation", "tail")
HEAD, RELATION, TAIL = range(3)
BLANK = -1


class Lookup:
    def __init__(self, graph: Graph, roles: Roles | None = None) -> None:
        self.graph, self._roles = graph, roles
        self.entities = Names.within(graph, graph.entities, "entity")
        self.relations = Names.within(graph, graph.relations, "relation")
        self._by_part = self.entities, self.relations, self.entities

    def triple(self, head: str | None, relation: str | None, tail: str | None) -> list[int]:
        """The ids, with BLANK for None."""
        asked = BLANK if relation is None else self.relations.id(relation)
        ends = [
            BLANK if name is None else self.entity(name, part, asked) for name, part in ((head, HEAD), (tail, TAIL))
        ]
        return [ends[0], asked, ends[1]]

    def entity(self, name: str, part: int, relation: int = BLANK) -> int:
        """Where that end of the relation takes one kind, `50` will do for `user:50`."""
        return self.entities.id(self._with_kind(name, part, relation))

    def resolve(self, rows: Rows, explained: int) -> tuple[np.ndarray, dict[int, str]]:
        """The rows' ids, and the problem with each row that has an unknown name. So many get the nearest spellings."""
        ids, problems = np.full((len(rows.lines), 3), BLANK, np.int64), dict[int, str]()
        for row, names in enumerate(zip(rows.heads, rows.relations, rows.tails, strict=True)):
            for part in (RELATION, HEAD, TAIL):
                if (name := names[part]) is None:
                    continue
                if part != RELATION:
                    name = self._with_kind(name, part, int(ids[row, RELATION]))
                if (found := self._by_part[part].find(name)) is None:
                    problems[row] = self._problem(part, name, len(problems) < explained)
                    break
                ids[row, part] = found
        return ids, problems

    def columns(self, triples: np.ndarray) -> dict[str, list[str]]:
        """head, relation and tail by name."""
        parts = zip(PARTS, self._by_part, triples.T.tolist(), strict=True)
        return {part: [names.names[at] for at in ids] for part, names, ids in parts}

    def label_columns(self, triples: np.ndarray) -> dict[str, list[str]]:
        """The same by label, if the graph has any."""
        if not (labels := self.graph.labels):
            return {}
        by_name = self.columns(triples).items()
        return {f"{part}_label": [labels.get(name, name) for name in names] for part, names in by_name}

    def allowed(self, part: int, candidates: Iterable[str] | None, type: str | None) -> np.ndarray:
        """A mask of the ids that are both among the candidates and of the type. A kind serves as a type."""
        allowed = np.ones(len(self._by_part[part]), bool)
        if candidates is not None:
            names = [candidates] if isinstance(candidates, str) else list(candidates)
            if part != RELATION and self._roles is not None:
                names = [self._with_kind(name, part, BLANK) for name in names]
            allowed &= np.isin(np.arange(len(allowed)), self._by_part[part].ids(names))
        if type is not None:
            if part == RELATION:
                raise InputError("a type limits entities, and the question asks for a relation")
            allowed &= self._of_type(type)
        return allowed

    def _of_type(self, type: str) -> np.ndarray:
        graph = self.graph
        kinds = [] if graph.kinds is None else [kind for kind in graph.kinds.names if kind not in graph.types]
        if not graph.types and not kinds:
            raise InputError("the graph has no types: train with --labels, or from RDF that has rdf:type")
        types = Names.within(graph, [*graph.types, *kinds], "type")
        name = types.names[types.id(type)]
        if graph.kinds is not None and name in kinds:
            return graph.kinds.of_entity == graph.kinds.names.index(name)
        return np.isin(np.arange(len(self.entities)), self.entities.ids(graph.types[name]))

    def _with_kind(self, name: str, part: int, relation: int) -> str:
        if self._roles is None or self.entities.matches(name):
            return name
        relations = np.arange(len(self.relations)) if relation == BLANK else np.array([relation])
        fitting = np.flatnonzero(self._roles.fits[directed_id(relations, backwards=part == HEAD)].any(0))
        spellings = [f"{self._roles.kinds.names[kind]}:{name}" for kind in fitting]
        found = [spelling for spelling in spellings if self.entities.matches(spelling)]
        if len(found) > 1:
            raise InputError(f"{name!r} may be {' or '.join(map(repr, found))}: write it with its kind")
        return found[0] if found else name

    def _problem(self, part: int, name: str, explained: bool) -> str:
        """Finding the nearest spellings takes a pass over all names."""
        try:
            if explained:
                self._by_part[part].id(name)
        except InputError as error:
            return error.cause
        return f"unknown {self._by_part[part].kind} {name!r}"
