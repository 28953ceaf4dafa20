"""The routes of a project's files, of resumable uploads, and of its datasets and databases."""

import contextlib
import functools
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Header, Query, Request, Response
from pydantic import Field

from fumehood.projects import sources
from fumehood.projects.library import Columns, Library, LibraryFile
from fumehood.projects.project import Project
from fumehood.projects.sources import DatabaseTable, Sources
from fumehood.projects.uploads import OffsetError, Upload, Uploads, check_fit
from fumehood.tools.context import CallContext
from fumehood.utils import aio

from ..columns import read_columns
from ..errors import ApiError
from ..responses import download
from .common import DOWNLOADED, UPLOADED, Body, CallerDep, ProjectsDep, ServicesDep

router = APIRouter(prefix="/v1/projects/{project}", tags=["library"])
_Version = Annotated[int | None, Query(ge=1)]


@dataclass
class FileVersion:
    """One version of a file of the library."""

    name: str
    version: int
    size: int
    sha256: str
    author: str
    created: datetime
    columns: Columns | None
    """The type of each column, by its table's title. Null until a sandbox has read the file."""


@dataclass
class FileList:
    """The latest version of each file."""

    files: list[FileVersion]


@dataclass
class VersionList:
    """The versions of one file, the newest first."""

    versions: list[FileVersion]


class NewUpload(Body):
    """A file that is to come in pieces."""

    name: str
    size: Annotated[int, Field(ge=0)]
    fingerprint: Annotated[str, Field(min_length=1, max_length=200)]
    """Any text that changes when the file does, such as its hash or the time of its last change."""


@dataclass
class UploadState:
    """How far an upload has got."""

    id: str
    name: str
    size: int
    offset: int
    """How many bytes have arrived. The next piece begins here."""
    file: FileVersion | None
    """The file in the library, once the upload has ended."""


@dataclass
class UploadList:
    """The caller's unfinished uploads."""

    uploads: list[UploadState]


class SourceChoice(Body):
    """The sources that a project should have. A list that is left out stays as it is."""

    datasets: list[str] | None = None
    databases: list[str] | None = None


@dataclass
class DatabaseTables:
    """The tables and views of a database that the caller's role may read."""

    name: str
    tables: list[DatabaseTable]


def _version(file: LibraryFile) -> FileVersion:
    """Return a file as a remote caller sees it: without its path on the host."""
    return FileVersion(
        file.name, file.version, file.size, file.sha256, file.author, file.created, file.columns
    )


def _state(upload: Upload) -> UploadState:
    file = _version(upload.file) if upload.file else None
    return UploadState(upload.id, upload.name, upload.size, upload.offset, file)


@router.get("/files")
async def list_library_files(project: str, caller: CallerDep, projects: ProjectsDep) -> FileList:
    """List the latest version of each file that your role may read, by name."""
    files = await projects.read(caller, project, lambda opened: Library(opened).files())
    return FileList(list(map(_version, files)))


@router.get("/versions/{name:path}")
async def list_file_versions(
    project: str, name: str, caller: CallerDep, projects: ProjectsDep
) -> VersionList:
    """List a file's versions, the newest first."""
    versions = await projects.read(caller, project, lambda opened: Library(opened).versions(name))
    return VersionList(list(map(_version, versions)))


@router.put("/files/{name:path}", status_code=201, openapi_extra=UPLOADED)
async def upload_library_file(
    project: str,
    name: str,
    request: Request,
    later: BackgroundTasks,
    caller: CallerDep,
    services: ServicesDep,
) -> FileVersion:
    """Store the body as the file's next version, unless the latest has the same content."""
    projects = services.projects
    opened = await projects.open(caller, project, "editor")
    # The name is checked first, so that a refusal does not wait for the whole body.
    await projects.call(caller, lambda _: Library(opened).check([(name, 0, None)]))
    await projects.measure()
    async with services.storage.receive(caller, request) as received:
        file = await aio.call(lambda: Uploads(opened).adopt(name, received.file))
        await projects.measure()
    later.add_task(read_columns, services, opened, file)
    return _version(file)


@router.get("/files/{name:path}", response_class=Response, responses=DOWNLOADED)
async def download_library_file(
    project: str, name: str, caller: CallerDep, projects: ProjectsDep, version: _Version = None
) -> Response:
    """Download a file: the latest version, or the given one."""
    file = await projects.read(caller, project, lambda opened: Library(opened).open(name, version))
    return download(file, name)


