"""The route /mcp, which serves MCP over Streamable HTTP."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from fumehood.mcp.call import Figures, McpCallError, SessionHandle
from fumehood.mcp.protocol import Context, open_server
from fumehood.mcp.sessions import HttpSessions, error_response
from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood.tools.context import ToolError
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File

from ..auth.middleware import CALLER_KEY
from ..errors import ApiError, to_api_error
from ..leases import Lease
from ..services import Services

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
        self._services, self.caller = services, caller
        self.policy = services.policy.for_role(caller.role)

    def bare_session(self) -> contextlib.AbstractAsyncContextManager[Session]:
        return self._services.sandboxes.bare_session(self.caller)

    @contextlib.asynccontextmanager
    async def sandbox(self, handle: str | None) -> AsyncIterator[SessionHandle]:
        # New ones are evictable, so that a model which forgets its handles does not run into the quota.
        lease = self._find(handle) if handle else await self._services.sandboxes.open(self.caller, "by_owner")
        with lease.used() as session:
            yield SessionHandle(lease.id, session, lease.cancellations)

    async def close_sandbox(self, handle: str | None) -> None:
        await self._services.leases.close(self._find(handle or ""))

    @contextlib.asynccontextmanager
    async def reserve_storage(self, size: int) -> AsyncIterator[None]:
        if not size:
            self._services.storage.check(self.caller)
        with self._services.storage.reserve(self.caller, size) if size else contextlib.nullcontext():
            yield

    async def deliver(self, held: SessionHandle, figures: Figures) -> list[Path]:
        return []

    def download_hint(self, handle: str) -> str:
        return f"With their key, the user can GET /v1/sandboxes/{handle}/files/NAME from this server."

    def explain(self, error: FumehoodError) -> str:
        return str(error if isinstance(error, McpCallError | ToolError) else to_api_error(error))

    def _find(self, handle: str) -> Lease[Session]:
        try:
            return self._services.sandboxes.find(self.caller, handle)
        except ApiError:
            raise McpCallError(
                f"You have no sandbox {handle!r:.60}. It may have been closed, have expired, or have made "
                "way for a newer one. A call without sandbox starts a new, empty one."
            ) from None
