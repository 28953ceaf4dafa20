"""The tools that only the MCP server has: they run code in a sandbox, move its files, and copy it."""

import base64
import contextlib
import math
import mimetypes
import threading
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from mcp import types
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fumehood.audit import AuditTrail
from fumehood.privacy import withholding
from fumehood.session.contexts import checked_language
from fumehood.session.figures import charts_of, unsaved_figures
from fumehood.session.session import CellRequest
from fumehood.toolkits.files import FileFinder
from fumehood.tools.context import ToolContext, ToolDeniedError
from fumehood.utils import aio
from fumehood_sandbox.errors import FileDeniedError
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.result import File, Result, head_and_tail, list_files
from fumehood_sandbox.units import format_size

from .call import (
    MAX_REPLY,
    McpCall,
    McpCallError,
    McpHost,
    SessionHandle,
    SnapshotInfo,
    size_on_wire,
    text_block,
)

# In base64 these fit a request of 4 MiB, and a reply of MAX_REPLY.
MAX_UPLOAD = 2 * 2**20
MAX_DOWNLOAD = 700 * 2**10
_PICTURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_MAX_SHOWN_PROBLEMS = 5
_MAX_SNAPSHOTS = 20
_MAX_SKIPPED_CHARS = 300
HANDLE = {"type": "string", "description": "The handle that an earlier result gave."}


class McpTool(BaseModel):
    """The base of these tools. A subclass's fields are its arguments, and models read their docstrings."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @classmethod
    def read(cls, tool: str, given: dict[str, Any]) -> Self:
        """Validate the arguments that a model has given to `tool`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            shown = error.errors()[:_MAX_SHOWN_PROBLEMS]
            problems = "; ".join(f"{each['loc'][0]!s:.60}: {each['msg']}" for each in shown)
            takes = ", ".join(cls.model_fields)
            raise McpCallError(f"Bad arguments for {tool}: {problems}. It takes {takes}.") from None

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """Return the arguments' schema without "or null", which several providers refuse."""
        schema = cls.model_json_schema()
        properties = {}
        for name, field in schema["properties"].items():
            without_null = field.pop("anyOf", [{}])[0]
            kept = {key: value for key, value in field.items() if key != "title" and value is not None}
            properties[name] = kept | without_null
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}

    async def run(self, call: McpCall) -> None:
        """Do the tool's work, and add what came of it to the reply."""
        raise NotImplementedError


class SandboxTool(McpTool):
    """A tool that works on one sandbox."""

    sandbox: Annotated[str | None, Field(description=HANDLE["description"])] = None


class RunCode(SandboxTool):
    """Runs a cell."""

    code: str
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Seconds. It can only lower the limit."""
    checkpoint: bool = True
    """Leave out, unless a result advises false."""
    language: str = "python"
    """Or bash. Also r or javascript, if installed."""

    async def run(self, call: McpCall) -> None:
        if not self.code.strip():
            raise McpCallError("code is empty. Give the Python to run.")
        language = checked_language(self.language)
        async with call.host.reserve_storage(0):
            held = await call.sandbox(self.sandbox)
        request = CellRequest(self.code, self.timeout, self.checkpoint, language=language)
        cancel = call.context.cancel
        held.stops.add(cancel)
        try:
            result = await aio.call(lambda: held.session.run(request, call.context), cancel.set)
        finally:
            held.stops.remove(cancel)
        call.failed = not result.ok
        # Redacted once more, for the names of its files.
        call.say(result.for_model(max_chars=call.max_chars))
        parts = [withholding.shown_to_user(result), result.stderr] if call.withholds else []
        if parts and (error := result.error):
            parts.append(error.traceback or f"{error.name}: {error.message}")
        if printed := "\n".join(filter(None, parts)):
            await call.keep(held, "output", [(".txt", printed.encode(errors="backslashreplace"))])
        await _add_charts(call, held, self.code, result)


class UploadFile(SandboxTool):
    """Makes an input of content that the client sends."""

    name: str
    """A relative name, such as sales.csv."""
    content: str
    encoding: Literal["text", "base64"] = "text"
    """How content is spelt. Text is stored as UTF-8."""

    async def run(self, call: McpCall) -> None:
        try:
            if self.encoding == "text":
                content = self.content.encode()
            else:
                content = base64.b64decode("".join(self.content.split()), validate=True)
        except ValueError:
            raise McpCallError(
                f"content is not valid {self.encoding}. Send it again, or check encoding."
            ) from None
        if len(content) > MAX_UPLOAD:
            raise McpCallError(f"An upload may have {format_size(MAX_UPLOAD)}. {way_in(call.host)}")
        async with call.host.reserve_storage(len(content)):
            held = await call.sandbox(self.sandbox)
            files = await aio.call(lambda: held.session.runner.upload(content, self.name))
        call.say(f"[ok] In {WORK}, read-only: {list_files(files)}")


class AttachFile(SandboxTool):
    """Makes an input of a file or folder on the server's disk."""

    path: str
    """A file or folder, absolute or relative to an allowed folder."""
    name: str | None = None
    """Its name in the sandbox, if not its own."""

    async def run(self, call: McpCall) -> None:
        path = await aio.call(lambda: _located(call, self.path))
        session, name = (await call.sandbox(self.sandbox)).session, self.name or None
        taken = [file.name for file in session.runner.outputs]
        try:
            selected = await aio.call(lambda: session.input_rules.select_one(path, name, taken))
        except FileDeniedError as error:
            # For a folder, the further lines name the denied files in it.
            raise McpCallError(str(error).partition(":\n")[0]) from None
        async with call.host.reserve_storage(sum(each.size for each in selected)):
            files = await aio.call(lambda: session.runner.upload(path, name))
        call.say(f"[ok] In {WORK}, read-only: {list_files(files)}")


