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

RELATION_STRIDE = 4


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

    The reported loss is the first term alone. `warmth` multiplies the relations' penalty.
    """

    def __init__(self, model: Model, settings: Settings, entities: int) -> None:
        self._model, self._settings, self._entities = model, settings, entities
        self.n3, self.warmth = settings.n3, 1.0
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
        if batch.groups is None:
            loss = self._loss_among_all(batch, queries.detach(), entity_rows, head_places, measure)
        else:
            loss = self._loss_in_groups(batch, queries.detach(), entity_rows, heads.detach(), head_places, measure)
        total = _Dot.apply(queries, loss.query_gradient)
        if settings.relation_weight:
            # One direction of a fact stands for both and, where the entities' loss is cheap, one fact for several.
            stride = 1 if batch.groups is None else RELATION_STRIDE
            weight = 2 * stride * settings.relation_weight
            pairs = self._model.relation_query(*heads.unflatten(0, (2, half))[:, ::stride])
            extra = losses.softmax_loss(
                pairs.detach(),
                relation_rows,
                relation_places[:half:stride],
                correction=self._here(batch.relation_rows.correction),
                dtype=self._dtype,
                measure=False,
            )
            total = total + _Dot.apply(pairs, extra.query_gradient.mul_(weight))
            relation_gradient = extra.candidate_gradient.mul_(weight)
        else:
            relation_gradient = torch.zeros_like(relation_rows)

        from_heads, from_relations, *shared = torch.autograd.grad(total, [heads, relations, *self._shared.values()])
        entity_gradient = loss.candidate_gradient.index_add_(0, head_places, from_heads)
        relation_gradient.index_add_(0, relation_places, from_relations)
        if self.n3:
            roles = 1 if batch.answers is not None else 2  # the head of one question is the answer to another
            losses.add_cubic_penalty(entity_gradient, entity_rows, head_places, roles * self.n3)
            losses.add_cubic_penalty(relation_gradient, relation_rows, relation_places, self.warmth * self.n3)
        tables = {"entities": entity_gradient, "relations": relation_gradient}
        return Gradients(loss.value, tables | dict(zip(self._shared, shared, strict=True)))

    def _loss_among_all(self, batch: Batch, queries: Tensor, rows: Tensor, heads: Tensor, measure: bool) -> losses.Loss:
        if batch.answers is not None:
            return losses.multilabel_loss(queries, rows, batch.answers, dtype=self._dtype, measure=measure)
        offsets = self._head_start(torch.arange(len(rows)), heads, slice(None))
        answers = heads.roll(len(heads) // 2)
        return losses.softmax_loss(queries, rows, answers, offsets=offsets, dtype=self._dtype, measure=measure)

    def _loss_in_groups(
        self, batch: Batch, queries: Tensor, rows: Tensor, heads: Tensor, head_places: Tensor, measure: bool
    ) -> losses.Loss:
        places, correction = map(self._here, batch.groups or ())
        rivals = rows.index_select(0, places.flatten()).unflatten(0, places.shape)
        queries, heads, asking = (each.unflatten(0, (len(places), -1)) for each in (queries, heads, head_places))
        answers, corrections = places[:, : asking.shape[1], None], correction[:, None].to(rows.dtype)
        is_answer, gradient = answers == places[:, None], torch.zeros_like(rows)
        if self._settings.strategy == "negative":
            # In expectation, the sum over `negatives` entities drawn evenly for each question.
            weights = corrections.exp() * (self._settings.negatives / self._entities) * ~is_answer
            loss = losses.logistic_loss(queries, rivals, weights, measure=measure)
        else:
            is_answer = torch.cat([is_answer, answers == asking[..., None]], 2)
            offsets = self._head_start(batch.entity_rows.ids, asking, places)
            loss, of_heads = losses.grouped_softmax_loss(
                queries, heads, rivals, corrections, is_answer, offsets=offsets, measure=measure
            )
            gradient.index_add_(0, head_places, of_heads.flatten(0, 1))
        gradient.index_add_(0, places.flatten(), loss.candidate_gradient.flatten(0, 1))
        return losses.Loss(loss.value, loss.query_gradient.flatten(0, 1), gradient)

    def _head_start(self, ids: Any, heads: Tensor, rivals: Tensor | slice) -> Tensor | None:
        """For each of the heads and each rival, which are positions in `ids`."""
        if self.oversampling is None:
            return None
        is_new = self._here(ids >= self.oversampling.first).to(self._model.entities.dtype)
        return (1 - is_new[heads]).unsqueeze(-1) * self.oversampling.log_factor * is_new[rivals].unsqueeze(-2)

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
