"""From the columns as read to the network's inputs. Fitted once and saved, so a new graph is encoded alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse
import torch

from tercet.errors import InputError
from tercet.graph.attributes import Attribute
from tercet.io.nodes.task import FeatureNames, NodeGraph
from tercet.nodes.inputs.blocks import Described, Features
from tercet.nodes.inputs.texts import TextEncoder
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
    texts      the terms of each text column, and with a text model the vector of all of them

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
    texts: TextEncoder
    dates: list[str]  # among `number_names`
    from_edges: list[str]  # the attributes that the node table did not give

    @classmethod
    def fit(cls, graph: NodeGraph, *, as_published: bool = False, text_model: str | None = None) -> Encoder:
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
        levels = {name: list(column.texts) for name, column in graph.attributes("category").items()}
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
            texts=TextEncoder.fit(graph, text_model),
            dates=list(graph.attributes("date")),
            from_edges=list(graph.from_edges),
        )

    @property
    def names(self) -> FeatureNames:
        return FeatureNames(
            numbers=self.number_names,
            width=len(self.words) + len(self.measures),
            dates=self.dates,
            categories=list(self.levels),
            texts=self.texts.columns,
            from_edges=self.from_edges,
        )

    @property
    def width(self) -> int:
        return self.names.width + len(self.blanks) + sum(map(len, self.levels.values())) + self.texts.width

    def encode(self, graph: NodeGraph, device: torch.device) -> Features:
        """(nodes, inputs) in float32, sparse if most entries are zero."""
        nodes = len(graph.ids)
        if graph.numbers.shape[1] != (width := self.names.width):
            cause = f"the run was trained on {width} numeric features, and this graph has {graph.numbers.shape[1]}"
            raise InputError(cause, graph.path)
        columns = graph.attributes("category", "text")
        if missing := {*self.levels, *self.texts.columns} - columns.keys():
            raise InputError(f"the run was trained with the column {min(missing)!r}, which is absent", graph.path)
        blocks = [self._words(graph.numbers), *self._measures(graph.numbers)]
        blocks += [_flags(columns[name], known, nodes) * self.column_scale for name, known in self.levels.items()]
        blocks += self.texts.encode(graph, device)
        blocks = [block.astype(np.float32, copy=False) for block in blocks if block.shape[1]]
        entries = sum(block.size for block in blocks)  # a sparse array's size counts what it stores
        if entries < _SPARSE_BELOW * nodes * sum(block.shape[1] for block in blocks):
            return SparseMatrix(scipy.sparse.hstack([*map(scipy.sparse.csr_array, blocks)], format="csr"), device)
        whole = _dense(blocks[0]) if len(blocks) == 1 else np.hstack([_dense(block) for block in blocks])
        return torch.as_tensor(np.ascontiguousarray(whole), device=device)

    def describe(self, graph: NodeGraph, node: int) -> Iterator[Described]:
        """Each feature that this node has."""
        numbers = _dense(graph.numbers[[node]])[0]
        flags = {place: len(self.words) + len(self.measures) + at for at, place in enumerate(self.blanks)}
        for place, column in enumerate([*self.words, *self.measures]):
            names, value = self.number_names or [], numbers[column]
            name = names[column] if column < len(names) else f"feature {column - len(names)}"
            if np.isnan(value):
                if (flag := flags.get(place - len(self.words))) is not None:
                    yield Described(name, "blank", [flag])
            elif value or place >= len(self.words):
                shown = str(pd.Timestamp(value, unit="s")) if name in self.dates else f"{value:g}"
                yield Described(name, shown.removesuffix(" 00:00:00"), [place])
        start = len(self.words) + len(self.measures) + len(self.blanks)
        for name, levels in self.levels.items():
            for level in _flags(graph.graph.attributes[name], levels, len(graph.ids))[[node]].indices:
                yield Described(name, levels[level], [start + level])
            start += len(levels)
        yield from self.texts.describe(graph, node, start)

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
    """Whether any number or category tells two nodes apart. A blank does."""
    numbers = graph.numbers
    if any(np.ptp(column.codes) for column in graph.categories.values()):
        return True
    return bool(numbers.shape[1] and (_dense(numbers.max(axis=0)) != _dense(numbers.min(axis=0))).any())


def _flags(column: Attribute, levels: list[str], nodes: int) -> scipy.sparse.csr_array:
    codes = pd.Index(levels).get_indexer(column.texts)[column.values]
    rows, codes = column.entities[codes >= 0], codes[codes >= 0].astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape=(nodes, len(levels)))


def _columns(numbers: Any, chosen: list[int]) -> Any:
    return numbers if len(chosen) == numbers.shape[1] else numbers[:, chosen]


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
