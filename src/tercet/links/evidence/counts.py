"""Plain counts of known facts: how often an entity plays each role, and how it is already tied to the head."""

import numpy as np

from tercet.graph.arrays import is_among, run_starts, spread
from tercet.graph.index import FactIndex, is_backwards, reverse
from tercet.links.evidence.inquiry import Inquiry, Questions
from tercet.links.evidence.source import Cells, Features, Findings, Source
from tercet.links.ranking import relation_runs

_TIE = np.float32(4)  # the value of a tie that holds: one can rule an answer out, which takes a large term


class CountEvidence(Source):
    name, optional = "counts", False
    linear = (
        "counts.as_tail",
        "counts.is_tail",
        "counts.as_head",
        "counts.degree",
        "counts.has_facts",
        "ties.self",
        "ties.same_way",
        "ties.other_way",
    )
    network = dict.fromkeys(("counts.answers", "counts.head_degree", "counts.degree", "counts.as_tail"), 0.25)

    def examine(self, inquiry: Inquiry) -> Findings:
        return _Counts(inquiry.known, inquiry.questions)


class _Counts(Findings):
    """A tie is another directed relation from the head to the entity, pointing the question's way or the other."""

    def __init__(self, known: FactIndex, questions: Questions) -> None:
        self._known, self._questions = known, questions
        heads, relations = questions
        asked, positions = spread(known.head_starts[heads], known.degrees[heads])
        linked = asked * known.entities + known.tails[positions]
        by = known.keys_at(positions)[1]
        other_way = is_backwards(by) != is_backwards(relations)[asked]
        self._ties = {
            "ties.self": np.arange(len(heads)) * known.entities + heads,
            "ties.same_way": np.sort(linked[~other_way & (by != relations[asked])]),
            "ties.other_way": np.sort(linked[other_way]),
        }
        cells = np.sort(np.concatenate(list(self._ties.values())), kind="stable")
        self.cells = cells[run_starts(cells)]

    def features(self, cells: Cells) -> Features:
        known, (heads, relations) = self._known, self._questions
        as_tail, as_head = np.empty((2, len(cells.ids)), np.float32)
        for relation, rows in relation_runs(relations):
            part = slice(*np.searchsorted(cells.questions, [rows.start, rows.stop]))
            as_tail[part] = known.role_counts(relation)[cells.entities[part]]
            as_head[part] = known.role_counts(reverse(relation))[cells.entities[part]]
        itself = cells.known.astype(np.float32)
        features = _priors(as_tail - itself, as_head, known.degrees[cells.entities].astype(np.float32) - itself)
        for name, counts in (("answers", known.spans(heads, relations)[1]), ("head_degree", known.degrees[heads])):
            features[f"counts.{name}"] = np.log1p(counts.astype(np.float32)[cells.questions] - itself)
        for name, tied in self._ties.items():
            features[name] = _TIE * is_among(cells.ids, tied)
        return features

    def background(self, relation: int, entities: np.ndarray | slice) -> Features:
        counts = self._known.role_counts(relation), self._known.role_counts(reverse(relation)), self._known.degrees
        return _priors(*(count[entities].astype(np.float32) for count in counts))


def _priors(as_tail: np.ndarray, as_head: np.ndarray, degree: np.ndarray) -> Features:
    """From an entity's counts of facts: as the relation's tail, as its head, and in all. `log1p` is far slower."""
    return {
        "counts.as_tail": np.log(1 + as_tail),
        "counts.is_tail": as_tail > 0,
        "counts.as_head": np.log(1 + as_head),
        "counts.degree": np.log(1 + degree),
        "counts.has_facts": degree > 0,
    }
