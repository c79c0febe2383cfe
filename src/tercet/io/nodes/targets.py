"""The targets and the split of a node table."""

import re
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tercet.io.entities.columns import FEW_LEVELS, numbers_if_any, read_numbers, read_texts
from tercet.io.facts.by_header import FALSE_WORDS, TRUE_WORDS
from tercet.io.nodes.options import GraphOptions, Task
from tercet.io.nodes.task import LABEL_SEPARATORS, TEST, TRAIN, UNUSED, VALID, Labels, as_categorical
from tercet.io.tables.numbers import GAPS
from tercet.io.tables.table import Table

_SPLIT_WORDS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
_SPLIT_WORDS |= dict.fromkeys(("valid", "val", "validation", "dev"), VALID)
_MOST_CLASSES = 1000
_NEVER_A_CLASS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "unlabelled", "unlabeled")
_PERHAPS_A_CLASS = ("unknown", "missing")
_WHOLE, _LIST = r"-?(0|[1-9]\d*)(\.0+)?", r"^\[.*\]$"
_NUMBER = r"^[-+]?[.,]?\d[-+.,eE\d]*$"


def _categorical(table: Table, position: int) -> pd.Categorical:
    return as_categorical(read_texts(table.text(position), np.arange(len(table), dtype=np.int32)), len(table))


def note_lookalikes(name: str, levels: tuple[str, ...] | pd.Index, notes: list[str]) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        other = seen.setdefault(normalize("NFKC", level).casefold().rstrip("."), level)
        if other != level:
            notes.append(f"{other!r} and {level!r} in column {name!r} look alike, and count as different values")
            return


def read_split(table: Table, position: int) -> np.ndarray:
    words = _categorical(table, position)
    for level in words.categories:
        if level.lower() not in _SPLIT_WORDS:
            row = int((words == level).argmax())
            raise table.error(f"the split is {level!r}; write train, valid, test or nothing", row)
    return np.array([*(_SPLIT_WORDS[level.lower()] for level in words.categories), UNUSED], np.int8)[words.codes]


def read_labels(
    table: Table, positions: list[int], options: GraphOptions, split: np.ndarray | None, notes: list[str]
) -> tuple[Task, Labels]:
    visible = np.ones(len(table), bool) if split is None else split != TEST
    tables = [_without_unlabelled(table, at, options.unlabelled, visible, notes) for at in positions]
    lists = _lists(tables[0].columns[positions[0]]) if len(positions) == 1 else None
    if len(positions) > 1 and options.task not in (None, "multilabel"):
        raise table.error("several targets must each be yes or no: train a run for each class or quantity")
    if lists is not None and options.task in (None, "multilabel"):
        # The closing separator shows that it is the one, whatever else the labels hold.
        cells = [
            row if row is None else "".join(f"{label}{LABEL_SEPARATORS[0]}" for label in row or [""]) for row in lists
        ]
        return "multilabel", pd.Series(cells, dtype=object)
    if len(positions) > 1 or (options.task == "multilabel" and not _strays(tables[0], positions[0]).any()):
        columns = {table.title(at): _yes_or_no(each, at) for each, at in zip(tables, positions, strict=True)}
        return "multilabel", pd.DataFrame(columns)
    return _read_target(tables[0], positions[0], options.task, visible, notes)


def _lists(column: pa.ChunkedArray) -> list[list[Any] | None] | None:
    """The cells of a column of lists, also as a CSV file spells them: ['a', 'b']."""
    if pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        return column.to_pylist()
    if not (pa.types.is_string(column.type) and pc.all(pc.match_substring_regex(column, _LIST)).as_py()):
        return None
    items = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"\[\]]+)""")
    return [cell and list(map("".join, items.findall(cell))) for cell in column.to_pylist()]


def _says(table: Table, position: int, words: tuple[str, ...]) -> np.ndarray:
    cells = pc.replace_substring_regex(pc.utf8_lower(table.text(position)), r"[.,]0+$", "")
    return pc.is_in(cells, _texts(words)).to_numpy()


def _strays(table: Table, position: int) -> np.ndarray:
    return ~(_says(table, position, (*TRUE_WORDS, *FALSE_WORDS)) | table.blank(position))


def _yes_or_no(table: Table, position: int) -> np.ndarray:
    if (stray := _strays(table, position)).any():
        row = int(stray.argmax())
        cause = f"{table.row(row)[position]!r} in column {table.title(position)!r} is neither yes nor no"
        raise table.error(f"{cause}, as several targets must be: train a run for that column alone", row)
    return np.where(table.blank(position), np.nan, _says(table, position, TRUE_WORDS))