class DownloadFile(SandboxTool):
    """Sends one of a sandbox's files to the client."""

    name: str

    async def run(self, call: McpCall) -> None:
        held = await call.sandbox(_required(call, self.sandbox))
        hint = call.host.download_hint(held.handle)
        if call.withholds:
            raise McpCallError(f'With privacy.share = "schema", no file is sent to a model. {hint}')
        name = self.name.removeprefix(f"{WORK}/").removeprefix("./")
        files = [*held.session.runner.inputs, *held.session.runner.outputs]
        if name not in {file.name for file in files}:
            raise McpCallError(
                f"There is no file {name!r:.200}. The files are: {list_files(files) or 'none'}."
            )

        def read() -> types.ContentBlock:
            with held.session.runner.open_output(name) as file:
                content = file.read(MAX_DOWNLOAD + 1)
            if len(content) > MAX_DOWNLOAD:
                limit = format_size(MAX_DOWNLOAD)
                raise McpCallError(f"{name} has more than {limit}. Read a part of it with code. {hint}")
            if block := _block(call, f"fumehood://{held.handle}/{quote(name)}", content):
                return block
            reason = "is not plain UTF-8 text, so it cannot be redacted (privacy.redact)"
            raise McpCallError(f"{name} {reason}. {hint}")

        call.attachments.append(await aio.call(read))
        call.say(f"[ok] The content of {name} follows.")


class ListSandboxFiles(SandboxTool):
    """Lists a sandbox's inputs and outputs."""

    async def run(self, call: McpCall) -> None:
        runner = (await call.sandbox(_required(call, self.sandbox))).session.runner
        outputs = _listing(runner.outputs)
        if call.withholds and runner.outputs:
            outputs = " there are some, but their names are hidden from you."
        call.say(f"Inputs:{_listing(runner.inputs)}\nOutputs:{outputs}")


class CloseSandbox(SandboxTool):
    """Ends a sandbox."""

    async def run(self, call: McpCall) -> None:
        await call.host.close_sandbox(_required(call, self.sandbox))
        call.say("[ok] The sandbox has ended. A call that names none gets a new one.")


class ForkSandbox(SandboxTool):
    """Opens an independent copy of a sandbox."""

    async def run(self, call: McpCall) -> None:
        await call.sandbox(await call.host.fork(_required(call, self.sandbox)))
        call.say("[ok] This is the copy. The original keeps its handle, and neither affects the other.")


class SnapshotSandbox(SandboxTool):
    """Stores a sandbox's variables and files."""

    async def run(self, call: McpCall) -> None:
        snapshot = await call.host.snapshot(_required(call, self.sandbox))
        call.say("[ok] The snapshot is stored. open_snapshot starts a new sandbox from it.")
        _add_snapshot(call, snapshot)


class ListSnapshots(SandboxTool):
    """Lists the snapshots of a sandbox."""

    async def run(self, call: McpCall) -> None:
        snapshots = call.host.snapshots(_required(call, self.sandbox))
        shown = f", of which the last {_MAX_SNAPSHOTS} follow" if len(snapshots) > _MAX_SNAPSHOTS else ""
        call.say(f"Snapshots: {len(snapshots) or 'none'}{shown}.")
        for snapshot in snapshots[-_MAX_SNAPSHOTS:]:
            _add_snapshot(call, snapshot)


