"""Blocking work on behalf of a request. It is stopped if the caller hangs up."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fumehood.tools.result import to_json
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.result import Finished

from .errors import ApiError, api_error_of

_T = TypeVar("_T")
# Proxies close a connection that stays silent for a minute.
_PING_SECONDS = 15.0
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]

Emit = Callable[[dict[str, Any]], None]
"""Sends an event, which has a `type`. Safe from any thread, and never waits."""


async def attended(request: Request, work: Awaitable[_T]) -> _T:
    """The outcome of `work`, which is cancelled if the connection ends. The body must have been read."""
    task, watcher = asyncio.ensure_future(work), asyncio.create_task(_hang_up(request.receive))
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watcher.cancel()
        await _end(task)
    if task.cancelled():
        raise ApiError(400, "cancelled", "The connection ended before the work did.")
    return task.result()


class EventStream(Response):
    """Server-sent events. A failure before the first is an ordinary reply, and a later one an `error` event.

    Starlette's own streams cancel through anyio, which repeats the cancellation until the task ends. That
    would spin for as long as a cell takes to stop.
    """

    media_type = "text/event-stream"

    def __init__(self, work: Callable[[Emit], Awaitable[None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = asyncio.get_running_loop()
        # No longer than the cell's output, which the policy caps.
        pending: asyncio.Queue[bytes | None] = asyncio.Queue()

        def emit(event: dict[str, Any]) -> None:
            loop.call_soon_threadsafe(pending.put_nowait, _framed(event))

        task = asyncio.ensure_future(self._work(emit))
        task.add_done_callback(lambda _: pending.put_nowait(None))
        watcher = asyncio.create_task(_hang_up(receive))
        watcher.add_done_callback(lambda _: task.cancel())
        has_begun = False
        try:
            while piece := await _next(pending):
                if not has_begun:
                    await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
                    has_begun = True
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        finally:
            watcher.cancel()
            await _end(task)
        error = ApiError(400, "cancelled", "The work was stopped.") if task.cancelled() else task.exception()
        if not has_begun:
            raise error or AssertionError("A stream has at least one event.")
        if not isinstance(error, FumehoodError | None):
            raise error
        last = _framed({"type": "error", **api_error_of(error).to_dict()}) if error else b""
        await send({"type": "http.response.body", "body": last})


def described(event: Any) -> dict[str, Any]:
    """An event of a cell or an agent, as JSON data."""
    if isinstance(event, Finished):
        return {"type": event.type, "result": event.result.to_dict()}
    return dataclasses.asdict(event)


def _framed(event: dict[str, Any]) -> bytes:
    return f"event: {event['type']}\ndata: {to_json(event)}\n\n".encode()


async def _next(pending: asyncio.Queue[bytes | None]) -> bytes | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PING_SECONDS):
            return await pending.get()
    return b": ping\n\n"


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _end(task: "asyncio.Future[Any]") -> None:
    if not task.done():
        task.cancel()
        await asyncio.wait([task])
