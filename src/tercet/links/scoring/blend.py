"""The delivered score: the embedding's, re-weighted by relation, plus a prior and a bonus where rules reach.

    score(h, r, t) = a[r] · embedding + b[r] · (t's counts of facts) + c[r] · (t's ties to h) + network(evidence)

A known fact is taken out of every count that its own score reads, so it is scored as if it were a new one.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tercet.graph.arrays import spread
from tercet.graph.index import FactIndex
from tercet.links.evidence import rule_evidence as evidence
from tercet.links.evidence.rule_evidence import Evidence

_PRIORS, _TIES, _CONTEXT, _HIDDEN = 5, 3, 6, 32
TIE_VALUE = 4.0  # of a tie that holds: one can rule an answer out, which takes a large term
_ENTRIES_AT_ONCE = 1 << 14


class Blend(nn.Module):
    """The fitted numbers. Each relation's own are held near zero, so a rare relation goes by the shared ones."""

    def __init__(self, directed_relations: int) -> None:
        super().__init__()
        inputs, generator = evidence.FEATURES + _CONTEXT, torch.Generator().manual_seed(0)
        self.linear = nn.Parameter(torch.tensor([1.0] + [0.0] * (_PRIORS + _TIES)))
        self.hidden = nn.Parameter(torch.randn(inputs, _HIDDEN, generator=generator) / inputs**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(_HIDDEN))
        self.output = nn.Parameter(torch.zeros(_HIDDEN))
        self.own_linear = nn.Parameter(torch.zeros(directed_relations, 1 + _PRIORS + _TIES))
        self.own_hidden_bias = nn.Parameter(torch.zeros(directed_relations, _HIDDEN))
        self.own_output = nn.Parameter(torch.zeros(directed_relations, _HIDDEN))

    def weights(self, relations: Tensor | int) -> Tensor:
        """(..., 9): those of the embedding's score, of the priors and of the ties."""
        return self.linear + self.own_linear[relations]

    def bonus(self, inputs: Tensor, relations: Tensor | int) -> Tensor:
        """(..., entries, inputs) and (...) -> (..., entries)."""
        hidden = (inputs @ self.hidden).add_((self.hidden_bias + self.own_hidden_bias[relations]).unsqueeze(-2)).relu_()
        return (hidden @ (self.output + self.own_output[relations]).unsqueeze(-1)).squeeze(-1)


class Inputs(NamedTuple):
    """For each (question, entity) that a rule reaches: its place in the flattened scores, and the network's inputs."""

    cells: np.ndarray
    values: Tensor


def priors(as_tail: np.ndarray, as_head: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """(5, ...), from an entity's counts of facts: as the relation's tail, as its head, and in all."""
    as_tail, as_head, degree = (np.asarray(count, np.float32) for count in (as_tail, as_head, degree))
    return np.stack([np.log1p(as_tail), as_tail > 0, np.log1p(as_head), np.log1p(degree), degree > 0], dtype=np.float32)


def ties(facts: FactIndex, heads: np.ndarray, relations: np.ndarray) -> list[np.ndarray]:
    """Places in the flattened scores where the entity is the head itself, or is already linked to it by another
    directed relation: one that points the same way as the question's, or one that points the other way."""
    questions, positions = spread(facts.head_starts[heads], facts.degrees[heads])
    cells = questions * facts.entities + facts.tails[positions]
    differences = facts.keys_at(positions)[1] ^ relations[questions]
    opposed = (differences & 1).astype(bool)
    return [np.arange(len(heads)) * facts.entities + heads, cells[(differences > 0) & ~opposed], cells[opposed]]


def network_inputs(
    facts: FactIndex, found: Evidence, scores: Tensor, heads: np.ndarray, relations: np.ndarray
) -> Inputs:
    """`scores` is the embedding's (questions, entities), on the CPU. The questions are sorted by relation."""
    cells = found.questions * facts.entities + found.entities
    values = np.empty((evidence.FEATURES + _CONTEXT, len(cells)), np.float32)
    values[: evidence.FEATURES] = found.features
    own, lead, *counts = values[evidence.FEATURES :]
    own[:] = scores.numpy().ravel()[cells]
    lead[:] = scores.amax(1).numpy()[found.questions] - own
    counts[0][:] = facts.spans(heads, relations)[1][found.questions]
    counts[1][:] = facts.degrees[heads][found.questions]
    counts[2][:] = facts.degrees[found.entities]
    for relation, rows in relation_runs(relations):
        part = slice(*np.searchsorted(found.questions, [rows.start, rows.stop]))
        counts[3][part] = facts.role_counts(relation)[found.entities[part]]
    np.log1p(values[-4:] - found.known, out=values[-4:])
    values[evidence.FEATURES :] *= 0.25
    return Inputs(cells, torch.from_numpy(values).T)


def relation_runs(relations: np.ndarray) -> list[tuple[int, slice]]:
    """Each relation of a sorted array, with its positions."""
    distinct, starts = (array.tolist() for array in np.unique(relations, return_index=True))
    return list(zip(distinct, map(slice, starts, [*starts[1:], len(relations)]), strict=True))


@torch.no_grad()
def apply_blend(
    blend: Blend, facts: FactIndex, found: Evidence, scores: Tensor, heads: np.ndarray, relations: np.ndarray
) -> Tensor:
    """The delivered scores, from the embedding's. The questions are sorted by relation."""
    inputs = network_inputs(facts, found, scores, heads, relations)
    blended = torch.empty_like(scores)
    flat = blended.numpy().ravel()
    for relation, rows in relation_runs(relations):
        weights = blend.weights(relation).numpy()
        as_tail, as_head = facts.role_counts(relation), facts.role_counts(relation ^ 1)
        prior = np.einsum("k,ke->e", weights[1:-_TIES], priors(as_tail, as_head, facts.degrees))
        torch.add(torch.from_numpy(prior), scores[rows], alpha=float(weights[0]), out=blended[rows])

        questions, tails = facts.answers(heads[rows], relations[rows])
        used = np.flatnonzero(as_tail)
        shift = np.zeros_like(prior)
        without = priors(as_tail[used] - 1, as_head[used], facts.degrees[used] - 1)
        shift[used] = np.einsum("k,ke->e", weights[1:-_TIES], without) - prior[used]
        flat[(questions + rows.start) * facts.entities + tails] += shift[tails]
        for cells, weight in zip(ties(facts, heads[rows], relations[rows]), weights[-_TIES:], strict=True):
            flat[cells + rows.start * facts.entities] += TIE_VALUE * weight  # once, even if a cell is listed twice

        first, stop = np.searchsorted(inputs.cells, np.array([rows.start, rows.stop]) * facts.entities)
        for start in range(first, stop, _ENTRIES_AT_ONCE):
            part = slice(start, min(start + _ENTRIES_AT_ONCE, stop))
            flat[inputs.cells[part]] += blend.bonus(inputs.values[part], relation).numpy()
    return blended
