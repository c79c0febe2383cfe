"""A quantity, by least squares."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from tercet.errors import InputError
from tercet.nodes.objectives.statistics import mean, ratio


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

    judged = losses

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

    def as_inputs(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, None]

    @property
    def prior(self) -> np.ndarray:
        return np.zeros(1)

    def from_shares(self, shares: np.ndarray) -> np.ndarray:
        return shares

    def deciding_by(self, output: np.ndarray, targets: np.ndarray) -> Regression:
        return self

    def statistics(self, output: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        errors = output[:, 0] - targets
        squared, spread = mean(errors**2, weights), mean(targets**2, weights) - mean(targets, weights) ** 2
        return {
            "rmse": np.sqrt(squared) * self.deviation,
            "mae": mean(np.abs(errors), weights) * self.deviation,
            "r2": 1 - ratio(squared, spread * (np.ptp(targets) > 0)),
        }

    def details(self, output: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return {"scale": "log(1 + target)" if self.log else "target"}
