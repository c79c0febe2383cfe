"""Older runs, seen as today's version. A migration works in memory, and leaves the folder as it is."""

from collections.abc import Callable
from typing import Any

from tercet.runs import links_1, nodes_1
from tercet.runs.folder import RunFolder

# (kind, version): checks such a run's contents, and gives the files that today's version has otherwise, by name.
MIGRATIONS: dict[tuple[str, int], Callable[[RunFolder], dict[str, Any]]] = {
    ("links", 1): links_1.migrate,
    ("nodes", 1): nodes_1.migrate,
}


def migrated(folder: RunFolder) -> RunFolder:
    """The folder, whose reading methods now give today's files."""
    migration = MIGRATIONS.get((folder.manifest["kind"], folder.version))
    if migration is not None and not folder.migrated:
        folder.migrated = migration(folder)
    return folder