class OpenSnapshot(McpTool):
    """Opens a new sandbox from a snapshot."""

    snapshot: str
    """The id that snapshot_sandbox gave."""
    variables: bool = True
    """False brings back only the files."""

    async def run(self, call: McpCall) -> None:
        await call.sandbox(await call.host.open_snapshot(self.snapshot, with_variables=self.variables))
        call.say(f"[ok] A new sandbox has the snapshot's {'variables and ' * self.variables}files.")


class DeleteSnapshot(McpTool):
    """Deletes a snapshot."""

    snapshot: str
    """The id that snapshot_sandbox gave."""

    async def run(self, call: McpCall) -> None:
        await call.host.delete_snapshot(self.snapshot)
        call.say("[ok] The snapshot is deleted.")


def way_in(host: McpHost) -> str:
    """Tell the model how a file that is too large for a message gets into a sandbox."""
    if host.policy.files.roots is not None:
        return "For a larger file, use attach_file."
    if host.is_local:
        return "For a larger file, the user adds -f FILE to the `fumehood mcp` command, or sets files.roots."
    return "For a larger file, the user sends PUT /v1/sandboxes/HANDLE/files/NAME to this server."


async def _add_charts(call: McpCall, held: SessionHandle, code: str, result: Result) -> None:
    sent = set()
    if withholding.may_send_pictures(call.policy):
        room = MAX_REPLY - size_on_wire(call.lines)
        charts = await aio.call(lambda: charts_of(code, result, held.session.runner.download))
        for chart in charts:
            kind, _, data = chart.removeprefix("data:").partition(";base64,")
            if len(data) <= room:
                room -= len(data)
                sent.add(base64.b64decode(data))
                call.attachments.append(types.ImageContent(data=data, mime_type=kind))
        if len(sent) < len(charts):
            call.lines.append(
                "[note] A chart is too large to send. To see it, draw it smaller or at a lower dpi."
            )
    figures = unsaved_figures(code, result)
    call.figures = [(suffix, content) for suffix, content in figures if content in sent]
    if unsent := [(suffix, content) for suffix, content in figures if content not in sent]:
        await call.keep(held, "figure", unsent)


def _add_snapshot(call: McpCall, snapshot: SnapshotInfo) -> None:
    # Not redacted, since a pattern could match the id. Code can choose the size, and the variables' names.
    size = "" if call.withholds else f", {format_size(snapshot.size)}"
    call.lines.append(f"[snapshot {snapshot.id}] {snapshot.created}{size}")
    if snapshot.skipped:
        names = "some variables" if call.withholds else call.redactor.text(", ".join(snapshot.skipped))
        call.lines.append(f"[note] It could not keep {head_and_tail(names, _MAX_SKIPPED_CHARS)}.")


def _located(call: McpCall, path: str) -> str:
    """Resolve a path as the file tools do, so that no answer tells whether a denied file exists."""
    caller, policy = call.host.caller, call.policy
    context = ToolContext(
        caller=caller, cancelled=threading.Event(), policy=policy, origin="mcp", deadline=math.inf
    )
    try:
        return FileFinder(context).find(path).path
    except ToolDeniedError as denial:
        trail = AuditTrail(policy, caller, call.redactor.value)
        trail.record("denial", what="file", subject=path, rule=denial.rule)
        raise


def _required(call: McpCall, handle: str | None) -> str | None:
    if not (handle or call.host.is_local):
        raise McpCallError("This needs sandbox: the handle from an earlier result.")
    return handle or None


def _listing(files: list[File]) -> str:
    return "".join(f"\n- {file.name} ({format_size(file.size)})" for file in files) or " none."


def _block(call: McpCall, address: str, content: bytes) -> types.ContentBlock | None:
    """Return a file as a block of the reply, or None if it may hold something that cannot be redacted."""
    redactor = call.redactor
    with contextlib.suppress(UnicodeError):
        # UTF-16 can pass for UTF-8, but no pattern would match it.
        if "\0" not in (text := content.decode()):
            hidden = redactor.text(text)
            if size_on_wire(hidden) <= MAX_REPLY:
                return text_block(hidden)
            return _blob(address, hidden.encode()) if len(hidden.encode()) <= MAX_DOWNLOAD else None
    if any(secret.encode(errors="replace") in content for secret in redactor.secrets):
        return None
    for signature, kind in _PICTURES.items():
        if content.startswith(signature) and withholding.may_send_pictures(call.policy):
            return types.ImageContent(data=base64.b64encode(content).decode(), mime_type=kind)
    return None if redactor.has_patterns else _blob(address, content)


def _blob(address: str, content: bytes) -> types.EmbeddedResource:
    kind = mimetypes.guess_type(address)[0] or "application/octet-stream"
    blob = types.BlobResourceContents(uri=address, mime_type=kind, blob=base64.b64encode(content).decode())
    return types.EmbeddedResource(resource=blob)
