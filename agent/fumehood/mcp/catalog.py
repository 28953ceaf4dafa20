"""The tools that a caller is shown, and the one place where their calls are carried out."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types

from fumehood.privacy import withholding
from fumehood.tools.gate import Gate
from fumehood_sandbox.errors import FumehoodError
from fumehood_sandbox.units import format_size

from . import cells, files, gated
from .arguments import Arguments, Attach, Download, Run, Upload
from .host import Host
from .visit import Visit

_OWN: dict[str, tuple[type[Arguments], Callable[[Visit, Any], Awaitable[None]]]] = {
    "run_code": (Run, cells.run_code),
    "upload_file": (Upload, files.upload_file),
    "attach_file": (Attach, files.attach_file),
    "download_file": (Download, files.download_file),
    "list_sandbox_files": (Arguments, files.list_sandbox_files),
    "close_sandbox": (Arguments, files.close_sandbox),
}
_NEED_A_HANDLE = ("download_file", "list_sandbox_files", "close_sandbox")
# For an operator's tool that has one of the names above. No tool's own name can hold a hyphen.
_PREFIX = "tool-"


async def list_tools(host: Host) -> list[types.Tool]:
    async with host.bare_session() as session:
        gate = session.gate
        policy_tools = [
            gated.listed(_PREFIX + name if name in _OWN else name, tool, gate)
            for name, tool in gate.definitions.items()
        ]
        return [*_own_tools(host, gate), *policy_tools]


async def carry_out(visit: Visit, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    try:
        async with visit.holding:
            if name in _OWN:
                shape, work = _OWN[name]
                await work(visit, shape.read(name, arguments))
            else:
                plain = name.removeprefix(_PREFIX)
                session = await visit.holding.enter_async_context(visit.host.bare_session())
                await gated.call(visit, session, plain if plain in _OWN else name, arguments)
            await visit.deliver()
    except FumehoodError as error:
        visit.fail(visit.host.explain(error))
    except OSError as error:  # Its own words would name a path of the host.
        visit.fail(f"The server could not read or write a file: {error.strerror}.")
    return visit.result()


def _own_tools(host: Host, gate: Gate) -> list[types.Tool]:
    def own(
        name: str, description: str, *, reads: bool = False, destroys: bool = False, reaches_out: bool = False
    ) -> types.Tool:
        schema = _OWN[name][0].json_schema()
        if name in _NEED_A_HANDLE and not host.is_local:
            schema["required"].append("sandbox")
        hints = types.ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=destroys,
            idempotent_hint=reads,
            open_world_hint=reaches_out,
        )
        return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)

    policy, tools = host.policy, []
    if policy.ruling_on_tool("run_code").allowed:
        reaches_out = any(gated.annotations(tool).open_world_hint is not False for tool in gate.for_code)
        tools.append(own("run_code", cells.description(host, gate), destroys=True, reaches_out=reaches_out))
    upload = f"Put a file of up to {format_size(files.MAX_UPLOAD)} in a sandbox, as a read-only input."
    tools.append(own("upload_file", f"{upload} {files.way_in(host)}"))
    if policy.files.roots is not None:
        narrowest = [lists.roots for _, lists in policy.path_layers() if lists.roots is not None][-1]
        roots = ", ".join(map(str, policy.folders(narrowest))) or "none"
        attach = "Copy a file or folder into a sandbox, as a read-only input."
        tools.append(own("attach_file", f"{attach} It must be inside an allowed folder: {roots}."))
    if not withholding.withholds_values(policy):
        download = (
            f"Get a sandbox's file of up to {format_size(files.MAX_DOWNLOAD)}: as text, as an image, or else "
            f"in base64. The user needs no call of this. {host.way_out('HANDLE')}"
        )
        tools.append(own("download_file", download, reads=True))
    close = "End a sandbox, with its variables and files. Use it once the user has what they need from it."
    return [
        *tools,
        own("list_sandbox_files", "List a sandbox's inputs and outputs, with their sizes.", reads=True),
        own("close_sandbox", close, destroys=True),
    ]
