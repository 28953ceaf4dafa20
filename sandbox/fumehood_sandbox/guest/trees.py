"""Walks and empties a folder in which code has been at work, however deep or unreadable it has made it."""

import contextlib
import os
import stat
from collections.abc import Iterator


def walk(top: str, *, unlock: bool = False) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yield the open parent, name and status of all that is below `top`, each folder after its content.

    Links are not followed. With `unlock`, an unreadable folder gets its owner's permissions back.
    Raise OSError if a folder cannot be entered, or is moved meanwhile.
    """
    # With one descriptor and no whole paths, no limit on either can stop the walk.
    here = _enter(top, None, unlock)
    try:
        levels = [("", os.fstat(here), os.listdir(here))]
        while True:
            name, status, pending = levels[-1]
            if pending:
                name = pending.pop()
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(name, dir_fd=here, follow_symlinks=False)
                    if not stat.S_ISDIR(status.st_mode):
                        yield here, name, status
                        continue
                    here, above = _enter(name, here, unlock), here
                    os.close(above)
                    levels.append((name, os.fstat(here), os.listdir(here)))
                continue
            levels.pop()
            if not levels:
                return
            here, below = os.open("..", os.O_RDONLY, dir_fd=here), here
            os.close(below)
            if not os.path.samestat(os.fstat(here), levels[-1][1]):
                raise OSError(f"A folder in {top} was moved.")
            yield here, name, status
    finally:
        os.close(here)


def empty(top: str) -> None:
    """Delete as much as possible of what a folder holds."""
    with contextlib.suppress(OSError):
        for parent, name, status in walk(top, unlock=True):
            with contextlib.suppress(OSError):
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)


def _enter(name: str, parent: int | None, unlock: bool) -> int:
    if unlock and not os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=parent):
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
