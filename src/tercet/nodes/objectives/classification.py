"""One class for each node."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tercet.nodes.objectives.statistics import Tally, mean, ranking_measures, ratio
from tercet.nodes.objectives.temperature import SHARPENING, best_scale

_RARE = 0.2  # of an even share: one in ten, of two classes
_MINORITY = 0.4  # of two classes, the second is the positive one unless the first has less than this share
_FEWEST_TO_BALANCE = 5  # a class with fewer nodes would make the loss a matter of luck
_TIE_DIGITS = 12  # log-probabilities that differ past these do so by the order of a sum, and are a tie


@dataclass(frozen=True)
class Classification:
    """Outputs are logits. They are transposed before a softmax, which on a CPU is slow along a short last axis."""

    classes: list[Any]
    shares: tuple[float, ...]  # of the training nodes
    lean: float = 0.0  # the prediction is the class of the largest probability / share^lean
    task: ClassVar[str] = "classification"
    likelihood: ClassVar[Literal["softmax", "gaussian"]] = "softmax"

    @classmethod
    def of(cls, classes: list[Any], train_targets: np.ndarray, lean: float = 0.0) -> Classification:
        counts = np.bincount(train_targets, minlength=len(classes)).clip(min=0.5)
        return cls(classes, tuple((counts / counts.sum()).tolist()), lean)

    @property
    def has_rare_class(self) -> bool:
        return min(self.shares) * self.outputs < _RARE

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def encode(self, labels: pd.Series) -> np.ndarray:
        """Positions in `classes`; −1 for a blank or for a class that training never saw."""
        known = pd.Index([str(name) for name in self.classes])
        codes, names = pd.factorize(labels)
        return np.append(known.get_indexer([str(name) for name in names]), -1)[codes].astype(np.int64)

    def decode(self, targets: np.ndarray) -> np.ndarray:
        return np.array([*self.classes, None], dtype=object)[targets]

    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        return -output.T.log_softmax(0).gather(0, targets[None]).squeeze(0)

    def judged(self, output: Tensor, targets: Tensor) -> Tensor:
        """The losses by which networks are compared. With a rare class, as if all classes were equally common."""
        if not self.has_rare_class:
            return self.losses(output, targets)
        shares = output.new_tensor(self.shares).clamp_min(_FEWEST_TO_BALANCE / len(targets))
        weights = 1 / shares[targets]
        return self.losses(output - shares.log(), targets) * weights / weights.mean()

    def fit(self, output: Tensor, targets: Tensor) -> dict[str, float]:
        hits = self.likeliest(output) == targets
        return {"loss": self.losses(output, targets).mean().item(), "accuracy": int(hits.sum()) / len(hits)}

    def calibrated(self, output: Tensor, targets: Tensor) -> tuple[float, float]:
        """The judged loss at the multiple of the logits that fits best, and that multiple.

        As in Platt scaling, a share 1 / (n + 2) of each label is spread over all classes, so that a few nodes that
        are all right do not ask for certainty.
        """
        logits, doubt = output.T.contiguous(), 1 / (len(targets) + 2)
        wanted = ((1 - doubt) * logits.gather(0, targets[None]).mean() + doubt * logits.mean()).item()

        loss, scale = best_scale(lambda scale: (logits * scale).logsumexp(0).mean().item() - scale * wanted)
        return self.judged(output * scale, targets).mean().item() if self.has_rare_class else loss, scale

    def likeliest(self, output: Tensor) -> Tensor:
        return output.max(1).indices

    def sharpened(self, output: Tensor) -> Tensor:
        return (output.T * SHARPENING).softmax(0)

    def disagreement(self, output: Tensor, sharpened: Tensor) -> Tensor:
        return -(output.T.log_softmax(0) * sharpened).sum() / len(output)

    def predictions(self, output: np.ndarray) -> dict[str, Any]:
        chances = torch.from_numpy(output).double().softmax(1).numpy()
        columns = {f"probability_{name}": chances[:, place] for place, name in enumerate(self.classes)}
        return {"prediction": pd.Index(self.classes)[self.decisions(output)]} | columns

    def as_inputs(self, targets: np.ndarray) -> np.ndarray:
        return (targets[:, None] == np.arange(self.outputs)) - np.array(self.shares)

    @property
    def prior(self) -> np.ndarray:
        return np.log(self.shares)

    def from_shares(self, shares: np.ndarray) -> np.ndarray:
        return np.log((shares + np.array(self.shares)).clip(min=1e-6))

    def decisions(self, output: np.ndarray) -> np.ndarray:
        return (output - self.lean * self.prior if self.lean else output).argmax(1)

    def deciding_by(self, output: np.ndarray, targets: np.ndarray) -> Classification:
        """A rare class is seldom the likeliest, so the prediction leans towards it as far as macro F1 gains."""
        if not self.has_rare_class:
            return self

        def macro_f1(objective: Classification) -> float:
            return objective._tally(output, targets, np.ones((1, len(targets)))).macro_f1[0]

        return max((replace(self, lean=lean / 20) for lean in range(20)), key=macro_f1)

    def statistics(self, output: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """A node of a class that training never saw counts as wrong, and stays out of the loss."""
        tally, seen = self._tally(output, targets, weights), targets >= 0
        logits = torch.from_numpy(output).double()
        losses = self.losses(logits[torch.from_numpy(seen)], torch.from_numpy(targets[seen])).numpy()
        if self.outputs == 2:
            positive = self._positive
            ranked = [(output[:, positive] - output[:, 1 - positive], targets == positive)]
        else:
            shares = logits.log_softmax(1).T.numpy().round(_TIE_DIGITS)
            ranked = [(scores, targets == place) for place, scores in enumerate(shares)]
        return {
            "accuracy": ratio(tally.right.sum(1), weights.sum(1)),
            "macro_f1": tally.macro_f1,
            **ranking_measures((scores, truth, weights) for scores, truth in ranked),
            "loss": mean(losses, weights[:, seen]),
        }

    def details(self, output: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        tally = self._tally(output, targets, np.ones((1, len(targets))))
        positive = {"positive_class": self.classes[self._positive]} if self.outputs == 2 else {}
        return positive | {"unseen_class_nodes": int((targets < 0).sum()), "by_class": tally.rows(self.classes)}

    @property
    def _positive(self) -> int:
        return 0 if self.shares[0] < _MINORITY else 1

    def _tally(self, output: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Tally:
        places = np.arange(self.outputs)
        return Tally.of(targets[:, None] == places, self.decisions(output)[:, None] == places, weights)
