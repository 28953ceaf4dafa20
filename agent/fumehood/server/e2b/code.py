"""The sandbox routes that run code and manage contexts."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from fumehood.session.contexts import Context, Contexts
from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.result import Finished

from ..auth.middleware import STREAM_END_KEY
from ..errors import ApiError, to_reported_error
from ..responses import cancel_on_disconnect
from .common import SandboxDep
from .execution import KEEP_ALIVE, Execution, failure_line
from .home import shown_path

# Text is gathered for this long, as in Jupyter, so a quick cell's output is one piece and one write.
_GATHER_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 5.0
_HEADERS = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]

router = APIRouter()


class ExecuteRequest(BaseModel):
    """A cell, with its language or its context."""

    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


class ContextRequest(BaseModel):
    """The language and the folder of a new context."""

    language: str | None = None
    cwd: str | None = None


@router.post("/execute")
async def execute(body: ExecuteRequest, access: SandboxDep) -> Response:
    """Run a cell, and reply with a line of JSON for each output. Closing the connection stops it."""
    if body.context_id and body.language:
        raise ApiError(400, "invalid", "Give a context or a language, but not both.")
    language, id = body.language or "python", body.context_id or None
    cell = CellRequest(body.code, language=language, env=body.env_vars, context=id, full_results=True)
    context = CallContext("api")  # With no approver, since the protocol cannot ask.
    execution = Execution()

    def run(session: Session) -> Finished:
        with contextlib.closing(session.stream(cell, context)) as events:
            while not isinstance(event := next(events), Finished):
                execution.add(event)
        return event

    async def work() -> None:
        access.services.storage.check(access.caller)
        async with access.using(context.cancel) as session:
            if id:
                _require(Contexts(session), id)
            finished = await aio.call(lambda: run(session), context.cancel.set)
        if finished.result.status == "cancelled":
            access.check_running()
        execution.add(finished)

    return _LineStream(work, execution)


@router.post("/contexts")
async def create_context(access: SandboxDep, body: ContextRequest | None = None) -> dict[str, str]:
    """Add a context, which has variables and a folder of its own."""
    body = body or ContextRequest()
    async with access.using() as session:
        return _describe(Contexts(session).create(body.language or "python", body.cwd or None))


@router.get("/contexts")
async def list_contexts(access: SandboxDep) -> list[dict[str, str]]:
    """List the default context of each language, and then those that were added."""
    async with access.using(changes=False) as session:
        return list(map(_describe, Contexts(session).list()))


@router.post("/contexts/{id}/restart", status_code=204)
async def restart_context(id: str, access: SandboxDep) -> None:
    """Stop a context's cells, and discard its variables."""
    async with access.using() as session:
        _require(contexts := Contexts(session), id)
        await aio.call(lambda: contexts.restart(id))


@router.delete("/contexts/{id}", status_code=204)
async def remove_context(id: str, access: SandboxDep) -> None:
    """Stop a context's cells, and delete it."""
    async with access.using() as session:
        _require(contexts := Contexts(session), id)
        await aio.call(lambda: contexts.remove(id))


def _require(contexts: Contexts, id: str) -> None:
    if not contexts.find(id):
        raise ApiError(404, "not_found", f"The sandbox has no context {id!r:.60}. List its contexts.")


def _describe(context: Context) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": shown_path(context.folder)}


class _LineStream(Response):
    """Sends an execution's lines while `work` adds to it. A refusal before the first is an ordinary reply."""

    def __init__(self, work: Callable[[], Awaitable[None]], execution: Execution) -> None:
        super().__init__()
        self._work, self._execution = work, execution
        self._unsent = b""
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[STREAM_END_KEY] = failure_line
        relaying, last_line = asyncio.create_task(self._relay(send)), b""
        try:
            await cancel_on_disconnect(Request(scope, receive), self._work())
        except Exception as failure:
            if not self._has_begun:
                raise
            if (error := to_reported_error(failure)).status == 502:
                return  # Only a broken connection makes the SDK report that the sandbox has ended.
            last_line = failure_line(error)
        finally:
            relaying.cancel()
        await self._write(send, self._unsent + self._execution.take() + last_line, is_last=True)

    async def _relay(self, send: Send) -> None:
        last_write = time.monotonic()
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            # They are kept until they are written, since a wait for a slow reader may be cancelled.
            self._unsent = self._execution.take()
            if self._unsent or time.monotonic() > last_write + _KEEP_ALIVE_SECONDS:
                await self._write(send, self._unsent or KEEP_ALIVE)
                self._unsent, last_write = b"", time.monotonic()

    async def _write(self, send: Send, lines: bytes, *, is_last: bool = False) -> None:
        if not self._has_begun:
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            self._has_begun = True
        await send({"type": "http.response.body", "body": lines, "more_body": not is_last})
