"""From the columns as read to the network's inputs. Fitted once and saved, so a new graph is encoded alike."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse
import torch

from tercet.errors import InputError
from tercet.io.nodes.task import FeatureNames, NodeGraph
from tercet.nodes.network import Features
from tercet.sparse import SparseMatrix

_SPARSE_BELOW = 0.25  # share of non-zero entries
_FEWEST_WORDS = 20
_WORD_POWER = 0.25  # that a word occurs says more than how often
_CLIP = 6.0  # standard deviations


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """The inputs are, in order:

    words      the columns of a wide, mostly zero matrix, to `word_power`, times `word_weights`, in rows of norm 1
    measures   the other numbers, standardised and clipped, with 0 for a blank; then a flag for each of `blanks`
    levels     one column for each level of each category; an unknown level has none

    Measures and levels are scaled by `column_scale`, so that one weight decay suits narrow and wide tables.
    """

    number_names: list[str] | None
    words: list[int]
    word_power: float
    word_weights: list[float]
    word_norm: Literal["sum", "length"]
    measures: list[int]
    means: list[float]
    deviations: list[float]
    blanks: list[int]  # positions among the measures
    levels: dict[str, list[str]]
    column_scale: float

    @classmethod
    def fit(cls, graph: NodeGraph, *, as_published: bool = False) -> Encoder:
        """Reads features only, never a label. `as_published`: words keep their values, and each row sums to 1."""
        words, word_weights = _find_words(graph.numbers, as_published)
        measures = np.setdiff1d(np.arange(graph.numbers.shape[1]), words)
        means, deviations = [], []
        blanks: list[bool] = []
        for block in np.array_split(measures, len(measures) // 16 + 1):
            values = np.ma.masked_invalid(_dense(graph.numbers[:, block]).astype(np.float64))
            means += values.mean(0).filled(0).tolist()
            deviations += [deviation or 1.0 for deviation in values.std(0).filled(0).tolist()]
            blanks += list(values.count(0) < len(values))
        levels = {name: [str(level) for level in column.categories] for name, column in graph.categories.items()}
        return cls(
            number_names=graph.number_names,
            words=words.tolist(),
            word_power=1.0 if as_published else _WORD_POWER,
            word_weights=word_weights.tolist(),
            word_norm="sum" if as_published else "length",
            measures=measures.tolist(),
            means=means,
            deviations=deviations,
            blanks=np.flatnonzero(blanks).tolist(),
            levels=levels,
            column_scale=max(1, len(measures) + len(levels)) ** -0.5,
        )

    @property
    def names(self) -> FeatureNames:
        return FeatureNames(self.number_names, list(self.levels), len(self.words) + len(self.measures))

    def encode(self, graph: NodeGraph, device: torch.device) -> Features:
        """(nodes, inputs) in float32, sparse if most entries are zero."""
        if graph.numbers.shape[1] != (width := self.names.width):
            cause = f"the run was trained on {width} numeric features, and this graph has {graph.numbers.shape[1]}"
            raise InputError(cause, graph.path)
        if missing := self.levels.keys() - graph.categories.keys():
            raise InputError(f"the run was trained with the category {min(missing)!r}, which is absent", graph.path)
        blocks = [self._words(graph.numbers), *self._measures(graph.numbers)]
        blocks += [_one_hot(graph.categories[name], known) * self.column_scale for name, known in self.levels.items()]
        blocks = [block.astype(np.float32, copy=False) for block in blocks if block.shape[1]]
        entries = sum(block.size for block in blocks)  # a sparse array's size counts what it stores
        if entries < _SPARSE_BELOW * len(graph.ids) * sum(block.shape[1] for block in blocks):
            return SparseMatrix(scipy.sparse.hstack([*map(scipy.sparse.csr_array, blocks)], format="csr"), device)
        whole = _dense(blocks[0]) if len(blocks) == 1 else np.hstack([_dense(block) for block in blocks])
        return torch.as_tensor(np.ascontiguousarray(whole), device=device)

    def _words(self, numbers: Any) -> scipy.sparse.csr_array:
        words = scipy.sparse.csr_array(_columns(numbers, self.words), dtype=np.float64, copy=True)
        values = np.nan_to_num(words.data)
        words.data = np.sign(values) * abs(values) ** self.word_power * np.array(self.word_weights)[words.indices]
        norms = abs(words).sum(1) if self.word_norm == "sum" else np.sqrt(words.power(2).sum(1))
        words.data /= np.repeat(np.where(norms > 0, norms, 1), np.diff(words.indptr))
        return words

    def _measures(self, numbers: Any) -> tuple[np.ndarray, np.ndarray]:
        raw = _dense(_columns(numbers, self.measures))
        kind = np.promote_types(raw.dtype, np.float32)
        values = (raw - np.array(self.means, kind)).astype(kind, copy=False)
        values /= np.array(self.deviations, kind)
        np.nan_to_num(values, copy=False).clip(-_CLIP, _CLIP, out=values)
        values *= self.column_scale
        return values, np.isnan(raw[:, self.blanks]) * self.column_scale


def _find_words(numbers: Any, as_published: bool) -> tuple[np.ndarray, np.ndarray]:
    """The columns to treat as a bag of words, and their weights."""
    nodes, width = numbers.shape
    filled = numbers.nnz if scipy.sparse.issparse(numbers) else np.count_nonzero(numbers)
    if width < _FEWEST_WORDS or not 0 < filled < _SPARSE_BELOW * nodes * width:
        return np.empty(0, int), np.empty(0)
    matrix = abs(scipy.sparse.csc_array(numbers))
    peaks, counts = matrix.max(axis=0).toarray().ravel(), (matrix != 0).sum(0)
    # A column of another scale, such as an age among words, would swamp its row. One with a blank has a NaN peak.
    typical = np.median(peaks[peaks > 0]) if (peaks > 0).any() else 0
    words = np.flatnonzero((peaks <= 20 * typical) | ((counts < _SPARSE_BELOW * nodes) & (width > 1000)))
    if as_published or not np.isin(matrix[:, words].data, (0, 1)).all():
        return words, np.ones(len(words))
    return words, np.log1p(nodes / counts[words].clip(1)) ** 0.5  # of plain presence, rare words say more


def has_features(graph: NodeGraph) -> bool:
    """Whether any column tells two nodes apart. A blank does."""
    numbers = graph.numbers
    if any(np.ptp(column.codes) for column in graph.categories.values()):
        return True
    return bool(numbers.shape[1] and (_dense(numbers.max(axis=0)) != _dense(numbers.min(axis=0))).any())


def _one_hot(column: pd.Categorical, levels: list[str]) -> scipy.sparse.csr_array:
    codes = np.append(pd.Index(levels).get_indexer(column.categories), -1)[column.codes]
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(column), len(levels)))


def _columns(numbers: Any, chosen: list[int]) -> Any:
    return numbers if len(chosen) == numbers.shape[1] else numbers[:, chosen]


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
