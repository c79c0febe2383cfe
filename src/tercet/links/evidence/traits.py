"""One attribute of the entities, as `AttributeEvidence` compares them by it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from tercet.devices import picked
from tercet.graph.attributes import Attribute
from tercet.graph.graph import Graph
from tercet.io.facts.account import time_text
from tercet.links.evidence.inquiry import Inquiry
from tercet.links.evidence.source import Cells, Features, as_table, logged
from tercet.sparse import SparseMatrix

_NEAR = 0.01  # of the range of quantiles: differences below this hardly count
_USUAL_GAP = 0.29  # between two quantiles, at the median
_SHARE_FLOOR = 0.02


class Seen(NamedTuple):
    """What a trait says of a block of questions."""

    features: Callable[[Cells], Features]
    liked: Tensor | None = None
    """(entities, questions): how well each entity matches the known answers."""


def trait_names(graph: Graph) -> dict[int, str | None]:
    """Each attribute that is no text, by its number from 1. Number 0 stands for the types, and has no name."""
    names = {at: name for at, (name, each) in enumerate(graph.attributes.items(), 1) if each.type != "text"}
    return {0: None, **names} if _own_types(graph) else dict[int, str | None](names)


def read_trait(graph: Graph, name: str | None, described: int) -> Trait:
    if name is None:
        ids, types = {entity: at for at, entity in enumerate(graph.entities)}, _own_types(graph)
        pairs = [(ids[entity], at) for at, type in enumerate(types) for entity in graph.types[type]]
        entities, values = np.array(pairs, np.int32).reshape(-1, 2).T
        return Category("type", Attribute("category", entities, values, tuple(types)), len(graph.entities))
    attribute = graph.attributes[name]
    if attribute.type == "category":
        return Category(name, attribute, len(graph.entities))
    return Number(name, attribute, len(graph.entities), described)


def _own_types(graph: Graph) -> list[str]:
    """A type that is an entity comes from facts, some of which are held out."""
    return sorted(graph.types.keys() - graph.entities) if graph.types else []


class Category:
    features = ("same", "liked", "usual")

    def __init__(self, name: str, attribute: Attribute, entities: int) -> None:
        self._name = name
        self._levels, codes = np.unique(np.array(attribute.texts, object), return_inverse=True)
        places, shape = (attribute.entities, codes[attribute.values]), (entities, len(self._levels))
        members = scipy.sparse.csr_array((np.ones(len(attribute.values), np.float32), places), shape)
        counts = np.diff(members.indptr)
        members.data[:] = np.repeat(counts.clip(min=1) ** -0.5, counts)
        self._members, self._sizes, self.has = SparseMatrix(members), members.sum(0), counts > 0
        self.varies = len(self._levels) > 1

    def closeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The cosine of their levels."""
        return self._members.host[first].multiply(self._members.host[second]).sum(1)

    def closeness_to(self, heads: np.ndarray, device: torch.device) -> Tensor:
        return self._members @ as_table(self._members.host[heads], device)

    def examine(self, inquiry: Inquiry) -> Seen:
        """`usual` is how often heads of the head's level have a given tail of the candidate's, beside all tails."""
        members, (heads, relations) = self._members, inquiry.questions
        same = self.closeness_to(heads, inquiry.device)
        liked = members @ as_table(inquiry.answer_shares @ members.host, inquiry.device)
        answers = inquiry.knowledge.carried(same, relations)
        by_level = (members.T @ answers) / answers.new_tensor(self._sizes + 1)[:, None]
        tables = {
            "same": (same, 1.0),
            "liked": (liked, _SHARE_FLOOR),
            "usual": (members @ by_level / (answers.mean(0) + 1e-9), 0.3),
        }

        def features(cells: Cells) -> Features:
            return {
                name: logged(picked(table, cells.entities, cells.questions), floor)
                for name, (table, floor) in tables.items()
            }

        return Seen(features, liked)

    def compared(self, first: int, second: int) -> str:
        shared = np.intersect1d(*(self._members.host[[entity]].indices for entity in (first, second)))
        return f"the {self._name} {' and '.join(self._levels[shared])}"


class Number:
    """A value counts by its quantile, so that neither its unit nor an outlier matters."""

    features = ("closeness", "lead", "own", "to_answers", "has")

    def __init__(self, name: str, attribute: Attribute, entities: int, described: int) -> None:
        self._name, self._is_date = name, attribute.type == "date"
        self._values = np.full(entities, np.nan)
        self._values[attribute.entities] = attribute.values
        self.has = ~np.isnan(self._values)
        ordered = np.sort(self._values[:described][self.has[:described]])
        places = np.searchsorted(ordered, self._values) + np.searchsorted(ordered, self._values, side="right")
        self._quantiles = np.where(self.has, places / (2 * max(1, len(ordered))), np.nan).astype(np.float32)
        self.varies = len(ordered) > 0 and ordered[0] < ordered[-1]

    def closeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """0 for two entities as far apart as usual, or without a value."""
        return _closeness(torch.from_numpy(self._quantiles[first] - self._quantiles[second])).numpy()

    def closeness_to(self, heads: np.ndarray, device: torch.device) -> Tensor:
        quantiles = torch.as_tensor(self._quantiles, device=device)
        return _closeness(quantiles[:, None] - quantiles[heads])

    def examine(self, inquiry: Inquiry) -> Seen:
        heads, shares = inquiry.questions.heads, inquiry.answer_shares
        valued = shares @ self.has.astype(np.float32)
        answers = np.divide(
            shares @ np.nan_to_num(self._quantiles), valued, np.full_like(valued, np.nan), where=valued > 0
        )

        def features(cells: Cells) -> Features:
            own, asking = self._quantiles[cells.entities], heads[cells.questions]
            return {
                "closeness": self.closeness(cells.entities, asking),
                "lead": np.nan_to_num(own - self._quantiles[asking]),
                "own": np.nan_to_num(own - 0.5),
                "to_answers": _closeness(torch.from_numpy(own - answers[cells.questions])).numpy(),
                "has": self.has[cells.entities],
            }

        return Seen(features)

    def compared(self, first: int, second: int) -> str:
        values = self._values[[first, second]].tolist()
        return f"{self._name} " + " and ".join(
            time_text(value, "date") if self._is_date else f"{value:.6g}" for value in values
        )


def _closeness(differences: Tensor) -> Tensor:
    return differences.abs_().add_(_NEAR).div_(_USUAL_GAP + _NEAR).log_().neg_().nan_to_num_(0)


type Trait = Category | Number
