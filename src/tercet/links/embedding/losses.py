"""Losses over the scores `queries @ candidates.T`, summed over the queries, with their gradients written out.

Autograd would keep several copies of the score matrix. Here the scores turn into their own gradient, and the value of
the loss, which only progress reports need, is worked out when `measure` asks. Large products run in `dtype`.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tercet.devices import product

_TILE_CELLS = 1 << 20  # a tile of scores stays in the CPU's cache between its three products
_LOWEST_LOGIT = -40.0  # its sigmoid is as good as 0, and lower ones reach the slow subnormal numbers


class Loss(NamedTuple):
    value: Tensor | None
    query_gradient: Tensor
    candidate_gradient: Tensor


def softmax_loss(
    queries: Tensor,
    candidates: Tensor,
    answers: Tensor,
    *,
    correction: Tensor | None = None,
    offsets: Tensor | None = None,
    dtype: torch.dtype,
    measure: bool,
) -> Loss:
    """Σᵢ −log softmax(sᵢ)[answerᵢ].

    Among sampled candidates, each stands for all that it was drawn from: its `correction`, −log(chance of being
    drawn), is added to its score. A query's answer was not left to chance, and gets none.
    `offsets` are added to the scores as they are.
    """
    low_queries, low_candidates = queries.to(dtype), candidates.to(dtype)
    scores = product(low_queries, low_candidates.T).to(queries.dtype)
    answers = answers[:, None]
    if offsets is not None:
        scores.add_(offsets)
    if correction is not None:
        plain = scores.gather(1, answers)
        scores.add_(correction).scatter_(1, answers, plain)
    value = -scores.log_softmax(1).gather(1, answers).sum() if measure else None
    slopes = scores.softmax(1)
    slopes = slopes.scatter_(1, answers, slopes.gather(1, answers) - 1).to(dtype)
    query_gradient, candidate_gradient = product(slopes, low_candidates), product(slopes.T, low_queries)
    return Loss(value, query_gradient.to(queries.dtype), candidate_gradient.to(queries.dtype))


def grouped_softmax_loss(
    queries: Tensor,
    heads: Tensor,
    rivals: Tensor,
    corrections: Tensor,
    is_answer: Tensor,
    *,
    offsets: Tensor | None = None,
    measure: bool,
) -> tuple[Loss, Tensor]:
    """As `softmax_loss`, for (groups, n, width) queries and (groups, m, width) rivals. Rival i answers query i.

    A query's own head is one more rival, which a symmetric relation would otherwise rank first; the slopes by those
    scores come second. `is_answer` is (groups, n, m + 1), and keeps an answer from competing with itself.
    """
    scores = torch.baddbmm(corrections if offsets is None else corrections + offsets, queries, rivals.mT)
    answers = _answers(scores) - corrections[:, 0, : queries.shape[1]]
    scores = torch.cat([scores, torch.linalg.vecdot(queries, heads).unsqueeze(-1)], 2)
    _answers(scores.masked_fill_(is_answer, -torch.inf)).copy_(answers)
    value = -_answers(scores.log_softmax(2)).sum() if measure else None
    slopes = scores.softmax(2)
    _answers(slopes).sub_(1)
    of_rivals, of_heads = slopes[..., :-1], slopes[..., -1:]
    return Loss(value, (of_rivals @ rivals).addcmul_(heads, of_heads), of_rivals.mT @ queries), of_heads


def logistic_loss(queries: Tensor, rivals: Tensor, weights: Tensor, *, measure: bool) -> Loss:
    """Σᵢ [softplus(−sᵢᵢ) + Σⱼ weightᵢⱼ · softplus(sᵢⱼ)] over groups as above. An answer's weight must be 0."""
    scores = queries @ rivals.mT
    true = _answers(scores).clone()
    value = (softplus(scores, threshold=40) * weights).sum() + softplus(-true).sum() if measure else None
    slopes = scores.clamp_(min=_LOWEST_LOGIT).sigmoid_().mul_(weights)
    _answers(slopes).copy_(true.sigmoid() - 1)
    return Loss(value, slopes @ rivals, slopes.mT @ queries)


def multilabel_loss(
    queries: Tensor, candidates: Tensor, answers: tuple[np.ndarray, np.ndarray], *, dtype: torch.dtype, measure: bool
) -> Loss:
    """Σᵢ of the mean binary cross-entropy over all candidates. `answers` is (query, candidate), sorted by candidate."""
    count = len(candidates)
    width = max(256, _TILE_CELLS // max(1, len(queries))) if queries.is_cpu else count
    bounds = np.searchsorted(answers[1], np.arange(0, count + width, width))
    rows, columns = (torch.from_numpy(index).to(queries.device, non_blocking=True) for index in answers)
    low_queries = queries.to(dtype)
    scaled_queries = (queries / count).to(dtype)
    value = queries.new_zeros(())
    query_gradient, candidate_gradient = torch.zeros_like(queries), torch.empty_like(candidates)
    for tile, start in enumerate(range(0, count, width)):
        block = candidates[start : start + width].to(dtype)
        scores = product(block, low_queries.T)
        true = columns[bounds[tile] : bounds[tile + 1]] - start, rows[bounds[tile] : bounds[tile + 1]]
        true_scores = scores[true].to(queries.dtype)
        if measure:
            value += softplus(scores.to(queries.dtype), threshold=40).sum() - true_scores.sum()
        slopes = scores.clamp_(min=_LOWEST_LOGIT).sigmoid_()
        slopes[true] = -(-true_scores).clamp_(min=_LOWEST_LOGIT).sigmoid_().to(dtype)
        candidate_gradient[start : start + width] = product(slopes, scaled_queries)
        query_gradient += product(block.T, slopes).T
    return Loss(value / count if measure else None, query_gradient.div_(count), candidate_gradient)


def add_cubic_penalty(gradient: Tensor, rows: Tensor, weight: float, used: Tensor | None = None) -> None:
    """Add the gradient of weight · Σ |x|³ over the rows, or rows[used]: the N3 penalty of Lacroix et al. 2018."""
    sizes = rows.abs()
    if used is not None:
        sizes *= rows.new_zeros(len(rows)).index_add_(0, used, rows.new_ones(len(used)))[:, None]
    gradient.addcmul_(sizes, rows, value=3 * weight)


def _answers(scores: Tensor) -> Tensor:
    return scores.diagonal(dim1=1, dim2=2)
