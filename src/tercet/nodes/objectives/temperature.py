"""Multiples of logits: the one that calibrates them, and the one that sharpens them."""

import math
from collections.abc import Callable

from scipy.optimize import minimize_scalar

SHARPENING = 2.0  # the inverse temperature of self-training's targets


def best_scale(loss: Callable[[float], float]) -> tuple[float, float]:
    """The lowest loss that a multiple reaches, and that multiple."""
    best = minimize_scalar(lambda log: loss(math.exp(log)), bounds=(-3, 3), method="bounded", options={"xatol": 0.02})
    return float(best.fun), math.exp(best.x)
