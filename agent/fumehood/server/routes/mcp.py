"""The route /mcp, which serves MCP over Streamable HTTP."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from fumehood.analyses.execution import Launch
from fumehood.mcp.call import Figures, McpCallError, SessionHandle, SnapshotInfo
from fumehood.mcp.protocol import Context, open_server
from fumehood.mcp.sessions import HttpSessions, error_response
from fumehood.policy.caller import Caller
from fumehood.projects.errors import StorageError
from fumehood.projects.project import Project
from fumehood.session.session import Session
from fumehood.tools.context import ToolError
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File

from ..auth.middleware import CALLER_KEY
from ..errors import ApiError, to_api_error
from ..runs import with_sandbox
from ..sandboxes.store import Stored
from ..services import Services

_T = TypeVar("_T")
_DISCONNECTED_KEY = "fumehood.mcp.disconnected"


@contextlib.asynccontextmanager
async def open_route(services: Services) -> AsyncIterator[Route]:
    """Provide the route, which works until this block ends."""
    # Otherwise sse_starlette cuts each reply short at the first signal, and running calls cannot drain.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    async with open_server(
        lambda context: _SharedHost(services, _in_scope(context, CALLER_KEY)),
        lambda context: _in_scope(context, _DISCONNECTED_KEY),
    ) as server:
        # It needs no security settings, since AuthMiddleware has checked Host and Origin.
        manager = StreamableHTTPSessionManager(server)
        async with manager.run():
            yield Route("/mcp", _McpEndpoint(HttpSessions(manager.handle_request)))


def _in_scope(context: Context, key: str) -> Any:
    assert context.request is not None
    return context.request.scope[key]


class _McpEndpoint:
    """The ASGI app behind the route."""

    def __init__(self, sessions: HttpSessions) -> None:
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("POST", "DELETE"):
            # The server has nothing to say unasked, and a stream that never ends would hold up the drain.
            message = "This is an MCP endpoint (Streamable HTTP). Send messages with POST."
            await error_response(405, message, Allow="POST, DELETE")(scope, receive, send)
            return
        # In the older protocol, the SDK lets a call run on when its connection has ended.
        scope[_DISCONNECTED_KEY] = disconnected = asyncio.Event()
        try:
            await self._sessions.handle(scope[CALLER_KEY].name, scope, receive, send)
        finally:
            disconnected.set()


class _SharedHost:
    """Gives MCP the caller's sandboxes, which are those of /v1/sandboxes under the same quotas."""

    is_local = False
    attached: Sequence[File] = ()

    def __init__(self, services: Services, caller: Caller) -> None:
        self._services, self._sandboxes, self.caller = services, services.sandboxes, caller
        self.policy = services.policy.for_role(caller.role)

    def bare_session(self) -> contextlib.AbstractAsyncContextManager[Session]:
        return self._sandboxes.bare_session(self.caller)

    @contextlib.asynccontextmanager
    async def sandbox(self, handle: str | None) -> AsyncIterator[SessionHandle]:
        stored = (
            self._owned(handle) if handle else await self._sandboxes.open(self.caller, is_disposable=True)
        )
        async with self._sandboxes.using(self.caller, stored.id) as session:
            yield SessionHandle(stored.id, session, self._sandboxes.stops(stored))

    async def close_sandbox(self, handle: str | None) -> None:
        await self._sandboxes.delete(self.caller, self._owned(handle).id)

    async def fork(self, handle: str | None) -> str:
        return (await self._sandboxes.fork(self.caller, self._owned(handle).id, is_disposable=True)).id

    async def snapshot(self, handle: str | None) -> SnapshotInfo:
        return _info(await self._sandboxes.snapshot(self.caller, self._owned(handle).id))

    def snapshots(self, handle: str | None) -> list[SnapshotInfo]:
        # Only those of one sandbox: people who share a key are kept apart by nothing but their handles.
        found = (each for each in self._sandboxes.of(self.caller, "snapshot") if each.record.source == handle)
        return [_info(each) for each in found if self._sandboxes.may_use(self.caller, each)]

    async def open_snapshot(self, id: str, *, with_variables: bool) -> str:
        return (
            await self._sandboxes.open(self.caller, id, with_variables=with_variables, is_disposable=True)
        ).id

    async def delete_snapshot(self, id: str) -> None:
        await self._sandboxes.delete(self.caller, id, "snapshot")

    @contextlib.asynccontextmanager
    async def reserve_storage(self, size: int) -> AsyncIterator[None]:
        if not size:
            self._services.storage.check(self.caller)
        with self._services.storage.reserve(self.caller, size) if size else contextlib.nullcontext():
            yield

    async def projects(self) -> list[Project]:
        # Without its database, the server still offers every other tool.
        with contextlib.suppress(StorageError):
            return await self._services.projects.call(self.caller, lambda every: every.of(self.caller))
        return []

    async def with_sandbox(self, work: Callable[[Launch], _T]) -> _T:
        return await with_sandbox(self._services, self.caller, work)

    async def deliver(self, held: SessionHandle, figures: Figures) -> list[Path]:
        return []

    def download_hint(self, handle: str) -> str:
        return f"With their key, the user can GET /v1/sandboxes/{handle}/files/NAME from this server."

    def explain(self, error: FumehoodError) -> str:
        return str(error if isinstance(error, McpCallError | ToolError) else to_api_error(error))

    def _owned(self, handle: str | None) -> Stored:
        try:
            return self._sandboxes.owned(self.caller, handle or "")
        except ApiError:
            raise McpCallError(
                f"You have no sandbox {handle!r:.60}. It may have been closed, have expired, or have made "
                "way for a newer one. A call without sandbox starts a new, empty one."
            ) from None


def _info(stored: Stored) -> SnapshotInfo:
    return SnapshotInfo(stored.id, stored.record.created, stored.size, stored.record.skipped)
