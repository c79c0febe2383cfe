"""The embedding as evidence: its score, which every entity has, and a closer look at the entities that it favours."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from tercet.devices import picked
from tercet.graph.index import reverse
from tercet.links.evidence.inquiry import WIDEST_GAP, Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Source, fits_dense
from tercet.links.options import TrainOptions
from tercet.links.ranking import is_wide, require_finite
from tercet.sparse import SparseMatrix

SCORE, LEAD = "embedding.score", "embedding.lead"
_FAVOURITES, _CELLS_AT_ONCE = 40, 2048


class EmbeddingEvidence(Source):
    """With `lead`, also how far the best entity is ahead, which takes a whole row of scores."""

    name, optional = "embedding", False
    linear = (SCORE,)

    def __init__(self, lead: bool = True) -> None:
        self.network = dict.fromkeys((SCORE, LEAD) if lead else (SCORE,), 0.25)

    @staticmethod
    def beside(sources: Sequence[Source], entities: int) -> EmbeddingEvidence:
        """On a wide graph, it asks for a whole row only if another source does."""
        reads_rows = any(source.dense or source.reads_whole_rows for source in sources)
        return EmbeddingEvidence(lead=reads_rows or not is_wide(entities))

    def examine(self, inquiry: Inquiry) -> Findings:
        return _Scores(inquiry, LEAD in self.network)


class _Scores(Findings):
    def __init__(self, inquiry: Inquiry, lead: bool) -> None:
        self._inquiry, self._lead, self.cells = inquiry, lead, np.empty(0, np.int64)

    def features(self, cells: Cells) -> Features:
        inquiry = self._inquiry
        if self._lead and inquiry.rows.columns is None:
            scores = picked(inquiry.embedding_scores.flatten(), cells.ids)
        else:
            scores = _scores_at(inquiry.queries, inquiry.rows.model.entities, cells)
        if not self._lead:
            return {SCORE: scores}
        best = inquiry.embedding_scores.amax(1).cpu().numpy()
        if inquiry.rows.columns is not None:
            np.maximum.at(best, cells.questions, scores)
        return {SCORE: scores, LEAD: best[cells.questions] - scores}


@torch.no_grad()
def _scores_at(queries: Tensor, table: Tensor, cells: Cells) -> np.ndarray:
    asked, entities = (torch.from_numpy(each).to(table.device) for each in (cells.questions, cells.entities))
    pairs = zip(asked.split(_CELLS_AT_ONCE), entities.split(_CELLS_AT_ONCE), strict=True)
    scores = [table.index_select(0, chosen).mul_(queries.index_select(0, rows)).sum(1) for rows, chosen in pairs]
    return require_finite(torch.cat(scores)).cpu().numpy()


class LikenessEvidence(Source):
    """The score from the candidate's side, and how like its row is to the head's and to those of the known answers."""

    name, presumed, reads_whole_rows = "likeness", True, True
    network = dict.fromkeys(
        (f"likeness.{name}" for name in ("back", "log_share", "length", "to_head", "to_answers")), 1.0
    )

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        return cls() if fits_dense(knowledge.graph) else None

    def examine(self, inquiry: Inquiry) -> Findings:
        return _Likeness(inquiry)


class _Likeness(Findings):
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        heads, relations = inquiry.questions
        shares, self._log_total = inquiry.new_shares
        self.cells, self.chances = (
            inquiry.best(shares.clone(), _FAVOURITES) if inquiry.rows.columns is None else _among(inquiry, shares)
        )

        model = inquiry.rows.model
        table, head_rows = model.entities, model.entities[heads]
        with torch.enable_grad():  # the score is linear in the candidate's row, so its gradient is the query
            blank = torch.zeros_like(head_rows, requires_grad=True)
            # Given the rows as `grad_outputs`, PyTorch would spend a second importing SymPy.
            (back,) = torch.autograd.grad((model(blank, model.relations[reverse(relations)]) * head_rows).sum(), blank)
        answers = SparseMatrix(inquiry.answer_shares.sign(), table.device) @ table
        self._answer_lengths = answers.norm(dim=1).cpu().numpy()
        self._queries = torch.stack([inquiry.queries, back, normalize(head_rows), answers], 1)

    def features(self, cells: Cells) -> Features:
        (score, back, to_head, to_answers), lengths = products_at(
            self._queries, self._inquiry.rows.model.entities, cells
        )
        itself = cells.known * lengths**2  # a known answer is compared with the others
        others = np.sqrt(
            (self._answer_lengths[cells.questions] ** 2 - 2 * cells.known * to_answers + itself).clip(min=1e-4)
        )
        return {
            "likeness.back": back,
            "likeness.log_share": (score - self._log_total[cells.questions]).clip(-WIDEST_GAP, 0),
            "likeness.length": np.log1p(lengths),
            "likeness.to_head": to_head / (lengths + 1e-6),
            "likeness.to_answers": (to_answers - itself) / (others * lengths + 1e-6),
        }


def _among(inquiry: Inquiry, shares: Tensor) -> Proposals:
    """The favourites among a sample of the entities."""
    assert inquiry.rows.columns is not None
    values, places = (part.cpu().numpy() for part in shares.topk(min(_FAVOURITES + 1, shares.shape[1])))
    cells = np.arange(len(shares))[:, None] * inquiry.known.entities + inquiry.rows.columns[places]
    return inquiry.best_among(cells.ravel(), values.ravel(), _FAVOURITES)


@torch.no_grad()
def products_at(queries: Tensor, table: Tensor, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """For queries (questions, k, width): their (k, cells) products with the cells' rows, and those rows' lengths."""
    bounds = np.searchsorted(cells.questions, np.arange(len(queries) + 1))
    entities = torch.from_numpy(cells.entities).to(table.device)
    products, lengths = [], []
    for query, chosen in zip(queries, entities.split(np.diff(bounds).tolist()), strict=True):
        rows = table.index_select(0, chosen)
        products.append(query @ rows.T)
        lengths.append(torch.linalg.vector_norm(rows, dim=1))
    return torch.cat(products, 1).cpu().numpy(), torch.cat(lengths).cpu().numpy()
