"""One call of a tool: the sandbox that it holds, and the reply that it builds up."""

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
"""Bytes of content. Clients drop a message of more than about a million."""
# JSON may spell one character in 12 bytes.
_MAX_CHARS = 70_000
_NAMED_PATHS = 10
_PIECE = 2**20


class Visit:
    def __init__(self, host: Host, context: CallContext) -> None:
        self.host, self.policy, self.context = host, host.policy, context
        self.redactor = Redactor(host.policy)
        self.withholds = withholding.withholds_values(host.policy)
        self.max_chars = min(host.policy.agent.max_output_chars, _MAX_CHARS)
        self.holding = contextlib.AsyncExitStack()
        self.held: Held | None = None
        self.lines: list[str] = []
        self.attachments: list[types.ContentBlock] = []
        self.figures: Figures = ()
        """Shown by the cell, and in none of its files."""
        self.failed = False

    async def sandbox(self, handle: str | None) -> Held:
        # Models fill an optional argument with "" as often as they leave it out.
        self.held = await self.holding.enter_async_context(self.host.sandbox(handle or None))
        return self.held

    def say(self, text: str) -> None:
        self.lines.append(head_and_tail(self.redactor.text(text), self.max_chars))

    def fail(self, text: str) -> None:
        self.failed = True
        self.say(f"[error] {text}")

    async def keep(self, held: Held, kind: str, contents: Sequence[tuple[str, bytes]]) -> None:
        """Makes outputs of what the model is not sent, so that the user can get it. Each has a suffix."""
        stem, cancel = f"{kind}-{secrets.token_hex(3)}", CancellationToken()

        def write() -> None:
            for number, (suffix, content) in enumerate(contents, 1):
                name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
                for start in range(0, len(content), _PIECE):
                    # In Latin-1, each byte is one character.
                    piece, mode = content[start : start + _PIECE].decode("latin-1"), "a" if start else "x"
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
        if not self.held:
            return
        try:
            paths = await self.host.deliver(self.held, self.figures)
        except FileError as error:
            # The message holds the file's name, which code chose.
            self.say(f"[note] {'An output could not be saved on the disk.' if self.withholds else error}")
            return
        if paths and not self.withholds:
            more = f" and {len(paths) - _NAMED_PATHS:,} more" if len(paths) > _NAMED_PATHS else ""
            self.say(f"[saved on the user's disk] {', '.join(map(str, paths[:_NAMED_PATHS]))}{more}")
        elif paths and (way_out := self.host.way_out(self.held.handle)) not in "".join(self.lines):
            self.lines.append(f"[note] {way_out}")

    def result(self) -> types.CallToolResult:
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


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[text_block(f"[error] {text}")], is_error=True)


def text_block(text: str) -> types.TextContent:
    # A tool can return half a surrogate pair, which would end the SDK's writer.
    return types.TextContent(text=text.encode(errors="backslashreplace").decode())


def size_on_wire(content: Any) -> int:
    return len(json.dumps(content))


class Refused(FumehoodError):
    """Tells the model what was wrong with its call."""
