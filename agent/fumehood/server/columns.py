"""Reads a library's new files in the background, so that their columns are known before any question."""

import asyncio
import contextlib
import threading
import weakref
from typing import Any

from fumehood.agent.projects import describe_files
from fumehood.projects.errors import NotFoundError
from fumehood.projects.library import Library, LibraryFile
from fumehood.projects.project import Project
from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.log import notice
from fumehood_sandbox.runtime.cancellation import CancellationToken

from .errors import ApiError
from .services import Services

_turns = weakref.WeakValueDictionary[str, asyncio.Lock]()
"""Each caller reads in one sandbox at a time, however many files they upload at once."""


class _Reading:
    """One sandbox's work on some files. Closing it ends the work."""

    def __init__(self) -> None:
        self.cancel, self._working = CancellationToken(), threading.Lock()

    def run(self, project: Project, files: list[LibraryFile], options: dict[str, Any]) -> None:
        with self._working:
            try:
                if not self.cancel.is_set():
                    describe_files(project, files, cancel=self.cancel, **options)
            except FumehoodError:
                if not self.cancel.is_set():
                    raise

    def close(self) -> None:
        self.cancel.set()
        with self._working:
            pass


async def read_columns(services: Services, project: Project, file: LibraryFile) -> None:
    """Read a new file, with those that the caller has added since. If this fails, a question reads them."""
    caller = project.caller

    def unread(opened: Project) -> list[LibraryFile]:
        if (library := Library(opened)).get(file.name, file.version).columns is not None:
            return []
        own = (each for each in library.files() if each.author == caller.name and each.columns is None)
        return [each for each in own if each.created >= file.created]

    try:
        # The caller may have no sandbox to spare, or the file may have gone.
        with contextlib.suppress(ApiError, NotFoundError):
            async with _turns.setdefault(caller.name, asyncio.Lock()):
                if files := await services.projects.read(caller, project.id, unread):
                    await _read(services, project, files)
    except FumehoodError as error:
        notice(f"The columns of a file in the project {project.id} could not be read: {error}")


async def _read(services: Services, project: Project, files: list[LibraryFile]) -> None:
    reading, options = _Reading(), services.sandboxes.session_options(project.caller)
    # It is never marked as used, so it makes way for any sandbox that needs its place.
    lease = await services.leases.open(project.caller, lambda: reading, evictable="by_anyone")
    try:
        await aio.call(lambda: reading.run(project, files, options), reading.cancel.set)
    finally:
        await services.leases.close(lease)
