"""From a run folder to its report."""

from pathlib import Path

import tercet
from tercet.errors import InputError
from tercet.io.writing.files import atomic_path
from tercet.paths import PathLike
from tercet.report import page
from tercet.runs.folder import open_run

_SIGNATURE = "<!-- written by tercet report -->\n"


def write_report(run: PathLike, out: PathLike | None = None) -> Path:
    """Write a link or node run's report, by default as report.html in its folder, and return the path."""
    folder = open_run(run)
    path = folder.path / "report.html" if out is None else Path(out)
    if path.exists() and not path.read_bytes().endswith(_SIGNATURE.encode()):
        raise InputError("this file is not a report of tercet's, so it stays: name another with --out", path)
    if folder.manifest["kind"] == "links":
        from tercet.report import links

        sections = links.sections(tercet.load(run))
    else:
        from tercet.report import nodes

        sections = nodes.sections(tercet.nodes.load(run))
    html = page.document(f"tercet run: {folder.path.resolve().name}", sections)
    with atomic_path(path) as partial:
        partial.write_bytes((html + _SIGNATURE).encode())
    return path
