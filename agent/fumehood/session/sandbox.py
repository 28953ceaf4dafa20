"""The public `Sandbox`, a thin wrapper of a session."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from dataclasses import replace
from typing import Any, BinaryIO, Self

from fumehood.events import ToolUsed
from fumehood.policy import Policy
from fumehood.tools.context import Approver, CallContext
from fumehood.utils import aio
from fumehood_sandbox.errors import UsageError
from fumehood_sandbox.files.inputs import PathLike
from fumehood_sandbox.files.snapshots import Snapshot
from fumehood_sandbox.result import CellEvent, File, Result
from fumehood_sandbox.runtime.cancellation import CancellationToken

from . import uploads
from .session import CellRequest, Session


class Sandbox:
    """A confined Python session that behaves like a notebook. Close it when done, or use `with`.

    It starts at once. On an event loop it starts in `async with` or on first use, so that the loop runs on.
    A failure of the code is a `Result`. A failure of the sandbox itself raises a `FumehoodError`.
    Cells from several threads run one after another.

    Args:
        policy: The limits, and what is allowed. By default, the locked-down `Policy()`.
        files: Files and folders to copy in as read-only inputs.
        tools: Your own functions, which code can call as `tools.NAME(...)` besides those of the policy.
        role: A role of the policy, which narrows it.
        approve: A function that decides on a call which needs approval. It gets a request with `.tool` and
            `.arguments`, returns True to allow it, and may be async. Without one, such calls are denied.
        caller: The name for the audit log and for rate limits. By default, your user name.
        snapshot: A `Snapshot` or its path, with whose variables and files to start. It must be the same
            caller's, and the policy must still allow all that went into it.
        env: Environment variables for every cell. Snapshots and forks keep them, and these replace a
            snapshot's of the same name.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        files: Iterable[PathLike] = (),
        tools: Iterable[object] = (),
        role: str | None = None,
        approve: Approver | None = None,
        caller: str | None = None,
        snapshot: PathLike | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        options = {"files": files, "tools": tools, "role": role, "caller": caller, "snapshot": snapshot}
        self._open(checked_policy(policy), approve, env=env, **options)

    @property
    def backend(self) -> str:
        """Where the sandbox runs: `docker`, `bubblewrap` or `kubernetes`."""
        return self._session.runner.backend

    @property
    def partial_limits(self) -> Mapping[str, str]:
        """The protections that this machine cannot enforce in full, and what holds instead."""
        return dict(self._session.runner.partial)

    @property
    def inputs(self) -> list[File]:
        """The files that were attached or uploaded."""
        return self._session.runner.inputs

    @property
    def outputs(self) -> list[File]:
        """The files that the cells have left in the working folder."""
        return self._session.runner.outputs

    def describe(self) -> str:
        """Return the files, libraries, limits and tools, as text for a model's prompt."""
        return self._session.describe()

    def run(
        self,
        code: str,
        *,
        timeout: float | None = None,
        checkpoint: bool = True,
        language: str = "python",
        env: Mapping[str, str] | None = None,
    ) -> Result:
        """Run a cell, and return its result. Ctrl-C stops the cell, then raises.

        Args:
            code: The code, as in a notebook's cell. Its variables last until the sandbox closes.
            timeout: Seconds for which it may run. This can only lower the policy's limit.
            checkpoint: False gives the cell the memory that its checkpoint would hold. If the cell then
                kills Python, the variables are lost.
            language: `python`, `bash`, `r` or `javascript`. Each has its own variables, and all share the
                files. R and JavaScript need the policy's `sandbox.system_packages`.
            env: Environment variables for this cell only.
        """
        request = CellRequest(code, timeout, checkpoint, language=language, env=env)
        return self._session.run(request, self._new_context())

    def stream(
        self,
        code: str,
        *,
        timeout: float | None = None,
        checkpoint: bool = True,
        language: str = "python",
        env: Mapping[str, str] | None = None,
    ) -> Generator[CellEvent | ToolUsed, None, None]:
        """Run a cell, yielding its output as it comes and its result last. Closing the generator stops it.

        The arguments are those of `run`.
        """
        request = CellRequest(code, timeout, checkpoint, language=language, env=env)
        yield from self._session.stream(request, self._new_context())

    def interrupt(self) -> None:
        """Stop the running cell, if any. Safe from another thread or a signal handler."""
        self._session.interrupt()

    def upload(
        self, source: PathLike | bytes, *, name: str | None = None, writable: bool = False
    ) -> list[File]:
        """Add files, and return them. By default they are read-only inputs.

        Args:
            source: The path of a file or a folder, or a file's content.
            name: Its name in the sandbox. Content needs one; a path keeps its own by default.
            writable: Let code change them, and replace any file of the same name. They then count as
                outputs, and toward `limits.disk`.
        """
        return uploads.upload(self._session, source, name, writable=writable)

    def open_output(self, name: str) -> BinaryIO:
        """Open the output called `name` for reading. Use this for one too large to hold in memory."""
        return self._session.runner.open_output(name)

    def download(self, name: str) -> bytes:
        """Return the content of the output called `name`."""
        return self._session.runner.download(name)

    def snapshot(self, path: PathLike) -> Snapshot:
        """Save the variables and files to `path`, once no cell is running. The sandbox carries on.

        A variable that cannot be kept, such as a generator, is left out and named in the result's `skipped`.
        """
        return self._session.snapshot(path)

    def fork(self) -> "Sandbox":
        """Return an independent sandbox with the same variables, files, policy and tools. Close it too.

        The fork of a pool's sandbox comes from that pool. Its first result names what could not be kept.
        """
        session = self._session
        with session.forking() as options:
            fork = PooledSandbox(session.policy, self._new_context().approver, **options)
            return fork.__enter__()

    def close(self) -> None:
        """End the sandbox, and delete the host's copies of its inputs and outputs."""
        self._session.close()

    async def arun(
        self,
        code: str,
        *,
        timeout: float | None = None,
        checkpoint: bool = True,
        language: str = "python",
        env: Mapping[str, str] | None = None,
    ) -> Result:
        """Run a cell as `run` does, without blocking the event loop. Cancelling the task stops the cell."""
        await self._session.astart()
        request = CellRequest(code, timeout, checkpoint, language=language, env=env)
        context = self._new_context()
        return await aio.call(lambda: self._session.run(request, context), context.cancel.set)

    async def astream(
        self,
        code: str,
        *,
        timeout: float | None = None,
        checkpoint: bool = True,
        language: str = "python",
        env: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[CellEvent | ToolUsed, None]:
        """Run a cell as `stream` does, without blocking the event loop."""
        await self._session.astart()
        context = self._new_context()
        request = CellRequest(code, timeout, checkpoint, language=language, env=env)
        events = self._session.stream(request, context)
        async with contextlib.aclosing(aio.iterate(events, context.cancel.set)) as relayed:
            async for event in relayed:
                yield event

    async def aupload(
        self, source: PathLike | bytes, *, name: str | None = None, writable: bool = False
    ) -> list[File]:
        """Add files as `upload` does, without blocking the event loop."""
        return await aio.call(lambda: self.upload(source, name=name, writable=writable))

    async def adownload(self, name: str) -> bytes:
        """Return an output as `download` does, without blocking the event loop."""
        return await aio.call(lambda: self.download(name))

    async def asnapshot(self, path: PathLike) -> Snapshot:
        """Save a snapshot as `snapshot` does, without blocking the event loop."""
        cancel = CancellationToken()
        return await aio.call(lambda: self._session.snapshot(path, cancel=cancel), cancel.set)

    def __enter__(self) -> Self:
        self._session.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._session.astart()
        return self

    async def __aexit__(self, *_: object) -> None:
        await aio.call(self.close)

    def _open(self, policy: Policy, approve: Approver | None, **options: Any) -> None:
        self._context = CallContext("program", approve)
        self._session = Session(policy, owner=self, **options)
        if not aio.on_event_loop():
            self._session.start()

    def _new_context(self) -> CallContext:
        return CallContext(self._context.origin, self._context.approver)


class PooledSandbox(Sandbox):
    """A sandbox that comes from a pool or from another sandbox. `options` are those of `Session`."""

    def __init__(self, policy: Policy, approve: Approver | None, **options: Any) -> None:
        self._open(policy, approve, **options)


class BorrowedSandbox(Sandbox):
    """The sandbox of an agent, a chain or the server, as a tool sees it. Cells run in the tool's context."""

    def __init__(self, session: Session, current_context: Callable[[], CallContext]) -> None:
        self._session, self._current_context = session, current_context

    def _new_context(self) -> CallContext:
        return replace(self._current_context(), cancel=CancellationToken())


def checked_policy(policy: Policy | None) -> Policy:
    """Return the policy that a caller gave, or the default one. Anything else is a `UsageError`."""
    if policy is not None and not isinstance(policy, Policy):
        raise UsageError(f"The policy must be a Policy, not {type(policy).__name__}. Use Policy.load(path).")
    return policy or Policy()
