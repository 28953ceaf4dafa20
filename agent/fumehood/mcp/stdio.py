"""Serves one MCP client on standard input and output, with sandboxes whose outputs go to the disk."""

import asyncio
import concurrent.futures
import contextlib
import functools
import io
import os
import secrets
import signal
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, TextIO, TypeVar, cast

import anyio
from mcp.server.stdio import stdio_server

from fumehood.agent.projects import open_projects
from fumehood.policy import Policy, policy_within
from fumehood.policy.caller import Caller, local_user
from fumehood.policy.sections.server import narrowed_quotas
from fumehood.session.session import Session
from fumehood.tools.result import now
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError, FumehoodError, SandboxError, SnapshotTooLargeError
from fumehood_sandbox.files import cleanup
from fumehood_sandbox.result import File
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.units import format_size

from .call import Figures, McpCallError, SessionHandle, SnapshotInfo
from .protocol import open_server

if TYPE_CHECKING:
    from fumehood.analyses.execution import Launch
    from fumehood.projects.project import Project

_T = TypeVar("_T")
# Clients commonly give a call a minute.
_START_WAIT_SECONDS = 40.0
_LAST_WAIT_SECONDS = 15.0
_STILL_STARTING = (
    "The sandbox is not ready yet. The first start builds its image, which takes a few minutes and goes on "
    "meanwhile. Tell the user, and call again later."
)
# At the end of its input the SDK drops what is unanswered, as when a script pipes a few requests in.
_SECONDS_FOR_LAST_ANSWERS = 0.2


class _Destination(Protocol):
    """The folder in which outputs are saved. The command line provides it."""

    path: Path | None

    def save(self, name: str, content: BinaryIO) -> Path: ...