@router.delete("/files/{name:path}", status_code=204)
async def delete_library_file(
    project: str, name: str, caller: CallerDep, projects: ProjectsDep, version: _Version = None
) -> None:
    """Delete a file with all its versions, or only the given one."""
    await projects.change(caller, project, lambda opened: Library(opened).remove(name, version))


@router.post("/uploads", status_code=201)
async def begin_upload(
    project: str, body: NewUpload, caller: CallerDep, services: ServicesDep
) -> UploadState:
    """Begin an upload that can be resumed. The same name, size and fingerprint give the same upload again."""
    projects, asked = services.projects, (body.name, body.size, body.fingerprint)
    opened = await projects.open(caller, project, "editor")
    is_begun = await projects.call(caller, lambda _: Uploads(opened).is_begun(*asked))
    await projects.measure()
    # The reservation lasts until the upload's row counts, so that two uploads cannot take the same room.
    with contextlib.nullcontext() if is_begun else services.storage.reserve(caller, body.size):
        return _state(await projects.change(caller, opened.id, lambda anew: Uploads(anew).begin(*asked)))


@router.get("/uploads")
async def list_uploads(project: str, caller: CallerDep, projects: ProjectsDep) -> UploadList:
    """List your unfinished uploads. Each counts against your storage quota with its whole size."""
    uploads = await projects.read(caller, project, lambda opened: Uploads(opened).all())
    return UploadList(list(map(_state, uploads)))


@router.get("/uploads/{id}")
async def get_upload(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> UploadState:
    """Find out how far one of your uploads has got."""
    return _state(await projects.read(caller, project, lambda opened: Uploads(opened).get(id)))


@router.patch("/uploads/{id}", response_model=UploadState, openapi_extra=UPLOADED)
async def continue_upload(
    project: str,
    id: str,
    upload_offset: Annotated[int, Header(ge=0)],
    request: Request,
    later: BackgroundTasks,
    caller: CallerDep,
    services: ServicesDep,
) -> UploadState | Response:
    """Send the piece that begins at `Upload-Offset`. The piece that ends the file adds it to the library.

    What arrives of a piece that is cut off is kept. A wrong offset gets a 409 with the right `Upload-Offset`.
    """
    projects = services.projects
    opened = await projects.open(caller, project, "editor")
    uploads = Uploads(opened)
    upload = await projects.call(caller, lambda _: uploads.get(id))
    try:
        if upload_offset != upload.offset:
            raise OffsetError(upload.offset)
        check_fit(upload, int(request.headers.get("content-length", 0)))
        async for chunk in request.stream():
            if chunk:
                upload = await aio.call(functools.partial(uploads.append, upload, chunk))
        if upload.offset == upload.size:
            upload = await aio.call(lambda: uploads.finish(id))
            await projects.measure()
    except OffsetError as error:
        refusal = ApiError(409, "offset", str(error)).response(request.scope)
        refusal.headers["Upload-Offset"] = str(error.offset)
        return refusal
    if upload.file:
        later.add_task(read_columns, services, opened, upload.file)
    return _state(upload)


@router.delete("/uploads/{id}", status_code=204)
async def cancel_upload(project: str, id: str, caller: CallerDep, projects: ProjectsDep) -> None:
    """Give up one of your uploads, and free its room."""
    await projects.change(caller, project, lambda opened: Uploads(opened).cancel(id), "viewer")


@router.get("/sources")
async def list_sources(project: str, caller: CallerDep, projects: ProjectsDep) -> Sources:
    """List the datasets and databases of your role, and say which of them the project has chosen."""
    return await projects.read(caller, project, sources.sources_of)


@router.put("/sources")
async def choose_sources(
    project: str, body: SourceChoice, caller: CallerDep, projects: ProjectsDep
) -> Sources:
    """Choose among the sources of your role. Those that your role lacks stay. Only an owner can."""

    def choose(opened: Project) -> Sources:
        sources.choose_sources(opened, body.datasets, body.databases)
        return sources.sources_of(projects.all.open(caller, opened.id))

    return await projects.change(caller, project, choose, "owner")


@router.get("/databases/{name:path}")
async def list_database_tables(
    project: str, name: str, caller: CallerDep, services: ServicesDep, table: str | None = None
) -> DatabaseTables:
    """List a chosen database's tables, the first 20 with their columns. `table` asks for just that one."""
    opened, context = await services.projects.open(caller, project), CallContext("api")
    async with services.sandboxes.bare_session(caller) as session:
        call_tool = functools.partial(session.call_tool, context=context)
        tables = await aio.call(lambda: sources.tables_of(opened, name, call_tool, table), context.cancel.set)
    return DatabaseTables(name, tables)
