"""A sentence encoder's vectors as evidence. The run keeps them, so answering needs no encoder."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from tercet.graph.graph import Graph
from tercet.graph.index import both_directions, reverse
from tercet.links.evidence.embedding_evidence import products_at
from tercet.links.evidence.encoding import encode
from tercet.links.evidence.explanation import by_likeness
from tercet.links.evidence.inquiry import WIDEST_GAP, Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Masses, Reason, Source
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.seeds import stream
from tercet.sparse import SparseMatrix

_HIDDEN, _BATCH, _RATE = 512, 1024, 0.004
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 4, 60, 700
_SHARPNESS = 20.0  # from cosines to logits
_PROPOSED, _FLOOR, _WORTH_SAYING = 30, 1e-5, 0.6
_MASSES = ("mapped", "near", "alike", "alike_back", "around", "around_mapped")
_COSINES = ("to_head", "to_map", "to_answers", "to_neighbours")


class SentenceEvidence(Source):
    """Besides cosines it has a small network, which maps a head's vector and a relation to where the tails' lie."""

    name, dense = "sentences", True
    network = {f"sentences.{name}": 0.25 for name in _MASSES} | {f"sentences.{name}": 3.0 for name in _COSINES}

    def __init__(self, encoder: str, vectors: np.ndarray, weights: dict[str, Tensor]) -> None:
        self._encoder, self._stored, self._weights = encoder, vectors, weights
        self._vectors = torch.from_numpy(vectors.astype(np.float32))
        self._placed: dict[torch.device, Tensor] = {}

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        if options.text_model is None:
            return None
        vectors = encode(options.text_model, knowledge.graph, options.device)
        facts = both_directions(knowledge.graph.triples)
        facts = facts[vectors.any(1)[facts[:, ::2]].any(1)]
        relations, table = knowledge.known.directed_relations, torch.from_numpy(vectors.astype(np.float32))
        return cls(options.text_model, vectors, fit_map(table, facts, relations, options))

    def extended(self, graph: Graph) -> Self:
        vectors = self._stored
        if len(graph.entities) > len(vectors):
            vectors = np.concatenate([vectors, encode(self._encoder, graph, None, len(vectors), vectors.shape[1])])
        padded = {
            name: torch.nn.functional.pad(
                self._weights[name], (0, 0, 0, 2 * len(graph.relations) - len(self._weights[name]))
            )
            for name in ("bias", "scale")
        }
        return type(self)(self._encoder, vectors, self._weights | padded)

    def arrays(self) -> dict[str, np.ndarray]:
        encoder = np.frombuffer(self._encoder.encode(), np.uint8)
        return {"encoder": encoder, "vectors": self._stored} | {
            name: each.numpy() for name, each in self._weights.items()
        }

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        weights = {name: torch.from_numpy(arrays[name]) for name in ("first", "second", "bias", "scale")}
        return cls(arrays["encoder"].tobytes().decode(), arrays["vectors"], weights)

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations), device = inquiry.knowledge, inquiry.questions, inquiry.device
        if device not in self._placed:
            self._placed[device] = self._vectors.to(device)
        vectors, own = self._placed[device], self._placed[device][heads]
        mapped = _mapped(self._weights, self._vectors[heads], torch.from_numpy(relations)).to(device)
        near, tails = (inquiry.without_heads(_shares(vectors @ each.T)) for each in (own, mapped))
        masses = {
            "mapped": tails,
            "near": near,
            "alike": knowledge.carried(near, relations),
            "alike_back": knowledge.carried(near, reverse(relations)),
            "around": knowledge.links @ near,
            "around_mapped": knowledge.links @ tails,
        }
        merits = tails.clone(), near.clone(), masses["alike"] + masses["around"]
        proposals = Proposals.joined(*(inquiry.best(each.T, _PROPOSED) for each in merits))
        centres = (SparseMatrix(each) @ vectors for each in (inquiry.answer_shares, knowledge.links.host[heads]))
        queries = torch.stack([own, mapped, *map(normalize, centres)], 1)
        return _Compared(
            proposals, {f"sentences.{name}": (table, _FLOOR) for name, table in masses.items()}, queries, vectors
        )

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        def similarities(entity: int, others: np.ndarray) -> np.ndarray:
            return self._vectors.numpy()[others] @ self._vectors.numpy()[entity] - _WORTH_SAYING

        def alike(first: int, second: int) -> str:
            return f"have texts of like meaning (cosine {float(self._vectors[first] @ self._vectors[second]):.2f})"

        return by_likeness(self.name, knowledge, lookup, triple, similarities, alike)


class _Compared(Masses):
    def __init__(
        self, proposals: Proposals, tables: dict[str, tuple[Tensor, float]], queries: Tensor, vectors: Tensor
    ) -> None:
        super().__init__(proposals, tables)
        self._queries, self._vectors = queries, vectors

    def features(self, cells: Cells) -> Features:
        cosines = products_at(self._queries, self._vectors, cells)[0]
        return super().features(cells) | {
            f"sentences.{name}": each for name, each in zip(_COSINES, cosines, strict=True)
        }


def _shares(cosines: Tensor) -> Tensor:
    """(entities, questions): near 1 for the closest, and falling fast."""
    return cosines.sub_(1).mul_(_SHARPNESS).clamp_(min=-WIDEST_GAP).exp_()


def _mapped(weights: dict[str, Tensor], heads: Tensor, relations: Tensor) -> Tensor:
    hidden = (heads @ weights["first"] + weights["bias"].index_select(0, relations)).relu()
    return normalize(
        heads * (1 + weights["scale"].index_select(0, relations)) + hidden @ weights["second"] / _HIDDEN**0.5
    )


def fit_map(vectors: Tensor, facts: np.ndarray, relations: int, options: TrainOptions) -> dict[str, Tensor]:
    """By a softmax over each batch's tails, in which a tail that is drawn often is marked down for it."""
    rng, width = stream(options.seed, "sentences"), vectors.shape[1]
    first = torch.from_numpy(rng.standard_normal((width, _HIDDEN), np.float32))
    weights = {"first": first, "second": first.new_zeros(_HIDDEN, width), "scale": first.new_zeros(relations, width)}
    weights["bias"] = torch.from_numpy(rng.standard_normal((relations, _HIDDEN), np.float32))
    steps = math.ceil(options.effort * np.clip(_PASSES * len(facts) / _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    log_counts = torch.from_numpy(np.log1p(np.bincount(facts[:, 2], minlength=len(vectors))).astype(np.float32))
    optimizer = torch.optim.Adam([each.requires_grad_() for each in weights.values()], _RATE, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / steps))
        heads, asked, tails = torch.from_numpy(facts[rng.integers(len(facts), size=min(_BATCH, len(facts)))]).long().T
        tails, answers = tails.unique(return_inverse=True)
        logits = _SHARPNESS * _mapped(weights, vectors[heads], asked) @ vectors[tails].T - log_counts[tails]
        optimizer.zero_grad()
        cross_entropy(logits, answers).backward()
        optimizer.step()
    return {name: each.detach() for name, each in weights.items()}
