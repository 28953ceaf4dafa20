"""The sandbox routes that run code and manage contexts."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from fumehood.session.contexts import Context, Contexts
from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.guest.layout import WORK, WORK_ALIAS
from fumehood_sandbox.result import Finished

from ..auth.middleware import STREAM_END_KEY
from ..errors import ApiError, to_reported_error
from ..responses import cancel_on_disconnect
from .common import SandboxDep
from .execution import KEEP_ALIVE, Execution, failure_line

_KEEP_ALIVE_SECONDS = 5.0
_HEADERS = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]
_Emit = Callable[[bytes], None]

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

    def run(session: Session, emit: _Emit) -> tuple[str, bytes]:
        execution = Execution()
        with contextlib.closing(session.stream(cell, context)) as events:
            while not isinstance(event := next(events), Finished):
                if line := execution.line(event):
                    emit(line)
        return event.result.status, execution.last_lines(event)

    async def work(emit: _Emit) -> bytes:
        access.services.storage.check(access.caller)
        async with access.using(context.cancel) as session:
            if id:
                _require(Contexts(session), id)
            status, last_lines = await aio.call(lambda: run(session, emit), context.cancel.set)
        if status == "cancelled":
            access.check_running()
        return last_lines

    return _LineStream(work)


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
    folder = context.folder
    if f"{folder}/".startswith(f"{WORK}/"):
        folder = WORK_ALIAS + folder.removeprefix(WORK)
    return {"id": context.id, "language": context.language, "cwd": folder}


class _LineStream(Response):
    """Sends the lines that `work` emits from any thread, and then those that it returns.

    A refusal before the first line is an ordinary reply. The cell's limits bound what a slow reader leaves.
    """

    def __init__(self, work: Callable[[_Emit], Awaitable[bytes]]) -> None:
        super().__init__()
        self._work = work
        self._unsent: list[bytes] = []
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[STREAM_END_KEY] = failure_line
        try:
            last_lines = await cancel_on_disconnect(Request(scope, receive), self._run(send))
        except Exception as failure:
            if not self._has_begun:
                raise
            if (error := to_reported_error(failure)).status == 502:
                return  # Only a broken connection makes the SDK report that the sandbox has ended.
            last_lines = failure_line(error)
        self._unsent.append(last_lines)
        await self._flush(send, is_last=True)

    async def _run(self, send: Send) -> bytes:
        loop, has_lines = asyncio.get_running_loop(), asyncio.Event()

        def emit(line: bytes) -> None:
            self._unsent.append(line)
            loop.call_soon_threadsafe(has_lines.set)

        async def relay() -> None:
            while True:
                try:
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        await has_lines.wait()
                except TimeoutError:
                    self._unsent.append(KEEP_ALIVE)
                has_lines.clear()
                await self._flush(send)

        relaying = asyncio.create_task(relay())
        try:
            return await self._work(emit)
        finally:
            relaying.cancel()

    async def _flush(self, send: Send, *, is_last: bool = False) -> None:
        if not self._has_begun:
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            self._has_begun = True
        lines = self._unsent.copy()
        await send({"type": "http.response.body", "body": b"".join(lines), "more_body": not is_last})
        del self._unsent[: len(lines)]  # Only now, since a send that waits for the reader may be cancelled.
