"""Answers the tool calls of a cell from the record, in place of the tools."""

import collections
import hashlib
import json
from collections.abc import Callable, Generator

from fumehood.store.conversation import Cell, CodeCall, Conversation
from fumehood.store.writer import CHUNK_BYTES
from fumehood.tools.gate import Gate
from fumehood.tools.gate.call import CallDenied, Failure, GateCall, Invoke
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.units import format_size

MAX_REPLIES = 256 * 2**20
"""The bytes of replies that one conversation may store."""


class ToolCallReplayer:
    """Answers the calls of one cell.

    `why_unusable` says why a tool's recorded replies may not be used now.
    """

    def __init__(
        self,
        gate: Gate,
        conversation: Conversation,
        cell: Cell,
        why_unusable: Callable[[str], str | None],
        hide: Callable[[str], str],
    ) -> None:
        self._gate, self._conversation, self._why_unusable, self._hide = (
            gate,
            conversation,
            why_unusable,
            hide,
        )
        self._recorded: dict[tuple[str, str], collections.deque[CodeCall]] = {}
        for call in cell.calls:
            self._recorded.setdefault((call.tool, call.key), collections.deque()).append(call)
        self.answered = collections.Counter[str]()
        self.unanswered: dict[str, None] = {}

    def invoke(self, call: GateCall, proceed: Invoke) -> Generator[bytes, None, None]:
        """Answer a call as `ToolMiddleware`, with the next recorded reply to the same arguments."""
        waiting = self._recorded.get((call.tool, key_of(call, self._hide)))
        recorded = waiting.popleft() if waiting else None
        tool = self._gate.definitions.get(call.tool)
        # A local tool runs again, since cells rely on its effect. A person is not asked again after a no.
        if tool and tool.traits.is_local and not (recorded and recorded.denied):
            yield from proceed(call)
            return
        try:
            yield from self._pieces(call.tool, recorded)
        except Failure as failure:
            call.outcome, call.error = failure.outcome, str(failure)
            raise
        finally:
            details = {"tool": call.tool, "arguments": call.given, "error": call.error}
            self._gate.audit.record("tool", origin="record", outcome=call.outcome, **details)

    def _pieces(self, tool: str, recorded: CodeCall | None) -> Generator[bytes, None, None]:
        if recorded and recorded.denied:
            raise CallDenied(recorded.error or "", "the record")
        if reason := self._why_unusable(tool):
            self.unanswered[message := f"The recorded results of {tool} are withheld: {reason}."] = None
            raise CallDenied(message, reason)
        if not recorded:
            raise self._missing(f"The record has no call of {tool} with these arguments")
        if recorded.error is not None:
            self.answered[tool] += 1
            raise Failure("error", recorded.error)
        if not recorded.reply:
            raise self._missing(
                f"The reply of {tool} was not stored, as the replies passed {format_size(MAX_REPLIES)}"
            )
        try:
            content = self._conversation.open_content(recorded.reply, tool)
        except FileError:
            raise self._missing(f"The stored reply of {tool} cannot be read") from None
        with content:
            self.answered[tool] += 1
            yield recorded.format.encode()
            while piece := content.read(CHUNK_BYTES):
                yield piece

    def _missing(self, what: str) -> Failure:
        self.unanswered[message := f"{what}, so a replay needs --live."] = None
        return Failure("error", message)


def key_of(call: GateCall, hide: Callable[[str], str]) -> str:
    """Return the digest of a call's arguments, by which its recorded reply is found."""
    return hashlib.sha256(hide(json.dumps(call.given, sort_keys=True, default=repr)).encode()).hexdigest()
