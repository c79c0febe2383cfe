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

from tercet.graph.arrays import run_starts
from tercet.graph.index import directed_id, reverse
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Source, fits_dense, logged
from tercet.links.options import TrainOptions
from tercet.sparse import SparseMatrix

_MOST_ENTITIES = 4_000  # an inverse of this size takes a second or two
_MOST_MEMBERS = 6_000  # which leaves room for updates
_PENALTIES = {"close": 0.7, "broad": 4.0}  # λ, for each fact in the mean profile
_WAYS = ("forth", "back")
_FEATURES = (*(f"{name}_{way}" for name in (*_PENALTIES, "votes") for way in _WAYS), "overlap")
_FITTED_UNIT, _OVERLAP_FLOOR, _PROPOSED = 0.02, 0.03, 30
_COLUMNS_AT_ONCE = 512


class ProfileEvidence(Source):
    """Each is worked out `forth`, from the head's profile, and `back`, from the candidate's:

    close, broad: EASE's fitted value, under a light and a heavy penalty.
    votes: of the entities that have this answer, each by the square of its profile's Jaccard overlap with the asker's.
    """

    name, dense, presumed = "profiles", True, True
    network = dict.fromkeys((f"profiles.{name}" for name in _FEATURES), 0.5)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        is_small = np.count_nonzero(knowledge.known.degrees) <= _MOST_ENTITIES and fits_dense(graph)
        return cls() if is_small and graph.forecast is None else None

    def examine(self, inquiry: Inquiry) -> Findings:
        return _Fitted(inquiry, inquiry.knowledge.derived(_kernels))


class _Kernels(NamedTuple):
    members: np.ndarray
    """The entities that the kernels cover: all that have a fact, unless updates have outgrown the limit."""
    by_name: dict[str, Tensor]
    spare: dict[str, np.ndarray]
    """For each penalty, the formula's denominator: a column's is at the places of its facts in the index."""


class _Fitted(Findings):
    def __init__(self, inquiry: Inquiry, kernels: _Kernels) -> None:
        self._inquiry, self._spare = inquiry, kernels.spare
        (heads, relations), members = inquiry.questions, kernels.members
        askers = scipy.sparse.eye_array(inquiry.known.entities, dtype=np.float32, format="csr")[heads]
        given = [SparseMatrix(rows[:, members]) for rows in (askers, inquiry.answer_shares.sign())]

        def table(rows: SparseMatrix, kernel: Tensor) -> Tensor:
            whole = kernel.new_zeros(inquiry.known.entities, len(heads))
            return whole.index_copy_(0, torch.from_numpy(members), (rows @ kernel).T)

        self._tables = tables = dict[str, Tensor]()
        for name, kernel in kernels.by_name.items():
            alike, tables[f"{name}_back"] = (table(rows, kernel) for rows in given)
            tables[f"{name}_forth"] = inquiry.knowledge.carried(alike, relations)
            if name == "votes":
                tables["overlap"] = alike
        merits = -(tables["broad_forth"] + tables["broad_back"]), tables["votes_forth"] + tables["votes_back"]
        self.cells, self.chances = Proposals.joined(*(inquiry.best(each.T, _PROPOSED) for each in merits))

    def features(self, cells: Cells) -> Features:
        known, (heads, relations) = self._inquiry.known, self._inquiry.questions
        values = {name: table.numpy()[cells.entities, cells.questions] for name, table in self._tables.items()}
        columns = {
            "forth": known.spans(cells.entities, reverse(relations)[cells.questions])[0],
            "back": known.spans(heads, relations)[0][cells.questions],
        }
        features = {}
        for name, spare in self._spare.items():
            for way in _WAYS:  # an empty column reads another's denominator, under a numerator of 0
                fitted = cells.known - values.pop(f"{name}_{way}") / spare.take(columns[way], mode="clip")
                features[f"profiles.{name}_{way}"] = np.arcsinh(fitted / _FITTED_UNIT)
        return features | {f"profiles.{name}": logged(each, _OVERLAP_FLOOR) for name, each in values.items()}


def _kernels(knowledge: Knowledge) -> _Kernels:
    known = knowledge.known
    members = np.sort(np.argsort(-known.degrees, kind="stable")[: min(_MOST_MEMBERS, np.count_nonzero(known.degrees))])
    heads, relations = known.keys_at(slice(None))
    starts = run_starts(heads * known.directed_relations + relations)
    bounds = np.append(starts, len(known))
    columns = scipy.sparse.csr_array(
        (np.ones(len(known), np.float32), known.tails, bounds), (len(starts), known.entities)
    )[:, members]
    # An undirected relation has each column twice, and a copy would predict it.
    distinct = columns[~np.isin(relations[starts], directed_id(np.array(knowledge.graph.undirected, int)))]
    shared = torch.from_numpy((distinct.T @ distinct).toarray(order="C"))
    sizes = shared.diagonal().clone()
    kernels = {"votes": (shared / (sizes[:, None] + sizes).sub_(shared)).square_().fill_diagonal_(0)}
    spare = {}
    for name, factor in _PENALTIES.items():
        penalty = factor * float(sizes.mean())
        shared.diagonal().copy_(sizes + penalty)
        kernels[name] = torch.cholesky_inverse(torch.linalg.cholesky(shared)).mul_(penalty).T.contiguous()
        spare[name] = np.repeat((1 - _forms(columns, kernels[name]) / penalty).clip(min=1e-3), np.diff(bounds))
    return _Kernels(members, kernels, spare)


def _forms(columns: scipy.sparse.csr_array, kernel: Tensor) -> np.ndarray:
    """xᵀ kernel x, for each row x."""
    parts = (columns[start : start + _COLUMNS_AT_ONCE] for start in range(0, columns.shape[0], _COLUMNS_AT_ONCE))
    return np.concatenate([part.multiply((SparseMatrix(part) @ kernel).numpy()).sum(1) for part in parts])
