"""Triples that may be true, yet are no use as suggestions: they follow from the ontology, or name a blank node.

Unlike contradictions they keep their scores and probabilities, since held-out facts are often of these kinds.
"""

import numpy as np
import torch
from torch import Tensor

from tercet.graph.index import forwards
from tercet.links.evidence.knowledge import Knowledge, hide
from tercet.links.ranking import among_columns, at_columns


def blank_nodes(knowledge: Knowledge) -> np.ndarray:
    """A mask over the entities. Read it through `knowledge.derived`."""
    graph = knowledge.graph
    if graph.rdf is None and knowledge.consequences is None:
        return np.zeros(len(graph.entities), bool)
    return np.array([name.startswith("_:") for name in graph.entities])


def hide_blank_nodes(
    knowledge: Knowledge, scores: Tensor, heads: np.ndarray, relations: np.ndarray, columns: np.ndarray | None
) -> None:
    """Give them −∞ in scores over the entities or just the sorted `columns`, except where they are known answers."""
    is_blank = at_columns(knowledge.derived(blank_nodes), columns)
    if is_blank.any():
        hidden = np.tile(is_blank, (len(heads), 1))
        hidden[among_columns(*knowledge.known.answers(heads, relations), columns)] = False
        scores.masked_fill_(torch.from_numpy(hidden).to(scores.device), -torch.inf)


def hide_implied(
    knowledge: Knowledge, scores: Tensor, heads: np.ndarray, relations: np.ndarray, columns: np.ndarray | None = None
) -> None:
    if knowledge.consequences is not None:
        for rows, places in knowledge.consequences.following(heads, relations, columns):
            hide(scores, rows, places)


def are_implied(knowledge: Knowledge, triples: np.ndarray) -> np.ndarray:
    if knowledge.consequences is None:
        return np.zeros(len(triples), bool)
    return knowledge.consequences.follow(*forwards(triples).T)


def are_news(knowledge: Knowledge, triples: np.ndarray) -> np.ndarray:
    """Whether each triple is neither implied nor about a blank node."""
    return ~are_implied(knowledge, triples) & ~knowledge.derived(blank_nodes)[triples[:, ::2]].any(1)
