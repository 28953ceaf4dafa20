"""The state of one tool call from an MCP client."""

import contextlib
import json
import secrets
from collections.abc import Sequence
from typing import Any

from mcp import types

from fumehood.privacy import withholding
from fumehood.privacy.redaction import Redactor
from fumehood.tools.context import CallContext
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError, FumehoodError
from fumehood_sandbox.result import head_and_tail
from fumehood_sandbox.runtime.cancellation import CancellationToken
from fumehood_sandbox.runtime.hooks import ToolFailure

from .host import Figures, Held, Host

MAX_REPLY = 960_000
"""The most bytes of content in a reply. Clients drop a message of more than about a million."""
# JSON may need 12 bytes for one character.
_MAX_CHARS = 70_000
_MAX_PATHS = 10
_CHUNK = 2**20


class McpCall:
    """One tool call: the sandbox that it uses, and the reply that it builds up."""

    def __init__(self, host: Host, context: CallContext) -> None:
        self.host, self.policy, self.context = host, host.policy, context
        self.redactor = Redactor(host.policy)
        self.withholds = withholding.withholds_values(host.policy)
        self.max_chars = min(host.policy.agent.max_output_chars, _MAX_CHARS)
        self.cleanup = contextlib.AsyncExitStack()
        self.held: Held | None = None
        self.lines: list[str] = []
        self.attachments: list[types.ContentBlock] = []
        self.figures: Figures = ()
        """The charts that the cell showed, but saved in no file."""
        self.failed = False

    async def sandbox(self, handle: str | None) -> Held:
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

    async def keep(self, held: Held, kind: str, contents: Sequence[tuple[str, bytes]]) -> None:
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
        self.lines.append(f"[{kind} not sent to you] {kept} {self.host.way_out(held.handle)}")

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
        elif paths and (way_out := self.host.way_out(self.held.handle)) not in "".join(self.lines):
            self.lines.append(f"[note] {way_out}")

    def result(self) -> types.CallToolResult:
        """Return the finished reply, which ends with the sandbox's handle."""
        lines, meta = list(self.lines), None
        if self.held:
            advice = (
                "Calls that name no sandbox use this one."
                if self.host.is_local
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


class Refused(FumehoodError):
    """A tool call was wrong. The message is for the model."""
