"""The sessions of the older protocol on HTTP: whose each is, and how many one caller may keep."""

import collections
import contextlib
from collections.abc import Iterator

from mcp import types
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_SESSIONS = 64
"""For each caller. Clients often leave without ending theirs, so one more ends the least recently used."""


class Sessions:
    """For the event loop alone."""

    def __init__(self, transport: ASGIApp) -> None:
        self._transport = transport
        self._owned = collections.defaultdict[str, dict[str, None]](dict)
        """By caller, in the order of their last use."""
        self._busy = collections.Counter[str]()

    async def handle(self, owner: str, scope: Scope, receive: Receive, send: Send) -> None:
        id, own = Headers(scope=scope).get(MCP_SESSION_ID_HEADER), self._owned[owner]

        async def noting(message: Message) -> None:
            is_accepted = message["type"] == "http.response.start" and message["status"] < 400
            if is_accepted and (opened := Headers(raw=message["headers"]).get(MCP_SESSION_ID_HEADER)):
                own[opened] = None
                await self._trim(own, scope)
            await send(message)

        if id is None:
            await self._transport(scope, receive, noting)
        elif id not in own:
            await refusal(404, "Session not found. Initialize a new one.")(scope, receive, send)
        else:
            own[id] = own.pop(id)
            with self._used(id):
                await self._transport(scope, receive, send)
            if scope["method"] == "DELETE":  # Even if the SDK found fault with the request.
                await self._end(own, [id], scope)

    @contextlib.contextmanager
    def _used(self, id: str) -> Iterator[None]:
        self._busy[id] += 1
        try:
            yield
        finally:
            self._busy[id] -= 1
            if not self._busy[id]:
                del self._busy[id]

    async def _trim(self, own: dict[str, None], scope: Scope) -> None:
        idle = [id for id in list(own)[:-1] if not self._busy[id]]
        await self._end(own, idle[: max(len(own) - MAX_SESSIONS, 0)], scope)

    async def _end(self, own: dict[str, None], ids: list[str], scope: Scope) -> None:
        for id in ids:
            own.pop(id, None)
        for id in ids:
            # As its client would have, since the SDK has no other way to end one.
            headers = [(MCP_SESSION_ID_HEADER.encode(), id.encode())]
            await self._transport({**scope, "method": "DELETE", "headers": headers}, _no_body, _unheard)


def refusal(status: int, message: str, **headers: str) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)


async def _no_body() -> Message:
    return {"type": "http.request"}


async def _unheard(_: Message) -> None:
    pass
