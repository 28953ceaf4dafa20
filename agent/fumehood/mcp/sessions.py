"""Tracks the HTTP sessions of the older MCP protocol: who owns each, and how many one caller may keep."""

import collections

from mcp import types
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_SESSIONS = 64
"""The most for one caller. Clients often abandon theirs, so a new one ends the least recently used."""


class HttpSessions:
    """Wraps the SDK's transport, so that callers reach only their own sessions. It is not thread-safe."""

    def __init__(self, transport: ASGIApp) -> None:
        self._transport = transport
        self._owned = collections.defaultdict[str, dict[str, None]](dict)
        """Each caller's session ids, in the order of their last use."""
        self._busy: list[str] = []
        """The session of each request under way."""

    async def handle(self, owner: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request from `owner` to the transport, unless it names a session that is not theirs."""
        id, own = Headers(scope=scope).get(MCP_SESSION_ID_HEADER), self._owned[owner]

        async def send_and_track(message: Message) -> None:
            is_accepted = message["type"] == "http.response.start" and message["status"] < 400
            if is_accepted and (opened := Headers(raw=message["headers"]).get(MCP_SESSION_ID_HEADER)):
                own[opened] = None
                idle = [each for each in list(own)[:-1] if each not in self._busy]
                await self._end(own, idle[: max(len(own) - MAX_SESSIONS, 0)], scope)
            await send(message)

        if id is None:
            await self._transport(scope, receive, send_and_track)
        elif id not in own:
            await error_response(404, "Session not found. Initialize a new one.")(scope, receive, send)
        else:
            own[id] = own.pop(id)
            self._busy.append(id)
            try:
                await self._transport(scope, receive, send)
            finally:
                self._busy.remove(id)
            if scope["method"] == "DELETE":  # Even if the SDK rejected the request.
                await self._end(own, [id], scope)

    async def _end(self, own: dict[str, None], ids: list[str], scope: Scope) -> None:
        for id in ids:
            own.pop(id, None)
        for id in ids:
            # Send the client's own DELETE, since the SDK has no other way to end a session.
            headers = [(MCP_SESSION_ID_HEADER.encode(), id.encode())]
            await self._transport({**scope, "method": "DELETE", "headers": headers}, _no_body, _discard)


def error_response(status: int, message: str, **headers: str) -> Response:
    """Return an HTTP error with a JSON-RPC body."""
    error = {"code": types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)


async def _no_body() -> Message:
    return {"type": "http.request"}


async def _discard(_: Message) -> None:
    pass
