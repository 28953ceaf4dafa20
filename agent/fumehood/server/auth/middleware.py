"""The checks that every request passes before it reaches a route."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood_sandbox.units import format_size

from ..errors import ERROR_FORM_KEY, ApiError, ErrorForm
from ..quotas import RequestRate
from ..responses import encode_event
from .credentials import Credentials
from .origins import OriginChecker

CALLER_KEY = "fumehood.caller"
"""The key of the ASGI scope under which the middleware leaves the `Caller`."""
STREAM_END_KEY = "fumehood.stream_end"
"""The key of the ASGI scope under which a streamed reply can leave a function that encodes a last error."""
Authenticator = Callable[[Scope, Headers], Callable[[], Caller]]
"""Reads a request's credentials, and returns a function that gives their holder for as long as they hold."""
MAX_HEADERS = 2**20
MAX_BODY = 25 * 2**20  # This holds any cell of 4 MiB, since JSON may need six bytes for each of its bytes.

_OPEN_PATHS = frozenset({"/", "/v1/health", "/v1/openapi.json"})
_UPLOAD = re.compile(
    r"PUT /v1/(sandboxes|conversations|projects)/[^/]+/files/|PATCH /v1/projects/[^/]+/uploads/"
    r"|POST /openai/v1/(containers/[^/]+/)?files$|POST /e2b/files$"
)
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


class AuthMiddleware:
    """Checks each request's origin, caller and rate. Only the listed open paths need no caller.

    A refusal stores nothing, so no number of refusals can fill or block anything.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        policy: Policy,
        host: str,
        error_forms: Mapping[str, ErrorForm] = {},
        authenticators: Mapping[str, Authenticator] = {},
    ) -> None:
        """The two mappings serve other products' protocols. Their keys are the first part of a path."""
        self._app, self._error_forms, self._authenticators = app, error_forms, authenticators
        self._origins = OriginChecker(policy.server.hosts, host)
        self._credentials = Credentials(policy)
        self._rate = RequestRate(policy)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        protocol = scope["path"][1:].partition("/")[0]
        scope[ERROR_FORM_KEY] = self._error_forms.get(protocol)
        request, headers, identify = _GuardedRequest(scope, receive, send), Headers(scope=scope), None
        try:
            self._origins.check(headers)
            if not _is_open(scope):
                self._origins.check_initiator(headers)
                identify = self._authenticators.get(protocol, self._authenticate)(scope, headers)
                scope[CALLER_KEY] = caller = identify()
                self._rate.count(caller)
                _check_path_encoding(scope)
            if not _UPLOAD.match(f"{scope['method']} {scope['path']}"):  # Uploads have a quota.
                request.cap_body(headers)
        except ApiError as error:
            return await request.refuse(error)
        return await request.run(self._app, identify)

    def _authenticate(self, scope: Scope, headers: Headers) -> Callable[[], Caller]:
        token = self._credentials.token_in(headers)
        return functools.partial(self._credentials.caller, token, headers, scope.get("client"))


def _check_path_encoding(scope: Scope) -> None:
    """Refuse a path that is not UTF-8. uvicorn replaces such bytes, so two files could get one name."""
    try:
        unquote(scope["raw_path"], errors="strict")
    except UnicodeError:
        message = "The path is not UTF-8. Percent-encode a name's UTF-8 bytes."
        raise ApiError(400, "invalid", message) from None


def _is_open(scope: Scope) -> bool:
    path = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (path in _OPEN_PATHS or path.startswith("/static/"))


class _GuardedRequest:
    """One request in progress. Caps its body, adds safe headers, and ends it if its key is revoked."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._bytes_left: int | None = None
        self._error: ApiError | None = None
        """The error that cut the app off. It replaces whatever the app sends afterwards."""
        self._has_begun = self._has_ended = self._is_event_stream = False
        headers = Headers(scope=scope)
        has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        # A client that expects 100 Continue sends nothing before the app's first read.
        self._is_sending = has_body and "expect" not in headers

    def cap_body(self, headers: Headers) -> None:
        """Limit the body to `MAX_BODY`, and raise a 413 at once if it announces more."""
        self._bytes_left = MAX_BODY
        if int(headers.get("content-length", 0)) > MAX_BODY:
            raise _too_large()

    async def run(self, app: ASGIApp, recheck: Callable[[], object] | None) -> None:
        """Pass the request to the app. `recheck` runs every second, and ends it with an `ApiError`."""
        loop, cutoff = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle | None

        def poll(check: Callable[[], object]) -> None:
            nonlocal timer
            try:
                check()
            except ApiError as error:
                self._error = error
                cutoff.reschedule(0)
            else:
                timer = loop.call_later(_RECHECK_SECONDS, poll, check)

        timer = loop.call_later(_RECHECK_SECONDS, poll, recheck) if recheck else None
        try:
            async with cutoff:
                await app(self._scope, self._receive_capped, self._send_unless_cut)
        except Exception:  # An app that was cut off may report that as any kind of failure.
            if self._error is None:
                raise
        finally:
            if timer:
                timer.cancel()
        if self._error:
            await self.refuse(self._error)

    async def refuse(self, error: ApiError) -> None:
        """Send the error. A download that has begun is left unfinished, which closes its connection."""
        if not self._has_begun:
            await error.response(self._scope)(self._scope, self._receive, self._reply)
        elif self._is_event_stream and not self._has_ended:
            event = encode_event({"type": "error", **error.to_dict()})
            await self._send({"type": "http.response.body", "body": event})
        elif STREAM_END_KEY in self._scope and not self._has_ended:
            await self._send({"type": "http.response.body", "body": self._scope[STREAM_END_KEY](error)})

    async def _receive_next(self) -> Message:
        message = await self._receive()
        self._is_sending = message.get("more_body", False)
        return message

    async def _linger(self) -> None:
        """Discard a body that is still arriving, since closing the connection on it loses the reply."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LINGER_SECONDS
        with contextlib.suppress(TimeoutError):
            while self._is_sending and loop.time() < deadline:
                await asyncio.wait_for(self._receive_next(), _SILENCE_SECONDS)

    async def _receive_capped(self) -> Message:
        message = await self._receive_next()
        if self._bytes_left is not None:
            self._bytes_left -= len(message.get("body", b""))
            if self._bytes_left < 0:
                self._error = _too_large()
                raise self._error
        return message

    async def _send_unless_cut(self, message: Message) -> None:
        if self._error is None:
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
            self._is_event_stream = own.get(b"content-type", b"").startswith(b"text/event-stream")
        else:
            await self._send(message)
            self._has_ended = not message.get("more_body", False)


def _too_large() -> ApiError:
    message = f"A request's body may have {format_size(MAX_BODY)}. Upload large data as a file."
    return ApiError(413, "too_large", message)


class BoundedConnection(HttpToolsProtocol):
    """Limits a request's headers, which uvicorn would gather without end before any middleware runs."""

    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADERS and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()
