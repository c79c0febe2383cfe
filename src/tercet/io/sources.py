"""A graph from whatever the user names: files, a folder of splits, a data set, or an object in Python."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tercet.errors import InputError
from tercet.graph.graph import Facts, Graph
from tercet.graph.split import Split
from tercet.io.datasets import catalogue
from tercet.io.facts.numbering import numbered
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.rdf import LITERAL
from tercet.io.facts.statements import Purpose, read_statements
from tercet.io.folders import in_order, split_files, split_of
from tercet.io.merging import Files, described, merge, read_files
from tercet.io.options import Columns, FileOptions, ReadOptions, is_path
from tercet.paths import user_path

_ROWS_AT_ONCE = 2**16


def read_split(data: Any, options: ReadOptions | None = None) -> Split:
    """A folder or a data set brings its own splits. From any other source, all facts go into `train`."""
    files, notes = _locate(data)
    return read_files(files, options or ReadOptions(), notes)


def read_additions(source: Any, options: FileOptions, like: Graph) -> Graph:
    """Further facts for a graph, read as its own were. The result has its own lists of names."""
    part = numbered(read_statements(source, options, Precedent(like), Purpose()))
    undirected = {like.relations[relation] for relation in like.undirected}
    all_are = len(undirected) == len(like.relations)  # then so is a new relation
    inherited = [at for at, name in enumerate(part.graph.relations) if all_are or name in undirected]
    graph = replace(part.graph, undirected=tuple({*part.graph.undirected, *inherited}))
    parts = [("train", part._replace(graph=graph))]
    language = like.rdf.language if like.rdf and part.document else None
    return described(merge(parts, [], like=like).graph, parts, ReadOptions(language=language))


def _is_several(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and all(map(is_path, data))


def is_collection(data: Any) -> bool:
    """Whether it names several files, a folder or a data set, rather than one table or object."""
    if not is_path(data):
        return _is_several(data)
    path = user_path(data)
    return path.is_dir() or (not path.exists() and catalogue.dataset_name(str(data)) is not None)


def _locate(data: Any) -> tuple[Files, list[str]]:
    if isinstance(data, tuple) and not data:
        raise InputError("name the data: one or more files, a folder or a data set")
    if _is_several(data):
        return _locate(data[0]) if len(data) == 1 else (_several([user_path(path) for path in data]), [])
    if not is_path(data):
        return [("train", data)], []
    if data == "":
        raise InputError("the name of the data is empty")
    path = user_path(data)
    if not path.exists():
        name = catalogue.dataset_name(str(data))
        if name in catalogue.NODE_DATASETS:
            raise InputError(f"{name} is a data set of labelled nodes: use `tercet nodes train {name}`")
        if name is None:
            is_bare_word = path.name == path.stem == str(data)
            known = f"; the data sets are {', '.join(catalogue.GRAPH_DATASETS)}" if is_bare_word else ""
            raise InputError(f"no such file or folder{known}", path)
        path = catalogue.fetch_dataset(name)
    if not path.is_dir():
        return [("train", path)], []
    files, others = split_files(path)
    names = ", ".join(other.name for other in others[:10]) + (", ..." if len(others) > 10 else "")
    return files, [f"not read: {names}"] if others else []


def _several(paths: list[Path]) -> Files:
    """Files named as splits are splits. Any others are all for training."""
    splits = {split_of(path): path for path in paths}
    if "train" in splits and None not in splits and len(splits) == len(paths):
        return in_order((split, path) for split, path in splits.items() if split)
    return [("train", path) for path in paths]


@dataclass(frozen=True, eq=False, repr=False)
class Triples:
    """Distinct triples in the order of the source. Iterating gives (head, relation, tail) names."""

    graph: Graph
    """With times, weights, kinds and attributes."""

    @property
    def entities(self) -> list[str]:
        """Sorted, as are the relations. Those that only `labels` describes come last."""
        return self.graph.entities

    @property
    def relations(self) -> list[str]:
        return self.graph.relations

    @property
    def labels(self) -> dict[str, str]:
        return self.graph.labels

    @property
    def types(self) -> dict[str, list[str]]:
        return self.graph.types

    @cached_property
    def ids(self) -> np.ndarray:
        """int32 (n, 3). An undirected edge is there once, as it was written."""
        facts = self.graph.facts
        return facts.triples if facts.times is None else Facts(facts.triples).distinct(self.graph.undirected).triples

    @property
    def events(self) -> int:
        """The number of facts, if the same triple at another time is another fact."""
        return len(self.graph.facts)

    @property
    def reading(self) -> dict[str, Any]:
        """The account of the source, or of the first of several."""
        return self.graph.reading["files"][0]

    @property
    def duplicates(self) -> int:
        return sum(file["duplicates"] for file in self.graph.reading["files"])

    @property
    def skipped_literals(self) -> int:
        return sum(file["skipped"].get(LITERAL, 0) for file in self.graph.reading["files"])

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[tuple[str, str, str]]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self.graph.named(self.ids[start : start + _ROWS_AT_ONCE])

    def __repr__(self) -> str:
        return f"<{len(self):,} triples of {len(self.entities):,} entities and {len(self.relations):,} relations>"


def read_triples(source: Any, columns: Columns = None, encoding: str | None = None, **options: Any) -> Triples:
    """The distinct triples of a file, of several, or of a DataFrame, a list, a graph or a sparse matrix.

    columns: the head, relation and tail columns, or the head and tail alone, as header names or positions from 0.
    encoding: that of a text file which is not UTF-8.
    options: the other fields of `ReadOptions`.
    """
    chosen = ReadOptions(columns=columns, encoding=encoding, **options)  # type: ignore[arg-type]
    is_several = _is_several(source) and user_path(source[0]).exists()
    files = [("train", path) for path in source] if is_several else [("train", source)]
    return Triples(read_files(files, chosen, join_twins=False).graph)
