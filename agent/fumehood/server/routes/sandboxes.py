"""The routes of /v1/sandboxes and /v1/snapshots, which open and copy sandboxes, run cells and move files."""

import contextlib
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from fumehood.policy.caller import Caller
from fumehood.session.session import CellRequest, Session
from fumehood.session.uploads import upload
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.result import File, Finished, Result
from fumehood_sandbox.runtime.environment import checked_env

from ..errors import ApiError
from ..responses import Emit, cancel_on_disconnect, download, event_to_dict, respond
from ..sandboxes.manager import Sandboxes
from ..sandboxes.store import Stored
from .common import DOWNLOADED, STREAMED, UPLOADED, Body, CallerDep, Files, ServicesDep

router = APIRouter(prefix="/v1/sandboxes", tags=["sandboxes"])
snapshots_router = APIRouter(prefix="/v1/snapshots", tags=["snapshots"])


@dataclass
class SandboxSummary:
    """A sandbox, awake or asleep."""

    id: str
    created: str
    backend: str
    partial_limits: dict[str, str]
    description: str
    """The files, libraries, limits and tools, as text for a model's prompt."""
    asleep: bool
    """Whether it is stored with nothing running. The next request that needs it wakes it."""
    save_error: str | None
    """Why its latest work could not be saved, or null."""


@dataclass
class SandboxList:
    """The caller's sandboxes."""

    sandboxes: list[SandboxSummary]


@dataclass
class SnapshotSummary:
    """A sandbox's variables and files, as they were at one moment."""

    id: str
    created: str
    sandbox: str
    """The id of the sandbox of which it was taken. The snapshot outlasts that sandbox."""
    size: int
    skipped: list[str]
    """The names of the variables that could not be kept."""


@dataclass
class SnapshotList:
    """The caller's snapshots."""

    snapshots: list[SnapshotSummary]


class OpenRequest(Body):
    """What a new sandbox starts with."""

    snapshot: str | None = None
    """The id of one of your snapshots. Without it, the sandbox is empty."""
    variables: bool = True
    """Set it to false to get only the snapshot's files, which works with any libraries."""
    env: dict[str, str] | None = None
    """Environment variables for every cell. They replace the snapshot's of the same name."""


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
    language: str = "python"
    """`python`, `bash`, `r` or `javascript`. Each has its own variables, and all share the files."""
    env: dict[str, str] | None = None
    """Environment variables for this cell only."""


@router.post("", status_code=201)
async def create_sandbox(
    request: Request, caller: CallerDep, services: ServicesDep, start: OpenRequest | None = None
) -> SandboxSummary:
    """Open a sandbox. It sleeps while it is idle, and lasts until it is deleted or its retention ends."""
    start = start or OpenRequest()
    env = checked_env(start.env, services.policy.for_role(caller.role))
    opening = services.sandboxes.open(caller, start.snapshot, with_variables=start.variables, env=env)
    return _summary(services.sandboxes, caller, await cancel_on_disconnect(request, opening))


@router.get("")
async def list_sandboxes(caller: CallerDep, services: ServicesDep) -> SandboxList:
    """List your sandboxes, oldest first. This wakes none."""
    return SandboxList([_summary(services.sandboxes, caller, each) for each in services.sandboxes.of(caller)])


@router.get("/{id}")
async def get_sandbox(id: str, caller: CallerDep, services: ServicesDep) -> SandboxSummary:
    """Describe a sandbox. This does not wake it."""
    return _summary(services.sandboxes, caller, services.sandboxes.find(caller, id))


@router.delete("/{id}", status_code=204)
async def delete_sandbox(id: str, caller: CallerDep, services: ServicesDep) -> None:
    """Stop any cell, and destroy the sandbox with its files. Its snapshots and forks stay."""
    await services.sandboxes.delete(caller, id)


@router.post("/{id}/fork", status_code=201)
async def fork_sandbox(id: str, request: Request, caller: CallerDep, services: ServicesDep) -> SandboxSummary:
    """Open an independent sandbox with the same variables and files. It waits for a running cell."""
    fork = await cancel_on_disconnect(request, services.sandboxes.fork(caller, id))
    return _summary(services.sandboxes, caller, fork)


