"""The replies to tool calls made from code: kept as they pass, and given again in place of the tool."""

import collections
import hashlib
import json
from collections.abc import Callable, Generator
from contextlib import closing

from fumehood.store.conversation import Cell, CodeCall, Conversation
from fumehood.store.writer import PIECE, ConversationWriter
from fumehood.tools.gate import Gate
from fumehood.tools.gate.call import Call, Failure, Invoke, Refusal
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.result import head_and_tail
from fumehood_sandbox.units import format_size

MAX_REPLIES = 256 * 2**20
"""For one conversation."""
_LEAST_ON_DISK = 4096
_SHOWN_CHARS = 2000


def is_local(gate: Gate, tool: str) -> bool:
    """Whether it changes nothing outside the sandbox. Such a tool runs again: cells rely on it."""
    return tool in gate.definitions and gate.definitions[tool].traits.is_local


def _key(call: Call, hide: Callable[[str], str]) -> str:
    return hashlib.sha256(hide(json.dumps(call.given, sort_keys=True, default=repr)).encode()).hexdigest()


class ToolCallRecorder:
    def __init__(self, gate: Gate, writer: ConversationWriter) -> None:
        self._gate, self._writer = gate, writer
        self.cell = 0
        self.used = 0

    def invoke(self, call: Call, proceed: Invoke) -> Generator[bytes, None, None]:
        entry: dict[str, object] = {"cell": self.cell, "key": _key(call, self._writer.hide)}
        size = 0
        try:
            with closing(proceed(call)) as pieces, self._writer.content() as content:
                yield (kind := next(pieces))
                for piece in pieces:
                    size += len(piece)
                    if self.used + size <= MAX_REPLIES:
                        content.write(piece)
                    yield piece
                entry["format"] = kind.decode()
                if self.used + size <= MAX_REPLIES:
                    entry["reply"] = content.keep()
                    self.used += max(size, _LEAST_ON_DISK)
        except BaseException as error:
            entry |= {"error": call.error or f"{call.tool} failed.", "denied": isinstance(error, Refusal)}
            raise
        finally:
            arguments = head_and_tail(call.format_arguments(self._gate.redactor), _SHOWN_CHARS)
            self._writer.add("reply", tool=call.tool[:_SHOWN_CHARS], arguments=arguments, **entry)


class ToolCallReplayer:
    """Answers the calls of one cell. `objection` says why a tool's recorded replies may not be used now."""

    def __init__(
        self,
        gate: Gate,
        conversation: Conversation,
        cell: Cell,
        objection: Callable[[str], str | None],
        hide: Callable[[str], str],
    ) -> None:
        self._gate, self._conversation, self._objection, self._hide = gate, conversation, objection, hide
        self._recorded = collections.defaultdict[tuple[str, str], collections.deque[CodeCall]](
            collections.deque
        )
        for call in cell.calls:
            self._recorded[call.tool, call.key].append(call)
        self.answered = collections.Counter[str]()
        self.unanswered: dict[str, None] = {}

    def invoke(self, call: Call, proceed: Invoke) -> Generator[bytes, None, None]:
        waiting = self._recorded.get((call.tool, _key(call, self._hide)))
        recorded = waiting.popleft() if waiting else None
        # What a person once refused is not put to them again.
        if is_local(self._gate, call.tool) and not (recorded and recorded.denied):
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
            raise Refusal(recorded.error or "", "the record")
        if objection := self._objection(tool):
            self.unanswered[message := f"The recorded results of {tool} are withheld: {objection}."] = None
            raise Refusal(message, objection)
        if not recorded:
            raise self._lack(f"The record has no call of {tool} with these arguments")
        if recorded.error is not None:
            self.answered[tool] += 1
            raise Failure("error", recorded.error)
        if not recorded.reply:
            raise self._lack(
                f"The reply of {tool} was not stored, as the replies passed {format_size(MAX_REPLIES)}"
            )
        try:
            content = self._conversation.open_content(recorded.reply, tool)
        except FileError:
            raise self._lack(f"The stored reply of {tool} cannot be read") from None
        with content:
            self.answered[tool] += 1
            yield recorded.format.encode()
            while piece := content.read(PIECE):
                yield piece

    def _lack(self, what: str) -> Failure:
        self.unanswered[message := f"{what}, so a replay needs --live."] = None
        return Failure("error", message)
