"""The kinds of reply: JSON, downloads and server-sent events. Work stops when its caller disconnects."""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fumehood.events import Event
from fumehood.tools.result import to_json
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import Finished

from .errors import ApiError, to_api_error

_T = TypeVar("_T")
BINARY = "application/octet-stream"
_CHUNK_BYTES = 2**18
_PING_SECONDS = 15.0  # Proxies close a connection that stays silent for a minute.
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]

Emit = Callable[[dict[str, Any]], None]
"""Sends an event, which has a `type`. It is safe to call from any thread, and never waits."""


class Json(JSONResponse):
    """A JSON reply in ASCII, since a cell can print half a surrogate pair, which UTF-8 cannot hold."""

    def render(self, content: Any) -> bytes:
        return to_json(content).encode()


def download(file: BinaryIO, name: str) -> Response:
    """Send a file and close it. It is an attachment of no known type, so that no browser runs it."""

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "Content-Length": str(size),
    }
    return StreamingResponse(chunks(), 200, headers, BINARY, BackgroundTask(file.close))


async def respond(
    request: Request, work: Callable[[Emit | None], Awaitable[Any]], stream: bool, last_event: str = "result"
) -> Response:
    """Reply with what `work` returns: as JSON, or as the last event of a stream to which it can emit."""

    async def streaming(emit: Emit) -> None:
        emit({"type": last_event, last_event: await work(emit)})

    return EventStream(streaming) if stream else Json(await cancel_on_disconnect(request, work(None)))


async def cancel_on_disconnect(request: Request, work: Awaitable[_T]) -> _T:
    """Await `work`, and cancel it if the connection ends. The request's body must have been read."""
    task, watcher = asyncio.ensure_future(work), asyncio.create_task(_wait_for_disconnect(request.receive))
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watcher.cancel()
        await _cancel_and_wait(task)
    if task.cancelled():
        raise ApiError(400, "cancelled", "The connection ended before the work did.")
    return task.result()


class EventStream(Response):
    """Runs `work`, and sends what it emits as server-sent events.

    A failure before the first event is an ordinary reply, and a later one is an `error` event. Starlette's
    own streams cancel through anyio, which would spin for as long as a cell takes to stop.
    """

    media_type = "text/event-stream"

    def __init__(self, work: Callable[[Emit], Awaitable[None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        # The queue needs no bound, since the policy caps a cell's output.
        pending: asyncio.Queue[bytes | None] = asyncio.Queue()

        def emit(event: dict[str, Any]) -> None:
            loop.call_soon_threadsafe(pending.put_nowait, encode_event(event))

        task = asyncio.ensure_future(self._work(emit))
        task.add_done_callback(lambda _: pending.put_nowait(None))
        watcher = asyncio.create_task(_wait_for_disconnect(receive))
        watcher.add_done_callback(lambda _: task.cancel())
        has_begun = False
        try:
            while piece := await _next_or_ping(pending):
                if not has_begun:
                    await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
                    has_begun = True
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        finally:
            watcher.cancel()
            await _cancel_and_wait(task)
        error = ApiError(400, "cancelled", "The work was stopped.") if task.cancelled() else task.exception()
        if not has_begun:
            raise error or AssertionError("A stream has at least one event.")
        if not isinstance(error, FumehoodError | None):
            raise error
        last = encode_event({"type": "error", **to_api_error(error).to_dict()}) if error else b""
        await send({"type": "http.response.body", "body": last})


def event_to_dict(event: Event) -> dict[str, Any]:
    """Return an event of a cell or an agent as JSON data."""
    if isinstance(event, Finished):
        return {"type": event.type, "result": event.result.to_dict()}
    return dataclasses.asdict(event)


def encode_event(event: dict[str, Any]) -> bytes:
    """Return an event in the wire format of server-sent events."""
    return f"event: {event['type']}\ndata: {to_json(event)}\n\n".encode()


async def _next_or_ping(pending: asyncio.Queue[bytes | None]) -> bytes | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PING_SECONDS):
            return await pending.get()
    return b": ping\n\n"


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _cancel_and_wait(task: "asyncio.Future[Any]") -> None:
    if not task.done():
        task.cancel()
        await asyncio.wait([task])
