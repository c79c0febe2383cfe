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
    """`by_name` has a gradient for each parameter; those of the two tables cover their `rows`, where None is all."""

    loss: Tensor | None
    by_name: dict[str, Tensor]
    rows: dict[str, Tensor | None]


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

    def __call__(self, batch: Batch, measure: bool) -> Gradients:
        model, head_places, relation_places = self._model, self._here(batch.heads), self._here(batch.relations)
        entity_ids, relation_ids = self._here(batch.entity_rows.ids), self._here(batch.relation_rows.ids)
        relation_rows = _rows(model.relations, relation_ids)
        heads = _rows(model.entities, head_places if entity_ids is None else entity_ids[head_places]).requires_grad_()
        relations = relation_rows.index_select(0, relation_places).requires_grad_()

        queries = model(heads, relations)
        plain_queries, plain_heads, own_slopes = queries.detach(), heads.detach(), None
        if batch.groups is None:
            loss = self._loss_among_all(batch, plain_queries, head_places, measure)
        else:
            places = self._here(batch.groups.places)
            loss, own_slopes = self._loss_in_groups(batch, plain_queries, plain_heads, entity_ids[places], measure)
        root = _Dot.apply(queries, loss.query_gradient)
        from_heads, from_relations, *shared = torch.autograd.grad(root, [heads, relations, *self._shared.values()])
        relation_gradient = torch.zeros_like(relation_rows).index_add_(0, relation_places, from_relations)

        if own_slopes is not None:
            from_heads.addcmul_(plain_queries, own_slopes)
        if self._settings.relation_weight:
            self._predict_relations(batch, plain_heads, relation_rows, (from_heads, relation_gradient, *shared))
        if self.n3:
            roles = 1 if batch.answers is not None else 2  # the head of one question is the answer to another
            losses.add_cubic_penalty(from_heads, plain_heads, roles * self.n3)
            losses.add_cubic_penalty(relation_gradient, relation_rows, self.warmth * self.n3, relation_places)

        if batch.groups is None:
            entity_gradient = loss.candidate_gradient.index_add_(0, head_places, from_heads)
        else:
            entity_gradient = _by_entity(loss.candidate_gradient, from_heads, places, len(entity_ids))
        tables = {"entities": entity_gradient, "relations": relation_gradient}
        rows = {"entities": entity_ids, "relations": relation_ids}
        return Gradients(loss.value, tables | dict(zip(self._shared, shared, strict=True)), rows)

    def _predict_relations(self, batch: Batch, heads: Tensor, rows: Tensor, gradients: tuple[Tensor, ...]) -> None:
        """Add that loss to the `gradients` of the heads, the relations' rows and the shared weights."""
        # One direction of a fact stands for both and, where the entities' loss is cheap, one fact for several.
        stride = 1 if batch.groups is None else RELATION_STRIDE
        weight, (of_heads, of_rows, *of_shared) = 2 * stride * self._settings.relation_weight, gradients
        ends = [each.contiguous().requires_grad_() for each in heads.unflatten(0, (2, -1))[:, ::stride]]
        pairs = self._model.relation_query(*ends)
        loss = losses.softmax_loss(
            pairs.detach(),
            rows,
            self._here(batch.relations[: len(heads) // 2 : stride]),
            correction=self._here(batch.relation_rows.correction),
            dtype=self._dtype,
            measure=False,
        )
        root, weights = _Dot.apply(pairs, loss.query_gradient), [*ends, *self._shared.values()]
        parts = [loss.candidate_gradient, *torch.autograd.grad(root, weights, allow_unused=True)]
        for total, part in zip([of_rows, *of_heads.unflatten(0, (2, -1))[:, ::stride], *of_shared], parts, strict=True):
            if part is not None:
                total.add_(part, alpha=weight)

    def _loss_among_all(self, batch: Batch, queries: Tensor, heads: Tensor, measure: bool) -> losses.Loss:
        rows = self._model.entities
        if batch.answers is not None:
            return losses.multilabel_loss(queries, rows, batch.answers, dtype=self._dtype, measure=measure)
        offsets = self._head_start(heads)
        answers = heads.roll(len(heads) // 2)
        return losses.softmax_loss(queries, rows, answers, offsets=offsets, dtype=self._dtype, measure=measure)

    def _loss_in_groups(
        self, batch: Batch, queries: Tensor, heads: Tensor, ids: Tensor, measure: bool
    ) -> tuple[losses.Loss, Tensor | None]:
        """For the rivals' (groups, m) `ids`. Second come the slopes by each question's score for its own head."""
        assert batch.groups is not None
        rivals = _rows(self._model.entities, ids.flatten()).unflatten(0, ids.shape)
        queries, heads = (each.unflatten(0, (len(ids), -1)) for each in (queries, heads))
        answers, corrections = ids[:, : queries.shape[1]], self._here(batch.groups.correction)[:, None].to(heads.dtype)
        is_answer, own_slopes = answers[..., None] == ids[:, None], None
        if self._settings.strategy == "negative":
            # In expectation, the sum over `negatives` entities drawn evenly for each question.
            weights = corrections.exp() * (self._settings.negatives / self._entities)
            loss = losses.logistic_loss(queries, rivals, weights * ~is_answer, measure=measure)
        else:
            asking = answers.roll(len(ids) // 2, 0)
            is_answer = torch.cat([is_answer, (answers == asking)[..., None]], 2)
            loss, own_slopes = losses.grouped_softmax_loss(
                queries, heads, rivals, corrections, is_answer, offsets=self._head_start(asking, ids), measure=measure
            )
            own_slopes = own_slopes.flatten(0, 1)
        return loss._replace(query_gradient=loss.query_gradient.flatten(0, 1)), own_slopes

    def _head_start(self, heads: Tensor, rivals: Tensor | None = None) -> Tensor | None:
        """For each of the heads and each rival, by default every entity."""
        if self.oversampling is None:
            return None
        first, log_factor = self.oversampling
        rivals = torch.arange(len(self._model.entities), device=self._device) if rivals is None else rivals
        is_new_to_old = (heads < first).unsqueeze(-1) & (rivals >= first).unsqueeze(-2)
        return is_new_to_old.to(self._model.entities.dtype) * log_factor

    def _here(self, tensor: Any) -> Any:
        return None if tensor is None else tensor.to(self._device, non_blocking=True)


def _rows(table: Tensor, ids: Tensor | None) -> Tensor:
    return table if ids is None else table.index_select(0, ids)


def _by_entity(of_rivals: Tensor, of_heads: Tensor, places: Tensor, entities: int) -> Tensor:
    """The sums at the rivals' `places`. Each head is among them, as an answer in the other direction."""
    forwards, backwards = of_heads.view(2, len(places) // 2, -1, of_heads.shape[1])
    for answers, heads in zip(of_rivals[:, : forwards.shape[1]].chunk(2), (backwards, forwards), strict=True):
        answers.add_(heads)
    return of_heads.new_zeros(entities, of_heads.shape[1]).index_add_(0, places.flatten(), of_rivals.flatten(0, 1))


class _Dot(torch.autograd.Function):
    """Stands for Σ output · gradient as the root of a backward pass, without the cost of working that sum out."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return output.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient, None
