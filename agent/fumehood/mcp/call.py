"""One tool call from an MCP client, and what it needs from the process that serves it."""

import contextlib
import json
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from mcp import types

from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.privacy import withholding
from fumehood.privacy.redaction import Redactor
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError, FumehoodError
from fumehood_sandbox.result import File, head_and_tail
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

if TYPE_CHECKING:
    from fumehood.analyses.execution import Launch
    from fumehood.projects.project import Project

_T = TypeVar("_T")
Figures = Sequence[tuple[str, bytes]]
"""Charts, each as a file's suffix and its content."""
MAX_REPLY = 960_000
"""The most bytes of content in a reply. Clients drop a message of more than about a million."""
# JSON may need 12 bytes for one character.
_MAX_CHARS = 70_000
_MAX_PATHS = 10
_CHUNK = 2**20


@dataclass(frozen=True)
class SessionHandle:
    """A session that has a sandbox, and the handle by which a model names it."""

    handle: str
    session: Session
    stops: set[CancellationToken] = field(default_factory=set)
    """The token of each running or waiting cell, so that another request can interrupt them."""
    is_default: bool = False
    """Whether it serves the calls that name no sandbox."""


@dataclass(frozen=True)
class SnapshotInfo:
    """A snapshot, and the id by which a model names it."""

    id: str
    created: str
    size: int
    skipped: list[str]


class McpHost(Protocol):
    """Provides one caller's sandboxes and storage."""

    caller: Caller
    policy: Policy
    """The policy, narrowed to the caller's role."""
    is_local: bool
    """Whether one sandbox serves the calls that name none, and its outputs are saved on the user's disk."""
    attached: Sequence[File]
    """The files that each new sandbox starts with."""

    def bare_session(self) -> AbstractAsyncContextManager[Session]:
        """Provide a session without a sandbox, for the calls that need none."""

    def sandbox(self, handle: str | None) -> AbstractAsyncContextManager[SessionHandle]:
        """Hold the sandbox that `handle` names. Without a handle, use the default one or a new one."""

    async def close_sandbox(self, handle: str | None) -> None:
        """End the sandbox that `handle` names."""

    async def fork(self, handle: str | None) -> str:
        """Open a copy of a sandbox, and return the copy's handle."""

    async def snapshot(self, handle: str | None) -> SnapshotInfo:
        """Store a snapshot of a sandbox."""

    def snapshots(self, handle: str | None) -> list[SnapshotInfo]:
        """Return the snapshots of a sandbox, which may have ended. With no handle, return all."""

    async def open_snapshot(self, id: str, *, with_variables: bool) -> str:
        """Open a new sandbox from a snapshot, and return its handle."""

    async def delete_snapshot(self, id: str) -> None:
        """Delete a snapshot."""

    async def projects(self) -> "list[Project]":
        """Return the projects that the client may use, as the caller has them now."""

    async def with_sandbox(self, work: "Callable[[Launch], _T]") -> _T:
        """Run `work` on a thread, with room for a sandbox of its own."""

    def reserve_storage(self, size: int) -> AbstractAsyncContextManager[None]:
        """Reserve `size` bytes of the caller's storage, or raise. Zero is for work of unknown size."""

    async def deliver(self, held: SessionHandle, figures: Figures) -> list[Path]:
        """Save the figures and new outputs on the user's disk, if it can be reached. Return their paths."""

    def download_hint(self, handle: str) -> str:
        """Tell the model how the user gets a file that the model is not sent."""

    def explain(self, error: FumehoodError) -> str:
        """Return as much of an error's message as the caller may know."""


