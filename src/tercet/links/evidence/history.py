"""Time as evidence: what happened lately, what happens again and again, and what follows what."""

from typing import Self

import numpy as np
import scipy.sparse

from tercet.graph.arrays import find, pair_keys, run_starts, spread
from tercet.graph.graph import Graph
from tercet.graph.index import as_triples, directed_id, reverse
from tercet.io.facts.account import time_text
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Reason, Source, logged, reason
from tercet.links.evidence.timeline import DECAYS, EVER, FAST, SLOW, Timeline
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.links.ranking import relation_runs

_FOLLOWS_WITHIN, _UNSEEN_EVENTS = 7, 10  # steps; and what keeps a rare relation's followers from looking certain
_FLOORS = np.array([[1e-4], [1e-2], [0.3]], np.float32)  # by decay: about what one old event counts
_CONTACTS, _PARTNERS_PROPOSED, _OTHERS_PROPOSED = 100, 80, 20
_OTHER_TIE = 0.05  # what any tie counts, beside the same relation, when partners are proposed
_COUNTED = ("same", "any", "follows", "share", "tail", "role", "other_role", "question", "head")
_INDIRECT = ("contacts_fast", "contacts_slow", "contacts_answers")
LATELY = tuple(f"history.{name}" for name in ("same_fast", "any_fast", "follows_fast", "same_last", "any_last"))
"""The features that say whether a fact is due, which its share among the answers cannot."""
_POPULARITY = ("history.tail_slow", "history.role_slow")


class HistoryEvidence(Source):
    """`follows[r, q]` is how often directed relation r joins a pair in the few steps after q did, on average.

    `follows_next` counts just the first of those steps.
    """

    name, optional = "history", False
    linear = _POPULARITY
    network = dict.fromkeys(
        [f"history.{name}_{decay}" for name in _COUNTED for decay in DECAYS]
        + [f"history.{name}" for name in (*_INDIRECT, "same_last", "any_last", "kinds_of_tie")],
        0.3,
    )

    def __init__(self, follows_next: scipy.sparse.csr_array, follows: scipy.sparse.csr_array) -> None:
        self.follows_next, self.follows = follows_next, follows

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        if knowledge.graph.forecast is None:
            return None
        timeline, known = knowledge.derived(Timeline), knowledge.known
        pairs = np.unique(pair_keys(timeline.heads, known.tails, known.entities), return_inverse=True)[1]
        steps = timeline.steps - timeline.steps.min()
        keys = pair_keys(pairs[timeline.positions], steps, steps.max() + _FOLLOWS_WITHIN + 1)
        meetings, rows = np.unique(keys, return_inverse=True)
        shape = len(meetings), known.directed_relations
        happened = scipy.sparse.csr_array(
            (np.ones(len(rows), np.float32), (rows, timeline.relations[timeline.positions])), shape
        )
        happened.data[:] = 1
        by_lag = []
        for lag in range(1, _FOLLOWS_WITHIN + 1):
            later = find(meetings, meetings + lag)
            pairs = happened[later[later >= 0]].T @ happened[later >= 0]
            by_lag.append(scipy.sparse.csr_array(pairs / (happened.sum(0) + _UNSEEN_EVENTS)[None]))
        return cls(by_lag[0], sum(by_lag[1:], by_lag[0]))

    def extended(self, graph: Graph) -> Self:
        return self.restore(self.arrays(), graph)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name, table in (("next", self.follows_next.tocoo()), ("soon", self.follows.tocoo())):
            arrays |= {f"{name}.later": table.row, f"{name}.earlier": table.col, f"{name}.shares": table.data}
        return arrays

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        def table(name: str) -> scipy.sparse.csr_array:
            places = arrays[f"{name}.later"], arrays[f"{name}.earlier"]
            return scipy.sparse.csr_array((arrays[f"{name}.shares"], places), (2 * len(graph.relations),) * 2)

        return cls(table("next"), table("soon"))

    def examine(self, inquiry: Inquiry) -> Findings:
        next_step, soon = (each[inquiry.questions.relations].toarray() for each in (self.follows_next, self.follows))
        return _Past(inquiry, np.stack([next_step, soon, soon]))  # by decay

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        """The pair's own past: the same fact first, then what most often leads to it."""
        (head, relation, tail), graph, known = triple, knowledge.graph, knowledge.known
        assert graph.clock is not None
        timeline, asked = knowledge.derived(Timeline), directed_id(relation)
        own = np.arange(*known.head_starts[head : head + 2])
        own = own[known.tails[own] == tail]
        own = own[~np.isin(timeline.relations[own], directed_id(np.array(graph.undirected, int), backwards=True))]
        earlier = timeline.relations[own]
        merits = self.follows[[asked]].toarray()[0, earlier] * timeline.counts[SLOW, own]
        merits[earlier == asked] = np.inf if knowledge.recurs(np.array([asked]))[0] else 0
        rows = []
        for position in own[np.argsort(-merits)[: min(top, np.count_nonzero(merits))]]:
            fact = as_triples(np.array([[head, timeline.relations[position], tail]]))
            start, end = map(lookup.entities.label, fact[0, ::2])
            count, last = round(float(timeline.counts[EVER, position])), timeline.last_time(position)
            text = f"{start} -[{lookup.relations.label(fact[0, 1])}]-> {end} happened "
            text += "once" if count == 1 else f"{count:,} times, last"
            text += f" {'on' if graph.clock == 'date' else 'at'} {time_text(last, graph.clock)}"
            if timeline.relations[position] == asked:
                rows.append(reason("recurrence", text, graph.named(fact), count))
            else:
                rows.append(reason("succession", f"{text}, and this fact tends to follow", graph.named(fact), count))
        return rows


