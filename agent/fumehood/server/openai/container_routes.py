"""The routes of /openai/v1/containers, which open sandboxes and move their files."""

from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import Field, ValidationError

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.utils import aio
from fumehood_sandbox.units import format_size

from ..errors import ApiError, unsupported
from ..quotas import is_form
from ..responses import cancel_on_disconnect, download
from ..routes.common import Body, CallerDep, ServicesDep
from .common import PagingDep, file_in, new_router
from .containers import Container, ContainerFile

router = new_router("containers")
_MAX_FILE_IDS = 1000
_MAX_JSON_BYTES = 4096


class ContainerOptions(Body):
    """What a caller may ask of a new container, here or in a response's tool."""

    file_ids: Annotated[list[str], Field(max_length=_MAX_FILE_IDS)] | None = None
    memory_limit: Literal["1g", "4g", "16g", "64g"] | None = None
    network_policy: dict[str, Any] | None = None
    skills: list[Any] | None = None

    def check(self, policy: Policy, caller: Caller) -> None:
        """Raise a 400 if the caller asks for more than a sandbox gives."""
        if self.network_policy and self.network_policy.get("type") != "disabled":
            raise unsupported("network access", "A container is always offline. Leave network_policy out.")
        if self.skills:
            raise unsupported("skills", "Upload their files to the container instead.")
        policy = policy.for_role(caller.role)
        if self.memory_limit and int(self.memory_limit[:-1]) * 2**30 > policy.limits.memory:
            limit = f"{format_size(policy.limits.memory)} ({policy.key_of('limits', 'memory')})"
            advice = "Leave memory_limit out, or ask the operator for more."
            raise ApiError(400, "invalid", f"A container has at most {limit}. {advice}")


class _Expiry(Body):
    """When an unused container ends."""

    anchor: Literal["last_active_at"]
    minutes: Annotated[int, Field(gt=0, lt=2**31)]


class _NewContainer(ContainerOptions):
    """The body that creates a container."""

    name: Annotated[str, Field(max_length=256)]
    expires_after: _Expiry | None = None


class _Copy(Body):
    """The body that copies a stored file into a container."""

    file_id: str


@router.post("")
async def create_container(
    new: _NewContainer, request: Request, caller: CallerDep, services: ServicesDep
) -> dict[str, Any]:
    """Open a container, with copies of the files that it names."""
    new.check(services.policy, caller)
    containers, minutes = services.containers, new.expires_after.minutes if new.expires_after else None

    async def create() -> Container:
        container = await containers.create(caller, new.name, idle_minutes=minutes)
        try:
            for file_id in new.file_ids or ():
                await containers.copy_in(caller, container, file_id)
        except BaseException:
            await containers.delete(caller, container.id)
            raise
        return container

    return _container_object(await cancel_on_disconnect(request, create()))


@router.get("")
async def list_containers(
    paging: PagingDep, caller: CallerDep, services: ServicesDep, name: str | None = None
) -> dict[str, Any]:
    """List the caller's containers. This wakes none."""
    found = services.containers.of(caller)
    return paging.page([_container_object(each) for each in found if name in (None, each.record.name)])


@router.get("/{id}")
async def get_container(id: str, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Describe a container."""
    return _container_object(services.containers.find(caller, id))


@router.delete("/{id}")
async def delete_container(id: str, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Delete a container with its files."""
    await services.containers.delete(caller, id)
    return {"id": id, "object": "container.deleted", "deleted": True}


@router.post("/{id}/files")
async def create_file(id: str, request: Request, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Add the file in a form, or a copy of the stored file that a JSON body names."""
    containers = services.containers
    container = containers.find(caller, id)
    if not is_form(request):
        return _file_object(container, await containers.copy_in(caller, container, await _file_id(request)))
    async with services.storage.receive_form(caller, request) as form:
        sent = file_in(form)
        file = await containers.add_file(caller, container, sent.filename or "", sent.file)
    return _file_object(container, file)


@router.get("/{id}/files")
async def list_files(id: str, paging: PagingDep, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """List the files of a container's working folder."""
    container = services.containers.find(caller, id)
    files = await services.containers.list_files(caller, container)
    return paging.page([_file_object(container, file) for file in files])


@router.get("/{id}/files/{file_id}")
async def get_file(id: str, file_id: str, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Describe a container's file."""
    container = services.containers.find(caller, id)
    return _file_object(container, await services.containers.find_file(caller, container, file_id))


@router.get("/{id}/files/{file_id}/content")
async def download_file(id: str, file_id: str, caller: CallerDep, services: ServicesDep) -> Response:
    """Download a container's file."""
    container = services.containers.find(caller, id)
    name = (await services.containers.find_file(caller, container, file_id)).name
    async with services.containers.using(caller, container, changes=False) as session:
        return download(await aio.call(lambda: session.runner.open_output(name)), name)


@router.delete("/{id}/files/{file_id}")
async def delete_file(id: str, file_id: str, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Delete a container's file."""
    await services.containers.remove_file(caller, services.containers.find(caller, id), file_id)
    return {"id": file_id, "object": "container.file.deleted", "deleted": True}


async def _file_id(request: Request) -> str:
    # This route takes uploads, so the middleware has not limited its body.
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_JSON_BYTES:
            break
    try:
        return _Copy.model_validate_json(body).file_id
    except ValidationError:
        raise ApiError(400, "invalid", "Send a form with `file`, or JSON with `file_id`.") from None


def _container_object(container: Container) -> dict[str, Any]:
    record = container.record
    return {
        "id": container.id,
        "object": "container",
        "name": record.name,
        "status": "running",
        "created_at": record.created,
        "last_active_at": int(container.stored.last_used),
        "expires_after": record.idle_minutes and {"anchor": "last_active_at", "minutes": record.idle_minutes},
        "network_policy": {"type": "disabled"},
    }


def _file_object(container: Container, file: ContainerFile) -> dict[str, Any]:
    return {
        "id": file.id,
        "object": "container.file",
        "container_id": container.id,
        "created_at": file.created,
        "bytes": file.size,
        "path": file.path,
        "source": "user" if file.is_upload else "assistant",
    }
