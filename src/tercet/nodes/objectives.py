"""Classification and least squares: each one's labels, losses, measures and predictions."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from tercet.errors import InputError

_SHARPENING = 2.0  # the inverse temperature of self-training's targets


@dataclass(frozen=True)
class Classification:
    """Outputs are logits. They are transposed before a softmax, which on a CPU is slow along a short last axis."""

    classes: list[Any]
    task: ClassVar[str] = "classification"
    likelihood: ClassVar[Literal["softmax", "gaussian"]] = "softmax"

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

    def fit(self, output: Tensor, targets: Tensor) -> dict[str, float]:
        hits = self.likeliest(output) == targets
        return {"loss": self.losses(output, targets).mean().item(), "accuracy": int(hits.sum()) / len(hits)}

    def calibrated(self, output: Tensor, targets: Tensor) -> tuple[float, float]:
        """The lowest loss that a multiple of the logits reaches, and that multiple.

        As in Platt scaling, a share 1 / (n + 2) of each label is spread over all classes, so that a few nodes that
        are all right do not ask for certainty.
        """
        logits, doubt = output.T.contiguous(), 1 / (len(targets) + 2)
        wanted = ((1 - doubt) * logits.gather(0, targets[None]).mean() + doubt * logits.mean()).item()

        def loss(log_scale: float) -> float:
            scale = math.exp(log_scale)
            return (logits * scale).logsumexp(0).mean().item() - scale * wanted

        best = minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 0.02})
        return float(best.fun), math.exp(best.x)

    def likeliest(self, output: Tensor) -> Tensor:
        return output.max(1).indices

    def sharpened(self, output: Tensor) -> Tensor:
        return (output.T * _SHARPENING).softmax(0)

    def disagreement(self, output: Tensor, sharpened: Tensor) -> Tensor:
        return -(output.T.log_softmax(0) * sharpened).sum() / len(output)

    def predictions(self, output: np.ndarray) -> dict[str, Any]:
        chances = torch.from_numpy(output).double().softmax(1).numpy()
        columns = {f"probability_{name}": chances[:, place] for place, name in enumerate(self.classes)}
        return {"prediction": pd.Index(self.classes)[output.argmax(1)]} | columns

    def measure(self, output: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """A node of a class that training never saw counts as wrong, and stays out of the loss."""
        predicted, seen = output.argmax(1), targets >= 0
        support, claimed, right = (
            np.bincount(codes, minlength=self.outputs)
            for codes in (targets[seen], predicted, predicted[predicted == targets])
        )
        f1 = 2 * right / np.maximum(support + claimed, 1)
        precision, recall = right / np.maximum(claimed, 1), right / np.maximum(support, 1)
        by_class = {"class": self.classes, "nodes": support, "precision": precision, "recall": recall, "f1": f1}
        losses = self.losses(torch.from_numpy(output[seen]), torch.from_numpy(targets[seen]))
        return {
            "accuracy": int(right.sum()) / len(targets),
            "macro_f1": float(f1[support + claimed > 0].mean()),
            "loss": losses.mean().item() if seen.any() else None,
            "unseen_class_nodes": int((~seen).sum()),
            "by_class": pd.DataFrame(by_class).to_dict("records"),
        }


@dataclass(frozen=True)
class Regression:
    """The one output is the target, or log(1 + target), in standard deviations from the training mean."""

    mean: float
    deviation: float
    log: bool
    task: ClassVar[str] = "regression"
    likelihood: ClassVar[Literal["softmax", "gaussian"]] = "gaussian"
    outputs: ClassVar[int] = 1

    @classmethod
    def of(cls, labels: pd.Series, log: bool) -> Regression:
        values = cls(0.0, 1.0, log).encode(labels)
        return cls(float(values.mean()), float(values.std()) or 1.0, log)

    def encode(self, labels: pd.Series) -> np.ndarray:
        values = labels.to_numpy(np.float64, na_value=np.nan)
        if self.log and (values < 0).any():
            raise InputError(f"log_target needs targets of at least 0, and one is {np.nanmin(values):g}")
        return ((np.log1p(values) if self.log else values) - self.mean) / self.deviation

    def decode(self, targets: np.ndarray) -> np.ndarray:
        values = targets.astype(np.float64) * self.deviation + self.mean
        return np.expm1(values).clip(0) if self.log else values

    def losses(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output[:, 0] - targets).square() / 2

    def fit(self, output: Tensor, targets: Tensor) -> dict[str, float]:
        loss = self.losses(output, targets).mean().item()
        return {"loss": loss, "rmse": math.sqrt(2 * loss) * self.deviation}

    def calibrated(self, output: Tensor, targets: Tensor) -> tuple[float, float]:
        return self.losses(output, targets).mean().item(), 1.0

    def likeliest(self, output: Tensor) -> Tensor:
        return output[:, 0]

    sharpened = likeliest

    def disagreement(self, output: Tensor, sharpened: Tensor) -> Tensor:
        return self.losses(output, sharpened).mean()

    def predictions(self, output: np.ndarray) -> dict[str, Any]:
        return {"prediction": self.decode(output[:, 0])}

    def measure(self, output: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        errors, spread = output[:, 0] - targets, targets.var()
        return {
            "rmse": float(np.sqrt(np.mean(errors**2)) * self.deviation),
            "mae": float(np.abs(errors).mean() * self.deviation),
            "r2": float(1 - np.mean(errors**2) / spread) if spread > 0 else None,
            "scale": "log(1 + target)" if self.log else "target",
        }


Objective = Classification | Regression