class _Sums:
    """Rows of values, added up by cell."""

    def __init__(self, cells: np.ndarray, values: np.ndarray) -> None:
        order = np.argsort(cells, kind="stable")
        starts = run_starts(cells[order])
        self._order, self._starts, self.cells = order, starts, cells[order[starts]]
        self.totals = self.reduced(values, np.add)

    def reduced(self, values: np.ndarray, how: np.ufunc) -> np.ndarray:
        return how.reduceat(values[..., self._order], self._starts, axis=-1).astype(np.float32)

    def at(self, cells: np.ndarray, totals: np.ndarray | None = None) -> np.ndarray:
        totals = self.totals if totals is None else totals
        places = find(self.cells, cells)
        return (
            totals[..., places] * (places >= 0)
            if len(self.cells)
            else np.zeros((*totals.shape[:-1], len(cells)), np.float32)
        )


class _Past(Findings):
    def __init__(self, inquiry: Inquiry, follows: np.ndarray) -> None:
        known, (heads, relations) = inquiry.known, inquiry.questions
        self._timeline = timeline = inquiry.knowledge.derived(Timeline)
        self._questions = inquiry.questions

        asked, positions = spread(known.head_starts[heads], known.degrees[heads])
        counts, earlier = timeline.counts[:, positions], timeline.relations[positions]
        is_same = earlier == relations[asked]
        by_tie = np.concatenate(
            [counts * is_same, counts, counts * follows[:, asked, earlier], np.ones((1, len(asked)), np.float32)]
        )
        self._pairs = pairs = _Sums(asked * known.entities + known.tails[positions], by_tie)
        recency = 1 / timeline.last_ages[positions]
        self._recency = pairs.reduced(np.stack([recency * is_same, recency]), np.maximum)
        self._of_question = np.array(
            [np.bincount(asked, each, len(heads)) for each in by_tie[: len(DECAYS)]], np.float32
        )

        self._indirect = []
        for contacts in inquiry.knowledge.derived(_contacts):
            reached = (contacts[heads] @ contacts).tocoo()
            self._indirect.append(_Sums(pair_keys(reached.row, reached.col, known.entities), reached.data))
        close = contacts[heads].tocoo()
        which, positions = spread(*known.spans(close.col, relations[close.row]))
        shares = timeline.counts[SLOW, positions] / timeline.activity[SLOW, close.col[which]]
        self._indirect.append(
            _Sums(pair_keys(close.row[which], known.tails[positions], known.entities), close.data[which] * shares)
        )

        same, any_tie, following = pairs.totals[SLOW : 3 * len(DECAYS) : len(DECAYS)]
        proposed = [inquiry.best_among(pairs.cells, same + following + _OTHER_TIE * any_tie, _PARTNERS_PROPOSED)]
        proposed += [inquiry.best_among(sums.cells, sums.totals, _OTHERS_PROPOSED) for sums in self._indirect[1:]]
        proposed.append(self._popular(inquiry))
        self.cells, self.chances = Proposals.joined(*proposed)

    def _popular(self, inquiry: Inquiry) -> Proposals:
        entities, cells, merits = inquiry.known.entities, [], []
        for relation, run in relation_runs(self._questions.relations):
            activity = self._timeline.role_activity(relation)[SLOW]
            active = np.flatnonzero(activity)
            active = active[np.argsort(-activity[active], kind="stable")[: 4 * _OTHERS_PROPOSED]]
            cells.append((np.arange(run.start, run.stop)[:, None] * entities + active).ravel())
            merits.append(np.tile(activity[active], run.stop - run.start))
        return inquiry.best_among(np.concatenate(cells), np.concatenate(merits), _OTHERS_PROPOSED)

    def features(self, cells: Cells) -> Features:
        timeline, (heads, relations) = self._timeline, self._questions
        same, any_tie, following, ties = np.split(self._pairs.at(cells.ids), np.arange(1, 4) * len(DECAYS))
        role, other_role = np.empty((2, len(DECAYS), len(cells.ids)), np.float32)
        for relation, run in relation_runs(relations):
            part = slice(*np.searchsorted(cells.questions, [run.start, run.stop]))
            role[:, part] = timeline.role_activity(relation)[:, cells.entities[part]]
            other_role[:, part] = timeline.role_activity(reverse(relation))[:, cells.entities[part]]
        tail, head = timeline.activity[:, cells.entities], timeline.activity[:, heads[cells.questions]]
        # These factors bring a share, and what follows, to the size of the counts whose floors they go by.
        question, share = self._of_question[:, cells.questions], 30 * _FLOORS * any_tie / (tail + _FLOORS)
        counted = same, any_tie, 10 * following, share, tail, role, other_role, question, head
        features = {
            f"history.{name}_{decay}": values
            for name, by_decay in zip(_COUNTED, counted, strict=True)
            for decay, values in zip(DECAYS, logged(by_decay, _FLOORS), strict=True)
        }
        singles = dict(zip(_INDIRECT, (sums.at(cells.ids) for sums in self._indirect), strict=True))
        singles |= dict(zip(("same_last", "any_last"), self._pairs.at(cells.ids, self._recency), strict=True))
        features |= {f"history.{name}": logged(values, 1e-3) for name, values in singles.items()}
        return features | {"history.kinds_of_tie": 2 * np.log1p(ties[0])}

    def background(self, relation: int, entities: np.ndarray | slice) -> Features:
        counts = self._timeline.activity, self._timeline.role_activity(relation)
        return {
            name: logged(each[SLOW, entities], _FLOORS[SLOW]) for name, each in zip(_POPULARITY, counts, strict=True)
        }


def _contacts(knowledge: Knowledge) -> list[scipy.sparse.csr_array]:
    return [knowledge.derived(Timeline).contacts(decay, _CONTACTS) for decay in (FAST, SLOW)]
