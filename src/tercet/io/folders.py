"""Which file of a folder holds which split."""

from collections.abc import Iterable
from pathlib import Path

from tercet.errors import InputError
from tercet.graph.split import PARTS
from tercet.io.facts.opening import SUFFIXES
from tercet.io.tables.streams import bare_name, format_suffix

_SPLIT_OF = {
    **dict.fromkeys(("train", "training", "train2id"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "valid2id"), "valid"),
    **dict.fromkeys(("test", "testing", "test2id"), "test"),
}


def split_of(path: Path) -> str | None:
    return _SPLIT_OF.get(bare_name(path).lower())


def in_order(found: Iterable[tuple[str, Path]]) -> list[tuple[str, Path]]:
    return sorted(found, key=lambda file: PARTS.index(file[0]))


def split_files(folder: Path) -> tuple[list[tuple[str, Path]], list[Path]]:
    """Each split with its file, found by its name alone, and the other files that might hold data."""
    found: dict[str, Path] = {}
    others = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() or format_suffix(path) not in SUFFIXES or path.name.startswith("."):
            continue
        if (split := split_of(path)) is None:
            others.append(path)
        elif found.setdefault(split, path) != path:
            raise InputError(f"both {found[split].name} and {path.name} could be the {split} file: keep one", folder)
    if "train" not in found:
        names = ", ".join(path.name for path in [*found.values(), *others][:10]) or "no data files"
        cause = f"no training file such as train.txt or train.tsv (the folder has {names})"
        raise InputError(f"{cause}: rename one, or name a file in place of the folder", folder)
    return in_order(found.items()), others
