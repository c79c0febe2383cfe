"""Whole profiles as evidence. An entity's profile is its row of X, which has a column for each (relation, tail).

EASE (Steck 2019) is the ridge regression of each column on all the others. With G = λ (X Xᵀ + λ)⁻¹, its fitted value is

    X[h, j] − (G X)[h, j] / (1 − xⱼᵀ G xⱼ / λ)

so it takes one inverse over the entities, however many columns there are.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.devices import picked
from tercet.graph.arrays import run_starts
from tercet.graph.graph import Graph
from tercet.graph.index import directed_id, reverse
from tercet.links.evidence.digests import Digest, DigestingSource
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, fits_dense, logged
from tercet.links.options import TrainOptions
from tercet.sparse import SparseMatrix

_MOST_ENTITIES = 4_000  # an inverse of this size takes a second, and 64 MB
_MOST_MEMBERS = 6_000  # which leaves room for updates
_PENALTY = 4.0  # λ, for each fact in the mean profile
_WAYS = ("forth", "back")
_FEATURES = (*(f"{name}_{way}" for name in ("ease", "votes") for way in _WAYS), "overlap")
_FITTED_UNIT, _OVERLAP_FLOOR, _PROPOSED = 0.02, 0.03, 30
_COLUMNS_AT_ONCE = 512


class ProfileEvidence(DigestingSource):
    """Each is worked out `forth`, from the head's profile, and `back`, from the candidate's:

    ease: EASE's fitted value.
    votes: of the entities that have this answer, each by the square of its profile's Jaccard overlap with the asker's.
    """

    name, dense, presumed = "profiles", True, True
    network = dict.fromkeys((f"profiles.{name}" for name in _FEATURES), 0.5)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        is_small = np.count_nonzero(knowledge.known.degrees) <= _MOST_ENTITIES and fits_dense(graph)
        return cls() if is_small and graph.forecast is None else None

    @classmethod
    def restore(cls, arrays: Digest, graph: Graph) -> Self:
        return cls(arrays)

    def work_out(self, knowledge: Knowledge) -> Digest:
        """G, and the formula's denominators: a column's is at the places of its facts in the index."""
        profiles = knowledge.derived(_profiles)
        shared = _shared(profiles)
        penalty = _PENALTY * float(shared.diagonal().mean())
        shared.diagonal().add_(penalty)
        kernel = torch.cholesky_inverse(torch.linalg.cholesky(shared)).mul_(penalty).T.contiguous()
        spare = (1 - _forms(profiles.columns, kernel) / penalty).clip(min=1e-3)
        return {"kernel": kernel.numpy(), "spare": np.repeat(spare, profiles.sizes)}

    def examine(self, inquiry: Inquiry) -> Findings:
        return _Fitted(inquiry, self.digest(inquiry.knowledge))


class _Profiles(NamedTuple):
    members: np.ndarray
    """The entities that the kernels cover: all that have a fact, unless updates have outgrown the limit."""
    columns: scipy.sparse.csr_array
    """Xᵀ, over the members."""
    sizes: np.ndarray
    """Of the columns, over all entities."""
    is_distinct: np.ndarray
    """An undirected relation has each column twice, and a copy would predict it."""


class _Fitted(Findings):
    def __init__(self, inquiry: Inquiry, digest: Digest) -> None:
        self._inquiry, self._spare = inquiry, digest["spare"]
        knowledge, (heads, relations) = inquiry.knowledge, inquiry.questions
        members = knowledge.derived(_profiles).members
        askers = scipy.sparse.eye_array(inquiry.known.entities, dtype=np.float32, format="csr")[heads]
        given = [SparseMatrix(rows[:, members]) for rows in (askers, inquiry.answer_shares.sign())]

        def table(rows: SparseMatrix, kernel: Tensor) -> Tensor:
            whole = kernel.new_zeros(inquiry.known.entities, len(heads))
            return whole.index_copy_(0, torch.from_numpy(members), (rows @ kernel).T).to(inquiry.device)

        self._tables = tables = dict[str, Tensor]()
        for name, kernel in (("ease", torch.from_numpy(digest["kernel"])), ("votes", knowledge.derived(_overlaps))):
            alike, tables[f"{name}_back"] = (table(rows, kernel) for rows in given)
            tables[f"{name}_forth"] = knowledge.carried(alike, relations)
            if name == "votes":
                tables["overlap"] = alike
        merits = -(tables["ease_forth"] + tables["ease_back"]), tables["votes_forth"] + tables["votes_back"]
        self.cells, self.chances = Proposals.joined(*(inquiry.best(each.T, _PROPOSED) for each in merits))

    def features(self, cells: Cells) -> Features:
        known, (heads, relations) = self._inquiry.known, self._inquiry.questions
        values = {name: picked(table, cells.entities, cells.questions) for name, table in self._tables.items()}
        columns = {
            "forth": known.spans(cells.entities, reverse(relations)[cells.questions])[0],
            "back": known.spans(heads, relations)[0][cells.questions],
        }
        features = {}
        for way in _WAYS:  # an empty column reads another's denominator, under a numerator of 0
            fitted = cells.known - values.pop(f"ease_{way}") / self._spare.take(columns[way], mode="clip")
            features[f"profiles.ease_{way}"] = np.arcsinh(fitted / _FITTED_UNIT)
        return features | {f"profiles.{name}": logged(each, _OVERLAP_FLOOR) for name, each in values.items()}


def _profiles(knowledge: Knowledge) -> _Profiles:
    known = knowledge.known
    members = np.sort(np.argsort(-known.degrees, kind="stable")[: min(_MOST_MEMBERS, np.count_nonzero(known.degrees))])
    heads, relations = known.keys_at(slice(None))
    starts = run_starts(heads * known.directed_relations + relations)
    bounds = np.append(starts, len(known))
    columns = scipy.sparse.csr_array(
        (np.ones(len(known), np.float32), known.tails, bounds), (len(starts), known.entities)
    )[:, members]
    is_copy = np.isin(relations[starts], directed_id(np.array(knowledge.graph.undirected, int)))
    return _Profiles(members, columns, np.diff(bounds), ~is_copy)


def _shared(profiles: _Profiles) -> Tensor:
    """X Xᵀ."""
    distinct = profiles.columns[profiles.is_distinct]
    return torch.from_numpy((distinct.T.tocsr() @ distinct).toarray())


def _overlaps(knowledge: Knowledge) -> Tensor:
    shared = _shared(knowledge.derived(_profiles))
    sizes = shared.diagonal().clone()
    return shared.div_((sizes[:, None] + sizes).sub_(shared)).square_().fill_diagonal_(0)


def _forms(columns: scipy.sparse.csr_array, kernel: Tensor) -> np.ndarray:
    """xᵀ kernel x, for each row x."""
    parts = (columns[start : start + _COLUMNS_AT_ONCE] for start in range(0, columns.shape[0], _COLUMNS_AT_ONCE))
    return np.concatenate([part.multiply((SparseMatrix(part) @ kernel).numpy()).sum(1) for part in parts])
