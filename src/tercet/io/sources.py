"""A graph from whatever the user names: a file, a folder of splits, a data set, a DataFrame or a list."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tercet.errors import InputError
from tercet.io import datasets, rdf
from tercet.io.graph import Graph
from tercet.io.labels import read_labels
from tercet.io.options import ReadOptions
from tercet.io.streams import unpacked_name
from tercet.io.tables import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, is_path
from tercet.io.triples import NoTriples, Triples, read_split

_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DATA_SUFFIXES = ("", ".txt", ".tsv", ".tab", ".csv", ".triples", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *rdf.FORMATS)


def read_graph(data: Any, options: ReadOptions | None = None) -> Graph:
    """A folder or a data set brings its own splits. From any other source, all facts go into `train`."""
    options = options or ReadOptions()
    sources, notes = _locate(data)
    splits = {}
    for split, source in sources.items():
        try:
            splits[split] = read_split(source, options.columns, options.encoding, main=split == "train")
        except NoTriples:
            if split == "train":
                raise
            notes.append(f"{source} holds no triples")
    graph = _merged(splits, notes)
    return graph if options.labels is None else _with_labels(graph, options)


def split_files(folder: Path) -> tuple[dict[str, Path], list[Path]]:
    """The file of each split, by its name alone, and the other files that might hold data."""
    found: dict[str, Path] = {}
    others = []
    for path in sorted(folder.iterdir()):
        name = Path(unpacked_name(path))
        if path.is_dir() or name.suffix not in _DATA_SUFFIXES or path.name.startswith("."):
            continue
        if (split := _SPLIT_OF.get(name.stem)) is None:
            others.append(path)
        elif found.setdefault(split, path) != path:
            raise InputError(f"both {found[split].name} and {path.name} could be the {split} file: keep one", folder)
    if "train" not in found:
        names = ", ".join(path.name for path in [*found.values(), *others][:10]) or "no data files"
        cause = f"no training file such as train.txt or train.tsv (the folder has {names})"
        raise InputError(f"{cause}: rename one, or name a file in place of the folder", folder)
    return {split: found[split] for split in ("train", "valid", "test") if split in found}, others


def _locate(data: Any) -> tuple[dict[str, Any], list[str]]:
    if not is_path(data):
        return {"train": data}, []
    if data == "":
        raise InputError("the name of the data is empty")
    path = Path(data).expanduser()
    if not path.exists():
        name = datasets.dataset_name(str(data))
        if name in datasets.NODE_DATASETS:
            raise InputError(f"{name} is a data set of labelled nodes: use `tercet nodes train {name}`")
        if name is None:
            known = f"; the data sets are {', '.join(datasets.GRAPH_DATASETS)}"
            raise InputError("no such file or folder" + known * (path.name == path.stem == str(data)), path)
        path = datasets.fetch_dataset(name)
    if not path.is_dir():
        return {"train": path}, []
    files, others = split_files(path)
    names = ", ".join(other.name for other in others[:10]) + ", ..." * (len(others) > 10)
    return dict(files), [f"not read: {names}"] if others else []


def _merged(splits: dict[str, Triples], notes: list[str]) -> Graph:
    reading = {"files": [{"split": split, **part.reading} for split, part in splits.items()], "notes": notes}
    train = splits["train"]
    if len(splits) == 1:
        return Graph(
            train.entities, train.relations, train.ids, labels=train.labels, types=train.types, reading=reading
        )
    entities, entity_ids = _union([part.entities for part in splits.values()])
    relations, relation_ids = _union([part.relations for part in splits.values()])
    ids = {
        split: np.stack([entity[part.ids[:, 0]], relation[part.ids[:, 1]], entity[part.ids[:, 2]]], axis=1)
        for (split, part), entity, relation in zip(splits.items(), entity_ids, relation_ids, strict=True)
    }
    labels = {name: label for part in reversed(splits.values()) for name, label in part.labels.items()}
    # A type in a held-out file is a fact to predict, so only those of the training file are known.
    return Graph(entities, relations, **ids, labels=labels, types=train.types, reading=reading)


def _union(lists: list[list[str]]) -> tuple[list[str], list[np.ndarray]]:
    """The sorted names of all lists, and each list as positions among them."""
    names = sorted(dict.fromkeys(name for part in lists for name in part))
    position = {name: at for at, name in enumerate(names)}
    return names, [np.fromiter(map(position.__getitem__, part), np.int32, len(part)) for part in lists]


def _with_labels(graph: Graph, options: ReadOptions) -> Graph:
    entities = set(graph.entities)
    described, account = read_labels(options.labels, options.encoding, entities | set(graph.relations))
    types = dict(graph.types)
    for kind, names in described.types.items():
        if members := [name for name in dict.fromkeys(types.get(kind, []) + names) if name in entities]:
            types[kind] = members
    return replace(
        graph, labels=graph.labels | described.labels, types=types, reading=graph.reading | {"labels": account}
    )
