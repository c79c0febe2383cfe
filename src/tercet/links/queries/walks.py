"""The facts that one solution of a branch rests on."""

from collections.abc import Mapping

import numpy as np

from tercet.graph.index import FactIndex, base_relation, directed_id, is_backwards
from tercet.links.queries.branches import Branch, Hop, Match
from tercet.links.queries.patterns import End, Path
from tercet.links.queries.solutions import UNBOUND, Terms

Fact = tuple[int, int, int]
Trails = dict[int, tuple[Fact, ...]]  # an entity -> the facts that lead to it


class Walker:
    def __init__(self, known: FactIndex, terms: Terms) -> None:
        self._known, self._terms = known, terms
        self._relation_ids = {text: id for id, text in enumerate(terms.session.store.relations)}
        self._walked: dict[tuple[str, int, bool], Trails] = {}

    def facts(self, branch: Branch, solution: Mapping[str, int]) -> list[Fact]:
        """In the order of the query. A statement with a literal is no fact."""

        def entity(end: End) -> int:
            found = solution[end] if isinstance(end, str) else end.id
            return found if found is not None and found < self._known.entities else UNBOUND

        facts: list[Fact] = []
        for part in branch:
            if isinstance(part, Hop):
                facts.append((entity(part.head), part.relation, entity(part.tail)))
            elif isinstance(part, Match):
                head, path, tail = entity(part.triple.head), part.triple.path, entity(part.triple.tail)
                if UNBOUND in (head, tail):
                    continue
                if isinstance(path, Path):
                    facts += self._trail(head, path, tail, backwards=not isinstance(part.triple.tail, str))
                elif (relation := self._relation_ids.get(self._terms.text(solution[path]) or "")) is not None:
                    facts.append((head, relation, tail))
        return list(dict.fromkeys(facts))

    def _trail(self, head: int, path: Path, tail: int, backwards: bool) -> tuple[Fact, ...]:
        """Solutions often share the end that is walked from, so its trails are kept."""
        way = -1 if backwards else 1
        start, end = (head, tail)[::way]
        if (key := (path.text, start, backwards)) not in self._walked:
            self._terms.session.time_left()
            self._walked[key] = self._reach(path, {start: ()}, backwards)
        return self._walked[key].get(end, ())[::way]

    def _reach(self, path: Path, trails: Trails, backwards: bool) -> Trails:
        match path.operator:
            case "link" if path.relation is not None:
                return self._step(directed_id(path.relation, backwards), trails)
            case "^":
                return self._reach(path.parts[0], trails, not backwards)
            case "/":
                for part in path.parts[:: -1 if backwards else 1]:
                    trails = self._reach(part, trails, backwards)
                return trails
            case "|":
                return {
                    end: trail
                    for part in path.parts[::-1]
                    for end, trail in self._reach(part, trails, backwards).items()
                }
            case "?":
                return self._reach(path.parts[0], trails, backwards) | trails
            case "*" | "+":
                reached = dict(trails) if path.operator == "*" else {}
                while trails:
                    further = self._reach(path.parts[0], trails, backwards)
                    trails = {end: trail for end, trail in further.items() if end not in reached}
                    reached |= trails
                return reached
        return {}

    def _step(self, relation: int, trails: Trails) -> Trails:
        heads, reached = np.array(list(trails), np.int64), Trails()
        rows, tails = self._known.answers(heads, np.full(len(heads), relation))
        tails, firsts = np.unique(tails, return_index=True)
        for head, tail in zip(heads[rows[firsts]].tolist(), tails.tolist(), strict=True):
            fact = (head, base_relation(relation), tail)
            reached[tail] = (*trails[head], fact[::-1] if is_backwards(relation) else fact)
        return reached
