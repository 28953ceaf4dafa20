"""OpenAI's containers. Each is one of the server's sandboxes, with a small record in its folder."""

import contextlib
import hashlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import BinaryIO

from pydantic import BaseModel

from fumehood.policy.caller import Caller
from fumehood.projects.personal_files import PersonalFiles
from fumehood.session.files import SandboxFiles
from fumehood.session.session import Session
from fumehood.store.writer import sha256_of
from fumehood.utils import aio
from fumehood.utils.stored_json import StoredJson, StoreError
from fumehood_sandbox.guest.layout import WORK, is_safe_name
from fumehood_sandbox.log import notice_once
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..errors import ApiError
from ..quotas import StorageQuota
from ..sandboxes.manager import Sandboxes
from ..sandboxes.store import Stored

_PREFIX, _SANDBOX_PREFIX = "cntr_", "sb_"


class Upload(BaseModel, frozen=True):
    """A file that the caller put into a container."""

    created: int
    sha256: str
    """The hash of what was sent, which tells whether code has changed the file since."""
    file_id: str | None = None
    """The id of the file of which it is a copy."""


class ContainerRecord(BaseModel, frozen=True):
    """What makes a sandbox a container."""

    name: str
    created: int
    idle_minutes: int | None = None
    """After how long without use it is deleted, if the caller asked for that."""
    uploads: dict[str, Upload] = {}


@dataclass(frozen=True)
class ContainerFile:
    """A file in a container's working folder."""

    id: str
    name: str
    size: int
    created: int
    is_upload: bool

    @property
    def path(self) -> str:
        """Where code finds it."""
        return f"{WORK}/{self.name}"


@dataclass
class Container:
    """A stored sandbox and its record."""

    stored: Stored
    record: ContainerRecord

    @property
    def id(self) -> str:
        """The id by which OpenAI's clients know it."""
        return _PREFIX + self.stored.id.removeprefix(_SANDBOX_PREFIX)

    @property
    def sandbox_id(self) -> str:
        """The id under /v1/sandboxes."""
        return self.stored.id

    def file_id(self, name: str) -> str:
        """Return the id of the file that has this name in the working folder."""
        return f"cfile_{hashlib.sha256(f'{self.id}/{name}'.encode()).hexdigest()[:32]}"


