"""Names and descriptions as evidence, by the terms that they share."""

from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
from torch import Tensor

from tercet.graph.graph import Graph
from tercet.graph.index import reverse
from tercet.links.evidence.explanation import by_likeness
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Findings, Masses, Reason, Source, as_table, fits_dense
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.text.words import Terms, Texts, Vocabulary, grams, stem, stems, words

_FIELDS = ("spelling", "name", "description")
_OPENING = 4  # words of a description, which tend to say what sort of thing it is, and so count for more
_PROPOSED, _FEWEST_SHARING, _SHARPNESS = 30, 0.05, 3
_SIMILARITY, _MASS = 0.03, 1e-4  # floors
_WORTH_SAYING, _WORDS_NAMED = 0.25, 4
_OF_NAMES = ("spelling", "whole", "alike", "alike_back", "spelled_alike", "answers", "neighbours", "around")
_OF_DESCRIPTIONS = ("name", "mentions", "mentioned")


class TextEvidence(Source):
    """Each field is an (entities, terms) matrix. Spellings have one vocabulary, and the others share one."""

    name, dense = "text", True

    def __init__(self, vocabularies: list[Vocabulary], fields: dict[str, scipy.sparse.csr_array]) -> None:
        self._vocabularies, self._fields = vocabularies, fields
        self._has_descriptions = fields["description"].nnz > 0
        names = _OF_NAMES + _OF_DESCRIPTIONS * self._has_descriptions
        self.network = dict.fromkeys((f"text.{name}" for name in names), 0.5)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        if not fits_dense(knowledge.graph):
            return None
        if not any(map(any, texts := Texts.of(knowledge.graph))):
            return None
        terms = _terms(texts)
        vocabularies = [Vocabulary.of(terms[0]), Vocabulary.of(*terms[1:])]
        source = cls(vocabularies, _fields(vocabularies, terms))
        # Random strings share some letters, but no word.
        sharing = np.count_nonzero(np.diff(source._whole.indptr)) / len(knowledge.graph.entities)
        return source if sharing >= _FEWEST_SHARING else None

    def extended(self, graph: Graph) -> Self:
        if (first := self._fields["name"].shape[0]) == len(graph.entities):
            return self
        added = _fields(self._vocabularies, _terms(Texts.of(graph, first)))
        return type(self)(
            self._vocabularies,
            {name: scipy.sparse.vstack([self._fields[name], added[name]], "csr") for name in _FIELDS},
        )

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            f"{name}.{part}": getattr(self._fields[name], part)
            for name in _FIELDS
            for part in ("data", "indices", "indptr")
        }
        for name, vocabulary in zip(("grams", "words"), self._vocabularies, strict=True):
            arrays |= {f"{name}.hashes": vocabulary.hashes, f"{name}.rarities": vocabulary.rarities}
        return arrays

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        vocabularies = [Vocabulary(arrays[f"{name}.hashes"], arrays[f"{name}.rarities"]) for name in ("grams", "words")]
        fields = {}
        for name in _FIELDS:
            shape = len(graph.entities), len(vocabularies[name != "spelling"].hashes)
            fields[name] = scipy.sparse.csr_array(
                tuple(arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr")), shape
            )
        return cls(vocabularies, fields)

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations), fields = inquiry.knowledge, inquiry.questions, self._fields

        def compared(queries: scipy.sparse.csr_array, field: str) -> Tensor:
            return as_table(queries @ self._postings[field], inquiry.device)

        similar = {
            "spelling": compared(fields["spelling"][heads], "spelling"),
            "whole": compared(self._whole[heads], "whole"),
            "answers": compared(inquiry.answer_shares @ self._whole, "whole"),
            "neighbours": compared(knowledge.links.host[heads] @ self._whole, "whole"),
        }
        if self._has_descriptions:
            similar["name"] = compared(fields["name"][heads], "name")
            similar["mentions"] = compared(fields["description"][heads], "name")
            similar["mentioned"] = compared(fields["name"][heads], "description")
        alike, spelled_alike = (inquiry.without_heads(similar[name] ** _SHARPNESS) for name in ("whole", "spelling"))
        masses = {
            "alike": knowledge.carried(alike, relations),
            "alike_back": knowledge.carried(alike, reverse(relations)),
            "spelled_alike": knowledge.carried(spelled_alike, relations),
            "around": knowledge.links @ alike,
        }
        merits = [
            similar["spelling"] + similar["whole"],
            masses["alike"] + masses["around"],
            similar["answers"] + similar["neighbours"],
        ]
        if self._has_descriptions:
            merits.append(similar["mentions"] + similar["mentioned"])
        tables = {f"text.{name}": (table, _SIMILARITY) for name, table in similar.items()}
        tables |= {f"text.{name}": (table, _MASS) for name, table in masses.items()}
        return Masses(Proposals.joined(*(inquiry.best(each.T, _PROPOSED) for each in merits)), tables)

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        def similarities(entity: int, others: np.ndarray) -> np.ndarray:
            return (self._whole[others] @ self._whole[[entity]].T).toarray()[:, 0] - _WORTH_SAYING

        def shared_words(first: int, second: int) -> str:
            own, other = (words(Texts.of(knowledge.graph, at, at + 1).joined()[0]) for at in (first, second))
            common = set(map(stem, other))
            spellings = {stem(word): word for word in own if stem(word) in common}
            rarities = self._vocabularies[1].rarities_of(Terms.of([list(spellings)]))
            rarest = np.argsort(-rarities, kind="stable")[: min(_WORDS_NAMED, np.count_nonzero(rarities))]
            return "share " + (", ".join(f'"{list(spellings.values())[at]}"' for at in rarest) or "words")

        return by_likeness(self.name, knowledge, lookup, triple, similarities, shared_words)

    @cached_property
    def _whole(self) -> scipy.sparse.csr_array:
        name, description = self._fields["name"], self._fields["description"]
        has_both = (np.diff(name.indptr) > 0) & (np.diff(description.indptr) > 0)
        return scipy.sparse.csr_array(
            (name + description) * np.where(has_both, 0.5**0.5, 1).astype(np.float32)[:, None]
        )

    @cached_property
    def _postings(self) -> dict[str, scipy.sparse.csr_array]:
        return {name: field.T.tocsr() for name, field in (self._fields | {"whole": self._whole}).items()}


def _terms(texts: Texts) -> list[Terms]:
    return [
        Terms.of(map(grams, texts.names)),
        Terms.of(map(stems, texts.names)),
        Terms.of(map(stems, texts.descriptions)),
    ]


def _fields(vocabularies: list[Vocabulary], terms: list[Terms]) -> dict[str, scipy.sparse.csr_array]:
    (of_grams, of_words), (spellings, names, descriptions) = vocabularies, terms
    emphasis = 1 + np.exp(-descriptions.places / _OPENING)
    vectors = of_grams.vectors(spellings), of_words.vectors(names), of_words.vectors(descriptions, emphasis)
    return dict(zip(_FIELDS, vectors, strict=True))
