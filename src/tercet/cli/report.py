"""The command that shows a run as a page."""

from pathlib import Path

from tyro.conf import Positional

import tercet
from tercet.cli.output import print_json, print_text


def report(run: Positional[Path], out: Path | None = None, json: bool = False) -> None:
    """Write a link or node run as one HTML page that opens offline.

    Args:
        run: The folder that a training wrote.
        out: The file to write, in place of report.html in that folder.
        json: Print one JSON object.
    """
    path = str(tercet.write_report(run, out))
    if json:
        print_json({"report": path})
    else:
        print_text(path)
