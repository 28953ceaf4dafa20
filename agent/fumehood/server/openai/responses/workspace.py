"""Gets the container of a response ready, and says which of its files the model is told of."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass

from fumehood.policy.caller import Caller
from fumehood.privacy import withholding
from fumehood.projects.errors import NotFoundError
from fumehood.session.session import Session
from fumehood.store.writer import sha256_of
from fumehood.utils import aio
from fumehood_sandbox.result import File

from ...errors import ApiError
from ...services import Services
from ..containers import Container, upload_name
from .context import Context
from .items import CodeCall, FilePart, files_in
from .request import AutoContainer, CodeInterpreter

_MOVED = (
    "[The sandbox is another than before. The earlier variables and files are gone, apart from those that "
    "are listed as attached.]"
)


@dataclass(frozen=True)
class Workspace:
    """The container of one response."""

    container: Container
    context: Context

    @property
    def news(self) -> str:
        """What the model must know of it."""
        return _MOVED if self.context.container not in (None, self.container.id) else ""

    @property
    def described(self) -> set[str]:
        """The uploads of which the model has a profile that is still true."""
        last, uploads = self.context.last, self.container.record.uploads
        known = last.described if last.container == self.container.id else {}
        return {name for name, upload in uploads.items() if known.get(name) == upload.sha256}

    def attached(self, session: Session) -> list[File]:
        """Return the uploads. The profile of a file that code made would let typed numbers be evidence."""
        uploads = self.container.record.uploads

        def is_unchanged(name: str) -> bool:
            with session.runner.open_output(name, is_download=False) as content:
                return sha256_of(content) == uploads[name].sha256

        # Code could put values into the names of a file's columns.
        is_strict = withholding.withholds_values(session.policy)
        files = (file for file in session.runner.outputs if file.name in uploads)
        return [file for file in files if not is_strict or is_unchanged(file.name)]


async def open_workspace(
    services: Services, caller: Caller, tool: CodeInterpreter, context: Context
) -> Workspace:
    """Find or open the container that a tool asks for, and put the request's files into it."""
    containers, file_ids, is_new = services.containers, list[str](), False
    if isinstance(asked := tool.container, AutoContainer):
        asked.check(services.policy, caller)
        file_ids = asked.file_ids or []
        try:
            container = containers.find(caller, context.container or "")
        except ApiError:
            container, is_new = await containers.create(caller, "auto"), True
    else:
        container = containers.find(caller, asked)
    try:
        for id in file_ids:
            await containers.copy_in(caller, container, id)
        for part, is_needed in _missing_files(context, container):
            with contextlib.nullcontext() if is_needed else contextlib.suppress(ApiError, NotFoundError):
                await _add(services, caller, container, part)
    except BaseException:
        if is_new:
            await containers.delete(caller, container.id)
        raise
    return Workspace(containers.find(caller, container.id), context)


def _missing_files(context: Context, container: Container) -> Iterator[tuple[FilePart, bool]]:
    """Yield the attached files that a container lacks, each with whether no container has had it yet.

    One from earlier in the history is not put in again, since code may have changed it.
    """
    items, uploads = context.items, container.record.uploads
    start = max((at for at, item in enumerate(items) if isinstance(item, CodeCall)), default=0)
    present = {*uploads, *(upload.file_id for upload in uploads.values())}
    for part in files_in([*context.earlier, *items[:start]]):
        if (part.file_id or upload_name(part.filename or "")) not in present:
            yield part, context.container is None
    yield from ((part, True) for part in files_in(items[start:]))


async def _add(services: Services, caller: Caller, container: Container, part: FilePart) -> None:
    if part.file_id:
        await services.containers.copy_in(caller, container, part.file_id)
        return
    content = await aio.call(part.content)
    with services.storage.reserve(caller, len(content)):
        await services.containers.add_file(caller, container, part.filename or "", io.BytesIO(content))
