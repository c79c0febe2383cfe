"""Which of a name's labels, in several languages, is shown."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tercet.graph.names import last_part

_ASKED, _RELATED, _UNTAGGED, _ENGLISH, _OTHER = range(5)


class Label(NamedTuple):
    name: str
    text: str
    language: str | None


def choose_labels(labels: Iterable[Label], language: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """Each name's best label, among those to show or else among those that would hide a readable name."""
    best: dict[str, tuple[int, str]] = {}
    for name, text, tag in labels:
        rank = _rank(tag, language)
        if name not in best or rank < best[name][0]:
            best[name] = rank, text
    foreign = _OTHER if language is None else _ENGLISH
    hidden = {name: text for name, (rank, text) in best.items() if rank >= foreign and _is_readable(name)}
    return {name: text for name, (_, text) in best.items() if name not in hidden}, hidden


def is_spoken(language: str, labels: Iterable[Label]) -> bool:
    return any(_rank(label.language, language) <= _RELATED for label in labels)


def _rank(tag: str | None, language: str | None) -> int:
    if tag is None:
        return _UNTAGGED
    primary = tag.partition("-")[0]
    if language is not None and primary == language.partition("-")[0]:
        return _ASKED if tag == language else _RELATED
    return _ENGLISH if primary == "en" else _OTHER


def _is_readable(name: str) -> bool:
    """Whether it ends in a word, such as FishTopping, rather than a code, such as Q42 or CHEBI_15377."""
    ending = last_part(name)
    return not name.startswith("_:") and bool(re.search(r"[^\W\d_]{3}", ending)) and not re.search(r"\d{3}", ending)
