"""Neighbourhoods as evidence: where walks from the head end, over all relations and either way."""

from typing import Self

import numpy as np

from tercet.graph.graph import Graph
from tercet.graph.index import reverse
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Findings, Masses, Source, fits_dense, stepped
from tercet.links.options import TrainOptions

_STEPS, _SPARSE_STEPS, _SPARSE_BELOW = 5, 7, 5  # walks fade more slowly under so many facts an entity
_FLOOR, _PROPOSED = 1e-5, 40
_OTHERS = ("alike", "alike_back", "near_answers", "like_answers", "near_favourites")


def is_sparse(graph: Graph) -> bool:
    return len(graph.facts) < _SPARSE_BELOW * len(graph.entities)


class SteppedSource(Source):
    """All that it keeps is how many steps it walks."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def arrays(self) -> dict[str, np.ndarray]:
        return {"steps": np.array([self._steps])}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        return cls(int(arrays["steps"][0]))


class WalkEvidence(SteppedSource):
    """Besides the mass after each number of steps:

    alike, alike_back: the mass after two steps, carried along the asked relation each way.
    near_answers, like_answers: the mass one and two steps from the known answers.
    near_favourites: the mass one step from the embedding's softmax.
    """

    name, dense, presumed = "walks", True, True

    def __init__(self, steps: int) -> None:
        super().__init__(steps)
        self.network = dict.fromkeys((f"walks.{name}" for name in (*range(2, steps + 1), *_OTHERS)), 0.3)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        if not fits_dense(graph) or knowledge.has_two_sides:  # `tastes` does that in half the work
            return None
        return cls(_SPARSE_STEPS if is_sparse(graph) else _STEPS)

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations) = inquiry.knowledge, inquiry.questions
        links = knowledge.links
        masses = {"2": stepped(links.host[heads], links, inquiry.device)}
        for step in range(2, self._steps):
            masses[str(step + 1)] = links @ masses[str(step)]
        masses["alike"] = knowledge.carried(masses["2"], relations)
        masses["alike_back"] = knowledge.carried(masses["2"], reverse(relations))
        masses["near_answers"] = stepped(inquiry.answer_shares, links, inquiry.device)
        masses["like_answers"] = links @ masses["near_answers"]
        masses["near_favourites"] = links @ inquiry.new_shares[0].T
        # Between users and items, say, only the odd steps reach an answer.
        even, odd = masses["2"] + masses["4"], masses["3"] + masses["5"]
        proposals = Proposals.joined(inquiry.best(even.T, _PROPOSED), inquiry.best(odd.T, _PROPOSED))
        return Masses(proposals, {f"walks.{name}": (table, _FLOOR) for name, table in masses.items()})
