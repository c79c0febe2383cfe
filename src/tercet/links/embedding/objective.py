"""A batch's loss and gradients: rows are gathered, the model makes queries, and a loss scores them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tercet.devices import has_fast_bfloat16
from tercet.links.embedding import losses
from tercet.links.embedding.batches import Batch
from tercet.links.embedding.recipes import Settings
from tercet.links.models import Model


@dataclass(frozen=True)
class Gradients:
    """`by_name` has a gradient for each parameter; those of the two tables cover the batch's candidate rows."""

    loss: Tensor | None
    by_name: dict[str, Tensor]


class Oversampling(NamedTuple):
    """The facts of entities from `first` on are shown e^log_factor times as often as the others.

    Their scores as answers about older entities get that much of a start, so that they do not have to learn it.
    """

    first: int
    log_factor: float


class Objective:
    """Σ over questions of: the strategy's loss + relation_weight · relation loss + n3 · Σ|x|³ over the rows used.

    The reported loss is the first term alone.
    """

    def __init__(self, model: Model, settings: Settings, entities: int) -> None:
        self._model, self._settings, self._entities = model, settings, entities
        self.n3 = settings.n3
        self.oversampling: Oversampling | None = None
        self._device = model.entities.device
        low = settings.bfloat16 and has_fast_bfloat16(self._device)
        self._dtype = torch.bfloat16 if low else model.entities.dtype
        self._shared = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}

    def __call__(self, batch: Batch, entity_rows: Tensor, relation_rows: Tensor, measure: bool) -> Gradients:
        settings, half = self._settings, len(batch.heads) // 2
        head_places, relation_places = self._here(batch.heads), self._here(batch.relations)
        heads = entity_rows.index_select(0, head_places).requires_grad_()
        relations = relation_rows.index_select(0, relation_places).requires_grad_()

        queries = self._model(heads, relations)
        loss = self._entity_loss(batch, queries.detach(), entity_rows, head_places, measure)
        total = _Dot.apply(queries, loss.query_gradient)
        if settings.relation_weight:
            # One direction of each fact, at twice the weight, stands for both.
            pairs = self._model.relation_query(*heads.unflatten(0, (2, half)))
            extra = losses.softmax_loss(
                pairs.detach(),
                relation_rows,
                relation_places[:half],
                correction=self._here(batch.relation_rows.correction),
                dtype=self._dtype,
                measure=False,
            )
            total = total + _Dot.apply(pairs, extra.query_gradient.mul_(2 * settings.relation_weight))
            relation_gradient = extra.candidate_gradient.mul_(2 * settings.relation_weight)
        else:
            relation_gradient = torch.zeros_like(relation_rows)

        from_heads, from_relations, *shared = torch.autograd.grad(total, [heads, relations, *self._shared.values()])
        entity_gradient = loss.candidate_gradient.index_add_(0, head_places, from_heads)
        relation_gradient.index_add_(0, relation_places, from_relations)
        if self.n3:
            roles = 1 if batch.answers is not None else 2  # the head of one question is the answer to another
            losses.add_cubic_penalty(entity_gradient, entity_rows, head_places, roles * self.n3)
            losses.add_cubic_penalty(relation_gradient, relation_rows, relation_places, self.n3)
        tables = {"entities": entity_gradient, "relations": relation_gradient}
        return Gradients(loss.value, tables | dict(zip(self._shared, shared, strict=True)))

    def _entity_loss(self, batch: Batch, queries: Tensor, rows: Tensor, heads: Tensor, measure: bool) -> losses.Loss:
        if batch.answers is not None:
            return losses.multilabel_loss(queries, rows, batch.answers, dtype=self._dtype, measure=measure)
        answers, correction = heads.roll(len(heads) // 2), self._here(batch.entity_rows.correction)
        if self._settings.strategy == "negative":
            # In expectation, the sum over `negatives` entities drawn evenly for each question.
            stands_for = rows.new_ones(len(rows)) if correction is None else correction.exp()
            weights = stands_for * (self._settings.negatives / self._entities)
            return losses.logistic_loss(queries, rows, answers, weights=weights, dtype=self._dtype, measure=measure)
        offsets = None
        if self.oversampling is not None:
            ids = torch.arange(self._entities) if batch.entity_rows.ids is None else batch.entity_rows.ids
            is_new = self._here(ids >= self.oversampling.first).to(rows.dtype)
            offsets = torch.outer((1 - is_new[heads]) * self.oversampling.log_factor, is_new)
        return losses.softmax_loss(
            queries,
            rows,
            answers,
            correction=correction,
            certain=heads,
            offsets=offsets,
            dtype=self._dtype,
            measure=measure,
        )

    def _here(self, tensor: Any) -> Any:
        return None if tensor is None else tensor.to(self._device, non_blocking=True)


class _Dot(torch.autograd.Function):
    """Stands for Σ output · gradient as the root of a backward pass, without the cost of working that sum out."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return output.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient, None
