"""A small network that passes messages along the likeliest paths from a question's head, and its training.

It has weights for relations and none for entities, so it serves entities that it has never seen. The messages are those
of NBFNet (Zhu et al. 2021), and the search is steered by the network's own scores, as in A*Net (Zhu et al. 2023).
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from tercet.graph.graph import Facts, Graph
from tercet.graph.index import both_directions, forwards_if_undirected
from tercet.links.evidence.frontier import Frontier, Hop
from tercet.links.evidence.inquiry import WIDEST_GAP, Questions
from tercet.links.evidence.knowledge import Knowledge
from tercet.optim.ensemble import ParameterEnsemble

UNREACHED = -4.0
"""The score of an entity that the search does not come to."""
BATCH = 32
_DIM, _ATTENTION_DIM, _RATE = 32, 16, 0.01
_HIDDEN_SHARE, _MOST_HIDDEN = 0.08, 2000  # of the facts at a time, which the others must then lead to


class PathNetwork(nn.Module):
    width: Tensor
    """The facts that a hop follows for one question."""

    def __init__(self, directed_relations: int, hops: int, width: int, seed: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)

        def drawn(scale: float, *shape: int, mean: float = 0.0) -> nn.Parameter:
            return nn.Parameter(mean + scale * torch.randn(shape, generator=generator, dtype=torch.float32))

        self.register_buffer("width", torch.tensor([width]))
        # By the relation that is asked.
        self.asked_start = drawn(1, directed_relations, _DIM)
        self.asked_bias = drawn(0, directed_relations, _DIM)
        self.asked_output = drawn(0, directed_relations, _DIM)
        self.asked_attention = drawn(0.3, directed_relations, _ATTENTION_DIM)
        # By the relation that is followed.
        self.followed_scale = drawn(0.7, directed_relations, _DIM)
        self.followed_shift = drawn(0.3, directed_relations, _DIM)
        self.followed_hop_scale = drawn(0.15, directed_relations, hops, _DIM, mean=1)
        self.followed_attention = drawn(0.3, directed_relations, hops, _ATTENTION_DIM)
        self.mixing = drawn(0.1, hops, _DIM, _DIM)
        self.counting = drawn(0, hops, 3, _DIM)
        self.output, self.output_bias = drawn(0.1, _DIM), drawn(0, 1)

    def forward(self, frontier: Frontier, questions: Questions) -> tuple[np.ndarray, Tensor]:
        """The sorted cells that the search reaches, and their scores."""
        asked = torch.from_numpy(questions.relations)
        states, vectors = frontier.starts(questions.heads), self.asked_start[asked]
        scores, outputs = vectors.new_zeros(len(states)), self.asked_output[asked] + self.output
        for number in range(len(self.mixing)):
            hop = frontier.hop(questions, states, scores.detach().numpy(), int(self.width))
            messages = self._messages(number, hop, asked, frontier.located(states[hop.senders])[0], vectors, scores)
            rows, entities = frontier.located(hop.reached)
            news = self._mixed(number, hop, messages, frontier.log_degrees[entities])
            news = (news + _rows(self.asked_bias[asked], rows)).relu()

            earlier, states = states, np.union1d(states, hop.reached)
            old, new = (torch.from_numpy(np.searchsorted(states, each)) for each in (earlier, hop.reached))
            vectors = vectors.new_zeros(len(states), _DIM).index_copy_(0, old, vectors)
            updated = rms_norm(vectors.index_select(0, new) + news, (_DIM,), eps=1.0)
            vectors = vectors.index_copy_(0, new, updated)
            scores = scores.new_zeros(len(states)).index_copy_(0, old, scores)
            scores = scores.index_copy_(0, new, 2 * (updated * _rows(outputs, rows)).sum(1) + 4 * self.output_bias)
        cells = np.flatnonzero(states % 2 == 0)
        return states[cells] // 2, _rows(scores, cells).clamp(-WIDEST_GAP, WIDEST_GAP)

    def with_relations(self, directed_relations: int) -> PathNetwork:
        """A copy in which each further relation is the mean of the known ones."""
        wider = PathNetwork(directed_relations, len(self.mixing), int(self.width)).requires_grad_(False)
        for weight, old in zip(wider.parameters(), self.parameters(), strict=True):
            weight[: len(old)], weight[len(old) :] = old, old.mean(0)
        return wider

    def _messages(
        self, number: int, hop: Hop, asked: Tensor, rows: np.ndarray, vectors: Tensor, scores: Tensor
    ) -> Tensor:
        """One for each bundle. The sender's score opens its gate, which is how the search learns where to go."""
        attention = self.asked_attention[asked] @ self.followed_attention[:, number].T
        gates = _rows(attention.flatten(), rows * attention.shape[1] + hop.relations) + _rows(scores, hop.senders) / 2
        gates = 2 * gates.sigmoid() * _counts(hop.bundles) ** -0.25
        scales = _rows(self.followed_scale * self.followed_hop_scale[:, number], hop.relations)
        return _rows(self.followed_shift, hop.relations).addcmul(_rows(vectors, hop.senders), scales) * gates[:, None]

    def _mixed(self, number: int, hop: Hop, messages: Tensor, log_degrees: np.ndarray) -> Tensor:
        """What each state that the hop reaches makes of its messages."""
        counts, sums = _counts(hop.receivers), messages.new_zeros(len(hop.reached), _DIM)
        sums = sums.index_add_(0, torch.from_numpy(hop.receivers), _rows(messages, hop.bundles))
        sizes = torch.stack([torch.from_numpy(log_degrees) - 1.5, counts.log(), torch.ones_like(counts)], 1)
        return torch.addmm(sizes @ self.counting[number], sums * counts.rsqrt()[:, None], self.mixing[number])


