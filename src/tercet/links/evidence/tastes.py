"""Walks for one relation between two sides, such as users and items.

Only an odd number of steps reaches an answer, and each lands on one side, so it needs just half of the links.
"""

from functools import partial
from typing import Self

import numpy as np
import torch

from tercet.graph.index import reverse
from tercet.links.evidence.inquiry import Inquiry
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Findings, Masses, Source, fits_dense, stepped
from tercet.links.options import TrainOptions

_FLOOR, _PROPOSED = 1e-5, 300  # an answer is often hundreds of places down, where it still needs the network
_USUAL_ROOT = 5  # of a degree: it brings `picky` to the size of the others


class TasteEvidence(Source):
    """Besides the mass after three steps and after five, in terms of users and items:

    even: three steps, in which the head's items count alike, however popular.
    picky: three steps, in which a user with few items counts for more.
    favourites: two steps from the embedding's softmax.
    """

    name, dense, presumed = "tastes", True, True
    network = dict.fromkeys((f"tastes.{name}" for name in ("3", "5", "even", "picky", "favourites")), 0.3)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        return cls() if knowledge.has_two_sides and fits_dense(knowledge.graph) else None

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations) = inquiry.knowledge, inquiry.questions
        links = knowledge.links
        forth, back = (partial(knowledge.onto, roles=roles) for roles in (relations, reverse(relations)))
        # A walk that returns to the head says only what is known.
        peers, even = (
            inquiry.without_heads(stepped(rows, links)) for rows in (links.host[heads], inquiry.answer_shares)
        )
        roots = torch.from_numpy(knowledge.known.degrees.astype(np.float32)).clamp_(min=1).sqrt_()
        masses = {"3": forth(peers), "even": forth(even), "picky": forth(peers * (_USUAL_ROOT / roots[:, None]))}
        masses["5"] = forth(back(masses["3"]))
        masses["favourites"] = forth(back(inquiry.new_shares[0].T))
        proposals = inquiry.best((masses["3"] + masses["5"]).T, _PROPOSED)
        return Masses(proposals, {f"tastes.{name}": (table, _FLOOR) for name, table in masses.items()})
