"""One writer for a run folder. The operating system holds the lock, so it ends with its process, however that ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tercet.errors import InputError, TercetError

LOCK = ".tercet-lock"
_IN_USE = "the folder is in use: another process is writing a run there; wait for it to finish, or stop it first"
_PATIENCE = 0.25  # seconds, to outlast a process that only looks whether the folder is in use


def refuse_if_in_use(folder: Path) -> None:
    if not (folder / LOCK).exists():
        return
    from filelock import FileLock, Timeout  # slow to import, and readers do without it

    try:
        FileLock(folder / LOCK).acquire(timeout=_PATIENCE).lock.release()
    except Timeout:
        raise InputError(_IN_USE, folder) from None
    except OSError:  # a folder that this user cannot write: there is no telling
        return


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Makes the folder if need be."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK).acquire(timeout=_PATIENCE)
    except Timeout:
        raise InputError(_IN_USE, folder) from None
    except OSError as error:
        raise TercetError(f"cannot write {folder}: {error.strerror}") from error
    with held:
        try:
            yield
        finally:
            # While it is still held, or it might be the next writer's. Windows refuses, and deletes it on release.
            with suppress(OSError):
                (folder / LOCK).unlink()
