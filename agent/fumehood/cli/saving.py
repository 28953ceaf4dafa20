"""Saves a sandbox's outputs on the user's disk. Their names and content are untrusted."""

import contextlib
import io
import itertools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from pathvalidate import sanitize_filename

from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.layout import MAX_PLOTLY_BYTES, PLOTLY_SUFFIX
from fumehood_sandbox.result import File

from .terminal.screen import Screen
from .terminal.text import printable

_LISTED_FILES = 20
DEFAULT_PARENT = "fumehood-out"
_MAX_STEM_BYTES = 180
_MAX_SUFFIX_CHARS = 12


class DownloadFolder:
    """The folder that `--out` names, or else a dated one.

    It is made when the first file is saved. Nothing in it is ever replaced.
    """

    def __init__(self, chosen: str | None) -> None:
        self.path = None if chosen is None else _writable(chosen)
        self.saved: list[Path] = []
        self.viewers: dict[Path, Path] = {}
        """The web page that was written beside each Plotly chart, to show it."""

    def save(self, name: str, content: BinaryIO) -> Path:
        """Write a file under a safe, unused form of `name`, and return its path."""
        *folders, leaf = map(_safe_name, name.split("/"))
        try:
            self.path = folder = self.path or _dated_folder()
            folder.mkdir(parents=True, exist_ok=True)
            for part in folders:
                folder = _real_folder(folder / part)
            path = _write_new(folder / leaf, content)
            self.saved.append(path)
            if leaf.endswith(PLOTLY_SUFFIX) and path.stat().st_size <= MAX_PLOTLY_BYTES:
                self.viewers[path] = _write_viewer(path)
        except OSError as error:
            raise FileError(f"Cannot save {name}: {error.strerror}. Choose another --out.") from None
        return path


class Saver:
    """Saves the files of one cell or question, and lists them. One failure does not stop the others."""

    def __init__(self, screen: Screen, folder: DownloadFolder) -> None:
        self._screen = screen
        self._folder = folder
        self._failures: list[FileError] = []
        self.paths: dict[str, str] = {}
        """Maps each output's name to the path where it was saved."""

    def save_files(self, files: Iterable[File], open_output: Callable[[str], BinaryIO]) -> None:
        """Save outputs, reading each through `open_output`."""
        for file in files:
            try:
                with open_output(file.name) as content:
                    self._save(file.name, content)
            except FileError as error:
                self._failures.append(error)

    def save_figures(self, figures: Iterable[tuple[str, bytes]]) -> None:
        """Save pairs of a suffix and a picture, as `figure-1.png` and so on."""
        numbers = itertools.count(1)
        for suffix, content in figures:
            name = next(name for n in numbers if (name := f"figure-{n}{suffix}") not in self.paths)
            self._save(name, io.BytesIO(content))

    def report(self) -> None:
        """List the saved files, and then raise the first failure, if there was one."""
        paths = list(self.paths.values())
        for path in paths[:_LISTED_FILES]:
            viewer = self._folder.viewers.get(Path(path))
            how = f". To see it, open {short_path(viewer)}" if viewer else ""
            self._screen.line(f"Saved {short_path(path)}{how}", style="green")
        if len(paths) > _LISTED_FILES:
            self._screen.line(
                f"Saved {len(paths) - _LISTED_FILES:,} more in {self._folder.path}", style="green"
            )
        if self._failures:
            others = len(self._failures) - 1
            raise FileError(f"{self._failures[0]}" + (f" {others:,} more failed too." if others else ""))

    def _save(self, name: str, content: BinaryIO) -> None:
        try:
            self.paths[name] = str(self._folder.save(name, content))
        except FileError as error:
            self._failures.append(error)


def short_path(path: str | Path) -> str:
    """Return the path relative to the current folder, if it lies inside that."""
    return os.fspath(path).removeprefix(os.getcwd() + os.sep)


def numbered(path: Path) -> Iterator[Path]:
    """Yield the path, and then the same path with -2, -3 and so on after its stem."""
    yield path
    suffix = PLOTLY_SUFFIX if path.name.endswith(PLOTLY_SUFFIX) else path.suffix
    for number in itertools.count(2):
        yield path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")


def _writable(chosen: str) -> Path:
    if not chosen:
        raise FileError("--out is empty. Give the path of a folder.")
    path = Path(os.path.expanduser(chosen)).absolute()
    nearest = next((folder for folder in (path, *path.parents) if os.path.lexists(folder)), path)
    try:
        with contextlib.suppress(FileNotFoundError):
            path.lstat()  # Raises for a name that the system cannot take.
        # Only trying tells: permissions say nothing of read-only mounts, and nothing for root.
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        reason = error.strerror if os.path.isdir(nearest) else f"{nearest} is not a folder"
        raise FileError(f"Cannot write to {chosen}: {reason}. Choose another --out.") from None
    return path


def _dated_folder() -> Path:
    try:
        parent = _real_folder(Path.cwd() / DEFAULT_PARENT)
        return next(filter(_try_mkdir, numbered(parent / time.strftime("%Y-%m-%d_%H%M%S"))))
    except OSError:
        # The user named no folder, so a read-only current one should not cost them the work.
        return Path(tempfile.mkdtemp(prefix=f"{DEFAULT_PARENT}-"))


def _safe_name(name: str) -> str:
    """Return a form of the name that is valid on every system, and is not hidden.

    With `--out .`, a cell could otherwise add `.git/hooks/pre-push`.
    """
    encodable = os.fsdecode(name.encode(sys.getfilesystemencoding(), "replace"))
    stem, suffix = os.path.splitext(printable(encodable))
    if len(suffix) > _MAX_SUFFIX_CHARS:
        stem, suffix = stem + suffix, ""
    stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    safe = sanitize_filename(stem + suffix, replacement_text="_", platform="universal") or "_"
    return "_" + safe[1:] if safe.startswith(".") else safe


def _try_mkdir(folder: Path) -> bool:
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def _real_folder(wanted: Path) -> Path:
    """Make or reuse a folder. If a file, a symlink or a junction has its name, use a numbered name."""
    parent = wanted.parent.resolve()
    return next(
        path
        for path in numbered(wanted)
        if _try_mkdir(path) or (path.is_dir() and path.resolve() == parent / path.name)
    )


def _write_viewer(chart: Path) -> Path:
    from fumehood.export import charts  # It is slow to import, and most commands save no such chart.

    stem = chart.name.removesuffix(PLOTLY_SUFFIX)
    return _write_new(chart.with_name(f"{stem}.html"), io.BytesIO(charts.page(chart.read_bytes(), stem)))


def _write_new(wanted: Path, content: BinaryIO) -> Path:
    names = numbered(wanted)
    while True:
        path = next(name for name in names if not os.path.lexists(name))
        try:
            target = path.open("xb")
        except FileExistsError:
            continue
        try:
            with target:
                shutil.copyfileobj(content, target)
        except BaseException:
            path.unlink()  # Half a file would pass for the whole.
            raise
        return path
