"""How to read a node table and an edge table. Light enough to import for `--help`."""

from dataclasses import dataclass
from typing import Literal

from tercet.options import Options

Task = Literal["classification", "regression"]


@dataclass(frozen=True, kw_only=True)
class GraphOptions(Options):
    target: str | None = None
    """the column to learn; a blank cell marks an unlabelled node"""
    task: Task | None = None
    """unset, texts and a few whole numbers are classes, and other numbers are quantities"""
    directed: bool = False
    """keep the direction of the edges"""
    id_column: str | None = None
    """the column of node ids, if it is not `id` or the first"""
    weight_column: str | None = None
    """the column of edge weights, if it has no usual header; with `none`, there are no weights"""
    unlabelled: tuple[str, ...] | None = None
    """the target's values that mark an unlabelled node, as a blank does; unset, NA and its like"""
    ignore: tuple[str, ...] = ()
    """columns of the node table that are not features"""
    categorical: tuple[str, ...] = ()
    """columns to read as categories, whatever they hold"""
    encoding: str | None = None
    """of the tables, if it is not UTF-8"""