def log_totals(rows: np.ndarray, scores: Tensor, questions: int, entities: int) -> Tensor:
    """Of each question's softmax, given the scores of some of its entities. The others are unreached."""
    others = (entities - torch.from_numpy(rows).bincount(minlength=questions)).clamp(min=1).to(scores.dtype)
    return (others * np.exp(UNREACHED)).index_add(0, torch.from_numpy(rows), scores.exp()).log()


def trained(network: PathNetwork, graph: Graph, steps: int, rng: np.random.Generator) -> PathNetwork:
    """The running average of its weights, as it learns to find facts that are hidden from it."""
    optimizer = torch.optim.Adam(network.parameters(), _RATE, fused=True)
    ensemble, entities = ParameterEnsemble(network, power=3), len(graph.entities)
    for knowledge, facts in islice(_batches(graph, rng), steps):
        heads, relations, tails = facts.T
        cells, scores = network(knowledge.derived(Frontier), Questions(heads, relations))
        rows, reached = np.divmod(cells, entities)
        new = np.flatnonzero(~knowledge.known.contains(heads[rows], relations[rows], reached))
        leads = _rows(scores, np.flatnonzero(reached == tails[rows])) - UNREACHED
        loss = log_totals(rows[new], _rows(scores, new), len(facts), entities).sum() - leads.sum()
        optimizer.zero_grad()
        (loss / len(facts)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        ensemble.update()
    return ensemble.averaged().requires_grad_(False)


def _batches(graph: Graph, rng: np.random.Generator) -> Iterator[tuple[Knowledge, np.ndarray]]:
    """Without end: directed facts, and a graph that lacks them."""
    facts = Facts(graph.facts.triples).distinct(graph.undirected)
    count = min(int(_HIDDEN_SHARE * len(facts)) + 1, _MOST_HIDDEN)
    while True:
        is_hidden = rng.permutation(len(facts)) < count
        knowledge = Knowledge(graph.with_facts(facts[~is_hidden]))
        hidden = rng.permutation(both_directions(facts.triples[is_hidden])).astype(np.int64)
        hidden[:, 1] = forwards_if_undirected(hidden[:, 1], graph.undirected)
        is_open = ~knowledge.known.strangers(hidden).any(1)
        hidden = hidden[is_open] if is_open.any() else hidden
        for batch in np.array_split(hidden, max(1, len(hidden) // BATCH)):
            yield knowledge, batch


def _rows(table: Tensor, places: np.ndarray) -> Tensor:
    return table.index_select(0, torch.from_numpy(places))


def _counts(groups: np.ndarray) -> Tensor:
    return torch.from_numpy(np.bincount(groups).astype(np.float32))