def _read_target(
    table: Table, position: int, task: Task | None, visible: np.ndarray, notes: list[str]
) -> tuple[Task, pd.Series]:
    """Unless the task is stated, the `visible` labels settle it."""
    name = table.title(position)
    if task == "regression":
        return task, pd.Series(read_numbers(table, position))
    if task is None:
        values = numbers_if_any(table, position, advice="mend it, or set the task to classification")
        if values is not None:
            task = "classification" if are_class_codes(values[visible & ~np.isnan(values)]) else "regression"
            notes.append(task_note(name, task))
        if task == "regression":
            return task, pd.Series(values)

    classes = _categorical(table, position)
    note_lookalikes(name, classes.categories, notes)
    labels = pd.Series(classes).astype(object)
    written = pd.Series(labels[visible].dropna().unique(), dtype=object)
    if written.str.fullmatch(_WHOLE).all():  # whole numbers with a gap come out of pandas as 1.0
        plain = {text: text.partition(".")[0] if re.fullmatch(_WHOLE, text) else text for text in classes.categories}
        labels = labels.map(plain).astype(object)
    return task or "classification", labels


def _without_unlabelled(
    table: Table, position: int, stated: tuple[str, ...] | None, visible: np.ndarray, notes: list[str]
) -> Table:
    """With blanks for the target's values that stand for no label."""
    column, name = table.columns[position], table.title(position)
    if pa.types.is_nested(column.type) or (stated is None and not pa.types.is_string(column.type)):
        return table
    text = table.text(position)
    levels = pc.unique(text).drop_null()
    words = (
        _usual_unlabelled(levels, pc.unique(text.filter(visible)), name, notes)
        if stated is None
        else levels.filter(pc.is_in(levels, _texts(stated)))
    )
    if not len(words):
        return table
    is_unlabelled = pc.is_in(text, words)
    listed, count = " or ".join(map(repr, words.to_pylist())), pc.sum(is_unlabelled).as_py()
    undo = "; if it is a class, pass --unlabelled ''" if stated is None else ""
    notes.append(f"{listed} in column {name!r} marks an unlabelled node ({count:,}){undo}")
    columns = list(table.columns)
    columns[position] = pc.if_else(is_unlabelled, None, column)
    return replace(table, columns=columns)


def _usual_unlabelled(levels: pa.Array, visible: pa.Array, name: str, notes: list[str]) -> pa.Array:
    """Among numbers, any word for a gap. Among texts `none` may be a class, and among codes such as EU so may NA."""
    folded = pc.utf8_lower(levels)
    is_gap = pc.is_in(folded, _texts((*GAPS, *_NEVER_A_CLASS, *_PERHAPS_A_CLASS)))
    others = levels.filter(pc.and_not(pc.is_in(levels, visible), is_gap))
    if pc.all(pc.match_substring_regex(others, _NUMBER)).as_py():
        return levels.filter(is_gap)
    for level in levels.filter(pc.is_in(folded, _texts(_PERHAPS_A_CLASS))).to_pylist():
        notes.append(f"{level!r} in column {name!r} is a class; if it marks no label, pass --unlabelled {level}")
    words = levels.filter(pc.is_in(folded, _texts(_NEVER_A_CLASS)))
    are_codes = pc.all(pc.match_substring_regex(others, "^[A-Z]{2}$")).as_py()
    is_region = not {"EU", "EMEA", "APAC", "LATAM"}.isdisjoint(others.to_pylist())  # North America
    return words.filter(pc.not_equal(words, "NA")) if are_codes or is_region else words


def _texts(words: tuple[str, ...]) -> pa.Array:
    return pa.array(list(map(str, words)), pa.string())


def task_note(target: str | None, task: Task | None) -> str:
    other = "regression" if task == "classification" else "classification"
    return f"the numbers in {target!r} were taken for {task}; set the task to {other} if that is wrong"


def are_class_codes(values: np.ndarray) -> bool:
    """Whole numbers that repeat: a few of any kind, or many that count up from 0 or 1."""
    distinct = np.unique(values)
    if (distinct % 1).any() or len(distinct) > max(2, len(values) / 2):
        return False
    if len(distinct) <= 2:
        return True
    counts_up = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return len(distinct) <= (_MOST_CLASSES if counts_up and len(values) >= 10 * len(distinct) else FEW_LEVELS)
