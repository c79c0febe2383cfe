"""A graph from whatever the user names: a file, a folder of splits, a data set, a DataFrame or a list."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import is_normalized, normalize

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import distinct_rows
from tercet.graph.graph import Facts, Graph
from tercet.graph.split import Split
from tercet.io.datasets import catalogue
from tercet.io.entities.labels import read_labels
from tercet.io.facts import rdf
from tercet.io.facts.triples import Triples, read_part
from tercet.io.options import FileOptions, ReadOptions
from tercet.io.tables.layout import NoRows
from tercet.io.tables.streams import unpacked_name
from tercet.io.tables.table import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, is_path

_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DATA_SUFFIXES = ("", ".txt", ".tsv", ".tab", ".csv", ".triples", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *rdf.FORMATS)


def read_split(data: Any, options: ReadOptions | None = None) -> Split:
    """A folder or a data set brings its own splits. From any other source, all facts go into `train`."""
    options = options or ReadOptions()
    sources, notes = _locate(data)
    splits = {}
    for split, source in sources.items():
        try:
            splits[split] = read_part(source, options.columns, options.encoding, main=split == "train")
        except NoRows:
            if split == "train":
                raise
            notes.append(f"{source} holds no triples")
    merged = _merged(splits, notes)
    return merged if options.labels is None else replace(merged, graph=_with_labels(merged.graph, options))


def read_additions(source: Any, options: FileOptions, like: Graph) -> Graph:
    """Further facts for a graph, read as its own were. The result has its own lists of names."""
    return _merged({"train": read_part(source, options.columns, options.encoding, main=True)}, []).graph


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
        name = catalogue.dataset_name(str(data))
        if name in catalogue.NODE_DATASETS:
            raise InputError(f"{name} is a data set of labelled nodes: use `tercet nodes train {name}`")
        if name is None:
            known = f"; the data sets are {', '.join(catalogue.GRAPH_DATASETS)}"
            raise InputError("no such file or folder" + known * (path.name == path.stem == str(data)), path)
        path = catalogue.fetch_dataset(name)
    if not path.is_dir():
        return {"train": path}, []
    files, others = split_files(path)
    names = ", ".join(other.name for other in others[:10]) + ", ..." * (len(others) > 10)
    return dict(files), [f"not read: {names}"] if others else []


def _merged(splits: dict[str, Triples], notes: list[str]) -> Split:
    parts = list(splits.values())
    entities, entity_ids, entity_twins = _union([part.entities for part in parts])
    relations, relation_ids, relation_twins = _union([part.relations for part in parts])
    twins = entity_twins | relation_twins
    ids = {split: part.ids for split, part in splits.items()}
    if len(parts) > 1 or twins:
        for (split, old), entity, relation in zip(ids.items(), entity_ids, relation_ids, strict=True):
            new = np.stack([entity[old[:, 0]], relation[old[:, 1]], entity[old[:, 2]]], axis=1)
            ids[split] = distinct_rows(new) if twins else new
    if twins:
        notes = [*notes, f"names joined with their twins in another Unicode form: {len(twins):,}"]
    files = [
        {
            "split": split,
            **part.reading,
            "triples": len(ids[split]),
            "duplicates": part.reading["rows"] - len(ids[split]),
        }
        for split, part in splits.items()
    ]
    labels = {twins.get(name, name): label for part in reversed(parts) for name, label in part.labels.items()}
    known = {*entities, *relations} if labels else set()
    # A type in a held-out file is a fact to predict, so only those of the training file are known.
    types = {kind: [twins.get(name, name) for name in names] for kind, names in splits["train"].types.items()}
    labels = {name: label for name, label in labels.items() if name in known}
    facts = {split: Facts(triples) for split, triples in ids.items()}
    reading = {"files": files, "notes": notes}
    graph = Graph(entities, relations, facts["train"], labels=labels, types=types, reading=reading)
    return Split(graph, facts.get("valid", Facts()), facts.get("test", Facts()))


def _union(lists: list[list[str]]) -> tuple[list[str], list[np.ndarray], dict[str, str]]:
    """The names of all these sorted lists, sorted; each list as positions among them; and the twins that were joined.

    An accent can be stored in two ways that look the same. Where a name occurs in both, the composed one stays.
    """
    names = lists[0] if len(lists) == 1 else sorted(dict.fromkeys(chain.from_iterable(lists)))
    twins = {name: normalize("NFC", name) for name in names if not is_normalized("NFC", name)}
    if len(lists) == 1 and not twins:
        return names, [np.arange(len(names), dtype=np.int32)], {}
    present = set(names)
    twins = {name: composed for name, composed in twins.items() if composed in present}
    names = [name for name in names if name not in twins]
    position = {name: at for at, name in enumerate(names)}
    position |= {name: position[composed] for name, composed in twins.items()}
    return names, [np.fromiter(map(position.__getitem__, part), np.int32, len(part)) for part in lists], twins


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
