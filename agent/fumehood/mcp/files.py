"""Files into and out of a sandbox, and its end."""

import base64
import contextlib
import math
import mimetypes
import threading
from urllib.parse import quote

from mcp import types

from fumehood.audit import AuditTrail
from fumehood.privacy import withholding
from fumehood.toolkits.files.places import Places
from fumehood.tools.context import ToolContext, ToolDeniedError
from fumehood.utils import aio
from fumehood_sandbox.errors import FileDeniedError
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.result import File, list_files
from fumehood_sandbox.units import format_size

from .arguments import Arguments, Attach, Download, Upload
from .host import Held, Host
from .visit import MAX_REPLY, Refused, Visit, size_on_wire, text_block

# In base64 these fit a request of 4 MiB, and a reply of MAX_REPLY.
MAX_UPLOAD = 2 * 2**20
MAX_DOWNLOAD = 700 * 2**10
_PICTURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


def way_in(host: Host) -> str:
    """For a file too large for a message."""
    if host.policy.files.roots is not None:
        return "For a larger file, use attach_file."
    if host.is_local:
        return "For a larger file, the user adds -f FILE to the `fumehood mcp` command, or sets files.roots."
    return "For a larger file, the user sends PUT /v1/sandboxes/HANDLE/files/NAME to this server."


async def upload_file(visit: Visit, upload: Upload) -> None:
    try:
        is_text = upload.encoding == "text"
        content = upload.content.encode() if is_text else _from_base64(upload.content)
    except ValueError:
        raise Refused(f"content is not valid {upload.encoding}. Send it again, or check encoding.") from None
    if len(content) > MAX_UPLOAD:
        raise Refused(f"An upload may have {format_size(MAX_UPLOAD)}. {way_in(visit.host)}")
    async with visit.host.room_for(len(content)):
        held = await visit.sandbox(upload.sandbox)
        _attached(visit, await aio.call(lambda: held.session.runner.upload(content, upload.name)))


async def attach_file(visit: Visit, attach: Attach) -> None:
    path = await aio.call(lambda: _located(visit, attach.path))
    session, name = (await visit.sandbox(attach.sandbox)).session, attach.name or None
    taken = [file.name for file in session.runner.outputs]
    try:
        selected = await aio.call(lambda: session.input_rules.select_one(path, name, taken))
    except FileDeniedError as error:
        # For a folder, the further lines name the denied files in it.
        raise Refused(str(error).partition(":\n")[0]) from None
    async with visit.host.room_for(sum(each.size for each in selected)):
        _attached(visit, await aio.call(lambda: session.runner.upload(path, name)))


async def list_sandbox_files(visit: Visit, arguments: Arguments) -> None:
    box = (await _existing(visit, arguments.sandbox)).session.runner
    outputs = _listing(box.outputs)
    if visit.withholds and box.outputs:
        outputs = " there are some, but their names are hidden from you."
    visit.say(f"Inputs:{_listing(box.inputs)}\nOutputs:{outputs}")


async def download_file(visit: Visit, download: Download) -> None:
    held = await _existing(visit, download.sandbox)
    way_out = visit.host.way_out(held.handle)
    if visit.withholds:
        raise Refused(f'With privacy.share = "schema", no file is sent to a model. {way_out}')
    name = download.name.removeprefix(f"{WORK}/").removeprefix("./")
    files = [*held.session.runner.inputs, *held.session.runner.outputs]
    if name not in {file.name for file in files}:
        raise Refused(f"There is no file {name!r:.200}. The files are: {list_files(files) or 'none'}.")

    def read() -> types.ContentBlock:
        with held.session.runner.open_output(name) as file:
            content = file.read(MAX_DOWNLOAD + 1)
        if len(content) > MAX_DOWNLOAD:
            limit = format_size(MAX_DOWNLOAD)
            raise Refused(f"{name} has more than {limit}. Read a part of it with code. {way_out}")
        if block := _block(visit, f"fumehood://{held.handle}/{quote(name)}", content):
            return block
        raise Refused(f"{name} is not plain UTF-8 text, so it cannot be redacted (privacy.redact). {way_out}")

    visit.attachments.append(await aio.call(read))
    visit.say(f"[ok] The content of {name} follows.")


async def close_sandbox(visit: Visit, arguments: Arguments) -> None:
    await visit.host.close_sandbox(_required(visit, arguments.sandbox))
    visit.say("[ok] The sandbox has ended. A call that names none gets a new one.")


def _from_base64(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)


def _attached(visit: Visit, files: list[File]) -> None:
    visit.say(f"[ok] In {WORK}, read-only: {list_files(files)}")


def _located(visit: Visit, path: str) -> str:
    """As the file tools would find it: no answer tells whether a denied file exists."""
    caller, policy = visit.host.caller, visit.policy
    context = ToolContext(
        caller=caller, cancelled=threading.Event(), policy=policy, origin="mcp", deadline=math.inf
    )
    try:
        return Places(context).find(path).path
    except ToolDeniedError as denial:
        trail = AuditTrail(policy, caller, visit.redactor.value)
        trail.record("denial", what="file", subject=path, rule=denial.rule)
        raise


def _required(visit: Visit, handle: str | None) -> str | None:
    if not (handle or visit.host.is_local):
        raise Refused("This needs sandbox: the handle from an earlier result.")
    return handle or None


async def _existing(visit: Visit, handle: str | None) -> Held:
    return await visit.sandbox(_required(visit, handle))


def _listing(files: list[File]) -> str:
    return "".join(f"\n- {file.name} ({format_size(file.size)})" for file in files) or " none."


def _block(visit: Visit, address: str, content: bytes) -> types.ContentBlock | None:
    """None if it may hold what must be hidden, and that cannot be done."""
    redactor = visit.redactor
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
        if content.startswith(signature) and withholding.may_send_pictures(visit.policy):
            return types.ImageContent(data=base64.b64encode(content).decode(), mime_type=kind)
    return None if redactor.has_patterns else _blob(address, content)


def _blob(address: str, content: bytes) -> types.EmbeddedResource:
    kind = mimetypes.guess_type(address)[0] or "application/octet-stream"
    blob = types.BlobResourceContents(uri=address, mime_type=kind, blob=base64.b64encode(content).decode())
    return types.EmbeddedResource(resource=blob)
