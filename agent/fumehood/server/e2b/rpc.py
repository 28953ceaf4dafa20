"""The streams of Connect RPC, in JSON. Its single calls are ordinary routes."""

import asyncio
import struct
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from fumehood.tools.result import to_json
from fumehood_sandbox.errors import FumehoodError

from ..auth.middleware import STREAM_END_KEY
from ..errors import ApiError, to_api_error
from ..responses import cancel_on_disconnect
from .errors import rpc_error

CONNECT_JSON = "application/connect+json"
_M = TypeVar("_M", bound=BaseModel)
_ENVELOPE = struct.Struct(">BI")  # Flags, and the length of the JSON that follows.
_LAST = 2
_KEEPALIVE_SECONDS = 15.0  # Proxies close a connection that stays silent for a minute.
_HEADERS = [(b"content-type", CONNECT_JSON.encode()), (b"x-accel-buffering", b"no")]

Emit = Callable[[dict[str, Any]], Awaitable[None]]
"""Sends one message of a stream. It waits while the client is behind."""


async def read_messages(request: Request, model: type[_M]) -> AsyncIterator[_M]:
    """Yield the messages of a streamed request, as they come."""
    buffer = bytearray()
    async for chunk in request.stream():
        buffer += chunk
        while len(buffer) >= _ENVELOPE.size:
            flags, length = _ENVELOPE.unpack_from(buffer)
            if flags:
                raise _malformed()
            if len(buffer) < (end := _ENVELOPE.size + length):
                break
            try:
                message = model.model_validate_json(buffer[_ENVELOPE.size : end])
            except ValidationError as error:
                raise RequestValidationError(error.errors(include_input=False)) from None
            del buffer[:end]
            yield message
    if buffer:
        raise _malformed()


async def read_message(request: Request, model: type[_M]) -> _M:
    """Return the one message of a request whose reply is a stream."""
    found = None
    async for message in read_messages(request, model):
        if found:
            raise _malformed()
        found = message
    if not found:
        raise _malformed()
    return found


class MessageStream(Response):
    """Sends what `work` emits, and then how it ended. The work stops with the connection or at `timeout`."""

    def __init__(self, work: Callable[[Emit], Awaitable[None]], timeout: float | None = None) -> None:
        super().__init__()
        self._work, self._timeout = work, timeout
        self._has_emitted = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def emit(message: dict[str, Any]) -> None:
            self._has_emitted = True
            await send({"type": "http.response.body", "body": _encode(message), "more_body": True})

        scope[STREAM_END_KEY] = _encode_error
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        keepalive = asyncio.create_task(self._keep_alive(emit))
        try:
            async with asyncio.timeout(self._timeout):
                await cancel_on_disconnect(Request(scope, receive), self._work(emit))
            last = _encode({}, _LAST)
        except TimeoutError:
            last = _encode_error(ApiError(504, "timeout", "The request's time limit has passed"))
        except FumehoodError as error:
            last = _encode_error(to_api_error(error))
        finally:
            keepalive.cancel()
        await send({"type": "http.response.body", "body": last})

    async def _keep_alive(self, emit: Emit) -> None:
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            if self._has_emitted:  # The SDKs take the first message for the start.
                await emit({"event": {"keepalive": {}}})


def encode_reply(message: dict[str, Any]) -> bytes:
    """Return the whole reply to a streamed request that has one answer."""
    return _encode(message) + _encode({}, _LAST)


def _encode(message: dict[str, Any], flags: int = 0) -> bytes:
    data = to_json(message).encode()
    return _ENVELOPE.pack(flags, len(data)) + data


def _encode_error(error: ApiError) -> bytes:
    return _encode({"error": rpc_error(error)}, _LAST)


def _malformed() -> ApiError:
    return ApiError(400, "invalid", f"The body must be uncompressed messages of {CONNECT_JSON}.")
