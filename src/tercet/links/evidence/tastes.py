"""Evidence for one relation between two sides, such as users and items.

Only an odd number of steps reaches an answer, and each lands on one side, so a walk needs just half of the links.
"""

from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from tercet.graph.arrays import find
from tercet.graph.graph import Graph
from tercet.graph.index import reverse
from tercet.links.evidence.digests import Digest, DigestingSource
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Masses, fits_dense, stepped
from tercet.links.evidence.spectrum import leading_directions
from tercet.links.options import TrainOptions
from tercet.sparse import SparseMatrix

_FLOOR, _PROPOSED = 1e-5, 300  # an answer is often hundreds of places down, where it still needs the network
_USUAL_ROOT = 5  # of a degree: it brings `picky` to the size of the others
_LARGE = 4_000  # entities: up to here, a row of scores is cheap, and `profiles` does the work of `smooth` exactly
_RANK, _TAILS_PER_RANK, _MOST_NUMBERS, _SMOOTH_UNIT = 384, 20, 16_000_000, 0.02
_COMPARED, _SHARPNESS = 128, 8.0  # known answers, and the factor on their cosines in `crowd`
_WALKS = ("3", "5", "even", "picky", "favourites")


class TasteEvidence(DigestingSource):
    """Besides the mass after three steps and after five, in terms of users and items:

    even: three steps, in which the head's items count alike, however popular.
    picky: three steps, in which a user with few items counts for more.
    favourites: two steps from the embedding's softmax.
    smooth: the user's items, projected onto the links' leading `rank` singular vectors.
    closest, crowd: the largest of the embedding's cosines with the known answers, and a soft maximum of them.
    length: of the candidate's row in the embedding.
    """

    name, dense, presumed = "tastes", True, True
    network = dict.fromkeys((f"tastes.{name}" for name in (*_WALKS, "smooth", "closest", "crowd", "length")), 0.3)

    def __init__(self, rank: int, one_sided: bool, saved: Digest | None = None) -> None:
        super().__init__(saved)
        self._rank, self.one_sided = rank, one_sided

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        if not (knowledge.has_two_sides and fits_dense(graph)):
            return None
        if len(graph.entities) <= _LARGE or graph.forecast is not None:  # each step of a forecast would factorise anew
            return cls(0, one_sided=False)
        tails = int(np.count_nonzero(knowledge.known.role_counts(0)))
        rank = min(round(_RANK * min(options.effort, 1) ** 0.5), tails // _TAILS_PER_RANK, _MOST_NUMBERS // tails)
        return cls(rank, one_sided=True)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"rank": np.array([self._rank]), "one_sided": np.array([self.one_sided])}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        return cls(int(arrays["rank"][0]), bool(arrays["one_sided"][0]), arrays)

    def work_out(self, knowledge: Knowledge) -> Digest:
        if not self._rank:
            return {}
        heads, tails = (np.flatnonzero(knowledge.known.role_counts(relation)) for relation in (1, 0))
        basis = leading_directions(SparseMatrix(knowledge.links.host[heads][:, tails]), self._rank)
        return {"tails": tails, "basis": basis.half().numpy()}

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations) = inquiry.knowledge, inquiry.questions
        links = knowledge.links
        forth, back = (partial(_onto, knowledge, roles) for roles in (relations, reverse(relations)))
        # A walk that returns to the head says only what is known.
        starts = links.host[heads], inquiry.answer_shares
        peers, even = (inquiry.without_heads(stepped(rows, links, inquiry.device)) for rows in starts)
        masses = forth({"3": peers, "even": even, "picky": peers * knowledge.derived(_pickiness).to(inquiry.device)})
        masses |= forth(back({"5": masses["3"], "favourites": inquiry.new_shares[0].T}))
        proposals = inquiry.best((masses["3"] + masses["5"]).T, _PROPOSED)
        return _Tasted(proposals, masses, inquiry, self.digest(knowledge))


def _pickiness(knowledge: Knowledge) -> Tensor:
    return torch.from_numpy(_USUAL_ROOT / np.sqrt(knowledge.known.degrees.clip(min=1))).float()[:, None]


def _onto(knowledge: Knowledge, roles: np.ndarray, tables: dict[str, Tensor]) -> dict[str, Tensor]:
    """A step from each table. For a lone question the time goes on reading the links, so its tables share a pass."""
    if len(roles) > 1:
        return {name: knowledge.onto(table, roles) for name, table in tables.items()}
    moved = knowledge.onto(torch.cat(list(tables.values()), 1), roles.repeat(len(tables)))
    return dict(zip(tables, moved.split(1, dim=1), strict=True))


class _Tasted(Masses):
    def __init__(self, proposals: Proposals, masses: dict[str, Tensor], inquiry: Inquiry, digest: Digest) -> None:
        super().__init__(proposals, {f"tastes.{name}": (table, _FLOOR) for name, table in masses.items()})
        self._inquiry, self._digest = inquiry, digest

    def features(self, cells: Cells) -> Features:
        known, questions = self._inquiry.known, self._inquiry.questions
        values = np.zeros((4, len(cells.ids)), np.float32)
        bounds = np.searchsorted(cells.questions, np.arange(len(questions.heads) + 1))
        for (first, stop), start, count in zip(pairwise(bounds), *known.spans(*questions), strict=True):
            candidates, answers = cells.entities[first:stop], known.tails[start : start + count]
            values[:3, first:stop] = self._likenesses(candidates, answers[:: 1 + count // _COMPARED])
            if "basis" in self._digest:
                values[3, first:stop] = self._smooth(candidates, answers)
        names = (f"tastes.{name}" for name in ("closest", "crowd", "length", "smooth"))
        return super().features(cells) | dict(zip(names, values, strict=True))

    def _likenesses(self, candidates: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """A known answer is compared with the others. Cosines count from 0, so that having none is like strangers."""
        table = self._inquiry.rows.model.entities
        rows, known = (table.index_select(0, torch.from_numpy(ids).to(table.device)) for ids in (candidates, answers))
        lengths = rows.norm(dim=1).cpu().numpy()
        cosines = (normalize(known) @ rows.T).cpu().numpy() * (_SHARPNESS / (lengths + 1e-6))
        cosines[answers[:, None] == candidates] = -np.inf
        return np.stack([cosines.max(0, initial=0), np.log1p(np.exp(cosines).sum(0)), lengths])

    def _smooth(self, candidates: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """x D^(-1/2) V Vᵀ D^(1/2), less a known answer's part in its own value. It is 0 where heads are asked for."""
        tails, basis = self._digest["tails"], torch.from_numpy(self._digest["basis"])
        answers = answers[find(tails, answers) >= 0]
        if not len(answers):
            return np.zeros(len(candidates))
        places, degrees = find(tails, candidates), self._inquiry.known.degrees
        rows, known = (
            basis.index_select(0, torch.from_numpy(at.clip(min=0))).float() for at in (places, find(tails, answers))
        )
        projected = (rows @ (torch.from_numpy(degrees[answers] ** -0.5).float() @ known)).numpy() * degrees[
            candidates
        ] ** 0.5
        is_known = find(answers, candidates) >= 0
        projected[is_known] -= np.square(rows.numpy()[is_known]).sum(1)
        return np.arcsinh(projected * (places >= 0) / _SMOOTH_UNIT)
