"""Beam search over the solutions of one branch, for queries that are no trees.

A solution's score is the product of its hops' values. Known facts are followed from every solution, and new ones are
predicted from a beam of entities. Everything else is left to Oxigraph, as early as SPARQL's scopes allow.
"""

from dataclasses import dataclass

import numpy as np
import torch

from tercet.graph.index import FactIndex, directed_id, reverse
from tercet.links.queries.atoms import Atoms
from tercet.links.queries.branches import Branch, Hop, Match, Part, Scoped, TooComplex
from tercet.links.queries.patterns import End
from tercet.links.queries.search import best_positions
from tercet.links.queries.solutions import UNBOUND, Solutions, Terms, spread_within_limit

_KNOWN_PER_PREDICTED = 5  # solutions kept: known ones cost no row of scores
_TAILS_HELD = 1 << 21
# The order in which parts are taken: those that narrow the solutions, then those that start from something.
_NARROWS, _LOOKS_UP, _STARTS, _CLOSES, _EXTENDS, _ADDS, _STARTS_HOP, _OPEN_HOP, _OPEN_MATCH = range(9)


@dataclass(frozen=True)
class Joiner:
    """Without `atoms`, it predicts nothing. After each part it keeps `width` predicted solutions."""

    terms: Terms
    known: FactIndex
    width: int
    atoms: Atoms | None = None
    beam: int = 0

    def solve(self, branch: Branch, wanted: set[str], start: Solutions | None = None) -> Solutions:
        """The best first. Where there are too many, one stays for each value of the `wanted` variables."""
        solutions = Solutions({}, np.ones(1)) if start is None else start
        waiting, firm = list(branch), set(solutions.columns)
        while waiting and len(solutions):
            self.terms.session.time_left()
            if not (ready := [part for part in waiting if _is_ready(part, waiting, firm)]):
                raise TooComplex
            part = min(ready, key=lambda part: self._priority(part, set(solutions.columns), waiting))
            if isinstance(part, Hop) and not any(_is_given(end, solutions) for end in (part.head, part.tail)):
                variable = self._opening(part, waiting)
                solutions = self._with_every_entity(solutions, variable)
                firm.add(variable)
                continue
            waiting.remove(part)
            solutions = self._take(part, solutions)
            if not isinstance(part, Scoped):
                firm.update(part.binds)
            solutions = self._pruned(solutions.best_first(), wanted.union(*map(_variables, waiting)))
        return solutions

    def _priority(self, part: Part, bound: set[str], waiting: Branch) -> tuple[int, int]:
        is_connected = not bound.isdisjoint(part.binds)
        if isinstance(part, Scoped):
            return {"table": _STARTS, "optional": _ADDS}.get(part.clause.kind, _NARROWS), 0
        if isinstance(part, Match):
            is_anchored = not all(isinstance(end, str) for end in (part.triple.head, part.triple.tail))
            if is_connected:
                return _LOOKS_UP, 0
            return _STARTS if is_anchored or _is_filtered(set(part.binds), waiting) else _OPEN_MATCH, 0
        if bound.issuperset(part.binds):
            return _CLOSES, 0
        if is_connected:
            return _EXTENDS, 0
        for end, backwards in ((part.head, False), (part.tail, True)):
            if not isinstance(end, str):
                answers = self.known.spans(np.array([end.id]), np.array([directed_id(part.relation, backwards)]))[1]
                return _STARTS_HOP, int(answers[0])
        return _OPEN_HOP, -any(_is_filtered({name}, waiting) for name in part.binds)

    def _opening(self, hop: Hop, waiting: Branch) -> str:
        """The end to start from: one that a filter narrows, else the one that fewer entities take."""

        def breadth(backwards: bool) -> tuple[bool, int]:
            takers = np.count_nonzero(self.known.role_counts(reverse(directed_id(hop.relation, backwards))))
            return not _is_filtered({hop.binds[backwards]}, waiting), int(takers)

        return hop.binds[min(False, True, key=breadth)]

    def _with_every_entity(self, solutions: Solutions, variable: str) -> Solutions:
        counts = np.full(len(solutions), self.known.entities)
        if len(solutions) == 1:
            return solutions[np.zeros(counts[0], int)].bound(variable, np.arange(counts[0]))
        rows, entities = spread_within_limit(np.zeros_like(counts), counts)
        return solutions[rows].bound(variable, entities)

    def _take(self, part: Part, solutions: Solutions) -> Solutions:
        if isinstance(part, Hop):
            return self._hop(part, solutions)
        text = part.triple.text if isinstance(part, Match) else part.clause.text
        if isinstance(part, Scoped) and part.clause.kind != "table":
            return self.terms.applied(solutions, text, part.reads, part.binds)
        return self.terms.applied(
            solutions, text, [name for name in solutions.columns if name in part.binds], part.binds
        )

    def _hop(self, hop: Hop, solutions: Solutions) -> Solutions:
        """An OPTIONAL or VALUES may have bound an end in only some solutions."""
        heads, tails = solutions.column(hop.head), solutions.column(hop.tail)
        are_entities = np.maximum(heads, tails) < self.known.entities
        has_head, has_tail = are_entities & (heads != UNBOUND), are_entities & (tails != UNBOUND)
        forwards = directed_id(hop.relation)
        found = [solutions[:0]]
        if (both := has_head & has_tail).any():
            found.append(self._close(solutions[both], heads[both], forwards, tails[both]))
        if (chosen := has_head & ~has_tail).any():
            found += self._extend(solutions[chosen], heads[chosen], forwards, str(hop.tail))
        if (chosen := has_tail & ~has_head).any():
            found += self._extend(solutions[chosen], tails[chosen], reverse(forwards), str(hop.head))
        if (neither := (heads == UNBOUND) & (tails == UNBOUND)).any():
            found.append(self._hop(hop, self._with_every_entity(solutions[neither], str(hop.head))))
        return Solutions.stacked(found)

    def _close(self, solutions: Solutions, heads: np.ndarray, relation: int, tails: np.ndarray) -> Solutions:
        values = self.known.contains(heads, np.full(len(heads), relation), tails).astype(np.float64)
        if self.atoms is not None and len(new := np.flatnonzero(values == 0)):
            heads, tails = heads[new], tails[new]
            if len(np.unique(tails)) < len(np.unique(heads)):
                heads, relation, tails = tails, reverse(relation), heads
            beam = self._beam(self.atoms, heads, solutions.scores[new], relation)
            inside = np.isin(heads, beam)
            values[new[inside]] = fact_values(self.atoms, heads[inside], relation, tails[inside])
        return solutions.scaled(values)[values > 0]

    def _extend(self, solutions: Solutions, heads: np.ndarray, relation: int, variable: str) -> list[Solutions]:
        rows, positions = spread_within_limit(*self.known.spans(heads, np.full(len(heads), relation)))
        found = [solutions[rows].bound(variable, self.known.tails[positions].astype(np.int64))]
        if self.atoms is None or not len(beam := self._beam(self.atoms, heads, solutions.scores, relation)):
            return found
        tails, values = self._likeliest_tails(self.atoms, beam, relation)
        inside = np.flatnonzero(np.isin(heads, beam))
        places = np.searchsorted(beam, heads[inside])
        order = np.argsort(-solutions.scores[inside] * values[places, 0], kind="stable")
        # A product can be among the `width` best only if its two factors' ranks multiply to about that.
        counts = np.clip(self.width // np.arange(1, len(order) + 1), 1, tails.shape[1])
        rows, ranks = spread_within_limit(np.zeros_like(counts), counts)
        cells = places[order][rows], ranks
        return [*found, solutions[inside[order][rows]].bound(variable, tails[cells]).scaled(values[cells])]

    def _beam(self, atoms: Atoms, heads: np.ndarray, scores: np.ndarray, relation: int) -> np.ndarray:
        best = np.zeros(self.known.entities)
        np.maximum.at(best, heads, scores)
        return np.sort(best_positions(best * atoms.promise(relation), self.beam))

    def _likeliest_tails(self, atoms: Atoms, heads: np.ndarray, relation: int) -> tuple[np.ndarray, np.ndarray]:
        """(heads, some) new tails and their values, the best first."""
        count = min(self.known.entities, self.width, max(1, _TAILS_HELD // len(heads)))
        tails, values = np.zeros((len(heads), count), np.int64), np.zeros((len(heads), count))
        for numbers, rows in atoms.rows(heads, relation):
            self.terms.session.time_left()
            rows[self.known.answers(heads[numbers], np.full(len(numbers), relation))] = 0
            best = torch.from_numpy(rows).topk(count)
            values[numbers], tails[numbers] = best.values.numpy(), best.indices.numpy()
        return tails, values

    def _pruned(self, solutions: Solutions, needed: set[str]) -> Solutions:
        solutions = solutions[solutions.scores > 0]
        halves = []
        for is_known, room in ((True, _KNOWN_PER_PREDICTED * self.width), (False, self.width)):
            half = solutions[(solutions.scores == 1) == is_known]
            halves.append(half if len(half) <= room else half[half.groups(sorted(needed))[0][:room]])
        return Solutions.stacked(halves)


def fact_values(atoms: Atoms, heads: np.ndarray, relation: int, tails: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(heads, return_inverse=True)
    values = np.zeros(len(heads))
    for numbers, rows in atoms.rows(distinct, relation):
        row_of = np.full(len(distinct), -1)
        row_of[numbers] = np.arange(len(numbers))
        here = row_of[places] >= 0
        values[here] = rows[row_of[places[here]], tails[here]]
    return values


def _is_given(end: End, solutions: Solutions) -> bool:
    return not isinstance(end, str) or end in solutions.columns


def _variables(part: Part) -> list[str]:
    return part.binds + (part.reads if isinstance(part, Scoped) else [])


def _is_filtered(variables: set[str], waiting: Branch) -> bool:
    """Whether some filter needs just these."""
    filters = (part for part in waiting if isinstance(part, Scoped) and part.clause.kind == "filter")
    return any(part.reads and variables.issuperset(part.reads) for part in filters)


def _is_ready(part: Part, waiting: Branch, firm: set[str]) -> bool:
    """A clause must find each variable as its scope leaves it. `firm` ones are bound in every solution so far."""
    blind = (other for other in waiting if isinstance(other, Scoped) and other is not part and part not in other.scope)
    if any(set(part.binds) & set(_loose_reads(other)) for other in blind):
        return False
    if not isinstance(part, Scoped):
        return True
    loose = set(_loose_reads(part))
    pending = {name for other in part.scope if other in waiting for name in other.binds}
    return firm.issuperset(set(part.reads) - loose) and pending.isdisjoint(loose)


def _loose_reads(part: Scoped) -> list[str]:
    """Those that its scope may leave unbound."""
    certain = {name for other in part.scope if not isinstance(other, Scoped) for name in other.binds}
    return [name for name in part.reads if name not in certain]
