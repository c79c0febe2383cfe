"""An account of a graph: what was read, and what in it would mislead an evaluation."""

from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from tercet.graph.arrays import is_among, occur_in
from tercet.graph.mirrors import find_mirrors
from tercet.graph.split import PARTS, Split

_SHOWN = 3
_SHOWN_CHARACTERS = 80


def inspect(data: Any, **options: Any) -> dict[str, Any]:
    """What `data` holds, as `tercet inspect --json` prints it. The options are columns, encoding and labels."""
    from tercet.io.options import ReadOptions
    from tercet.io.sources import read_split

    return inspect_split(read_split(data, ReadOptions(**options)))


def inspect_split(split: Split) -> dict[str, Any]:
    """JSON values; docs/files.md lists the keys."""
    graph = split.graph
    files = graph.reading.get("files", [])
    skipped: dict[str, int] = {}
    for file in files:
        for cause, count in file["skipped"].items():
            skipped[cause] = skipped.get(cause, 0) + count
    trained = np.zeros(len(graph.entities), dtype=bool)
    trained[graph.triples[:, 0]] = trained[graph.triples[:, 2]] = True
    held_out = np.concatenate([split.valid.triples, split.test.triples])
    held_entities = held_out[:, ::2]
    unseen = np.unique(held_entities[~trained[held_entities]])
    sizes = np.bincount(graph.triples[:, 1], minlength=len(graph.relations))
    leaked = occur_in(held_out, graph.triples)
    notes = [f"{Path(file['path'] or 'data').name}: {note}" for file in files for note in file["notes"]]
    return {
        "files": files,
        "rows": sum(file["rows"] for file in files),
        "duplicates": sum(file["duplicates"] for file in files),
        "skipped": skipped,
        "triples": len(graph.facts) + len(held_out),
        "splits": {part: len(split.part(part)) for part in PARTS},
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "labels": len(graph.labels),
        "types": len(graph.types),
        "labels_file": graph.reading.get("labels"),
        "unseen_entities": len(unseen),
        "unseen_examples": [graph.entities[entity] for entity in unseen[:_SHOWN]],
        "unseen_relations": int((sizes[np.unique(held_out[:, 1])] == 0).sum()),
        "triples_with_unseen_entities": int((~trained[held_entities]).any(axis=1).sum()),
        "valid_in_train": int(leaked[: len(split.valid)].sum()),
        "test_in_train": int(leaked[len(split.valid) :].sum()),
        "mirrors": [
            {"relation": graph.relations[relation], "mirror": graph.relations[mirror], "share": round(share, 4)}
            for relation, mirror, share in find_mirrors(graph.triples, len(graph.entities))
        ],
        "look_alikes": _look_alikes(graph.relations) + _look_alikes(graph.entities),
        "notes": notes + graph.reading.get("notes", []),
    }


def _look_alikes(names: list[str]) -> list[list[str]]:
    """Groups of names that differ only in letter case, spacing, character width or invisible characters."""

    def look(name: str) -> str:
        if name.isascii() and name.isprintable() and "  " not in name:
            return name.lower()
        return "".join(filter(str.isprintable, " ".join(normalize("NFKC", name).casefold().split())))

    hashes = np.fromiter((hash(look(name)) for name in names), np.int64, len(names))
    ordered = np.sort(hashes)
    groups: dict[str, list[str]] = {}
    for at in np.flatnonzero(is_among(hashes, ordered[1:][ordered[1:] == ordered[:-1]])):
        groups.setdefault(look(names[at]), []).append(names[at])
    return [group for group in groups.values() if len(group) > 1]


def short_summary(report: dict[str, Any]) -> str:
    """A line of sizes, then a line for each thing that the user should know."""
    sizes = f"{_count(report['entities'], 'entity', 'entities')}, {_count(report['relations'], 'relation')}"
    splits = ", ".join(f"{count:,} {split}" for split, count in report["splits"].items() if count)
    split = f" ({splits})" if report["triples"] != report["splits"]["train"] else ""
    lines = [f"{_count(report['triples'], 'triple')}{split}, {sizes}"]
    left_out = [_count(report["duplicates"], "duplicate")] if report["duplicates"] else []
    left_out += [f"{_count(count, 'row')} ({cause})" for cause, count in report["skipped"].items()]
    if left_out:
        lines.append(f"left out: {', '.join(left_out)}")
    if unused := list(dict.fromkeys(name for file in report["files"] for name in file["unused_columns"])):
        lines.append(f"columns not used: {_first_few(unused)}")
    if (labels := report["labels_file"]) and labels["unknown_ids"]:
        lines.append(f"rows of {labels['path']} whose id is not in the graph: {labels['unknown_ids']:,}")
    if report["unseen_entities"]:
        affected = _count(report["triples_with_unseen_entities"], "triple")
        lines.append(f"entities seen only in validation or test: {report['unseen_entities']:,}, in {affected}")
    if report["unseen_relations"]:
        lines.append(f"relations seen only in validation or test: {report['unseen_relations']:,}")
    for key, name in (("valid_in_train", "validation"), ("test_in_train", "test")):
        if report[key]:
            lines.append(f"{name} triples that also occur in training: {report[key]:,}")
    pairs = dict.fromkeys(tuple(sorted({found["relation"], found["mirror"]})) for found in report["mirrors"])
    if symmetric := [pair[0] for pair in pairs if len(pair) == 1]:
        lines.append(f"symmetric relations: {_first_few(symmetric)}")
    if inverse := [" / ".join(pair) for pair in pairs if len(pair) == 2]:
        lines.append(f"relations that mirror each other: {_first_few(inverse)}")
    if alike := [" / ".join(map(repr, group[:_SHOWN])) for group in report["look_alikes"]]:
        lines.append(f"names that look alike and were kept apart: {_first_few(alike)}")
    return "\n".join(lines + report["notes"])


def _count(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _first_few(names: list[str]) -> str:
    """As many as fit on a line, or else their number."""
    shown = names[:_SHOWN]
    while len(", ".join(shown)) > _SHOWN_CHARACTERS:
        shown.pop()
    if not shown:
        return f"{len(names):,}"
    return ", ".join(shown) + (f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else "")
