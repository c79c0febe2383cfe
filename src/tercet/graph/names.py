"""From the names and labels that users type to ids, and back."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property
from urllib.parse import unquote

import numpy as np

from tercet.errors import InputError
from tercet.graph.graph import Graph
from tercet.graph.rdf import RDF_TYPE, expanded, prefixed

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")
NAME_PREFIX = "urn:tercet:"  # makes an IRI of a name that is not one
_SUGGESTIONS = 3
_CANDIDATES_SHOWN = 10
_LEAST_SIMILARITY = 60
_LONGEST_COMPARED = 300


class Names:
    """The names of one kind ("entity", "relation"), in id order. Indexes are built on first use."""

    def __init__(self, names: list[str], labels: Mapping[str, str] | None = None, kind: str = "entity") -> None:
        self.names = names
        self.labels = labels or {}
        self.kind = kind
        self._prefixes: Mapping[str, str] = {}
        self._hidden_labels: Mapping[str, str] = {}

    @staticmethod
    def within(graph: Graph, names: list[str], kind: str) -> Names:
        """Names that can be spelled with the graph's labels and prefixes."""
        found = Names(names, graph.labels, kind)
        found._prefixes = graph.prefixes
        if graph.rdf is not None:
            found._hidden_labels = graph.rdf.hidden_labels
        return found

    def __len__(self) -> int:
        return len(self.names)

    def label(self, id: int) -> str:
        """The display label, or else the name, shortened by a prefix."""
        name = self.names[id]
        return self.labels[name] if name in self.labels else prefixed(name, self._prefixes)

    def find(self, name: str) -> int | None:
        """The id for an exact or prefixed name, else for a label, or the end of an IRI, that only one name has."""
        found = self.matches(name)
        return found[0] if len(found) == 1 else None

    def id(self, name: str) -> int:
        """As `find`, but failure is an error that says what might be meant."""
        found = self.matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            listed = ", ".join(repr(self.names[id]) for id in found[:_CANDIDATES_SHOWN])
            more = ", ..." if len(found) > _CANDIDATES_SHOWN else ""
            raise InputError(f"the {self.kind} label {name!r} has {len(found)} meanings; name one of {listed}{more}")
        nearest = self.nearest(str(name))
        hint = f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
        if not nearest and 0 < len(self) <= _CANDIDATES_SHOWN:
            hint = f"; the choices are {', '.join(map(repr, self.names))}"
        raise InputError(f"unknown {self.kind} {name!r}{hint}")

    def ids(self, names: Iterable[str]) -> np.ndarray:
        """int64, one per name."""
        exact = self._by_name
        names = [names] if isinstance(names, str) else names
        return np.array([exact[name] if name in exact else self.id(name) for name in names], dtype=np.int64)

    def nearest(self, name: str) -> list[str]:
        """The names and labels that are spelled most like this one."""
        from rapidfuzz import fuzz, process

        spellings = [*self.names, *self._by_label]
        name = expanded(name, self._prefixes)
        typed = name[:_LONGEST_COMPARED].casefold()
        # Someone who types `mira` for http://example.org/mira is compared with the ends of the names.
        whole = re.search("[/#:]", typed) is not None
        namespace = name.removesuffix(last_part(name))
        if "://" in namespace and any(text.startswith(namespace) for text in self.names):  # or all would look alike
            typed, whole = last_part(typed), False
        folded = [(text if whole else last_part(text)).casefold() for text in spellings]
        found = process.extract(typed, folded, scorer=fuzz.ratio, limit=_SUGGESTIONS, score_cutoff=_LEAST_SIMILARITY)
        best = [at for _, score, at in found if score >= found[0][1] - 15]
        if not best and len(typed) > 2:
            best = [at for at, text in enumerate(folded) if typed in text][:_SUGGESTIONS]
        return list(dict.fromkeys(spellings[at] for at in best))

    def matches(self, name: str) -> list[int]:
        """Every id that the name could mean."""
        for spelling in _spellings(str(name)):
            if spelling in self._by_name:
                return [self._by_name[spelling]]
            if spelling in self._by_label:
                return self._by_label[spelling]
        name = str(name).strip()
        in_full = RDF_TYPE if name == "a" and self.kind == "relation" else expanded(name, self._prefixes)
        if in_full != name and in_full in self._by_name:
            return [self._by_name[in_full]]
        return self._by_ending.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        ids: dict[str, list[int]] = {}
        for name, label in {**self._hidden_labels, **self.labels}.items():
            if name in self._by_name:
                ids.setdefault(label, []).append(self._by_name[name])
        return ids

    @cached_property
    def _by_ending(self) -> dict[str, list[int]]:
        """IRIs by their last part, which is all that people care to type."""
        ids: dict[str, list[int]] = {}
        for id, name in enumerate(self.names):
            if "://" in name:
                ids.setdefault(name.rpartition("/")[2].rpartition("#")[2] or name, []).append(id)
        return ids


def _spellings(name: str) -> Iterable[str]:
    """The name as given, then other ways to write the same name."""
    yield name
    yield (name := name.strip())
    yield from (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    if name.startswith("<") and name.endswith(">"):
        yield name[1:-1]
    if name.startswith("'") and name[1:].startswith(FORMULA_SIGNS):  # as tercet's own CSV files guard it
        yield name[1:]
    if name.startswith(NAME_PREFIX):
        yield unquote(name.removeprefix(NAME_PREFIX))


def last_part(name: str) -> str:
    return name.rpartition("/")[2].rpartition("#")[2].rpartition(":")[2] or name
