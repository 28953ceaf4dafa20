"""Copies checked inputs to a folder on disk that the sandbox can read.

Inputs are copied and not linked, so that the sandbox's user can read them whatever the original's mode, and
so that later changes to the original do not reach the sandbox unchecked. The exception is stored content,
which is readable and never changes. No backend lets a sandbox write to the folder or change a mode in it.
"""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from fumehood_sandbox.errors import FileError

from .inputs import Input

_READ_ONLY = 0o444


def make_readable_folder(folder: Path) -> None:
    """Create a folder that the sandbox's user can read. The scratch folder above it keeps others out."""
    if not folder.is_dir():
        make_readable_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def stage(inputs: list[Input], folder: Path) -> None:
    """Copy all the inputs into a folder, or none of them if one fails."""
    for count, item in enumerate(inputs):
        try:
            make_readable_folder((target := folder / item.name).parent)
            if not _link(item, target):
                _copy(item, target)
        except BaseException as error:
            # On a file system that ignores case, the file in the way belongs to another input.
            unstage(inputs[: count + (not isinstance(error, FileExistsError))], folder)
            if isinstance(error, OSError):
                raise FileError(f"Cannot copy {item.name} into the sandbox: {error.strerror}.") from None
            raise


def unstage(inputs: list[Input], folder: Path) -> None:
    """Delete the copies of these inputs from a folder."""
    remove_files([item.name for item in inputs], folder)


def stage_files(files: Mapping[str, Path | bytes], folder: Path) -> None:
    """Put all of these files of fumehood's own, which never change, into a folder, or none of them."""
    with contextlib.ExitStack() as undo:
        for name, source in files.items():
            make_readable_folder((target := folder / name).parent)
            if target.exists():  # On a file system that ignores case, it belongs to another package.
                raise FileError(f"Two files are named {name}.")
            undo.callback(remove_files, [name], folder)
            if isinstance(source, bytes):
                target.write_bytes(source)
                target.chmod(_READ_ONLY)
            else:
                link_or_copy(source, target)
        undo.pop_all()


def remove_files(names: Iterable[str], folder: Path) -> None:
    """Delete staged files from a folder."""
    for name in names:
        if (folder / name).is_file():
            if os.name == "nt":  # Windows does not delete a read-only file. Elsewhere it may be a link.
                (folder / name).chmod(0o600)
            (folder / name).unlink()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Make a hard link, or a copy where there can be none. A file that is in the way is never written to."""
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        shutil.copy(source, target)


def _link(item: Input, target: Path) -> bool:
    """Stage a file that never changes as a hard link. Return False if it must be copied."""
    if os.name == "nt" or not (item.sha256 and item.checked and isinstance(item.source, Path)):
        return False
    try:
        os.link(item.source, target)
    except OSError:  # It is on another file system, or on one without hard links.
        return False
    status = target.lstat()
    if os.path.samestat(status, item.checked) and stat.S_IMODE(status.st_mode) == _READ_ONLY:
        return True
    target.unlink()
    return False


def _copy(item: Input, target: Path) -> None:
    with open(target, "xb") as copy:
        if isinstance(item.source, bytes):
            copy.write(item.source)
        elif callable(item.source):
            copy.writelines(item.source())
        else:
            with open_checked(item.source, item.checked) as original:
                _transfer(original, copy, item.size)
    target.chmod(_READ_ONLY)


def open_checked(path: Path, checked: os.stat_result | None) -> BinaryIO:
    """Open a file, and raise FileError if it was replaced or resized since the rules were `checked`."""
    file = open(path, "rb", opener=_open_without_waiting)  # noqa: SIM115
    status = os.fstat(file.fileno())
    if not checked or not os.path.samestat(status, checked) or status.st_size != checked.st_size:
        file.close()
        raise FileError(f"{path} changed while it was being opened. Try again.")
    return file


def _open_without_waiting(path: str, flags: int) -> int:
    # The path may have become a FIFO since it was checked.
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _transfer(original: BinaryIO, copy: BinaryIO, size: int) -> None:
    if sys.platform != "linux":
        shutil.copyfileobj(original, copy)
        return
    # Within one file system the kernel shares blocks where it can. Across two, only sendfile works.
    source, target = original.fileno(), copy.fileno()
    try:
        while size and (copied := os.copy_file_range(source, target, size)):
            size -= copied
    except (OSError, AttributeError):  # conda-forge's Python is built without the first.
        pass
    while size and (copied := os.sendfile(target, source, None, size)):
        size -= copied
