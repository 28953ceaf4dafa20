"""One request on its way: caps its body, gives its reply safe headers, and ends it if its key is revoked."""

import asyncio
import contextlib
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fumehood.tools.result import to_json
from fumehood_sandbox.units import format_size

from ..errors import ApiError

MAX_BODY = 25 * 2**20
"""Holds any cell of 4 MiB, of which JSON may spell each byte with six."""
_RECHECK_SECONDS = 1.0
_LINGER_SECONDS = 5.0
_SILENCE_SECONDS = 1.0
_SAFE_HEADERS = {
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-store",
    # Under no-referrer, a browser may send `Origin: null` from our own page.
    b"referrer-policy": b"same-origin",
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'; sandbox",
}


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._room: int | None = None
        self._problem: ApiError | None = None
        """Why the app was cut off. It takes the place of whatever the app sends after that."""
        self._has_begun = self._has_ended = self._is_events = False
        headers = Headers(scope=scope)
        has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        # A client that expects 100 Continue sends nothing before the app's first read.
        self._is_sending = has_body and "expect" not in headers

    def cap_body(self, headers: Headers) -> None:
        self._room = MAX_BODY
        if int(headers.get("content-length", 0)) > MAX_BODY:
            raise _too_large()

    async def run(self, app: ASGIApp, recheck: Callable[[], object] | None) -> None:
        """`recheck` is called every second, and ends the request by raising a ApiError."""
        loop, cutoff = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle | None

        def look(check: Callable[[], object]) -> None:
            nonlocal timer
            try:
                check()
            except ApiError as problem:
                self._problem = problem
                cutoff.reschedule(0)
            else:
                timer = loop.call_later(_RECHECK_SECONDS, look, check)

        timer = loop.call_later(_RECHECK_SECONDS, look, recheck) if recheck else None
        try:
            async with cutoff:
                await app(self._scope, self._counted, self._relayed)
        except Exception:  # An app that was cut off may report that as any kind of failure.
            if self._problem is None:
                raise
        finally:
            if timer:
                timer.cancel()
        if self._problem:
            await self.refuse(self._problem)

    async def refuse(self, problem: ApiError) -> None:
        """A download that has begun is left unfinished, which makes the server close its connection."""
        if not self._has_begun:
            await problem.response()(self._scope, self._receive, self._reply)
        elif self._is_events and not self._has_ended:
            event = f"event: error\ndata: {to_json({'type': 'error', **problem.to_dict()})}\n\n"
            await self._send({"type": "http.response.body", "body": event.encode()})

    async def _next(self) -> Message:
        message = await self._receive()
        self._is_sending = message.get("more_body", False)
        return message

    async def _linger(self) -> None:
        """Discards a body that is still coming. A connection that is closed on it loses the reply too."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LINGER_SECONDS
        with contextlib.suppress(TimeoutError):
            while self._is_sending and loop.time() < deadline:
                await asyncio.wait_for(self._next(), _SILENCE_SECONDS)

    async def _counted(self) -> Message:
        message = await self._next()
        if self._room is not None:
            self._room -= len(message.get("body", b""))
            if self._room < 0:
                self._problem = _too_large()
                raise self._problem
        return message

    async def _relayed(self, message: Message) -> None:
        if self._problem is None:
            await self._reply(message)

    async def _reply(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if message["status"] >= 400:
                await self._linger()
            headers = list(message.get("headers", ()))
            own = {name.lower(): value for name, value in headers}
            headers += [each for each in _SAFE_HEADERS.items() if each[0] not in own]
            await self._send({**message, "headers": headers})
            self._has_begun = True
            self._is_events = own.get(b"content-type", b"").startswith(b"text/event-stream")
        else:
            await self._send(message)
            self._has_ended = not message.get("more_body", False)


def _too_large() -> ApiError:
    message = f"A request's body may have {format_size(MAX_BODY)}. Upload large data as a file."
    return ApiError(413, "too_large", message)
