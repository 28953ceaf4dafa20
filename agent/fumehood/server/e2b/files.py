"""The sandbox routes that read, write and arrange files."""

import asyncio
import contextlib
import errno
import functools
import gzip
import re
import stat
import tempfile
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, BinaryIO, TypeVar
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field
from starlette.datastructures import UploadFile
from starlette.types import Receive, Scope, Send

from fumehood.session.files import Entry, SandboxFileError, SandboxFiles
from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError

from ..errors import ApiError, disk_failure
from ..quotas import is_form
from ..responses import BINARY, Json, cancel_on_disconnect
from .common import Message, SandboxAccess, SandboxDep, format_time
from .home import USER, check_user, real_path, shown_path

router = APIRouter(dependencies=[Depends(check_user)])

_T = TypeVar("_T")
_RPC = "/filesystem.Filesystem"
_CHUNK_BYTES = 2**20
_DOWNLOAD_HEADERS = [(b"content-type", BINARY.encode())]
_FORM_ESCAPES = re.compile("%22|%0A|%0D")
_FAILURES = {
    errno.ENOENT: (404, "not_found"),
    errno.EACCES: (403, "denied"),
    errno.EPERM: (403, "denied"),
    errno.EROFS: (403, "denied"),
    errno.ENOSPC: (507, "disk"),
}


class _Target(Message):
    """The file or folder on which a call acts."""

    path: str = ""


class _Listing(_Target):
    """A folder to list, and how many levels of it."""

    depth: Annotated[int, Field(ge=0)] = 1


class _Move(Message):
    """A file or folder to move."""

    source: str
    destination: str


class _Download(Response):
    """Sends a file as the sandbox gives it, and keeps the sandbox awake meanwhile."""

    def __init__(self, access: SandboxAccess, path: str) -> None:
        super().__init__()
        self._access, self._path = access, path
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await cancel_on_disconnect(Request(scope, receive), self._send_all(send))
        except FumehoodError:
            if not self._has_begun:  # Otherwise the unfinished reply closes the connection.
                raise

    async def _send_all(self, send: Send) -> None:
        async with _files(self._access, changes=False) as files:
            with await aio.call(lambda: files.open(self._path)) as file:
                read = functools.partial(aio.call, lambda: file.read(_CHUNK_BYTES))
                chunk = await read()
                await send({"type": "http.response.start", "status": 200, "headers": _DOWNLOAD_HEADERS})
                self._has_begun = True
                while len(chunk) == _CHUNK_BYTES:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    chunk = await read()
        await send({"type": "http.response.body", "body": chunk})


@router.get("/files")
async def read(path: str, access: SandboxDep) -> Response:
    """Send a file's content."""
    return _Download(access, real_path(path))


@router.post("/files")
async def write(request: Request, access: SandboxDep, path: str | None = None) -> Response:
    """Write the body to a file, or each part of a form to the file that it names."""
    receive = _form_files if is_form(request) else _body_file
    async with _files(access) as files, receive(access, request, path) as uploads:
        entries = [
            await aio.call(functools.partial(files.write, real_path(to), data)) for to, data in uploads
        ]
    return Json([{"name": each.name, "path": shown_path(each.path), "type": "file"} for each in entries])


@router.post(f"{_RPC}/Stat")
async def get_info(target: _Target, access: SandboxDep) -> Response:
    """Describe a file or a folder."""
    entry = await _call(access, lambda files: files.stat(real_path(target.path)), changes=False)
    return Json({"entry": _describe(entry)})


@router.post(f"{_RPC}/ListDir")
async def list_folder(listing: _Listing, access: SandboxDep) -> Response:
    """Describe what is in a folder."""
    path, depth = real_path(listing.path), listing.depth or 1
    entries = await _call(access, lambda files: files.list(path, depth), changes=False)
    return Json({"entries": list(map(_describe, entries))})


@router.post(f"{_RPC}/MakeDir")
async def make_folder(target: _Target, access: SandboxDep) -> Response:
    """Make a folder and its parents. One that exists is an error, from which the SDKs return False."""

    def make(files: SandboxFiles) -> Entry:
        try:
            return files.make_dir(real_path(target.path))
        except SandboxFileError as error:
            if error.errno == errno.EEXIST and files.stat(real_path(target.path)).is_folder:
                raise ApiError(409, "exists", str(error)) from None
            raise

    return Json({"entry": _describe(await _call(access, make))})


