"""What a source of evidence is: it fits itself on known facts, and gives named features for candidate answers.

A new source is one file with a subclass of `Source`, and a line in `catalogue.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.devices import picked, put
from tercet.graph.graph import Graph
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.sparse import SparseMatrix

Features = dict[str, np.ndarray]
Reason = dict[str, Any]

MOST_DENSE_ENTITIES, MOST_DENSE_FACTS = 300_000, 2_000_000
"""A dense source passes over the whole graph for each question, so it serves graphs up to these sizes."""
_SPARSE_COST = 50  # of a term of a sparse product, in terms of a dense one


@dataclass(frozen=True)
class Cells:
    """Candidate answers to a block of questions, grouped by question."""

    ids: np.ndarray
    questions: np.ndarray
    entities: np.ndarray
    known: np.ndarray
    """Whether each is a known fact that does not recur. Counts and rules leave it out of its own features."""


class Findings:
    """What a source found for one block of questions. None of it depends on a held-out answer."""

    cells: np.ndarray
    """Sorted and distinct: its candidates. Other cells' linear features must be `background` or `linear_rows`."""
    chances: np.ndarray | None = None
    """A rough chance for each of them, if the source vouches for them. The blend's network scores just those."""
    chances_are_rates: ClassVar[bool] = False
    """Whether they were counted, as a rule's confidence is. Others only compare within a question."""

    def features(self, cells: Cells) -> Features:
        """One value for each cell, by name."""
        raise NotImplementedError

    def background(self, relation: int, entities: np.ndarray | slice) -> Features:
        """The linear features of entities that no source proposes. One that is left out is 0."""
        return {}

    def linear_rows(self) -> dict[str, Tensor]:
        """Those of a dense source that depend on the head too, as (questions, entities)."""
        return {}


class Masses(Findings):
    """Tables of shape (entities, questions). A feature is log(1 + value / floor)."""

    def __init__(self, proposals: Proposals, tables: Mapping[str, tuple[Tensor, float]]) -> None:
        (self.cells, self.chances), self._tables = proposals, tables

    def features(self, cells: Cells) -> Features:
        return {
            name: logged(picked(table, cells.entities, cells.questions), floor)
            for name, (table, floor) in self._tables.items()
        }


def as_table(rows: scipy.sparse.csr_array, device: torch.device) -> Tensor:
    """Sparse (questions, entities) -> dense (entities, questions)."""
    if device.type == "cpu":
        return torch.from_numpy(rows.T.toarray(order="C"))
    cells = rows.tocoo()
    table = torch.as_tensor(cells.data[:0], device=device).new_zeros(rows.shape[::-1])
    put(table, (cells.col, cells.row), cells.data)
    return table


def stepped(rows: scipy.sparse.csr_array, links: SparseMatrix, device: torch.device) -> Tensor:
    """The table of `rows @ links`, for symmetric links. It is a sparse product unless the rows reach much of them."""
    starts = links.host.indptr
    if _SPARSE_COST * (starts[rows.indices + 1] - starts[rows.indices]).sum() > links.host.nnz * rows.shape[0]:
        return links @ as_table(rows, device)
    return as_table(rows @ links.host, device)


def logged(values: np.ndarray, floor: float | np.ndarray) -> np.ndarray:
    return torch.from_numpy(values / floor).log1p_().numpy()  # NumPy's log1p is vectorised only for AVX-512


def fits_dense(graph: Graph) -> bool:
    return len(graph.entities) <= MOST_DENSE_ENTITIES and len(graph.triples) <= MOST_DENSE_FACTS


def reason(kind: str, text: str, facts: list[tuple[str, str, str]], support: int) -> Reason:
    """A row for `explain` that is no rule's chain."""
    return {"chain": text, "confidence": np.nan, "support": support, "rule": kind, "facts": facts}


class Source:
    """Holds what it has learned, and serves any graph over the same names."""

    name: ClassVar[str]
    linear: tuple[str, ...] = ()
    """The features that the blend weighs by relation."""
    network: Mapping[str, float] = {}
    """The features that the blend's network reads, each with the factor that brings it to about unit size."""
    optional: ClassVar[bool] = True
    """Whether it is dropped where the validation facts do not support it."""
    price: ClassVar[float] = 0.06
    """What it must then add to the log share of an answer, on a large graph. The default is about .008 of MRR."""
    presumed: ClassVar[bool] = False
    """Whether it helps on most graphs, and so is kept where the validation facts are too few to tell."""
    dense: ClassVar[bool] = False
    """Whether it works out a value for every entity."""
    reads_whole_rows: ClassVar[bool] = False
    """Whether it needs the embedding's score of every entity."""
    one_sided: bool = False
    """Whether its questions mostly come from the head, and cost so much that a probability asks no other."""

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        """None if the graph has nothing for it."""
        return cls()

    def extended(self, graph: Graph) -> Self:
        """For a graph with further entities or relations, without fitting again."""
        return self

    def examine(self, inquiry: Inquiry) -> Findings:
        raise NotImplementedError

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        """Rows for `explain`, the strongest first, in the user's names."""
        return []

    def arrays(self) -> dict[str, np.ndarray]:
        """What a run saves."""
        return {}

    def digest(self, knowledge: Knowledge) -> dict[str, np.ndarray]:
        """What a run saves beside those, about the facts that its delivered model knows."""
        return {}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        return cls()
