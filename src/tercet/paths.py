"""Paths as users give them."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """With a leading `~` expanded, as a shell would. A name such as `~notes.csv` stays as it is."""
    return Path(os.path.expanduser(path))
