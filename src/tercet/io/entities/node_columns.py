"""What a column of a node table holds: numbers, categories, the target or the split."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tercet.io.entities.node_graph import TEST, TRAIN, UNUSED, VALID
from tercet.io.entities.node_options import Task
from tercet.io.tables.table import Table

# Missing values as R, pandas, databases and spreadsheets write them. Among texts they are texts: `None` may be a class.
_GAPS = pa.array(["na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "–", "—", "?", "."])
_SPLIT_WORDS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
_SPLIT_WORDS |= dict.fromkeys(("valid", "val", "validation", "dev"), VALID)
_FEW_CLASSES, _MOST_CLASSES = 20, 1000


def read_numbers(table: Table, position: int, *, required: bool = False) -> np.ndarray | None:
    """float64 with NaN for a gap, or None for a column of texts or codes. A stray text among numbers is refused."""
    name, column = _name(table, position), table.columns[position]
    is_text = pa.types.is_string(column.type)
    if is_text and not required and pc.any(pc.match_substring_regex(column[:1000], r"^0\d+$")).as_py():
        return None  # leading zeros mark codes, such as postcodes
    values = table.numbers(position)
    unread = np.isnan(values) & ~table.blank(position)
    if unread.any():
        stray = unread & ~pc.is_in(pc.utf8_lower(table.text(position)), _GAPS).to_numpy()
        read = int((~np.isnan(values)).sum())
        # Levels such as 1, 2, 3, "4+" repeat; a slip among measurements does not.
        slips = stray.sum() <= read / 2 and len(np.unique(values[~np.isnan(values)])) > min(_FEW_CLASSES, read / 2)
        if not required and (not read or (stray.any() and not slips)):
            return None
        if stray.any():
            row = int(stray.argmax())
            cause = f"{column[row].as_py()!r} in column {name!r} is not a number"
            raise table.error(cause if required else f"{cause}: mend it, or name the column as categorical", row)
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        row = int(huge.argmax())
        raise table.error(
            f"column {name!r} holds {'an infinite' if np.isinf(values[row]) else 'too large a'} value", row
        )
    return values


def read_categories(table: Table, position: int) -> pd.Categorical:
    text = table.text(position)
    written = pc.unique(text).drop_null()
    codes, levels = pd.factorize(pd.Series(composed(written).to_pylist(), dtype=object), sort=True)
    return pd.Categorical.from_codes(np.append(codes, -1)[pc.index_in(text, written).fill_null(-1).to_numpy()], levels)


def composed(texts: pa.Array) -> pa.Array:
    """With each accented letter as one character, however the program that saved it wrote it."""
    return pa.array([text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()], pa.string())


def note_lookalikes(name: str, column: pd.Categorical, notes: list[str]) -> None:
    seen: dict[str, str] = {}
    for level in column.categories:
        if (other := seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)) != level:
            notes.append(f"{other!r} and {level!r} in column {name!r} look alike, and count as different values")
            return


def is_mostly_distinct(column: pd.Categorical) -> bool:
    """Names, free text and dates: too few nodes share a value to learn from it."""
    levels, filled = len(column.categories), int((column.codes >= 0).sum())
    return levels == filled > 3 or levels > max(10, filled / 2)


def read_split(table: Table, position: int) -> np.ndarray:
    words = read_categories(table, position)
    for level in words.categories:
        if level.lower() not in _SPLIT_WORDS:
            raise table.error(
                f"the split is {level!r}; write train, valid, test or nothing", int((words == level).argmax())
            )
    return np.array([*(_SPLIT_WORDS[level.lower()] for level in words.categories), UNUSED], np.int8)[words.codes]


def read_target(
    table: Table, position: int, task: Task | None, split: np.ndarray | None, notes: list[str]
) -> tuple[Task, pd.Series]:
    """Unless the task is stated, the labels outside the test split settle it."""
    name = _name(table, position)
    stated = task is not None
    values = None if task == "classification" else read_numbers(table, position, required=stated)
    if task is None:
        visible = values if values is None or split is None else values[split != TEST]
        task = "classification" if visible is None or are_class_codes(visible[~np.isnan(visible)]) else "regression"
        if values is not None:
            notes.append(task_note(name, task))
    if task == "regression":
        return task, pd.Series(values)

    classes = read_categories(table, position)
    note_lookalikes(name, classes, notes)
    labels = pd.Series(classes).astype(object)
    written = pd.Series(labels.dropna().unique(), dtype=object)
    gaps = written.str.lower().isin(_GAPS.to_pylist())
    if not gaps.all() and written[~gaps].str.fullmatch(r"-?(0|[1-9]\d*)(\.0+)?").all():
        # A column of whole numbers with a gap comes out of pandas as 1.0, and out of R with NA.
        spellings = dict(zip(written[~gaps], written[~gaps].str.partition(".")[0], strict=True))
        labels = labels.map(spellings).astype(object)
    return task, labels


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
    return len(distinct) <= (_MOST_CLASSES if counts_up and len(values) >= 10 * len(distinct) else _FEW_CLASSES)


def _name(table: Table, position: int) -> str:
    return table.header[position] if table.header else str(position + 1)
