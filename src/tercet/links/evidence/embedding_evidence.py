"""The embedding as evidence. It is the one source that scores every entity, and it proposes none."""

from typing import ClassVar

import numpy as np
import torch

from tercet.devices import product
from tercet.graph.index import FactIndex
from tercet.links.evidence.source import Cells, Features, Findings, Questions, Source
from tercet.links.models import Model
from tercet.links.ranking import require_finite

SCORE = "embedding.score"
_CELLS_AT_ONCE = 1 << 13


class EmbeddingEvidence(Source):
    """Given `columns`, it scores just those entities densely, and any other cell when it is asked to."""

    name = "embedding"
    linear = (SCORE,)
    network: ClassVar = {SCORE: 0.25, "embedding.lead": 0.25}

    def __init__(self, model: Model, columns: np.ndarray | None = None) -> None:
        self.model, self.columns = model, columns
        self.table = model.entities if columns is None else model.entities[torch.from_numpy(columns)]

    def examine(self, known: FactIndex, questions: Questions) -> EmbeddingScores:
        return EmbeddingScores(self, questions)


class EmbeddingScores(Findings):
    @torch.no_grad()
    def __init__(self, source: EmbeddingEvidence, questions: Questions) -> None:
        self._source, model = source, source.model
        self._queries = model(model.entities[questions.heads], model.relations[questions.relations])
        self.cells = np.empty(0, np.int64)
        self.dense = require_finite(product(self._queries, source.table.T)).cpu()

    def features(self, cells: Cells) -> Features:
        best = self.dense.amax(1).numpy()
        if self._source.columns is None:
            scores = self.dense.numpy().ravel()[cells.ids]
        else:
            scores = self._one_by_one(cells)
            np.maximum.at(best, cells.questions, scores)
        return {SCORE: scores, "embedding.lead": best[cells.questions] - scores}

    def _one_by_one(self, cells: Cells) -> np.ndarray:
        table = self._source.model.entities
        questions, entities = (torch.from_numpy(ids).to(table.device) for ids in (cells.questions, cells.entities))
        pairs = zip(questions.split(_CELLS_AT_ONCE), entities.split(_CELLS_AT_ONCE), strict=True)
        scores = [self._queries.index_select(0, rows).mul_(table.index_select(0, at)).sum(1) for rows, at in pairs]
        return torch.cat(scores).cpu().numpy()