class McpCall:
    """One tool call: the sandbox that it uses, and the reply that it builds up."""

    def __init__(self, host: McpHost, context: CallContext) -> None:
        self.host, self.policy, self.context = host, host.policy, context
        self.redactor = Redactor(host.policy)
        self.withholds = withholding.withholds_values(host.policy)
        self.max_chars = min(host.policy.agent.max_output_chars, _MAX_CHARS)
        self.cleanup = contextlib.AsyncExitStack()
        self.held: SessionHandle | None = None
        self.lines: list[str] = []
        self.attachments: list[types.ContentBlock] = []
        self.figures: Figures = ()
        """The charts that the cell showed, but saved in no file."""
        self.failed = False

    async def sandbox(self, handle: str | None) -> SessionHandle:
        """Get the named sandbox or the host's default, and hold it until the call ends."""
        # Models fill an optional argument with "" as often as they leave it out.
        self.held = await self.cleanup.enter_async_context(self.host.sandbox(handle or None))
        return self.held

    def say(self, text: str) -> None:
        """Add text to the reply, redacted and cut to length."""
        self.lines.append(head_and_tail(self.redactor.text(text), self.max_chars))

    def fail(self, text: str) -> None:
        """Mark the reply as an error, and add the reason."""
        self.failed = True
        self.say(f"[error] {text}")

    async def keep(self, held: SessionHandle, kind: str, contents: Sequence[tuple[str, bytes]]) -> None:
        """Save what the model is not sent as output files for the user. Each is a suffix and its content."""
        stem, cancel = f"{kind}-{secrets.token_hex(3)}", CancellationToken()

        def write() -> None:
            for number, (suffix, content) in enumerate(contents, 1):
                name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
                for start in range(0, len(content), _CHUNK):
                    # In Latin-1, each byte is one character.
                    piece, mode = content[start : start + _CHUNK].decode("latin-1"), "a" if start else "x"
                    task = {"name": name, "text": piece, "encoding": "latin-1", "mode": mode}
                    held.session.runner.perform("write_file", task, cancel)

        try:
            await aio.call(write, cancel.set)
        except ToolFailure:
            self.lines.append(f"[note] The {kind} could not be kept. The sandbox's disk may be full.")
            return
        others = f", and any others as {stem}-2 and so on" if kind == "figure" else ""
        kept = f"It is kept as {stem}{contents[0][0]}{others}."
        self.lines.append(f"[{kind} not sent to you] {kept} {self.host.download_hint(held.handle)}")

    async def deliver(self) -> None:
        """Have the host save the new outputs for the user, and say so in the reply."""
        if not self.held:
            return
        try:
            paths = await self.host.deliver(self.held, self.figures)
        except FileError as error:
            # The message holds the file's name, which code chose.
            self.say(f"[note] {'An output could not be saved on the disk.' if self.withholds else error}")
            return
        if paths and not self.withholds:
            more = f" and {len(paths) - _MAX_PATHS:,} more" if len(paths) > _MAX_PATHS else ""
            self.say(f"[saved on the user's disk] {', '.join(map(str, paths[:_MAX_PATHS]))}{more}")
        elif paths and (hint := self.host.download_hint(self.held.handle)) not in "".join(self.lines):
            self.lines.append(f"[note] {hint}")

    def result(self) -> types.CallToolResult:
        """Return the finished reply, which ends with the sandbox's handle."""
        lines, meta = list(self.lines), None
        if self.held:
            advice = (
                "Calls that name no sandbox use this one."
                if self.held.is_default
                else f'Pass sandbox="{self.held.handle}" in later calls to keep its variables and files.'
            )
            lines.append(f"[sandbox {self.held.handle}] {advice}")
            meta = {"fumehood/sandbox": self.held.handle}
        content = [text_block("\n".join(lines)), *self.attachments]
        return types.CallToolResult(content=content, is_error=self.failed, _meta=meta)


def text_block(text: str) -> types.TextContent:
    """Return text as a block, with lone surrogates escaped: one would crash the SDK's writer."""
    return types.TextContent(text=text.encode(errors="backslashreplace").decode())


def size_on_wire(content: Any) -> int:
    """Return how many bytes the content takes as JSON."""
    return len(json.dumps(content))


class McpCallError(FumehoodError):
    """A tool call was wrong. The message is for the model."""
