"""The training loop, for one process or many."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.links.embedding.batches import Batch, Pause
from tercet.links.embedding.course import Course, Start
from tercet.links.embedding.objective import Objective
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.embedding.recipes import Settings, rows_scored, steered_n3
from tercet.links.models import Model, with_weights
from tercet.optim.ensemble import ParameterEnsemble
from tercet.seeds import stream

_MEASURE_EVERY = 16  # steps between those whose loss is worked out
_LEAST_GAIN = 0.002  # of validation MRR, as a share, over the last third of training
_NEAR_BEST = 0.98  # later epochs are preferred within the noise of a validation sample
_STILL_WAKING = 1.0  # a model this underconfident has not left its tiny start, and may be on a plateau before it learns
_FEWEST_STEPS, _FEWEST_CHECKS = 400, 5
_FIRST_SQUARES = {"entities": 0.01, "relations": 1.0}  # from 0, the faintest gradient would make a full step
_WARMING_EPOCHS = 2  # the relations' penalty rises over these, or it would shrink them before the entities have moved


class Trainer:
    """Epoch by epoch. Each epoch draws from its own seed, so the tensors and `history` are all that a resume needs."""

    def __init__(self, course: Course, settings: Settings, device: torch.device) -> None:
        self.settings, self.course, self.partition = settings, course, course.partition
        self.model = course.starting_model(settings).to(device)
        self.history: list[dict[str, Any]] = []
        self.objective = Objective(self.model, settings, self.partition.entities)
        self._warms_up = settings.strategy == "sampled"
        parameters, by_row = dict(self.model.named_parameters()), _FIRST_SQUARES if self._warms_up else {}
        self.optimizer = RowOptimizer(parameters, settings.optimizer, settings.rate, settings.batch_size, by_row)
        self.ensemble = ParameterEnsemble(
            self.model,
            start=settings.ensemble_start * course.snapshots,
            growth=settings.growth if settings.ensemble == "exponential" else 1.0,
            power=2 if settings.ensemble == "polynomial" else 0,
            trigger=settings.trigger if settings.ensemble == "triggered" else None,
        )
        # With early stopping, the ensemble as it last stood at or near its best.
        self.kept: dict[str, Tensor] = {}
        if settings.stops_early and course.validator is not None:
            self.kept = {name: torch.zeros_like(weight) for name, weight in self.model.state_dict().items()}
        self._check_every = self._epochs_between_checks()

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.settings.epochs or (self.settings.stops_early and self._has_levelled_off())

    def take_over(self, start: Start | None) -> None:
        """Go on from an earlier training, which only the first process has."""
        tables: list[Tensor | None] = [None, None]
        if start is not None:
            weights, squares = dict(start.weights), dict(start.squares)
            tables = [weights.pop("entities"), squares.pop("entities")[:, None]]
            start = start._replace(weights=weights, squares=squares)
        shared: Start = self.partition.shards.from_leader(start)
        for table, own in zip(tables, (self.model.entities.data, self.optimizer.squares("entities")), strict=True):
            self.partition.deal_rows(table, own)
        self.model.entities.mul_(shared.entity_scale)
        for name, before in shared.weights.items():
            self.model.state_dict()[name][: len(before)] = before
            self.optimizer.squares(name)[: len(before)] = shared.squares[name].unsqueeze(-1)
        self.objective.oversampling, self._warms_up = shared.oversampling, False

    def run_epoch(self, on_step: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """One pass over the facts. Returns its entry in `history`."""
        course, epoch = self.course, len(self.history) + 1
        steps, step = len(course.batches), 0
        self.objective.n3 = self._next_n3()
        totals = self.model.entities.new_zeros(2)  # loss and questions
        for batch in course.batches.epoch(self._rng(epoch)):
            if isinstance(batch, Pause):
                self._pause(batch)
                continue
            steps_done = (epoch - 1) * steps + step
            if self._warms_up:
                self.objective.warmth = min(1.0, steps_done / (_WARMING_EPOCHS * steps))
            self._step(batch, steps_done, totals if step % _MEASURE_EVERY == 0 else None)
            step += 1
            on_step()
        entry: dict[str, Any] = {"epoch": epoch, "n3": self.objective.n3, "loss": self._mean_loss(totals, epoch)}
        if course.valid_batches is not None:
            totals.zero_()
            for batch in course.valid_batches.epoch(self._rng(0)):
                if isinstance(batch, Batch):
                    self._step(batch, None, totals)
            entry["valid_loss"] = self._mean_loss(totals, epoch)
        if self.settings.ensemble != "none":
            self.ensemble.update(train_loss=entry["loss"], valid_loss=entry.get("valid_loss"))
        if course.validator is not None and (epoch % self._check_every == 0 or epoch == self.settings.epochs):
            entry |= course.validator.check(self._averaged(), self.partition)
            best = max((earlier.get("mrr", 0) for earlier in self.history), default=0)
            entry["kept"] = not self.kept or entry["mrr"] >= _NEAR_BEST * best
            if self.kept and entry["kept"]:
                for name, tensor in self.ensemble.tensors().items():
                    self.kept[name].copy_(tensor)
            entry["last_mrr"] = entry["mrr"]
            if self.ensemble.members:
                entry["last_mrr"] = float(np.mean(1 / course.validator.ranks(self.model, self.partition)))
        self.history.append(entry)
        return entry

    def delivered(self) -> dict[str, Tensor]:
        """The weights of a finished training, not copied."""
        return self.kept or self.ensemble.tensors()

    def _averaged(self) -> Model:
        return with_weights(self.settings.model, self.ensemble.tensors())

    def _step(self, batch: Batch, steps_done: int | None, totals: Tensor | None) -> None:
        """Add the batch's loss to `totals` if given, and update the weights unless `steps_done` is None."""
        gradients = self.objective(batch, measure=totals is not None)
        if totals is not None and gradients.loss is not None:
            totals[0] += gradients.loss
            totals[1] += len(batch.heads)
        if steps_done is None:
            return
        for name, gradient in gradients.by_name.items():
            self.optimizer.step(name, gradient, steps_done, gradients.rows.get(name))

    def _pause(self, pause: Pause) -> None:
        if pause is Pause.SNAPSHOT:
            self.ensemble.update()
            return
        state = self.model.state_dict() | self.optimizer.state
        if pause is Pause.AVERAGE:
            self.partition.shards.average_([tensor for name, tensor in state.items() if not name.endswith("entities")])
            return
        for name, tensor in state.items():
            if name.endswith("entities"):
                self.partition.rotate(tensor)

    def _mean_loss(self, totals: Tensor, epoch: int) -> float:
        # Not every step's loss is measured, so the weights are checked too.
        weights = torch.stack([weight.detach().sum() for weight in self.model.parameters()]).sum()
        loss, questions, weights = self.partition.shards.sum_(torch.cat([totals, weights[None]])).tolist()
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
        return stream(self.settings.seed, "epoch", epoch, self.partition.shards.rank)

    def _epochs_between_checks(self) -> int:
        """Enough that validation takes about a tenth of the time, going by the scores that each works out."""
        if (validator := self.course.validator) is None:
            return 1
        training = self.course.facts * (rows_scored(self.settings, self.partition.entities) + 200)
        validating = len(validator.triples) * (validator.candidates + 200)
        return max(1, min(round(5 * validating / training), self.settings.epochs // _FEWEST_CHECKS))

    def _has_levelled_off(self) -> bool:
        epoch = len(self.history)
        if (
            epoch * math.ceil(self.course.facts / self.settings.batch_size) < _FEWEST_STEPS
            or self.history[-1].get("underconfidence", math.inf) > _STILL_WAKING
        ):
            return False
        checks = [(entry["epoch"], entry["mrr"]) for entry in self.history if "mrr" in entry]
        earlier = [mrr for at, mrr in checks if 3 * at <= 2 * epoch]
        recent = [mrr for _, mrr in checks[len(earlier) :]]
        return len(earlier) >= 2 and max(recent) < max(earlier) * (1 + _LEAST_GAIN)
