"""Categories, numbers and dates as evidence."""

from typing import Self

import numpy as np
import torch

from tercet.devices import put
from tercet.graph.graph import Graph
from tercet.graph.index import reverse
from tercet.links.evidence.explanation import by_likeness
from tercet.links.evidence.inquiry import WIDEST_GAP, Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Masses, Reason, Source, fits_dense
from tercet.links.evidence.traits import Seen, Trait, read_trait, trait_names
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.seeds import stream

_MOST_TRAITS, _PAIRS, _FEWEST_PAIRS = 8, 20_000, 20
_PROPOSED, _FLOOR = 30, 1e-4
_WORTH_SAYING, _TRAITS_NAMED = 1.0, 3
_MASSES = ("near", "alike", "alike_back", "closest", "around")


class AttributeEvidence(Source):
    """Two entities' likeness is Σ weight · closeness over the attributes: about the log of how much likelier those
    values are for entities near each other in the graph than for any two."""

    name, dense = "attributes", True

    def __init__(self, graph: Graph, numbers: np.ndarray, weights: np.ndarray, described: int) -> None:
        """`numbers` are those of `trait_names`. Scales come from the first `described` entities, and so stay put."""
        self._saved = {"numbers": numbers, "weights": weights, "described": np.array([described])}
        self.traits = [read_trait(graph, trait_names(graph)[number], described) for number in numbers]
        self._weights = weights
        self.network = {f"attributes.{name}": 0.4 for name in _MASSES}
        for number, trait in enumerate(self.traits):
            self.network |= {f"attributes.{number}.{name}": 1.0 for name in trait.features}

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        if not fits_dense(graph) or not trait_names(graph):
            return None
        rng, known = stream(options.seed, "attributes"), knowledge.known
        walk = [rng.choice(np.flatnonzero(known.degrees), _PAIRS)]
        for _ in range(2):
            walk.append(known.tails[known.head_starts[walk[-1]] + rng.integers(known.degrees[walk[-1]])])
        found = []
        for number, name in trait_names(graph).items():
            trait = read_trait(graph, name, len(graph.entities))
            if trait.varies:
                found.append((*max(_fitted(trait, walk[0], ends, rng) for ends in walk[1:]), number))
        if not found:
            return None
        _, weights, numbers = map(np.array, zip(*sorted(found, reverse=True)[:_MOST_TRAITS], strict=True))
        return cls(graph, numbers, weights.astype(np.float32), len(graph.entities))

    def extended(self, graph: Graph) -> Self:
        return self.restore(self._saved, graph)

    def arrays(self) -> dict[str, np.ndarray]:
        return self._saved

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        return cls(graph, arrays["numbers"], arrays["weights"], int(arrays["described"][0]))

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations) = inquiry.knowledge, inquiry.questions
        likeness = torch.zeros(inquiry.known.entities, len(heads), dtype=torch.float32, device=inquiry.device)
        for trait, weight in zip(self.traits, self._weights.tolist(), strict=True):
            if weight > 0:
                likeness.add_(trait.closeness_to(heads, inquiry.device), alpha=weight)
        put(likeness, (heads, np.arange(len(heads))), -np.inf)
        put(likeness, (inquiry.known.degrees == 0,), -np.inf)
        near = likeness.sub_(likeness.amax(0).clamp_(min=-1e4)).clamp_(min=-WIDEST_GAP / 3).exp_()
        closest = near**3
        masses = {"near": near, "closest": knowledge.carried(closest / closest.sum(0), relations)}
        near = near / near.sum(0)
        masses |= {
            "alike": knowledge.carried(near, relations),
            "alike_back": knowledge.carried(near, reverse(relations)),
        }
        masses["around"] = knowledge.links @ near

        degrees = near.new_tensor(np.log1p(inquiry.known.degrees))[:, None]
        merits = [near * degrees, masses["closest"] + masses["alike"]]
        findings = [trait.examine(inquiry) for trait in self.traits]
        if liked := [found.liked for found in findings if found.liked is not None]:
            merits.append(torch.stack(liked).sum(0) * degrees)
        proposals = Proposals.joined(*(inquiry.best(each.T, _PROPOSED) for each in merits))
        return _Traits(proposals, {f"attributes.{name}": (table, _FLOOR) for name, table in masses.items()}, findings)

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        def terms(entity: int, others: np.ndarray) -> np.ndarray:
            ends = np.full(len(others), entity), others
            return self._weights[:, None] * np.array([trait.closeness(*ends) for trait in self.traits])

        def in_common(first: int, second: int) -> str:
            each = terms(first, np.array([second]))[:, 0]
            named = np.argsort(-each)[: min(_TRAITS_NAMED, np.count_nonzero(each > each.max() / 4))]
            return "have " + ", ".join(self.traits[at].compared(first, second) for at in named)

        return by_likeness(
            self.name, knowledge, lookup, triple, lambda *ends: terms(*ends).sum(0) - _WORTH_SAYING, in_common
        )


class _Traits(Masses):
    def __init__(self, proposals: Proposals, tables: dict[str, tuple[torch.Tensor, float]], found: list[Seen]) -> None:
        super().__init__(proposals, tables)
        self._found = found

    def features(self, cells: Cells) -> Features:
        features = super().features(cells)
        for number, found in enumerate(self._found):
            features |= {f"attributes.{number}.{name}": values for name, values in found.features(cells).items()}
        return features


def _fitted(trait: Trait, starts: np.ndarray, ends: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """How much closer these pairs are than shuffled ones, and the weight that goes with it."""
    both = trait.has[starts] & trait.has[ends] & (starts != ends)
    if both.sum() < _FEWEST_PAIRS:
        return 0.0, 0.0
    starts, ends = starts[both], ends[both]
    near, shuffled = trait.closeness(starts, ends), trait.closeness(starts, rng.permutation(ends))
    weight = _slope(near, shuffled)
    return weight * float(near.mean() - shuffled.mean()), weight


def _slope(near: np.ndarray, shuffled: np.ndarray) -> float:
    """The w, from a grid, at which near pairs are likeliest if pairs are drawn in proportion to e^(w · closeness)."""
    grid = np.linspace(0, 8, 41)
    return float(grid[np.argmax(grid * near.mean() - np.log(np.exp(np.outer(grid, shuffled)).mean(1)))])