@router.post("/{id}/snapshots", status_code=201)
async def create_snapshot(
    id: str, request: Request, caller: CallerDep, services: ServicesDep
) -> SnapshotSummary:
    """Store the sandbox's variables and files on the server. It waits for a running cell."""
    return _snapshot_summary(await cancel_on_disconnect(request, services.sandboxes.snapshot(caller, id)))


@snapshots_router.get("")
async def list_snapshots(caller: CallerDep, services: ServicesDep) -> SnapshotList:
    """List your snapshots, oldest first."""
    sandboxes = services.sandboxes
    found = sandboxes.of(caller, "snapshot")
    return SnapshotList(
        [_snapshot_summary(each, is_usable=sandboxes.may_use(caller, each)) for each in found]
    )


@snapshots_router.get("/{id}")
async def get_snapshot(id: str, caller: CallerDep, services: ServicesDep) -> SnapshotSummary:
    """Describe a snapshot."""
    return _snapshot_summary(services.sandboxes.find(caller, id, "snapshot"))


@snapshots_router.delete("/{id}", status_code=204)
async def delete_snapshot(id: str, caller: CallerDep, services: ServicesDep) -> None:
    """Delete a snapshot. The sandboxes that were opened from it stay."""
    await services.sandboxes.delete(caller, id, "snapshot")


@router.post("/{id}/run", response_model=CellResult, responses=STREAMED)
async def run_code(
    id: str, run: RunRequest, request: Request, caller: CallerDep, services: ServicesDep
) -> Response:
    """Run a cell. A failure of the code is a result, with status 200. Closing the connection stops it."""
    cell = CellRequest(run.code, run.timeout, run.checkpoint, language=run.language, env=run.env)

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
        async with services.sandboxes.using(caller, id, context.cancel) as session:
            return (await aio.call(lambda: execute(session, context, emit), context.cancel.set)).to_dict()

    return await respond(request, work, run.stream)


@router.post("/{id}/interrupt", status_code=204)
async def interrupt_sandbox(id: str, caller: CallerDep, services: ServicesDep) -> None:
    """Stop the running cell, and those that wait for it. Their results have the status `cancelled`."""
    services.sandboxes.interrupt(caller, id)


@router.get("/{id}/files")
async def list_files(id: str, caller: CallerDep, services: ServicesDep) -> Files:
    """List the sandbox's inputs and outputs."""
    async with services.sandboxes.using(caller, id, changes=False) as session:
        return Files(session.runner.inputs, session.runner.outputs)


@router.put("/{id}/files/{name:path}", status_code=201, openapi_extra=UPLOADED)
async def upload_file(
    id: str, name: str, request: Request, caller: CallerDep, services: ServicesDep, writable: bool = False
) -> File:
    """Attach the body as a read-only input. With `writable`, code can change it, and it replaces any file."""
    async with (
        services.sandboxes.using(caller, id) as session,
        services.storage.receive(caller, request) as content,
    ):
        return (await aio.call(lambda: upload(session, content, name, writable=writable)))[0]


@router.get("/{id}/files/{name:path}", response_class=Response, responses=DOWNLOADED)
async def download_file(id: str, name: str, caller: CallerDep, services: ServicesDep) -> Response:
    """Download an input or an output."""
    async with services.sandboxes.using(caller, id, changes=False) as session:
        runner = session.runner
        if name not in {file.name for file in (*runner.inputs, *runner.outputs)}:
            raise ApiError(404, "not_found", f"The sandbox has no file {name!r:.200}. List its files.")
        return download(await aio.call(lambda: runner.open_output(name)), name)


def _summary(sandboxes: Sandboxes, caller: Caller, stored: Stored) -> SandboxSummary:
    record, awake = stored.record, sandboxes.awake(stored)
    description = ""
    if sandboxes.may_use(caller, stored):
        description = awake.session.describe() if awake else record.description
    return SandboxSummary(
        stored.id,
        record.created,
        record.backend,
        record.partial_limits,
        description,
        not awake,
        record.problem,
    )


def _snapshot_summary(stored: Stored, *, is_usable: bool = True) -> SnapshotSummary:
    record = stored.record
    skipped = record.skipped if is_usable else []
    return SnapshotSummary(stored.id, record.created, record.source or "", stored.size, skipped)
