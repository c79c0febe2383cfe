"""A path network's scores as evidence. It takes minutes to train, so only the best recipe has one."""

import math
from typing import Self

import numpy as np
import torch

from tercet.graph.arrays import find, is_among
from tercet.graph.graph import Graph
from tercet.links.evidence.frontier import Frontier
from tercet.links.evidence.inquiry import Inquiry
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.path_network import BATCH, UNREACHED, PathNetwork, log_totals, trained
from tercet.links.evidence.source import Cells, Features, Findings, Source, fits_dense
from tercet.links.evidence.walks import is_sparse
from tercet.links.options import TrainOptions
from tercet.seeds import stream

_HOPS, _WIDTH = 7, 500
_PASSES, _MOST_STEPS = 2, 1500
_PROPOSED = 40


class LearnedPathEvidence(Source):
    name, presumed, price = "learned_paths", True, 0.015
    network = {f"learned_paths.{name}": 0.3 for name in ("score", "log_share")} | {
        f"learned_paths.{name}": 2.0 for name in ("root_share", "reached")
    }

    def __init__(self, paths: PathNetwork) -> None:
        self._paths = paths

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        graph = knowledge.graph
        if options.recipe != "best" or graph.forecast is not None or not (fits_dense(graph) and is_sparse(graph)):
            return None
        steps = math.ceil(options.effort * min(_PASSES * len(knowledge.known) / BATCH, _MOST_STEPS))
        paths = PathNetwork(knowledge.known.directed_relations, _HOPS, _WIDTH, options.seed)
        return cls(trained(paths, graph, steps, stream(options.seed, "learned paths")))

    def extended(self, graph: Graph) -> Self:
        return type(self)(self._paths.with_relations(2 * len(graph.relations)))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self._paths.state_dict().items()}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        paths = PathNetwork(2 * len(graph.relations), len(arrays["mixing"]), 0).requires_grad_(False)
        paths.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return cls(paths)

    def examine(self, inquiry: Inquiry) -> Findings:
        return _Reached(inquiry, *self._paths(inquiry.knowledge.derived(Frontier), inquiry.questions))


class _Reached(Findings):
    def __init__(self, inquiry: Inquiry, cells: np.ndarray, scores: torch.Tensor) -> None:
        self._reached, self._scores = cells, np.append(scores.numpy(), np.float32(UNREACHED))
        is_new, entities = ~is_among(cells, inquiry.settled_cells), inquiry.known.entities
        questions = len(inquiry.questions.heads)
        self._log_totals = log_totals(cells[is_new] // entities, scores[is_new], questions, entities).numpy()
        self.cells, self.chances = inquiry.best_among(cells, scores.exp().numpy(), _PROPOSED)

    def features(self, cells: Cells) -> Features:
        places = find(self._reached, cells.ids)  # -1 reads the appended score
        scores, log_totals = self._scores[places], self._log_totals[cells.questions]
        log_shares = scores - np.where(cells.known, np.logaddexp(log_totals, scores), log_totals)
        features = {"score": scores, "log_share": log_shares, "root_share": np.exp(log_shares / 2)}
        features["reached"] = (places >= 0).astype(np.float32)
        return {f"learned_paths.{name}": values for name, values in features.items()}
