"""MCP on Streamable HTTP, at /mcp."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from fumehood.mcp.host import Figures, Held
from fumehood.mcp.protocol import Context, serving
from fumehood.mcp.sessions import Sessions, refusal
from fumehood.mcp.visit import Refused
from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood.tools.context import ToolError
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import File

from .auth.identity import SCOPE_KEY
from .errors import ApiError, api_error_of
from .leases import Lease
from .services import Services

_HANG_UP = "fumehood.mcp.hang_up"


@contextlib.asynccontextmanager
async def mount(app: FastAPI, services: Services) -> AsyncIterator[None]:
    """Adds the routes, for as long as the server runs."""
    # If it finds uvicorn's server, it cuts each reply short at the first signal. Running calls are to drain.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    async with serving(
        lambda context: _SharedHost(services, _in_scope(context, SCOPE_KEY)),
        lambda context: _in_scope(context, _HANG_UP),
    ) as server:
        # With no security settings of its own: the guard has checked Host and Origin.
        manager = StreamableHTTPSessionManager(server)
        app.router.routes.append(Route("/mcp", _Endpoint(Sessions(manager.handle_request))))
        async with manager.run():
            yield


def _in_scope(context: Context, key: str) -> Any:
    assert context.request is not None
    return context.request.scope[key]


class _Endpoint:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("POST", "DELETE"):
            # The server has nothing to say unasked, and a stream that never ends would hold up the drain.
            message = "This is an MCP endpoint (Streamable HTTP). Send messages with POST."
            await refusal(405, message, Allow="POST, DELETE")(scope, receive, send)
            return
        # In the older protocol, the SDK lets a call run on when its connection has ended.
        scope[_HANG_UP] = hang_up = asyncio.Event()
        try:
            await self._sessions.handle(scope[SCOPE_KEY].name, scope, receive, send)
        finally:
            hang_up.set()


class _SharedHost:
    """A caller's sandboxes are those of /v1/sandboxes, under the same quotas."""

    is_local = False
    attached: Sequence[File] = ()

    def __init__(self, services: Services, caller: Caller) -> None:
        self._services, self.caller = services, caller
        self.policy = services.policy.for_role(caller.role)

    def bare_session(self) -> contextlib.AbstractAsyncContextManager[Session]:
        return self._services.sandboxes.bare_session(self.caller)

    @contextlib.asynccontextmanager
    async def sandbox(self, handle: str | None) -> AsyncIterator[Held]:
        # A model that forgets its handles must not run into the quota.
        lease = (
            self._find(handle)
            if handle
            else await self._services.sandboxes.open(self.caller, yields="to_owner")
        )
        with lease.used() as session:
            yield Held(lease.id, session, lease.stops)

    async def close_sandbox(self, handle: str | None) -> None:
        await self._services.leases.close(self._find(handle or ""))

    @contextlib.asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        if not size:
            await self._services.storage.check(self.caller)
        async with self._services.storage.reserved(self.caller, size) if size else contextlib.nullcontext():
            yield

    async def deliver(self, held: Held, figures: Figures) -> list[Path]:
        return []

    def way_out(self, handle: str) -> str:
        return f"With their key, the user can GET /v1/sandboxes/{handle}/files/NAME from this server."

    def explain(self, error: FumehoodError) -> str:
        return str(error if isinstance(error, Refused | ToolError) else api_error_of(error))

    def _find(self, handle: str) -> Lease[Session]:
        try:
            return self._services.sandboxes.find(self.caller, handle)
        except ApiError:
            raise Refused(
                f"You have no sandbox {handle!r:.60}. It may have been closed, have expired, or have made "
                "way for a newer one. A call without sandbox starts a new, empty one."
            ) from None
