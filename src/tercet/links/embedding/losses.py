"""Losses over the scores `queries @ candidates.T`, summed over the queries, with their gradients written out.

Autograd would keep several copies of the score matrix. Here the scores turn into their own gradient, and the value of
the loss, which only progress reports need, is worked out when `measure` asks. Products run in `dtype`.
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
    certain: Tensor | None = None,
    offsets: Tensor | None = None,
    dtype: torch.dtype,
    measure: bool,
) -> Loss:
    """Σᵢ −log softmax(sᵢ)[answerᵢ].

    Among sampled candidates, each stands for all that it was drawn from: its `correction`, −log(chance of being
    drawn), is added to its score. A query's answer, and its `certain` candidate, were not left to chance and get none.
    `offsets` are added to the scores as they are.
    """
    low_queries, low_candidates = queries.to(dtype), candidates.to(dtype)
    scores = product(low_queries, low_candidates.T).to(queries.dtype)
    answers = answers[:, None]
    if offsets is not None:
        scores.add_(offsets)
    if correction is not None:
        exempt = answers if certain is None else torch.cat([answers, certain[:, None]], 1)
        plain = scores.gather(1, exempt)
        scores.add_(correction).scatter_(1, exempt, plain)
    value = -scores.log_softmax(1).gather(1, answers).sum() if measure else None
    slopes = scores.softmax(1)
    slopes = slopes.scatter_(1, answers, slopes.gather(1, answers) - 1).to(dtype)
    return Loss(value, *_gradients(slopes, low_queries, low_candidates, queries.dtype))


def logistic_loss(
    queries: Tensor, candidates: Tensor, answers: Tensor, *, weights: Tensor, dtype: torch.dtype, measure: bool
) -> Loss:
    """Σᵢ [softplus(−sᵢ[answerᵢ]) + Σⱼ weightⱼ · softplus(sᵢⱼ)], where j runs over the other candidates."""
    low_queries, low_candidates = queries.to(dtype), candidates.to(dtype)
    scores = product(low_queries, low_candidates.T).to(queries.dtype)
    answers = answers[:, None]
    true = scores.gather(1, answers)
    value = (softplus(scores, threshold=40) * weights).scatter_(1, answers, softplus(-true)).sum() if measure else None
    slopes = scores.clamp_(min=_LOWEST_LOGIT).sigmoid_().mul_(weights).scatter_(1, answers, true.sigmoid() - 1)
    return Loss(value, *_gradients(slopes.to(dtype), low_queries, low_candidates, queries.dtype))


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


def add_cubic_penalty(gradient: Tensor, rows: Tensor, used: Tensor, weight: float) -> None:
    """Add the gradient of weight · Σ |x|³ over the numbers in rows[used]: the N3 penalty of Lacroix et al. 2018."""
    uses = rows.new_zeros(len(rows)).index_add_(0, used, rows.new_ones(len(used)))
    gradient.addcmul_(rows.abs().mul_(rows), uses[:, None], value=3 * weight)


def _gradients(slopes: Tensor, queries: Tensor, candidates: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return product(slopes, candidates).to(dtype), product(slopes.T, queries).to(dtype)
