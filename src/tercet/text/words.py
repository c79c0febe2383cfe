"""The text that entities have, and its terms weighted by TF-IDF."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import scipy.sparse
from xxhash import xxh3_64_intdigest

from tercet.graph.arrays import find, spread
from tercet.graph.graph import Graph

_LETTERS = re.compile(r"[^\W\d_]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_IDEOGRAPHS = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+")  # written without spaces, so they are read in pairs
_SEPARATORS = re.compile(r"[\s_]+")
_STEM, _GRAM, _LONGEST_CODE, _MOST_CHARACTERS = 6, 4, 6, 2000
_COMMON, _COMMON_SHARE = 2000, 0.05  # a term in more texts than both of these says little, and is slow to look up


class Texts(NamedTuple):
    names: list[str]
    descriptions: list[str]

    @staticmethod
    def of(graph: Graph, first: int = 0, stop: int | None = None) -> Texts:
        """For a run of the entities. A name that is a number or a code is blank, since serial ids leak."""
        kinds = () if graph.kinds is None else tuple(f"{kind}:" for kind in graph.kinds.names)
        names = [_without_codes(graph.labels.get(name) or _local(name, kinds)) for name in graph.entities[first:stop]]
        descriptions: list[list[str]] = [[] for _ in names]
        for attribute in graph.attributes.values():
            if attribute.type == "text":
                rows = attribute.entities - first
                chosen = (rows >= 0) & (rows < len(names))
                for row, value in zip(rows[chosen].tolist(), attribute.values[chosen].tolist(), strict=True):
                    if not is_code(attribute.texts[value]):
                        descriptions[row].append(attribute.texts[value])
        return Texts(names, [". ".join(parts)[:_MOST_CHARACTERS] for parts in descriptions])

    def joined(self) -> list[str]:
        """Each entity's whole text."""
        return [": ".join(filter(None, parts)) for parts in zip(*self, strict=True)]


def _local(name: str, kinds: tuple[str, ...]) -> str:
    if name.startswith("_:"):
        return ""
    if name.startswith(kinds):
        name = name.partition(":")[2]
    return unquote(name.rstrip("/").rpartition("/")[2].rpartition("#")[2]) if "://" in name else name


def is_code(text: str) -> bool:
    """Such as `user_17`, `/m/02mjmr` or `JFK`."""
    if len(text.split()) > 1:
        return False
    if text.isupper() and len(text) <= _LONGEST_CODE:
        return True
    return any(map(str.isdigit, text)) and sum(len(part) > 2 and part.isalpha() for part in _SEPARATORS.split(text)) < 2


def _without_codes(name: str) -> str:
    return "" if is_code(name) else " ".join(_SEPARATORS.split(_CAMEL.sub(" ", name[:_MOST_CHARACTERS])))


def words(text: str) -> list[str]:
    """In lower case and without accents. Whatever holds a digit is left out."""
    if not text.isascii():
        text = _IDEOGRAPHS.sub(lambda run: "".join(f" {run[0][at : at + 2]} " for at in range(len(run[0]))), text)
        text = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)))
    return _LETTERS.findall(re.sub(r"\S*\d\S*", " ", text).casefold())


def stem(word: str) -> str:
    """Crude, and so of use in most languages."""
    return (word.removesuffix("s") if len(word) > 3 else word)[:_STEM]


def stems(text: str) -> list[str]:
    return [stem(word) for word in words(text)]


def grams(text: str) -> list[str]:
    padded = (f" {word} " for word in words(text))
    return [word[at : at + _GRAM] for word in padded for at in range(len(word) - _GRAM + 1)]


class Terms(NamedTuple):
    """Every occurrence of a term in some texts: its text's number, its hash, and its place in the text."""

    rows: np.ndarray
    hashes: np.ndarray
    places: np.ndarray
    texts: int

    @staticmethod
    def of(texts: Iterable[Sequence[str]]) -> Terms:
        texts = list(texts)
        counts = np.array([len(terms) for terms in texts], np.int64)
        hashes = np.fromiter((xxh3_64_intdigest(term.encode()) >> 1 for terms in texts for term in terms), np.int64)
        rows, places = spread(np.zeros_like(counts), counts)
        return Terms(rows, hashes, places, len(texts))


class Vocabulary(NamedTuple):
    """The sorted hashes of the terms that tell texts apart, and their inverse document frequencies."""

    hashes: np.ndarray
    rarities: np.ndarray

    @staticmethod
    def of(*fields: Terms, common_share: float = _COMMON_SHARE) -> Vocabulary:
        """A term counts once for an entity, in however many of its fields it stands."""
        hashes, terms = np.unique(np.concatenate([field.hashes for field in fields]), return_inverse=True)
        rows, texts = np.concatenate([field.rows for field in fields]), fields[0].texts
        counts = np.bincount(np.unique(terms * texts + rows) // texts, minlength=len(hashes))
        kept = (counts > 1) & (counts <= max(_COMMON, texts * common_share)) & (counts < texts)
        return Vocabulary(hashes[kept], np.log(texts / counts[kept]).astype(np.float32))

    def rarities_of(self, terms: Terms) -> np.ndarray:
        """0 for a term that is not listed."""
        return np.append(self.rarities, np.float32(0))[find(self.hashes, terms.hashes)]

    def vectors(self, terms: Terms, emphasis: np.ndarray | float = 1.0) -> scipy.sparse.csr_array:
        """(texts, terms), with rows of length 1. Words that no other text has count towards that length."""
        columns = find(self.hashes, terms.hashes)
        weights = np.append(self.rarities, self.rarities.max(initial=0))[columns] * emphasis
        lengths = np.sqrt(np.bincount(terms.rows, weights**2, terms.texts)).clip(min=1e-9)
        values, listed = (weights / lengths[terms.rows]).astype(np.float32), columns >= 0
        return scipy.sparse.csr_array(
            (values[listed], (terms.rows[listed], columns[listed])), (terms.texts, len(self.hashes))
        )
