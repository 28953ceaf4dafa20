"""The control routes of snapshots, which E2B treats as templates that have an id and perhaps a name."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel

from fumehood.policy.caller import Caller
from fumehood.utils import aio
from fumehood.utils.stored_json import StoredJson, StoreError
from fumehood_sandbox.log import notice_once

from ..errors import ApiError
from ..responses import cancel_on_disconnect
from ..routes.common import CallerDep, ServicesDep
from ..sandboxes.manager import Sandboxes
from ..sandboxes.sleep import disk_errors
from ..sandboxes.store import Stored
from .common import SandboxesDep
from .pages import Page
from .sandboxes import FACTS_FILE
from .schemas import NewSnapshot

router = APIRouter()


class _Label(BaseModel):
    """The stored file with a snapshot's name."""

    name: str


@router.post("/sandboxes/{id}/snapshots", status_code=201)
async def create_snapshot(
    id: str,
    new: NewSnapshot,
    request: Request,
    caller: CallerDep,
    services: ServicesDep,
    sandboxes: SandboxesDep,
) -> dict[str, Any]:
    """Store a sandbox's variables and files, once its running cell has ended."""
    sandboxes.find(caller, id)
    stored = await cancel_on_disconnect(request, services.sandboxes.snapshot(caller, id))
    if name := new.name:
        with disk_errors(stored):
            await aio.call(lambda: _label_file(stored).write(_Label(name=name)))
    return _describe(stored, name)


@router.get("/snapshots")
async def list_snapshots(
    caller: CallerDep,
    services: ServicesDep,
    page: Annotated[Page, Depends()],
    source: Annotated[str | None, Query(alias="sandboxID")] = None,
    name: str | None = None,
) -> Response:
    """List the caller's snapshots."""
    names = await _names(services.sandboxes, caller)
    found = [
        each
        for each in names
        if source in (None, each.record.source) and name in (None, each.id, names[each])
    ]
    return page.of(found, lambda each: _describe(each, names[each]))


@router.delete("/templates/{reference}", status_code=204)
async def delete_snapshot(reference: str, caller: CallerDep, services: ServicesDep) -> None:
    """Delete the snapshot of this id, or all of this name."""
    if not (found := await find_snapshots(services.sandboxes, caller, reference)):
        raise ApiError(404, "not_found", f"You have no snapshot {reference!r:.60}.")
    for stored in found:
        await services.sandboxes.delete(caller, stored.id, "snapshot")


async def find_snapshots(sandboxes: Sandboxes, caller: Caller, reference: str) -> list[Stored]:
    """Return the caller's snapshots that have this id or name, oldest first."""
    return [each for each, name in (await _names(sandboxes, caller)).items() if reference in (each.id, name)]


async def _names(sandboxes: Sandboxes, caller: Caller) -> dict[Stored, str | None]:
    snapshots = sandboxes.of(caller, "snapshot")
    return await aio.call(lambda: {each: _name_of(each) for each in snapshots})


def _name_of(stored: Stored) -> str | None:
    try:
        label = _label_file(stored).read()
    except StoreError as error:
        notice_once(str(error))
        return None
    return label.name if label else None


def _label_file(stored: Stored) -> StoredJson[_Label]:
    return StoredJson(stored.folder / FACTS_FILE, _Label, version=1, remedy="Use the snapshot by its id.")


def _describe(stored: Stored, name: str | None) -> dict[str, Any]:
    return {"snapshotID": stored.id, "names": [name] if name else []}
