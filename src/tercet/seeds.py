"""Independent random streams of one seed, by name."""

import numpy as np

# A stream's number is its place here, and fixes every seeded result: add new ones at the end.
_STREAMS = (
    "epoch",
    "entity start",
    "relation start",
    "core start",
    "mining",
    "blend",
    "holdout",
    "calibration",
    "doubts",
    "update",
    "folds",
    "discovery",
    "intervals",
    "sentences",
    "attributes",
    "newcomers",
    "learned paths",
)


def stream(seed: int, name: str, *substream: int) -> np.random.Generator:
    return np.random.default_rng([seed, _STREAMS.index(name), *substream])
