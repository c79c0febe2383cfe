"""Partial solutions as columns of numbers, and what Oxigraph makes of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pyoxigraph import Literal

from tercet.graph.arrays import spread
from tercet.links.queries.patterns import HIDDEN, End
from tercet.links.queries.store import Row, Session
from tercet.links.queries.store_process import TERM_FUNCTION

UNBOUND = -1
MOST_JOINED = 500_000
ROW = f"{HIDDEN}row"


@dataclass(frozen=True)
class Solutions:
    """Each has a score, and for each variable a term's number or UNBOUND."""

    columns: dict[str, np.ndarray]
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> Solutions:
        return Solutions({name: column[rows] for name, column in self.columns.items()}, self.scores[rows])

    def column(self, end: End) -> np.ndarray:
        if isinstance(end, str) and end in self.columns:
            return self.columns[end]
        return np.full(len(self), UNBOUND if isinstance(end, str) or end.id is None else end.id, np.int64)

    def bound(self, variable: str, terms: np.ndarray) -> Solutions:
        return Solutions(self.columns | {variable: terms}, self.scores)

    def scaled(self, values: np.ndarray) -> Solutions:
        return Solutions(self.columns, self.scores * values)

    def best_first(self) -> Solutions:
        return self[np.argsort(-self.scores, kind="stable")]

    def keys(self, variables: Sequence[str]) -> list[tuple[int, ...]]:
        return list(zip(*(self.column(name).tolist() for name in variables), strict=True)) or [()] * len(self)

    def groups(self, variables: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The first row with each distinct value of the variables, in order, and which of those each row is like."""
        codes = np.zeros(len(self), np.int64)
        for name in variables:
            column = self.column(name) - UNBOUND
            codes = np.unique(codes * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
        _, firsts, alike = np.unique(codes, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        return firsts[order], np.argsort(order)[alike]

    @staticmethod
    def stacked(parts: Sequence[Solutions]) -> Solutions:
        names = dict.fromkeys(name for part in parts for name in part.columns)
        columns = {name: np.concatenate([part.column(name) for part in parts]) for name in names}
        return Solutions(columns, np.concatenate([part.scores for part in parts]))


def spread_within_limit(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `spread`, but the ranges past the limit are left out."""
    room = np.maximum(MOST_JOINED - (np.cumsum(counts, dtype=np.int64) - counts), 0)
    return spread(starts, np.minimum(counts, room))


class Terms:
    """Numbers the terms that one query meets. An entity's number is its id."""

    def __init__(self, session: Session) -> None:
        self.session, self._entities = session, session.store.entities
        self._numbers: dict[str, int] = {}
        self._others: list[str] = []

    def number(self, text: str | None) -> int:
        if text is None:
            return UNBOUND
        if (found := self.session.store.entity_ids.get(text, self._numbers.get(text))) is None:
            found = self._numbers[text] = len(self._entities) + len(self._others)
            self._others.append(text)
        return found

    def text(self, number: int) -> str | None:
        if number == UNBOUND:
            return None
        return self._entities[number] if number < len(self._entities) else self._others[number - len(self._entities)]

    def solutions(self, rows: Sequence[Row], variables: Sequence[str]) -> Solutions:
        columns = {
            name: np.array([self.number(row[at]) for row in rows], np.int64) for at, name in enumerate(variables)
        }
        return Solutions(columns, np.ones(len(rows)))

    def applied(self, solutions: Solutions, clause: str, reads: Sequence[str], binds: Sequence[str]) -> Solutions:
        """The solutions that a clause makes of these, if it sees only the variables that it `reads`."""
        firsts, alike = solutions.groups(reads)
        given = values_clause([tuple(map(self.text, key)) for key in solutions[firsts].keys(reads)], reads)
        wanted = [ROW, *dict.fromkeys(binds)]
        text = f"SELECT DISTINCT {listed(wanted)} {{ {given} {clause} }} LIMIT {MOST_JOINED}"
        rows = self.session.rows(text, wanted)[0]
        owners = np.array([row_number(row[0]) for row in rows], np.int64)
        found = self.solutions([row[1:] for row in rows], wanted[1:])[np.argsort(owners, kind="stable")]

        counts = np.bincount(owners, minlength=len(firsts))
        old, new = spread_within_limit((np.cumsum(counts) - counts)[alike], counts[alike])
        joined, agree = solutions[old], np.ones(len(old), bool)
        for name, column in found[new].columns.items():
            before = joined.column(name)
            agree &= (before == column) | (before == UNBOUND) | (column == UNBOUND)
            joined = joined.bound(name, np.maximum(before, column))
        return joined[agree]


def values_clause(rows: Sequence[Row], variables: Sequence[str]) -> str:
    """SPARQL that has these solutions, each with its number as ROW."""
    # VALUES cannot hold a blank node, so a column that has one travels as strings.
    quoted = [any((row[at] or "").startswith(("_:", "<<")) for row in rows) for at in range(len(variables))]
    names = [f"{HIDDEN}q{name}" if is_quoted else name for name, is_quoted in zip(variables, quoted, strict=True)]

    def cells(row: Row) -> Iterable[str]:
        for text, is_quoted in zip(row, quoted, strict=True):
            yield "UNDEF" if text is None else str(Literal(text)) if is_quoted else text

    table = " ".join(f"({number} {' '.join(cells(row))})" for number, row in enumerate(rows))
    binds = [
        f"BIND (<{TERM_FUNCTION}>(?{sent}) AS ?{name})"
        for sent, name in zip(names, variables, strict=True)
        if sent != name
    ]
    return " ".join([f"VALUES ({listed([ROW, *names])}) {{ {table} }}", *binds])


def row_number(literal: str | None) -> int:
    return int(str(literal).split('"')[1])


def listed(variables: Iterable[str]) -> str:
    return " ".join(f"?{name}" for name in variables)
