"""Text columns as inputs: each one's terms by TF-IDF, and with a text model a vector of them all."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse
import torch
from xxhash import xxh3_64_intdigest

from tercet.errors import InputError
from tercet.graph.arrays import find
from tercet.io.nodes.task import NodeGraph
from tercet.nodes.inputs.blocks import Described
from tercet.text.encoder import encode_texts
from tercet.text.words import Terms, Vocabulary, grams, is_code, stems, words

_LONGEST_NAME = 60  # characters, on average; longer texts have enough words to do without their parts
_MOST_TERMS, _MOST_CHARACTERS = 50_000, 2000


@dataclass(frozen=True, eq=False)
class TextColumn:
    vocabulary: Vocabulary
    with_grams: bool

    @classmethod
    def fit(cls, texts: list[str]) -> TextColumn:
        with_grams = sum(map(len, texts)) <= _LONGEST_NAME * sum(map(bool, texts))
        vocabulary = Vocabulary.of(_terms(texts, with_grams), common_share=1.0)
        commonest = np.sort(np.argsort(vocabulary.rarities, kind="stable")[:_MOST_TERMS])
        return cls(Vocabulary(vocabulary.hashes[commonest], vocabulary.rarities[commonest]), with_grams)

    def encode(self, texts: list[str]) -> scipy.sparse.csr_array:
        return self.vocabulary.vectors(_terms(texts, self.with_grams))


@dataclass(eq=False)
class Sentences:
    """A text model, with the vectors of the texts that it was first given, which then need no model."""

    model: str
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # sorted
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float16))

    def encode(self, texts: list[str], device: torch.device) -> np.ndarray:
        all_hashes = np.array([xxh3_64_intdigest(text.encode()) >> 1 for text in texts], np.int64)
        hashes, first, inverse = np.unique(all_hashes, return_index=True, return_inverse=True)
        found = find(self.hashes, hashes)
        new = encode_texts(self.model, [texts[at] for at in first[found < 0]], str(device), self.vectors.shape[1])
        if not len(self.hashes):
            self.hashes, self.vectors = hashes, new
        vectors = self.vectors[found]
        vectors[found < 0] = new
        return vectors[inverse].astype(np.float32)


@dataclass(frozen=True, eq=False)
class TextEncoder:
    by_column: dict[str, TextColumn] = field(default_factory=dict)
    sentences: Sentences | None = None

    @classmethod
    def fit(cls, graph: NodeGraph, text_model: str | None) -> TextEncoder:
        """Of the columns in which nodes share a term or, with a text model, that hold any words."""
        texts = {name: _texts(graph, name) for name in graph.attributes("text")}
        fitted = {name: TextColumn.fit(column) for name, column in texts.items() if any(column)}
        if text_model is None:
            return cls({name: column for name, column in fitted.items() if len(column.vocabulary.hashes)})
        if not fitted:
            raise InputError("text_model does not apply here: no column of the nodes is text", graph.path)
        return cls(fitted, Sentences(text_model))

    @property
    def columns(self) -> list[str]:
        return list(self.by_column)

    @property
    def width(self) -> int:
        terms = sum(len(column.vocabulary.hashes) for column in self.by_column.values())
        return terms + (0 if self.sentences is None else self.sentences.vectors.shape[1])

    def encode(self, graph: NodeGraph, device: torch.device) -> list[scipy.sparse.csr_array | np.ndarray]:
        texts = {name: _texts(graph, name) for name in self.by_column}
        blocks = [column.encode(texts[name]) * len(texts) ** -0.5 for name, column in self.by_column.items()]
        if self.sentences is None:
            return blocks
        joined = [". ".join(filter(None, parts)) for parts in zip(*texts.values(), strict=True)]
        return [*blocks, self.sentences.encode(joined, device)]

    def describe(self, graph: NodeGraph, node: int, start: int) -> Iterator[Described]:
        """Each word of a node, with the columns of its terms, which begin at `start`."""
        for name, column in self.by_column.items():
            for word in dict.fromkeys(words(_texts(graph, name)[node])):
                yield Described(name, word, (start + column.encode([word]).indices).tolist())
            start += len(column.vocabulary.hashes)
        if self.sentences is not None:
            columns = list(range(start, start + self.sentences.vectors.shape[1]))
            yield Described(", ".join(self.by_column), "the meaning of the whole text", columns)


def _texts(graph: NodeGraph, name: str) -> list[str]:
    """A code is blank, since serial ids leak."""
    column, texts = graph.graph.attributes[name], [""] * len(graph.ids)
    for node, value in zip(column.entities.tolist(), column.values.tolist(), strict=True):
        if not is_code(text := column.texts[value]):
            texts[node] = (f"{texts[node]}. {text}" if texts[node] else text)[:_MOST_CHARACTERS]
    return texts


def _terms(texts: list[str], with_grams: bool) -> Terms:
    return Terms.of(stems(text) + ([f"#{gram}" for gram in grams(text)] if with_grams else []) for text in texts)
