"""The routes of /v1/sandboxes, which open sandboxes, run cells and move files."""

import contextlib
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.result import File, Finished, Result

from ..errors import ApiError
from ..leases import Lease
from ..responses import Emit, cancel_on_disconnect, download, event_to_dict, respond
from .common import DOWNLOADED, STREAMED, UPLOADED, Body, CallerDep, Files, ServicesDep

router = APIRouter(prefix="/v1/sandboxes", tags=["sandboxes"])


@dataclass
class SandboxSummary:
    """An open sandbox."""

    id: str
    created: str
    backend: str
    partial_limits: dict[str, str]
    description: str
    """The files, libraries, limits and tools, as text for a model's prompt."""


@dataclass
class SandboxList:
    """The caller's open sandboxes."""

    sandboxes: list[SandboxSummary]


@dataclass(frozen=True, kw_only=True)
class CellResult(Result):
    """The result of a cell."""

    ok: bool = True


class RunRequest(Body):
    """A cell to run."""

    code: str
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The time limit in seconds. It can only lower the policy's."""
    checkpoint: bool = True
    """Set it to false to skip the checkpoint, which gives the cell that memory."""
    stream: bool = False
    """Reply with server-sent events, of which the last is the `result`."""


@router.post("", status_code=201)
async def create_sandbox(request: Request, caller: CallerDep, services: ServicesDep) -> SandboxSummary:
    """Open a sandbox. It lasts until it is deleted, or has been idle for the server's `idle_timeout`."""
    return _summary(await cancel_on_disconnect(request, services.sandboxes.open(caller)))


@router.get("")
async def list_sandboxes(caller: CallerDep, services: ServicesDep) -> SandboxList:
    """List your open sandboxes."""
    return SandboxList(list(map(_summary, services.sandboxes.of(caller))))


@router.get("/{id}")
async def get_sandbox(id: str, caller: CallerDep, services: ServicesDep) -> SandboxSummary:
    """Describe a sandbox."""
    return _summary(services.sandboxes.find(caller, id))


@router.delete("/{id}", status_code=204)
async def delete_sandbox(id: str, caller: CallerDep, services: ServicesDep) -> None:
    """Stop any cell, and destroy the sandbox with its files."""
    await services.leases.close(services.sandboxes.find(caller, id))


@router.post("/{id}/run", response_model=CellResult, responses=STREAMED)
async def run_code(
    id: str, run: RunRequest, request: Request, caller: CallerDep, services: ServicesDep
) -> Response:
    """Run a cell. A failure of the code is a result, with status 200. Closing the connection stops it."""
    cell = CellRequest(run.code, run.timeout, run.checkpoint)

    def execute(session: Session, context: CallContext, emit: Emit | None) -> Result:
        if not emit:
            return session.run(cell, context)
        with contextlib.closing(session.stream(cell, context)) as events:
            emit({"type": "accepted"})
            while not isinstance(event := next(events), Finished):
                emit(event_to_dict(event))
        return event.result

    async def work(emit: Emit | None) -> dict[str, Any]:
        context = CallContext("api", services.approvals.approver(caller, emit))
        services.storage.check(caller)
        with services.sandboxes.using(caller, id, context.cancel) as session:
            return (await aio.call(lambda: execute(session, context, emit), context.cancel.set)).to_dict()

    return await respond(request, work, run.stream)


@router.post("/{id}/interrupt", status_code=204)
async def interrupt_sandbox(id: str, caller: CallerDep, services: ServicesDep) -> None:
    """Stop the running cell, and those that wait for it. Their results have the status `cancelled`."""
    lease = services.sandboxes.find(caller, id)
    for cancel in list(lease.cancellations):
        cancel.set()
    lease.held.interrupt()


@router.get("/{id}/files")
async def list_files(id: str, caller: CallerDep, services: ServicesDep) -> Files:
    """List the sandbox's inputs and outputs."""
    with services.sandboxes.find(caller, id).used() as session:
        return Files(session.runner.inputs, session.runner.outputs)


@router.put("/{id}/files/{name:path}", status_code=201, openapi_extra=UPLOADED)
async def upload_file(id: str, name: str, request: Request, caller: CallerDep, services: ServicesDep) -> File:
    """Attach the body as a read-only input."""
    with services.sandboxes.using(caller, id) as session:
        async with services.storage.receive(caller, request) as content:
            return (await aio.call(lambda: session.runner.upload(content, name)))[0]


@router.get("/{id}/files/{name:path}", response_class=Response, responses=DOWNLOADED)
async def download_file(id: str, name: str, caller: CallerDep, services: ServicesDep) -> Response:
    """Download an input or an output."""
    with services.sandboxes.using(caller, id) as session:
        runner = session.runner
        if name not in {file.name for file in (*runner.inputs, *runner.outputs)}:
            raise ApiError(404, "not_found", f"The sandbox has no file {name!r:.200}. List its files.")
        return download(await aio.call(lambda: runner.open_output(name)), name)


def _summary(lease: Lease[Session]) -> SandboxSummary:
    runner, description = lease.held.runner, lease.held.describe()
    return SandboxSummary(lease.id, lease.created, runner.backend, dict(runner.partial), description)
