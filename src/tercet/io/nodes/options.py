"""How to read a node table and an edge table. Light enough to import for `--help`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tercet.io.options import TableOptions

Task = Literal["classification", "regression", "multilabel"]


@dataclass(frozen=True, kw_only=True)
class GraphOptions(TableOptions):
    target: tuple[str, ...] | None = None
    """the column to learn, or several of yes or no; a blank cell marks an unlabelled node"""
    task: Task | None = None
    """unset, texts and a few whole numbers are classes, other numbers quantities, and lists such as a|b labels"""
    directed: bool = False
    """keep the direction of edges that have no relation"""
    columns: tuple[str, ...] | None = None
    """the edge table's head, relation and tail columns, or the two ends alone to leave relations out"""
    time: str | None = None
    """the node table's column of times, by which it is split, if it has no usual header; `none` splits at random"""
    id_column: str | None = None
    """the column of node ids, if it is not `id` or the first"""
    weight_column: str | None = None
    """the column of edge weights, if it has no usual header; with `none`, there are no weights"""
    unlabelled: tuple[str, ...] | None = None
    """the target's values that mark an unlabelled node, as a blank does; unset, NA and its like"""
    ignore: tuple[str, ...] = ()
    """columns of the node table, or relations and attributes of the edges, that are not to be read"""
    categorical: tuple[str, ...] = ()
    """columns to read as categories, whatever they hold"""
    encoding: str | None = None
    """of the tables, if it is not UTF-8"""

    def __post_init__(self) -> None:
        if self.target is not None:
            several = self.target if isinstance(self.target, Iterable) and not isinstance(self.target, str) else None
            names = dict.fromkeys(map(str, [self.target] if several is None else several))
            object.__setattr__(self, "target", tuple(names) or None)
        super().__post_init__()
