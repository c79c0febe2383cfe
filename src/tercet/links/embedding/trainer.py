"""The training loop, for one process or many."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.graph.graph import Graph
from tercet.graph.index import index_near
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.batches import Batch, FactBatches, KeyBatches
from tercet.links.embedding.objective import Objective
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.embedding.recipes import Settings, rows_scored, steered_n3
from tercet.links.embedding.validation import Validator
from tercet.links.models import MODELS, Model, with_weights
from tercet.links.ranking import metrics
from tercet.links.shards import ALONE, Shards
from tercet.optim.ensemble import ParameterEnsemble
from tercet.seeds import stream

_MEASURE_EVERY = 16  # steps between those whose loss is worked out
_START_BLOCK = 1 << 14  # rows drawn from one seed, so that the start does not depend on the number of processes
_LEAST_GAIN = 0.002  # of validation MRR, as a share, over the last third of training
_NEAR_BEST = 0.98  # later epochs are preferred within the noise of a validation sample
_STILL_WAKING = 1.0  # a model this underconfident has not left its tiny start, and may be on a plateau before it learns
_FEWEST_STEPS = 400


class Trainer:
    """Epoch by epoch. Each epoch draws from its own seed, so the tensors and `history` are all that a resume needs."""

    def __init__(self, split: TrainingSplit, settings: Settings, device: torch.device, shards: Shards = ALONE) -> None:
        graph = split.graph
        self.settings, self.shards, self.entities = settings, shards, len(graph.entities)
        self.model = _starting_model(graph, settings, shards).to(device)
        self.history: list[dict[str, Any]] = []
        self.validator = Validator(split, settings.seed, shards) if len(split.valid) else None
        self.batches = _batches(graph, graph.triples, settings)
        self._valid_batches = None
        if settings.ensemble == "triggered" and self.validator is not None:
            self._valid_batches = _batches(graph, self.validator.triples, settings)
        self.objective = Objective(self.model, settings, self.entities)
        parameters = dict(self.model.named_parameters())
        self.optimizer = RowOptimizer(parameters, settings.optimizer, settings.rate, settings.batch_size)

        self._snapshots = 1
        if settings.ensemble == "polynomial":
            # A snapshot passes over the whole table, so there are fewer where an epoch touches each row less often.
            self._snapshots = min(4, len(self.batches), max(1, len(graph.triples) // self.entities))
        self.ensemble = ParameterEnsemble(
            self.model,
            start=settings.ensemble_start * self._snapshots,
            growth=settings.growth if settings.ensemble == "exponential" else 1.0,
            power=2 if settings.ensemble == "polynomial" else 0,
            trigger=settings.trigger if settings.ensemble == "triggered" else None,
        )
        # With early stopping, the ensemble as it last stood at or near its best.
        self.kept: dict[str, Tensor] = {}
        if settings.stops_early and self.validator is not None:
            self.kept = {name: torch.zeros_like(weight) for name, weight in self.model.state_dict().items()}
        self._check_every = self._epochs_between_checks(len(graph.triples))

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.settings.epochs or (self.settings.stops_early and self._has_levelled_off())

    def run_epoch(self, on_step: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """One pass over the facts. Returns its entry in `history`."""
        epoch, steps = len(self.history) + 1, len(self.batches)
        snapshot_steps = {steps * part // self._snapshots - 1 for part in range(1, self._snapshots)}
        self.objective.n3 = self._next_n3()
        totals = self.model.entities.new_zeros(2)  # loss and questions
        for step, batch in enumerate(self.batches.epoch(self._rng(epoch), self.shards)):
            self._step(batch, (epoch - 1) * steps + step, totals if step % _MEASURE_EVERY == 0 else None)
            if step in snapshot_steps:
                self.ensemble.update()
            on_step()
        entry: dict[str, Any] = {"epoch": epoch, "n3": self.objective.n3, "loss": self._mean_loss(totals, epoch)}
        if self._valid_batches is not None:
            totals.zero_()
            for batch in self._valid_batches.epoch(self._rng(0), self.shards):
                self._step(batch, None, totals)
            entry["valid_loss"] = self._mean_loss(totals, epoch)
        if self.settings.ensemble != "none":
            self.ensemble.update(train_loss=entry["loss"], valid_loss=entry.get("valid_loss"))
        if self.validator is not None and (epoch % self._check_every == 0 or epoch == self.settings.epochs):
            entry |= self.validator.check(self._averaged())
            best = max((earlier.get("mrr", 0) for earlier in self.history), default=0)
            entry["kept"] = not self.kept or entry["mrr"] >= _NEAR_BEST * best
            if self.kept and entry["kept"]:
                for name, tensor in self.ensemble.tensors().items():
                    self.kept[name].copy_(tensor)
            differs = self.ensemble.members > 0
            entry["last_mrr"] = metrics(self.validator.ranks(self.model))["mrr"] if differs else entry["mrr"]
        self.history.append(entry)
        return entry

    def delivered(self) -> Model:
        """The result of a finished training. It shares the trainer's tensors."""
        return with_weights(self.settings.model, self.kept) if self.kept else self._averaged()

    def _averaged(self) -> Model:
        return with_weights(self.settings.model, self.ensemble.tensors())

    def _step(self, batch: Batch, steps_done: int | None, totals: Tensor | None) -> None:
        """Add the batch's loss to `totals` if given, and update the weights unless `steps_done` is None."""
        model, shards = self.model, self.shards
        entity_ids, relation_ids = batch.entity_rows.ids, batch.relation_rows.ids
        entity_rows = shards.fetch(model.entities, entity_ids, self.entities)
        relation_rows = ALONE.fetch(model.relations, relation_ids, len(model.relations))
        gradients = self.objective(batch, entity_rows, relation_rows, measure=totals is not None)
        if totals is not None and gradients.loss is not None:
            totals[0] += gradients.loss
            totals[1] += len(batch.heads)
        if steps_done is None:
            return
        touched = {"entities": (entity_ids, entity_rows), "relations": (relation_ids, relation_rows)}
        for name, gradient in gradients.by_name.items():
            ids, rows = touched.get(name, (None, None))
            gradient = shards.sum_(gradient.contiguous())
            if name == "entities" and shards.count > 1:
                owned, ids = shards.locate(torch.arange(self.entities) if ids is None else ids, self.entities)
                gradient, rows = gradient[owned], entity_rows[owned]
            ids = None if ids is None else ids.to(gradient.device, non_blocking=True)
            self.optimizer.step(name, gradient, steps_done, ids, rows)

    def _mean_loss(self, totals: Tensor, epoch: int) -> float:
        # Not every step's loss is measured, so the weights are checked too.
        weights = torch.stack([weight.detach().sum() for weight in self.model.parameters()]).sum()
        loss, questions, weights = self.shards.sum_(torch.cat([totals, weights[None]])).tolist()
        if not (math.isfinite(loss) and math.isfinite(weights)):
            raise TercetError(
                f"the loss turned NaN or infinite in epoch {epoch}: try a rate below {self.settings.rate}"
            )
        return loss / questions

    def _next_n3(self) -> float:
        if not (self.history and self.settings.steers_n3):
            return self.settings.n3
        last = self.history[-1]
        return steered_n3(last["n3"], last["underconfidence"]) if "underconfidence" in last else last["n3"]

    def _rng(self, epoch: int) -> np.random.Generator:
        return stream(self.settings.seed, "epoch", epoch)

    def _epochs_between_checks(self, facts: int) -> int:
        """Enough that validation takes about a tenth of the time, going by the scores that each works out."""
        if self.validator is None:
            return 1
        scored = rows_scored(self.settings, self.entities)
        validating = len(self.validator.triples) * (self.validator.candidates + 200)
        return max(1, min(round(5 * validating / (facts * (scored + 200))), self.settings.epochs // 3))

    def _has_levelled_off(self) -> bool:
        epoch = len(self.history)
        if (
            epoch * len(self.batches) < _FEWEST_STEPS
            or self.history[-1].get("underconfidence", math.inf) > _STILL_WAKING
        ):
            return False
        checks = [(entry["epoch"], entry["mrr"]) for entry in self.history if "mrr" in entry]
        earlier = [mrr for at, mrr in checks if 3 * at <= 2 * epoch]
        recent = [mrr for _, mrr in checks[len(earlier) :]]
        return len(earlier) >= 2 and max(recent) < max(earlier) * (1 + _LEAST_GAIN)


def _batches(graph: Graph, triples: np.ndarray, settings: Settings) -> FactBatches | KeyBatches:
    if settings.strategy == "kvsall":
        return KeyBatches(triples, index_near(graph, triples[:, ::2], graph.triples, triples), settings.batch_size)
    sizes = len(graph.entities), len(graph.relations), settings.batch_size
    return FactBatches(triples, *sizes, None if settings.strategy == "1vsall" else settings.negatives)


@torch.no_grad()
def _starting_model(graph: Graph, settings: Settings, shards: Shards) -> Model:
    own = shards.own(len(graph.entities))
    model = MODELS[settings.model](own.stop - own.start, 2 * len(graph.relations), settings.dim, settings.normalised)

    def draw(shape: tuple[int, ...], name: str, *substream: int) -> Tensor:
        seed = int(stream(settings.seed, name, *substream).integers(1 << 62))
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed))

    for first in range(own.start - own.start % _START_BLOCK, own.stop, _START_BLOCK):
        block = draw((min(_START_BLOCK, len(graph.entities) - first), settings.dim), "entity start", first)
        start, stop = max(first, own.start), min(first + _START_BLOCK, own.stop)
        model.entities[start - own.start : stop - own.start] = (
            block[start - first : stop - first] * settings.start_scale
        )
    model.relations.copy_(draw(model.relations.shape, "relation start") * settings.start_scale)
    for number, weight in enumerate(model.parameters(recurse=False)):
        if weight.requires_grad:  # a core that all relations share
            weight.copy_(draw(weight.shape, "core start", number) / math.sqrt(weight[0].numel()))
    return model
