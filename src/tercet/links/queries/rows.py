"""The rows of any query: known ones from Oxigraph, and predicted ones from the search, each with its chain."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from tercet.graph.index import directed_id, forwards, reverse
from tercet.links.completion import cheap_shortlist
from tercet.links.queries.atoms import MOST_PREDICTED, Atoms
from tercet.links.queries.branches import Branch, Hop, Scoped, branches
from tercet.links.queries.joins import Joiner, fact_values
from tercet.links.queries.options import SearchOptions
from tercet.links.queries.patterns import Query, variables
from tercet.links.queries.search import choose_search
from tercet.links.queries.solutions import MOST_JOINED, ROW, Solutions, Terms, row_number, values_clause
from tercet.links.queries.store import Row, Session
from tercet.links.queries.walks import Fact, Walker
from tercet.links.run import Run
from tercet.links.scoring.calibration import ranks_answers
from tercet.links.scoring.probabilities import probabilities
from tercet.links.suggestions import blank_nodes

_WIDTH, _WIDTH_PER_BEAM, _SHORTLIST_FACTOR = 20_000, 64, 4
_BEAM_FACTOR = 8  # times a tree's default, since many of these queries name no entity to start from
_EXPLAINED_AT_ONCE, _TIES_COMPARED = 1000, 16


@dataclass
class Answer:
    """`terms` has all its named variables. A known fact of its chain has the value 1."""

    terms: dict[str, str | None]
    chain: dict[Fact, float] = field(default_factory=dict)

    @property
    def score(self) -> float:
        return _product(self.chain.values())


class RowFinder:
    def __init__(self, run: Run, query: Query, session: Session, options: SearchOptions) -> None:
        self._run, self._query, self._options, self._known = run, query, options, run.scorer.known
        self._terms = Terms(session)
        self._walker, self._named = Walker(self._known, self._terms), variables(query.group)
        self.by_probability = options.method != "paper" and ranks_answers(run.calibration)

    def explain(self, answers: Sequence[Answer]) -> None:
        """Give each known answer the longest chain that a branch has for it, and its other variables' terms."""
        selected, joiner = self._query.selected, Joiner(self._terms, self._known, _WIDTH)
        for start in range(0, len(answers), _EXPLAINED_AT_ONCE):
            some = answers[start : start + _EXPLAINED_AT_ONCE]
            rows = self._terms.solutions([tuple(map(each.terms.get, selected)) for each in some], selected)
            best: dict[tuple[int, ...], Answer] = {}
            for branch in branches(self._query.group, predicting=False):
                firm = [name for name in selected if any(name in p.binds for p in branch if not isinstance(p, Scoped))]
                seeds = Solutions({name: rows.column(name) for name in firm}, rows.scores)
                seeds = seeds[np.all([rows.scores > 0, *(column >= 0 for column in seeds.columns.values())], 0)]
                found = joiner.solve(branch, set(selected), seeds[seeds.groups(firm)[0]])
                found, wanted = found[found.groups(selected)[0]], set(rows.keys(selected))
                for row, key in enumerate(found.keys(selected)):
                    if key in wanted:
                        offered = self._answer(branch, found, row, {})
                        if key not in best or len(offered.chain) > len(best[key].chain):
                            best[key] = offered
            for answer, key in zip(some, rows.keys(selected), strict=True):
                if key in best:
                    answer.terms, answer.chain = best[key].terms, best[key].chain

    def predict(self, found: Sequence[Branch], known_rows: Sequence[Row], count: int) -> list[Answer]:
        """The likeliest distinct rows that are not among the known ones."""
        selected, search = self._query.selected, choose_search(self._run, self._run.scorer, self._options)
        beam = self._options.beam or search.beam * (1 if self._options.method == "paper" else _BEAM_FACTOR)
        width = max(_WIDTH, _WIDTH_PER_BEAM * beam, min(_SHORTLIST_FACTOR * count, MOST_JOINED))
        joiner = Joiner(self._terms, self._known, width, search.atoms, beam)
        taken = set(self._terms.solutions(known_rows, selected).keys(selected))
        room = max(cheap_shortlist(self._known.entities), _SHORTLIST_FACTOR * (count + search.beam))

        shortlists, blanks = [], np.flatnonzero(self._run.scorer.knowledge.derived(blank_nodes))
        for branch in found:
            solutions = joiner.solve(branch, set(selected))
            is_new = np.array([key not in taken for key in solutions.keys(selected)], bool)
            for name in selected:
                is_new &= ~np.isin(solutions.column(name), blanks)
            solutions = solutions[is_new & (solutions.scores < 1)]
            # The best solution of each row first, so that the many ways to one row do not crowd the others out.
            firsts = solutions.groups(selected)[0]
            shortlists.append(solutions[np.union1d(firsts[:room], np.arange(len(solutions))[:room])])
        facts = [_hop_facts(*pair) for pair in zip(found, shortlists, strict=True)]
        values = self._values({fact for of_branch in facts for of_row in of_branch for fact in of_row}, search.atoms)

        ways: dict[tuple[int, ...], list[tuple[float, int, int]]] = {}
        for number, solutions in enumerate(shortlists):
            for row, key in enumerate(solutions.keys(selected)):
                if score := _product(values.get(fact, 1.0) for fact in facts[number][row]):
                    ways.setdefault(key, []).append((score, number, row))
        answers = []
        for of_row in sorted(ways.values(), key=lambda of_row: -max(of_row)[0])[:count]:
            best = max(of_row)[0]
            tied = [(number, row) for score, number, row in of_row if score == best][:_TIES_COMPARED]
            chained = (self._answer(found[number], shortlists[number], row, values) for number, row in tied)
            answers.append(min(chained, key=lambda answer: len(answer.chain)))
        return answers

    def in_order(self, answers: list[Answer]) -> list[Answer]:
        """By the query's ORDER BY, and where that leaves a tie, as they were."""
        if (order := self._query.order) is None or not answers:
            return answers
        names = sorted(order.mentions)
        given = values_clause([tuple(map(answer.terms.get, names)) for answer in answers], names)
        rows = self._terms.session.rows(f"SELECT ?{ROW} {{ {given} }} {order.text} ?{ROW}", [ROW])[0]
        return [answers[row_number(row[0])] for row in rows]

    def _values(self, facts: Iterable[Fact], atoms: Atoms) -> dict[Fact, float]:
        """Of those that are not known. Unlike a hop's value, it does not depend on the way that a fact was walked."""
        triples = np.array(sorted(facts), np.int64).reshape(-1, 3)
        triples = triples[~self._known.contains(*forwards(triples).T)]
        self._terms.session.time_left()
        values = np.zeros(len(triples))
        if self.by_probability and len(triples):
            values = np.nan_to_num(probabilities(self._run.scorer, self._run.calibration, triples))
        else:
            for relation in np.unique(triples[:, 1]).tolist():
                chosen, ahead = triples[:, 1] == relation, directed_id(relation)
                heads, _, tails = triples[chosen].T
                both = fact_values(atoms, heads, ahead, tails) * fact_values(atoms, tails, reverse(ahead), heads)
                values[chosen] = np.sqrt(both)
        return dict(zip(map(tuple, triples.tolist()), values.clip(max=MOST_PREDICTED).tolist(), strict=True))

    def _answer(self, branch: Branch, solutions: Solutions, row: int, values: dict[Fact, float]) -> Answer:
        solution = {name: int(column[row]) for name, column in solutions.columns.items()}
        terms = {name: self._terms.text(solution[name]) for name in self._named if name in solution}
        return Answer(terms, {fact: values.get(fact, 1.0) for fact in self._walker.facts(branch, solution)})


def _product(values: Iterable[float]) -> float:
    """Rounded alike in whichever order they come."""
    return math.prod(sorted(values))


def _hop_facts(branch: Branch, solutions: Solutions) -> list[set[Fact]]:
    """For each solution. A fact that two hops take counts once."""
    hops = [part for part in branch if isinstance(part, Hop)]
    facts = [
        zip(solutions.column(hop.head).tolist(), repeat(hop.relation), solutions.column(hop.tail).tolist())
        for hop in hops
    ]
    return list(map(set, zip(*facts, strict=True)))