@router.post(f"{_RPC}/Move")
async def move(asked: _Move, access: SandboxDep) -> Response:
    """Move or rename a file or a folder."""
    entry = await _call(
        access, lambda files: files.move(real_path(asked.source), real_path(asked.destination))
    )
    return Json({"entry": _describe(entry)})


@router.post(f"{_RPC}/Remove")
async def remove(target: _Target, access: SandboxDep) -> Response:
    """Remove a file, or a folder with its content. As at E2B, one that does not exist is no error."""
    if not target.path:
        raise ApiError(400, "invalid", "Give the path of what to remove.")
    try:
        await _call(access, lambda files: files.remove(real_path(target.path)))
    except ApiError as error:
        if error.code != "not_found":
            raise
    return Json({})


@contextlib.asynccontextmanager
async def _files(access: SandboxAccess, *, changes: bool = True) -> AsyncIterator[SandboxFiles]:
    try:
        async with access.using(changes=changes) as session:
            yield SandboxFiles(session)
    except SandboxFileError as error:
        raise ApiError(*_FAILURES.get(error.errno, (400, "invalid")), str(error)) from None


async def _call(access: SandboxAccess, function: Callable[[SandboxFiles], _T], *, changes: bool = True) -> _T:
    async with _files(access, changes=changes) as files:
        return await aio.call(lambda: function(files))


@contextlib.asynccontextmanager
async def _form_files(
    access: SandboxAccess, request: Request, path: str | None
) -> AsyncIterator[list[tuple[str, BinaryIO]]]:
    async with access.services.storage.receive_form(access.caller, request) as form:
        parts = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
        if not parts or (path and len(parts) > 1):
            raise ApiError(400, "invalid", "Send parts named `file`: one with `path`, or several without it.")
        names = (_FORM_ESCAPES.sub(lambda found: unquote(found[0]), part.filename or "") for part in parts)
        yield [(path or name, part.file) for name, part in zip(names, parts, strict=True)]


@contextlib.asynccontextmanager
async def _body_file(
    access: SandboxAccess, request: Request, path: str | None
) -> AsyncIterator[list[tuple[str, BinaryIO]]]:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if not path or encoding not in ("identity", "gzip"):
        raise ApiError(400, "invalid", "Give the file's `path`, and send its content plain or in gzip.")
    async with access.services.storage.receive(access.caller, request) as upload:
        with upload.file.open("rb") as content:
            if encoding == "identity":
                yield [(path, content)]
                return
            with tempfile.TemporaryFile(dir=upload.file.parent) as plain:
                await _decompress(access, content, plain)
                yield [(path, plain)]


async def _decompress(access: SandboxAccess, content: BinaryIO, plain: BinaryIO) -> None:
    """Expand an upload into `plain`, and stop as soon as it passes the caller's quotas."""
    try:
        with access.services.storage.reserve(access.caller, 0) as resize, gzip.open(content) as packed:
            while chunk := await asyncio.to_thread(packed.read, _CHUNK_BYTES):
                resize(plain.tell() + len(chunk))
                await asyncio.to_thread(plain.write, chunk)
        plain.seek(0)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ApiError(
            400, "invalid", "The body is not whole gzip, which Content-Encoding says it is."
        ) from None
    except OSError:
        raise disk_failure() from None


def _describe(entry: Entry) -> dict[str, Any]:
    link = {"isSymlink": True, "symlinkTarget": shown_path(entry.link_target)} if entry.link_target else {}
    return {
        "name": entry.name,
        "path": shown_path(entry.path),
        "type": "FILE_TYPE_DIRECTORY" if entry.is_folder else "FILE_TYPE_FILE",
        "size": str(entry.size),
        "mode": entry.mode,
        "permissions": stat.filemode(entry.mode | (stat.S_IFDIR if entry.is_folder else stat.S_IFREG)),
        "owner": USER,
        "group": USER,
        "modifiedTime": format_time(entry.modified),
        **link,
    }
