"""An account of a graph: what was read, and what in it would mislead an evaluation."""

from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from tercet.graph.arrays import event_keys, is_among, occur_in, triple_keys
from tercet.graph.graph import Facts, Graph
from tercet.graph.mirrors import find_mirrors
from tercet.graph.split import PARTS, Split

_SHOWN = 3
_SHOWN_CHARACTERS = 80


def inspect(data: Any, **options: Any) -> dict[str, Any]:
    """What `data` holds, as `tercet inspect --json` prints it. The options are the fields of `ReadOptions`."""
    from tercet.io.options import ReadOptions
    from tercet.io.sources import read_split

    return inspect_split(read_split(data, ReadOptions(**options)))


def inspect_split(split: Split) -> dict[str, Any]:
    """JSON values; docs/inspecting.md lists the keys."""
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
    leaked = _also_in_training(split)
    own_types = sorted(graph.types.keys() - graph.entities) if graph.types else []  # in RDF they are entities
    notes = [f"{Path(file['path'] or 'data').name}: {note}" for file in files for note in file["notes"]]
    return {
        "files": files,
        "rows": sum(file["rows"] for file in files),
        "duplicates": sum(file["duplicates"] for file in files),
        "skipped": skipped,
        "triples": len(graph.facts) + len(held_out),
        "splits": {part: len(split.part(part)) for part in PARTS},
        "events": None if graph.clock is None else len(graph.facts) + len(held_out),
        "clock": graph.clock,
        "weighted": graph.facts.weights is not None,
        "undirected": [graph.relations[relation] for relation in graph.undirected],
        "kinds": _kind_sizes(graph),
        "attributes": {name: attribute.type for name, attribute in graph.attributes.items()},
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
        "look_alikes": _look_alikes(graph.relations) + _look_alikes(graph.entities) + _look_alikes(own_types),
        "notes": notes + graph.reading.get("notes", []),
    }


def _kind_sizes(graph: Graph) -> dict[str, int]:
    if graph.kinds is None:
        return {}
    sizes = np.bincount(graph.kinds.of_entity, minlength=len(graph.kinds.names))
    return dict(zip(graph.kinds.names, sizes.tolist(), strict=True))


def _also_in_training(split: Split) -> np.ndarray:
    """For each held-out fact. A triple that recurs at another time is no leak, so there the times must agree too."""
    held_out = Facts.joined(split.valid, split.test)
    known = split.graph.facts
    if held_out.times is None or known.times is None:
        return occur_in(held_out.triples, split.graph.triples)
    both = Facts.joined(held_out, known[np.isin(known.times, held_out.times)])
    assert both.times is not None
    keys = event_keys(triple_keys(both.triples), both.times)
    return np.isin(keys[: len(held_out)], keys[len(held_out) :])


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
    lines = [f"{_count(report['triples'], 'event' if report.get('clock') else 'triple')}{split}, {sizes}"]
    if described := describe_reading({"files": report["files"], "labels": report["labels_file"]}):
        lines.append(described)
    if kinds := report.get("kinds"):
        lines.append(f"kinds: {_first_few([f'{count:,} {kind}' for kind, count in kinds.items()])}")
    for type in dict.fromkeys(report.get("attributes", {}).values()):
        names = [name for name, its_type in report["attributes"].items() if its_type == type]
        lines.append(f"{type} attributes: {_first_few(names)}")
    left_out = [_count(report["duplicates"], "duplicate")] if report["duplicates"] else []
    left_out += [f"{_count(count, 'row')} ({cause})" for cause, count in report["skipped"].items()]
    if left_out:
        lines.append(f"left out: {', '.join(left_out)}")
    if (labels := report["labels_file"]) and labels["unknown_ids"]:
        lines.append(
            f"rows of {labels['path'] or 'the labels'} whose id is not in the graph: {labels['unknown_ids']:,}"
        )
    if labels and labels.get("new_entities"):
        lines.append(f"entities that have attributes but no facts: {labels['new_entities']:,}")
    if report["unseen_entities"]:
        affected = _count(report["triples_with_unseen_entities"], "triple")
        lines.append(f"entities seen only in validation or test: {report['unseen_entities']:,}, in {affected}")
    if report["unseen_relations"]:
        lines.append(f"relations seen only in validation or test: {report['unseen_relations']:,}")
    for key, name in (("valid_in_train", "validation"), ("test_in_train", "test")):
        if report[key]:
            lines.append(f"{name} triples that also occur in training: {report[key]:,}")
    pairs = dict.fromkeys(tuple(sorted({found["relation"], found["mirror"]})) for found in report["mirrors"])
    if symmetric := [pair[0] for pair in pairs if len(pair) == 1 and pair[0] not in report.get("undirected", ())]:
        lines.append(f"symmetric relations: {_first_few(symmetric)}")
    if inverse := [" / ".join(pair) for pair in pairs if len(pair) == 2]:
        lines.append(f"relations that mirror each other: {_first_few(inverse)}")
    if alike := [" / ".join(map(repr, group[:_SHOWN])) for group in report["look_alikes"]]:
        lines.append(f"names that look alike and were kept apart: {_first_few(alike)}")
    return "\n".join(lines + report["notes"])


def describe_reading(account: dict[str, Any]) -> str:
    """The role that each column was given, and the first fact as read.

    The account is that of one file, or a graph's `reading`. A held-out file is shown only if it was read otherwise.
    """
    if "roles" in account:
        return _describe_file(account)
    files = [file for file in account.get("files", []) if "roles" in file]
    shown = [file for file in files if file.get("split", "train") == "train" or file["roles"] != files[0]["roles"]]
    labels = [account["labels"]] if "roles" in (account.get("labels") or {}) else []
    return "\n".join(map(_describe_file, shown + labels))


def _describe_file(account: dict[str, Any]) -> str:
    titles: dict[str, list[str]] = {}
    for title, role in account["roles"]:
        titles.setdefault(role, []).append(title if account["header"] else f"column {title}")
    unused = titles.pop("unused", [])
    parts = [f"{role} = {_first_few(names)}" for role, names in titles.items()]
    if account.get("undirected"):
        parts.append("undirected")
    if unused:
        parts.append(f"columns not used: {_first_few(unused)}")
    name = Path(account["path"]).name if account["path"] else account.get("format", "labels")
    if not (first := account.get("first_fact")):
        return f"{name}: {'; '.join(parts)}"
    fact = ", ".join((first[part] or "?")[:_SHOWN_CHARACTERS] for part in ("head", "relation", "tail"))
    measures = "".join(f", {part} {first[part]}" for part in ("weight", "time") if part in first)
    return f"{name}: {'; '.join(parts)}\nfirst fact: ({fact}){measures}"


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
