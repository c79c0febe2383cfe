"""Several labels for a node, each of them yes or no."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import scipy.special
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tercet.io.nodes.task import LABEL_SEPARATORS, Labels
from tercet.nodes.objectives.statistics import Tally, mean, ranking_measures, ratio
from tercet.nodes.objectives.temperature import SHARPENING, best_scale


@dataclass(frozen=True)
class MultiLabel:
    """Outputs are logits, and targets (nodes, labels) of 1, 0 or NaN where a label is not known."""

    classes: list[Any]
    shares: tuple[float, ...]  # of the training nodes that have each label
    thresholds: tuple[float, ...]  # the probability from which each is predicted
    separator: str = LABEL_SEPARATORS[0]  # of labels that are listed in one cell
    task: ClassVar[str] = "multilabel"
    likelihood: ClassVar[Literal["softmax", "gaussian"]] = "gaussian"

    @classmethod
    def of(cls, classes: list[Any], train_targets: np.ndarray, separator: str) -> MultiLabel:
        shares = (np.nansum(train_targets, 0) + 0.5) / (np.isfinite(train_targets).sum(0) + 1)
        return cls(classes, tuple(shares.tolist()), (0.5,) * len(classes), separator)

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def encode(self, labels: Labels) -> np.ndarray:
        return yes_or_no(labels, self.classes, self.separator)

    def decode(self, targets: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(targets).all(1), None, self._listed(targets == 1))  # type: ignore[call-overload]

    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        known = ~targets.isnan()
        return binary_cross_entropy_with_logits(output, targets.nan_to_num(), known, reduction="none").mean(1)

    judged = losses

    def fit(self, output: Tensor, targets: Tensor) -> dict[str, float]:
        return {"loss": self.losses(output, targets).mean().item()}

    def calibrated(self, output: Tensor, targets: Tensor) -> tuple[float, float]:
        """As for classes, the labels are moved a little towards even odds."""
        known, doubt = ~targets.isnan(), 1 / (targets.numel() + 2)
        logits, wanted = output[known], targets[known] * (1 - doubt) + doubt / 2
        return best_scale(lambda scale: binary_cross_entropy_with_logits(logits * scale, wanted).item())

    def likeliest(self, output: Tensor) -> Tensor:
        return (output > 0).to(output.dtype)

    def sharpened(self, output: Tensor) -> Tensor:
        return (output * SHARPENING).sigmoid()

    def disagreement(self, output: Tensor, sharpened: Tensor) -> Tensor:
        return self.losses(output, sharpened).mean()

    def predictions(self, output: np.ndarray) -> dict[str, Any]:
        chances = scipy.special.expit(output.astype(np.float64))
        columns = {f"probability_{name}": chances[:, place] for place, name in enumerate(self.classes)}
        return {"prediction": self._listed(self.decisions(output))} | columns

    def as_inputs(self, targets: np.ndarray) -> np.ndarray:
        return np.nan_to_num(targets - np.array(self.shares))

    @property
    def prior(self) -> np.ndarray:
        return scipy.special.logit(self.shares)

    def from_shares(self, shares: np.ndarray) -> np.ndarray:
        return scipy.special.logit((shares + np.array(self.shares)).clip(1e-6, 1 - 1e-6))

    def decisions(self, output: np.ndarray) -> np.ndarray:
        return output >= scipy.special.logit(self.thresholds)

    def deciding_by(self, output: np.ndarray, targets: np.ndarray) -> MultiLabel:
        """True probabilities give their best F1 from half of that F1 upwards (Lipton et al. 2014).

        A label's own F1 suits macro F1, and that of all labels micro F1. Their geometric mean serves both.
        """
        own = np.array([_best_f1(*column) for column in zip(output.T, targets.T, strict=True)])
        pooled = _best_f1(output.ravel(), targets.ravel()) or 1.0
        return replace(self, thresholds=tuple((np.sqrt(np.where(own > 0, own, pooled) * pooled) / 2).tolist()))

    def statistics(self, output: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        tally, known = self._tally(output, targets, weights), ~np.isnan(targets)
        errors = (tally.true + tally.claimed - 2 * tally.right).sum(1)
        columns = zip(output.T, targets.T == 1, known.T, strict=True)
        return {
            "accuracy": 1 - ratio(errors, weights @ known.sum(1)),
            "micro_f1": tally.micro_f1,
            "macro_f1": tally.macro_f1,
            **ranking_measures((scores, truth, weights * counted) for scores, truth, counted in columns),
            "loss": mean(self.losses(torch.from_numpy(output).float(), torch.from_numpy(targets)).numpy(), weights),
        }

    def details(self, output: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        rows = self._tally(output, targets, np.ones((1, len(targets)))).rows(self.classes)
        return {"by_class": [row | {"threshold": limit} for row, limit in zip(rows, self.thresholds, strict=True)]}

    def _tally(self, output: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Tally:
        return Tally.of(targets == 1, self.decisions(output) & ~np.isnan(targets), weights)

    def _listed(self, flags: np.ndarray) -> np.ndarray:
        names = list(map(str, self.classes))
        return np.array([self.separator.join(compress(names, row)) for row in flags.tolist()], dtype=object)


def listed_labels(cells: pd.Series, separator: str) -> pd.Series:
    """Each label of each cell, under the cell's index."""
    labels = cells.dropna().astype(str).str.split(separator, regex=False).explode().str.strip()
    return labels[labels != ""]


def yes_or_no(labels: Labels, classes: list[Any], separator: str) -> np.ndarray:
    if isinstance(labels, pd.DataFrame):
        return labels.rename(columns=str).reindex(columns=list(map(str, classes))).to_numpy(np.float32, copy=True)
    listed = listed_labels(labels.reset_index(drop=True), separator)
    places = pd.Index(classes).get_indexer(listed)
    targets = np.zeros((len(labels), len(classes)), np.float32)
    targets[listed.index[places >= 0], places[places >= 0]] = 1
    targets[labels.isna()] = np.nan
    return targets


def _best_f1(scores: np.ndarray, targets: np.ndarray) -> float:
    known = ~np.isnan(targets)
    found = targets[known][np.argsort(-scores[known], kind="stable")].cumsum(dtype=np.float64)
    return float((2 * found / (np.arange(1, len(found) + 1) + found[-1:])).max(initial=0))
