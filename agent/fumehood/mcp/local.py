"""The host of `fumehood mcp`: one user, one sandbox, and outputs on that user's disk."""

import asyncio
import concurrent.futures
import contextlib
import functools
import io
import secrets
import threading
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

from fumehood.policy import Policy
from fumehood.session.session import Session
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError, FumehoodError, SandboxError
from fumehood_sandbox.result import File

from .host import Figures, Held
from .visit import Refused

# Clients commonly give a call a minute.
_START_WAIT_SECONDS = 40.0
_LAST_WAIT_SECONDS = 15.0
_STILL_STARTING = (
    "The sandbox is not ready yet. The first start builds its image, which takes a few minutes and goes on "
    "meanwhile. Tell the user, and call again later."
)


class _Destination(Protocol):
    """The folder in which outputs are saved. The command line provides it."""

    path: Path | None

    def save(self, name: str, content: BinaryIO) -> Path: ...


class LocalHost:
    """The `Host` for one user. Its one sandbox starts with the first call that needs it."""

    is_local = True

    def __init__(self, policy: Policy, role: str | None, files: Sequence[str], folder: _Destination) -> None:
        """Check the role, the tools and the files, and raise if one is wrong."""
        self._new_session = functools.partial(Session, policy, files=files, role=role)
        self._bare = self._new_session()
        self.caller, self.policy = self._bare.caller, self._bare.policy
        self.attached: Sequence[File] = [File(each.name, each.size) for each in self._bare.initial_inputs]
        self._opening: asyncio.Future[Held] | None = None
        self._folder, self._saving = folder, threading.Lock()
        self._saved: set[tuple[str, Path]] = set()

    def bare_session(self) -> contextlib.nullcontext[Session]:
        return contextlib.nullcontext(self._bare)

    @contextlib.asynccontextmanager
    async def sandbox(self, handle: str | None) -> AsyncIterator[Held]:
        self._check(handle)
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = self._start()  # Also after a failure: the user may have started Docker since.
        opening = self._opening
        await asyncio.wait([opening], timeout=_START_WAIT_SECONDS)
        if not opening.done():
            raise SandboxError(_STILL_STARTING)
        yield opening.result()

    async def close_sandbox(self, handle: str | None) -> None:
        self._check(handle)
        if held := self._held:
            self._opening = None
            await aio.call(lambda: self._end(held.session))

    async def close(self) -> None:
        """Save the last outputs, and close the sessions."""
        if self._opening:
            # Long enough for a start, which must not be left half done, but not for a build.
            await asyncio.wait([self._opening], timeout=_LAST_WAIT_SECONDS)
        await self.close_sandbox(None)
        await aio.call(self._bare.close)

    def room_for(self, size: int) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    async def deliver(self, held: Held, figures: Figures) -> list[Path]:
        return await aio.call(lambda: self._save(held.session, figures))

    def way_out(self, handle: str) -> str:
        place = f", in {self._folder.path}" if self._folder.path else ""
        return f"Each output is saved on the user's disk{place}."

    def explain(self, error: FumehoodError) -> str:
        return str(error)

    @property
    def _held(self) -> Held | None:
        opening = self._opening
        return opening.result() if opening and opening.done() and not opening.exception() else None

    def _check(self, handle: str | None) -> None:
        if handle is not None and not (self._held and self._held.handle == handle):
            raise Refused(
                f"There is no sandbox {handle!r:.60}. It may have ended. Call again without sandbox."
            )

    def _start(self) -> asyncio.Future[Held]:
        """Start a sandbox on a daemon thread, so that an image's build cannot hold up the exit."""
        outcome = concurrent.futures.Future[Held]()

        def start() -> None:
            try:
                (session := self._new_session()).start()
                outcome.set_result(Held(f"sb_{secrets.token_hex(12)}", session))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=start, name="fumehood-start", daemon=True).start()
        return asyncio.wrap_future(outcome)

    def _end(self, session: Session) -> None:
        with session, contextlib.suppress(FileError):
            self._save(session, ())  # A cancelled cell may have written files.

    def _save(self, session: Session, figures: Figures) -> list[Path]:
        paths, failures = [], []
        with self._saving:
            versions = session.runner.output_versions
            new, self._saved = sorted(versions - self._saved), versions
            for name, _ in new:
                try:
                    with session.runner.open_output(name) as content:
                        paths.append(self._folder.save(name, content))
                except FileError as error:  # The other files are still saved.
                    failures.append(error)
            paths += [self._folder.save(f"figure{suffix}", io.BytesIO(data)) for suffix, data in figures]
        if failures:
            raise failures[0]
        return paths
