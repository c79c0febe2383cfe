"""Measures of weighted nodes. Weights are (draws, nodes), and a measure has a value for each draw, or NaN."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from tercet.graph.arrays import run_starts


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(weights @ values, weights.sum(1))


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, -1), np.isfinite(values).sum(-1))


class Tally(NamedTuple):
    """(draws, classes): the nodes that have a class, those predicted to, and those of both kinds."""

    true: np.ndarray
    claimed: np.ndarray
    right: np.ndarray

    @staticmethod
    def of(truth: np.ndarray, claims: np.ndarray, weights: np.ndarray) -> Tally:
        return Tally(*(weights @ scipy.sparse.csr_array(flags) for flags in (truth, claims, truth & claims)))

    @property
    def f1(self) -> np.ndarray:
        return ratio(2 * self.right, self.true + self.claimed)

    @property
    def macro_f1(self) -> np.ndarray:
        return _mean_of_defined(self.f1)

    @property
    def micro_f1(self) -> np.ndarray:
        return ratio(2 * self.right.sum(1), (self.true + self.claimed).sum(1))

    def rows(self, classes: list[Any]) -> list[dict[str, Any]]:
        """Of the first draw."""
        shares = {"precision": ratio(self.right, self.claimed), "recall": ratio(self.right, self.true), "f1": self.f1}
        columns = {name: np.nan_to_num(values[0]) for name, values in shares.items()}
        return pd.DataFrame({"class": classes, "nodes": self.true[0].astype(int), **columns}).to_dict("records")


def ranking_measures(rankings: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """The means of AUC and average precision over some (scores, truth, weights)."""
    auc, average_precision = _mean_of_defined(np.stack([_ranking(*ranking) for ranking in rankings], axis=-1))
    return {"auc": auc, "average_precision": average_precision}


def _ranking(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(-scores)
    ties, weights = run_starts(scores[order]), weights[:, order]
    positives, both = weights * truth[order], weights
    if len(ties) < len(order):
        positives, both = (np.add.reduceat(each, ties, axis=1) for each in (positives, both))
    negatives, found = both - positives, positives.cumsum(1)
    auc = ratio(np.vecdot(negatives, found - positives / 2), found[:, -1] * negatives.sum(1))
    precisions = found / both.cumsum(1).clip(min=1e-9)
    return np.stack([auc, ratio(np.vecdot(positives, precisions), found[:, -1])])
