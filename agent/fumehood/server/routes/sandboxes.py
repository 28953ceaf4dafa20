"""/v1/sandboxes"""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from fumehood.events import Event
from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.result import File, Result

from ..auth.identity import Calling
from ..errors import ApiError
from ..leases import Lease
from ..replies import Json, download
from ..services import Serving
from ..work import Emit, EventStream, attended, described
from .schemas import DOWNLOADED, STREAMED, UPLOADED, Body

router = APIRouter(prefix="/sandboxes", tags=["sandboxes"])


@dataclass
class SandboxSummary:
    id: str
    created: str
    backend: str
    partial_limits: dict[str, str]
    description: str
    """The files, libraries, limits and tools, as text for a model's prompt."""


@dataclass
class SandboxList:
    sandboxes: list[SandboxSummary]


@dataclass
class Files:
    inputs: list[File]
    outputs: list[File]


@dataclass(frozen=True, kw_only=True)
class CellResult(Result):
    ok: bool = True


class Run(Body):
    code: str
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Seconds. It can only lower the policy's."""
    checkpoint: bool = True
    """False gives the cell the memory that its checkpoint would hold."""
    stream: bool = False
    """Reply with server-sent events, of which the last is the `result`."""


@router.post("", status_code=201)
async def create_sandbox(request: Request, caller: Calling, services: Serving) -> SandboxSummary:
    """Open a sandbox. It lasts until it is deleted, or has been idle for the server's `idle_timeout`."""
    return _summary(await attended(request, services.sandboxes.open(caller)))


@router.get("")
async def list_sandboxes(caller: Calling, services: Serving) -> SandboxList:
    return SandboxList(list(map(_summary, services.sandboxes.of(caller))))


@router.get("/{id}")
async def get_sandbox(id: str, caller: Calling, services: Serving) -> SandboxSummary:
    return _summary(services.sandboxes.find(caller, id))


@router.delete("/{id}", status_code=204)
async def delete_sandbox(id: str, caller: Calling, services: Serving) -> None:
    """Stop any cell, and destroy the sandbox with its files."""
    await services.leases.close(services.sandboxes.find(caller, id))


@router.post("/{id}/run", response_model=CellResult, responses=STREAMED)
async def run_code(id: str, run: Run, request: Request, caller: Calling, services: Serving) -> Response:
    """Run a cell. A failure of the code is a result, with status 200. Closing the connection stops it."""

    async def work(emit: Emit | None) -> Any:
        cell = CellRequest(run.code, run.timeout, run.checkpoint)
        context = CallContext("api", services.approvals.approver(caller, emit))
        await services.storage.check(caller)
        with services.sandboxes.using(caller, id) as lease:
            session = lease.held
            lease.stops.add(context.cancel)
            try:
                return await aio.call(
                    lambda: (
                        _relay(session.stream(cell, context), emit) if emit else session.run(cell, context)
                    ),
                    context.cancel.set,
                )
            finally:
                lease.stops.remove(context.cancel)

    return EventStream(work) if run.stream else Json((await attended(request, work(None))).to_dict())


@router.post("/{id}/interrupt", status_code=204)
async def interrupt_sandbox(id: str, caller: Calling, services: Serving) -> None:
    """Stop the running cell, and those that wait for it. Their results have the status `cancelled`."""
    lease = services.sandboxes.find(caller, id)
    for cancel in list(lease.stops):
        cancel.set()
    lease.held.interrupt()


@router.get("/{id}/files")
async def list_files(id: str, caller: Calling, services: Serving) -> Files:
    with services.sandboxes.find(caller, id).used() as session:
        return Files(session.runner.inputs, session.runner.outputs)


@router.put("/{id}/files/{name:path}", status_code=201, openapi_extra=UPLOADED)
async def upload_file(id: str, name: str, request: Request, caller: Calling, services: Serving) -> File:
    """Attach the body as a read-only input."""
    with services.sandboxes.using(caller, id) as lease:
        async with services.storage.received(caller, request) as content:
            return (await aio.call(lambda: lease.held.runner.upload(content, name)))[0]


@router.get("/{id}/files/{name:path}", response_class=Response, responses=DOWNLOADED)
async def download_file(id: str, name: str, caller: Calling, services: Serving) -> Response:
    with services.sandboxes.using(caller, id) as lease:
        runner = lease.held.runner
        if name not in {file.name for file in (*runner.inputs, *runner.outputs)}:
            raise ApiError(404, "not_found", f"The sandbox has no file {name!r:.200}. List its files.")
        return download(await aio.call(lambda: runner.open_output(name)), name)


def _relay(events: Generator[Event, None, None], emit: Emit) -> None:
    emit({"type": "accepted"})
    with contextlib.closing(events):
        for event in events:
            emit(described(event))


def _summary(lease: Lease[Session]) -> SandboxSummary:
    runner = lease.held.runner
    return SandboxSummary(
        lease.id, lease.created, runner.backend, dict(runner.partial), lease.held.describe()
    )
