"""From the text of a query to a table of its answers, by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from pyoxigraph import Literal

from tercet.errors import InputError
from tercet.links.lookup import PARTS, Lookup
from tercet.links.queries.branches import MAX_BRANCHES, MAX_PARTS, TooComplex, branches
from tercet.links.queries.options import SearchOptions
from tercet.links.queries.patterns import Query, variables
from tercet.links.queries.planning import plan
from tercet.links.queries.rows import Answer, RowFinder
from tercet.links.queries.solutions import ROW, listed, values_clause
from tercet.links.queries.store import MAX_ROWS, LimitError, Row, Session
from tercet.links.queries.syntax import parse
from tercet.links.queries.table import answer_frame, cells_of, column_names, step
from tercet.links.queries.tree_answers import tree_answers
from tercet.links.run import Run

_DEFAULT_TOP = 10
_NO_PREDICTIONS = "nothing is predicted"


def answer(
    run: Run, lookup: Lookup, text: str, top: int | None, only: str | None, options: SearchOptions
) -> pd.DataFrame:
    """The known rows, and then the likeliest others.

    `attrs["known_answers"]` counts the known ones, listed or not, and `attrs["notes"]` has remarks for the user.
    """
    if only not in (None, "known", "predicted"):
        raise InputError(f"only must be known or predicted, got {only!r}")
    query = parse(text, lookup)
    count = min((limit for limit in (top, query.limit) if limit is not None), default=_DEFAULT_TOP)
    notes = list(query.notes)
    if run.graph.rdf is not None and run.graph.rdf.literals is None:
        notes.append("this run was saved without its file's literals: train again for queries to see them")
    if (tree := plan(query)) is not None:
        frame = tree_answers(run, query, tree, count, only, options)
    elif query.names_blank_node:
        raise InputError("only a tree query can name a blank node: here, reach it by a pattern")
    else:
        listing = _Listing(run, query, only, options, notes)
        frame = listing.solutions(count) if query.form in ("select", "ask") else listing.triples(top, count)
    frame.attrs["notes"] = notes
    return frame


class _Listing:
    """Of a query that is no tree."""

    def __init__(self, run: Run, query: Query, only: str | None, options: SearchOptions, notes: list[str]) -> None:
        self._run, self._query, self._only, self._notes = run, query, only, notes
        self._session = Session(run.graph, options.timeout, query.base)
        self._finder = RowFinder(run, query, self._session, options)
        for term, note in query.absent.items():
            if not self._session.rows(f"ASK {{ {term} ?p ?o }}", [])[1]:
                notes.append(note)

    def solutions(self, count: int) -> pd.DataFrame:
        query = self._query
        rows, known = self._session.rows(query.text, query.selected, 0 if self._only == "predicted" else count)
        answers = [Answer(dict(zip(query.selected, row, strict=True))) for row in rows]
        if not query.aggregates:
            with self._unless_too_much("some known rows have no chain"):
                self._finder.explain(answers)
        answers += self._predicted(query.unsliced, count - len(answers))

        others = [] if query.aggregates else variables(query.group)
        first, further = (
            {column: self._cells([each.terms.get(name) for each in answers]) for name, column in columns.items()}
            for columns in column_names(query.selected, others)
        )
        if query.form == "ask" and self._only != "predicted":
            first, answers = {"answer": [Literal(known > 0)]}, answers or [Answer({})]
        return self._frame(first, further, answers, known)

    def triples(self, top: int | None, count: int) -> pd.DataFrame:
        """LIMIT counts solutions, and `top` triples. Without `top`, every known triple is listed."""
        query = self._query
        known_triples, known = self._session.rows(query.text, None)
        found = {} if self._only == "predicted" else dict.fromkeys(known_triples[:top], Answer({}))
        solutions = f"SELECT {listed(query.selected or [ROW])} {query.where}"
        if query.limit is not None and self._only is None and query.form == "construct" and not query.aggregates:
            filled = self._session.rows(f"{solutions} LIMIT {query.limit} OFFSET {query.offset}", [], 0)[1]
            count = min(count, query.limit - filled)
        taken = set(known_triples)
        for each in self._predicted(solutions, min(count, (top or MAX_ROWS) - len(found))):
            given = values_clause([tuple(map(each.terms.get, query.selected))], query.selected)
            for triple in self._session.rows(f"CONSTRUCT {query.template} {{ {given} }}", None)[0]:
                if triple not in taken:
                    found.setdefault(triple, each)
        rows: list[Row] = list(found)[:top]
        first = {part: self._cells([row[at] for row in rows]) for at, part in enumerate(PARTS)}
        literals = [cell if type(cell) is Literal else None for cell in first["tail"]]
        frame = self._frame(first, {}, [found[row] for row in rows], known)
        if any(literal is not None for literal in literals):
            frame["tail"] = [cell.value if type(cell) is Literal else cell for cell in first["tail"]]
            frame.insert(3, "datatype", [None if each is None else each.datatype.value for each in literals])
            frame.insert(4, "language", [None if each is None else each.language for each in literals])
        frame.attrs["constructed"] = True
        return frame

    def _predicted(self, unsliced: str, count: int) -> list[Answer]:
        """So many rows, of those that follow the known ones."""
        query = self._query
        if self._only == "known":
            return []
        if query.aggregates or query.form in ("ask", "describe"):
            what = "an aggregate" if query.aggregates else query.form.upper()
            self._notes.append(f"{_NO_PREDICTIONS} for {what}: the result is that of the known facts")
            return []
        with self._unless_too_much(_NO_PREDICTIONS):
            if not (found := branches(query.group, predicting=True)):
                cause = "no pattern that a row needs has a named relation between two entities"
                self._notes.append(f"{_NO_PREDICTIONS}: {cause}")
            elif count > 0:
                rows, known = self._session.rows(unsliced, query.selected)
                skipped = query.offset if self._only == "predicted" else max(0, query.offset - known)
                return self._finder.in_order(self._finder.predict(found, rows, skipped + count)[skipped:])
        return []

    @contextmanager
    def _unless_too_much(self, consequence: str) -> Iterator[None]:
        """The known rows stand, whatever becomes of the rest."""
        try:
            yield
        except LimitError as error:
            self._notes.append(f"{consequence}: {error}")
        except TooComplex:
            limits = f"{MAX_BRANCHES} alternatives or {MAX_PARTS} patterns"
            self._notes.append(f"{consequence}: the query has over {limits}, or clauses that wait for each other")

    def _cells(self, terms: Sequence[str | None]) -> list:
        return cells_of(terms, self._session.store.names)

    def _frame(self, first: dict, further: dict, answers: Sequence[Answer], known: int) -> pd.DataFrame:
        graph = self._run.graph
        steps = [[step(graph, fact, value == 1, value) for fact, value in each.chain.items()] for each in answers]
        scores = np.array([each.score for each in answers], np.float64)
        frame = answer_frame(graph, first, scores, further, steps)
        frame.attrs["known_answers"] = known
        if self._finder.by_probability and (scores < 1).any():
            frame.attrs["probability"] = f"a score multiplies each predicted fact's {self._run.calibration}"
        return frame
