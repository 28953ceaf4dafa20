"""The routes of /openai/v1/files, which hold files until a container or a response takes them."""

from typing import Any, Literal

from fastapi import Request, Response
from pydantic import BaseModel, Field, ValidationError

from fumehood.projects.tables import PersonalFileRow

from ..errors import ApiError
from ..responses import download
from ..routes.common import CallerDep, ServicesDep
from .common import PagingDep, file_in, new_router
from .containers import upload_name

router = new_router("files")


class _Options(BaseModel):
    """The fields of an upload's form, besides the file."""

    purpose: Literal["assistants", "user_data", "vision"]
    lifetime: int | None = Field(None, alias="expires_after[seconds]", gt=0, lt=2**32)


@router.post("")
async def create_file(request: Request, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Store a file."""
    async with services.storage.receive_form(caller, request) as form:
        file = file_in(form)
        try:
            options = _Options.model_validate(dict(form))
        except ValidationError as error:
            problem = error.errors()[0]
            raise ApiError(400, "invalid", f"{problem['loc'][0]}: {problem['msg']}.") from None
        name = upload_name(file.filename or "")
        row = await services.limiter.call(
            caller, lambda: services.files.add(caller, name, file.file, options.purpose, options.lifetime)
        )
        await services.projects.measure()
    return _file_object(row)


@router.get("")
async def list_files(
    paging: PagingDep, caller: CallerDep, services: ServicesDep, purpose: str | None = None
) -> dict[str, Any]:
    """List the caller's files."""
    rows = await services.limiter.call(caller, lambda: services.files.of(caller))
    return paging.page([_file_object(row) for row in rows if purpose in (None, row.purpose)])


@router.get("/{id}")
async def get_file(id: str, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Describe a file."""
    return _file_object(await services.limiter.call(caller, lambda: services.files.find(caller, id)))


@router.get("/{id}/content")
async def download_file(id: str, caller: CallerDep, services: ServicesDep) -> Response:
    """Download a file."""
    return download(*await services.limiter.call(caller, lambda: services.files.download(caller, id)))


@router.delete("/{id}")
async def delete_file(id: str, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """Delete a file."""
    await services.limiter.call(caller, lambda: services.files.delete(caller, id))
    await services.projects.measure()
    return {"id": id, "object": "file", "deleted": True}


def _file_object(row: PersonalFileRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "object": "file",
        "bytes": row.content_size,
        "created_at": int(row.created.timestamp()),
        "expires_at": int(row.expires.timestamp()),
        "filename": row.name,
        "purpose": row.purpose,
        "status": "processed",
    }