class Containers:
    """The callers' containers. Use it only on the event loop."""

    def __init__(self, sandboxes: Sandboxes, files: PersonalFiles, storage: StorageQuota) -> None:
        self._sandboxes, self._files, self._storage = sandboxes, files, storage

    async def create(self, caller: Caller, name: str, *, idle_minutes: int | None = None) -> Container:
        """Open a container. Programs rarely delete theirs, so an idle one makes way for a new one."""
        stored = await self._sandboxes.open(caller, is_disposable=True)
        record = ContainerRecord(name=name, created=int(time.time()), idle_minutes=idle_minutes)
        try:
            await aio.call(lambda: _record_file(stored).write(record))
        except BaseException:
            await self._sandboxes.delete(caller, stored.id)
            raise
        return Container(stored, record)

    def find(self, caller: Caller, id: str) -> Container:
        """Return the caller's container, which counts as a use of it. This wakes nothing."""
        container = self._owned(caller, id)
        self._sandboxes.find(caller, container.sandbox_id).touch(time.time())
        return container

    def of(self, caller: Caller) -> list[Container]:
        """Return the caller's containers, oldest first."""
        found = filter(None, map(_load, self._sandboxes.of(caller)))
        return [each for each in found if not self._has_expired(each)]

    async def delete(self, caller: Caller, id: str) -> None:
        """Stop any work, and delete a container with its files."""
        await self._sandboxes.delete(caller, self._owned(caller, id).sandbox_id)

    async def delete_expired(self) -> None:
        """Delete the containers that have been idle for longer than their callers asked."""
        for stored in self._sandboxes.everything():
            if (container := _load(stored)) and self._has_expired(container):
                await self._sandboxes.delete(stored.owner, stored.id, reason="retention")

    @contextlib.asynccontextmanager
    async def using(
        self,
        caller: Caller,
        container: Container,
        cancel: CancellationToken | None = None,
        *,
        changes: bool = True,
    ) -> AsyncIterator[Session]:
        """Wake a container if need be, and provide its session."""
        async with self._sandboxes.using(caller, container.sandbox_id, cancel, changes=changes) as session:
            yield session

    async def list_files(self, caller: Caller, container: Container) -> list[ContainerFile]:
        """Return the uploads and the files that code has written, oldest first."""

        def listed() -> list[ContainerFile]:
            uploads, found = _uploads(container), []
            written = {name: path.stat().st_mtime for name, path in session.runner.output_versions}
            for file in session.runner.outputs:
                upload = uploads.get(file.name)
                created = upload.created if upload else int(written.get(file.name, time.time()))
                found.append(
                    ContainerFile(container.file_id(file.name), file.name, file.size, created, bool(upload))
                )
            return sorted(found, key=lambda file: file.created)

        async with self.using(caller, container, changes=False) as session:
            return await aio.call(listed)

    async def find_file(self, caller: Caller, container: Container, id: str) -> ContainerFile:
        """Return a container's file by its id."""
        for file in await self.list_files(caller, container):
            if file.id == id:
                return file
        raise ApiError(404, "not_found", f"The container has no file {id!r:.60}. List its files.")

    async def add_file(
        self, caller: Caller, container: Container, name: str, content: BinaryIO, file_id: str | None = None
    ) -> ContainerFile:
        """Write a file that code can change. It replaces any file of that name."""
        if not is_safe_name(name := upload_name(name)):
            raise ApiError(400, "invalid", f"{name!r:.200} cannot name a file. Send it with a plain name.")

        def write() -> ContainerFile:
            upload = Upload(created=int(time.time()), sha256=sha256_of(content), file_id=file_id)
            content.seek(0)
            size = SandboxFiles(session).write(name, content).size
            _note_upload(container, name, upload)
            return ContainerFile(container.file_id(name), name, size, upload.created, is_upload=True)

        async with self.using(caller, container) as session:
            return await aio.call(write)

    async def copy_in(self, caller: Caller, container: Container, file_id: str) -> ContainerFile:
        """Copy one of the caller's files into a container, unless it is there already.

        If another file has its name, the copy's name starts with its id, so that neither is lost.
        """
        row = await aio.call(lambda: self._files.find(caller, file_id))
        present = {file.name: file for file in await self.list_files(caller, container)}
        for name, upload in _uploads(container).items():
            if upload.file_id == file_id and name in present:
                return present[name]
        name = f"{file_id}-{row.name}" if row.name in present else row.name
        self._storage.check(caller, row.content_size)
        with self._files.open(row) as content:
            return await self.add_file(caller, container, name, content, file_id)

    async def remove_file(self, caller: Caller, container: Container, id: str) -> None:
        """Delete a container's file."""
        name = (await self.find_file(caller, container, id)).name

        def remove() -> None:
            SandboxFiles(session).remove(name)
            _note_upload(container, name, None)

        async with self.using(caller, container) as session:
            await aio.call(remove)

    def _owned(self, caller: Caller, id: str) -> Container:
        with contextlib.suppress(ApiError):
            container = _load(self._sandboxes.owned(caller, _SANDBOX_PREFIX + id.removeprefix(_PREFIX)))
            if container and not self._has_expired(container):
                return container
        message = f"You have no container {id!r:.60}. It may have been deleted, or expired. Create a new one."
        raise ApiError(404, "not_found", message)

    def _has_expired(self, container: Container) -> bool:
        if not (minutes := container.record.idle_minutes):
            return False
        idle = time.time() - container.stored.last_used
        if awake := self._sandboxes.awake(container.stored):
            idle = 0 if awake.lease.requests else min(idle, time.monotonic() - awake.lease.last_used)
        return idle > minutes * 60


def upload_name(sent: str) -> str:
    """Return the name of an uploaded file without its folders, which some clients send too."""
    return sent.replace("\\", "/").rpartition("/")[2]


def _record_file(stored: Stored) -> StoredJson[ContainerRecord]:
    remedy = "Delete its sandbox."
    return StoredJson(stored.folder / "container.json", ContainerRecord, version=1, remedy=remedy)


def _load(stored: Stored) -> Container | None:
    try:
        record = _record_file(stored).read()
    except StoreError as error:
        notice_once(str(error))
        return None
    return Container(stored, record) if record else None


def _uploads(container: Container) -> dict[str, Upload]:
    return (_record_file(container.stored).read() or container.record).uploads


def _note_upload(container: Container, name: str, upload: Upload | None) -> None:
    file = _record_file(container.stored)
    with file.locked():
        uploads = {other: each for other, each in _uploads(container).items() if other != name}
        file.write(
            container.record.model_copy(update={"uploads": uploads | ({name: upload} if upload else {})})
        )
