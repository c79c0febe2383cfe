"""The options that say how to read a file of facts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any

from tercet.errors import InputError
from tercet.options import Options

Columns = str | Sequence[str | int] | None
NONE = "none"  # turns off what a header or the values would turn on


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    columns: tuple[str, ...] | None = None
    """The head, relation and tail columns, or the head and tail alone, as header names or as positions from 0."""
    encoding: str | None = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16."""

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns = _listed(self.columns)
            if len(columns) not in (2, 3) or len(set(columns)) != len(columns):
                wanted = "three different columns (head, relation, tail) or two (head, tail)"
                raise InputError(f"columns must name {wanted}, got {list(columns)}")
            object.__setattr__(self, "columns", columns)
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class FileOptions(TableOptions):
    relation: str | None = None
    """The relation of a table that has no column for it. Unset, linked_to, or each file's name if there are several."""
    kinds: tuple[str, ...] | None = None
    """What the heads and the tails are, if they are different things: `user item`. With `none`, they are not."""
    undirected: bool = False
    """Every fact holds both ways."""
    time: str | None = None
    """The column of dates, timestamps or step numbers, if it has no usual header. With `none`, there is no time."""
    weight: str | None = None
    """The column of weights or ratings, if it has no usual header. With `none`, there is no weight."""

    def __post_init__(self) -> None:
        if self.kinds is not None:
            kinds = tuple(map(str, _listed(self.kinds)))
            if kinds != (NONE,) and (len(kinds) != 2 or not all(kind and ":" not in kind for kind in kinds)):
                raise InputError(f"kinds must be two words without a colon, such as user item, got {list(kinds)}")
            object.__setattr__(self, "kinds", kinds)
        if self.relation is not None:
            object.__setattr__(self, "relation", str(self.relation).strip())
            if not self.relation:
                raise InputError("the relation's name is empty")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    labels: str | None = None
    """A table that describes the entities: id, label, type, and any further columns, which are attributes."""
    language: str | None = None
    """The language of the RDF labels to show, such as de or pt-BR. Unset, labels without one, and then English."""

    def __post_init__(self) -> None:
        if self.language is not None:
            if not re.fullmatch(r"[A-Za-z]{2,3}(-[A-Za-z0-9]{1,8})*", str(self.language)):
                raise InputError(f"language must be a tag such as en or pt-BR, got {self.language!r}")
            object.__setattr__(self, "language", self.language.lower())
        labels: Any = self.labels
        if is_frame(labels):
            labels = FrameName(labels)
        if not isinstance(labels, str | PathLike | None):
            raise InputError(f"labels must be the path of a table or a DataFrame, got a {type(labels).__name__}")
        object.__setattr__(self, "labels", None if isinstance(labels, FrameName) else labels)
        super().__post_init__()
        if isinstance(labels, FrameName):
            object.__setattr__(self, "labels", labels)


class FrameName(str):
    """Stands for a DataFrame among options, which a run records as JSON."""

    frame: Any

    def __new__(cls, frame: Any) -> FrameName:
        name = super().__new__(cls, "a DataFrame")
        name.frame = frame
        return name

    def __deepcopy__(self, memo: dict[int, Any]) -> FrameName:
        return self


def is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike)


def is_frame(source: Any) -> bool:
    return hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")


def _listed(given: Any) -> tuple[str | int, ...]:
    """Names or positions. They may come as one text, "a,b,c"."""
    items: list[Any] = [given] if isinstance(given, str | Integral) else list(given)
    if len(items) == 1:
        items = str(items[0]).split(",")
    return tuple(int(item) if isinstance(item, Integral) else str(item).strip() for item in items)
