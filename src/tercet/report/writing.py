"""From a run folder to its report."""

import gzip
import zlib
from pathlib import Path

from tercet.errors import InputError
from tercet.io.writing.files import is_gzip_name, text_file
from tercet.paths import PathLike, user_path
from tercet.public import public
from tercet.report import page
from tercet.runs.folder import open_run
from tercet.runs.protection import protect

_SIGNATURE = "<!-- written by tercet report -->\n"


@public
def write_report(run: PathLike, out: PathLike | None = None) -> Path:
    """Write a link or node run's report, by default as report.html in its folder, and return the path."""
    folder = open_run(run)
    path = folder.path / "report.html" if out is None else user_path(out)
    protect(path)
    # Since only an earlier report is replaced, no input or training file can be.
    if path.is_file() and not _is_report(path):
        raise InputError("this file is not a report of tercet's, so it stays: name another with --out", path)
    if folder.manifest["kind"] == "links":
        from tercet.links.predictor import load as load_links
        from tercet.report import links

        sections = links.sections(load_links(run))
    else:
        from tercet.nodes.predictor import load as load_nodes
        from tercet.report import nodes

        sections = nodes.sections(load_nodes(run))
    with text_file(path) as file:
        file.write(page.document(f"tercet run: {folder.path.resolve().name}", sections) + _SIGNATURE)
    return path


def _is_report(path: Path) -> bool:
    try:
        content = gzip.decompress(path.read_bytes()) if is_gzip_name(path) else path.read_bytes()
    except OSError, EOFError, zlib.error:
        return False
    return content.endswith(_SIGNATURE.encode())
