"""Lists the tools that an MCP client may use, and dispatches its calls."""

import contextlib
from typing import Any

from mcp import types

from fumehood.policy import Policy
from fumehood.privacy import withholding
from fumehood.tools.definition import Definition, tools_for_code
from fumehood.tools.gate import Gate
from fumehood.utils import aio
from fumehood_sandbox.errors import FumehoodError, SandboxError, SnapshotError
from fumehood_sandbox.guest.layout import WORK
from fumehood_sandbox.guest.restricted.imports import DEFAULT_IMPORTS
from fumehood_sandbox.result import head_and_tail, list_files
from fumehood_sandbox.runtime.package_rules import offer
from fumehood_sandbox.units import format_size

from . import sandbox_tools
from .call import McpCall, McpCallError, McpHost
from .sandbox_tools import HANDLE, MAX_DOWNLOAD, MAX_UPLOAD, McpTool, way_in

_SANDBOX_TOOLS: dict[str, type[McpTool]] = {
    "run_code": sandbox_tools.RunCode,
    "upload_file": sandbox_tools.UploadFile,
    "attach_file": sandbox_tools.AttachFile,
    "download_file": sandbox_tools.DownloadFile,
    "list_sandbox_files": sandbox_tools.ListSandboxFiles,
    "close_sandbox": sandbox_tools.CloseSandbox,
    "fork_sandbox": sandbox_tools.ForkSandbox,
    "snapshot_sandbox": sandbox_tools.SnapshotSandbox,
    "list_snapshots": sandbox_tools.ListSnapshots,
    "open_snapshot": sandbox_tools.OpenSnapshot,
    "delete_snapshot": sandbox_tools.DeleteSnapshot,
}
_NEED_A_HANDLE = (
    "download_file",
    "list_sandbox_files",
    "close_sandbox",
    "fork_sandbox",
    "snapshot_sandbox",
    "list_snapshots",
)
# Goes before an operator's tool that has one of the names above. No tool's own name can hold a hyphen.
_PREFIX = "tool-"
_LIBRARIES = (
    "pandas, numpy, scipy, scikit-learn, statsmodels, sympy, duckdb, matplotlib, seaborn, openpyxl, "
    "python-docx, python-pptx and reportlab"
)
_SNAPSHOT_FAILED = "The variables could not be saved or loaded. The reason is hidden from you."
_WITHHELD = (
    "The data is private: you see a cell's status and the kind and line of its error, but no value, output "
    "or chart. Those go to the user as files, so print only final, labelled results. Never try to learn a "
    "value in another way."
)


async def list_tools(host: McpHost) -> list[types.Tool]:
    """Return the sandbox tools and the policy's tools that the host's caller may use."""
    async with host.bare_session() as session:
        gate = session.gate
        policy_tools = (_describe_policy_tool(tool, gate) for tool in gate.definitions.values())
        tools = [*_describe_sandbox_tools(host, gate), *policy_tools]
        if projects := await host.projects():
            from . import project_tools  # It imports SQLAlchemy, which is slow.

            tools += project_tools.list_tools(projects, gate)
        return tools


