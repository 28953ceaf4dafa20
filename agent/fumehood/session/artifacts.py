"""Tracks the files that the user receives: the sandbox's outputs, and figures that were only shown."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fumehood_sandbox.errors import FileError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.log import notice
from fumehood_sandbox.result import File, Result, list_files
from fumehood_sandbox.units import format_size

from .figures import CHART_SUFFIXES, unsaved_figures
from .session import Session

_WITH_CHARTS = (*CHART_SUFFIXES, ".html")


class Artifacts:
    """The files that the user receives from a session. It keeps the figures that no cell saved."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._capacity = session.policy.limits.writable
        self._folder = cleanup.new_scratch()
        cleanup.make_scratch(self._folder)
        self._numbers = itertools.count(1)
        self._figures: dict[str, tuple[Path, int]] = {}
        self._recent: set[str] = set()

    @property
    def all(self) -> list[File]:
        """Every output and every kept figure."""
        return [*self._session.runner.outputs, *self.figures]

    @property
    def figures(self) -> list[File]:
        """The figures that were only shown."""
        return [File(name, size) for name, (_, size) in list(self._figures.items())]

    @property
    def recent(self) -> list[File]:
        """The files that were made or changed since `begin_question`, and are still there."""
        # Asking for the outputs would start a sandbox that may not be needed.
        return [file for file in self.all if file.name in self._recent] if self._recent else []

    def begin_question(self) -> None:
        """Start a new list of `recent` files."""
        self._recent = set()

    def collect(self, code: str, result: Result) -> list[str]:
        """Note the files that a cell wrote, and keep the figures that it only showed. Name its pictures."""
        self.rename_clashing_figures()
        earlier = set(self._figures)
        self._recent.update(file.name for file in result.files)
        for suffix, content in unsaved_figures(code, result):
            if not self._is_output(content):
                self._keep(suffix, content)
        saved = [file.name for file in result.files if file.name.lower().endswith(_WITH_CHARTS)]
        return [*saved, *(name for name in self._figures if name not in earlier)]

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Note the files that are written in this block, by a tool that the model calls directly."""
        before = self._session.runner.output_versions
        yield
        self.rename_clashing_figures()
        self._recent.update(name for name, _ in self._session.runner.output_versions - before)

    def restore_figure(self, file: File, content: Path) -> None:
        """Take back a figure from before a resume. Its content stays where it is."""
        self._figures[file.name] = content, file.size

    def rename_clashing_figures(self) -> None:
        """Rename each figure whose name a real file has since taken."""
        for name in self._real_names() & self._figures.keys():
            new_name = self._free_name("".join(Path(name).suffixes))
            self._figures[new_name] = self._figures.pop(name)
            if name in self._recent:
                self._recent.add(new_name)

    def open(self, name: str) -> BinaryIO:
        """Open an output or a figure for the user to download."""
        if name in self._figures:
            return self._figures[name][0].open("rb")
        try:
            return self._session.runner.open_output(name)
        except FileError:
            # The sandbox's own message does not know of the figures.
            known = list_files(self.all) or "none"
            raise FileError(f"There is no output named {name!r}. The outputs are: {known}.") from None

    def peek(self, name: str) -> BinaryIO:
        """Open a file for fumehood's own use, which the audit log does not count as a download."""
        if name in self._figures:
            return self.open(name)
        return self._session.runner.open_output(name, is_download=False)

    def close(self) -> None:
        """Delete the kept figures."""
        cleanup.remove_scratch(self._folder)

    def _is_output(self, content: bytes) -> bool:
        """Return whether a shown figure is also an output, and if so count that output as recent."""
        for file in self._session.runner.outputs:
            if file.size == len(content) and self._session.runner.download(file.name) == content:
                self._recent.add(file.name)
                return True
        return False

    def _keep(self, suffix: str, content: bytes) -> None:
        if len(content) + sum(size for _, size in self._figures.values()) > self._capacity:
            notice(f"A figure was not kept: the figures fill {format_size(self._capacity)} (limits.disk).")
            return
        name = self._free_name(suffix)
        path = self._folder / name
        path.write_bytes(content)
        self._figures[name] = path, len(content)
        self._recent.add(name)

    def _free_name(self, suffix: str) -> str:
        taken = self._real_names() | self._figures.keys()
        return next(name for number in self._numbers if (name := f"figure-{number}{suffix}") not in taken)

    def _real_names(self) -> set[str]:
        # In lower case, since the user's disk may not tell the cases apart.
        files = [*self._session.runner.inputs, *self._session.runner.outputs]
        return {file.name.partition("/")[0].lower() for file in files}
