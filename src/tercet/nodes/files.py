"""The files that a node graph is read from, which no output may replace."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from tercet.errors import InputError
from tercet.io.nodes.task import NodeGraph
from tercet.io.options import is_path
from tercet.io.tables.table import read_table
from tercet.nodes.run import Run
from tercet.paths import PathLike, user_path
from tercet.runs.protection import protect

_STEMS_IN_A_FOLDER = ("nodes", "edges", "target", "features")


def source_files(*sources: Any) -> list[Any]:
    """The sources, with a folder replaced by its tables."""
    files: list[Any] = []
    for source in sources:
        if isinstance(source, list | tuple) and all(map(is_path, source)):
            files += source_files(*source)
        elif isinstance(source, NodeGraph):
            files.append(source.path)
        elif is_path(source) and user_path(source).is_dir():
            files += [path for stem in _STEMS_IN_A_FOLDER for path in sorted(user_path(source).glob(f"{stem}.*"))]
        else:
            files.append(source)
    return files


def protect_output(run: Run, out: PathLike | None, *sources: Any) -> None:
    if "inputs" in run.record:
        protect(out, *source_files(*sources), trained_on=run.record["inputs"])
    else:
        protect(out, *source_files(*sources), recognises=lambda path: _describes_the_nodes(run, path))


def _describes_the_nodes(run: Run, path: Path) -> bool:
    """A version 1 run knows only its node table's name and its ids. The edge table has two columns of those."""
    if path.name == run.record["reading"]["source"]:
        return True
    with suppress(InputError):
        table, ids = read_table(path), pd.Index(run.ids).astype(str)
        texts = (table.text(position).to_pandas() for position in range(len(table.columns)))
        id_columns = sum(bool(len(text)) and text.isin(ids).all() for text in texts)
        has_target = run.record["target"] in (table.header or ())
        return table.find("prediction") is None and (id_columns >= 2 or (id_columns == 1 and has_target))
    return False
