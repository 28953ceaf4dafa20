"""The kinds of reply: JSON, downloads and server-sent events."""

import asyncio
import dataclasses
import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fumehood.events import Checked, Event
from fumehood.tools.result import to_json
from fumehood_sandbox.result import Finished

from .errors import ApiError, to_reported_error
from .event_log import EventLog, LoggedEvent
from .translation import translation_of

_T = TypeVar("_T")
BINARY = "application/octet-stream"
_CHUNK_BYTES = 2**18
_PING_SECONDS = 15.0  # Proxies close a connection that stays silent for a minute.
_PING = ": ping\n\n"
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]

Emit = Callable[[dict[str, Any]], None]
"""Sends an event, which has a `type`. It is safe to call from any thread, and never waits."""


class Json(JSONResponse):
    """A JSON reply in ASCII, since a cell can print half a surrogate pair, which UTF-8 cannot hold."""

    def render(self, content: Any) -> bytes:
        return to_json(content).encode()


class StaticFile:
    """A file of the page, which a browser fetches again only once it has changed."""

    def __init__(self, content: bytes, media_type: str, headers: dict[str, str] | None = None) -> None:
        self._content, self._media_type = content, media_type
        tag = f'"{hashlib.sha256(content).hexdigest()[:20]}"'
        self._headers = {**(headers or {}), "Cache-Control": "no-cache", "ETag": tag}

    def response(self, request: Request) -> Response:
        """Return the file, or a 304 if the browser has it."""
        if self._headers["ETag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=self._headers)
        return Response(self._content, media_type=self._media_type, headers=self._headers)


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


async def respond(request: Request, work: Callable[[Emit | None], Awaitable[Any]], stream: bool) -> Response:
    """Reply with what `work` returns: as JSON, or as the `result` event of a stream to which it can emit."""
    if not stream:
        return Json(await cancel_on_disconnect(request, work(None)))
    log = EventLog()

    async def fill() -> None:
        try:
            log.end({"type": "result", "result": await work(log.add)})
        except asyncio.CancelledError:
            log.end(ApiError(400, "cancelled", "The work was stopped."))
            raise
        except Exception as error:
            log.end(to_reported_error(error))

    return EventStream(log, tied=fill)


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
    """Sends a log as server-sent events. If its work is refused before any event, that is an ordinary reply.

    Starlette's own streams cancel through anyio, which would spin for as long as a cell takes to stop.
    """

    media_type = "text/event-stream"

    def __init__(
        self, log: EventLog, position: int = 0, *, tied: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        """`tied` is work that ends with the connection. Without it, events have ids to resume by."""
        super().__init__()
        self._log, self._position, self._tied = log, position, tied
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.ensure_future(self._tied()) if self._tied else None
        try:
            await cancel_on_disconnect(Request(scope, receive), self._send_all(send))
        except ApiError:
            if not self._has_begun:
                raise
        finally:
            if work:
                await _cancel_and_wait(work)

    async def _send_all(self, send: Send) -> None:
        async def write(text: str) -> None:
            if not self._has_begun:
                await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
                self._has_begun = True
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        if self._position:  # The next event may be long in coming.
            await write(_PING)
        position = self._position
        while True:
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    if not await self._log.wait(position):
                        break
            except TimeoutError:
                await write(_PING)
                continue
            events, position = await self._log.read(position)
            await write("".join(map(self._format, events)))
        if (refusal := self._log.refusal) and not self._has_begun:
            raise refusal
        last = encode_event({"type": "error", **refusal.to_dict()}) if refusal else b""
        await send({"type": "http.response.body", "body": last})

    def _format(self, event: LoggedEvent) -> str:
        id, text = "" if self._tied else f"id: {event.id}\n", event.json
        if event.type == "error":
            error = json.loads(text)["error"]
            text = to_json({"type": "error", "error": error | translation_of(error["message"])})
        elif event.type == "retry":
            text = to_json((retry := json.loads(text)) | translation_of(retry["reason"]))
        return f"event: {event.type}\n{id}data: {text}\n\n"


def event_to_dict(event: Event | Checked) -> dict[str, Any]:
    """Return an event of a cell or an agent as JSON data."""
    if isinstance(event, Finished):
        return {"type": event.type, "result": event.result.to_dict()}
    return dataclasses.asdict(event)


def encode_event(event: dict[str, Any]) -> bytes:
    """Return an event in the wire format of server-sent events."""
    return f"event: {event['type']}\ndata: {to_json(event)}\n\n".encode()


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _cancel_and_wait(task: "asyncio.Future[Any]") -> None:
    if not task.done():
        task.cancel()
        await asyncio.wait([task])
