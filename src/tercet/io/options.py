"""The options that say how to read a file of facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike

from tercet.errors import InputError
from tercet.options import Options

Columns = str | Sequence[str | int] | None


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    columns: tuple[str, ...] | None = None
    """The head, relation and tail columns, as header names or as positions from 0."""
    encoding: str | None = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", three_columns(self.columns))
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    labels: str | None = None
    """A table with the columns id, label and type (one of the last two may be absent)."""

    def __post_init__(self) -> None:
        if not isinstance(self.labels, str | PathLike | None):
            raise InputError(f"labels must be the path of a table, got a {type(self.labels).__name__}")
        super().__post_init__()


def three_columns(columns: Columns) -> tuple[str | int, ...] | None:
    """The choice of columns as three names or positions. It may come as one text, "a,b,c"."""
    if columns is None:
        return None
    chosen = [columns] if isinstance(columns, str | Integral) else list(columns)
    if len(chosen) == 1:
        chosen = list(str(chosen[0]).split(","))
    plain = tuple(int(column) if isinstance(column, Integral) else str(column).strip() for column in chosen)
    if len(plain) != 3 or len(set(plain)) != 3:
        raise InputError(f"columns must name three different columns (head, relation, tail), got {list(plain)}")
    return plain
