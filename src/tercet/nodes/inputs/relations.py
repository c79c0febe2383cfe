"""Edges with relations: how a node gathers over them, and what they say of it. Each direction is a channel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from tercet.errors import InputError
from tercet.graph.arrays import find, pair_keys
from tercet.graph.graph import Graph
from tercet.io.nodes.task import NodeGraph
from tercet.sparse import SparseMatrix

_FEWEST_SHARING, _MOST_SHARED = 5, 2000


class Relations:
    """A graph's edges as messages, in the channels of a run's relations. Those of other relations are not sent."""

    def __init__(self, graph: Graph, known: list[str], device: torch.device) -> None:
        relations = pd.Index(known).get_indexer(graph.relations)[graph.facts.triples[:, 1]]
        facts, relations = graph.facts[relations >= 0], relations[relations >= 0]
        heads, tails = facts.triples[:, ::2].T
        self.names, self.channel_count, self.device = graph.entities, 2 * len(known), device
        self.targets, self.sources = np.concatenate([heads, tails]), np.concatenate([tails, heads])
        self.channels = np.concatenate([2 * relations, 2 * relations + 1])
        self._weights = np.tile(np.ones(len(facts), np.float32) if facts.weights is None else facts.weights, 2)

    def gather(self, values: Tensor, gates: Tensor) -> Tensor:
        """For each node, Σ gates[c] ⊙ (the mean of the values in channel c) / √(the channels that it has).

        It costs as much as the edges do, however many relations there are.
        """
        means, channels, sums = self._matrices
        return sums @ ((means @ values) * (channels @ gates))

    @cached_property
    def _matrices(self) -> list[SparseMatrix]:
        """A slot is a channel that a node has. These are slots by nodes, slots by channels, and nodes by slots."""
        keys, slots = np.unique(pair_keys(self.targets, self.channels, self.channel_count), return_inverse=True)
        (owners, channels), each, nodes = np.divmod(keys, self.channel_count), np.arange(len(keys)), len(self.names)
        parts = [
            (self._weights / np.bincount(slots, self._weights)[slots], slots, self.sources, (len(keys), nodes)),
            (np.ones(len(keys)), each, channels, (len(keys), self.channel_count)),
            (np.bincount(owners)[owners] ** -0.5, owners, each, (nodes, len(keys))),
        ]
        return [
            SparseMatrix(scipy.sparse.csr_array((values, (rows, columns)), shape, np.float32), self.device)
            for values, rows, columns, shape in parts
        ]


def require_known_relations(graph: NodeGraph, known: list[str]) -> None:
    """A new relation beside the known ones is only an edge. In place of one, it is most likely misnamed."""
    new = [name for name in graph.graph.relations if name not in known]
    if new and (absent := [name for name in known if name not in graph.graph.relations]):
        cause = f"the edges have the relation {new[0]!r}, which the run does not know, and lack its {absent[0]!r}"
        raise InputError(f"{cause}: name relations, and the files that stand for them, as in training")


@dataclass(frozen=True, kw_only=True)
class Links:
    """A node's count of edges in each channel, and a flag for each link that many nodes share, such as to a type."""

    channels: list[int]
    neighbours: list[str]

    @classmethod
    def fit(cls, relations: Relations) -> Links:
        nodes = len(relations.names)
        keys, counts = np.unique(pair_keys(relations.channels, relations.sources, nodes), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_SHARED]
        channels, neighbours = np.divmod(keys[commonest[counts[commonest] >= _FEWEST_SHARING]], nodes)
        return cls(channels=channels.tolist(), neighbours=[relations.names[at] for at in neighbours])

    def encode(self, relations: Relations) -> SparseMatrix:
        nodes, targets = len(relations.names), relations.targets
        neighbours = pd.Index(relations.names).get_indexer(self.neighbours)
        keys = np.where(neighbours < 0, -1, pair_keys(np.array(self.channels, np.int64), neighbours, nodes))
        order = np.argsort(keys)
        found = find(keys[order], pair_keys(relations.channels, relations.sources, nodes))
        rows, columns = targets[found >= 0], order[found[found >= 0]]
        flags = scipy.sparse.csr_array((np.bincount(rows)[rows] ** -0.5, (rows, columns)), (nodes, len(keys)))
        shape = nodes, relations.channel_count
        counts = scipy.sparse.csr_array((np.ones(len(targets)), (targets, relations.channels)), shape)
        return SparseMatrix(scipy.sparse.hstack([counts.log1p() / 2, flags], "csr", np.float32), relations.device)
