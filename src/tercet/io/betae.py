"""Query sets in the format of BetaE (Ren and Leskovec 2020): id triples, and pickles of names, queries and answers.

Relation 2r + 1 is the inverse of relation 2r, and every fact is listed in both directions.
"""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import distinct_rows
from tercet.io.datasets.pickles import load_pickle
from tercet.io.tables.streams import text_blocks, unpacked_name
from tercet.paths import user_path

SPLITS = ("train", "valid", "test")
_MOST_PARTS = 100  # of one query: the largest standard shape has 16


class Entry(NamedTuple):
    """A query as nested tuples of ids, with the answers that need no held-out fact and those that do."""

    query: tuple[Any, ...]
    easy: np.ndarray
    hard: np.ndarray


@dataclass(frozen=True)
class QueryFolder:
    path: Path
    entities: list[str]
    relations: list[str]
    """Without the inverses, and without the sign that marks the direction."""

    def file(self, name: str) -> Path:
        return _file(self.path, name)

    def facts(self, split: str) -> np.ndarray:
        """(n, 3) distinct facts, each read forwards, as positions in `entities` and `relations`."""
        path, sizes = self.file(f"{split}.txt"), (len(self.entities), 2 * len(self.relations), len(self.entities))
        rows = []
        for number, line in enumerate((line for block in text_blocks(path) for line in block.splitlines()), 1):
            if cells := line.split():
                ids = [int(cell) if cell.isdigit() and len(cell) < 19 else -1 for cell in cells]
                if len(ids) != 3 or not all(0 <= id < size for id, size in zip(ids, sizes, strict=True)):
                    raise InputError("a line must hold the ids of a head, a relation and a tail", path, number)
                head, relation, tail = ids
                rows.append((tail, relation // 2, head) if relation % 2 else (head, relation // 2, tail))
        return distinct_rows(np.array(rows, np.int32).reshape(-1, 3))

    def entries(self, split: str) -> list[Entry]:
        """The split's queries, in an order that does not depend on how Python orders sets."""
        paths = [self.file(f"{split}-{part}.pkl") for part in ("queries", "easy-answers", "hard-answers")]
        by_shape, easy, hard = map(_dictionary, paths)
        entries = []
        for queries in by_shape.values():
            if not isinstance(queries, set | frozenset | list) or not all(map(_is_query, queries)):
                raise InputError("the file must map each shape to a set of queries, as tuples of ids", paths[0])
            for query in sorted(queries, key=repr):
                if not len(missing := self._answers(hard.get(query, ()), paths[2])):
                    raise InputError(f"the query {query} has no hard answer", paths[2])
                entries.append(Entry(query, self._answers(easy.get(query, ()), paths[1]), missing))
        if not entries:
            raise InputError("the file holds no queries", paths[0])
        return entries

    def _answers(self, ids: Any, path: Path) -> np.ndarray:
        size = len(self.entities)
        is_collection = isinstance(ids, set | frozenset | list | tuple)
        if not is_collection or not all(type(id) is int and 0 <= id < size for id in ids):
            raise InputError(f"the answers to a query must be a set of entity ids below {size:,}", path)
        return np.unique(np.fromiter(ids, np.int64))


def open_folder(folder: str | PathLike[str]) -> QueryFolder:
    path = user_path(folder)
    if not path.is_dir():
        raise InputError("no such folder: a query set is a folder in BetaE's format", path)
    entities, directed = (_names(_file(path, name)) for name in ("id2ent.pkl", "id2rel.pkl"))
    forwards, backwards = directed[::2], directed[1::2]
    paired = len(forwards) == len(backwards) and all(
        back in (f"-{name[1:]}", f"{name}_reverse") for name, back in zip(forwards, backwards, strict=True)
    )
    if not paired:
        cause = "each relation must be followed by its inverse, as +name and -name or as name and name_reverse"
        raise InputError(cause, _file(path, "id2rel.pkl"))
    names = [name if back == f"{name}_reverse" else name[1:] for name, back in zip(forwards, backwards, strict=True)]
    return QueryFolder(path, entities, names)


def write_graph(folder: str | PathLike[str], out: str | PathLike[str]) -> None:
    """Write a query set's three splits into a new or empty folder: by name, and without the inverses."""
    from tercet.io.writing.results import write_triples

    source, target = open_folder(folder), user_path(out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError("the graph needs a new or empty folder", target)
    splits = {split: source.facts(split).tolist() for split in SPLITS}
    target.mkdir(parents=True, exist_ok=True)
    for split, facts in splits.items():
        named = ((source.entities[h], source.relations[r], source.entities[t]) for h, r, t in facts)
        write_triples(target / f"{split}.tsv", named)


def _file(folder: Path, name: str) -> Path:
    for path in sorted(folder.iterdir()):
        if unpacked_name(path) == name:
            return path
    raise InputError(f"not a query set in BetaE's format: it lacks {name}", folder)


def _dictionary(path: Path) -> dict[Any, Any]:
    if not isinstance(value := load_pickle(path), dict):
        raise InputError(f"the pickle must hold a dictionary, not a {type(value).__name__}", path)
    return value


def _names(path: Path) -> list[str]:
    by_id = _dictionary(path)
    names = [by_id.get(id) for id in range(len(by_id))]
    if not names or not all(isinstance(name, str | int) for name in names) or len(set(map(str, names))) < len(names):
        raise InputError("the pickle must map the ids from 0 on to distinct names", path)
    return list(map(str, names))


def _is_query(value: Any) -> bool:
    """Whether it is nested tuples of ids. A pickle can share and nest tuples without end, so the parts are counted."""
    pending = [value]
    for _ in range(_MOST_PARTS):
        if not pending:
            return isinstance(value, tuple)
        if isinstance(part := pending.pop(), tuple):
            pending += part
        elif type(part) is not int or abs(part) >= 2**63:
            break
    return False