async def call_tool(call: McpCall, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    """Run a tool, and return its reply. A failure is a reply too."""
    try:
        async with call.cleanup:
            if name in _SANDBOX_TOOLS:
                await _SANDBOX_TOOLS[name].read(name, arguments).run(call)
            else:
                plain = name.removeprefix(_PREFIX)
                await _call_policy_tool(call, plain if plain in _SANDBOX_TOOLS else name, dict(arguments))
            await call.deliver()
    except FumehoodError as error:
        # Code that runs while variables are saved or loaded can choose the words of this error.
        is_hidden = call.withholds and SnapshotError in (type(error), type(error.__cause__))
        call.fail(_SNAPSHOT_FAILED if is_hidden else call.host.explain(error))
    except OSError as error:  # Its full message would name a path of the host.
        call.fail(f"The server could not read or write a file: {error.strerror}.")
    return call.result()


async def _call_policy_tool(call: McpCall, name: str, arguments: dict[str, Any]) -> None:
    """Call a tool through the gate: in a sandbox if it needs one, and otherwise in a session without."""
    policy, bare = call.policy, await call.cleanup.enter_async_context(call.host.bare_session())
    if name not in bare.gate.definitions and await call.host.projects():
        from .project_tools import TOOLS

        if name in TOOLS:
            await TOOLS[name].read(name, arguments).run(call)
            return
    if tool := bare.gate.definitions.get(name):
        handle = arguments.pop("sandbox", None) if _takes_handle(tool, policy) else None
        if not isinstance(handle, str | None):
            raise McpCallError("sandbox must be text: the handle from an earlier result.")
        if tool.traits.runs_in_sandbox:
            await call.cleanup.enter_async_context(call.host.reserve_storage(0))
        if handle or tool.traits.runs_in_sandbox or withholding.withholds_results_of(policy, tool):
            await call.sandbox(handle)
        elif call.host.is_local and _takes_handle(tool, policy):
            with contextlib.suppress(SandboxError):  # The tool also works without a sandbox.
                await call.sandbox(None)
    arguments = withholding.arguments_for(policy, tool, arguments)
    session = call.held.session if call.held else bare
    result = await aio.call(lambda: session.call_tool(name, arguments, call.context), call.context.cancel.set)
    call.failed = not result.ok
    output = ("" if result.ok else "[error] ") + session.gate.format_result(result)
    replacement = withholding.replacement_for(policy, tool, result)
    call.lines.append(replacement or head_and_tail(output, call.max_chars))  # The gate has redacted it.
    if replacement and call.held:
        await call.keep(call.held, "result", [(".txt", output.encode(errors="backslashreplace"))])


def _takes_handle(tool: Definition, policy: Policy) -> bool:
    if "sandbox" in tool.parameters.get("properties", {}):
        return False
    if withholding.withholds_results_of(policy, tool):  # Its result reaches the user as a sandbox's file.
        return True
    if not tool.is_builtin:
        # Another server's tool has a context only to be cancelled through it.
        return tool.context_parameter is not None and not tool.origin.startswith("MCP server")
    return tool.traits.runs_in_sandbox or tool.traits.reads_sandbox


def _describe_policy_tool(tool: Definition, gate: Gate) -> types.Tool:
    name = _PREFIX + tool.name if tool.name in _SANDBOX_TOOLS else tool.name
    declared = tool.for_chat()["function"]
    schema, description = declared["parameters"], declared["description"]
    if _takes_handle(tool, gate.policy):
        schema["properties"] = {**schema.get("properties", {}), "sandbox": HANDLE}
    if gate.needs_approval(tool.name):
        description += "\n\nA person approves each call."
    return types.Tool(name=name, description=description, input_schema=schema, annotations=_hints(tool))


def _hints(tool: Definition) -> types.ToolAnnotations:
    if not tool.is_builtin:
        # Only its author knows more. Clients assume the worst for a hint that is left out.
        return types.ToolAnnotations(idempotent_hint=tool.idempotent)
    only_reads = tool.idempotent  # This holds only for built-in tools.
    return types.ToolAnnotations(
        read_only_hint=only_reads,
        destructive_hint=not only_reads and not tool.traits.only_adds,
        idempotent_hint=tool.idempotent,
        open_world_hint=tool.sends_data,
    )


def _describe_sandbox_tools(host: McpHost, gate: Gate) -> list[types.Tool]:
    def own(
        name: str, description: str, *, reads: bool = False, destroys: bool = False, reaches_out: bool = False
    ) -> types.Tool:
        schema = _SANDBOX_TOOLS[name].json_schema()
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
        reaches_out = any(_hints(tool).open_world_hint is not False for tool in gate.for_code)
        tools.append(own("run_code", _describe_run_code(host, gate), destroys=True, reaches_out=reaches_out))
    upload = f"Put a file of up to {format_size(MAX_UPLOAD)} in a sandbox, as a read-only input."
    tools.append(own("upload_file", f"{upload} {way_in(host)}"))
    if policy.files.roots is not None:
        narrowest = [lists.roots for _, lists in policy.path_layers() if lists.roots is not None][-1]
        roots = ", ".join(map(str, policy.folders(narrowest))) or "none"
        attach = "Copy a file or folder into a sandbox, as a read-only input."
        tools.append(own("attach_file", f"{attach} It must be inside an allowed folder: {roots}."))
    if not withholding.withholds_values(policy):
        download = (
            f"Get a sandbox's file of up to {format_size(MAX_DOWNLOAD)}: as text, as an image, or else "
            f"in base64. The user needs no call of this. {host.download_hint('HANDLE')}"
        )
        tools.append(own("download_file", download, reads=True))
    close = "End a sandbox, with its variables and files. Use it once the user has what they need from it."
    fork = "Copy a sandbox with its variables and files, to try something apart. Returns the copy's handle."
    lasts = " It lasts until this connection ends." if host.is_local else ""
    snapshot = f"Save a sandbox's variables and files as they are now, to come back to. Returns an id.{lasts}"
    return [
        *tools,
        own("list_sandbox_files", "List a sandbox's inputs and outputs, with their sizes.", reads=True),
        own("close_sandbox", close, destroys=True),
        own("fork_sandbox", fork),
        own("snapshot_sandbox", snapshot),
        own("list_snapshots", "List the snapshots that were taken of a sandbox.", reads=True),
        own("open_snapshot", "Start a new sandbox from a snapshot. Returns its handle."),
        own("delete_snapshot", "Delete a snapshot, to free its space.", destroys=True),
    ]


def _describe_run_code(host: McpHost, gate: Gate) -> str:
    """Describe `run_code` from the policy alone, since no sandbox may exist yet.

    What matters most comes first, because clients cut long descriptions.
    """
    policy, limits = host.policy, host.policy.limits
    packages = "".join(f"; also {each}" for each in policy.sandbox.packages)
    imports = DEFAULT_IMPORTS if policy.python.imports is None else policy.python.imports
    charts = "its charts, " if withholding.may_send_pictures(policy) else ""
    lines = [
        "Run Python in a locked-down sandbox, as one notebook cell. Returns what it printed, its last "
        f"expression, any error, {charts}and the files that it wrote.",
        "Variables and files last from call to call."
        if host.is_local
        else "A call without `sandbox` starts a new, empty one. Pass the handle from its result in later "
        "calls, and variables and files last.",
        withholding.withholds_values(policy) and _WITHHELD,
        f"The working folder is {WORK}. Uploads there are read-only; files written there go to the user.",
        host.attached and f"Attached: {list_files(list(host.attached))}.",
        f"There is no network{offer(policy) or ', and nothing can be installed'}. "
        f"Limits: {limits.cell_timeout:g} s per cell, "
        f"{format_size(limits.memory)} of memory, {format_size(limits.writable)} of disk.",
        not policy.sandbox.image
        and f"Libraries include {_LIBRARIES}{packages}. load_table(name) needs no import, and reads a CSV, "
        "Excel, JSON, Parquet, PDF, Word, SQLite or zip file with its titles, totals and encoding handled; "
        "list_tables(name) names every table in a file. Chinese, Japanese and "
        "Korean text works in charts and files without choosing a font. "
        'guide("workbook"), "document", "slides" or "pdf" shows how to make such a file.',
        policy.python.restricted
        and "Python is restricted: no magics, shell commands, eval, exec or private attributes. "
        f"Only these modules can be imported: {', '.join(imports) or 'none'}.",
        tools_for_code(gate.for_code, gate.needs_approval),
    ]
    return "\n".join(line for line in lines if isinstance(line, str) and line)
