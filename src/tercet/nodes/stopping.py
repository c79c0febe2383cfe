"""When to give up on a network, from the lowest validation loss that it had reached at each epoch measured."""

_FIRST_VERDICT = 15  # epochs
_SHORTEST_WINDOW, _WINDOW_SHARE = 10, 1 / 3
_WINDOWS_AHEAD = 2  # curves flatten, so the last window's gain twice over is a generous forecast
_MARGIN = 1.02  # a network this close may yet help the blend
_PATIENCE, _LEAST_GAIN = 30, 0.002


def is_weak(lowest: dict[int, float], bar: float) -> bool:
    """At its recent pace it will not come near the loss of the network to beat."""
    epoch = max(lowest)
    gain = _gain(lowest, max(_SHORTEST_WINDOW, epoch * _WINDOW_SHARE))
    return epoch >= _FIRST_VERDICT and lowest[epoch] - _WINDOWS_AHEAD * gain > _MARGIN * bar


def has_settled(lowest: dict[int, float]) -> bool:
    epoch = max(lowest)
    return _gain(lowest, max(_PATIENCE, epoch * _WINDOW_SHARE)) <= _LEAST_GAIN * lowest[epoch]


def _gain(lowest: dict[int, float], window: float) -> float:
    epoch = max(lowest)
    before = min((loss for at, loss in lowest.items() if at <= epoch - window), default=float("inf"))
    return before - lowest[epoch]