class LocalHost:
    """The `McpHost` for one user. Its default sandbox starts with the first call that needs it.

    Forks and snapshots stay within `[server.quotas]`, and last until the host is closed.
    """

    is_local = True

    def __init__(
        self,
        policy: Policy,
        role: str | None,
        files: Sequence[str],
        folder: _Destination,
        project: str | None = None,
    ) -> None:
        """Check the role, the tools, the files and the project, and raise if one is wrong."""
        narrowed, self._project = policy.for_role(role), None
        if project is not None:
            every = open_projects(policy)
            found = every.open(Caller(local_user(), role), project)
            narrowed = policy_within(narrowed, found.datasets, found.databases)
            self._project = every, found.id
        self._new_session, self._files = functools.partial(Session, narrowed), files
        self._bare = self._new_session(files=files)
        self.caller, self.policy = self._bare.caller, self._bare.policy
        self.attached: Sequence[File] = [File(each.name, each.size) for each in self._bare.initial_inputs]
        self._opening: asyncio.Future[SessionHandle] | None = None
        self._folder, self._saving = folder, threading.Lock()
        self._saved = weakref.WeakKeyDictionary[Session, set[tuple[str, Path]]]()
        self._copies: dict[str, SessionHandle] = {}
        self._snapshots: dict[str, tuple[str, SnapshotInfo]] = {}
        """Each snapshot by its id, with the handle of its sandbox."""
        self._scratch = cleanup.new_scratch()
        self._copying = asyncio.Lock()
        quotas = policy.server.quotas
        self._quotas = quotas if role is None else narrowed_quotas(quotas, policy.roles[role].quotas)

    def bare_session(self) -> contextlib.nullcontext[Session]:
        return contextlib.nullcontext(self._bare)

    @contextlib.asynccontextmanager
    async def sandbox(self, handle: str | None) -> AsyncIterator[SessionHandle]:
        if handle in self._copies:
            yield self._copies[handle]
            return
        self._check(handle)
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = self._start()  # Also after a failure: the user may have started Docker since.
        opening = self._opening
        await asyncio.wait([opening], timeout=_START_WAIT_SECONDS)
        if not opening.done():
            raise SandboxError(_STILL_STARTING)
        yield opening.result()

    async def close_sandbox(self, handle: str | None) -> None:
        if not (held := self._copies.pop(handle or "", None)):
            self._check(handle)
            if not (held := self._held):
                return
            self._opening = None
        await aio.call(functools.partial(self._end, held.session))

    async def fork(self, handle: str | None) -> str:
        self._check_room_for_copy()
        snapshot = await self.snapshot(handle)
        try:
            return await self.open_snapshot(snapshot.id, with_variables=True)
        finally:
            await self.delete_snapshot(snapshot.id)

    async def snapshot(self, handle: str | None) -> SnapshotInfo:
        id, cancel = f"sn_{secrets.token_hex(12)}", CancellationToken()
        async with self.sandbox(handle) as held, self._copying:
            if not self._scratch.exists():
                cleanup.make_scratch(self._scratch)
            room = self._quotas.storage - sum(info.size for _, info in self._snapshots.values())
            take = functools.partial(
                held.session.snapshot, self._scratch / id, max_size=max(room, 1), cancel=cancel
            )
            try:
                saved = await aio.call(take, cancel.set)
            except SnapshotTooLargeError:
                limit = f"{format_size(self._quotas.storage)} (quotas.storage)"
                raise McpCallError(f"The snapshots would pass {limit}. Delete one, or some data.") from None
            self._snapshots[id] = held.handle, SnapshotInfo(id, now(), saved.size, saved.skipped)
        return self._snapshots[id][1]

    def snapshots(self, handle: str | None) -> list[SnapshotInfo]:
        return [info for source, info in self._snapshots.values() if handle in (None, source)]

    async def open_snapshot(self, id: str, *, with_variables: bool) -> str:
        def start(path: Path) -> Session:
            with contextlib.ExitStack() as undo:
                (session := undo.enter_context(self._new_session())).start()
                session.restore(path, with_variables=with_variables, cancel=cancel)
                self._saved[session] = session.runner.output_versions  # The user has these already.
                undo.pop_all()
            return session

        cancel = CancellationToken()
        async with self._copying:
            self._check_room_for_copy()
            session = await aio.call(functools.partial(start, self._path_of(id)), cancel.set)
            handle = f"sb_{secrets.token_hex(12)}"
            self._copies[handle] = SessionHandle(handle, session)
        return handle

    async def delete_snapshot(self, id: str) -> None:
        async with self._copying:
            path = self._path_of(id)
            await aio.call(lambda: self._bare.gate.audit.record("deletion", snapshot=id, reason="request"))
            del self._snapshots[id]
            await aio.call(path.unlink)

    async def close(self) -> None:
        """Save the last outputs, and close the sessions."""
        if self._opening:
            # Long enough for a start, which must not be left half done, but not for a build.
            await asyncio.wait([self._opening], timeout=_LAST_WAIT_SECONDS)
        for handle in [None, *self._copies]:
            await self.close_sandbox(handle)
        await aio.call(lambda: cleanup.remove_scratch(self._scratch))
        await aio.call(self._bare.close)
        if self._project:
            self._project[0].close()

    async def projects(self) -> "list[Project]":
        if not self._project:
            return []
        every, id = self._project
        return [each for each in await aio.call(lambda: every.of(self.caller)) if each.id == id]

    async def with_sandbox(self, work: "Callable[[Launch], _T]") -> _T:
        from fumehood.analyses.execution import Launch

        launch = Launch()
        return await aio.call(lambda: work(launch), launch.cancel.set)

    def reserve_storage(self, size: int) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    async def deliver(self, held: SessionHandle, figures: Figures) -> list[Path]:
        return await aio.call(lambda: self._save(held.session, figures))

    def download_hint(self, handle: str) -> str:
        place = f", in {self._folder.path}" if self._folder.path else ""
        return f"Each output is saved on the user's disk{place}."

    def explain(self, error: FumehoodError) -> str:
        return str(error)

    @property
    def _held(self) -> SessionHandle | None:
        opening = self._opening
        return opening.result() if opening and opening.done() and not opening.exception() else None

    def _check(self, handle: str | None) -> None:
        if handle is not None and not (self._held and self._held.handle == handle):
            raise McpCallError(
                f"There is no sandbox {handle!r:.60}. It may have ended. Call again without sandbox."
            )

    def _check_room_for_copy(self) -> None:
        if len(self._copies) + 1 >= self._quotas.sandboxes:
            limit = f"{self._quotas.sandboxes} (quotas.sandboxes)"
            raise McpCallError(
                f"Sandboxes are limited to {limit}, the default one included. Close a copy first."
            )

    def _path_of(self, id: str) -> Path:
        if id not in self._snapshots:
            raise McpCallError(f"There is no snapshot {id!r:.60}. list_snapshots names them.")
        return self._scratch / id

    def _start(self) -> asyncio.Future[SessionHandle]:
        """Start a sandbox on a daemon thread, so that an image's build cannot hold up the exit."""
        outcome = concurrent.futures.Future[SessionHandle]()

        def start() -> None:
            try:
                (session := self._new_session(files=self._files)).start()
                outcome.set_result(SessionHandle(f"sb_{secrets.token_hex(12)}", session, is_default=True))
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
            new, self._saved[session] = sorted(versions - self._saved.get(session, set())), versions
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


def take_streams() -> tuple[TextIO, TextIO]:
    """Reserve stdin and stdout for the protocol, and send whatever else is printed to stderr.

    The SDK does this only while it serves, but tools are imported before that.
    """
    source = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    sink = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return source, sink


async def serve(host: LocalHost, source: TextIO, sink: TextIO) -> None:
    """Serve until the input ends or a signal comes, and then end the sandbox."""
    try:
        async with (
            open_server(lambda _: host) as server,
            stdio_server(cast(Any, _lines(source)), anyio.wrap_file(sink)) as (reading, writing),
        ):
            await server.run(reading, writing, server.create_initialization_options())
    except* BrokenPipeError:
        pass  # The client has gone, which is an end like any other.
    finally:
        await host.close()
        with contextlib.suppress(OSError):
            sink.close()


async def _lines(source: TextIO) -> AsyncIterator[str]:
    """Yield the input's lines until a signal comes. The SDK's own reader would wait for one more line."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def hand_over(line: str) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            loop.call_soon_threadsafe(lines.put_nowait, line)

    def read() -> None:
        with contextlib.suppress(OSError), source:
            for line in source:
                hand_over(line)
        hand_over("")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: hand_over(""))
    threading.Thread(target=read, name="fumehood-stdin", daemon=True).start()
    while line := await lines.get():
        yield line
    await asyncio.sleep(_SECONDS_FOR_LAST_ANSWERS)
